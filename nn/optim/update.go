package optim

import (
	"math"

	"github.com/weft-ml/weft/internal/training/master"
	"github.com/weft-ml/weft/ops"
)

// An update is the part of a step that concerns one parameter. A rule reads g and calls change.
type update struct {
	step *step
	*parameter
	count    int      // of this update among the parameter's, from 1; unknown if the loss is scaled
	now      moment   // unknown unless possible is nil
	possible []moment // see [window]

	counted *ops.Tensor   // count as an I64, if the loss is scaled
	g       *ops.Tensor   // the gradient
	terms   []*ops.Tensor // see change
	rows    *ops.Tensor   // the indices of those that it concerns, or nil for all

	// The parameter before nearly always had the same scalars, and finding those here is quicker than hashing.
	recent [8]scalar
	misses int
}

// change sets what is subtracted from the weight: one tensor, or the inputs of [adamDelta], which then needs no node of its own.
func (u *update) change(terms ...*ops.Tensor) { u.terms = append(u.terms[:0], terms...) }

func (u *update) run(p *parameter, g *ops.Tensor) {
	s := u.step
	switch {
	case s.uncertain(p.settings):
		u.possible = s.possibleMoments(p.settings)
	case u.parameter == nil || u.settings != p.settings:
		u.now, u.possible = p.momentAt(s.rate, s.steps), nil
	}
	u.parameter, u.count, u.g = p, s.next.counts[p.index], g
	if s.scaler != nil {
		u.counted = u.set(stepSlot, u.get(stepSlot).Add(1))
	}
	u.narrow()
	old := u.part(master.Read(p.Var))
	if p.l1 != 0 {
		u.g = u.g.Add(old.Sign().Mul(u.number("l1", p.l1)))
	}
	if p.l2 != 0 {
		u.g = u.g.Add(old.Mul(u.number("l2", p.l2)))
	}
	if s.rule.update(u); s.rule.sums(p.settings) {
		u.change(s.agreed(change(u.terms)))
	}
	if p.clipUpdate > 0 {
		u.change(change(u.terms).Clamp(u.number("least update", -p.clipUpdate), u.number("greatest update", p.clipUpdate)))
	}
	f, in := descended, append(make([]*ops.Tensor, 0, 8), old)
	if p.decay != 0 {
		f, in = decayed, append(in, u.scheduled("decay", func(m moment) float64 { return 1 - m.rate*p.decay }))
	}
	w := apply(f, append(in, u.terms...)...)
	if p.lookahead > 0 {
		w = u.lookAhead(old, w)
	}
	if p.clamp != nil {
		w = w.Clamp(u.number("least weight", p.clamp[0]), u.number("greatest weight", p.clamp[1]))
	}
	if s.finite != nil {
		w = ops.Where(s.finite, w, old)
	}
	s.assignments = master.Write(s.assignments, p.Var, u.whole(p.Var, w))
}

// lookAhead moves the slow weights toward the fast ones every so many steps, and restarts the fast
// ones from there.
func (u *update) lookAhead(old, fast *ops.Tensor) *ops.Tensor {
	first := u.shared("first", func() *ops.Tensor { return u.t().Eq(1) })
	slow := ops.Where(first, old, u.get(slowSlot))
	due := u.shared("due", func() *ops.Tensor { return u.t().Remainder(u.lookahead).Eq(0) })
	moved := blend(slow, fast, u.number("lookahead", u.lookaheadPull))
	u.set(slowSlot, ops.Where(due, moved, slow))
	return ops.Where(due, moved, fast)
}

func (u *update) get(slot string) *ops.Tensor { return u.part(u.state[slot].Tensor()) }

func (u *update) set(slot string, value *ops.Tensor) *ops.Tensor {
	v := u.state[slot]
	u.step.store(v, u.step.unlessSkipped(v, u.whole(v, value)))
	return value
}

