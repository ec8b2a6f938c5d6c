// Package torch reads the files of PyTorch's torch.save (.pt, .pth, pytorch_model.bin), zipped or in the legacy
// format, and Hugging Face's shards of them.
//
// Such a file is a pickle: a program that Python runs to build objects. This package runs nothing. It builds
// tensors, numbers, strings and plain containers, and refuses a file that names any other class or function.
//
// A tensor's name is the keys and indices that lead to it, joined by dots: "state_dict.fc.weight" in
// {"state_dict": {"fc.weight": …}}. A file that is one tensor gives it the empty name.
package torch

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
	tensors  map[string]*tensor
	metadata map[string]string
	prefixes []string
	sources  []*input.File
	closed   atomic.Bool
}

// Open opens a file of torch.save, an index of shards (*.index.json), or a folder that holds one model in
// either form. It reads no tensor's data.
func Open(path string) (*File, error) { return OpenFS(input.OS, path) }

// OpenFS is [Open] for a name in a file system, such as an embed.FS.
func OpenFS(fsys fs.FS, name string) (*File, error) {
	if info, err := fs.Stat(fsys, name); err == nil && info.IsDir() {
		if name, err = shard.Torch.Find(fsys, name); err != nil {
			return nil, plain.Error(err)
		}
	}
	if shard.IsIndex(fsys, name) {
		return openShards(fsys, name)
	}
	return openOne(fsys, name)
}

// Parse reads a file that is in memory, as from go:embed. Its arrays may lie in data.
func Parse(data []byte) (*File, error) { return parse(input.InMemory(data)) }

func openOne(fsys fs.FS, name string) (*File, error) {
	source, err := input.OpenFile(fsys, name)
	if err != nil {
		return nil, input.Named(name, err)
	}
	f, err := parse(source)
	if err != nil {
		return nil, input.Named(name, errors.Join(err, source.Close()))
	}
	return f, nil
}

func openShards(fsys fs.FS, index string) (_ *File, err error) {
	all := &File{metadata: map[string]string{}, prefixes: []string{""}}
	all.tensors, err = shard.Gather(fsys, index, func(name string) (map[string]*tensor, error) {
		part, err := openOne(fsys, name)
		if err != nil {
			return nil, err
		}
		all.sources = append(all.sources, part.sources...)
		maps.Copy(all.metadata, part.metadata)
		return part.tensors, nil
	})
	if err != nil {
		return nil, errors.Join(err, all.Close())
	}
	return all, nil
}

// Names returns the names of the tensors, sorted.
func (f *File) Names() []string { return slices.Sorted(maps.Keys(f.tensors)) }

// Prefixes returns what comes before the keys of each container with tensors in it, at any depth: "" for the
// file's own, and then such as "state_dict." and "optimizer.state.".
func (f *File) Prefixes() []string { return slices.Clone(f.prefixes) }

// Metadata returns the numbers, strings and bools of the file's dicts, such as a checkpoint's "epoch", as text.
// They are named as tensors are.
func (f *File) Metadata() map[string]string { return maps.Clone(f.metadata) }

// Array reads a tensor, in row-major order whatever its strides were. The error matches [fs.ErrNotExist] if
// there is none of that name, and [errors.ErrUnsupported] if its type is not an [array.DType]. It is also an
// error if its data fails its checksum, or the file has been shortened or written to since it was opened.
func (f *File) Array(name string) (a array.Array, err error) {
	if a.DType, a.Shape, err = f.Describe(name); err != nil {
		return array.Array{}, err
	}
	if a.Data, err = f.tensors[name].read(); err != nil {
		return array.Array{}, fmt.Errorf("array %q: %w", name, err)
	}
	return a, nil
}

// Data returns a reader of a tensor's bytes, which are not in memory whole if the file has them in row-major
// order. The errors are those of [File.Array].
func (f *File) Data(name string) (*io.SectionReader, error) {
	if _, _, err := f.Describe(name); err != nil {
		return nil, err
	}
	r, err := f.tensors[name].reader()
	if err != nil {
		return nil, fmt.Errorf("array %q: %w", name, err)
	}
	return r, nil
}

// Describe returns the type and shape of a tensor without reading it. The errors are those of [File.Array].
func (f *File) Describe(name string) (array.DType, []int, error) {
	switch t := f.tensors[name]; {
	case f.closed.Load():
		return 0, nil, fmt.Errorf("array %q: %w", name, fs.ErrClosed)
	case t == nil:
		return 0, nil, fmt.Errorf("array %q: %w", name, fs.ErrNotExist)
	case t.element.dtype == 0:
		return 0, nil, fmt.Errorf("array %q: %w: reading %s", name, errors.ErrUnsupported, t.element.name)
	default:
		return t.element.dtype, slices.Clone(t.shape), nil
	}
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
