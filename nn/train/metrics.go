package train

import (
	"github.com/weft-ml/weft/internal/training/trail"
	"github.com/weft-ml/weft/nn"
	"github.com/weft-ml/weft/nn/data"
	"github.com/weft-ml/weft/nn/internal/option"
	"github.com/weft-ml/weft/ops"
)

// Loss is the name of the metric that [Fit] minimises.
const Loss = "loss"

// Metrics are named tensors of one element, each a mean over the examples of a batch.
type Metrics map[string]*ops.Tensor

// An Objective runs a model on a batch. For [Fit], one of its metrics is named "loss".
type Objective[M any] func(model M, batch data.Batch) Metrics

// Classification is the [Objective] of a model that gives logits [N, classes, ...]: [nn.CrossEntropy] as
// "loss", and "accuracy" from 0 to 1. A label of -100 counts in neither. If the targets are probabilities,
// the likeliest class is the right one.
func Classification[M nn.Layer](model M, batch data.Batch) Metrics {
	const ignored = -100
	option.Require("Classification", batch.Y != nil, "the examples have no Y")
	logits, labels := model.Forward(batch.X), batch.Y
	loss := nn.CrossEntropy(logits, labels)
	if labels.DType().IsFloat() {
		labels = labels.ArgMax(1)
	}
	labels = labels.Cast(ops.I64)
	right, counted := logits.ArgMax(1).Eq(labels).Cast(ops.F32).Sum(), labels.Ne(ignored).Cast(ops.F32).Sum()
	return Metrics{Loss: loss, "accuracy": trail.Mean(right, counted.Maximum(1e-12))} // That of no labels is 0.
}
