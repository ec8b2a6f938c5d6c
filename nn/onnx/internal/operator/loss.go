package operator

import "github.com/weft-ml/weft/ops"

var losses = table{
	"NegativeLogLikelihoodLoss": {"xx|f", 1, func(a *Attributes) Kernel {
		loss := likelihoodOf(a)
		return func(c *Call) { c.give(loss(c, wide(c.x(0)))) }
	}, 0},
	"SoftmaxCrossEntropyLoss": {"xx|f", 2, func(a *Attributes) Kernel {
		loss := likelihoodOf(a)
		return func(c *Call) {
			logs := wide(c.x(0)).LogSoftmax(1)
			c.give(loss(c, logs), logs.Cast(c.x(0).DType()))
		}
	}, 0},
}

// likelihoodOf returns the loss of log-probabilities [batch, classes, ...].
func likelihoodOf(a *Attributes) func(c *Call, logs tensor) tensor {
	ignores := a.has("ignore_index")
	ignored, how := a.int("ignore_index", 0), a.choice("reduction", "mean", "sum", "none")
	return func(c *Call, logs tensor) tensor {
		labels := c.x(1).Cast(ops.I64)
		counted := ops.Full(c.Device(), ops.Bool, true, labels.Shape()...)
		if ignores {
			counted = labels.Ne(ignored)
			labels = ops.Where(counted, labels, 0)
		}
		weights := counted.Cast(logs.DType())
		if c.has(2) {
			weights = weights.Mul(wide(c.x(2)).Index(labels))
		}
		loss := ops.Where(counted, logs.Gather(1, labels.Unsqueeze(1)).Squeeze(1).Neg().Mul(weights), 0)
		switch how {
		case "mean":
			loss = loss.Sum().Div(weights.Sum())
		case "sum":
			loss = loss.Sum()
		}
		return loss.Cast(c.x(0).DType())
	}
}
