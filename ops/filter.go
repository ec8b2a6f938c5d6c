package ops

import (
	"math"
	"slices"
)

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
	at := i.Add(literal(0.5)).Mul(sized(scale)).Sub(literal(0.5))
	if mode == BicubicAligned {
		at = i.Mul(sized(n-1) / sized(max(m-1, 1)))
	}
	if mode == Bicubic || mode == BicubicAligned {
		near := at.neighbours(4)
		return taps{near.Clamp(literal(0), sized(n-1)).Cast(positionType(n)), cubic(near.Sub(at), -0.75)}
	}

	stretch := max(scale, 1)
	reach, curve := stretch, func(x *Tensor) *Tensor { return x.Abs().RSub(literal(1)).ReLU() }
	if mode == BicubicAntialiased {
		reach, curve = 2*stretch, func(x *Tensor) *Tensor { return cubic(x, -0.5) }
	}
	near := at.Sub(sized(reach - 1)).Floor().ReLU().Add(d.iota(I64, min(int(math.Ceil(2*reach)), n), 1).Cast(dtype))
	inside := near.Lt(sized(n)).And(near.Sub(at).Le(sized(reach)))
	weight := curve(near.Sub(at).Div(sized(stretch))).only(inside)
	return taps{Where(inside, near, literal(-1)).Cast(positionType(n)), weight.Div(weight.sum([]int{1, m}))}
}

// cubic is Keys's kernel of cubic convolution, whose slope at 1 is a.
func cubic(offset *Tensor, a literal) *Tensor {
	x := offset.Abs()
	inner := x.Mul(a + 2).Sub(a + 3).Mul(x.Square()).Add(literal(1))
	outer := x.Sub(literal(1)).Mul(x.Sub(literal(2)).Square()).Mul(a)
	return Where(x.Le(literal(1)), inner, outer).except(x.Gt(literal(2)))
}
