package onnx

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"path"
	"path/filepath"
	"slices"

	"github.com/weft-ml/weft/encoding/array"
	"github.com/weft-ml/weft/internal/files/input"
	"github.com/weft-ml/weft/nn/internal/onnx/wire"
	"github.com/weft-ml/weft/nn/onnx/internal/operator"
	"github.com/weft-ml/weft/nn/onnx/internal/program"
)

// A File is an ONNX file that is open to be looked at, on no device. It may have operators that [Load] refuses.
type File struct {
	name  string
	model *wire.Model
	files map[string]*input.File // the model's own, and those of its external data

	names   []string
	weights map[string]*wire.Tensor
}

// Open opens the file at path, and those of its external data.
func Open(path string) (*File, error) {
	return open(input.OS, path, func(location string) (string, error) { return beside(path, location) })
}

// OpenFS is [Open] for a file of fsys.
func OpenFS(fsys fs.FS, name string) (*File, error) {
	return open(fsys, name, func(location string) (string, error) { return path.Join(path.Dir(name), location), nil })
}

var errOutside = errors.New("it is outside the model's folder")

// beside returns the path of external data. A link may lead within the model's folder or, as those of Hugging Face's
// cache do, within the folder that the model's own link leads to.
func beside(model, location string) (string, error) {
	data, err := resolved(filepath.Join(filepath.Dir(model), location))
	if err != nil {
		return "", err
	}
	dir, dirErr := resolved(filepath.Dir(model))
	file, fileErr := resolved(model)
	for _, dir := range []string{dir, filepath.Dir(file)} {
		if within, err := filepath.Rel(dir, data); err == nil && filepath.IsLocal(within) && dirErr == nil && fileErr == nil {
			return data, nil
		}
	}
	return "", errOutside
}

func resolved(path string) (string, error) {
	path, err := filepath.Abs(path)
	if err != nil {
		return "", err
	}
	return filepath.EvalSymlinks(path)
}

func open(fsys fs.FS, name string, locate func(location string) (string, error)) (*File, error) {
	f := &File{name: name, files: map[string]*input.File{}}
	section := func(name string) (*io.SectionReader, error) {
		if f.files[name] == nil {
			file, err := input.OpenFile(fsys, name)
			if err != nil {
				return nil, err
			}
			f.files[name] = file
		}
		return io.NewSectionReader(f.files[name], 0, int64(f.files[name].Size)), nil
	}
	external := func(location string) (data *io.SectionReader, err error) {
		name, err := "", errOutside
		if filepath.IsLocal(location) {
			name, err = locate(location)
		}
		if err == nil {
			data, err = section(name)
		}
		if err != nil {
			return nil, fmt.Errorf("its external data %q: %w", location, err)
		}
		return data, nil
	}
	file, err := section(name)
	if err == nil {
		f.model, err = wire.Decode(file, external)
	}
	if err != nil {
		return nil, errors.Join(input.Named(name, err), f.Close())
	}
	f.listWeights()
	return f, nil
}

// Close closes the files. Arrays already read stay valid.
func (f *File) Close() (err error) {
	for _, file := range f.files {
		err = errors.Join(err, file.Close())
	}
	clear(f.files)
	return err
}

// Inputs lists the inputs that must be given, which those with an initialiser need not.
func (f *File) Inputs() []Port { return inputsOf(f.model.Graph) }

// Outputs lists the outputs.
func (f *File) Outputs() []Port { return portsOf(f.model.Graph.Outputs) }

// Opsets returns the version of each domain that the file imports. That of the standard is "".
func (f *File) Opsets() map[string]int { return maps.Clone(f.model.Opsets) }

// Check returns what [Load] would find wrong with the graph, such as the operators that are not supported.
func (f *File) Check() error {
	_, err := program.Link(f.model)
	return err
}

func (f *File) listWeights() {
	f.weights = map[string]*wire.Tensor{}
	f.model.EachTensor(func(name string, t *wire.Tensor, initializer bool) {
		if initializer || t.Len() > operator.Small {
			if f.weights[name] != nil {
				name = fmt.Sprintf("%s#%d", name, len(f.names))
			}
			f.names, f.weights[name] = append(f.names, name), t
		}
	})
}

// Names lists the weights: the initialisers, and the constants of more than 64 elements.
func (f *File) Names() []string { return slices.Clone(f.names) }

// Array reads a weight. The error matches [fs.ErrNotExist] if there is none of that name.
func (f *File) Array(name string) (array.Array, error) {
	t := f.weights[name]
	if t == nil {
		return array.Array{}, fmt.Errorf("the weight %q: %w", name, fs.ErrNotExist)
	}
	if operator.Carrier(t.Type) == 0 {
		return array.Array{}, operator.Unsupported(fmt.Sprintf("the type %v of %q", t.Type, name))
	}
	raw, err := t.Bytes()
	if err != nil {
		return array.Array{}, input.Named(f.name, err)
	}
	if operator.Carried(t.Type) {
		raw = operator.FromRaw(t.Type, t.Shape, raw).Bytes()
	}
	return operator.ToArray(t.Type, slices.Clone(t.Shape), raw)
}
