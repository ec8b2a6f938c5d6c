package ops

import "math"

// Tan returns the tangent of t, in radians.
func (t *Tensor) Tan() *Tensor {
	return t.activation("Tan", func(in []*Tensor, _ []int) *Tensor {
		return in[0].smooth("Tan",
			func(x *Tensor) *Tensor { return x.Sin().Div(x.Cos()) },
			func(x *Tensor) *Tensor { return x.Cos().Square().Reciprocal() })
	})
}

// Asin returns the arcsine of t, which is NaN outside [-1, 1].
func (t *Tensor) Asin() *Tensor {
	return t.activation("Asin", func(in []*Tensor, _ []int) *Tensor {
		return in[0].smooth("Asin", func(x *Tensor) *Tensor {
			angle, central := x.reducedAsin()
			return Where(central, angle, angle.Mul(literal(-2)).Add(literal(math.Pi/2)).negatedIf(x.Lt(literal(0))))
		}, func(x *Tensor) *Tensor { return x.oneMinusSquare().Rsqrt() })
	})
}

// Acos returns the arccosine of t, which is NaN outside [-1, 1].
func (t *Tensor) Acos() *Tensor {
	return t.activation("Acos", func(in []*Tensor, _ []int) *Tensor {
		return in[0].smooth("Acos", func(x *Tensor) *Tensor {
			angle, central := x.reducedAsin()
			twice := angle.Add(angle)
			return Where(central, angle.RSub(literal(math.Pi/2)), Where(x.Lt(literal(0)), twice.RSub(literal(math.Pi)), twice))
		}, func(x *Tensor) *Tensor { return x.oneMinusSquare().Rsqrt().Neg() })
	})
}

// reducedAsin returns asin(t) where |t| ≤ 1/2, which is central, and acos(|t|)/2 elsewhere.
func (t *Tensor) reducedAsin() (angle, central *Tensor) {
	central = t.Abs().Le(literal(0.5))
	square := Where(central, t.Square(), t.Abs().Mul(literal(-0.5)).Add(literal(0.5)))
	return Where(central, t, square.Sqrt()).Mul(asinFit.at(square)), central
}

// oneMinusSquare returns 1 - t², with all its digits near ±1.
func (t *Tensor) oneMinusSquare() *Tensor { return t.RSub(literal(1)).Mul(t.Add(literal(1))) }

func (t *Tensor) negatedIf(cond *Tensor) *Tensor { return Where(cond, t.Neg(), t) }

// Atan returns the arctangent of t.
func (t *Tensor) Atan() *Tensor {
	return t.activation("Atan", func(in []*Tensor, _ []int) *Tensor {
		return in[0].smooth("Atan", func(x *Tensor) *Tensor {
			steep := x.Abs().Gt(literal(1))
			angle := Where(steep, x.Reciprocal(), x).shallowAtan()
			return Where(steep, x.Clamp(literal(-1), literal(1)).Mul(literal(math.Pi/2)).Sub(angle), angle)
		}, func(x *Tensor) *Tensor { return x.Square().Add(literal(1)).Reciprocal() })
	})
}

// shallowAtan is Atan for |t| ≤ 1.
func (t *Tensor) shallowAtan() *Tensor { return t.Mul(atanFit.at(t.Square())) }

// pairwise calls the formula of a function of two floats, which it is given in the compute type.
func (t *Tensor) pairwise(name string, other Operand, f formula) *Tensor {
	a, b := t.widePair(name, floats, other)
	return call(name, f, a.dtype, broadcastAll(name, a, b), nil, a, b).Cast(t.dtype)
}

// Atan2 returns the angle, in [-π, π], of the point with ordinate t and abscissa x. Its gradient at the origin is 0.
func (t *Tensor) Atan2(x Operand) *Tensor {
	return t.pairwise("Atan2", x, func(in []*Tensor, _ []int) *Tensor {
		y, x := in[0], in[1]
		least, most := y.Abs().Minimum(x.Abs()), y.Abs().Maximum(x.Abs())
		// The quotient is NaN for two zeros, which stand for a slope of 0, and for two infinities, which stand for 1.
		angle := Where(least.Eq(most), least.Gt(literal(0)).Cast(x.dtype), least.Div(most)).shallowAtan()
		angle = Where(y.Abs().Gt(x.Abs()), angle.RSub(literal(math.Pi/2)), angle)
		angle = Where(x.signBit(), angle.RSub(literal(math.Pi)), angle)
		return angle.negatedIf(y.signBit()).withRule("Atan2", func(c chain) *Tensor {
			radius := c.in[0].Hypot(c.in[1])
			slope := c.in[1-c.i].divUnlessZero(radius).divUnlessZero(radius)
			if c.i == 1 {
				slope = slope.Neg()
			}
			return c.g.Mul(slope)
		}, y, x)
	})
}

// divUnlessZero returns t / u, or t where u is 0.
func (t *Tensor) divUnlessZero(u *Tensor) *Tensor {
	return t.Div(Where(u.Eq(literal(0)), literal(1), u))
}

// Hypot returns √(t² + other²), without overflow or underflow on the way. Its gradient at the origin is 0.
func (t *Tensor) Hypot(other Operand) *Tensor {
	return t.pairwise("Hypot", other, func(in []*Tensor, _ []int) *Tensor {
		a, b := in[0].Abs(), in[1].Abs()
		edge, shift := literal(0x1p50), literal(0x1p90) // Powers of two scale without rounding.
		if a.dtype == F64 {
			edge, shift = 0x1p450, 0x1p600
		}
		most := a.Maximum(b)
		unit := Where(most.Gt(edge), 1/shift, Where(most.Lt(1/edge), shift, a.dev.constant(a.dtype, 1)))
		length := a.Mul(unit).Square().Add(b.Mul(unit).Square()).Sqrt().Div(unit)
		inf := literal(math.Inf(1))
		return Where(a.Eq(inf).Or(b.Eq(inf)), inf, length).withRule("Hypot", func(c chain) *Tensor {
			return c.g.Mul(c.x().divUnlessZero(c.y))
		}, in...)
	})
}
