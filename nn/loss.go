package nn

import (
	"fmt"

	"github.com/weft-ml/weft/ops"
)

// A Reduction says how the losses of a batch become one.
type Reduction uint8

// The reductions. Every loss takes one through [Reduce], and otherwise returns the Mean.
const (
	Mean      Reduction = iota
	Sum                 // of all the losses
	None                // keeps them apart
	BatchMean           // their sum divided by the size of the first axis
)

// Reduce sets the reduction of a loss.
func Reduce(r Reduction) Option {
	return named("Reduce", func(s *settings) {
		s.Require(r <= BatchMean, "there is no reduction %d", r)
		s.reduction = r
	})
}

// losing is the options of a loss.
type losing struct {
	reduction          Reduction
	weights, posWeight *ops.Tensor
	ignored, blank     int
	classAxis          []int // none or one

	smoothing, threshold, margin, gamma, alpha, temperature, power float64
	full, logTarget, plainRate, swap, zeroInfinity                 bool
}

func configureLoss(op, accepted string, epsilon float64, defaults losing, options []Option) *settings {
	return configure(op, "Reduce "+accepted, settings{epsilon: epsilon, losing: defaults}, options)
}

func (s *settings) reduce(losses *ops.Tensor) *ops.Tensor {
	switch {
	case s.reduction == None:
		return losses
	case s.reduction == Mean:
		return losses.Mean()
	case s.reduction == BatchMean && losses.Dim() > 0:
		return losses.Sum().Div(losses.Size(0))
	}
	return losses.Sum()
}

// times returns weight·x, where a weight of 0 gives 0 even if x is infinite: a class that has no
// probability adds nothing to a loss, although its logarithm is -Inf.
func times(weight, x *ops.Tensor) *ops.Tensor {
	return weight.Mul(ops.Where(weight.Eq(0).And(x.IsInf()), 0, x))
}

// pair returns a prediction and its target in one type of at least F32 and in one shape. The target
// may broadcast to the prediction, but not the reverse: [n, 1] against [n] is nearly always a mistake.
func (s *settings) pair(prediction, target *ops.Tensor) (x, y *ops.Tensor) {
	wantAll(s.Op, prediction)
	x = wide(prediction)
	want(s.Op, x.DType().IsFloat(), "the prediction must be floats", prediction, target)
	return x, s.beside(x, target, "target")
}

// beside returns t in the type and shape of x.
func (s *settings) beside(x, t *ops.Tensor, what string) (y *ops.Tensor) {
	wantAll(s.Op, t)
	if y = wide(t); !y.DType().IsFloat() {
		y = y.Cast(x.DType())
	}
	if y.DType() != x.DType() || ops.Try(func() { y = y.Expand(x.Shape()...) }) != nil {
		panic(mistake(s.Op, fmt.Sprintf("the %s must be %v, and broadcast to %v", what, x.DType(), x.Shape()), x, t))
	}
	return y
}
