package optim

import (
	"math"

	"github.com/weft-ml/weft/nn/internal/option"
)

// An Option configures an optimiser. Those that its constructor's comment does not name apply to
// every optimiser, and one that does not apply panics.
type Option func(*settings)

// settings are those of an optimiser, or of a group of its parameters.
type settings struct {
	option.Guard
	factor                     float64 // of the rate
	schedule, momentumSchedule Schedule
	frozen                     bool

	momentum, beta2, epsilon            float64 // momentum is also β₁
	nesterov, amsgrad, biased, centered bool
	matchAdamW, asAdamW                 bool

	// rests, if it is set, reports whether a gradient of zero leaves a weight and its state as they are.
	rests func(*settings) bool

	decoupled             bool // whether WeightDecay sets decay rather than l2
	decay, l1, l2         float64
	clipValue, clipUpdate float64
	clamp                 []float64 // the least and the greatest weight, or nil
	lookahead             int
	lookaheadPull         float64

	// These belong to the optimiser as a whole.
	groups                     []group
	clipNorm, lossScale        float64
	accumulate, growthInterval int
	local                      bool
}

const (
	parameterOptions = "RateFactor WithSchedule WeightDecay DecoupledDecay L1 L2 ClipValue ClipUpdate ClampWeights Lookahead"
	wholeOptions     = "For ClipNorm Accumulate ScaleLoss WithoutLossScaling Local"
)

func configure(r rule, defaults settings, options []Option) *settings {
	defaults.Guard, defaults.factor = option.Guard{Op: r.name, Accepted: r.accepted + " " + parameterOptions + " " + wholeOptions}, 1
	s := option.Apply(defaults, options)
	s.Accepted = r.accepted + " " + parameterOptions + " Frozen" // From here on, within For.
	return s
}

func (s *settings) rateAt(base float64, step int) float64 {
	rate := base * s.factor
	if s.schedule != nil {
		rate *= s.schedule(step)
	}
	if !(rate >= 0) || math.IsInf(rate, 0) {
		s.Require(false, "the rate at step %d is %v", step, rate)
	}
	return rate
}

// A moment is what schedules decide about a step.
type moment struct{ rate, momentum float64 }

func (s *settings) momentAt(base float64, step int) moment {
	return moment{s.rateAt(base, step), s.momentumAt(step)}
}

func (s *settings) hasSchedule() bool { return s.schedule != nil || s.momentumSchedule != nil }

func (s *settings) hasMomentum() bool { return s.momentum != 0 || s.momentumSchedule != nil }

func (s *settings) momentumAt(step int) float64 {
	if s.momentumSchedule == nil {
		return s.momentum
	}
	momentum := s.momentumSchedule(step)
	if !(momentum >= 0 && momentum < 1) {
		s.Require(false, "the momentum at step %d is %v, which is not in [0, 1)", step, momentum)
	}
	return momentum
}

func named(name string, set func(*settings)) Option { return option.Named(name, set) }

func flag(name string, field func(*settings) *bool) Option {
	return named(name, func(s *settings) { *field(s) = true })
}

// amount returns the option that sets a field to x, which must be in [0, limit).
func amount(name string, x, limit float64, field func(*settings) *float64) Option {
	return named(name, func(s *settings) {
		s.Require(x >= 0 && x < limit, "%s is %v, which is not in [0, %v)", name, x, limit)
		*field(s) = x
	})
}

var unbounded = math.Inf(1)

// Momentum sets the fraction of the last step's direction that the next one keeps.
func Momentum(m float64) Option {
	return amount("Momentum", m, 1, func(s *settings) *float64 { return &s.momentum })
}

// Nesterov has SGD look ahead along its [Momentum].
func Nesterov() Option { return flag("Nesterov", func(s *settings) *bool { return &s.nesterov }) }

// Betas sets how much of the averages of the gradient and of its square each step keeps.
func Betas(beta1, beta2 float64) Option {
	return func(s *settings) {
		amount("Betas", beta1, 1, func(s *settings) *float64 { return &s.momentum })(s)
		amount("Betas", beta2, 1, func(s *settings) *float64 { return &s.beta2 })(s)
	}
}

// Smoothing sets how much of the average squared gradient each step keeps: PyTorch's alpha for
// RMSprop, and rho for Adadelta.
func Smoothing(beta float64) Option {
	return amount("Smoothing", beta, 1, func(s *settings) *float64 { return &s.beta2 })
}

// Epsilon sets the term that keeps a denominator from zero.
func Epsilon(epsilon float64) Option {
	return amount("Epsilon", epsilon, unbounded, func(s *settings) *float64 { return &s.epsilon })
}

// AMSGrad has Adam divide by the greatest average squared gradient so far.
func AMSGrad() Option { return flag("AMSGrad", func(s *settings) *bool { return &s.amsgrad }) }

// WithoutBiasCorrection has Adam use its averages as they are, although they start from zero.
func WithoutBiasCorrection() Option {
	return flag("WithoutBiasCorrection", func(s *settings) *bool { return &s.biased })
}

// Centered has RMSprop divide by the gradient's standard deviation.
func Centered() Option { return flag("Centered", func(s *settings) *bool { return &s.centered }) }

