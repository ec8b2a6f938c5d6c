// Package tensorfile opens a model's weights in whichever format they have: safetensors or that of torch.save,
// in one file or in shards.
package tensorfile

import (
	"errors"
	"io"
	"io/fs"
	"maps"
	"path/filepath"
	"slices"
	"strings"

	"github.com/weft-ml/weft/encoding/array"
	"github.com/weft-ml/weft/encoding/safetensors"
	"github.com/weft-ml/weft/encoding/torch"
	"github.com/weft-ml/weft/internal/files/input"
	"github.com/weft-ml/weft/internal/files/shard"
	"github.com/weft-ml/weft/internal/terminal/plain"
)

// A File is a set of named arrays. Its methods are those of [safetensors.File].
type File interface {
	Names() []string
	Metadata() map[string]string
	Describe(name string) (array.DType, []int, error)
	Array(name string) (array.Array, error)
	Data(name string) (*io.SectionReader, error)
	Close() error
}

// Open opens a file, an index of shards, or the model in a folder, where safetensors come first.
func Open(path string) (File, error) { return OpenFS(input.OS, path) }

// OpenFS is [Open] for a name in a file system.
func OpenFS(fsys fs.FS, name string) (f File, err error) {
	if info, err := fs.Stat(fsys, name); err == nil && info.IsDir() {
		if name, err = Find(fsys, name); err != nil {
			return nil, err
		}
	}
	if isTorch(fsys, name) {
		f, err = torch.OpenFS(fsys, name)
	} else {
		f, err = safetensors.OpenFS(fsys, name)
	}
	if err != nil {
		return nil, err
	}
	return f, nil
}

// Find returns the name of the weights in a folder, or of their index. If it has none, the error matches [fs.ErrNotExist].
func Find(fsys fs.FS, dir string) (string, error) {
	for _, whole := range []string{shard.Safetensors.Whole, shard.Torch.Whole} { // Any other file may be only an adapter.
		for _, name := range []string{shard.Join(dir, whole), shard.Join(dir, whole+shard.IndexSuffix)} {
			if _, err := fs.Stat(fsys, name); err == nil {
				return name, nil
			}
		}
	}
	name, err := shard.Safetensors.Find(fsys, dir)
	if errors.Is(err, fs.ErrNotExist) {
		if other, otherErr := shard.Torch.Find(fsys, dir); !errors.Is(otherErr, fs.ErrNotExist) {
			name, err = other, otherErr
		}
	}
	return name, plain.Error(err)
}

// NamedAsTorch reports whether a file has an extension that is usual for those of torch.save.
func NamedAsTorch(name string) bool {
	extension := strings.ToLower(filepath.Ext(name))
	return extension == ".bin" || slices.Contains(shard.Torch.Extensions, extension)
}

// isTorch tells the format by the contents, or where those do not say, by the name. If a file cannot
// be read, opening it says why.
func isTorch(fsys fs.FS, name string) bool {
	if shard.IsIndex(fsys, name) {
		idx, _ := shard.ReadIndex(fsys, name)
		return slices.ContainsFunc(slices.Collect(maps.Values(idx.Shards)), NamedAsTorch)
	}
	var head []byte
	if info, err := fs.Stat(fsys, name); err == nil && info.Mode().IsRegular() { // A pipe can be read only once.
		head, _ = input.ReadStart(fsys, name, input.HeadSize)
	}
	kind := input.Sniff(head)
	return kind == input.Torch || kind != input.Safetensors && NamedAsTorch(name)
}
