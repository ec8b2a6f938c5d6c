package optim

import (
	"math"
	"slices"

	"github.com/weft-ml/weft/ops"
)

// slots lists the state of a rule, and a buffer if there is momentum.
func slots(names ...string) func(*settings) []string {
	return func(s *settings) []string {
		if s.hasMomentum() {
			return append([]string{"momentum_buffer"}, names...)
		}
		return slices.Clip(names)
	}
}

// coast adds x to the momentum buffer, and returns the direction to move in.
func (u *update) coast(x *ops.Tensor) *ops.Tensor {
	if !u.hasMomentum() {
		return x
	}
	momentum := u.inertia()
	buffer := u.set("momentum_buffer", u.get("momentum_buffer").Mul(momentum).Add(x))
	if u.nesterov {
		return x.Add(buffer.Mul(momentum))
	}
	return buffer
}

func (u *update) descend(direction *ops.Tensor) { u.change(direction.Mul(u.learningRate())) }

// limitGradient keeps a finite gradient to a size whose square is finite too, as an infinite average would stop the
// weight and then make it NaN. The rules that square a gradient divide by its size, so the step hardly changes.
func (u *update) limitGradient() { u.g = apply(limited, u.g, u.greatestGradient()) }

func (u *update) greatestGradient() *ops.Tensor {
	limit := 0x1p63
	if u.dtype == ops.F64 {
		limit = 0x1p511
	}
	return u.number("greatest gradient", limit)
}

// root returns √x + ε.
func (u *update) root(x *ops.Tensor) *ops.Tensor { return x.Sqrt().Add(u.number("epsilon", u.epsilon)) }

// NewSGD returns stochastic gradient descent. It also takes [Momentum] and [Nesterov].
func NewSGD(model any, rate float64, options ...Option) *Optimizer {
	sgd := func(u *update) { u.descend(u.coast(u.g)) }
	return newOptimizer(rule{"NewSGD", "Momentum MomentumSchedule Nesterov", slots(), sgd}, model, rate, settings{rests: withoutMomentum}, options)
}

const adamOptions = "Betas MomentumSchedule Epsilon WithoutBiasCorrection"

// NewAdam returns Adam. It also takes [Betas] (0.9 and 0.999), [Epsilon] (1e-8), [AMSGrad] and
// [WithoutBiasCorrection].
func NewAdam(model any, rate float64, options ...Option) *Optimizer {
	defaults := settings{momentum: 0.9, beta2: 0.999, epsilon: 1e-8}
	return newOptimizer(rule{"NewAdam", adamOptions + " AMSGrad", adamSlots, adam}, model, rate, defaults, options)
}

// NewAdamW is [NewAdam] with a [WeightDecay] that is decoupled from the gradient, and 0.01 unless set.
func NewAdamW(model any, rate float64, options ...Option) *Optimizer {
	defaults := settings{momentum: 0.9, beta2: 0.999, epsilon: 1e-8, decoupled: true, decay: 0.01}
	return newOptimizer(rule{"NewAdamW", adamOptions + " AMSGrad", adamSlots, adam}, model, rate, defaults, options)
}

func adamSlots(s *settings) []string {
	if s.amsgrad {
		return []string{"exp_avg", "exp_avg_sq", "max_exp_avg_sq"}
	}
	return []string{"exp_avg", "exp_avg_sq"}
}

// moments returns the averages of the gradient and of its square.
func (u *update) moments() (mean, square *ops.Tensor) {
	limit := u.greatestGradient()
	mean = u.set("exp_avg", apply(adamMean, u.get("exp_avg"), u.g, u.pull(), limit))
	return mean, u.set("exp_avg_sq", apply(adamSquare, u.get("exp_avg_sq"), u.g, u.number("exp_avg_sq", 1-u.beta2), limit))
}

func adam(u *update) {
	m, v := u.moments()
	if u.amsgrad {
		v = u.set("max_exp_avg_sq", v.Maximum(u.get("max_exp_avg_sq")))
	}
	u.change(m, v, u.unbiasedRate(), u.unbiased("second moment", 1, u.beta2), u.number("epsilon", u.epsilon))
}

// NewRAdam returns rectified Adam. It also takes [Betas] (0.9 and 0.999) and [Epsilon] (1e-8).
// With [Lookahead] it is Ranger.
func NewRAdam(model any, rate float64, options ...Option) *Optimizer {
	defaults := settings{momentum: 0.9, beta2: 0.999, epsilon: 1e-8}
	return newOptimizer(rule{"NewRAdam", "Betas MomentumSchedule Epsilon", adamSlots, radam}, model, rate, defaults, options)
}

