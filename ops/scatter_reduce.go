package ops

import (
	"slices"

	"github.com/weft-ml/weft/backend"
	"github.com/weft-ml/weft/internal/graph"
	"github.com/weft-ml/weft/internal/lazy"
)

// A Reduction says how [Tensor.ScatterReduce] combines the values that meet.
type Reduction uint8

// The reductions. Each takes in the element that is already there, unless WithoutSelf is added to it, as in
// ReduceMax|WithoutSelf; an element that nothing is sent to stays as it is either way.
const (
	ReduceSum Reduction = iota + 1
	ReduceProd
	ReduceMean // of integers, rounded down
	ReduceMax  // NaN if any is; equals share the gradient
	ReduceMin

	WithoutSelf Reduction = 8
)

// ScatterReduce is [Tensor.Scatter] that combines the values that meet. It is fastest if whole rows go together:
// if index comes straight from Expand, or by way of [Tensor.IndexReduce].
func (t *Tensor) ScatterReduce(axis int, index *Tensor, src Operand, how Reduction) *Tensor {
	const op = "ScatterReduce"
	axis, spread, values := t.points(op, axis, index, src)
	if slices.Equal(spread.shape, index.shape) {
		spread = spread.corner(index.unexpanded(axis))
	}
	return t.scatterReduce(op, axis, spread, values, how)
}

// IndexReduce is [Tensor.IndexAdd] with another reduction than the sum. It is how a graph network gathers the
// messages of edges into their nodes.
func (t *Tensor) IndexReduce(axis int, index, src *Tensor, how Reduction) *Tensor {
	axis, index = t.entries("IndexReduce", axis, index, src)
	return t.scatterReduce("IndexReduce", axis, index.corner(line(len(t.shape), axis, src.shape[axis])), src, how)
}

// scatterReduce takes checked indices that broadcast to src off the axis.
func (t *Tensor) scatterReduce(op string, axis int, index, src *Tensor, how Reduction) *Tensor {
	numbers.check(op, t)
	if kind := how &^ WithoutSelf; kind < ReduceSum || kind > ReduceMin {
		panic(mistake(op, t).because("%d is not a reduction", how))
	}
	if src.Numel() == 0 || t.Numel() == 0 {
		return t.addAt(op, axis, index.expand(src.shape), src)
	}
	return call(op, func(in []*Tensor, attr []int) *Tensor {
		self, index, src, axis, how := in[0], in[1], in[2], attr[0], Reduction(attr[1])
		op, dtype := self.name(), positionType(src.shape[axis]+1)
		counts := index.arrivals(op, axis, self.shape[axis], dtype)
		own := self.dev.constant(Bool, 1) // whether the element that is there takes part
		if how&WithoutSelf != 0 {
			own = counts.Eq(literal(0))
		}
		switch how &^ WithoutSelf {
		case ReduceSum:
			return self.only(own).scatterAdd(op, axis, index.expand(src.shape), src)
		case ReduceMean:
			sum, n := self.only(own).scatterAdd(op, axis, index.expand(src.shape), src), counts.Add(own.Cast(dtype)).Cast(self.dtype)
			if sum.dtype.IsInt() {
				return sum.FloorDiv(n)
			}
			return sum.Div(n)
		case ReduceProd:
			return self.merge(backend.Mul, axis, index, src, own)
		case ReduceMax:
			return self.mergeExtreme(backend.Max, axis, index, src, own)
		}
		return self.mergeExtreme(backend.Min, axis, index, src, own)
	}, t.dtype.Compute(), t.shape, []int{axis, int(how)}, t.wide(), index, src.wide()).Cast(t.dtype)
}

// merge combines by op the entries of src that go to each element of t and, where own is true, that element. Only a
// product has a gradient.
func (t *Tensor) merge(op backend.Op, axis int, index, src, own *Tensor) *Tensor {
	s := index.segments(t.name(), axis, t.shape[axis])
	sent := s.reduce(op, src)
	decomposed := Where(s.starts.Eq(s.ends), t, Where(own, t.combined(op, sent), sent))
	scatter := lazy.Op{Name: t.name(), Kind: graph.Scatter, Code: op, DType: t.dtype, Shape: t.shape, Attr: []int{axis}}
	out := native(scatter, nil, Where(own, t, identity(op, t.dtype)), index.expand(src.shape), src)
	if out == nil {
		return decomposed
	}
	// The decomposition's gradient divides by nothing, so zeros and infinities need no care.
	return out.standingFor(decomposed)
}

func (t *Tensor) mergeExtreme(op backend.Op, axis int, index, src, own *Tensor) *Tensor {
	return t.merge(op, axis, index, src, own).withRule(t.name(), func(c chain) *Tensor {
		return c.once(func() []*Tensor {
			index := index.expand(src.shape)
			stays, wins := t.Eq(c.y).And(own), src.Eq(c.y.gather(t.name(), axis, index))
			share := c.g.divUnlessZero(stays.Cast(t.dtype).scatterAdd(t.name(), axis, index, wins.Cast(t.dtype)))
			return []*Tensor{share.only(stays), share.gather(t.name(), axis, index).only(wins)}
		})
	}, t, src)
}
