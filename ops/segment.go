package ops

import (
	"math"
	"math/bits"

	"github.com/weft-ml/weft/backend"
	"github.com/weft-ml/weft/internal/graph"
)

// A segments is indices along an axis, sorted so that those of each destination are a run. Where a backend's scatter
// only adds or assigns, the other reductions gather the runs. The work is linear however uneven they are.
type segments struct {
	op   string
	axis int

	index, order *Tensor // for each entry: its destination; and the entries in the order of those
	starts, ends *Tensor // for each destination: its run within that order
}

// segments sorts the indices t into size destinations. Those out of range belong to none.
func (t *Tensor) segments(op string, axis, size int) segments {
	dtype := positionType(2 * max(size, t.shape[axis]))
	index := Where(t.Ge(literal(0)).And(t.Lt(sized(size))), t.Cast(dtype), sized(size))
	counts := t.arrivals(op, axis, size, dtype)
	ends := counts.onRows(op, axis, (*Tensor).scan)
	return segments{op, axis, index, index.argSort(op, axis, Ascending).Cast(dtype), ends.Sub(counts), ends}
}

// arrivals returns how many of the indices t name each of size destinations.
func (t *Tensor) arrivals(op string, axis, size int, dtype DType) *Tensor {
	return t.dev.constant(dtype, 0, resized(t.shape, axis, size)...).scatterAdd(op, axis, t, t.dev.constant(dtype, 1, t.shape...))
}

// reduce combines the entries of src that go to each destination, by Max, Min or Mul. Where none do, the result is
// unspecified.
func (s segments) reduce(op backend.Op, src *Tensor) *Tensor {
	mean := src.shape[s.axis] / s.ends.shape[s.axis]
	return s.fold(op, src, s.order, s.starts, s.ends, min(max(bits.Len(uint(mean))-1, 2), 5), func(at *Tensor) *Tensor {
		return s.ends.gather(s.op, s.axis, s.index.gather(s.op, s.axis, s.order.gather(s.op, s.axis, at)))
	})
}

// fold combines the entries of src, taken in an order unless that is nil, from each of first up to the end of its run.
// runEnd finds that end for any position.
//
// The entries are cut into blocks of 1 << shift. A run is its head, which ends with the block that it starts in, and then
// the starts of some blocks. These tails are runs in a shorter array, which is folded in the same way.
//
//	blocks  |0 0 1 1|1 1 1 1|1 1 2 3|
//	run 1        head  tail    tail
func (s segments) fold(op backend.Op, src, order, first, end *Tensor, shift int, runEnd func(at *Tensor) *Tensor) *Tensor {
	n, width := src.shape[s.axis], 1<<shift
	if n <= width {
		return s.window(op, src, order, first, end, n)
	}
	blocks := ceilDiv(n, width)
	block := src.dev.iota(first.dtype, line(len(src.shape), s.axis, blocks)...).expand(resized(first.shape, s.axis, blocks))
	start := block.Shl(literal(shift))
	stop := runEnd(start)
	last := stop.Add(literal(width - 1)).Shr(literal(shift))
	tails := s.fold(op, s.window(op, src, order, start, stop, width), nil, block, last, 3, func(at *Tensor) *Tensor {
		return last.gather(s.op, s.axis, at)
	})
	next := first.Shr(literal(shift)).Add(literal(1))
	boundary := next.Shl(literal(shift))
	head := s.window(op, src, order, first, end.Minimum(boundary), width)
	return Where(boundary.Lt(end), head.combined(op, tails.gatherAll(s.op, s.axis, next)), head)
}

// window is fold for runs of at most width entries.
func (s segments) window(op backend.Op, src, order, first, end *Tensor, width int) *Tensor {
	var out *Tensor
	for k := range width {
		at := first.Add(literal(k))
		inside := at.Lt(end)
		if at = Where(inside, at, first); order != nil { // A maximum is none the worse for taking the first again.
			at = order.gather(s.op, s.axis, at)
		}
		entry := src.gatherAll(s.op, s.axis, at)
		if op == backend.Mul {
			entry = Where(inside, entry, literal(1))
		}
		if k > 0 {
			entry = out.combined(op, entry)
		}
		out = entry
	}
	return out
}

// combined returns the Max, Min or Mul of t and u. Only the last has a gradient.
func (t *Tensor) combined(op backend.Op, u *Tensor) *Tensor {
	if op == backend.Mul {
		return t.Mul(u)
	}
	return mapped(t.name(), op, t.dtype, nil, t, u)
}

// identity returns the value of a compute type that changes nothing when it is combined by Max, Min or Mul.
func identity(op backend.Op, dtype DType) literal {
	switch {
	case op == backend.Mul:
		return 1
	case op == backend.Min && dtype.IsFloat():
		return literal(math.Inf(1))
	}
	return sortsLast(dtype, op == backend.Max)
}

// gatherAll is gather for an index that broadcasts off the axis.
func (t *Tensor) gatherAll(op string, axis int, index *Tensor) *Tensor {
	return t.gather(op, axis, index.expand(resized(t.shape, axis, index.shape[axis])))
}

// unexpanded returns t's shape with 1 for the axes, other than the given one, along which Expand has just repeated it.
func (t *Tensor) unexpanded(axis int) []int {
	if in := t.inputs(); t.node().Kind == graph.Expand && len(in) == 1 && t.Numel() > 0 {
		return resized(in[0].raised(len(t.shape)).shape, axis, t.shape[axis])
	}
	return t.shape
}
