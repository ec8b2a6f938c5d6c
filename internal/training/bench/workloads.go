package bench

import (
	"errors"
	"slices"

	"github.com/weft-ml/weft/internal/training/models"
	"github.com/weft-ml/weft/nn"
	"github.com/weft-ml/weft/nn/lm"
	"github.com/weft-ml/weft/nn/optim"
	"github.com/weft-ml/weft/ops"
)

var (
	charGPT = models.GPTConfig{Vocab: 65, Context: 128, Width: 128, Heads: 4, Layers: 4}
	gpt2    = models.GPTConfig{Vocab: 50304, Context: 1024, Width: 768, Heads: 12, Layers: 12}
)

// Workloads are all that there are.
var Workloads = []Workload{
	{"gemm", false, gemm(ops.F32, 1024, 4096)},
	{"gemm-bf16", true, gemm(ops.BF16, 1024, 8192)},
	{"softmax", false, rows(1, 0, func(in []*ops.Tensor) *ops.Tensor { return in[0].Softmax(-1) })},
	{"layernorm", false, rows(1, 2, func(in []*ops.Tensor) *ops.Tensor { return in[0].LayerNorm(1, in[1], in[2], 1e-5) })},
	{"chain", false, rows(2, 1, func(in []*ops.Tensor) *ops.Tensor {
		return in[0].Add(in[2]).GELUTanh().Mul(in[1].Sigmoid()).Add(in[0])
	})},
	{"mlp", false, classifier(models.NewMLP, ops.F32, 256, 784)},
	{"cnn", false, classifier(models.NewCNN, ops.F32, 128, 1, 28, 28)},
	{"chargpt", false, gpt(charGPT, ops.F32, 16)},
	{"nnue", false, nnue},
	{"lstm", false, lstm},
	{"resnet18", true, classifier(models.NewResNet18, ops.BF16, 512, 3, 32, 32)},
	{"gpt2", true, gpt(gpt2, ops.BF16, 16)},
	{"unet", false, unet},
	{"mobilenet", false, mobileNet},
	{"llama", true, llama},
	{"bert-bf16", true, bert},
	{"decode", false, decode},
	{"dropout", false, dropout},
	{"ragged", false, ragged(0)},
	{"ragged-warm", false, ragged(1)},
	{"ragged-fixed", false, raggedFixed},
}

type preparation = func(*ops.RNG) (*Trial, error)

// forward is a workload that evaluates f on normal inputs of the given shapes.
func forward(rng *ops.RNG, dtype ops.DType, shapes [][]int, f func([]*ops.Tensor) *ops.Tensor) (*Trial, error) {
	batch := func() (inputs []*ops.Tensor) {
		for _, shape := range shapes {
			inputs = append(inputs, rng.RandN(dtype, shape...))
		}
		return inputs
	}
	return newTrial(rng, nil, batch, func(in []*ops.Tensor) (*ops.Tensor, error) {
		y := f(in)
		return y, ops.Eval(y)
	})
}

func gemm(dtype ops.DType, onCPU, onGPU int) preparation {
	return func(rng *ops.RNG) (*Trial, error) {
		n := onCPU
		if OnGPU(rng.Device()) {
			n = onGPU
		}
		return forward(rng, dtype, [][]int{{n, n}, {n, n}}, func(in []*ops.Tensor) *ops.Tensor { return in[0].MatMul(in[1]) })
	}
}

// rows is a workload on some matrices, followed by some vectors as long as their rows.
func rows(matrices, vectors int, f func([]*ops.Tensor) *ops.Tensor) preparation {
	return func(rng *ops.RNG) (*Trial, error) {
		shape := []int{2048, 1024}
		if OnGPU(rng.Device()) {
			shape = []int{32768, 4096}
		}
		shapes := append(slices.Repeat([][]int{shape}, matrices), slices.Repeat([][]int{shape[1:]}, vectors)...)
		return forward(rng, ops.F32, shapes, f)
	}
}

// training is a workload that minimises a loss with AdamW.
func training(rng *ops.RNG, model any, batch func() []*ops.Tensor, loss func([]*ops.Tensor) *ops.Tensor) (*Trial, error) {
	opt := optim.NewAdamW(model, 3e-4)
	return newTrial(rng, model, batch, func(in []*ops.Tensor) (*ops.Tensor, error) {
		l := loss(in)
		return l, opt.Minimize(l)
	})
}

func classifier(build func(*ops.RNG) *models.Classifier, precision ops.DType, shape ...int) preparation {
	return func(rng *ops.RNG) (*Trial, error) {
		model := nn.Mixed(build(rng), precision)
		return training(rng, model,
			func() []*ops.Tensor { return []*ops.Tensor{rng.RandN(ops.F32, shape...), rng.RandInt(0, 10, shape[0])} },
			func(in []*ops.Tensor) *ops.Tensor { return model.Loss(in[0], in[1]) })
	}
}

func gpt(config models.GPTConfig, precision ops.DType, batch int) preparation {
	return func(rng *ops.RNG) (*Trial, error) {
		model := nn.Mixed(models.NewGPT(rng, config), precision)
		tokens := func() *ops.Tensor { return rng.RandInt(0, config.Vocab, batch, config.Context) }
		return training(rng, model,
			func() []*ops.Tensor { return []*ops.Tensor{tokens(), tokens()} },
			func(in []*ops.Tensor) *ops.Tensor { return model.Loss(in[0], in[1]) })
	}
}

