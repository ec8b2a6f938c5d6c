package train_test

import (
	"slices"
	"testing"

	"github.com/weft-ml/weft/backend/cpu"
	"github.com/weft-ml/weft/internal/test/testenv"
	"github.com/weft-ml/weft/nn"
	"github.com/weft-ml/weft/nn/train"
	"github.com/weft-ml/weft/ops"
)

func TestLoadWeightsFromTorch(t *testing.T) {
	const dir = "../../encoding/torch/testdata/"
	dev := ops.NewDevice(cpu.New())
	defer dev.Close()
	rng := ops.NewRNG(dev, 1)
	model := nn.Sequential(nn.NewLinear(rng, 2, 3), nn.NewBatchNorm1d(dev, 3))
	first := func() []float32 {
		values, err := ops.ToSlice[float32](nn.Parameters(model)[0].Var)
		testenv.Must(t, err)
		return values
	}
	testenv.Must(t, train.LoadWeights(dir+"model.safetensors", model))
	want := first()

	testenv.Must(t, train.LoadWeights(dir+"checkpoint.pt", map[string]any{"ema": model}, nn.AllowUnexpected()))
	if got := first(); !slices.Equal(got, make([]float32, 6)) {
		t.Errorf("the part ema gave %v", got)
	}
	testenv.Must(t, train.LoadWeights(dir+"checkpoint.pt", model))
	if got := first(); !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
	testenv.WantError(t, train.LoadWeights(dir+"checkpoint.pt", nn.NewLinear(rng, 2, 3)), "checkpoint.pt", "unexpected: 0.bias")
	testenv.WantError(t, train.LoadWeights(dir+"namespace.pt", model), "argparse.Namespace")
}
