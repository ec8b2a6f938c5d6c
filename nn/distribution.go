package nn

import (
	"math"

	"github.com/weft-ml/weft/ops"
)

// A Categorical is a distribution over classes for each row of its logits [..., classes], which need
// not be normalised. A logit of -Inf rules its class out. For probabilities, take their Log.
type Categorical struct{ Logits *ops.Tensor }

// Sample draws a class for each row, as I64 [...]. A row with a NaN, or with no class left, is an
// [ops.ErrDistribution] of the evaluation.
func (c Categorical) Sample(rng *ops.RNG) *ops.Tensor { return rng.Categorical(c.Logits) }

// LogProb returns the logarithm of the probability of each of classes, whose shape broadcasts with [...].
func (c Categorical) LogProb(classes *ops.Tensor) *ops.Tensor {
	classes = asIndices(classes)
	shape := ops.Zeros(classes.Device(), classes.DType(), c.Logits.Shape()[:max(c.Logits.Dim()-1, 0)]...).Add(classes).Shape()
	logP := wide(c.Logits).LogSoftmax(-1).Expand(append(shape, -1)...)
	return logP.Gather(-1, classes.Expand(shape...).Unsqueeze(-1)).Squeeze(-1)
}

// Entropy returns the entropy of each row, in nats.
func (c Categorical) Entropy() *ops.Tensor {
	logP := wide(c.Logits).LogSoftmax(-1)
	return logP.Exp().Mul(ops.Where(logP.IsInf(), 0, logP)).Sum(-1).Neg()
}

// A Normal is a normal distribution for each element of Mean and Std, which broadcast.
type Normal struct{ Mean, Std *ops.Tensor }

// Sample draws a number for each element. No gradient flows through it. A NaN among the parameters, or a
// negative Std, is an [ops.ErrDistribution] of the evaluation.
func (n Normal) Sample(rng *ops.RNG) *ops.Tensor { return n.RSample(rng).Detach() }

// RSample is Sample as Mean + Std·noise, so that gradients flow to both.
func (n Normal) RSample(rng *ops.RNG) *ops.Tensor { return rng.Normal(wide(n.Mean), wide(n.Std)) }

// LogProb returns the logarithm of the density at x.
func (n Normal) LogProb(x *ops.Tensor) *ops.Tensor {
	std := wide(n.Std)
	return wide(x).Sub(wide(n.Mean)).Div(std).Square().Mul(-0.5).Sub(std.Log().Add(math.Log(2*math.Pi) / 2))
}

// Entropy returns the entropy of each element, in nats.
func (n Normal) Entropy() *ops.Tensor {
	shape := wide(n.Mean).Add(wide(n.Std)).Shape()
	return wide(n.Std).Log().Add((1 + math.Log(2*math.Pi)) / 2).Expand(shape...)
}
