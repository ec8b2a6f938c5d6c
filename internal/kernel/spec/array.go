package spec

import (
	"fmt"
	"iter"
	"math"
	"slices"

	"github.com/weft-ml/weft/backend"
	"github.com/weft-ml/weft/internal/kernel/nest"
)

// tooLarge is from where a count is refused. Counts are checked as floats, for whose rounding it leaves room.
const tooLarge = math.MaxInt / 2

// An Array is an operand with the shape that its kernel gives it.
type Array struct {
	backend.Operand
	Shape   []int
	Written bool
}

func input(o backend.Operand, shape ...int) Array  { return Array{o, shape, false} }
func output(o backend.Operand, shape ...int) Array { return Array{o, shape, true} }

// dense returns the operand of an array whose axes lie in the given order, outermost first.
func dense(t backend.DType, shape []int, order ...int) backend.Operand {
	return backend.Operand{DType: t, Strides: nest.Strides(shape, order)}
}

// Whole returns a with its indexed axis, if it has one, as an ordinary first axis.
func (a Array) Whole() Array {
	if a.Extent != 0 {
		a.Shape = slices.Concat([]int{a.Extent}, a.Shape)
		a.Strides = slices.Concat([]int{a.IndexStride}, a.Strides)
		a.Extent, a.IndexStride = 0, 0
	}
	return a
}

// Distinct returns a with all the elements that it can address, and without the axes that repeat them.
func (a Array) Distinct() Array {
	a = a.Whole()
	a.Shape = slices.Clone(a.Shape)
	for axis, stride := range a.Strides {
		if stride == 0 {
			a.Shape[axis] = 1
		}
	}
	return a
}

// Bounds returns the first element of its span that a can address, and the one after the last. Like
// Bytes and Len, it cannot overflow if a is an operand of a kernel that [Check] accepts.
func (a Array) Bounds() (first, end int) {
	a = a.Whole()
	first, end = a.Offset, a.Offset+1
	for axis, size := range a.Shape {
		reach := (size - 1) * a.Strides[axis]
		first, end = first+min(reach, 0), end+max(reach, 0)
	}
	return first, end
}

// Bytes returns the size of the smallest span that holds a.
func (a Array) Bytes() int {
	_, end := a.Bounds()
	return end * a.DType.Size()
}

// Len returns the number of points in a's shape.
func (a Array) Len() int { return nest.Volume(a.Shape) }

// Elements yields, in row-major order, the number of each point of a and its element in the span.
func (a Array) Elements() iter.Seq2[int, int] {
	return func(yield func(int, int) bool) {
		point, at := make([]int, len(a.Shape)), a.Offset
		for i := range a.Len() {
			if !yield(i, at) {
				return
			}
			for axis := len(point) - 1; axis >= 0; axis-- {
				at += a.Strides[axis]
				if point[axis]++; point[axis] < a.Shape[axis] {
					break
				}
				at -= a.Shape[axis] * a.Strides[axis]
				point[axis] = 0
			}
		}
	}
}

func (a Array) check() error {
	switch {
	case !a.DType.Valid():
		return fmt.Errorf("%v is no type", a.DType)
	case len(a.Strides) != len(a.Shape):
		return fmt.Errorf("%d strides for shape %v", len(a.Strides), a.Shape)
	case a.Extent < 0 || slices.ContainsFunc(a.Shape, func(size int) bool { return size < 1 }):
		return fmt.Errorf("shape %v is empty", a.Whole().Shape)
	}
	whole, reach, points := a.Whole(), math.Abs(float64(a.Offset)), 1.0
	for axis, size := range whole.Shape {
		reach += float64(size-1) * math.Abs(float64(whole.Strides[axis]))
	}
	for _, size := range a.Shape { // With strides of zero they can be many, and reach nowhere.
		points *= float64(size)
	}
	if max(reach*float64(a.DType.Size()), points) >= tooLarge {
		return fmt.Errorf("%v of shape %v is too large to address", a.Operand, a.Shape)
	}
	if first, _ := a.Bounds(); first < 0 {
		return fmt.Errorf("%v of shape %v starts before its span", a.Operand, a.Shape)
	}
	return nil
}

// repeats reports whether an axis of a that is in the given set stays on one element.
func (a Array) repeats(in func(axis int) bool) bool {
	for axis, size := range a.Shape {
		if size > 1 && a.Strides[axis] == 0 && in(axis) {
			return true
		}
	}
	return false
}

// dense reports whether a is row-major, with no gaps.
func (a Array) dense() bool {
	stride := 1
	for axis, size := range slices.Backward(a.Shape) {
		if size > 1 && a.Strides[axis] != stride {
			return false
		}
		stride *= size
	}
	return true
}
