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
	k := &hostKernel{}
	t := &task{kernel: k}
	for _, id := range n.In {
		shape := l.shape(id)
		in := hostArray{dtype: l.graph.Nodes[id].DType, size: graph.Size(shape)}
		if in.size > 0 {
			a := l.storeIn(l.value(id), shape, rowMajor(len(shape)))
			in.offset, t.reads, t.args = a.offset, append(t.reads, a), append(t.args, a.array)
		}
		k.in = append(k.in, in)
	}
	for attr := range slices.Chunk(n.Attr[1:], 2) {
		out := hostArray{dtype: backend.DType(attr[0]), size: attr[1]}
		a := dense(newArray(out.dtype, attr[1:]), attr[1:], rowMajor(1))
		if out.size > 0 {
			t.writes, t.args = append(t.writes, a), append(t.args, a.array)
		}
		k.out, results = append(k.out, out), append(results, a)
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
