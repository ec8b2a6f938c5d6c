package kerneltest

import (
	"github.com/weft-ml/weft/backend"
	"github.com/weft-ml/weft/internal/kernel/nest"
	"github.com/weft-ml/weft/internal/kernel/scalar"
)

// Dense returns a row-major operand of the given shape.
func Dense(t backend.DType, shape ...int) backend.Operand { return Strided(t, nest.RowMajor(shape)...) }

// Strided returns an operand with the given strides.
func Strided(t backend.DType, strides ...int) backend.Operand {
	return backend.Operand{DType: t, Strides: strides}
}

// A Builder writes a Loop. Its methods append an instruction and return the result's name. Each
// load, gather and store adds an operand. A softmax of 5 rows of 7:
//
//	b := NewLoop(5, -7)
//	x := b.Load(backend.F32)
//	e := b.Op(backend.Exp, b.Op(backend.Sub, x, b.Op(backend.ReduceMax, x)))
//	b.Store(b.Op(backend.Div, e, b.Op(backend.ReduceSum, e)))
//	Case{Name: "softmax", Kernel: b.Loop}
type Builder struct{ Loop *backend.Loop }

// NewLoop starts a Loop with axes of the given sizes, of which the negative ones are reduced.
func NewLoop(sizes ...int) Builder {
	l := &backend.Loop{}
	for _, size := range sizes {
		l.Axes = append(l.Axes, backend.Axis{Size: max(size, -size), Reduced: size < 0})
	}
	return Builder{l}
}

func (b Builder) add(in backend.Instr, args ...int) int {
	copy(in.Args[:], args)
	b.Loop.Body = append(b.Loop.Body, in)
	return len(b.Loop.Body) - 1
}

// operand adds an operand, which is row-major if it has no strides, and offset as far as its
// negative strides need.
func (b Builder) operand(t backend.DType, strides []int) int {
	shape := nest.Shape(b.Loop.Axes)
	o := Dense(t, shape...)
	for axis, stride := range strides {
		o.Strides[axis] = stride
		o.Offset -= min(stride, 0) * (shape[axis] - 1)
	}
	b.Loop.Args = append(b.Loop.Args, o)
	return len(b.Loop.Args) - 1
}

// Load reads a new operand: row-major, unless it is given strides.
func (b Builder) Load(t backend.DType, strides ...int) int {
	return b.add(backend.Instr{Op: backend.Load, Type: t, Index: b.operand(t, strides)})
}

// Gather reads a new operand at the given index.
func (b Builder) Gather(t backend.DType, index, extent, indexStride int, strides ...int) int {
	i := b.operand(t, strides)
	o := &b.Loop.Args[i]
	o.Extent, o.IndexStride = extent, indexStride
	o.Offset -= min(indexStride, 0) * (extent - 1)
	return b.add(backend.Instr{Op: backend.Gather, Type: t, Index: i}, index)
}

// Store writes v to a new operand: row-major, unless it is given strides.
func (b Builder) Store(v int, strides ...int) {
	t := b.Loop.Body[v].Type
	b.add(backend.Instr{Op: backend.Store, Type: t, Index: b.operand(t, strides)}, v)
}

// Const is v as a t.
func (b Builder) Const(t backend.DType, v float64) int {
	return b.add(backend.Instr{Op: backend.Const, Type: t, Bits: scalar.FromFloat(t, v)})
}

// Coord is the position on an axis.
func (b Builder) Coord(t backend.DType, axis int) int {
	return b.add(backend.Instr{Op: backend.Coord, Type: t, Index: axis})
}

// Cast converts v to t.
func (b Builder) Cast(t backend.DType, v int) int {
	return b.add(backend.Instr{Op: backend.Cast, Type: t}, v)
}

// Op applies an operation or a reduction, whose type follows from its arguments.
func (b Builder) Op(op backend.Op, args ...int) int {
	t := b.Loop.Body[args[len(args)-1]].Type
	switch op {
	case backend.Eq, backend.Ne, backend.Lt, backend.Le:
		t = backend.Bool
	case backend.Philox:
		t = backend.U32
	}
	return b.add(backend.Instr{Op: op, Type: t}, args...)
}
