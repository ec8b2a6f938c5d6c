// Package safetensors reads and writes the safetensors format: the length of a header as 8
// little-endian bytes, a JSON header that names arrays and says where they lie, and their data.
// It also handles Hugging Face's shards: several such files listed by an index.
package safetensors

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"slices"

	"github.com/weft-ml/weft/encoding/array"
	"github.com/weft-ml/weft/internal/files/input"
	"github.com/weft-ml/weft/internal/files/mmap"
)

// A File is a set of named arrays, from one file or from shards. Goroutines may read it together.
type File struct {
	names    []string
	items    map[string]item
	metadata map[string]string
	mappings []*mmap.File
	closed   bool
}

type item struct {
	array.Array
	unknownType string // set if the header's type is not an array.DType
}

// Open opens a safetensors file, an index of shards (*.index.json), or a folder that holds one
// model in either form. On Unix the data is mapped into memory, so only what is used is read, and
// the files must not be shortened while open. Elsewhere it is read at once.
func Open(path string) (*File, error) {
	if info, err := os.Stat(path); err == nil && info.IsDir() {
		if path, err = findModel(path); err != nil {
			return nil, err
		}
	}
	if isIndex(path) {
		return openShards(path)
	}
	return openOne(path)
}

func openOne(path string) (*File, error) {
	m, err := mmap.Open(path)
	if err != nil {
		return nil, err
	}
	f, err := Parse(m.Data)
	if err != nil {
		m.Close()
		return nil, input.Named(path, err)
	}
	f.mappings = []*mmap.File{m}
	return f, nil
}

// ReadFile returns copies of all the arrays at a path that [Open] takes, and the metadata.
func ReadFile(path string) (arrays map[string]array.Array, metadata map[string]string, err error) {
	f, err := Open(path)
	if err != nil {
		return nil, nil, err
	}
	defer f.Close()
	arrays = make(map[string]array.Array, len(f.names))
	for _, name := range f.names {
		a, err := f.Array(name)
		if err != nil {
			return nil, nil, input.Named(path, err)
		}
		arrays[name] = a.Clone()
	}
	return arrays, f.metadata, nil
}

// Names returns the names of the arrays, sorted.
func (f *File) Names() []string { return slices.Clone(f.names) }

// Metadata returns the header's free-form text. Where shards disagree, the first has its way.
func (f *File) Metadata() map[string]string { return maps.Clone(f.metadata) }

// Array returns an array without copying it: its Data is only to be read, and only until Close.
// Use [array.Array.Clone] to keep it. The error matches [fs.ErrNotExist] if there is none of that
// name, and [errors.ErrUnsupported] if its type is not an [array.DType].
func (f *File) Array(name string) (array.Array, error) {
	it, ok := f.items[name]
	switch {
	case f.closed:
		return array.Array{}, fmt.Errorf("array %q: %w", name, fs.ErrClosed)
	case !ok:
		return array.Array{}, fmt.Errorf("array %q: %w", name, fs.ErrNotExist)
	case it.unknownType != "":
		return array.Array{}, fmt.Errorf("array %q: %w: reading the type %.20q", name, errors.ErrUnsupported, it.unknownType)
	}
	it.Shape = slices.Clone(it.Shape)
	return it.Array, nil
}

// Close releases the memory that the arrays lie in. A second call does nothing.
func (f *File) Close() error {
	f.closed = true
	var err error
	for _, m := range f.mappings {
		err = errors.Join(err, m.Close())
	}
	return err
}