func radam(u *update) {
	// This is zero while the variance is not yet tractable. It cancels too much for F32.
	rectifier := u.shared("rectifier", func() *ops.Tensor {
		t, limit := u.t().Cast(ops.F64), 2/(1-u.beta2)-1
		left := t.Mul(math.Log(u.beta2)).Exp()
		correction := left.Neg().Add(1)
		rho := t.Mul(left).Div(correction).Mul(-2).Add(limit)
		tractable := rho.Gt(5)
		rho, limit = rho.Maximum(5), max(limit, 5) // Where it is not, this keeps a NaN from ops.NaNCheck.
		square := rho.Sub(4).Mul(rho.Sub(2)).Div(rho).Mul(correction).Mul(limit / ((limit - 4) * (limit - 2)))
		return ops.Where(tractable, square.Sqrt(), 0).Cast(u.dtype)
	})
	m, v := u.moments()
	m = m.Mul(u.unbiasedRate())
	u.change(ops.Where(rectifier.Gt(u.number("zero", 0)), m.Mul(rectifier).Div(u.root(v)), m))
}

// NewRMSprop returns RMSprop. It also takes [Smoothing] (0.99), [Epsilon] (1e-8), [Momentum] and
// [Centered].
func NewRMSprop(model any, rate float64, options ...Option) *Optimizer {
	state := func(s *settings) []string {
		if s.centered {
			return slots("square_avg", "grad_avg")(s)
		}
		return slots("square_avg")(s)
	}
	r := rule{"NewRMSprop", "Smoothing Epsilon Momentum MomentumSchedule Centered", state, func(u *update) {
		u.limitGradient()
		v := u.averageSquare("square_avg", u.g, u.beta2)
		if u.centered {
			mean := u.average("grad_avg", u.g, u.beta2)
			v = v.Sub(mean.Mul(mean)).Maximum(u.number("zero", 0)) // Rounding can take it below.
		}
		u.descend(u.coast(u.g.Div(u.root(v))))
	}}
	return newOptimizer(r, model, rate, settings{beta2: 0.99, epsilon: 1e-8}, options)
}

// NewAdagrad returns Adagrad. It also takes [Epsilon] (1e-10).
func NewAdagrad(model any, rate float64, options ...Option) *Optimizer {
	r := rule{"NewAdagrad", "Epsilon", slots("sum"), func(u *update) {
		u.limitGradient()
		u.descend(u.g.Div(u.root(u.set("sum", u.get("sum").Add(u.g.Mul(u.g))))))
	}}
	return newOptimizer(r, model, rate, settings{epsilon: 1e-10, rests: withEpsilon}, options)
}

// NewAdadelta returns Adadelta, whose usual rate is 1. It also takes [Smoothing] (0.9) and
// [Epsilon] (1e-6).
func NewAdadelta(model any, rate float64, options ...Option) *Optimizer {
	r := rule{"NewAdadelta", "Smoothing Epsilon", slots("square_avg", "acc_delta"), func(u *update) {
		u.limitGradient()
		epsilon, past := u.number("epsilon", u.epsilon), u.get("acc_delta")
		v := u.averageSquare("square_avg", u.g, u.beta2)
		direction := past.Add(epsilon).Sqrt().Div(v.Add(epsilon).Sqrt()).Mul(u.g)
		u.averageSquare("acc_delta", direction, u.beta2)
		u.descend(direction)
	}}
	return newOptimizer(r, model, rate, settings{beta2: 0.9, epsilon: 1e-6}, options)
}

// NewLion returns Lion, which moves by the sign of β₁·m + (1-β₁)·g and then averages g into m with β₂.
// It also takes [Betas] (0.9 and 0.99). Its [WeightDecay] is decoupled.
func NewLion(model any, rate float64, options ...Option) *Optimizer {
	state := func(*settings) []string { return []string{"exp_avg"} }
	r := rule{"NewLion", "Betas MomentumSchedule", state, func(u *update) {
		u.descend(u.toward("exp_avg", u.g).Sign())
		u.average("exp_avg", u.g, u.beta2)
	}}
	return newOptimizer(r, model, rate, settings{momentum: 0.9, beta2: 0.99, decoupled: true}, options)
}
