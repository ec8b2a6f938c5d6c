package ops

import (
	"slices"

	"github.com/weft-ml/weft/internal/graph"
)

// PixelShuffle turns t [..., channels·factor², height, width] into [..., channels, height·factor, width·factor]:
// factor² neighbouring channels become a square of pixels.
func (t *Tensor) PixelShuffle(factor int) *Tensor {
	const op = "PixelShuffle"
	batch, c, h, w := t.pictures(op, factor)
	if c%(factor*factor) != 0 {
		panic(mistake(op, t).because("%d channels are not a multiple of %d²", c, factor))
	}
	c /= factor * factor
	shape := checkShape(op, slices.Concat(batch, []int{c, h, factor, w, factor}))
	squares := t.reshape([]int{graph.Size(batch), c, factor, factor, h, w}).Permute(0, 1, 4, 2, 5, 3)
	return squares.reshape(append(shape[:len(batch)+1], h*factor, w*factor))
}

// PixelUnshuffle undoes [Tensor.PixelShuffle].
func (t *Tensor) PixelUnshuffle(factor int) *Tensor {
	const op = "PixelUnshuffle"
	batch, c, h, w := t.pictures(op, factor)
	if h%factor != 0 || w%factor != 0 {
		panic(mistake(op, t).because("the height and the width must be multiples of %d", factor))
	}
	h, w = h/factor, w/factor
	squares := t.reshape(checkShape(op, []int{graph.Size(batch), c, h, factor, w, factor})).Permute(0, 1, 3, 5, 2, 4)
	return squares.reshape(slices.Concat(batch, []int{c * factor * factor, h, w}))
}

// pictures checks the arguments of a shuffle of pixels, and returns the parts of t's shape.
func (t *Tensor) pictures(op string, factor int) (batch []int, channels, height, width int) {
	checkCount(op, "the factor", factor, 1)
	checkShape(op, []int{factor, factor})
	n := len(t.shape) - 3
	if n < 0 {
		panic(mistake(op, t).because("the input must be [..., channels, height, width]"))
	}
	return t.shape[:n], t.shape[n], t.shape[n+1], t.shape[n+2]
}

// Unfold2d is im2col, or PyTorch's F.unfold. It returns the windows of t [batch, channels, height, width], whose batch may
// be missing, as [batch, channels·window height·window width, windows]. The options are [Stride], which is
// otherwise 1, [Padding] and [Dilation].
func (t *Tensor) Unfold2d(window [2]int, options ...WindowOption) *Tensor {
	const op = "Unfold2d"
	g := newGeometry(op, window[:], false, options, setStride, setPadding, setDilation)
	columns := g.im2col(op, t.batched(op, 2))
	return columns.reshape(columns.shape[4-len(t.shape):])
}

// Fold is col2im, the transpose of [Tensor.Unfold2d] of pictures of the given height and width: where windows
// overlap, it adds them up.
func (t *Tensor) Fold(size, window [2]int, options ...WindowOption) *Tensor {
	const op = "Fold"
	g := newGeometry(op, window[:], false, options, setStride, setPadding, setDilation)
	checkSizes(op, "the size", size[:], 2, 1)
	columns, area := t.batched(op, 1), window[0]*window[1]
	shape := checkShape(op, []int{columns.shape[0], columns.shape[1] / area, size[0], size[1]})
	if n := g.count(op, t.dev.constant(t.dtype, 0, shape...)); columns.shape[1]%area != 0 || columns.shape[2] != n[0]*n[1] {
		panic(mistake(op, t).because("the input must be [batch, channels·%d, %d]", area, n[0]*n[1]))
	}
	return g.col2im(op, columns, shape).reshape(shape[3-len(t.shape):])
}

func (g geometry) im2col(op string, x *Tensor) *Tensor {
	n := g.count(op, x)
	columns := g.windows(op, x, n).Permute(0, 1, 3, 5, 2, 4).reshape([]int{x.shape[0], x.shape[1] * g.size[0] * g.size[1], n[0] * n[1]})
	return columns.withRule(op, func(c chain) *Tensor { return g.col2im(op, c.g, c.x().shape) }, x)
}

// col2im returns planes of the given shape. Each element collects from the windows that reach it, which takes no atomic additions.
func (g geometry) col2im(op string, columns *Tensor, shape []int) *Tensor {
	n := g.count(op, columns.dev.constant(columns.dtype, 0, shape...))
	planes := columns.reshape([]int{shape[0] * shape[1], g.size[0] * g.size[1] * n[0] * n[1]})
	total, strides := planes.shape[1], [2][2]int{{g.size[1] * n[0] * n[1], n[1]}, {n[0] * n[1], 1}}
	var index [2]*Tensor
	for axis := range index {
		tap, window, reached := g.reaching(columns.dev, axis, shape[2+axis], n[axis])
		at := tap.Mul(sized(strides[axis][0])).Add(window.Mul(sized(strides[axis][1])))
		index[axis] = Where(reached, at, sized(-total)).Cast(positionType(2 * total)).Unsqueeze(1 - axis).Unsqueeze(3 - axis)
	}
	terms := planes.take(op, 1, index[0].Add(index[1]).Flatten(2, 3).Flatten(0, 1)).wide()
	return terms.sum(resized(terms.shape, 1, 1)).reshape(shape).Cast(columns.dtype).
		withRule(op, func(c chain) *Tensor { return g.im2col(op, c.g) }, columns)
}

// reaching returns, as [terms, positions], taps and windows on one axis, and whether they have the position. Each pair
// that has it is among them.
func (g geometry) reaching(d *Device, axis, positions, windows int) (tap, window, reached *Tensor) {
	size, stride, dilation := g.size[axis], literal(g.stride[axis]), literal(g.dilation[axis])
	at := d.iota(I64, 1, positions).Add(literal(g.pad[axis]))
	if covering := ceilDiv((size-1)*g.dilation[axis]+1, g.stride[axis]); covering < size {
		window = at.TruncDiv(stride).Sub(d.iota(I64, covering, 1))
		tap = at.Sub(window.Mul(stride)).TruncDiv(dilation)
	} else {
		tap = d.iota(I64, size, 1)
		window = at.Sub(tap.Mul(dilation)).TruncDiv(stride)
	}
	exists := tap.Lt(literal(size)).And(window.Ge(literal(0))).And(window.Lt(sized(windows)))
	return tap, window, exists.And(window.Mul(stride).Add(tap.Mul(dilation)).Eq(at))
}
