// Package safetensors reads and writes the safetensors format: the length of a header as 8
// little-endian bytes, a JSON header that names arrays and says where they lie, and their data.
// It also handles Hugging Face's shards: several such files listed by an index.
package safetensors

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"slices"
	"sync/atomic"

	"github.com/weft-ml/weft/encoding/array"
	"github.com/weft-ml/weft/internal/files/input"
	"github.com/weft-ml/weft/internal/files/shard"
	"github.com/weft-ml/weft/internal/terminal/plain"
)

// A File is a set of named arrays, from one file or from shards. Goroutines may read it together.
type File struct {
	names    []string
	items    map[string]item
	metadata map[string]string
	sources  []*input.File
	closed   atomic.Bool
}

type item struct {
	dtype        array.DType
	shape        []int
	source       *input.File
	offset, size int
	unknownType  string // set if the header's type is not an array.DType
}

// Open opens a safetensors file, an index of shards (*.index.json), or a folder that holds one
// model in either form. It reads only the headers.
func Open(path string) (*File, error) { return OpenFS(input.OS, path) }

// OpenFS is [Open] for a name in a file system, such as an embed.FS.
func OpenFS(fsys fs.FS, name string) (*File, error) {
	if info, err := fs.Stat(fsys, name); err == nil && info.IsDir() {
		if name, err = shard.Safetensors.Find(fsys, name); err != nil {
			return nil, plain.Error(err)
		}
	}
	if shard.IsIndex(fsys, name) {
		return openShards(fsys, name)
	}
	return openOne(fsys, name)
}

func openOne(fsys fs.FS, path string) (*File, error) {
	s, err := input.OpenFile(fsys, path)
	if err != nil {
		return nil, input.Named(path, err)
	}
	f, err := parse(s)
	if err != nil {
		return nil, input.Named(path, errors.Join(err, s.Close()))
	}
	return f, nil
}

// ReadFile returns all the arrays at a path that [Open] takes, and the metadata.
func ReadFile(path string) (arrays map[string]array.Array, metadata map[string]string, err error) {
	f, err := Open(path)
	if err != nil {
		return nil, nil, err
	}
	defer f.Close()
	arrays = make(map[string]array.Array, len(f.names))
	for _, name := range f.names {
		if arrays[name], err = f.Array(name); err != nil {
			return nil, nil, input.Named(path, err)
		}
	}
	return arrays, f.metadata, nil
}

// Names returns the names of the arrays, sorted.
func (f *File) Names() []string { return slices.Clone(f.names) }

// Metadata returns the header's free-form text. Where shards disagree, the first has its way.
func (f *File) Metadata() map[string]string { return maps.Clone(f.metadata) }

// Array reads an array. The error matches [fs.ErrNotExist] if there is none of that name, and
// [errors.ErrUnsupported] if its type is not an [array.DType]. It is also an error if the file has been
// shortened or written to since it was opened; replacing it by a rename does no harm.
func (f *File) Array(name string) (a array.Array, err error) {
	if a.DType, a.Shape, err = f.Describe(name); err != nil {
		return array.Array{}, err
	}
	it := f.items[name]
	if a.Data, err = it.source.Bytes(it.offset, it.size); err != nil {
		return array.Array{}, fmt.Errorf("array %q: %w", name, err)
	}
	return a, nil
}

// Data returns a reader of an array's bytes, for one that should not be in memory whole. The errors
// are those of [File.Array].
func (f *File) Data(name string) (*io.SectionReader, error) {
	if _, _, err := f.Describe(name); err != nil {
		return nil, err
	}
	it := f.items[name]
	return io.NewSectionReader(it.source, int64(it.offset), int64(it.size)), nil
}

// Describe returns the type and shape of an array without reading it. The errors are those of [File.Array].
func (f *File) Describe(name string) (array.DType, []int, error) {
	it, ok := f.items[name]
	switch {
	case f.closed.Load():
		return 0, nil, fmt.Errorf("array %q: %w", name, fs.ErrClosed)
	case !ok:
		return 0, nil, fmt.Errorf("array %q: %w", name, fs.ErrNotExist)
	case it.unknownType != "":
		return 0, nil, fmt.Errorf("array %q: %w: reading the type %.20q", name, errors.ErrUnsupported, it.unknownType)
	}
	return it.dtype, slices.Clone(it.shape), nil
}

// Close closes the files. The arrays that were read stay valid. A second call does nothing.
func (f *File) Close() (err error) {
	if !f.closed.Swap(true) {
		for _, s := range f.sources {
			err = errors.Join(err, s.Close())
		}
	}
	return err
}
