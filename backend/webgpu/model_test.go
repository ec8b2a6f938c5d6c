package webgpu

import (
	"math"
	"os"
	"testing"

	"github.com/weft-ml/weft/backend/cpu"
	"github.com/weft-ml/weft/internal/test/testenv"
	"github.com/weft-ml/weft/internal/training/models"
	"github.com/weft-ml/weft/nn/lm"
	"github.com/weft-ml/weft/nn/optim"
	"github.com/weft-ml/weft/ops"
)

// The devices here have no fallback, so a declined kernel is an error.

type trainable interface {
	Loss(x, labels *ops.Tensor) *ops.Tensor
}

func TestModelsTrainAsOnTheCPU(t *testing.T) {
	gpu, host := ops.NewDevice(open(t)), ops.NewDevice(cpu.New())
	defer host.Close()
	for name, build := range map[string]func(*ops.RNG) (model trainable, x, labels *ops.Tensor){
		"mlp": func(rng *ops.RNG) (trainable, *ops.Tensor, *ops.Tensor) {
			return models.NewMLP(rng), rng.RandN(ops.F32, 8, 784), rng.RandInt(0, 10, 8)
		},
		"cnn": func(rng *ops.RNG) (trainable, *ops.Tensor, *ops.Tensor) {
			return models.NewCNN(rng), rng.RandN(ops.F32, 8, 1, 28, 28), rng.RandInt(0, 10, 8)
		},
		"gpt": func(rng *ops.RNG) (trainable, *ops.Tensor, *ops.Tensor) {
			config := models.GPTConfig{Vocab: 65, Context: 16, Width: 16, Heads: 2, Layers: 1}
			return models.NewGPT(rng, config), rng.RandInt(0, 65, 2, 16), rng.RandInt(0, 65, 2, 16)
		},
	} {
		train := func(dev *ops.Device) (losses [3]float64) {
			model, x, labels := build(ops.NewRNG(dev, 1))
			testenv.Must(t, ops.Eval(x, labels))
			opt := optim.NewAdamW(model, 1e-3)
			for i := range losses {
				loss := model.Loss(x, labels)
				testenv.Must(t, opt.Minimize(loss))
				var err error
				losses[i], err = loss.Item()
				testenv.Must(t, err)
			}
			return losses
		}
		got, want := train(gpu), train(host)
		if !(math.Abs(got[2]-want[2]) < 1e-3*(want[0]-want[2])) {
			t.Errorf("%s: the losses are %v, and on the CPU %v", name, got, want)
		}
	}
}

func TestTellsTheStoryOfTransformers(t *testing.T) {
	want, err := os.ReadFile(testenv.Data(t, "stories260K/expected-greedy-100.txt"))
	testenv.Must(t, err)
	m, err := lm.Load(ops.NewDevice(open(t)), testenv.Data(t, "stories260K"))
	testenv.Must(t, err)
	text := "Once upon a time"
	for piece, err := range m.Generate(t.Context(), text, lm.MaxTokens(100)) {
		testenv.Must(t, err)
		text += piece
	}
	if text+"\n" != string(want) {
		t.Errorf("got %q, want %q", text, want)
	}
}
