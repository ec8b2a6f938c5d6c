package shard

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"path/filepath"
	"slices"
	"strings"

	"github.com/weft-ml/weft/internal/files/input"
)

const maxIndex = 100_000_000 // bytes

// An Index says which shard holds each array.
type Index struct {
	Metadata map[string]any    `json:"metadata"`
	Shards   map[string]string `json:"weight_map"`
}

// Join returns the name of a file in a folder, for an [fs.FS] or [input.OS].
func Join(dir, name string) string { return filepath.ToSlash(filepath.Join(dir, name)) }

// IsIndex reports whether a file is named as an index, and does not hold arrays after all.
func IsIndex(fsys fs.FS, name string) bool {
	if !strings.HasSuffix(strings.ToLower(name), ".json") {
		return false
	}
	head, _ := input.ReadStart(fsys, name, input.HeadSize) // If it cannot be read, opening it says why.
	return input.Sniff(head) != input.Safetensors
}

// ReadIndex reads an index, none of whose shards may lie outside its folder. Errors name the file.
func ReadIndex(fsys fs.FS, name string) (idx Index, err error) {
	data, err := input.ReadStart(fsys, name, maxIndex)
	if err == nil {
		idx, err = parseIndex(data)
	}
	return idx, input.Named(name, err)
}

func parseIndex(data []byte) (idx Index, err error) {
	if input.Sniff(data) != input.Unknown {
		return idx, input.Mistaken(data, "an index of shards")
	}
	if err := json.Unmarshal(bytes.TrimPrefix(data, []byte("\ufeff")), &idx); err != nil {
		return idx, fmt.Errorf("truncated or corrupt index: %w", err)
	}
	if idx.Shards == nil {
		return idx, errors.New("not an index of shards: it has no weight_map")
	}
	for _, name := range idx.Shards {
		if !filepath.IsLocal(name) {
			return idx, fmt.Errorf("the shard %q lies outside the index's folder", name)
		}
	}
	return idx, nil
}

// Gather reads an index and calls open for each of its shards, from the last to the first. Of the arrays that
// those calls return, it keeps the ones that the index lists.
func Gather[A any](fsys fs.FS, index string, open func(name string) (map[string]A, error)) (map[string]A, error) {
	idx, err := ReadIndex(fsys, index)
	if err != nil {
		return nil, err
	}
	all := map[string]A{}
	for _, name := range slices.Backward(slices.Compact(slices.Sorted(maps.Values(idx.Shards)))) {
		arrays, err := open(Join(filepath.Dir(index), name))
		if err != nil {
			return nil, fmt.Errorf("a shard of %s: %w", index, err)
		}
		for key, a := range arrays {
			if idx.Shards[key] == name {
				all[key] = a
			}
		}
	}
	for _, key := range slices.Sorted(maps.Keys(idx.Shards)) {
		if _, ok := all[key]; !ok {
			return nil, fmt.Errorf("%s: array %q is not in the shard %q that is listed for it", index, key, idx.Shards[key])
		}
	}
	return all, nil
}

// A Format says how the files of one format are named.
type Format struct {
	Whole      string // the usual name of a model that is one file
	Extensions []string
}

// Find returns the file or index in dir that has the usual name, or else the only one of the format. If there
// is none, the error matches [fs.ErrNotExist].
func (f Format) Find(fsys fs.FS, dir string) (string, error) {
	entries, err := fs.ReadDir(fsys, dir)
	if err != nil {
		return "", err
	}
	var files, indexes []string
	for _, e := range entries {
		_, err := fs.Stat(fsys, Join(dir, e.Name()))
		name, isIndex := strings.CutSuffix(strings.ToLower(e.Name()), IndexSuffix)
		switch {
		case strings.HasPrefix(name, "."), errors.Is(err, fs.ErrNotExist): // as macOS's ._ files, and links to nothing
		case name == f.Whole:
			return Join(dir, e.Name()), nil
		case !slices.Contains(f.Extensions, filepath.Ext(name)):
		case isIndex:
			indexes = append(indexes, e.Name())
		default:
			files = append(files, e.Name())
		}
	}
	if len(indexes) > 0 {
		files = indexes
	}
	switch {
	case len(files) == 0:
		return "", fmt.Errorf("%s: %s: %w", dir, f.Whole, fs.ErrNotExist)
	case len(files) > 1 || len(indexes) == 0 && strings.Contains(files[0], "-of-0"):
		return "", fmt.Errorf("%s holds %s and no single index of them: name the file to open", dir, strings.Join(files, ", "))
	}
	return Join(dir, files[0]), nil
}

// The formats of models' weights.
var (
	Safetensors = Format{"model" + extension, []string{extension}}
	Torch       = Format{"pytorch_model.bin", []string{".pt", ".pth", ".ckpt"}} // Other .bin files are seldom weights.
)
