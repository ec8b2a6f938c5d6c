package nn

import (
	"github.com/weft-ml/weft/autograd"
	"github.com/weft-ml/weft/ops"
)

// PosWeight multiplies the part of a binary loss that is due to positive targets. It may be nil.
func PosWeight(w ops.Value) Option {
	return named("PosWeight", func(s *settings) { s.posWeight = optional(w) })
}

// Alpha weighs the positive targets of [BinaryFocal] by alpha, and the negative by 1 - alpha.
func Alpha(alpha float64) Option {
	return amount("Alpha", alpha, 1, func(s *settings) *float64 { return &s.alpha })
}

// mixture returns -(y·logP + (1-y)·logQ).
func mixture(y, logP, logQ *ops.Tensor) *ops.Tensor { return times(y.Sub(1), logQ).Sub(times(y, logP)) }

// weightedElements multiplies binary losses by their weights, if there are any.
func (s *settings) weightedElements(losses *ops.Tensor) *ops.Tensor {
	if s.weights == nil {
		return losses
	}
	return times(s.beside(losses, s.weights, "weight"), losses)
}

// BCE returns the binary cross-entropy of probabilities with targets in [0, 1]. As in PyTorch, each
// logarithm is at least -100, and the slope at most 10¹². It takes [Weights]. [BCEWithLogits] is more exact.
func BCE(probabilities, target *ops.Tensor, options ...Option) *ops.Tensor {
	s := configureLoss("BCE", "Weights", 0, losing{}, options)
	p, y := s.pair(probabilities, target)
	logP, logQ := p.Log().Clamp(-100, nil), p.Neg().Log1p().Clamp(-100, nil)
	losses := autograd.Custom(s.Op, mixture(y, logP, logQ), func(g *ops.Tensor) []*ops.Tensor {
		return []*ops.Tensor{g.Mul(p.Sub(y)).Div(p.Mul(p.RSub(1)).Clamp(1e-12, nil)), g.Mul(logQ.Sub(logP))}
	}, p, y)
	return s.reduce(s.weightedElements(losses))
}

// BCEWithLogits is [BCE] of the sigmoid of logits. It takes [Weights] and [PosWeight].
func BCEWithLogits(logits, target *ops.Tensor, options ...Option) *ops.Tensor {
	s := configureLoss("BCEWithLogits", "Weights PosWeight", 0, losing{}, options)
	x, y := s.pair(logits, target)
	logP := x.LogSigmoid()
	if s.posWeight != nil {
		logP = times(s.beside(y, s.posWeight, "weight"), logP)
	}
	return s.reduce(s.weightedElements(mixture(y, logP, x.Neg().LogSigmoid())))
}

// BinaryFocal is [BCEWithLogits] times (1 - p)^γ, where p is the probability given to the target. It
// takes [Gamma] (2) and [Alpha] (0.25), as torchvision's sigmoid_focal_loss does.
func BinaryFocal(logits, target *ops.Tensor, options ...Option) *ops.Tensor {
	s := configureLoss("BinaryFocal", "Gamma Alpha", 0, losing{gamma: 2, alpha: 0.25}, options)
	x, y := s.pair(logits, target)
	miss := y.Mul(x.Neg().Sigmoid()).Add(y.RSub(1).Mul(x.Sigmoid()))
	balance := y.Mul(2*s.alpha - 1).Add(1 - s.alpha)
	return s.reduce(times(balance, mixture(y, x.LogSigmoid(), x.Neg().LogSigmoid()).Mul(power(miss, s.gamma))))
}

// Dice returns 1 - (2·Σpy + ε) / (Σp + Σy + ε) for each sample of probabilities p [batch, ...] and
// targets y. It takes [Epsilon] (1).
func Dice(probabilities, target *ops.Tensor, options ...Option) *ops.Tensor {
	s := configureLoss("Dice", "Epsilon", 1, losing{}, options)
	p, y := s.pair(probabilities, target)
	want(s.Op, p.Dim() >= 2, "the probabilities must be [batch, ...], with at least two axes", p)
	total := func(t *ops.Tensor) *ops.Tensor { return t.Flatten(1, -1).Sum(1).Add(s.epsilon) }
	return s.reduce(total(p.Mul(y).Mul(2)).Div(total(p.Add(y))).RSub(1))
}
