package conformance

import (
	"math"
	"slices"

	"github.com/weft-ml/weft/conformance/internal/program"
	"github.com/weft-ml/weft/internal/graph"
	"github.com/weft-ml/weft/ops"
)

var quantileMethods = []program.Named{
	{Name: "QuantileLinear", Value: ops.QuantileLinear}, {Name: "QuantileLower", Value: ops.QuantileLower},
	{Name: "QuantileHigher", Value: ops.QuantileHigher}, {Name: "QuantileMidpoint", Value: ops.QuantileMidpoint},
	{Name: "QuantileNearest", Value: ops.QuantileNearest},
}

var statisticsRows = []row{
	{method.CumProd, allTypes, 0, alongAxis(nearOne)},
	{method.CumMax, numberTypes, moves | tuned, alongAxis(reals)},
	{method.CumMin, numberTypes, moves, alongAxis(reals)},
	{method.LogCumSumExp, floatTypes, tuned, alongAxis(wide)},
	{method.NaNSum, allTypes, 0, reduction(reals, 0)},
	{method.NaNMean, floatTypes, 0, reduction(positive, 0)},
	{method.Median, numberTypes, moves, reduction(reals, 1)},
	{method.KthValue, numberTypes, moves, func(g *gen) []any {
		x := g.filled(reals, 0, 4)
		axes, count := g.axes(x), graph.Size(x.Shape)
		if len(axes) > 0 {
			count = x.Shape[(axes[0]+len(x.Shape))%len(x.Shape)]
		}
		return args(x, g.between(1, count), axes, g.maybe(keep))
	}},
	{method.Quantile, floatTypes, central, func(g *gen) []any {
		x, q := g.filled(reals, 0, 4), g.number(ops.F32, fractions)
		if g.oneIn(2) {
			q = g.input(g.dtype, fractions, g.box(g.between(0, 1), 1, 3)...)
		}
		return args(x, q, pick(g, quantileMethods[0], pick(g, quantileMethods...)), g.axes(x), g.maybe(keep))
	}},
	{method.CDist, floatTypes, central, func(g *gen) []any {
		x := g.tensor(reals, 2, 3)
		rank := len(x.Shape)
		shape := slices.Concat(g.within(x.Shape[:rank-2]), []int{pick(g, g.size(0, 8), g.size(1, 8), 26), x.Shape[rank-1]})
		return args(x, g.like(reals, shape...), pick(g, 2, 2, 2, 1, 3, 0.5, 0, math.Inf(1)))
	}},
}
