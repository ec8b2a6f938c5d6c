package lm

import (
	"bytes"
	"cmp"
	"fmt"
	"io"
	"runtime"
	"slices"
	"strings"
	"sync"

	"github.com/weft-ml/weft/encoding/array"
	"github.com/weft-ml/weft/encoding/gguf"
	"github.com/weft-ml/weft/nn/lm/internal/llamacpp"
	"github.com/weft-ml/weft/ops"
)

// experts returns how many a layer has, or 0.
func (m *spec) experts() int {
	for _, s := range m.slots {
		if s.isMatrix() && len(s.shape) == 3 {
			return s.shape[0]
		}
	}
	return 0
}

// isMatrix reports whether s is a weight [out, in], or one for each expert.
func (s slot) isMatrix() bool {
	return len(s.shape) == 2 || len(s.shape) == 3 && strings.Contains(s.parts[0].name, "experts.")
}

// eachExpert returns how many parts a matrix has, or each expert's does.
func (s slot) eachExpert() int {
	if len(s.parts[0].shape) < len(s.shape) {
		return len(s.parts) / s.shape[0]
	}
	return len(s.parts)
}

var fileTypes = map[ops.DType]gguf.Type{ops.F32: gguf.F32, ops.F16: gguf.F16, ops.BF16: gguf.BF16, ops.F64: gguf.F64}

func isQuantized(t gguf.Type) bool { return t.DType() == 0 }

// A storer decides how a model's matrices are held, and reads those that are packed.
type storer struct {
	*weights
	dev     *ops.Device
	dtype   ops.DType
	choose  func(part, gguf.Type) gguf.Type
	halves  bool // whether matrices of 16 bits are packed too
	options []ops.VarOption
	packed  map[string][]*ops.Var // by the name of a slot's first part, which a family may ask for twice
}

func (w *weights) newStorer(dev *ops.Device, dtype ops.DType, model *spec, s *modelSettings) *storer {
	st := &storer{weights: w, dev: dev, dtype: dtype, choose: s.quantization.chooser(model), packed: map[string][]*ops.Var{}}
	st.halves = s.quantization != "" || s.dtype == 0 && strings.HasPrefix(dev.String(), "cpu")
	if s.dtype == ops.F32 || s.dtype == ops.F64 {
		st.options = []ops.VarOption{ops.WithoutRounding()}
	}
	return st
}

// packAll reads the slots that are to be packed, on all processors, since rearranging their bits takes longer than reading them.
func (st *storer) packAll(slots []slot) (err error) {
	var mu sync.Mutex
	var workers sync.WaitGroup
	turns := make(chan struct{}, runtime.GOMAXPROCS(0))
	for _, s := range slots {
		types := st.types(s)
		if types == nil {
			continue
		}
		turns <- struct{}{}
		mu.Lock()
		failed := err != nil
		if mu.Unlock(); failed {
			break
		}
		workers.Go(func() {
			defer func() { <-turns }()
			v, failure := st.packSlot(s, types)
			mu.Lock()
			defer mu.Unlock()
			if failure != nil {
				err = cmp.Or(err, fmt.Errorf("%s: %w", s.parts[0].name, failure))
			} else {
				st.packed[s.parts[0].name] = append(st.packed[s.parts[0].name], v)
			}
		})
	}
	workers.Wait()
	return err
}

// read returns the Var of a slot.
func (st *storer) read(s slot) (*ops.Var, error) {
	name := s.parts[0].name
	if ready := st.packed[name]; len(ready) > 0 {
		st.packed[name] = ready[1:]
		return ready[0], nil
	}
	return st.weights.read(st.dev, st.dtype, s)
}

// free releases the packed Vars that have not been read.
func (st *storer) free() {
	for _, vars := range st.packed {
		for _, v := range vars {
			v.Free()
		}
	}
}

// packSlot packs the neighbouring parts of one type together, straight from the file.
func (st *storer) packSlot(s slot, types []gguf.Type) (*ops.Var, error) {
	var runs []*ops.Var
	for from, to := 0, 1; from < len(types); from, to = to, to+1 {
		for to < len(types) && types[to] == types[from] {
			to++
		}
		v, err := st.pack(s, from, to, types[from])
		if err != nil {
			for _, v := range runs {
				v.Free()
			}
			return nil, err
		}
		runs = append(runs, v)
	}
	return ops.JoinPacked(runs...), nil
}

// types returns the storage of each part of a matrix, or of an expert's, or else nil if s is not to be packed.
func (st *storer) types(s slot) (types []gguf.Type) {
	if !s.isMatrix() || s.fresh {
		return nil
	}
	for i, p := range s.parts {
		t := st.choose(p, st.storedType(p))
		if i < s.eachExpert() {
			types = append(types, t)
		}
		if t.Storage() == 0 || t != types[i%s.eachExpert()] {
			return nil
		}
	}
	if !st.halves && !slices.ContainsFunc(types, isQuantized) {
		return nil
	}
	return types
}

// pack returns some neighbouring parts of a matrix, or of each expert's.
func (st *storer) pack(s slot, from, to int, t gguf.Type) (*ops.Var, error) {
	var readers []io.Reader
	shape := slices.Clone(s.shape)
	rows := &shape[len(shape)-2]
	*rows = 0
	for i, p := range s.parts {
		if j := i % s.eachExpert(); j < from || j >= to {
			continue
		}
		r, err := st.rows(s, p)
		if err != nil {
			return nil, err
		}
		if readers = append(readers, llamacpp.Convert(r, st.storedType(p), t)); i < to {
			*rows += p.shape[len(p.shape)-2]
		}
	}
	return ops.NewPackedVar(st.dev, st.dtype, t.Storage(), io.MultiReader(readers...), shape, st.options...)
}

// storedType returns the type of a part in the file.
func (w *weights) storedType(p part) gguf.Type {
	if f, ok := w.file.(*llamacpp.Weights); ok {
		return f.Type(w.find(p.name))
	}
	dtype, _, _ := w.file.Describe(w.find(p.name)) // It has been checked.
	return fileTypes[dtype.Tensor()]
}

// rows returns a reader of a part's rows in its storedType.
func (w *weights) rows(s slot, p part) (io.Reader, error) {
	if f, ok := w.file.(*llamacpp.Weights); ok {
		return f.Stored(w.find(p.name))
	}
	if !s.transposed {
		return w.file.Data(w.find(p.name))
	}
	a, err := w.file.Array(w.find(p.name))
	if err != nil {
		return nil, err
	}
	return bytes.NewReader(transpose(a)), nil
}

func transpose(a array.Array) []byte {
	rows, columns, size := a.Shape[0], a.Shape[1], a.DType.Size()
	data := make([]byte, len(a.Data))
	for i := range rows {
		for j := range columns {
			copy(data[(j*rows+i)*size:], a.Data[(i*columns+j)*size:][:size])
		}
	}
	return data
}
