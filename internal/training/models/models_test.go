package models_test

import (
	"testing"

	"github.com/weft-ml/weft/backend/cpu"
	"github.com/weft-ml/weft/internal/test/testenv"
	"github.com/weft-ml/weft/internal/training/models"
	"github.com/weft-ml/weft/nn"
	"github.com/weft-ml/weft/nn/optim"
	"github.com/weft-ml/weft/ops"
)

func newRNG(t testing.TB) *ops.RNG {
	dev := ops.NewDevice(cpu.New())
	t.Cleanup(func() { dev.Close() })
	return ops.NewRNG(dev, 1)
}

var (
	small     = models.GPTConfig{Vocab: 11, Context: 8, Width: 16, Heads: 2, Layers: 2}
	tinyLlama = models.LlamaConfig{Vocab: 11, Width: 16, Hidden: 24, Heads: 4, KeyHeads: 2, Layers: 2}
)

// The counts and names are those of the same models in PyTorch.
func TestParameters(t *testing.T) {
	rng := newRNG(t)
	for _, c := range []struct {
		model          any
		count, entries int
		name           string
	}{
		{models.NewMLP(rng), 669706, 6, "net.4.bias"},
		{models.NewCNN(rng), 421642, 8, "net.7.weight"},
		{models.NewResNet18(rng), 11173962, 122, "net.5.skip.1.running_var"},
		{models.NewMobileNetV2(rng), 2236682, 314, "net.4.body.3.weight"},
		{models.NewGPT(rng, models.GPTConfig{Vocab: 65, Context: 128, Width: 128, Heads: 4, Layers: 4}), 818048, 52, "blocks.3.qkv.weight"},
	} {
		state, err := nn.StateDict(c.model)
		testenv.Must(t, err)
		if n := nn.NumParameters(c.model); n != c.count || len(state) != c.entries || state[c.name] == nil {
			t.Errorf("got %d parameters in %v, want %d in %d entries, with %s", n, state.Names(), c.count, c.entries, c.name)
		}
	}
}

func TestEachModelLearnsABatch(t *testing.T) {
	type model interface {
		Loss(x, y *ops.Tensor) *ops.Tensor
	}
	rng := newRNG(t)
	labels := rng.RandInt(0, 10, 4)
	for name, c := range map[string]struct {
		model model
		x, y  *ops.Tensor
	}{
		"mlp":      {models.NewMLP(rng), rng.RandN(ops.F32, 4, 784), labels},
		"cnn":      {models.NewCNN(rng), rng.RandN(ops.F32, 4, 1, 28, 28), labels},
		"cnn f16":  {nn.Mixed(models.NewCNN(rng), ops.F16), rng.RandN(ops.F32, 4, 1, 28, 28), labels},
		"resnet18": {nn.Mixed(models.NewResNet18(rng), ops.BF16), rng.RandN(ops.F32, 4, 3, 4, 4), labels},
		"unet":     {models.NewUNet(rng, 8), rng.RandN(ops.F32, 2, 3, 4, 4), ops.Ones(rng.Device(), ops.F32, 2, 3, 4, 4)},
		"llama":    {nn.Mixed(models.NewLlama(rng, tinyLlama), ops.BF16), rng.RandInt(0, 11, 2, 7), rng.RandInt(0, 11, 2, 7)},
		"gpt":      {models.NewGPT(rng, small), rng.RandInt(0, 11, 2, 7), rng.RandInt(0, 11, 2, 7)},
		"gpt bf16": {nn.Mixed(models.NewGPT(rng, small), ops.BF16), rng.RandInt(0, 11, 2, 7), rng.RandInt(0, 11, 2, 7)},
	} {
		t.Run(name, func(t *testing.T) {
			testenv.Must(t, ops.Eval(c.x, c.y))
			opt, before := optim.NewAdamW(c.model, 1e-3), rng.Device().Stats().PlanMisses
			var losses []float64
			for range 8 {
				loss := c.model.Loss(c.x, c.y)
				testenv.Must(t, opt.Minimize(loss))
				value, err := loss.Item()
				testenv.Must(t, err)
				losses = append(losses, value)
			}
			if !(losses[7] < losses[0]-0.1) {
				t.Errorf("the losses are %v", losses)
			}
			if plans := rng.Device().Stats().PlanMisses - before; plans != 1 {
				t.Errorf("training compiled %d plans, want 1", plans)
			}
		})
	}
}
