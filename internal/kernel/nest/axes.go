package nest

import (
	"slices"

	"github.com/weft-ml/weft/backend"
)

// The two kinds of axis.
const (
	Kept    = false
	Reduced = true
)

// AxesOf lists the axes of one kind.
func (n Nest) AxesOf(kind bool) (axes []int) {
	for a, axis := range n.Axes {
		if axis.Reduced == kind {
			axes = append(axes, a)
		}
	}
	return axes
}

// Sizes returns those of the axes of one kind.
func (n Nest) Sizes(kind bool) (sizes []int) {
	for _, a := range n.AxesOf(kind) {
		sizes = append(sizes, n.Axes[a].Size)
	}
	return sizes
}

// Rows returns the number of points on the kept axes.
func (n Nest) Rows() int { return n.points(Kept) }

// Length returns the number of points in a row.
func (n Nest) Length() int { return n.points(Reduced) }

func (n Nest) points(kind bool) int {
	points := 1
	for _, axis := range n.Axes {
		if axis.Reduced == kind {
			points *= axis.Size
		}
	}
	return points
}

// Volume returns the number of points in a box.
func Volume(sizes []int) int {
	n := 1
	for _, size := range sizes {
		n *= size
	}
	return n
}

// RowMajor returns the strides of a dense array.
func RowMajor(sizes []int) []int {
	strides := make([]int, len(sizes))
	for a := range sizes {
		strides[a] = Volume(sizes[a+1:])
	}
	return strides
}

// Strides returns those of a dense array whose axes lie in the given order, outermost first. An axis of size 1 gets none.
func Strides(shape, order []int) []int {
	strides, step := make([]int, len(shape)), 1
	for _, axis := range slices.Backward(order) {
		if shape[axis] > 1 {
			strides[axis] = step
		}
		step *= shape[axis]
	}
	return strides
}

// Shape returns the sizes of some axes.
func Shape(axes []backend.Axis) []int {
	shape := make([]int, len(axes))
	for i, axis := range axes {
		shape[i] = axis.Size
	}
	return shape
}

// Unravel returns the coordinates of point i of a row-major box.
func Unravel(i int, shape []int) []int {
	point := make([]int, len(shape))
	for axis, size := range slices.Backward(shape) {
		point[axis], i = i%size, i/size
	}
	return point
}

// NewAxis stands for a kept axis of size 1, to [Nest.WithAxes].
const NewAxis = -1

// WithAxes returns a copy of n with only the given axes, in that order, and at position 0 on the others.
func (n Nest) WithAxes(axes ...int) Nest {
	l := &backend.Loop{Args: slices.Clone(n.Args), Body: slices.Clone(n.Body)}
	for i := range l.Args {
		l.Args[i].Strides = make([]int, len(axes))
	}
	for to, from := range axes {
		if from == NewAxis {
			l.Axes = append(l.Axes, backend.Axis{Size: 1})
			continue
		}
		l.Axes = append(l.Axes, n.Axes[from])
		for i, o := range n.Args {
			l.Args[i].Strides[to] = o.Strides[from]
		}
	}
	for i, in := range l.Body {
		if in.Op == backend.Coord {
			if l.Body[i].Index = slices.Index(axes, in.Index); l.Body[i].Index < 0 {
				l.Body[i] = backend.Instr{Op: backend.Const, Type: in.Type}
			}
		}
	}
	return Nest{l, n.Spans}
}

// KeptFirst returns a copy of n with its kept axes before the reduced ones.
func (n Nest) KeptFirst() Nest { return n.WithAxes(append(n.AxesOf(Kept), n.AxesOf(Reduced)...)...) }

// Padded returns a copy of n with a number of kept axes of size 1 in front. Below 1, that is none.
func (n Nest) Padded(count int) Nest {
	axes := slices.Repeat([]int{NewAxis}, max(count, 0))
	for a := range n.Axes {
		axes = append(axes, a)
	}
	return n.WithAxes(axes...)
}

// Merged returns an equal loop with no axis of size 1, in which neighbouring axes are one wherever every
// operand walks them as one.
func (n Nest) Merged() Nest {
	var axes, sizes []int // the innermost axis of each run, and the run's size
	for a, axis := range n.Axes {
		switch last := len(axes) - 1; {
		case axis.Size == 1:
		case last >= 0 && n.continues(axes[last], a):
			axes[last], sizes[last] = a, sizes[last]*axis.Size
		default:
			axes, sizes = append(axes, a), append(sizes, axis.Size)
		}
	}
	n = n.WithAxes(axes...)
	for a, size := range sizes {
		n.Axes[a].Size = size
	}
	return n
}

func (n Nest) continues(outer, inner int) bool {
	return n.Axes[outer].Reduced == n.Axes[inner].Reduced && !n.UsesCoord(outer) && !n.UsesCoord(inner) &&
		!slices.ContainsFunc(n.Args, func(o backend.Operand) bool { return o.Strides[outer] != o.Strides[inner]*n.Axes[inner].Size })
}

// VectorWidth returns the greatest power of two that divides limit and at which a lies in aligned
// vectors along an axis.
func VectorWidth(a backend.Operand, axis, limit int) int {
	if a.Strides[axis] != 1 {
		return 1
	}
	factors := limit | a.Offset | a.IndexStride
	for i, stride := range a.Strides {
		if i != axis {
			factors |= stride
		}
	}
	return factors & -factors
}
