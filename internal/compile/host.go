package compile

import (
	"slices"

	"github.com/weft-ml/weft/backend"
	"github.com/weft-ml/weft/internal/graph"
)

// A hostKernel is a call of [Options.Host]. No backend sees it.
type hostKernel struct{ in, out []hostArray }

// A hostArray is a row-major stretch of a span. An empty one has no span.
type hostArray struct {
	dtype        backend.DType
	offset, size int // in elements
}

func (k *hostKernel) Operands() (all []backend.Operand) {
	for _, a := range slices.Concat(k.in, k.out) {
		if a.size > 0 {
			all = append(all, backend.Operand{DType: a.dtype, Offset: a.offset, Strides: []int{1}})
		}
	}
	return all
}

func (*hostKernel) String() string { return "a Go function on the host" }

// host lowers a node that [graph.Host] marks.
func (l *lowering) host(n graph.Node) (results []access) {
	t := &task{}
	var arrays []input // as vectors
	for _, id := range n.In {
		shape := l.shape(id)
		a := access{array: newArray(l.graph.Nodes[id].DType, shape)}
		if graph.Size(shape) > 0 {
			a = l.storeIn(l.value(id), shape, rowMajor(len(shape)))
			t.reads, t.args = append(t.reads, a), append(t.args, a.array)
		}
		arrays = append(arrays, input{access: a, shape: []int{graph.Size(shape)}})
	}
	for i, shape := range n.Results {
		a := dense(newArray(backend.DType(n.Attr[1+2*i]), shape), shape, rowMajor(1))
		if shape[0] > 0 {
			t.writes, t.args = append(t.writes, a), append(t.args, a.array)
		}
		arrays, results = append(arrays, input{access: a, shape: shape}), append(results, a)
	}
	t.build = func(s *sizes) backend.Kernel {
		all := make([]hostArray, len(arrays))
		for i, a := range arrays {
			all[i] = hostArray{a.array.dtype, s.values[a.offset], s.value(a.shape[0])}
		}
		return &hostKernel{all[:len(n.In)], all[len(n.In):]}
	}
	l.add(t)
	return results
}

// hosted runs a hostKernel, with copies there and back.
type hosted struct {
	*hostKernel
	f func(in, out [][]byte)
}

func (hosted) Scratch() int { return 0 }
func (hosted) Free()        {}

func (h hosted) Run(spans []backend.Span) error {
	in, out := h.allocate(h.in), h.allocate(h.out)
	transfer := func(arrays []hostArray, data [][]byte, move func(backend.Buffer, int, []byte) error) error {
		for i, a := range arrays {
			if a.size == 0 {
				continue
			}
			if err := move(spans[0].Buffer, spans[0].Offset+a.offset*a.dtype.Size(), data[i]); err != nil {
				return err
			}
			spans = spans[1:]
		}
		return nil
	}
	if err := transfer(h.in, in, backend.Buffer.Read); err != nil {
		return err
	}
	h.f(in, out)
	return transfer(h.out, out, backend.Buffer.Write)
}

func (hosted) allocate(arrays []hostArray) [][]byte {
	data := make([][]byte, len(arrays))
	for i, a := range arrays {
		data[i] = make([]byte, a.size*a.dtype.Size())
	}
	return data
}

// onHost reports whether s calls Go, so that a backend cannot record it.
func (s Step) onHost() bool {
	_, ok := s.Kernel.(*hostKernel)
	return ok
}
