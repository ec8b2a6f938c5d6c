package llamacpp

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/weft-ml/weft/encoding/array"
	"github.com/weft-ml/weft/encoding/gguf"
)

// Weights are the tensors of a GGUF file under the names of transformers, with its order of rows, and with a matrix for each
// expert. All matrices are [out, in]. A tensor that has no such name keeps its own.
type Weights struct {
	file    *gguf.File
	views   map[string]view
	headDim int
}

// A view is a weight's place in a file.
type view struct {
	gguf.Tensor      // with the file's name, and the weight's shape
	expert           int
	rotated, shifted bool
}

// maxViews is over what the limits of package lm allow a model that is of any use.
const maxViews = 1 << 20

// NewWeights returns the weights of a file, which they close.
func NewWeights(f *gguf.File) (*Weights, error) {
	a, headDim, _, err := readConfig(f.Metadata(), entriesOf(f))
	if err != nil {
		return nil, err
	}
	w := &Weights{f, map[string]view{}, headDim}
	for _, t := range f.Tensors() {
		p := parse(t.Name)
		pattern, known := a.names[p.pattern]
		switch {
		case t.Name == factorsName || t.Name == shortName || t.Name == longName:
		case t.Type.DType() == 0 && t.Type.Storage() == 0:
			return nil, unsupported("the type of the tensor %.80q, %v,", t.Name, t.Type)
		case !known || strings.Contains(pattern, "*") && len(t.Shape) != 3:
			w.views["GGUF's "+t.Name] = view{Tensor: t}
		case !strings.Contains(pattern, "*"):
			w.views[p.as(pattern)] = view{Tensor: t, rotated: a.isRotated(p.pattern), shifted: a.isShifted(p.pattern)}
		case t.Shape[0] > maxViews-len(w.views):
			return nil, fmt.Errorf("it has over %d matrices", maxViews)
		default:
			for i := range t.Shape[0] {
				p.expert = strconv.Itoa(i)
				w.views[p.as(pattern)] = view{Tensor: gguf.Tensor{Name: t.Name, Type: t.Type, Shape: t.Shape[1:]}, expert: i}
			}
		}
	}
	return w, nil
}

func entriesOf(f *gguf.File) (all []gguf.Entry) {
	for _, t := range f.Tensors() {
		all = append(all, gguf.Entry{Tensor: t, Data: func() ([]byte, error) {
			r, err := f.Data(t.Name)
			if err != nil {
				return nil, err
			}
			return io.ReadAll(r)
		}})
	}
	return all
}

// Names returns the names of the weights, sorted.
func (w *Weights) Names() []string { return slices.Sorted(maps.Keys(w.views)) }

// Metadata returns nothing.
func (*Weights) Metadata() map[string]string { return nil }

// Close closes the file.
func (w *Weights) Close() error { return w.file.Close() }

// Type returns the type of what [Weights.Stored] reads.
func (w *Weights) Type(name string) gguf.Type {
	if v := w.views[name]; !v.shifted {
		return v.Type
	}
	return gguf.F32
}

// Describe returns the type and shape of what [Weights.Data] reads.
func (w *Weights) Describe(name string) (array.DType, []int, error) {
	v, found := w.views[name]
	if !found {
		return 0, nil, fmt.Errorf("tensor %.80q: %w", name, fs.ErrNotExist)
	}
	if dtype := w.Type(name).DType(); dtype != 0 {
		return dtype, slices.Clone(v.Shape), nil
	}
	return array.F32, slices.Clone(v.Shape), nil
}

// Stored returns a reader of a weight's rows in the type in which they are stored.
func (w *Weights) Stored(name string) (*io.SectionReader, error) {
	v := w.views[name]
	all, err := w.file.Data(v.Name)
	if err != nil {
		return nil, err
	}
	size, _ := v.Size() // The whole has one.
	r := io.NewSectionReader(all, int64(v.expert)*int64(size), int64(size))
	switch {
	case v.shifted:
		return asFloats(r, v.Type, -1)
	case !v.rotated || size == 0:
		return r, nil
	case len(v.Shape) == 0 || w.headDim == 0 || w.headDim%2 != 0 || v.Shape[0]%w.headDim != 0:
		return nil, fmt.Errorf("%s is %v, which is no whole number of heads of %d", v.Name, v.Shape, w.headDim)
	}
	return io.NewSectionReader(reordered{r, size / v.Shape[0], w.headDim}, 0, r.Size()), nil
}

// Data is [Weights.Stored], except that it dequantises.
func (w *Weights) Data(name string) (*io.SectionReader, error) {
	r, err := w.Stored(name)
	if err != nil || w.Type(name).DType() != 0 {
		return r, err
	}
	return asFloats(r, w.Type(name), 0)
}

// Array reads what [Weights.Data] does.
func (w *Weights) Array(name string) (a array.Array, err error) {
	a.DType, a.Shape, _ = w.Describe(name) // Data has the same error.
	r, err := w.Data(name)
	if err == nil {
		a.Data, err = io.ReadAll(r)
	}
	return a, err
}

// asFloats returns the values in r as F32, with a number added.
func asFloats(r io.Reader, from gguf.Type, add float32) (*io.SectionReader, error) {
	data, err := io.ReadAll(Convert(r, from, gguf.F32))
	if add != 0 {
		data = shift(data, add)
	}
	return io.NewSectionReader(bytes.NewReader(data), 0, int64(len(data))), err
}

// reordered reads llama.cpp's queries or keys in transformers' order.
type reordered struct {
	rows              io.ReaderAt
	rowBytes, headDim int
}

func (r reordered) ReadAt(p []byte, offset int64) (n int, err error) {
	for size := int64(r.rowBytes); n < len(p) && err == nil; {
		at := offset + int64(n)
		piece := p[n:min(len(p), n+int(size-at%size))]
		var read int
		read, err = r.rows.ReadAt(piece, int64(interleavedRow(int(at/size), r.headDim))*size+at%size)
		if n += read; read == len(piece) && errors.Is(err, io.EOF) {
			err = nil
		}
	}
	return n, err
}
