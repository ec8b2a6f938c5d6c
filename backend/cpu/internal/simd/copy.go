package simd

import (
	"unsafe"

	"github.com/weft-ml/weft/backend"
)

// A Layout is the type of a matrix, and its strides in elements.
type Layout struct {
	Type     backend.DType
	Row, Col int
}

// Dense returns the layout with adjacent columns and the given distance between rows.
func Dense(t backend.DType, row int) Layout { return Layout{t, row, 1} }

// Transposed returns the layout with rows and columns exchanged.
func (l Layout) Transposed() Layout { return Layout{l.Type, l.Col, l.Row} }

// At returns the address of element (i, j) of the matrix at p.
func (l Layout) At(p unsafe.Pointer, i, j int) unsafe.Pointer {
	return unsafe.Add(p, (i*l.Row+j*l.Col)*l.Type.Size())
}

// A Call is a Map with its strides.
type Call struct {
	Map     Map
	Strides Strides
}

// Bind returns a call of m on matrices with the given layouts, dst first.
func Bind(m Map, layouts ...Layout) *Call {
	c := &Call{Map: m}
	for i, l := range layouts {
		c.Strides.Row[i], c.Strides.Col[i] = l.Row*l.Type.Size(), l.Col*l.Type.Size()
	}
	return c
}

// Unary runs a call with one source.
func (c *Call) Unary(dst, a unsafe.Pointer, rows, n int) { c.Ternary(dst, a, a, a, rows, n) }

// Binary runs a call with two sources.
func (c *Call) Binary(dst, a, b unsafe.Pointer, rows, n int) { c.Ternary(dst, a, b, b, rows, n) }

// Ternary runs a call with three sources.
func (c *Call) Ternary(dst, a, b, z unsafe.Pointer, rows, n int) {
	c.Map(dst, a, b, z, &c.Strides, rows, n, uintptr(dst))
}

// Op returns a call of [Set.Map] on matrices with the given layouts, dst first.
func (s *Set) Op(op backend.Op, layouts ...Layout) *Call {
	return Bind(s.Map(op, layouts[0].Type, layouts[1].Type), layouts...)
}

// Copy returns a call that copies or casts between any two layouts.
func (s *Set) Copy(dst, src Layout) *Call {
	size := dst.Type.Size()
	switch same := dst.Type == src.Type; {
	case same && size == 2 && dst.Col == 1 && src.Col == 1:
		return Bind(s.copyHalves(), dst, src)
	case dst.Col == 1 && (src.Col == 1 || src.Col == 0):
		return s.Op(backend.Cast, dst, src)
	case dst.Row == 1 && dst.Col != 1:
		return swapped(s.Copy(dst.Transposed(), src.Transposed()))
	case same && size == 4 && dst.Col == 1 && src.Row == 1 && s.transpose != nil:
		return Bind(transposing[uint32](s.transpose, s.transposeRows), dst, src)
	case same && size == 2 && dst.Col == 1 && src.Row == 1 && s.transposeHalves != nil:
		return Bind(transposing[uint16](s.transposeHalves, s.VectorBytes/4), dst, src)
	default:
		return Bind(portableMap(canonical(key{backend.Cast, dst.Type, src.Type})), dst, src)
	}
}

// swapped returns c with the meanings of rows and columns exchanged.
func swapped(c *Call) *Call {
	return &Call{Map: func(dst, a, _, _ unsafe.Pointer, _ *Strides, rows, n int, _ uintptr) { c.Unary(dst, a, n, rows) }}
}

// copyHalves returns a Map that takes two elements as one where it can, which spares widening them to lanes and back.
func (s *Set) copyHalves() Map {
	halves, words := s.Map(backend.Cast, backend.BF16, backend.BF16), s.Map(backend.Cast, backend.I32, backend.I32)
	if !s.Vectorised(backend.Cast, backend.I32, backend.I32) {
		return halves
	}
	return func(dst, a, _, _ unsafe.Pointer, strides *Strides, rows, n int, ahead uintptr) {
		if n%2 == 0 {
			words(dst, a, a, a, strides, rows, n/2, ahead)
		} else {
			halves(dst, a, a, a, strides, rows, n, ahead)
		}
	}
}

// transposing returns the Map that copies from adjacent rows to adjacent columns, a strip of columns at a time.
func transposing[T uint16 | uint32](turn Turn, strip int) Map {
	size := int(unsafe.Sizeof(T(0)))
	return func(dst, a, _, _ unsafe.Pointer, strides *Strides, rows, n int, _ uintptr) {
		if n < strip {
			move[T](dst, a, nil, nil, strides, rows, n, 0)
			return
		}
		// The last strip overlaps the one before, in place of a ragged edge.
		for j := 0; j < n && rows > 0; j += strip {
			j := min(j, n-strip)
			turn(unsafe.Add(dst, size*j), unsafe.Add(a, j*strides.Col[1]), strides.Row[0], strides.Col[1], rows)
		}
	}
}

// Accumulate returns a call that sets dst to a + b, where b is dst again, for rows of n floats.
// Rows much shorter than a vector are added an element at a time: a vector would be loaded across
// the previous row's store, and wait for it.
func (s *Set) Accumulate(dst, src Layout, n int) *Call {
	if n < 8 {
		return Bind(map[backend.DType]Map{backend.F32: addTo[float32], backend.F64: addTo[float64]}[dst.Type], dst, src)
	}
	return s.Op(backend.Add, dst, src, dst)
}

func addTo[T float](dst, a, _, _ unsafe.Pointer, s *Strides, rows, n int, _ uintptr) {
	dstRow, aRow := s.Row[0], s.Row[1]
	for i := range n {
		dst, a := unsafe.Add(dst, i*s.Col[0]), unsafe.Add(a, i*s.Col[1])
		for r := range rows {
			*At[T](dst, r*dstRow) += *At[T](a, r*aRow)
		}
	}
}

var zero [2 * Overread / 8]uint64

// Zero returns the address of an element that is zero in every type.
func Zero() unsafe.Pointer { return unsafe.Pointer(&zero) }

// Fill returns a call that sets each element of a matrix to the one element of its source.
func (s *Set) Fill(dst Layout) *Call { return s.Copy(dst, Layout{Type: dst.Type}) }