func unet(rng *ops.RNG) (*Trial, error) {
	width, batch, precision := 24, 4, ops.F32
	if OnGPU(rng.Device()) {
		width, batch, precision = 96, 48, ops.BF16
	}
	model := nn.Mixed(models.NewUNet(rng, width), precision)
	pictures := func() *ops.Tensor { return rng.RandN(ops.F32, batch, 3, 64, 64) }
	return training(rng, model,
		func() []*ops.Tensor { return []*ops.Tensor{pictures(), pictures()} },
		func(in []*ops.Tensor) *ops.Tensor { return model.Loss(in[0], in[1]) })
}

func mobileNet(rng *ops.RNG) (*Trial, error) {
	if OnGPU(rng.Device()) {
		return classifier(models.NewMobileNetV2, ops.BF16, 128, 3, 224, 224)(rng)
	}
	t, err := classifier(models.NewMobileNetV2, ops.F32, 8, 3, 224, 224)(rng)
	if err != nil {
		return nil, err
	}
	t.precise = func() (*Trial, error) {
		model, err := nn.Clone(nn.Mixed(t.model.(*models.Classifier), ops.F64), nn.WithDType(ops.F64))
		if err != nil {
			return nil, err
		}
		return training(rng, model,
			func() []*ops.Tensor {
				return []*ops.Tensor{rng.RandN(ops.F64, t.inputs[0][0].Shape()...), rng.RandInt(0, 10, t.inputs[0][1].Shape()...)}
			},
			func(in []*ops.Tensor) *ops.Tensor { return model.Loss(in[0], in[1]) })
	}
	return t, nil
}

func llama(rng *ops.RNG) (*Trial, error) {
	config := models.LlamaConfig{Vocab: 32000, Width: 2048, Hidden: 8192, Heads: 32, KeyHeads: 8, Layers: 10}
	model := nn.Mixed(models.NewLlama(rng, config), ops.BF16)
	tokens := func() *ops.Tensor { return rng.RandInt(0, config.Vocab, 4, 2048) }
	return training(rng, model,
		func() []*ops.Tensor { return []*ops.Tensor{tokens(), tokens()} },
		func(in []*ops.Tensor) *ops.Tensor { return model.Loss(in[0], in[1]) })
}

// nnue is a chess evaluator: (768 → 512) × 2 perspectives → 1, with 32 active features a side.
func nnue(rng *ops.RNG) (*Trial, error) {
	const batch, features, active, hidden = 16384, 768, 32, 512
	model := &struct {
		Weight, Bias *ops.Var
		Out          *nn.Linear
	}{
		ops.NewVar(rng.RandN(ops.F32, features, hidden).Mul(0.02)),
		ops.NewVar(ops.Zeros(rng.Device(), ops.F32, hidden)),
		nn.NewLinear(rng, 2*hidden, 1),
	}
	position := func() *ops.Tensor { return rng.RandInt(0, features, batch, active).Cast(ops.I32) }
	side := func(index *ops.Tensor) *ops.Tensor { return index.SparseAffine(model.Weight, model.Bias, nil) }
	return training(rng, model,
		func() []*ops.Tensor { return []*ops.Tensor{position(), position(), rng.Rand(ops.F32, batch)} },
		func(in []*ops.Tensor) *ops.Tensor {
			h := ops.Concat(1, side(in[0]), side(in[1])).SquaredClippedReLU(1)
			return nn.MSE(model.Out.Forward(h).Sigmoid().Squeeze(1), in[2])
		})
}

// lstm predicts characters with two layers, over 200 tokens.
func lstm(rng *ops.RNG) (*Trial, error) {
	const vocab, length = 65, 200
	width, batch := 64, 16
	if OnGPU(rng.Device()) {
		width, batch = 512, 48
	}
	model := &struct {
		Token *nn.Embedding
		Body  *nn.LSTM
		Head  *nn.Linear
	}{nn.NewEmbedding(rng, vocab, width), nn.NewLSTM(rng, width, width, nn.Layers(2)), nn.NewLinear(rng, width, vocab)}
	tokens := func() *ops.Tensor { return rng.RandInt(0, vocab, batch, length) }
	return training(rng, model,
		func() []*ops.Tensor { return []*ops.Tensor{tokens(), tokens()} },
		func(in []*ops.Tensor) *ops.Tensor {
			logits := model.Head.Forward(model.Body.Forward(model.Token.Forward(in[0])))
			return nn.CrossEntropy(logits.Flatten(0, 1), in[1].Reshape(-1))
		})
}

// decode is one greedy token of GPT-2 at the end of a cache of 256.
func decode(rng *ops.RNG) (*Trial, error) {
	const cached = 256
	dtype := ops.F32
	if OnGPU(rng.Device()) {
		dtype = ops.BF16
	}
	model, err := lm.New(rng, lm.Config{
		Architecture: "gpt2", Vocab: gpt2.Vocab, Context: gpt2.Context, Width: gpt2.Width, Heads: gpt2.Heads, Layers: gpt2.Layers, DType: dtype,
	})
	if err != nil {
		return nil, err
	}
	caches, steps := model.NewCaches(1, cached), 0
	for _, c := range caches {
		if err := errors.Join(c.Keys.Assign(rng.RandN(dtype, c.Keys.Shape()...)), c.Values.Assign(rng.RandN(dtype, c.Values.Shape()...))); err != nil {
			return nil, err
		}
	}
	batch := func() []*ops.Tensor { return []*ops.Tensor{rng.RandInt(0, gpt2.Vocab, 1, 1)} }
	return newTrial(rng, nil, batch, func(in []*ops.Tensor) (*ops.Tensor, error) {
		steps++
		for _, c := range caches {
			c.SetLen(cached - batches + steps%batches)
		}
		token := model.Decode(in[0], caches).ArgMax(-1)
		return token, ops.Eval(token)
	})
}