// MatchAdamW scales Muon's update of a matrix by 0.2·√max(rows, columns) instead of
// √max(1, rows/columns), so that AdamW's rates suit it.
func MatchAdamW() Option { return flag("MatchAdamW", func(s *settings) *bool { return &s.matchAdamW }) }

// AsAdamW has Muon give AdamW's update to the parameters of a [For].
func AsAdamW() Option {
	return named("AsAdamW", func(s *settings) { s.asAdamW, s.momentum = true, 0.9 })
}

// RateFactor multiplies the optimiser's rate, usually for the parameters of a [For].
func RateFactor(factor float64) Option {
	return amount("RateFactor", factor, unbounded, func(s *settings) *float64 { return &s.factor })
}

// WithSchedule multiplies the rate by the schedule's value at each step.
func WithSchedule(schedule Schedule) Option {
	return func(s *settings) { s.schedule = schedule }
}

// MomentumSchedule takes the momentum, or β₁, from a schedule, such as [OneCycleMomentum].
func MomentumSchedule(schedule Schedule) Option {
	return named("MomentumSchedule", func(s *settings) { s.momentumSchedule = schedule })
}

// Frozen leaves out the parameters of a [For]: they get no gradient, no state and no update.
func Frozen() Option { return flag("Frozen", func(s *settings) *bool { return &s.frozen }) }

// WeightDecay is PyTorch's weight_decay: [DecoupledDecay] for AdamW, Lion and Muon, and [L2] for the rest.
func WeightDecay(decay float64) Option {
	return amount("WeightDecay", decay, unbounded, func(s *settings) *float64 {
		if s.decoupled {
			return &s.decay
		}
		return &s.l2
	})
}

// DecoupledDecay multiplies the weights by 1 - rate·decay at each step.
func DecoupledDecay(decay float64) Option {
	return amount("DecoupledDecay", decay, unbounded, func(s *settings) *float64 { return &s.decay })
}

// L1 adds strength·sign(weight) to the gradient, after clipping.
func L1(strength float64) Option {
	return amount("L1", strength, unbounded, func(s *settings) *float64 { return &s.l1 })
}

// L2 adds strength·weight to the gradient, after clipping.
func L2(strength float64) Option {
	return amount("L2", strength, unbounded, func(s *settings) *float64 { return &s.l2 })
}

// ClipNorm scales the gradients down if their joint Euclidean norm is over limit. Zero is no limit.
func ClipNorm(limit float64) Option {
	return amount("ClipNorm", limit, unbounded, func(s *settings) *float64 { return &s.clipNorm })
}

// ClipValue keeps each element of the gradients within ±limit. Zero is no limit.
func ClipValue(limit float64) Option {
	return amount("ClipValue", limit, unbounded, func(s *settings) *float64 { return &s.clipValue })
}

// ClipUpdate keeps each weight's change in one step, decay aside, within ±limit. Zero is no limit.
func ClipUpdate(limit float64) Option {
	return amount("ClipUpdate", limit, unbounded, func(s *settings) *float64 { return &s.clipUpdate })
}

// ClampWeights keeps the weights within [lo, hi] after each step.
func ClampWeights(lo, hi float64) Option {
	return func(s *settings) {
		s.Require(lo <= hi, "ClampWeights needs lo <= hi, not %v and %v", lo, hi)
		s.clamp = []float64{lo, hi}
	}
}

// Lookahead keeps slow weights, which every k steps move the fraction pull toward the weights, and
// replace them. The usual values are 5 and 0.5.
func Lookahead(k int, pull float64) Option {
	return func(s *settings) {
		s.Require(k > 0 && pull > 0 && pull <= 1, "Lookahead needs k > 0 and a pull in (0, 1], not %d and %v", k, pull)
		s.lookahead, s.lookaheadPull = k, pull
	}
}

// Accumulate has only every nth call of Minimize update the weights, by the mean gradient of its n losses.
func Accumulate(n int) Option {
	return named("Accumulate", func(s *settings) {
		s.Require(n > 0, "Accumulate needs n > 0, not %d", n)
		s.accumulate = n
	})
}

// ScaleLoss multiplies the loss by a scale, and divides that out of the gradients. A step whose
// gradients are not finite is skipped and halves the scale; interval good steps in a row double it.
// A skipped step leaves the model, with BatchNorm's statistics, and the schedules as they were.
//
// An optimiser of a model that computes in F16 does this unasked, with an interval of 2000: from 65536 for an
// F16 view, and for F16 weights from a scale that suits the first step's gradients.
func ScaleLoss(initial float64, interval int) Option {
	return named("ScaleLoss", func(s *settings) {
		s.Require(initial >= 0x1p-64 && initial <= 0x1p64 && interval > 0 && interval < math.MaxInt32,
			"ScaleLoss needs a positive scale and interval, not %v and %d", initial, interval)
		s.lossScale, s.growthInterval = initial, interval
	})
}

// WithoutLossScaling keeps an optimiser of a model that computes in F16 from scaling the loss.
func WithoutLossScaling() Option {
	return named("WithoutLossScaling", func(s *settings) { s.lossScale, s.growthInterval = 0, -1 })
}
