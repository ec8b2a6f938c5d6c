package nn

import "github.com/weft-ml/weft/ops"

// Blank sets the class that stands for no label in [CTC], which is otherwise 0.
func Blank(class int) Option { return named("Blank", func(s *settings) { s.blank = class }) }

// ZeroInfinity has [CTC] give a loss of 0, and not +Inf, to a sequence with too few frames for its targets.
func ZeroInfinity() Option { return named("ZeroInfinity", func(s *settings) { s.zeroInfinity = true }) }

// CTC is [ops.Tensor.CTCLoss] of logProbabilities [batch, frames, classes], given padded targets [batch, labels] and how many
// frames and labels each sequence has. As in PyTorch, the [Mean] divides each loss by its number of labels first. It takes [Blank] and [ZeroInfinity].
func CTC(logProbabilities, targets, inputLengths, targetLengths *ops.Tensor, options ...Option) *ops.Tensor {
	s := configureLoss("CTC", "Blank ZeroInfinity", 0, losing{}, options)
	wantAll(s.Op, logProbabilities, targets, inputLengths, targetLengths)
	losses := logProbabilities.CTCLoss(asIndices(targets), inputLengths, targetLengths, s.blank)
	if s.zeroInfinity {
		losses = losses.MaskedFill(losses.IsInf(), 0)
	}
	if s.reduction == Mean {
		losses = losses.Div(targetLengths.Maximum(1).Cast(losses.DType()))
	}
	return s.reduce(losses)
}
