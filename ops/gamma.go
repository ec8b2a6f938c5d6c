package ops

import "math"

// The functions here move an argument by the recurrence Γ(x+1) = xΓ(x) to where a polynomial or Stirling's series is
// accurate, and reflect a negative one by Γ(x)Γ(1-x) = π / sin(πx).

// stirlingFrom returns the argument from which Stirling's series is used in a compute type.
func stirlingFrom(dtype DType) int {
	if dtype == F64 {
		return 10
	}
	return 5
}

// stirling returns the sum of weight(2k)·B₂ₖ / t²ᵏ⁻² over k from 1, where B are the Bernoulli numbers.
func (t *Tensor) stirling(weight func(n literal) literal) *Tensor {
	bernoulli := []literal{1. / 6, -1. / 30, 1. / 42, -1. / 30, 5. / 66, -691. / 2730, 7. / 6, -3617. / 510, 43867. / 798}
	terms := make([]literal, stirlingFrom(t.dtype)-1)
	for k := range terms {
		terms[len(terms)-1-k] = bernoulli[k] * weight(literal(2*k+2))
	}
	return t.Reciprocal().Square().horner(terms)
}

// halfTurns returns the angle within ±π/2 that differs from π·t by a multiple of π.
func (t *Tensor) halfTurns() *Tensor { return t.Sub(t.Round()).Mul(literal(math.Pi)) }

// Lgamma returns log|Γ(t)|, which is +Inf at 0 and the negative whole numbers.
func (t *Tensor) Lgamma() *Tensor {
	return t.activation("Lgamma", func(in []*Tensor, _ []int) *Tensor {
		return in[0].smooth("Lgamma", func(x *Tensor) *Tensor {
			reflected := x.Le(literal(-0.5))
			direct := x.negatedIf(reflected).directLgamma()
			mirror := x.Mul(x.halfTurns().Sin()).Abs().Mul(literal(1 / math.Pi)).Log().Add(direct).Neg()
			pole := x.Eq(x.Round()).And(reflected).Or(x.IsInf())
			return Where(pole, literal(math.Inf(1)), Where(reflected, mirror, direct))
		}, (*Tensor).Digamma)
	})
}

// directLgamma is Lgamma for t > -1/2.
func (t *Tensor) directLgamma() *Tensor {
	from, whole := stirlingFrom(t.dtype), t.Round()
	u := t.Sub(whole)
	// Γ(t) is Γ(2+u) times the factors between the two, or divided by them if t is the lesser.
	below := whole.Lt(literal(2))
	factors := Where(whole.Lt(literal(1)), u.Mul(u.Add(literal(1))).Abs(), Where(below, t, literal(1)))
	for k := 2; k < from; k++ {
		factors = Where(whole.Gt(literal(k)), factors.Mul(u.Add(literal(k))), factors)
	}
	large := t.Ge(literal(from))
	log := Where(large, t, factors).Log()
	series := t.stirling(func(n literal) literal { return 1 / (n * (n - 1)) }).Div(t).Add(literal(math.Log(2*math.Pi)/2 - 0.5))
	return Where(large, t.Sub(literal(0.5)).Mul(log.Sub(literal(1))).Add(series), u.Mul(lgammaFit.at(u)).Add(log.negatedIf(below)))
}

// Digamma returns the derivative of [Tensor.Lgamma]. It is ∓Inf at ±0, and NaN at the negative whole numbers.
func (t *Tensor) Digamma() *Tensor {
	return t.activation("Digamma", func(in []*Tensor, _ []int) *Tensor {
		return in[0].smooth("Digamma", func(x *Tensor) *Tensor {
			reflected := x.Lt(literal(0))
			z, steps := Where(reflected, x.RSub(literal(1)), x).raisedForStirling((*Tensor).Reciprocal)
			inverse := z.Reciprocal()
			series := z.stirling(func(n literal) literal { return 1 / n }).Mul(inverse).Add(literal(0.5)).Mul(inverse)
			direct, angle := z.Log().Sub(series).Sub(steps), x.halfTurns()
			mirror := direct.Sub(angle.Cos().Div(angle.Sin()).Mul(literal(math.Pi)))
			return Where(reflected, Where(angle.Eq(literal(0)), literal(math.NaN()), mirror), direct)
		}, (*Tensor).trigamma)
	})
}

// trigamma is the derivative of Digamma. Its own is that of its steps, so the branch that is not taken stays finite.
func (t *Tensor) trigamma() *Tensor {
	reflected := t.Lt(literal(0))
	z, steps := Where(reflected, t.RSub(literal(1)), t).raisedForStirling(func(x *Tensor) *Tensor { return x.Reciprocal().Square() })
	inverse := z.Reciprocal()
	series := z.stirling(func(literal) literal { return 1 }).Mul(inverse).Add(literal(0.5)).Mul(inverse).Add(literal(1)).Mul(inverse)
	direct, sine := series.Add(steps), Where(reflected, t, literal(0.5)).halfTurns().Sin()
	return Where(reflected, t.dev.constant(t.dtype, math.Pi).Div(sine).Square().Sub(direct), direct)
}

// raisedForStirling returns t + n, where Stirling's series is accurate, and the sum of term(t + k) over k < n.
func (t *Tensor) raisedForStirling(term func(*Tensor) *Tensor) (z, sum *Tensor) {
	n := stirlingFrom(t.dtype)
	for k := n - 1; k > 0; k-- {
		sum = accumulate(sum, term(t.Add(literal(k))))
	}
	return t.Add(literal(n)), sum.Add(term(t))
}
