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
	"github.com/weft-ml/weft/internal/files/atomicfile"
	"github.com/weft-ml/weft/internal/files/shard"
	"github.com/weft-ml/weft/nn"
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

	if err := os.MkdirAll(dir, 0o777); err != nil {
		return err
	}
	return atomicfile.Replace(dir, configName, func(stage string) ([]string, error) {
		obsolete, err := olderModel(dir, files)
		if err != nil {
			return nil, err
		}
		for name, text := range files {
			path := filepath.Join(stage, filepath.FromSlash(name))
			if err := cmp.Or(os.MkdirAll(filepath.Dir(path), 0o777), atomicfile.WriteBytes(path, text)); err != nil {
				return nil, err
			}
		}
		return obsolete, safetensors.WriteFile(filepath.Join(stage, weightsName), entries, map[string]string{"format": "pt"})
	})
}

// slowTokenizer is the files from which transformers builds a tokenizer if it does not use tokenizer.json.
var slowTokenizer = []string{"tokenizer.model", "vocab.json", "merges.txt", "vocab.txt"}

// olderModel returns the files of the model in dir, which must not outlast it, if it may be replaced by files.
func olderModel(dir string, files map[string][]byte) ([]string, error) {
	read := func(name string) ([]byte, error) { return os.ReadFile(filepath.Join(dir, filepath.FromSlash(name))) }
	config, _ := read(configName)
	isModel := bytes.Contains(config, []byte(`"model_type"`))
	for _, name := range []string{weightsName, weightsName + shard.IndexSuffix} {
		info, err := os.Lstat(filepath.Join(dir, name))
		if isModel = isModel || err == nil; err == nil && info.Mode()&os.ModeSymlink != 0 {
			return nil, fmt.Errorf("%s is a link to a file that others may share; save to another folder", filepath.Join(dir, name))
		}
	}
	if !isModel {
		for _, name := range slices.Sorted(maps.Keys(files)) {
			if text, err := read(name); err == nil && !bytes.Equal(text, files[name]) {
				return nil, fmt.Errorf("%s has no model, but a %s that would be overwritten; move that, or save to another folder", dir, name)
			}
		}
		return nil, nil
	}
	names := slices.Concat(companions, shard.Files(dir, weightsName), []string{tokenizerName})
	if slices.ContainsFunc(slowTokenizer, func(name string) bool { _, err := read(name); return err == nil }) {
		if old, err := tokenizer.Load(filepath.Join(dir, tokenizerName)); err == nil && !bytes.Equal(old.JSON(), files[tokenizerName]) {
			names = append(names, slowTokenizer...)
		}
	}
	return names, nil
}

// entries returns the arrays of a saved folder.
func (t *Transformer) entries(dtype ops.DType) ([]safetensors.Entry, error) {
	vars, adapted := maps.Collect(nn.Find[*ops.Var](t)), map[*ops.Var]*Projection{}
	for path, p := range nn.Find[*Projection](t) {
		adapted[p.Weight] = p
		delete(vars, path+".adapter.a.weight")
		delete(vars, path+".adapter.b.weight")
	}
	for path := range nn.Find[*ops.Var](t.Dense) { // They have files of their own.
		delete(vars, "dense."+path)
	}
	all := safetensors.Entries(t.folder.kept)
	for _, s := range t.folder.spec.slots {
		v := vars[s.path]
		if delete(vars, s.path); v == nil || !slices.Equal(v.Shape(), s.shape) {
			return nil, fmt.Errorf("a %s is saved with a %s of the shape %v, which the model no longer has", t.folder.family.Type, s.path, s.shape)
		}
		whole := v.Tensor
		if p := adapted[v]; p != nil {
			whole = p.merged
		}
		for i, p := range s.parts {
			all = append(all, safetensors.Entry{
				Name: p.name, DType: array.DType(dtype), Shape: s.stored(p),
				Data: func() ([]byte, error) { return bytesAs(s.flip(s.part(whole(), i)), dtype) },
			})
		}
	}
	if len(vars) > 0 {
		return nil, fmt.Errorf("the files of a %s have no place for %s", t.folder.family.Type, strings.Join(slices.Sorted(maps.Keys(vars)), ", "))
	}
	for i := 0; t.folder.spec.bare && i < len(all); i++ {
		all[i].Name = strings.TrimPrefix(all[i].Name, t.folder.family.Prefix)
	}
	return all, nil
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
