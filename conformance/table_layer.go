package conformance

import (
	"math/rand/v2"
	"slices"

	"github.com/weft-ml/weft/conformance/internal/program"
	"github.com/weft-ml/weft/ops"
)

var bagModes = []program.Named{{Name: "BagSum", Value: ops.BagSum}, {Name: "BagMean", Value: ops.BagMean}, {Name: "BagMax", Value: ops.BagMax}}

var smallLayerRows = []row{
	{method.Hardsigmoid, floatTypes, anyBits, unary(domain{lo: -4, hi: 4})},
	{method.Hardswish, floatTypes, anyBits, unary(domain{lo: -4, hi: 4})},
	{method.SoftplusBeta, floatTypes, anyBits, unaryWith(reals, 2, 0.5, -1.5)},
	{method.PReLU, floatTypes, 0, func(g *gen) []any {
		x := g.filled(reals, 2, 4)
		return args(x, g.like(bounded, pick(g, 1, x.Shape[1], x.Shape[1])))
	}},
	{method.DiagonalOffset, allTypes, moves, func(g *gen) []any {
		x := g.tensor(reals, 2, 4)
		axes := g.shuffled(len(x.Shape))
		return args(x, axes[0], axes[1]-len(axes), g.between(0, 6)-3)
	}},
	{method.Dropout1d, floatTypes, random, channelDropout(1)},
	{method.Dropout2d, floatTypes, random, channelDropout(2)},
	{method.Dropout3d, floatTypes, random, channelDropout(3)},
	{method.EmbeddingBag, floatTypes, tuned | central, func(g *gen) []any {
		weight := g.filled(bounded, 2, 2)
		rows, mode := weight.Shape[0], pick(g, bagModes...)
		bags, size := g.size(1, max(g.limit/(4*weight.Shape[1]), 3)), g.size(1, 9)
		shape, options := []int{bags, size}, g.maybe(apply(ops.BagPadding, g.between(0, 2*rows-1)-rows))
		if g.oneIn(2) {
			shape = []int{bags * size}
			options = append(options, apply(ops.BagOffsets, g.inputOf(pick(g, indexTypes...), []int{bags}, func(r *rand.Rand, offsets []uint64) {
				for i := range offsets[1:] {
					offsets[1+i] = r.Uint64N(uint64(bags*size + 1))
				}
				slices.Sort(offsets)
			})))
		}
		if mode.Value == ops.BagSum && g.oneIn(2) {
			options = append(options, apply(ops.BagWeights, g.like(bounded, shape...)))
		}
		return args(g.index(rows, shape...), weight, mode, options)
	}},
}

func channelDropout(spatial int) func(*gen) []any {
	return func(g *gen) []any {
		return args(g.tensor(reals, spatial+1, spatial+2), g.rng(), pick(g, 0.5, 0.25, 0, 1))
	}
}
