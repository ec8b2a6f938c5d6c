package conformance

import (
	"math/rand/v2"
	"slices"

	"github.com/weft-ml/weft/conformance/internal/program"
	"github.com/weft-ml/weft/internal/graph"
	"github.com/weft-ml/weft/ops"
)

var gridPaddings = []program.Named{
	{Name: "ZerosPadding", Value: ops.ZerosPadding}, {Name: "BorderPadding", Value: ops.BorderPadding},
	{Name: "ReflectionPadding", Value: ops.ReflectionPadding},
}

var pictureRows = []row{
	{method.Conv3d, floatTypes, tuned, convolution(3, false)},
	{method.ConvTranspose3d, floatTypes, 0, convolution(3, true)},
	{method.MaxPool3d, floatTypes, anyBits, pooling(3, true)},
	{method.AvgPool3d, floatTypes, 0, pooling(3, false)},
	{method.MaxPool1dWithIndices, floatTypes, anyBits, pooling(1, true)},
	{method.MaxPool2dWithIndices, floatTypes, anyBits, pooling(2, true)},
	{method.MaxPool3dWithIndices, floatTypes, anyBits, pooling(3, true)},
	{method.AdaptiveMaxPoolWithIndices, floatTypes, anyBits, func(g *gen) []any { return args(g.resized()) }},
	{method.MaxUnpool1d, floatTypes, moves, unpooling(1)},
	{method.MaxUnpool2d, floatTypes, moves, unpooling(2)},
	{method.MaxUnpool3d, floatTypes, moves, unpooling(3)},
	{method.PixelShuffle, allTypes, moves, func(g *gen) []any {
		factor := g.between(1, 3)
		shape := g.box(g.between(3, 4), 1, max(g.limit/4, 8))
		shape[len(shape)-3] *= factor * factor
		return args(g.like(reals, shape...), factor)
	}},
	{method.PixelUnshuffle, allTypes, moves, func(g *gen) []any {
		factor := g.between(1, 3)
		shape := g.box(g.between(3, 4), 1, max(g.limit/4, 8))
		shape[len(shape)-2] *= factor
		shape[len(shape)-1] *= factor
		return args(g.like(reals, shape...), factor)
	}},
	{method.Unfold2d, floatTypes, moves, func(g *gen) []any {
		planes, w := g.patches()
		return args(g.like(reals, slices.Concat(planes, w.input)...), w.window(), w.options())
	}},
	{method.Fold, floatTypes, 0, func(g *gen) []any {
		shape, w := g.patches()
		shape[len(shape)-1] *= graph.Size(w.size)
		return args(g.like(reals, append(shape, graph.Size(w.counts()))...), [2]int(w.input), w.window(), w.options())
	}},
	{method.GridSample, floatTypes, tuned | central, func(g *gen) []any {
		spatial, mode := 2, pick(g, interpolations[0], interpolations[1], interpolations[1], interpolations[3])
		if mode.Value != ops.Bicubic && g.oneIn(4) {
			spatial = 3
		}
		planes := []int{g.between(1, 2), pick(g, 1, 2, 3, 3, g.size(1, max(g.limit/64, 17)), 16)} // Many channels take another path.
		room := max(g.limit/graph.Size(planes)/4, 12)
		// An infinity times a weight of 0 is NaN or nothing, depending on the method.
		x := g.like(bounded, slices.Concat(planes, g.box(spatial, 1, room))...)
		grid := g.like(bounded, slices.Concat(planes[:1], g.box(spatial, 1, room), []int{spatial})...)
		return args(x, grid, mode, pick(g, gridPaddings...), g.oneIn(2))
	}},
	{method.AffineGrid, floatTypes, 0, func(g *gen) []any {
		spatial := g.between(2, 3)
		return args(g.like(bounded, g.between(1, 3), spatial, spatial+1), g.oneIn(2), g.box(spatial, 1, max(g.limit/8, 12)))
	}},
	{method.RoIAlign, floatTypes, tuned, func(g *gen) []any {
		batch, channels, count := g.between(1, 2), g.size(1, max(g.limit/64, 2)), g.size(0, 5)
		x := g.like(bounded, batch, channels, g.between(1, 9), g.between(1, 9))
		// Boxes get no gradient, so they are made of integers. Some leave the picture, but no sample is just on its edge.
		start := g.input(ops.I32, below(12), count, 2)
		corners := g.do(ops.Concat, 1, start, g.do(method.Add, start, g.input(ops.I32, below(16), count, 2)))
		whole := g.do(ops.Concat, 1, g.input(ops.I32, below(batch), count, 1), g.do(method.Sub, corners, 3))
		size := [2]int{g.between(1, 3), g.between(1, 3)}
		return args(x, g.do(method.Cast, whole, g.dtype), size, pick(g, 0.5317, 1.0713), pick(g, -1, 0, 1, 2), g.oneIn(2))
	}},
}

// window returns the size of a window as the operations take it.
func (w windows) window() any {
	switch len(w.size) {
	case 1:
		return w.size[0]
	case 2:
		return [2]int(w.size)
	}
	return [3]int(w.size)
}

func (w windows) options() []any {
	return args(apply(ops.Stride, w.stride), apply(ops.Padding, w.pad), apply(ops.Dilation, w.dilation))
}

// counts returns how many windows there are on each axis.
func (w windows) counts() []int {
	n := make([]int, len(w.size))
	for i := range n {
		n[i] = (w.input[i]+2*w.pad[i]-(w.size[i]-1)*w.dilation[i]-1)/w.stride[i] + 1
	}
	return n
}

// patches draws the channels of pictures, with a batch or none, and windows on them.
func (g *gen) patches() ([]int, windows) {
	planes := g.box(g.between(1, 2), 1, max(min(g.limit/64, 16), 2))
	return planes, g.windows(2, g.limit/graph.Size(planes)/8, true)
}

func unpooling(axes int) func(*gen) []any {
	return func(g *gen) []any {
		planes := g.box(g.between(1, 2), 1, max(min(g.limit/24, 96), 2))
		w := g.windows(axes, g.limit/graph.Size(planes)/2, false)
		for i, pad := range w.pad {
			w.input[i], w.pad[i] = w.input[i]+2*pad, 0
		}
		counts, options := w.counts(), args(apply(ops.Stride, w.stride))
		if g.oneIn(2) {
			options = append(options, apply(ops.OutputSize, w.input))
		} else {
			for i, n := range counts {
				w.input[i] = (n-1)*w.stride[i] + w.size[i]
			}
		}
		shape, each := slices.Concat(planes, counts), graph.Size(counts)
		x := g.like(reals, shape...)
		index := g.inputOf(pick(g, indexTypes...), shape, func(r *rand.Rand, elements []uint64) {
			for plane := range slices.Chunk(elements, each) {
				for i, at := range r.Perm(graph.Size(w.input))[:each] {
					plane[i] = uint64(at)
				}
			}
		})
		return args(x, index, w.window(), options)
	}
}
