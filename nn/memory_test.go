package nn_test

import (
	"errors"
	"testing"

	"github.com/weft-ml/weft"
	"github.com/weft-ml/weft/internal/test/testenv"
	"github.com/weft-ml/weft/nn"
	"github.com/weft-ml/weft/nn/optim"
	"github.com/weft-ml/weft/ops"
)

// A batch that does not fit, whether as the first step or a later one, must leave no trace in the weights,
// the statistics or the optimiser.
func TestTrainingGoesOnAfterOutOfMemory(t *testing.T) {
	train := func(batches ...int) any {
		dev, err := weft.Open("auto", weft.With(ops.MemoryLimit(16<<20)))
		testenv.Must(t, err)
		t.Cleanup(func() { dev.Close() })
		rng := ops.NewRNG(dev, 1)
		m := nn.Sequential(nn.NewLinear(rng, 2, 256), nn.NewBatchNorm1d(dev, 256), perceptron(rng, 256, 1))
		opt := optim.NewAdam(m, 0.1, optim.Epsilon(0.01))
		for _, n := range batches {
			x := ops.Arange(dev, ops.F32, 0, 2*n, 1).Sin().Reshape(n, 2)
			if err := opt.Minimize(m.Forward(x).Square().Mean()); n < 100 {
				testenv.Must(t, err)
			} else if !errors.Is(err, ops.ErrOutOfMemory) {
				t.Fatalf("a batch of %d gave %v", n, err)
			}
		}
		return map[string]any{"model": m, "optimizer": opt}
	}
	want := snapshot(t, train(4, 4))
	for _, batches := range [][]int{{1 << 16, 4, 4}, {4, 1 << 16, 1 << 15, 4}, {4, 4, 1 << 16}} {
		wantState(t, train(batches...), want, 1e-5)
	}
}
