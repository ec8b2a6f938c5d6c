package ops

import "math"

// Erfc returns 1 - erf(t), with all its digits however small that is.
func (t *Tensor) Erfc() *Tensor {
	return t.activation("Erfc", func(in []*Tensor, _ []int) *Tensor {
		return in[0].smooth("Erfc", func(x *Tensor) *Tensor {
			last := literal(10.5) // from which on the result underflows
			if x.dtype == F64 {
				last = 28
			}
			a := x.Abs().Minimum(last)
			s := a.Div(a.Add(literal(3)))
			scaled := s.Mul(erfcFit.at(s.Add(s).Sub(literal(1)))).Add(literal(1)).Div(a.Add(a).Add(literal(1)))
			tail := scaled.Mul(a.gaussian())
			return Where(x.Lt(literal(0)), tail.RSub(literal(2)), tail)
		}, func(x *Tensor) *Tensor {
			return x.Clamp(literal(-28), literal(28)).gaussian().Mul(literal(-2 / math.SqrtPi))
		})
	})
}

// gaussian returns exp(-t²) for |t| < 64. The exponential would magnify the rounding of t², so that is
// split into the exact square of t's first 12 bits and a small rest.
func (t *Tensor) gaussian() *Tensor {
	head := t.Mul(literal(64)).Round().Mul(literal(1.0 / 64))
	return head.Sub(t).Mul(head.Add(t)).Exp().Mul(head.Square().Neg().Exp())
}

// Erfinv returns the inverse of [Tensor.Erf], which is infinite at ±1 and NaN beyond.
func (t *Tensor) Erfinv() *Tensor {
	return t.activation("Erfinv", func(in []*Tensor, _ []int) *Tensor {
		return in[0].smooth("Erfinv", func(x *Tensor) *Tensor {
			w := x.oneMinusSquare().Log().Neg()
			ratio := Where(w.Le(literal(6)), erfinvFit.at(w.Sub(literal(3))), erfinvTailFit.at(w.Sqrt().Sub(literal(3.5))))
			return x.Mul(Where(x.Abs().Eq(literal(1)), w, ratio))
		}, func(x *Tensor) *Tensor { return x.Erfinv().Square().Exp().Mul(literal(math.SqrtPi / 2)) })
	})
}
