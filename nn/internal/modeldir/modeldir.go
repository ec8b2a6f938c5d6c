// Package modeldir writes the folder of a model as transformers lays it out.
package modeldir

import (
	"bytes"
	"cmp"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"

	"github.com/weft-ml/weft/encoding/safetensors"
	"github.com/weft-ml/weft/internal/files/atomicfile"
	"github.com/weft-ml/weft/internal/files/shard"
)

const configName, weightsName = "config.json", "model.safetensors"

// Write puts files, which are named with slashes and include config.json, and weights in dir. An older model there is
// replaced whole or, after a failure or a kill, not at all. Its shards go with it, and so do the files that obsolete
// names, unless that is nil.
//
// It is an error if that model's weights are symbolic links, as in the hub's cache, or if dir has no model and
// a file would be overwritten.
func Write(dir string, files map[string][]byte, weights []safetensors.Entry, obsolete func() []string) error {
	if err := os.MkdirAll(dir, 0o777); err != nil {
		return err
	}
	return atomicfile.Replace(dir, configName, func(stage string) (old []string, _ error) {
		if replaces, err := hasModel(dir, files); err != nil {
			return nil, err
		} else if replaces {
			if old = shard.Files(dir, weightsName); obsolete != nil {
				old = append(old, obsolete()...)
			}
		}
		for name, text := range files {
			path := filepath.Join(stage, filepath.FromSlash(name))
			if err := cmp.Or(os.MkdirAll(filepath.Dir(path), 0o777), atomicfile.WriteBytes(path, text)); err != nil {
				return nil, err
			}
		}
		return old, safetensors.WriteFile(filepath.Join(stage, weightsName), weights, map[string]string{"format": "pt"})
	})
}

// hasModel reports whether dir has a model, or returns an error if files may not be written there.
func hasModel(dir string, files map[string][]byte) (bool, error) {
	read := func(name string) ([]byte, error) { return os.ReadFile(filepath.Join(dir, filepath.FromSlash(name))) }
	config, _ := read(configName)
	found := bytes.Contains(config, []byte(`"model_type"`))
	for _, whole := range []string{weightsName, shard.Torch.Whole} {
		for _, path := range []string{filepath.Join(dir, whole), filepath.Join(dir, whole+shard.IndexSuffix)} {
			info, err := os.Lstat(path)
			if found = found || err == nil; err == nil && info.Mode()&os.ModeSymlink != 0 {
				return false, fmt.Errorf("%s is a link to a file that others may share; save to another folder", path)
			}
		}
	}
	for _, name := range slices.Sorted(maps.Keys(files)) {
		if text, err := read(name); !found && err == nil && !bytes.Equal(text, files[name]) {
			return false, fmt.Errorf("%s has no model, but a %s that would be overwritten; move that, or save to another folder", dir, name)
		}
	}
	return found, nil
}
