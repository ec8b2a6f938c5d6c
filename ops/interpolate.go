package ops

import "slices"

// An Interpolation is a way to resize.
type Interpolation uint8

// The ways to resize, with the meaning of PyTorch's modes. The bilinear and bicubic ones work along each
// axis, however many there are.
const (
	Nearest             Interpolation = iota + 1
	Bilinear                          // elements are cells, and the outer edges stay in place
	BilinearAligned                   // the first and last elements stay in place, as with align_corners
	Bicubic                           // as Bilinear, with cubic convolution over four elements
	BicubicAligned                    // as BilinearAligned, likewise
	BilinearAntialiased               // Bilinear with a filter that widens where an axis shrinks, as with antialias=True and in Pillow
	BicubicAntialiased                // the same for Bicubic
	Area                              // the mean of the elements that each covers, as in [Tensor.AdaptiveAvgPool]
	NearestExact                      // Nearest that measures from the centres of the cells
)

// Interpolate gives t's last axes the given sizes. Only [Nearest] and [NearestExact] take types other than floats.
func (t *Tensor) Interpolate(mode Interpolation, sizes ...int) *Tensor {
	const op = "Interpolate"
	types := floats
	switch mode {
	case Nearest, NearestExact:
		types = anything
	case Bilinear, BilinearAligned, Bicubic, BicubicAligned, BilinearAntialiased, BicubicAntialiased, Area:
	default:
		panic(mistake(op, t).because("%d is not an Interpolation", mode))
	}
	shape := t.resizedLast(op, types, sizes)
	switch mode {
	case Nearest, NearestExact:
		return t.roundedOnce(op, func(x *Tensor) *Tensor { return x.resampled(op, mode, shape) })
	case Bilinear, BilinearAligned:
		return t.wide().resampled(op, mode, shape).Cast(t.dtype)
	case Area:
		return t.AdaptiveAvgPool(sizes...)
	}
	return call(op, filtered, t.dtype, shape, append([]int{int(mode)}, shape...), t)
}

// resampled gives t a shape, an axis at a time.
func (t *Tensor) resampled(op string, mode Interpolation, shape []int) *Tensor {
	x := t
	if mode == Nearest || mode == NearestExact {
		x = t.repeatedToward(op, shape)
	}
	for axis := len(shape) - 1; axis >= 0; axis-- {
		switch n, m := x.shape[axis], shape[axis]; {
		case n == m:
		case mode == Bilinear || mode == BilinearAligned:
			x = x.blend(op, axis, m, mode == BilinearAligned)
		default: // PyTorch finds the source in F32, which decides some ties.
			at := t.dev.iota(I64, m).Cast(F32)
			if mode == NearestExact {
				at = at.Add(literal(0.5))
			}
			x = x.take(op, axis, at.Mul(sized(float32(n)/float32(m))).Cast(I64).Minimum(sized(n-1)))
		}
	}
	return x
}

// repeatedToward repeats the entries of each axis of which shape has a multiple. That is one copy, and its gradient one sum.
func (t *Tensor) repeatedToward(op string, shape []int) *Tensor {
	var from, to []int
	result := slices.Clone(t.shape)
	for axis, n := range t.shape {
		from, to = append(from, n), append(to, n)
		if m := shape[axis]; m != n && m%n == 0 {
			from, to, result[axis] = append(from, 1), append(to, m/n), m
		}
	}
	return t.reshape(from).expand(checkShape(op, to)).reshape(result)
}

// blend resizes one axis of t, which has a compute type, to m by linear interpolation.
func (t *Tensor) blend(op string, axis, m int, aligned bool) *Tensor {
	n, at := t.shape[axis], t.dev.iota(I64, m).Cast(t.dtype)
	if aligned {
		at = at.Mul(sized(n-1) / sized(max(m-1, 1)))
	} else {
		at = at.Add(literal(0.5)).Mul(sized(n) / sized(m)).Sub(literal(0.5)).ReLU()
	}
	below := at.Cast(I64).Minimum(sized(n - 1))
	above := below.Add(literal(1)).Minimum(sized(n - 1))
	share := at.Sub(below.Cast(t.dtype)).reshape(line(len(t.shape), axis, m))
	return t.take(op, axis, below).Mul(share.RSub(literal(1))).Add(t.take(op, axis, above).Mul(share))
}
