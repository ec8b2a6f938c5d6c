package ops

import (
	"math"
	"slices"

	"github.com/weft-ml/weft/backend"
	"github.com/weft-ml/weft/internal/graph"
)

// MaxPool1dWithIndices is [Tensor.MaxPool2dWithIndices] for t [batch, channels, length].
func (t *Tensor) MaxPool1dWithIndices(window int, options ...WindowOption) (values, indices *Tensor) {
	return t.maxPoolWithIndices("MaxPool1dWithIndices", []int{window}, options)
}

// MaxPool2dWithIndices is [Tensor.MaxPool2d] that also returns, as I64, the row-major position of each result in
// its channel: that of the first of equals, or of the last NaN.
func (t *Tensor) MaxPool2dWithIndices(window [2]int, options ...WindowOption) (values, indices *Tensor) {
	return t.maxPoolWithIndices("MaxPool2dWithIndices", window[:], options)
}

// MaxPool3dWithIndices is [Tensor.MaxPool2dWithIndices] for t [batch, channels, depth, height, width].
func (t *Tensor) MaxPool3dWithIndices(window [3]int, options ...WindowOption) (values, indices *Tensor) {
	return t.maxPoolWithIndices("MaxPool3dWithIndices", window[:], options)
}

func (t *Tensor) maxPoolWithIndices(op string, window []int, options []WindowOption) (values, indices *Tensor) {
	sizes := t.batched(op, len(window)).shape[2:]
	return t.locateMaxima(op, len(window), func(x *Tensor, axis, i int, outside literal) *Tensor {
		g := someAxes(op, window, i, i+1, true, options, setStride, setPadding, setCeilMode, setDilation)
		count := g.pooled(op, t.dev.constant(t.dtype, 0, 1, 1, 1, sizes[i]))[1]
		covered := (count-1)*g.stride[1] + g.extent(1)
		checkShape(op, resized(x.shape, axis, sizes[i]+g.pad[1]+covered))
		x = x.padWith(outside, axis, g.pad[1], max(covered-g.pad[1]-sizes[i], 0)).Narrow(axis, 0, covered)
		return x.unfold(op, axis, g.size[1], g.stride[1], g.dilation[1]).moveAxis(len(x.shape), axis+1)
	})
}

// AdaptiveMaxPoolWithIndices is [Tensor.AdaptiveMaxPool] with indices, as in [Tensor.MaxPool2dWithIndices].
func (t *Tensor) AdaptiveMaxPoolWithIndices(sizes ...int) (values, indices *Tensor) {
	const op = "AdaptiveMaxPoolWithIndices"
	t.resizedLast(op, floats, sizes)
	return t.locateMaxima(op, len(sizes), func(x *Tensor, axis, i int, _ literal) *Tensor {
		members, _, last := t.dev.adaptiveWindows(x.shape[axis], sizes[i])
		return x.take(op, axis, members.Minimum(last).Cast(positionType(x.shape[axis])))
	})
}

// locateMaxima pools t's last axes, one at a time, and follows where each maximum came from. The function splits
// an axis of x, which is spatial axis i, into [windows, elements of one], with a given value in the padding.
func (t *Tensor) locateMaxima(op string, spatial int, windows func(x *Tensor, axis, i int, outside literal) *Tensor) (values, indices *Tensor) {
	first := len(t.shape) - spatial
	at := t.dev.positions(t.shape[first:]...)
	none := literal(math.Inf(1)) // Integers saturate.
	// The least key wins, so a NaN's counts down from -1.
	values, keys := t.stopGradient(), Where(t.IsNaN(), at.RSub(literal(-1)), at)
	for i := range spatial { // The outer first, which moves whole rows.
		axis := first + i
		values, keys = windows(values, axis, i, literal(math.Inf(-1))), windows(keys, axis, i, none)
		kept, shape := resized(values.shape, axis+1, 1), replaced(values.shape, axis+1)
		keys = Where(values.attains(op, backend.ReduceMax, kept), keys, none).reduce(op, backend.ReduceMin, kept, nil).reshape(shape)
		values = values.reduce(op, backend.ReduceMax, kept, nil).reshape(shape)
	}
	keys = keys.Maximum(keys.RSub(literal(-1)))
	return values.withRule(op, func(c chain) *Tensor {
		zeros := ZerosLike(c.x()).Flatten(first, -1)
		return zeros.addAt(op, first, c.in[1].Flatten(first, -1), c.g.Flatten(first, -1)).reshape(c.x().shape)
	}, t, keys), keys.Cast(I64)
}

// MaxUnpool1d is [Tensor.MaxUnpool2d] for t [batch, channels, length].
func (t *Tensor) MaxUnpool1d(indices *Tensor, window int, options ...WindowOption) *Tensor {
	return t.maxUnpool("MaxUnpool1d", indices, []int{window}, options)
}

// MaxUnpool2d puts each element of t [batch, channels, height, width], whose batch may be missing, where
// the indices from [Tensor.MaxPool2dWithIndices] say, among zeros. Where an index repeats, any one wins; one out of range
// is an [ErrIndex] of the evaluation. The options are [Stride], [Padding] and [OutputSize].
func (t *Tensor) MaxUnpool2d(indices *Tensor, window [2]int, options ...WindowOption) *Tensor {
	return t.maxUnpool("MaxUnpool2d", indices, window[:], options)
}

// MaxUnpool3d is [Tensor.MaxUnpool2d] for t [batch, channels, depth, height, width].
func (t *Tensor) MaxUnpool3d(indices *Tensor, window [3]int, options ...WindowOption) *Tensor {
	return t.maxUnpool("MaxUnpool3d", indices, window[:], options)
}

func (t *Tensor) maxUnpool(op string, index *Tensor, window []int, options []WindowOption) *Tensor {
	x := t.batched(op, len(window))
	if t.beside(op, required(op, index)); !slices.Equal(index.shape, t.shape) {
		panic(mistake(op, t, index).because("the indices must have the shape of the values"))
	}
	shape := x.Shape()
	for i, n := range x.shape[2:] {
		g := someAxes(op, window, i, i+1, true, options, setStride, setPadding, setOutputSize)
		if shape[2+i] = g.outSize[1]; shape[2+i] == 0 {
			shape[2+i] = g.spread(op, t, index, 1, n)
		}
	}
	size := graph.Size(checkShape(op, shape)[2:])
	x = x.Flatten(2, -1)
	zeros := t.dev.constant(t.dtype, 0, shape[0], shape[1], size)
	return zeros.scatter(op, 2, index.checked(op, size).reshape(x.shape), x).reshape(shape).unbatched(t)
}
