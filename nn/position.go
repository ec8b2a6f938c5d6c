package nn

import (
	"cmp"

	"github.com/weft-ml/weft/ops"
)

// angles returns position·base^(-2i/width) for each i below width/2, along a new last axis.
func angles(op string, positions *ops.Tensor, dtype ops.DType, width int, base float64) *ops.Tensor {
	want(op, width > 0 && width%2 == 0, "the width must be positive and even", positions)
	dev := positions.Device()
	frequencies := ops.Full(dev, dtype, base).Pow(ops.Arange(dev, dtype, 0, width, 2).Div(-width))
	return positions.Cast(dtype).Unsqueeze(-1).Mul(frequencies)
}

// Sinusoidal returns the encoding of positions [...] in "Attention Is All You Need", as F32
// [..., width]: the sine and then the cosine of position / 10000^(2i/width), for each i.
func Sinusoidal(positions *ops.Tensor, width int, options ...Option) *ops.Tensor {
	configure("Sinusoidal", "", settings{}, options)
	a := angles("Sinusoidal", positions, ops.F32, width, 10000)
	return ops.Stack(-1, a.Sin(), a.Cos()).Flatten(-2, -1)
}

// Rotary encodes positions by turning pairs of a query's or key's elements: pair i of dim/2 by the
// angle position / Base^(2i/dim).
type Rotary struct {
	Base        float64 // zero means 10000
	Interleaved bool    // whether pair i is elements 2i and 2i+1, as in RoFormer, or i and i+dim/2, as in Llama
}

// Rotate turns x [..., tokens, dim] by positions that broadcast to [..., tokens].
func (r Rotary) Rotate(x, positions *ops.Tensor) *ops.Tensor {
	y, dim := wide(x), x.Size(-1)
	a := angles("Rotary", positions, y.DType(), dim, cmp.Or(r.Base, 10000))
	axis, sizes := -2, []int{2, dim / 2}
	if r.Interleaved {
		axis, sizes = -1, []int{dim / 2, 2}
	}
	pairs, sin, cos := y.Unflatten(-1, sizes...).Unbind(axis), a.Sin(), a.Cos()
	turned := ops.Stack(axis, pairs[0].Mul(cos).Sub(pairs[1].Mul(sin)), pairs[1].Mul(cos).Add(pairs[0].Mul(sin)))
	return turned.Flatten(-2, -1).Cast(x.DType())
}
