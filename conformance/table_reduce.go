package conformance

import (
	"math"

	"github.com/weft-ml/weft/ops"
)

var reductionRows = []row{
	{method.Sum, allTypes, tuned | central, func(g *gen) []any { return reduction(pick(g, reals, positive), 0)(g) }},
	{method.Mean, floatTypes, tuned, reduction(positive, 0)},
	{method.Prod, allTypes, 0, reduction(nearOne, 0)},
	{method.Max, numberTypes, anyBits | tuned, reduction(reals, 1)},
	{method.Min, numberTypes, anyBits, func(g *gen) []any { return reduction(pick(g, reals, positive), 1)(g) }},
	{method.ArgMax, numberTypes, moves | tuned, func(g *gen) []any { return reduction(pick(g, reals, negative), 1)(g) }},
	{method.ArgMin, numberTypes, moves, reduction(reals, 1)},
	{method.Any, allTypes, moves, reduction(reals, 0)},
	{method.All, allTypes, moves, reduction(reals, 0)},
	{method.LogSumExp, floatTypes, tuned, reduction(wide, 0)},
	{method.Var, floatTypes, tuned, deviation},
	{method.Std, floatTypes, 0, deviation},
	{method.Norm, floatTypes, 0, func(g *gen) []any {
		x := g.filled(reals, 0, 4)
		return args(x, pick(g, 2, 1, 2, 3, 1.5, 0, math.Inf(1), math.Inf(-1)), g.axes(x), g.maybe(keep))
	}},
	{method.Softmax, floatTypes, tuned, alongAxis(wide)},
	{method.LogSoftmax, floatTypes, tuned, alongAxis(wide)},
	{method.Standardize, floatTypes, tuned, func(g *gen) []any {
		x := g.filled(reals, 1, 4)
		return args(x, epsilon(g), g.axes(x))
	}},
}

func epsilon(g *gen) float64 { return pick(g, 1e-5, 1e-2) }

// axes draws some axes of x, or none, which stands for all.
func (g *gen) axes(x tensor) []int {
	rank := len(x.Shape)
	if rank == 0 || g.oneIn(8) {
		return nil
	}
	if g.oneIn(2) {
		_, axis := g.axis(x)
		return []int{axis}
	}
	return g.shuffled(rank)[:g.between(1, rank)]
}

// reduction draws a tensor whose sizes are at least least, and axes to reduce.
func reduction(d domain, least int) func(*gen) []any {
	return func(g *gen) []any {
		x := g.first(d, 0, 4, least)
		return args(x, g.axes(x), g.maybe(keep))
	}
}

func deviation(g *gen) []any {
	return append(reduction(pick(g, reals, positive), 1)(g), g.maybe(biased))
}

func alongAxis(d domain) func(*gen) []any {
	return func(g *gen) []any {
		x := g.tensor(d, 1, 4)
		_, axis := g.axis(x)
		return args(x, axis)
	}
}

var orderRows = []row{
	{method.CumSum, allTypes, tuned, alongAxis(reals)},
	{method.ArgSort, allTypes, moves, sorting},
	{method.Sort, numberTypes, moves | tuned, sorting},
	{method.TopK, numberTypes, moves, func(g *gen) []any {
		x := g.tensor(reals, 1, 4)
		axis, written := g.axis(x)
		return args(x, written, g.between(0, x.Shape[axis]))
	}},
}

func sorting(g *gen) []any { return append(alongAxis(reals)(g), pick(g, ascending, descending)) }

