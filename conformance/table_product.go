package conformance

import (
	"slices"
	"strings"

	"github.com/weft-ml/weft/internal/graph"
	"github.com/weft-ml/weft/ops"
)

var productRows = []row{
	{method.MatMul, numberTypes, tuned | central, func(g *gen) []any {
		a, k, n := g.factor(1, 4)
		shape := []int{k, n}
		switch {
		case len(a.Shape) > 2 && g.oneIn(2):
			shape = append(g.within(a.Shape[:len(a.Shape)-2]), k, n)
		case g.oneIn(16):
			shape = []int{k}
		case len(a.Shape) <= 2 && !g.fill && g.oneIn(8):
			shape = []int{2, k, n}
		}
		return args(a, g.like(reals, shape...))
	}},
	{method.Linear, floatTypes, tuned, func(g *gen) []any {
		x, k, n := g.factor(1, 3)
		return args(x, g.like(reals, n, k), g.optional(reals, n))
	}},
	{method.ExpertLinear, floatTypes, tuned, func(g *gen) []any {
		x, k, n := g.factor(1, 3)
		count := g.between(1, 4)
		return args(x, g.like(reals, count, n, k), g.index(count, g.within(x.Shape[:len(x.Shape)-1])...))
	}},
	{method.AddMM, floatTypes, tuned, func(g *gen) []any {
		a, k, n := g.factor(2, 2)
		return args(g.like(reals, g.within([]int{a.Shape[0], n})...), a, g.like(reals, k, n), pick(g, 1, 0.5, -2), pick(g, 1, 0, 0.25))
	}},
	{ops.Einsum, numberTypes, 0, func(g *gen) []any {
		spec := pick(g, "ij,jk->ik", "bij,bjk->bki", "ij,ij->", "ii->i", "ij->", "i,j", "bij,bkj,k->ib", "ijj,kb->kb", "ij,kj")
		sizes, list := g.box(4, 0, g.limit), args(spec)
		for i := range sizes {
			sizes[i] = min(sizes[i], 33) // A repeated letter squares it.
		}
		operands, _, _ := strings.Cut(spec, "->")
		for letters := range strings.SplitSeq(operands, ",") {
			var shape []int
			for _, letter := range letters {
				shape = append(shape, sizes[strings.IndexRune("bijk", letter)])
			}
			list = append(list, g.like(reals, shape...))
		}
		return list
	}},
}

// factor draws the left side of a product, and returns it with its depth and a width for the right.
func (g *gen) factor(lo, hi int) (a tensor, k, n int) {
	if g.fill && g.subject == nil && !g.oneIn(4) { // several tiles each way, and a ragged edge
		side := func() int { return pick(g, 64, 128, 192) + pick(g, 0, 0, 1, 8, 13, -1) }
		k = side()
		return g.like(reals, side(), k), k, side()
	}
	a = g.tensor(reals, lo, hi)
	k = a.Shape[len(a.Shape)-1]
	most := max(g.limit/max(k, graph.Size(a.Shape[:len(a.Shape)-1]), 1), 3)
	if g.fill {
		most = min(most, 257)
		return a, k, g.size(pick(g, 1, most/4, most/4), most)
	}
	return a, k, g.size(0, most)
}

var convolutionRows = []row{
	{method.Conv1d, floatTypes, tuned, convolution(1, false)},
	{method.Conv2d, floatTypes, tuned | central, convolution(2, false)},
	{method.ConvTranspose1d, floatTypes, 0, convolution(1, true)},
	{method.ConvTranspose2d, floatTypes, tuned, convolution(2, true)},
}

// windows places windows on each of some spatial axes.
type windows struct{ size, stride, pad, dilation, input []int }

// windows draws them so that at least one fits, on an input of about room elements.
func (g *gen) windows(axes, room int, dilated bool) (w windows) {
	for axis := range axes {
		size, dilation := pick(g, 3, 3, 1, 2, 4), 1
		if dilated && g.oneIn(4) {
			dilation = 2
		}
		pad, extra := g.between(0, size/2), room
		if axis < axes-1 {
			extra = min(room/2, 20)
		}
		extra = max(extra-size, 2)
		if g.fill {
			extra = g.between(extra/4, extra)
		} else {
			extra = g.size(1, extra) - 1
		}
		input := max((size-1)*dilation+1-2*pad, dilation) + extra
		room /= input
		w = windows{
			append(w.size, size), append(w.stride, pick(g, 1, 1, 2, 3)), append(w.pad, pad),
			append(w.dilation, dilation), append(w.input, input),
		}
	}
	return w
}