// average moves a running average toward x, keeping the fraction beta, and returns its new value.
func (u *update) average(slot string, x *ops.Tensor, beta float64) *ops.Tensor {
	return u.set(slot, blend(u.get(slot), x, u.number(slot, 1-beta)))
}

// averageSquare is average for the square of x.
func (u *update) averageSquare(slot string, x *ops.Tensor, beta float64) *ops.Tensor {
	return u.set(slot, apply(blendedSquare, u.get(slot), x, u.number(slot, 1-beta)))
}

// toward returns a slot's average moved toward x, keeping the fraction of it that is the momentum.
func (u *update) toward(slot string, x *ops.Tensor) *ops.Tensor {
	return blend(u.get(slot), x, u.pull())
}

func (u *update) pull() *ops.Tensor {
	return u.scheduled("1 - momentum", func(m moment) float64 { return 1 - m.momentum })
}

func (u *update) learningRate() *ops.Tensor {
	return u.scheduled("rate", func(m moment) float64 { return m.rate })
}

func (u *update) inertia() *ops.Tensor {
	return u.scheduled("momentum", func(m moment) float64 { return m.momentum })
}

// scheduled is number for a function of the rate and the momentum.
func (u *update) scheduled(purpose string, f func(moment) float64) *ops.Tensor {
	if u.possible == nil {
		return u.number(purpose, f(u.now))
	}
	return u.cached(scalarKey{purpose, u.settings, 0, u.dtype}, func() *ops.Tensor { return u.step.actual(u.possible, u.dtype, f) })
}

// number returns x, which depends on nothing but the parameter's settings and the step, as a scalar
// that parameters share.
func (u *update) number(purpose string, x float64) *ops.Tensor {
	return u.cached(scalarKey{purpose, u.settings, 0, u.dtype}, func() *ops.Tensor { return ops.Full(u.step.dev, u.dtype, x) })
}

// shared is number for a scalar that also depends on the parameter's count.
func (u *update) shared(purpose string, compute func() *ops.Tensor) *ops.Tensor {
	if u.counted != nil {
		return compute()
	}
	return u.cached(scalarKey{purpose, u.settings, u.count, u.dtype}, compute)
}

func (u *update) cached(key scalarKey, compute func() *ops.Tensor) *ops.Tensor {
	for i := range u.recent {
		if s := &u.recent[i]; s.scalarKey == key {
			return s.value
		}
	}
	t := u.step.scalars[key]
	if t == nil {
		t = compute()
		u.step.scalars[key] = t
	}
	u.recent[u.misses%len(u.recent)], u.misses = scalar{key, t}, u.misses+1
	return t
}

// t returns the count of this update, as an I64.
func (u *update) t() *ops.Tensor {
	if u.counted != nil {
		return u.counted
	}
	return u.shared("t", func() *ops.Tensor { return ops.Full(u.step.dev, ops.I64, u.count) })
}

// unbiased returns x / (1 - betaᵗ), which corrects an average that started from zero.
func (u *update) unbiased(purpose string, x, beta float64) *ops.Tensor {
	if u.biased || beta == 0 {
		return u.number(purpose, x)
	}
	return u.shared(purpose, func() *ops.Tensor {
		if u.counted == nil {
			return ops.Full(u.step.dev, u.dtype, x/(1-math.Pow(beta, float64(u.count))))
		}
		return u.number(purpose, -x).Div(u.counted.Cast(u.dtype).Mul(math.Log(beta)).Expm1())
	})
}

// unbiasedRate is unbiased for the rate and the momentum.
func (u *update) unbiasedRate() *ops.Tensor {
	switch {
	case u.possible == nil:
		return u.unbiased("first moment", u.now.rate, u.now.momentum)
	case u.biased:
		return u.learningRate()
	}
	logBeta := u.scheduled("log momentum", func(m moment) float64 { return math.Log(m.momentum) })
	return u.learningRate().Div(u.counted.Cast(u.dtype).Mul(logBeta).Expm1().Neg())
}
