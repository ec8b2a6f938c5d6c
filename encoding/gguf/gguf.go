// Package gguf reads and writes GGUF, the format of llama.cpp: typed metadata, and tensors that are plain or quantised in
// blocks. It also reads a model that is split over several files. It knows nothing of devices or of what the keys mean;
// package lm makes a model of a file.
package gguf

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"sync/atomic"

	"github.com/weft-ml/weft/encoding/array"
	"github.com/weft-ml/weft/internal/files/input"
)

// A File is metadata and named tensors, from one file or the parts of a split one. Goroutines may read it together.
type File struct {
	metadata Metadata
	items    []item
	index    map[string]int // in items
	sources  []io.Closer
	closed   atomic.Bool
}

// Open opens a file, and reads only its header. Given any part of a split file, such as model-00001-of-00003.gguf, it
// opens them all.
func Open(path string) (*File, error) { return OpenFS(input.OS, path) }

// OpenFS is [Open] for a name in a file system.
func OpenFS(fsys fs.FS, name string) (*File, error) {
	f := &File{index: map[string]int{}}
	metadata, err := f.addFile(fsys, name)
	if err != nil {
		return nil, errors.Join(err, f.Close())
	}
	if count, _ := metadata.Int(partsKey); count > 1 {
		f.Close()
		return openParts(fsys, name, metadata)
	}
	f.metadata = metadata
	return f, nil
}

// addFile adds the tensors of one file, and returns its metadata.
func (f *File) addFile(fsys fs.FS, path string) (Metadata, error) {
	s, err := input.OpenFile(fsys, path)
	if err != nil {
		return nil, input.Named(path, err)
	}
	f.sources = append(f.sources, s)
	metadata, items, err := parse(s, int64(s.Size))
	if err != nil {
		return nil, input.Named(path, err)
	}
	for _, it := range items {
		if _, twice := f.index[it.Name]; twice {
			return nil, input.Named(path, fmt.Errorf("corrupt: there are two tensors named %.80q", it.Name))
		}
		f.index[it.Name], f.items = len(f.items), append(f.items, it)
	}
	return metadata, nil
}

// Metadata returns the file's own metadata, not a copy. That of a split file is its first part's.
func (f *File) Metadata() Metadata { return f.metadata }

// Tensors describes the tensors, in the file's order.
func (f *File) Tensors() []Tensor {
	all := make([]Tensor, len(f.items))
	for i, it := range f.items {
		all[i] = it.clone()
	}
	return all
}

// Describe describes a tensor. The error matches [fs.ErrNotExist] if there is none of that name.
func (f *File) Describe(name string) (Tensor, error) {
	i, found := f.index[name]
	switch {
	case f.closed.Load():
		return Tensor{}, fmt.Errorf("tensor %.80q: %w", name, fs.ErrClosed)
	case !found:
		return Tensor{}, fmt.Errorf("tensor %.80q: %w", name, fs.ErrNotExist)
	}
	return f.items[i].clone(), nil
}

// Data returns a reader of a tensor's bytes as they are stored. Reading fails if the file has been shortened or
// written to since it was opened; replacing it by a rename does no harm.
func (f *File) Data(name string) (*io.SectionReader, error) {
	t, err := f.Describe(name)
	if err != nil {
		return nil, err
	}
	size, err := t.Size()
	if err != nil {
		return nil, err
	}
	it := f.items[f.index[name]]
	return io.NewSectionReader(it.source, it.offset, int64(size)), nil
}

// Array reads a tensor. A quantised one becomes F32. The error matches [errors.ErrUnsupported] if its type is not one of
// this package's constants.
func (f *File) Array(name string) (array.Array, error) {
	r, err := f.Data(name)
	if err != nil {
		return array.Array{}, err
	}
	t, _ := f.Describe(name)
	dtype, storage := t.Type.DType(), t.Type.Storage()
	if dtype == 0 && storage == 0 {
		return array.Array{}, t.unsupported()
	}
	data := make([]byte, r.Size())
	if _, err := io.ReadFull(r, data); err != nil {
		return array.Array{}, fmt.Errorf("tensor %.80q: %w", name, err)
	}
	if dtype != 0 {
		return array.Array{DType: dtype, Shape: t.Shape, Data: data}, nil
	}
	elements, bytes := storage.Block()
	values := make([]float32, len(data)/bytes*elements)
	storage.Dequantize(values, data)
	return array.FromSlice(values, t.Shape...), nil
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
