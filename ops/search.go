package ops

import (
	"slices"

	"github.com/weft-ml/weft/internal/graph"
)

// A Side says where a search puts a value among the elements that equal it.
type Side bool

// The two sides.
const (
	Left  Side = false // before them
	Right Side = true  // after them
)

// SearchSorted returns, as I64, where each of values would go in the last axis of t, which is in the ascending
// order of [Tensor.Sort]. If t is a vector, values has any shape; otherwise the two differ only in their last axis.
func (t *Tensor) SearchSorted(values Operand, side Side) *Tensor {
	v := t.partner("SearchSorted", numbers, t.dev.element("SearchSorted", t.dtype, values))
	last := t.axis("SearchSorted", -1)
	if last > 0 && (len(v.shape) != len(t.shape) || !slices.Equal(v.shape[:last], t.shape[:last])) {
		panic(mistake("SearchSorted", t, v).because("the shapes differ before the last axis"))
	}
	return t.search("SearchSorted", v, side)
}

// Bucketize returns, as I64, the number of boundaries, an ascending vector, that are less than each element of t.
// With Right it counts those that are equal too.
func (t *Tensor) Bucketize(boundaries *Tensor, side Side) *Tensor {
	if t.partner("Bucketize", numbers, boundaries); len(boundaries.shape) != 1 {
		panic(mistake("Bucketize", t, boundaries).because("the boundaries must be a vector"))
	}
	return boundaries.search("Bucketize", t, side)
}

// search is a binary search without branches: all values take the same number of steps.
func (t *Tensor) search(op string, values *Tensor, side Side) *Tensor {
	attr := []int{0}
	if side == Right {
		attr[0] = 1
	}
	return call(op, func(in []*Tensor, attr []int) *Tensor {
		sorted, v, last := in[0].wide(), in[1].wide(), len(in[0].shape)-1
		n := sorted.shape[last]
		if last == 0 {
			v = v.Flatten(0, -1)
		}
		at := v.dev.constant(positionType(n), 0, v.shape...)
		for left := n; left > 0; left /= 2 { // The answer is from at to at + left.
			step := ceilDiv(left, 2)
			probe := sorted.Narrow(last, step-1, n-step+1).gather(sorted.name(), last, at)
			passes := probe.precedes(v)
			if attr[0] == 1 {
				passes = v.precedes(probe).Not()
			}
			at = Where(passes, at.Add(sized(step)), at)
		}
		return at.Cast(I64).reshape(in[1].shape)
	}, I64, values.shape, attr, t, values).bounded(graph.Between(0, int64(t.Size(-1))))
}
