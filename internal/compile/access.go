package compile

import (
	"cmp"
	"slices"

	"github.com/weft-ml/weft/backend"
	"github.com/weft-ml/weft/internal/graph"
	"github.com/weft-ml/weft/internal/kernel/nest"
)

// An array is memory that tasks write and read: a slot of the plan, or a temporary.
type array struct {
	dtype backend.DType
	size  int // in elements, and symbolic

	unrounded bool // whether it is the F32 result of a product of halves

	slot    int    // or temporary, or scalars
	old     *array // what the slot holds before this array is written to it, if anything reads that
	writers []*task
	readers []*task

	// Of a temporary in a template: its place among them, the last step that uses it, and how many do.
	index, last, users int
	horizon            int // the last step that uses it or any that may take over its memory
}

// The values of array.slot that are not slots.
const (
	temporary = -1
	scalars   = -2 // the start of the arena
)

// An access is a way through an array: a backend.Operand, with the array it refers to. The stride of
// an axis of size 1 is zero, and nil strides are all zero.
type access struct {
	array               *array
	offset              term
	strides             []int
	indexStride, extent int
}

func (a access) stride(axis int) int {
	if a.strides == nil {
		return 0
	}
	return a.strides[axis]
}

// same reports whether a and b take the same way, through whatever arrays.
func (a access) same(b access) bool {
	for axis := range max(len(a.strides), len(b.strides)) {
		if a.stride(axis) != b.stride(axis) {
			return false
		}
	}
	return a.offset == b.offset && a.extent == b.extent && a.indexStride == b.indexStride
}

// restrided returns a with a stride from f for each axis of shape.
func (a access) restrided(shape []int, f func(axis int) int) access {
	strides := make([]int, len(shape))
	for axis, size := range shape {
		if size > 1 {
			strides[axis] = f(axis)
		}
	}
	a.strides = strides
	return a
}

// touches returns the number of points of shape that differ in address.
func (a access) touches(shape []int) int {
	n := 1
	for axis, stride := range a.strides {
		if stride != 0 {
			n *= shape[axis]
		}
	}
	return n
}

// dense returns the access to an array that holds shape with its axes in the given order.
func dense(a *array, shape, order []int) access {
	return access{array: a, strides: nest.Strides(shape, order)}
}

// isDense reports whether a runs through shape as it lies in the given order, from any offset.
func (a access) isDense(shape, order []int) bool {
	want := dense(nil, shape, order)
	want.offset = a.offset
	return a.same(want)
}

// order returns the axes from the greatest stride to the least. Those without one stay where they are.
func (a access) order(rank int) []int {
	order := rowMajor(rank)
	moving := slices.DeleteFunc(rowMajor(rank), func(axis int) bool { return a.stride(axis) == 0 })
	sorted := slices.Clone(moving)
	slices.SortStableFunc(sorted, func(i, j int) int { return cmp.Compare(abs(a.strides[j]), abs(a.strides[i])) })
	for i, place := range moving {
		order[place] = sorted[i]
	}
	return order
}

// orderForReshape returns a layout near the given one in which shape from can be viewed as to: the axes that merge follow the first
// of them, so an upsampled picture stays channels-last. If the copy from the accesses would transpose all the same, it is row-major.
func orderForReshape(order, from, to []int, accesses []access) []int {
	merges := func(axis int) bool { // with the axis before it
		rest := graph.Size(from[axis:])
		for _, size := range slices.Backward(to) {
			if rest == 1 || rest%size != 0 {
				break
			}
			rest /= size
		}
		return rest != 1
	}
	var near []int
	for _, first := range slices.DeleteFunc(slices.Clone(order), merges) {
		near = append(near, first)
		for axis := first + 1; merges(axis); axis++ {
			near = append(near, axis)
		}
	}
	innermost := func(order []int) int {
		for _, axis := range slices.Backward(order) {
			if slices.ContainsFunc(accesses, func(a access) bool { return a.array != nil && a.stride(axis) != 0 }) {
				return axis
			}
		}
		return -1
	}
	if innermost(near) != innermost(order) {
		return rowMajor(len(from))
	}
	return near
}

// reshaped returns a, which runs over from, as it runs over the same points in shape to. That fails
// if it merges axes that do not follow one another in memory.
func (a access) reshaped(from, to []int) (access, bool) {
	strides := make([]int, len(to))
	next, left, stride := len(from)-1, 1, 0 // left points at stride remain of the axes after next
	for axis, size := range slices.Backward(to) {
		for ; left%size != 0; next-- {
			switch {
			case from[next] == 1:
			case left == 1:
				left, stride = from[next], a.stride(next)
			case a.stride(next) == left*stride:
				left *= from[next]
			default:
				return a, false
			}
		}
		if size > 1 {
			strides[axis] = stride
		}
		left, stride = left/size, stride*size
	}
	a.strides = strides
	return a, true
}

func rowMajor(rank int) []int {
	order := make([]int, rank)
	for i := range order {
		order[i] = i
	}
	return order
}

// pick returns the elements of xs at the given indices.
func pick[T any](xs []T, indices []int) []T {
	picked := make([]T, len(indices))
	for i, at := range indices {
		picked[i] = xs[at]
	}
	return picked
}

func abs(x int) int { return max(x, -x) }
