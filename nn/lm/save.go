package lm

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"

	"github.com/weft-ml/weft/encoding/array"
	"github.com/weft-ml/weft/encoding/safetensors"
	"github.com/weft-ml/weft/ops"
)

// Save writes a folder that this package and Python's transformers 4 and 5 load: the weights, with any
// adapters merged in, the tokenizer, and the settings that the model came with. The weights keep their type,
// unless [WithDType] names another, which must have room for them. Of the ranks of a group, only rank 0 writes.
//
// Each file is replaced whole or not at all, but the set is not, so save another model to another folder.
// Weights that are a symbolic link, as in the hub's cache, are never written over.
func (t *Transformer) Save(dir string, options ...Option) (err error) {
	dtype := cmp.Or(configure("Save", "WithDType", modelSettings{}, options).dtype, t.Token.Weight.DType())
	if t.Device().Rank() != 0 {
		return nil
	}
	weights := filepath.Join(dir, weightsName)
	if _, err := os.Readlink(weights); err == nil {
		return fmt.Errorf("%s is a link to a file that others may share; save to another folder", weights)
	}
	class, prefix := t.folder.class()
	files := maps.Clone(t.folder.files)
	if files[configName], err = t.folder.savedConfig(class, dtype); err != nil {
		return err
	}
	if t.Tokenizer != nil {
		t.folder.addTokenizer(files, t.Tokenizer)
	}

	if err := os.MkdirAll(dir, 0o777); err != nil {
		return err
	}
	if err := safetensors.WriteFile(weights, t.entries(prefix, dtype), map[string]string{"format": "pt"}); err != nil {
		return err
	}
	for _, name := range slices.Sorted(maps.Keys(files)) {
		if err := replace(filepath.Join(dir, filepath.FromSlash(name)), files[name]); err != nil {
			return err
		}
	}
	return nil
}

func (t *Transformer) entries(prefix string, dtype ops.DType) []safetensors.Entry {
	all := t.folder.heads.entries(prefix)
	for _, s := range t.slots() {
		for i, p := range s.parts {
			name := p.name
			if name != headName {
				name = prefix + name
			}
			all = append(all, safetensors.Entry{
				Name: name, DType: array.DType(dtype), Shape: s.stored(p),
				Data: func() ([]byte, error) { return s.bytes(i, dtype) },
			})
		}
	}
	return all
}

// bytes returns a part as a file has it.
func (s slot) bytes(part int, dtype ops.DType) ([]byte, error) {
	var whole *ops.Tensor
	if s.projection != nil {
		whole = s.projection.merged()
	} else {
		whole = (*s.v).Tensor()
	}
	own := s.flip(whole.SplitSizes(0, s.rows()...)[part])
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

// replace writes a file by way of a draft, so that a failure leaves the old one.
func replace(path string, text []byte) error {
	if err := os.MkdirAll(filepath.Dir(path), 0o777); err != nil {
		return err
	}
	draft, err := os.Create(path + ".draft")
	if err != nil {
		return err
	}
	defer os.Remove(draft.Name())
	_, err = draft.Write(text)
	if err := errors.Join(err, draft.Sync(), draft.Close()); err != nil {
		return err
	}
	return os.Rename(draft.Name(), path)
}
