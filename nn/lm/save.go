package lm

import (
	"bytes"
	"cmp"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/weft-ml/weft/encoding/array"
	"github.com/weft-ml/weft/encoding/safetensors"
	"github.com/weft-ml/weft/nn"
	"github.com/weft-ml/weft/nn/internal/modeldir"
	"github.com/weft-ml/weft/nn/lm/tokenizer"
	"github.com/weft-ml/weft/ops"
)

// Save writes a folder that this package and Python's transformers 4 and 5 load: the weights, with any
// adapters merged in, the tokenizer, and the settings that the model came with. The weights keep their type,
// unless [WithDType] names another, which must have room for them. Of the ranks of a group, only rank 0 writes.
//
// An older model in dir is replaced whole or, after a failure or a kill, not at all, and other files are left alone.
// It is an error if that model's weights are symbolic links, as in the hub's cache, or if dir has no model and
// a file would be overwritten.
func (t *Transformer) Save(dir string, options ...Option) (err error) {
	dtype := cmp.Or(configure("Save", "WithDType", modelSettings{}, options).dtype, t.held())
	if t.Device().Rank() != 0 {
		return nil
	}
	entries, err := t.entries(dtype)
	if err != nil {
		return err
	}
	files := maps.Clone(t.folder.Files)
	if files[configName], err = t.folder.savedConfig(dtype); err != nil {
		return err
	}
	if err := t.addDense(files, dtype); err != nil {
		return err
	}
	if t.Tokenizer != nil {
		t.folder.addTokenizer(files, t.Tokenizer)
	}

	if _, err := os.Stat(filepath.Join(dir, adapterConfigName)); err == nil {
		return fmt.Errorf("%s has an %s, which would be applied to the saved model; save to another folder", dir, adapterConfigName)
	}
	return modeldir.Write(dir, files, entries, func() []string { return olderFiles(dir, files[tokenizerName]) })
}

// slowTokenizer is the files from which transformers builds a tokenizer if it does not use tokenizer.json.
var slowTokenizer = []string{"tokenizer.model", "vocab.json", "merges.txt", "vocab.txt"}

// olderFiles returns the files beside the weights of the model in dir, which must not outlast it. It takes the new tokenizer.json.
func olderFiles(dir string, newTokenizer []byte) []string {
	names := append(slices.Clip(companions), tokenizerName)
	if slices.ContainsFunc(slowTokenizer, func(name string) bool { _, err := os.Stat(filepath.Join(dir, name)); return err == nil }) {
		if old, err := tokenizer.Load(dir); err == nil && !bytes.Equal(old.JSON(), newTokenizer) {
			names = append(names, slowTokenizer...)
		}
	}
	return names
}

// A source is a slot, and what is saved in it.
type source struct {
	slot
	v       *ops.Var
	adapted bool
	whole   func() *ops.Tensor // v, with any adapter merged in
}

// sources finds the Var of each slot. It is an error if the model has others.
func (t *Transformer) sources() (all []source, err error) {
	vars, adapted := maps.Collect(nn.Find[*ops.Var](t)), map[*ops.Var]*Projection{}
	for path, p := range nn.Find[*Projection](t) {
		adapted[p.Weight] = p
		delete(vars, path+".adapter.a.weight")
		delete(vars, path+".adapter.b.weight")
	}
	for path := range nn.Find[*ops.Var](t.Dense) { // They have files of their own.
		delete(vars, "dense."+path)
	}
	for _, s := range t.folder.spec.slots {
		v := vars[s.path]
		if delete(vars, s.path); v == nil || !slices.Equal(v.Shape(), s.shape) {
			return nil, fmt.Errorf("a %s is saved with a %s of the shape %v, which the model no longer has", t.folder.family.Type, s.path, s.shape)
		}
		whole := v.Tensor
		if p := adapted[v]; p != nil {
			whole = p.merged
		}
		all = append(all, source{s, v, adapted[v] != nil && adapted[v].Adapter != nil, whole})
	}
	if len(vars) > 0 {
		return nil, fmt.Errorf("the files of a %s have no place for %s", t.folder.family.Type, strings.Join(slices.Sorted(maps.Keys(vars)), ", "))
	}
	return all, nil
}

// entries returns the arrays of a saved folder.
func (t *Transformer) entries(dtype ops.DType) ([]safetensors.Entry, error) {
	sources, err := t.sources()
	if err != nil {
		return nil, err
	}
	all := safetensors.Entries(t.folder.kept)
	for _, s := range sources {
		for i, p := range s.parts {
			all = append(all, safetensors.Entry{
				Name: p.name, DType: array.DType(dtype), Shape: s.stored(p),
				Data: func() ([]byte, error) { return bytesAs(s.flip(s.part(s.whole(), i)), dtype) },
			})
		}
	}
	for i := range all {
		all[i].Name = t.folder.spec.savedName(all[i].Name)
	}
	return all, nil
}

// savedName returns the name of a weight in a saved folder.
func (s *spec) savedName(name string) string {
	if s.bare {
		return strings.TrimPrefix(name, s.family.Prefix)
	}
	return name
}

// bytesAs returns a weight in a type that has room for it.
func bytesAs(own *ops.Tensor, dtype ops.DType) ([]byte, error) {
	x := own.Cast(dtype)
	defer x.Free()
	if dtype != own.DType() {
		overflows, err := ops.ToSlice[bool](x.IsInf().And(own.IsFinite()).Any())
		if err == nil && overflows[0] {
			err = fmt.Errorf("it has a value that is too large for %v", dtype)
		}
		if err != nil {
			return nil, err
		}
	}
	return ops.ToBytes(x)
}
