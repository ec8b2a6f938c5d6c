package ops

import "math"

// epsilon returns the distance from 1 to the next number of a compute type.
func epsilon(dtype DType) literal {
	if dtype == F64 {
		return 0x1p-52
	}
	return 0x1p-23
}

// Log2 returns the logarithm of t to base 2. That of a power of two, denormals aside, is a whole number.
func (t *Tensor) Log2() *Tensor {
	return t.activation("Log2", func(in []*Tensor, _ []int) *Tensor {
		return in[0].smooth("Log2", func(x *Tensor) *Tensor {
			log, eps := x.Log().Mul(literal(math.Log2E)), epsilon(x.dtype)
			power := x.Mul(1 + eps).Sub(x).Mul(1 / eps).Eq(x) // Only for a power of two is x·ε a whole unit in the last place.
			return Where(power, log.Round(), log)
		}, func(x *Tensor) *Tensor { return x.dev.constant(x.dtype, math.Log2E).Div(x) })
	})
}

// Log10 returns the logarithm of t to base 10. That of a power of ten is a whole number.
func (t *Tensor) Log10() *Tensor {
	return t.activation("Log10", func(in []*Tensor, _ []int) *Tensor {
		return in[0].smooth("Log10", func(x *Tensor) *Tensor {
			log := x.Log().Mul(literal(math.Log10E))
			whole := log.Round()
			return Where(log.Sub(whole).Abs().Lt(log.Abs().Mul(1.5*epsilon(x.dtype))), whole, log)
		}, func(x *Tensor) *Tensor { return x.dev.constant(x.dtype, math.Log10E).Div(x) })
	})
}

// Exp2 returns 2ᵗ.
func (t *Tensor) Exp2() *Tensor {
	return t.activation("Exp2", func(in []*Tensor, _ []int) *Tensor {
		return in[0].smooth("Exp2", func(x *Tensor) *Tensor {
			return x.dev.constant(x.dtype, 2).Pow(x)
		}, func(x *Tensor) *Tensor { return x.Exp2().Mul(literal(math.Ln2)) })
	})
}

// minus returns t - u, which is 0 for equal infinities too.
func (t *Tensor) minus(u *Tensor) *Tensor { return t.Sub(u).except(t.Eq(u)) }

// LogAddExp returns log(exp(t) + exp(other)), without overflow. Where both are -Inf, their gradient is 0.
func (t *Tensor) LogAddExp(other Operand) *Tensor {
	return t.pairwise("LogAddExp", other, func(in []*Tensor, _ []int) *Tensor {
		a, b := in[0], in[1]
		return a.Maximum(b).Add(a.minus(b).Abs().Neg().Exp().Log1p()).withRule("LogAddExp", func(c chain) *Tensor {
			share := c.x().belowPeak(c.in[1-c.i]).Sigmoid()
			return c.g.Mul(share).except(c.x().Eq(literal(math.Inf(-1))))
		}, a, b)
	})
}

// XLogY returns t·log(y), which is 0 where t is 0 unless y is NaN. Where both are 0, so are their gradients.
func (t *Tensor) XLogY(y Operand) *Tensor {
	return t.pairwise("XLogY", y, func(in []*Tensor, _ []int) *Tensor {
		x, y := in[0], in[1]
		return x.Mul(y.Log()).except(x.Eq(literal(0)).And(y.Eq(y))).withRule("XLogY", func(c chain) *Tensor {
			x, y := c.in[0], c.in[1]
			y = Where(x.Eq(literal(0)).And(y.Le(literal(0))), literal(1), y)
			if c.i == 0 {
				return c.g.XLogY(y)
			}
			return c.g.Mul(x.Div(y))
		}, x, y)
	})
}

// Logit returns log(t / (1-t)), the inverse of [Tensor.Sigmoid], of t clamped to [eps, 1-eps]. An eps of 0 stands
// for PyTorch's None: nothing is clamped, and the result is NaN outside [0, 1].
func (t *Tensor) Logit(eps float64) *Tensor {
	if floats.check("Logit", t); !(0 <= eps && eps <= 0.5) {
		panic(mistake("Logit", t).because("eps is %v, but must be from 0 to 0.5", eps))
	}
	p := t.wide()
	if eps > 0 {
		p = p.Clamp(eps, 1-eps)
	}
	return p.activation("Logit", func(in []*Tensor, _ []int) *Tensor {
		return in[0].smooth("Logit", func(p *Tensor) *Tensor {
			// The odds of the likelier side, less 1, keep their digits around a half. They overflow for a
			// denormal, which is therefore scaled up.
			rest, lead := p.Minimum(p.RSub(literal(1))), p.Add(p).Sub(literal(1))
			tiny := rest.Lt(literal(0x1p-120))
			size := lead.Abs().Div(Where(tiny, rest.Abs().Mul(literal(0x1p60)), rest)).Log1p()
			size = Where(rest.Lt(literal(0)), literal(math.NaN()), Where(tiny, size.Add(literal(60*math.Ln2)), size))
			return size.negatedIf(lead.Lt(literal(0)))
		}, func(p *Tensor) *Tensor {
			variance := p.Mul(p.RSub(literal(1)))
			return Where(variance.Lt(literal(0)), literal(math.NaN()), variance.Reciprocal())
		})
	}).Cast(t.dtype)
}
