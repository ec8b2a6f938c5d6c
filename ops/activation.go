package ops

import (
	"math"

	"github.com/weft-ml/weft/backend"
)

// A gradient here is written in terms of either the result or the input, whichever a network keeps
// anyway, so that the backward pass needs no array of its own.

// smooth returns f(t), computed in the compute type, whose derivative is slope(t).
func (t *Tensor) smooth(name string, f, slope func(x *Tensor) *Tensor) *Tensor {
	floats.check(name, t)
	return f(t.wide()).Cast(t.dtype).withRule(name, func(c chain) *Tensor {
		return c.g.wide().Mul(slope(c.x().wide())).Cast(c.g.dtype)
	}, t)
}

// activation calls the formula of a function of one float.
func (t *Tensor) activation(name string, f formula) *Tensor {
	floats.check(name, t)
	return call(name, f, t.dtype, t.shape, nil, t)
}

// ReLU returns max(t, 0). Its gradient at 0 is 0.
func (t *Tensor) ReLU() *Tensor {
	return t.binary("ReLU", backend.Max, numbers, literal(0), func(c chain) *Tensor {
		return c.g.except(c.y.Le(literal(0)))
	})
}

// LeakyReLU returns t where it is positive, and slope·t elsewhere. PyTorch's usual slope is 0.01.
func (t *Tensor) LeakyReLU(slope float64) *Tensor {
	floats.check("LeakyReLU", t)
	leak := func(x, v *Tensor) *Tensor { return Where(x.Gt(literal(0)), v, v.Mul(slope)) }
	return leak(t, t).withRule("LeakyReLU", func(c chain) *Tensor {
		if slope >= 0 { // The result is then positive just where the input is.
			return leak(c.y, c.g)
		}
		return leak(c.x(), c.g)
	}, t)
}

// ClippedReLU returns t limited to [0, ceiling]. Its gradient at both ends is 0, as for PyTorch's
// hardtanh and relu6.
func (t *Tensor) ClippedReLU(ceiling float64) *Tensor { return t.clipped("ClippedReLU", ceiling) }

func (t *Tensor) clipped(name string, ceiling float64) *Tensor {
	numbers.check(name, t)
	if !(ceiling >= 0) {
		panic(mistake(name, t).because("the ceiling %v is not at least 0", ceiling))
	}
	top := t.dev.element(name, t.dtype, ceiling)
	return t.ReLU().Minimum(top).withRule(name, func(c chain) *Tensor {
		return c.g.except(c.y.Le(literal(0)).Or(c.y.Ge(top)))
	}, t)
}

// SquaredReLU returns max(t, 0)².
func (t *Tensor) SquaredReLU() *Tensor {
	numbers.check("SquaredReLU", t)
	return t.ReLU().Square()
}

// SquaredClippedReLU returns the square of [Tensor.ClippedReLU].
func (t *Tensor) SquaredClippedReLU(ceiling float64) *Tensor {
	return t.clipped("SquaredClippedReLU", ceiling).Square()
}

// ELU returns t where it is positive, and alpha·(eᵗ - 1) elsewhere.
func (t *Tensor) ELU(alpha float64) *Tensor {
	return t.smooth("ELU", func(x *Tensor) *Tensor {
		return Where(x.Le(literal(0)), x.Expm1().Mul(alpha), x)
	}, func(x *Tensor) *Tensor {
		below := x.Le(literal(0))
		return Where(below, x.only(below).Exp().Mul(alpha), literal(1))
	})
}

// Sigmoid returns 1 / (1 + e⁻ᵗ).
func (t *Tensor) Sigmoid() *Tensor {
	return t.unary("Sigmoid", backend.Sigmoid, floats, widely(func(g, _, y *Tensor) *Tensor {
		return g.Mul(y.Mul(y.RSub(literal(1))))
	}))
}

// Softplus returns log(1 + eᵗ), without overflow.
func (t *Tensor) Softplus() *Tensor {
	return t.smooth("Softplus", func(x *Tensor) *Tensor {
		return x.ReLU().Add(x.Abs().Neg().Exp().Log1p())
	}, (*Tensor).Sigmoid)
}

// SoftplusBeta returns log(1 + exp(beta·t)) / beta, which nears [Tensor.ReLU] as beta grows.
func (t *Tensor) SoftplusBeta(beta float64) *Tensor {
	if beta == 0 || math.IsNaN(beta) || math.IsInf(beta, 0) {
		panic(mistake("SoftplusBeta", t).because("beta is %v, but must be finite and not 0", beta))
	}
	return t.smooth("SoftplusBeta", func(x *Tensor) *Tensor {
		scaled := x.Mul(beta) // It may overflow where the result does not.
		return x.except(scaled.Lt(literal(0))).Add(scaled.Abs().Neg().Exp().Log1p().Div(beta))
	}, func(x *Tensor) *Tensor { return x.Mul(beta).Sigmoid() })
}

// LogSigmoid returns the logarithm of [Tensor.Sigmoid], without underflow.
func (t *Tensor) LogSigmoid() *Tensor {
	floats.check("LogSigmoid", t)
	return t.Neg().Softplus().Neg()
}

