package nn_test

import (
	"testing"

	"github.com/weft-ml/weft/internal/test/testenv"
	"github.com/weft-ml/weft/nn"
	"github.com/weft-ml/weft/nn/internal/oracle"
	"github.com/weft-ml/weft/ops"
)

type withFunc struct {
	Dropout *nn.Dropout
	Apply   nn.Func
}

func (w *withFunc) Forward(x *ops.Tensor) *ops.Tensor { return w.Apply(x) }

func TestEvalRefusesALayerThatAFuncKeepsTraining(t *testing.T) {
	rng := oracle.RNG(t)
	x, dropout := rng.RandN(ops.F32, 3, 4), nn.NewDropout(rng, 0.5)
	residual := func(x *ops.Tensor) *ops.Tensor { return x.Add(dropout.Forward(x)).Tanh().Detach() }
	for _, c := range []struct {
		model nn.Layer
		want  string
	}{
		{nn.Sequential(nn.ReLU, nn.Func(residual)), "Dropout"},
		{&withFunc{dropout, residual}, "Dropout"}, // The closure has the model's layer, and not the view's.
		{nn.Func(nn.NewBatchNorm1d(rng.Device(), 4).Forward), "BatchNorm"},
	} {
		view := nn.Mixed(nn.Eval(nn.Eval(c.model)), ops.F32)
		testenv.WantError(t, ops.Try(func() { view.Forward(x) }), c.want+" that is still training", "exported field")
		for _, training := range []nn.Layer{c.model, nn.Train(view)} {
			testenv.Must(t, ops.Try(func() { training.Forward(x) }))
		}
	}

	nn.Train(nn.Eval(nn.Sequential(nn.Func((*ops.Tensor).Tanh)))).Forward(x) // whose closure is not on the heap

	// An input may come of a dropout, and a Func may draw noise or hold a layer that is in evaluation.
	evaluating := nn.Eval(dropout)
	view := nn.Eval(nn.Func(func(x *ops.Tensor) *ops.Tensor {
		dropout.Forward(x)
		return evaluating.Forward(x).Add(rng.RandN(ops.F32, 3, 4))
	}))
	testenv.Must(t, ops.Try(func() { view.Forward(dropout.Forward(x)) }))
}
