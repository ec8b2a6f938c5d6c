package nn

import (
	"math"
	"slices"

	"github.com/weft-ml/weft/ops"
)

// Threshold sets the error at which [Huber] and [SmoothL1] turn from quadratic to linear: PyTorch's
// delta and beta.
func Threshold(x float64) Option {
	return amount("Threshold", x, unbounded, func(s *settings) *float64 { return &s.threshold })
}

// Full adds to a negative log-likelihood the term that does not depend on the prediction.
func Full() Option { return named("Full", func(s *settings) { s.full = true }) }

// PlainRate says that the prediction of [PoissonNLL] is the rate, not its logarithm.
func PlainRate() Option { return named("PlainRate", func(s *settings) { s.plainRate = true }) }

func (s *settings) difference(prediction, target *ops.Tensor) *ops.Tensor {
	x, y := s.pair(prediction, target)
	return x.Sub(y)
}

// MSE returns the squared error. The target may broadcast to the prediction, but not the reverse.
func MSE(prediction, target *ops.Tensor, options ...Option) *ops.Tensor {
	s := configureLoss("MSE", "", 0, losing{}, options)
	return s.reduce(s.difference(prediction, target).Square())
}

// MAE returns the absolute error: PyTorch's l1_loss.
func MAE(prediction, target *ops.Tensor, options ...Option) *ops.Tensor {
	s := configureLoss("MAE", "", 0, losing{}, options)
	return s.reduce(s.difference(prediction, target).Abs())
}

// PowerError returns |prediction - target|ᵖ, whose gradient is 0 where the two are equal.
func PowerError(prediction, target *ops.Tensor, p float64, options ...Option) *ops.Tensor {
	s := configureLoss("PowerError", "", 0, losing{}, options)
	s.Require(p > 0, "the power %v must be positive", p)
	return s.reduce(power(s.difference(prediction, target).Abs(), p))
}

// Huber returns d²/2 for an error d within the [Threshold] δ, which is otherwise 1, and δ·(|d| - δ/2) beyond.
func Huber(prediction, target *ops.Tensor, options ...Option) *ops.Tensor {
	s := configureLoss("Huber", "Threshold", 0, losing{threshold: 1}, options)
	s.Require(s.threshold > 0, "the threshold must be positive")
	return s.reduce(huber(s.difference(prediction, target), s.threshold))
}

func huber(d *ops.Tensor, delta float64) *ops.Tensor {
	within := d.Clamp(-delta, delta)
	return within.Mul(d.Sub(within.Mul(0.5)))
}

// SmoothL1 is [Huber] divided by its [Threshold], and [MAE] if that is 0.
func SmoothL1(prediction, target *ops.Tensor, options ...Option) *ops.Tensor {
	s := configureLoss("SmoothL1", "Threshold", 0, losing{threshold: 1}, options)
	d := s.difference(prediction, target)
	if s.threshold == 0 {
		return s.reduce(d.Abs())
	}
	return s.reduce(huber(d, s.threshold).Div(s.threshold))
}

// GaussianNLL returns (log v + (mean - target)²/v) / 2, where v is the variance, but at least
// [Epsilon] (1e-6). The variance broadcasts to the mean, or lacks only its last axis. It takes [Full].
func GaussianNLL(mean, target, variance *ops.Tensor, options ...Option) *ops.Tensor {
	s := configureLoss("GaussianNLL", "Epsilon Full", 1e-6, losing{}, options)
	d := s.difference(mean, target)
	if wantAll(s.Op, variance); d.Dim() > 0 && slices.Equal(variance.Shape(), d.Shape()[:d.Dim()-1]) {
		variance = variance.Unsqueeze(-1)
	}
	v := s.beside(d, variance, "variance")
	v = ops.Where(v.Lt(s.epsilon), v.Sub(v.Detach()).Add(s.epsilon), v) // The limit does not stop the gradient.
	losses := v.Log().Add(d.Div(v).Mul(d))
	if s.full {
		losses = losses.Add(math.Log(2 * math.Pi))
	}
	return s.reduce(losses.Mul(0.5))
}

// PoissonNLL returns rate - count·log rate, given the logarithm of the rate. It takes [Full], which
// adds Stirling's approximation of log count!, and [PlainRate] with its [Epsilon] (1e-8).
func PoissonNLL(logRate, count *ops.Tensor, options ...Option) *ops.Tensor {
	s := configureLoss("PoissonNLL", "Epsilon Full PlainRate", 1e-8, losing{}, options)
	x, y := s.pair(logRate, count)
	losses := x.Exp().Sub(times(y, x))
	if s.plainRate {
		rate := x.Add(s.epsilon)
		losses = x.Sub(y.Mul(ops.Where(y.Eq(0).And(rate.Eq(0)), 1, rate).Log()))
	}
	if s.full {
		n := y.Clamp(1, nil)
		stirling := n.Mul(n.Log()).Sub(n).Add(n.Mul(2 * math.Pi).Log().Mul(0.5))
		losses = losses.Add(ops.Where(y.Gt(1), stirling, 0))
	}
	return s.reduce(losses)
}