// SiLU returns t·sigmoid(t), which is also called swish.
func (t *Tensor) SiLU() *Tensor {
	return t.activation("SiLU", func(in []*Tensor, _ []int) *Tensor {
		return in[0].smooth("SiLU", func(x *Tensor) *Tensor { return x.Mul(x.Sigmoid()) }, func(x *Tensor) *Tensor {
			return gateSlope(x.Sigmoid(), x)
		})
	})
}

// gateSlope is the derivative of x·sigmoid(u), given that sigmoid and x·du/dx.
func gateSlope(gate, xdu *Tensor) *Tensor {
	return gate.Add(gate.Mul(gate.RSub(literal(1))).Mul(xdu))
}

// GELU returns t·Φ(t), where Φ is the distribution function of the standard normal.
func (t *Tensor) GELU() *Tensor {
	return t.activation("GELU", func(in []*Tensor, _ []int) *Tensor {
		return in[0].smooth("GELU", func(x *Tensor) *Tensor { return x.Mul(normalCDF(x)) }, func(x *Tensor) *Tensor {
			density := x.Square().Mul(literal(-0.5)).Exp().Mul(literal(1 / (math.Sqrt2 * math.SqrtPi)))
			return normalCDF(x).Add(x.Mul(density))
		})
	})
}

func normalCDF(x *Tensor) *Tensor {
	return x.Mul(literal(1 / math.Sqrt2)).Erf().Mul(literal(0.5)).Add(literal(0.5))
}

// GELUTanh returns GPT-2's approximation of [Tensor.GELU], t/2·(1 + tanh(√(2/π)·(t + 0.044715·t³))).
func (t *Tensor) GELUTanh() *Tensor {
	return t.activation("GELUTanh", func(in []*Tensor, _ []int) *Tensor {
		// (1 + tanh u)/2 is sigmoid(2u), which is cheaper and does not cancel where u is negative.
		const a, b = 2 * math.Sqrt2 / math.SqrtPi, 0.044715
		const flat = 1e30 // Long before this the gate is 0 or 1, and what it multiplies must not overflow.
		cubic := func(x *Tensor, b literal) *Tensor { return x.Mul(x.Square().Mul(a * b).Add(literal(a))) }
		return in[0].smooth("GELUTanh", func(x *Tensor) *Tensor { return x.Mul(cubic(x, b).Sigmoid()) }, func(x *Tensor) *Tensor {
			return gateSlope(cubic(x, b).Sigmoid(), cubic(x, 3*b).Clamp(literal(-flat), literal(flat)))
		})
	})
}

// Mish returns t·tanh(softplus(t)).
func (t *Tensor) Mish() *Tensor {
	return t.smooth("Mish", func(x *Tensor) *Tensor { return x.Mul(x.Softplus().Tanh()) }, func(x *Tensor) *Tensor {
		gate := x.Softplus().Tanh()
		return gate.Add(x.Mul(x.Sigmoid()).Mul(gate.Square().RSub(literal(1))))
	})
}

// Hardsigmoid returns t/6 + 1/2, limited to [0, 1]. Its gradient at both ends is 0.
func (t *Tensor) Hardsigmoid() *Tensor {
	return t.activation("Hardsigmoid", func(in []*Tensor, _ []int) *Tensor {
		return in[0].smooth("Hardsigmoid", hardGate, func(x *Tensor) *Tensor {
			return x.dev.constant(x.dtype, 1.0/6).only(x.Abs().Lt(literal(3)))
		})
	})
}

func hardGate(x *Tensor) *Tensor {
	return x.Clamp(literal(-3), literal(3)).Add(literal(3)).Mul(literal(1.0 / 6))
}

// Hardswish returns t·hardsigmoid(t). Its gradient is 0 at -3, and 1 at 3.
func (t *Tensor) Hardswish() *Tensor {
	return t.activation("Hardswish", func(in []*Tensor, _ []int) *Tensor {
		return in[0].smooth("Hardswish", func(x *Tensor) *Tensor { return x.Mul(hardGate(x)) }, func(x *Tensor) *Tensor {
			return Where(x.Ge(literal(3)), literal(1), x.Mul(literal(1.0/3)).Add(literal(0.5))).except(x.Le(literal(-3)))
		})
	})
}

// PReLU is [Tensor.LeakyReLU] with slopes that can be learned: one, or one for each channel of t [batch,
// channels, ...]. They may be F32 if t is F16 or BF16.
func (t *Tensor) PReLU(slopes Value) *Tensor {
	const op = "PReLU"
	floats.check(op, t)
	w := required(op, slopes)
	w, shape := t.parameter(op, "slopes", w, w.shape), []int{}
	if w.Numel() != 1 || len(w.shape) > 1 {
		if len(w.shape) != 1 || len(t.shape) < 2 || w.shape[0] != t.shape[1] {
			panic(mistake(op, t, w).because("there must be one slope, or one for each entry of axis 1"))
		}
		shape = line(len(t.shape)-1, 0, t.shape[1])
	}
	return call(op, func(in []*Tensor, _ []int) *Tensor {
		x := in[0].wide()
		return x.Mul(Where(x.Gt(literal(0)), literal(1), in[1].wide())).Cast(in[0].dtype)
	}, t.dtype, t.shape, nil, t, w.reshape(shape))
}
