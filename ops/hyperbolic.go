package ops

import "math"

// Sinh returns the hyperbolic sine of t.
func (t *Tensor) Sinh() *Tensor {
	return t.activation("Sinh", func(in []*Tensor, _ []int) *Tensor {
		return in[0].smooth("Sinh", func(x *Tensor) *Tensor {
			rising, falling := x.halfExponentials()
			return Where(x.Abs().Lt(literal(1)), x.Mul(sinhFit.at(x.Square())), rising.Sub(falling).negatedIf(x.Lt(literal(0))))
		}, (*Tensor).Cosh)
	})
}

// Cosh returns the hyperbolic cosine of t.
func (t *Tensor) Cosh() *Tensor {
	return t.activation("Cosh", func(in []*Tensor, _ []int) *Tensor {
		return in[0].smooth("Cosh", func(x *Tensor) *Tensor {
			rising, falling := x.halfExponentials()
			return rising.Add(falling).Maximum(literal(1))
		}, (*Tensor).Sinh)
	})
}

// halfExponentials returns exp(|t|)/2, which is finite for a little longer than exp(|t|), and exp(-|t|)/2.
func (t *Tensor) halfExponentials() (rising, falling *Tensor) {
	root := t.Abs().Mul(literal(0.5)).Exp()
	rising = root.Mul(literal(0.5)).Mul(root)
	return rising, t.dev.constant(t.dtype, 0.25).Div(rising)
}

// farOut is so large that 1 is nothing beside it, and small enough that F32 holds its square.
const farOut literal = 0x1p60

// log1pOrLog2x returns log1p(near) where t is less than farOut, and log(2t) beyond.
func (t *Tensor) log1pOrLog2x(near *Tensor) *Tensor {
	far := t.Gt(farOut)
	log := Where(far, t, near).Log1p()
	return Where(far, log.Add(literal(math.Ln2)), log)
}

// oddly returns t, the value of an odd function at |x|, as its value at x.
func (t *Tensor) oddly(x *Tensor) *Tensor {
	return Where(x.Eq(literal(0)), x, t.negatedIf(x.Lt(literal(0))))
}

// Asinh returns the inverse hyperbolic sine of t.
func (t *Tensor) Asinh() *Tensor {
	return t.activation("Asinh", func(in []*Tensor, _ []int) *Tensor {
		return in[0].smooth("Asinh", func(x *Tensor) *Tensor {
			a, square := x.Abs(), x.Square()
			return a.log1pOrLog2x(a.Add(square.Div(square.Add(literal(1)).Sqrt().Add(literal(1))))).oddly(x)
		}, func(x *Tensor) *Tensor { return x.Hypot(literal(1)).Reciprocal() })
	})
}

// Acosh returns the inverse hyperbolic cosine of t, which is NaN below 1.
func (t *Tensor) Acosh() *Tensor {
	return t.activation("Acosh", func(in []*Tensor, _ []int) *Tensor {
		root := func(x *Tensor) *Tensor { return x.Sub(literal(1)).Sqrt().Mul(x.Add(literal(1)).Sqrt()) }
		return in[0].smooth("Acosh",
			func(x *Tensor) *Tensor { return x.log1pOrLog2x(x.Sub(literal(1)).Add(root(x))) },
			func(x *Tensor) *Tensor { return root(x).Reciprocal() })
	})
}

// Atanh returns the inverse hyperbolic tangent of t, which is infinite at ±1 and NaN beyond.
func (t *Tensor) Atanh() *Tensor {
	return t.activation("Atanh", func(in []*Tensor, _ []int) *Tensor {
		return in[0].smooth("Atanh", func(x *Tensor) *Tensor {
			a := x.Abs()
			return a.Div(a.Mul(literal(-0.5)).Add(literal(0.5))).Log1p().Mul(literal(0.5)).oddly(x)
		}, func(x *Tensor) *Tensor { return x.oneMinusSquare().Reciprocal() })
	})
}