func convolution(axes int, transposed bool) func(*gen) []any {
	return func(g *gen) []any {
		batch, groups, most := g.between(1, 3), pick(g, 1, 1, 1, 2, 3), min(max(g.limit/64, 2), 64)
		in, out := groups*g.size(1, most/groups), groups*g.size(1, most/groups)
		if g.fill && g.oneIn(2) { // as in a real network
			groups, in, out = 1, pick(g, 16, 32, 64, 3), pick(g, 16, 32, 64, 24)
		}
		w := g.windows(axes, min(g.limit/(batch*max(in, out, 8)*2), 600), true)
		options := args(apply(ops.Stride, w.stride), apply(ops.Padding, w.pad))
		weight := []int{out, in / groups}
		switch {
		case transposed:
			weight = []int{in, out / groups}
			extra := make([]int, axes)
			for i := range extra {
				extra[i] = g.between(0, max(w.stride[i], w.dilation[i])-1)
				w.input[i] = max(w.input[i]/w.stride[i], 2)
			}
			options = append(options, apply(ops.OutputPadding, extra))
		case g.oneIn(8):
			options = args(apply(ops.SamePadding))
		}
		// An infinite weight times the padding is NaN or nothing, depending on the method.
		return args(
			g.like(reals, slices.Concat([]int{batch, in}, w.input)...), g.like(bounded, slices.Concat(weight, w.size)...),
			g.optional(reals, out), options, apply(ops.Dilation, w.dilation), apply(ops.Groups, groups),
		)
	}
}

var poolingRows = []row{
	{method.MaxPool1d, floatTypes, anyBits, pooling(1, true)},
	{method.MaxPool2d, floatTypes, anyBits | tuned, pooling(2, true)},
	{method.AvgPool1d, floatTypes, 0, pooling(1, false)},
	{method.AvgPool2d, floatTypes, tuned, pooling(2, false)},
	{method.AdaptiveAvgPool, floatTypes, 0, func(g *gen) []any { return args(g.resized()) }},
	{method.AdaptiveMaxPool, floatTypes, anyBits, func(g *gen) []any { return args(g.resized()) }},
	{method.Interpolate, floatTypes, central, func(g *gen) []any {
		mode, values := pick(g, interpolations...), reals
		if strings.Contains(mode.Name, "cubic") || strings.Contains(mode.Name, "Antialiased") {
			values = bounded // An infinity times a weight of 0 is NaN or nothing, depending on the method.
		}
		x, sizes := g.resizedIn(values)
		return args(x, mode, sizes)
	}},
}

func pooling(axes int, greatest bool) func(*gen) []any {
	return func(g *gen) []any {
		planes := g.box(g.between(1, 2), 1, max(min(g.limit/24, 96), 2))
		w := g.windows(axes, g.limit/graph.Size(planes)/2, greatest)
		for i, size := range w.size {
			if axes == 3 && !greatest { // PyTorch refuses a volume that only its padding makes large enough.
				w.input[i] = max(w.input[i], size)
			}
		}
		list := args(g.like(reals, slices.Concat(planes, w.input)...), w.window(), apply(ops.Padding, w.pad),
			g.maybe(apply(ops.Stride, w.stride)), g.maybe(apply(ops.CeilMode)))
		if greatest {
			return append(list, apply(ops.Dilation, w.dilation))
		}
		return append(list, g.maybe(apply(ops.ExcludePadding)))
	}
}

// resized draws a batch of lines or planes, and new sizes for them.
func (g *gen) resized() (tensor, []int) { return g.resizedIn(reals) }

func (g *gen) resizedIn(d domain) (tensor, []int) {
	x := g.filled(d, 3, 4)
	sizes := slices.Clone(x.Shape[2:])
	for i, n := range sizes {
		sizes[i] = g.between(1, min(2*n+1, n+8))
	}
	return x, sizes
}