var layerRows = []row{
	{method.LayerNorm, floatTypes, tuned, func(g *gen) []any {
		x, axes := g.normalised()
		return args(x, len(axes), g.optional(reals, axes...), g.optional(reals, axes...), epsilon(g))
	}},
	{method.RMSNorm, floatTypes, tuned, func(g *gen) []any {
		x, axes := g.normalised()
		return args(x, len(axes), g.optional(reals, axes...), epsilon(g))
	}},
	{method.GroupNorm, floatTypes, tuned, func(g *gen) []any {
		x := g.filled(reals, 2, 4)
		groups := g.between(1, x.Shape[1])
		for x.Shape[1]%groups != 0 {
			groups--
		}
		return args(x, groups, g.optional(reals, x.Shape[1]), g.optional(reals, x.Shape[1]), epsilon(g))
	}},
	{method.CrossEntropy, floatTypes, tuned, func(g *gen) []any {
		return append(labelled(g), g.maybe(apply(ops.LabelSmoothing, 0.125)))
	}},
	{method.NLLLoss, floatTypes, 0, labelled},
	{method.Attention, floatTypes, tuned | central, attention},
}

// normalised draws a tensor, and returns it with the sizes of its last one or two axes.
func (g *gen) normalised() (tensor, []int) {
	x := g.filled(reals, 1, 4)
	return x, x.Shape[len(x.Shape)-g.between(1, min(2, len(x.Shape))):]
}

func labelled(g *gen) []any {
	x := g.filled(wide, 1, 3)
	last := len(x.Shape) - 1
	return args(x, g.index(x.Shape[last], x.Shape[:last]...), g.maybe(apply(ops.IgnoreIndex, 0)))
}

func attention(g *gen) []any {
	batch, groups, each := g.between(1, 2), g.between(1, 2), g.between(1, 2)
	dim := g.size(1, min(g.limit/8, 65))
	if g.fill || g.limit > 500 && g.oneIn(2) {
		dim = pick(g, 64, 64, 32, 128, 16, 80)
	}
	valueDim := dim
	if g.oneIn(8) {
		valueDim = g.size(1, dim)
	}
	longest := min(max(g.limit/(batch*groups*each*dim), 4), 260)
	queries, keys := g.size(1, longest), g.size(1, longest)
	if g.fill {
		keys = g.size(longest/3, longest)
	}
	if g.oneIn(2) {
		queries = keys
	}
	stacks, rows, paged := batch, keys, g.oneIn(5)
	if paged {
		stacks, rows = g.between(1, 4), g.between(1, keys)
		keys -= keys % rows
	}
	list := args(
		g.like(bounded, batch, groups*each, queries, dim),
		g.like(bounded, stacks, groups, rows, dim),
		g.like(bounded, stacks, groups, rows, valueDim),
		g.maybe(apply(ops.Causal)),
	)
	if paged {
		list = append(list, apply(ops.PageTable, g.index(stacks, batch, keys/rows)))
	}
	if g.oneIn(5) {
		list = append(list, apply(ops.SlidingWindow, g.between(-1, keys/2), g.between(-1, queries/2)))
	}
	if !g.forOracle && g.oneIn(4) {
		list = append(list, apply(ops.AttentionDropout, g.rng(), pick(g, 0.1, 0.5)))
	}
	if g.oneIn(6) {
		list = append(list, apply(ops.SoftCap, pick(g, 0.5, 30.5)))
	}
	if g.oneIn(6) {
		shape := []int{batch, g.between(2, 5)}[g.between(0, 1):]
		offsets := func(rows int) tensor { return g.do(method.Sort, g.index(rows+1, shape...), -1, ascending) }
		list = append(list, apply(ops.PackedSequences, offsets(queries), offsets(keys)))
	}
	if g.oneIn(4) {
		list = append(list, apply(ops.Scale, 0.25))
	}
	switch scores := []int{batch, groups * each, queries, keys}; pick(g, "", "", "", "hide", "add", "length") {
	case "hide":
		list = append(list, apply(ops.Mask, g.operand(ops.Bool, reals, g.within(scores))))
	case "add":
		list = append(list, apply(ops.Mask, g.like(bounded, g.within(scores)...)))
	case "length":
		list = append(list, apply(ops.KeyLength, pick[any](g, g.index(keys+1, batch), g.position(keys+1))))
	}
	return list
}
