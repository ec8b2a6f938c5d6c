package nn

import (
	"math"
	"slices"

	"github.com/weft-ml/weft/internal/training/trail"
	"github.com/weft-ml/weft/ops"
)

// Weights multiplies losses: it has a number for each class, or for a binary loss broadcasts to the
// elements. It may be nil, for none.
func Weights(w ops.Value) Option {
	return named("Weights", func(s *settings) { s.weights = optional(w) })
}

// optional returns x's tensor, or nil if x is nil or holds a nil pointer.
func optional(x ops.Value) *ops.Tensor {
	if x == nil || x == (*ops.Var)(nil) {
		return nil
	}
	return x.Tensor()
}

// IgnoreIndex names the label that has no loss and does not count toward a mean. It is otherwise -100.
func IgnoreIndex(label int) Option {
	return named("IgnoreIndex", func(s *settings) { s.ignored = label })
}

// LabelSmoothing spreads the given share of each target evenly over all classes.
func LabelSmoothing(share float64) Option {
	return amount("LabelSmoothing", share, 1, func(s *settings) *float64 { return &s.smoothing })
}

// ClassAxis names the axis of the classes, such as -1 for [batch, tokens, classes]. As in PyTorch, it is
// otherwise 1.
func ClassAxis(axis int) Option {
	return named("ClassAxis", func(s *settings) { s.classAxis = []int{axis} })
}

// Gamma sets how strongly a focal loss discounts easy examples.
func Gamma(gamma float64) Option {
	return amount("Gamma", gamma, unbounded, func(s *settings) *float64 { return &s.gamma })
}

// LogTarget says that the target of [KLDiv] is logarithms too.
func LogTarget() Option { return named("LogTarget", func(s *settings) { s.logTarget = true }) }

const classOptions = "Weights IgnoreIndex ClassAxis"

// classesLast moves the axis of the classes to the end.
func (s *settings) classesLast(scores *ops.Tensor) *ops.Tensor {
	axis := min(1, scores.Dim()-1)
	if s.classAxis != nil {
		axis = s.classAxis[0]
	}
	want(s.Op, -scores.Dim() <= axis && axis < scores.Dim(), "there is no such axis of classes", scores)
	for axis = (axis + scores.Dim()) % scores.Dim(); axis < scores.Dim()-1; axis++ {
		scores = scores.Transpose(axis, axis+1)
	}
	return scores
}

// classify returns scores [..., classes] and labels [...].
func (s *settings) classify(scores, labels *ops.Tensor) (x, y *ops.Tensor) {
	wantAll(s.Op, scores, labels)
	if x = s.classesLast(scores); !slices.Equal(x.Shape()[:x.Dim()-1], labels.Shape()) {
		panic(mistake(s.Op, "the labels must have the shape of the scores without their classes, which are axis 1 unless nn.ClassAxis says otherwise", scores, labels))
	}
	return x, asIndices(labels)
}

// weighted multiplies x [..., classes] by the weights of the classes, if there are any.
func (s *settings) weighted(x *ops.Tensor) *ops.Tensor {
	if s.weights == nil {
		return x
	}
	want(s.Op, s.weights.Dim() == 1 && s.weights.Size(0) == x.Size(-1), "there must be one weight for each class", x, s.weights)
	return times(wide(s.weights), wide(x))
}

// reduceLabelled is reduce, with a mean by the total weight of the labels.
func (s *settings) reduceLabelled(losses, scores, labels *ops.Tensor) *ops.Tensor {
	var total *ops.Tensor
	switch {
	case s.reduction != Mean:
		return s.reduce(losses)
	case s.weights == nil:
		total = labels.Cast(ops.I64).Ne(s.ignored).Cast(losses.DType()).Sum()
	default:
		total = s.weighted(ops.OnesLike(scores)).NLLLoss(labels, ops.IgnoreIndex(s.ignored)).Sum().Neg()
	}
	return trail.Mean(losses.Sum(), total)
}

