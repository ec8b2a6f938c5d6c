package optim

import (
	"github.com/weft-ml/weft/nn"
	"github.com/weft-ml/weft/nn/internal/option"
)

// An EMA keeps an exponential moving average of a model's weights. [nn.StateDict] saves it.
type EMA[M any] struct {
	Model M // the average, for evaluation; its buffers are those of the source at the last Update

	source M `weft:"-"`
	decay  float64
}

// NewEMA returns an average that starts as a copy of model, and keeps the fraction decay of itself
// at each Update. It takes the options of [nn.Clone], so the average may have another type or device.
func NewEMA[M any](model M, decay float64, options ...nn.Option) (*EMA[M], error) {
	option.Require("NewEMA", decay >= 0 && decay <= 1, "the decay is %v, which is not in [0, 1]", decay)
	average, err := nn.Clone(nn.Eval(model), options...)
	if err != nil {
		return nil, err
	}
	return &EMA[M]{Model: average, source: model, decay: decay}, nil
}

// Update moves the average toward the model's present weights. Call it after each step.
func (e *EMA[M]) Update() error { return nn.Blend(e.Model, e.source, 1-e.decay) }
