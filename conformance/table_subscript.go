package conformance

import (
	"slices"

	"github.com/weft-ml/weft/conformance/internal/program"
	"github.com/weft-ml/weft/internal/graph"
	"github.com/weft-ml/weft/ops"
)

var (
	sides      = []program.Named{{Name: "Left", Value: ops.Left}, {Name: "Right", Value: ops.Right}}
	reductions = func() (all []program.Named) {
		for i, name := range []string{"ReduceSum", "ReduceProd", "ReduceMean", "ReduceMax", "ReduceMin"} {
			how := ops.ReduceSum + ops.Reduction(i)
			all = append(all, program.Named{Name: name, Value: how}, program.Named{Name: "ops." + name + "|ops.WithoutSelf", Value: how | ops.WithoutSelf})
		}
		return all
	}()
)

var subscriptRows = []row{
	{method.Index, allTypes, moves, func(g *gen) []any {
		x := g.filled(reals, 1, 4)
		indices, _ := g.subscripts(x, false)
		return args(x, indices)
	}},
	{method.IndexPut, allTypes, moves, putting(true)},
	{method.IndexPutAdd, numberTypes, 0, putting(false)},
	{method.IndexFill, allTypes, moves, func(g *gen) []any {
		x, axis, shape := g.indexed()
		return args(x, axis, g.index(x.Shape[axis], shape[axis]), g.source(nil))
	}},
	{method.MaskedScatter, allTypes, moves, func(g *gen) []any {
		x := g.tensor(reals, 0, 4)
		return args(x, g.operand(ops.Bool, reals, g.within(x.Shape)), g.like(reals, graph.Size(x.Shape)+g.between(0, 2)))
	}},
	{method.ScatterReduce, numberTypes, tuned | central, func(g *gen) []any {
		x, axis, shape := g.indexed()
		index := g.index(x.Shape[axis], shape...)
		if g.oneIn(2) {
			index = g.do(method.Expand, g.index(x.Shape[axis], g.within(shape)...), shape)
		}
		return args(x, axis, index, g.like(nearOne, shape...), pick(g, reductions...))
	}},
	{method.IndexReduce, numberTypes, tuned | central, func(g *gen) []any {
		x, axis, shape := g.indexed()
		n := shape[axis] * pick(g, 1, 3) // and they may crowd, so that runs span blocks
		index := g.index(g.between(1, x.Shape[axis]), n)
		return args(x, axis, index, g.like(nearOne, with(x.Shape, axis, n)...), pick(g, reductions...))
	}},
	{method.SearchSorted, numberTypes, moves, func(g *gen) []any {
		v := g.tensor(reals, 1, 3)
		shape := with(v.Shape, len(v.Shape)-1, g.size(0, 33))
		return args(g.boundaries(pick(g, shape, shape[len(shape)-1:])...), v, pick(g, sides...))
	}},
	{method.Bucketize, numberTypes, moves, func(g *gen) []any {
		return args(g.tensor(reals, 0, 4), g.boundaries(g.size(0, 33)), pick(g, sides...))
	}},
	{method.Histc, floatTypes, 0, func(g *gen) []any {
		if g.oneIn(4) {
			return args(g.tensor(bounded, 0, 4), g.size(1, 17), 0.0, 0.0)
		}
		return args(g.tensor(reals, 0, 4), g.size(1, 17), -2.0, pick(g, 2, 2.5))
	}},
}

// boundaries returns numbers in ascending order. There is no NaN, among which PyTorch's search goes astray.
func (g *gen) boundaries(shape ...int) tensor {
	d := bounded
	if g.dtype.IsInt() {
		d = reals
	}
	return g.do(method.Sort, g.like(d, shape...), -1, ascending)
}

// subscripts draws indices into some axes of x, with nil for the others, and returns the shape of what they pick.
func (g *gen) subscripts(x tensor, distinct bool) (indices []any, shape []int) {
	indices = make([]any, g.between(1, len(x.Shape)))
	sure, points := g.between(0, len(indices)-1), g.box(g.between(0, 2), 0, 6)
	if distinct {
		points = []int{g.between(0, x.Shape[sure])}
	}
	for axis := range indices {
		switch {
		case axis == sure && distinct:
			indices[axis] = g.distinct(x.Shape[axis], 0, points...)
		case axis == sure:
			indices[axis] = g.index(x.Shape[axis], points...)
		case !g.oneIn(4):
			indices[axis] = g.index(x.Shape[axis], g.within(points)...)
		}
	}
	return indices, slices.Clone(g.do(method.Index, x, indices).Shape)
}

func putting(distinct bool) func(*gen) []any {
	return func(g *gen) []any {
		x := g.filled(reals, 1, 4)
		indices, shape := g.subscripts(x, distinct)
		return args(x, g.source(g.within(shape)), indices)
	}
}
