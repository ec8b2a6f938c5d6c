package ops

import (
	"math"
	"slices"
)

// taps describe weighted sums of the elements of an axis. The first axis of both tensors runs over the terms
// of one sum, and an index of -1 is no term.
type taps struct{ index, weight *Tensor }

// filtered is the formula of the cubic and antialiased ways to resize. Its attributes are the way and the new shape.
func filtered(in []*Tensor, attr []int) *Tensor {
	x, mode, shape := in[0].wide(), Interpolation(attr[0]), attr[1:]
	resize := func(axis int) {
		f, kept := x.dev.filter(mode, x.dtype, x.shape[axis], shape[axis]), replaced(x.shape, axis, 1, shape[axis])
		weight := f.weight.reshape(slices.Concat(f.weight.shape, ones(len(shape)-axis-1)))
		x = x.take("Interpolate", axis, f.index).Mul(weight).sum(kept).reshape(resized(x.shape, axis, shape[axis]))
	}
	// Gathers along outer axes move whole rows, so those get the larger arrays.
	for axis, m := range shape {
		if m < x.shape[axis] {
			resize(axis)
		}
	}
	for axis, m := range slices.Backward(shape) {
		if m > x.shape[axis] {
			resize(axis)
		}
	}
	return x.Cast(in[0].dtype)
}

// filter returns the taps that make m elements of n.
func (d *Device) filter(mode Interpolation, dtype DType, n, m int) taps {
	scale, i := float64(n)/float64(m), d.iota(I64, 1, m).Cast(dtype)
	at := i.Add(literal(0.5)).Mul(literal(scale)).Sub(literal(0.5))
	if mode == BicubicAligned {
		at = i.Mul(literal(n-1) / literal(max(m-1, 1)))
	}
	if mode == Bicubic || mode == BicubicAligned {
		near := at.neighbours(4)
		return taps{near.Clamp(literal(0), literal(n-1)).Cast(positionType(n)), cubic(near.Sub(at), -0.75)}
	}

	stretch := max(scale, 1)
	reach, curve := stretch, func(x *Tensor) *Tensor { return x.Abs().RSub(literal(1)).ReLU() }
	if mode == BicubicAntialiased {
		reach, curve = 2*stretch, func(x *Tensor) *Tensor { return cubic(x, -0.5) }
	}
	near := at.Sub(literal(reach - 1)).Floor().ReLU().Add(d.iota(I64, min(int(math.Ceil(2*reach)), n), 1).Cast(dtype))
	inside := near.Lt(literal(n)).And(near.Sub(at).Le(literal(reach)))
	weight := curve(near.Sub(at).Div(literal(stretch))).only(inside)
	return taps{Where(inside, near, literal(-1)).Cast(positionType(n)), weight.Div(weight.sum([]int{1, m}))}
}

// neighbours widens the first axis of t, which has size 1, to the whole numbers around each element: count/2 on each side.
func (t *Tensor) neighbours(count int) *Tensor {
	return t.Floor().Add(t.dev.iota(I32, line(len(t.shape), 0, count)...).Cast(t.dtype).Sub(literal(count/2 - 1)))
}

// cubic is Keys's kernel of cubic convolution, whose slope at 1 is a.
func cubic(offset *Tensor, a literal) *Tensor {
	x := offset.Abs()
	inner := x.Mul(a + 2).Sub(a + 3).Mul(x.Square()).Add(literal(1))
	outer := x.Sub(literal(1)).Mul(x.Sub(literal(2)).Square()).Mul(a)
	return Where(x.Le(literal(1)), inner, outer).except(x.Gt(literal(2)))
}

// nested returns the taps of an array whose rows f picks, and in which inner picks among the n elements of a row.
// All but their first axes broadcast.
func (f taps) nested(inner taps, n int) taps {
	row, column := f.index.Unsqueeze(1), inner.index.Unsqueeze(0)
	index := Where(row.Minimum(column).Lt(literal(0)), literal(-1), row.Mul(literal(n)).Add(column))
	return taps{index.Flatten(0, 1), f.weight.Unsqueeze(1).Mul(inner.weight.Unsqueeze(0)).Flatten(0, 1)}
}

// sumPixels returns, as [points..., channels] in the compute type, the sums of the pixels of x [batch, channels, spatial axes...] that
// f [terms, points...] picks, row-major over all axes but the channels.
func (f taps) sumPixels(op string, x *Tensor) *Tensor {
	pixels := x.moveAxis(1, len(x.shape)-1).Flatten(0, -2)
	shape := checkShape(op, append(f.index.Shape(), x.shape[1]))
	lists := func(t *Tensor) *Tensor { return t.Flatten(1, -1).Transpose(0, 1) }
	return sumOfRows(op, pixels, lists(f.index), lists(f.weight)).reshape(shape[1:])
}

// sumInPlanes returns, as [batch, channels, points] in the compute type, the sums that f [terms, batch, 1, points] picks
// in each channel of x [batch, channels, pixels]. Neither pass stores the terms.
func (f taps) sumInPlanes(op string, x *Tensor) *Tensor {
	shape := checkShape(op, resized(f.index.shape, 2, x.shape[1]))
	terms := x.Unsqueeze(0).gather(op, 3, f.index.expand(shape)).wide().Mul(f.weight)
	return terms.sum(resized(shape, 0, 1)).reshape(shape[1:]).withRule(op, func(c chain) *Tensor {
		x, index, weight := c.in[0], c.in[1].expand(shape), c.in[2]
		if c.i == 0 {
			zeros := x.dev.constant(c.g.dtype, 0, x.shape...).Unsqueeze(0)
			return zeros.scatterAdd(op, 3, index, c.g.Mul(weight)).reshape(x.shape)
		}
		// The terms are gathered in another shape than above, or the compiler would keep those.
		return x.Unsqueeze(2).gather(op, 3, index.moveAxis(0, 2)).moveAxis(2, 0).wide().Mul(c.g).sum(weight.shape)
	}, x, f.index, f.weight)
}
