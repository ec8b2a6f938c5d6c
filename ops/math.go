package ops

import (
	"math"
	"math/bits"

	"github.com/weft-ml/weft/backend"
)

// Abs returns |t|. Its gradient at 0 is 0.
func (t *Tensor) Abs() *Tensor {
	return t.unary("Abs", backend.Abs, numbers, func(c chain) *Tensor { return c.g.Mul(c.x().Sign()) })
}

// Sign returns -1 where t is negative, 1 where it is positive, and 0 elsewhere, even for NaN.
func (t *Tensor) Sign() *Tensor {
	numbers.check("Sign", t)
	return t.Gt(literal(0)).Cast(t.dtype).Sub(t.Lt(literal(0)).Cast(t.dtype))
}

// Floor rounds t down.
func (t *Tensor) Floor() *Tensor { return t.rounded("Floor", backend.Floor) }

// Ceil rounds t up.
func (t *Tensor) Ceil() *Tensor { return t.rounded("Ceil", backend.Ceil) }

// Round rounds t to the nearest whole number, and halves to the even one.
func (t *Tensor) Round() *Tensor { return t.rounded("Round", backend.Round) }

// Trunc rounds t towards zero.
func (t *Tensor) Trunc() *Tensor { return t.rounded("Trunc", backend.Trunc) }

func (t *Tensor) rounded(name string, op backend.Op) *Tensor {
	if t.dtype.IsInt() {
		return t
	}
	return t.unary(name, op, numbers, nil)
}

// Square returns t².
func (t *Tensor) Square() *Tensor {
	numbers.check("Square", t)
	return mapped("Square", backend.Mul, t.dtype, func(c chain) *Tensor {
		if c.i == 1 {
			return nil
		}
		return c.g.Mul(c.x()).Mul(literal(2))
	}, t, t)
}

// Sqrt returns √t.
func (t *Tensor) Sqrt() *Tensor {
	return t.unary("Sqrt", backend.Sqrt, floats, func(c chain) *Tensor { return c.g.Div(c.y.Mul(literal(2))) })
}

// Rsqrt returns 1/√t.
func (t *Tensor) Rsqrt() *Tensor {
	return t.unary("Rsqrt", backend.Rsqrt, floats, widely(func(g, _, y *Tensor) *Tensor {
		return g.Mul(literal(-0.5)).Mul(y.Square().Mul(y))
	}))
}

// Exp returns eᵗ.
func (t *Tensor) Exp() *Tensor {
	return t.unary("Exp", backend.Exp, floats, func(c chain) *Tensor { return c.g.Mul(c.y) })
}

// Expm1 returns eᵗ - 1, accurately even near 0.
func (t *Tensor) Expm1() *Tensor {
	return t.unary("Expm1", backend.Expm1, floats, widely(func(g, x, _ *Tensor) *Tensor { return g.Mul(x.Exp()) }))
}

// Log returns the natural logarithm of t.
func (t *Tensor) Log() *Tensor {
	return t.unary("Log", backend.Log, floats, func(c chain) *Tensor { return c.g.Div(c.x()) })
}

// Log1p returns the natural logarithm of 1 + t, accurately even near 0.
func (t *Tensor) Log1p() *Tensor {
	return t.unary("Log1p", backend.Log1p, floats, widely(func(g, x, _ *Tensor) *Tensor { return g.Div(x.Add(literal(1))) }))
}

// Sin returns the sine of t, in radians.
func (t *Tensor) Sin() *Tensor {
	return t.unary("Sin", backend.Sin, floats, widely(func(g, x, _ *Tensor) *Tensor { return g.Mul(x.Cos()) }))
}

// Cos returns the cosine of t, in radians.
func (t *Tensor) Cos() *Tensor {
	return t.unary("Cos", backend.Cos, floats, widely(func(g, x, _ *Tensor) *Tensor { return g.Mul(x.Sin()).Neg() }))
}

// Tanh returns the hyperbolic tangent of t.
func (t *Tensor) Tanh() *Tensor {
	return t.unary("Tanh", backend.Tanh, floats, widely(func(g, _, y *Tensor) *Tensor {
		return g.Mul(y.Square().RSub(literal(1)))
	}))
}

// Erf returns the error function of t.
func (t *Tensor) Erf() *Tensor {
	return t.unary("Erf", backend.Erf, floats, widely(func(g, x, _ *Tensor) *Tensor {
		return g.Mul(x.Square().Neg().Exp().Mul(literal(2 / math.SqrtPi)))
	}))
}

// Pow returns t to the power other. For integers, a negative power of anything but 1 and -1 is 0.
// The ints 2 and 3 as powers are multiplications, which are much faster than the general case.
func (t *Tensor) Pow(other Operand) *Tensor {
	base, power := t.widePair("Pow", numbers, other)
	switch {
	case other == 2:
		return t.Square()
	case other == 3:
		return base.Square().Mul(base).Cast(t.dtype)
	case t.dtype.IsInt():
		return intPow(base, power).Cast(t.dtype)
	}
	return mapped("Pow", backend.Pow, base.dtype, func(c chain) *Tensor {
		x, p := c.in[0], c.in[1]
		// Where the plain formula would be 0·Inf, a harmless base stands in.
		if c.i == 0 {
			flat := p.Eq(literal(0)).And(x.Eq(literal(0)).Or(x.IsNaN()))
			return c.g.Mul(p.Mul(Where(flat, literal(1), x).Pow(p.Sub(literal(1)))))
		}
		flat := x.Eq(literal(0)).And(p.Ge(literal(0)))
		return c.g.Mul(c.y.Mul(Where(flat, literal(1), x).Log()))
	}, base, power).Cast(t.dtype)
}

// intPow squares and multiplies, once for each bit that the power may have.
func intPow(base, power *Tensor) *Tensor {
	width := 8 * power.dtype.Size()
	if b := power.bounds(); b.Known {
		width = bits.Len32(uint32(max(b.Hi, 1)))
	}
	out, square := base.dev.constant(base.dtype, 1), base
	for bit := range width {
		out = Where(power.Shr(literal(bit)).And(literal(1)).Cast(Bool), out.Mul(square), out)
		square = square.Square()
	}
	return out.except(power.Lt(literal(0)).And(base.Abs().Ne(literal(1))))
}
