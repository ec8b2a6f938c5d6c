package optim

import (
	"github.com/weft-ml/weft/internal/lazy"
	"github.com/weft-ml/weft/ops"
)

// A formula is arithmetic that every parameter has at every step. It is built as one node, and its body runs only
// when a plan is compiled, which keeps the host ahead of a GPU. It is known by its code, so it must use nothing but
// its inputs, and no Go number. Its result is like its first input.
type formula = func(in []*ops.Tensor, _ []int) *ops.Tensor

// formulas is the part of a device's frontend that builds them.
type formulas interface {
	Elementwise(name string, f formula, in [8]*ops.Tensor, n int) *ops.Tensor
}

func apply(f formula, in ...*ops.Tensor) *ops.Tensor {
	var all [8]*ops.Tensor
	n := copy(all[:], in)
	return lazy.Of(in[0].Device()).Frontend().(formulas).Elementwise("Minimize", f, all, n)
}

// blend moves a tensor toward another, by the fraction pull.
func blend(from, to, pull *ops.Tensor) *ops.Tensor { return apply(blended, from, to, pull) }

func blended(in []*ops.Tensor, _ []int) *ops.Tensor { return in[0].Add(in[1].Sub(in[0]).Mul(in[2])) }

// blendedSquare is blended toward the square of its second input.
func blendedSquare(in []*ops.Tensor, _ []int) *ops.Tensor {
	return blended([]*ops.Tensor{in[0], in[1].Mul(in[1]), in[2]}, nil)
}

// limited clamps a tensor to ±limit where it is finite.
func limited(in []*ops.Tensor, _ []int) *ops.Tensor {
	g, limit := in[0], in[1]
	return ops.Where(g.IsInf(), g, g.Clamp(limit.Neg(), limit))
}

// adamMean and adamSquare are blended and blendedSquare of a gradient that is limited by a last input.
func adamMean(in []*ops.Tensor, _ []int) *ops.Tensor   { return blended(withLimit(in), nil) }
func adamSquare(in []*ops.Tensor, _ []int) *ops.Tensor { return blendedSquare(withLimit(in), nil) }

func withLimit(in []*ops.Tensor) []*ops.Tensor {
	return []*ops.Tensor{in[0], limited([]*ops.Tensor{in[1], in[3]}, nil), in[2]}
}

// adamDelta is Adam's change to a weight, from its moments and the factors that correct them.
func adamDelta(in []*ops.Tensor, _ []int) *ops.Tensor {
	m, v, rate, correction, epsilon := in[0], in[1], in[2], in[3], in[4]
	return m.Mul(rate).Div(v.Mul(correction).Sqrt().Add(epsilon))
}

// decayed shrinks a weight by a factor, and subtracts a change, or Adam's from its terms.
func decayed(in []*ops.Tensor, _ []int) *ops.Tensor { return in[0].Mul(in[1]).Sub(change(in[2:])) }

// descended is decayed without the factor.
func descended(in []*ops.Tensor, _ []int) *ops.Tensor { return in[0].Sub(change(in[1:])) }

func change(terms []*ops.Tensor) *ops.Tensor {
	if len(terms) == 1 {
		return terms[0]
	}
	return adamDelta(terms, nil)
}