// CrossEntropy returns the cross-entropy of logits [batch, classes, ...] with integer labels
// [batch, ...], or with probabilities of the logits' shape. It takes [LabelSmoothing], [Weights],
// [IgnoreIndex] and [ClassAxis]. A label out of range is an [ops.ErrIndex] of the evaluation.
// The mean over no labels is NaN, but 0 on one of several ranks, which has only a share of the batch.
//
// Like every loss it takes [Reduce], and works in at least F32.
func CrossEntropy(logits, target *ops.Tensor, options ...Option) *ops.Tensor {
	s := configureLoss("CrossEntropy", classOptions+" LabelSmoothing", 0, losing{ignored: -100}, options)
	if wantAll(s.Op, logits, target); target.DType().IsFloat() {
		want(s.Op, slices.Equal(logits.Shape(), target.Shape()), "the target must be integer labels, or probabilities of the logits' shape", logits, target)
		x, p := s.pair(s.classesLast(logits), s.classesLast(target))
		if s.smoothing > 0 {
			p = p.Mul(1 - s.smoothing).Add(s.smoothing / float64(x.Size(-1)))
		}
		return s.reduce(times(s.weighted(p), x.LogSoftmax(-1)).Sum(-1).Neg())
	}
	x, labels := s.classify(logits, target)
	if s.weights == nil {
		return s.reduceLabelled(x.CrossEntropy(labels, ops.IgnoreIndex(s.ignored), ops.LabelSmoothing(s.smoothing)), x, labels)
	}
	logP := s.weighted(wide(x).LogSoftmax(-1))
	losses := logP.NLLLoss(labels, ops.IgnoreIndex(s.ignored))
	if s.smoothing > 0 {
		losses = losses.Mul(1 - s.smoothing).Sub(ops.Where(labels.Eq(s.ignored), 0, logP.Mean(-1)).Mul(s.smoothing))
	}
	return s.reduceLabelled(losses, x, labels)
}

// NLL is [CrossEntropy] for log-probabilities and integer labels, without smoothing.
func NLL(logProbabilities, labels *ops.Tensor, options ...Option) *ops.Tensor {
	s := configureLoss("NLL", classOptions, 0, losing{ignored: -100}, options)
	x, labels := s.classify(logProbabilities, labels)
	return s.reduceLabelled(s.weighted(x).NLLLoss(labels, ops.IgnoreIndex(s.ignored)), x, labels)
}

// Focal returns -(1 - p)^γ·log p, where p is the probability that logits give the label. It takes
// [Gamma] (2) and the options of [NLL].
func Focal(logits, labels *ops.Tensor, options ...Option) *ops.Tensor {
	s := configureLoss("Focal", classOptions+" Gamma", 0, losing{ignored: -100, gamma: 2}, options)
	x, labels := s.classify(logits, labels)
	logP, ignore := wide(x).LogSoftmax(-1), ops.IgnoreIndex(s.ignored)
	miss := logP.NLLLoss(labels, ignore).Neg().Expm1().Neg()
	return s.reduceLabelled(s.weighted(logP).NLLLoss(labels, ignore).Mul(power(miss, s.gamma)), x, labels)
}

// power returns xᵖ for x ≥ 0, with a gradient of 0 at 0, where for p < 1 it would be infinite.
func power(x *ops.Tensor, p float64) *ops.Tensor {
	if p >= 1 || p == 0 {
		return x.Pow(p)
	}
	zero := x.Eq(0)
	return ops.Where(zero, 0, ops.Where(zero, 1, x).Pow(p))
}

// KLDiv returns y·(log y - x) for log-probabilities x and target probabilities y. With
// Reduce([BatchMean]) that is the Kullback-Leibler divergence. Where y is 0, so is the loss. It takes [LogTarget].
func KLDiv(logProbabilities, target *ops.Tensor, options ...Option) *ops.Tensor {
	s := configureLoss("KLDiv", "LogTarget", 0, losing{}, options)
	x, y := s.pair(logProbabilities, target)
	if s.logTarget {
		return s.reduce(times(y.Exp(), ops.Where(y.Eq(math.Inf(-1)), 0, y).Sub(x)))
	}
	return s.reduce(times(y, ops.Where(y.Eq(0), 1, y).Log().Sub(x)))
}
