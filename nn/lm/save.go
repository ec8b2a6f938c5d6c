package lm

import (
	"bytes"
	"cmp"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"

	"github.com/weft-ml/weft/encoding/array"
	"github.com/weft-ml/weft/encoding/safetensors"
	"github.com/weft-ml/weft/internal/files/atomicfile"
	"github.com/weft-ml/weft/internal/files/shard"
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
	dtype := cmp.Or(configure("Save", "WithDType", modelSettings{}, options).dtype, t.Token.Weight.DType())
	if t.Device().Rank() != 0 {
		return nil
	}
	class, prefix := t.folder.class()
	files := maps.Clone(t.folder.Files)
	if files[configName], err = t.folder.savedConfig(class, dtype); err != nil {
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
		return obsolete, safetensors.WriteFile(filepath.Join(stage, weightsName), t.entries(prefix, dtype), map[string]string{"format": "pt"})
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
