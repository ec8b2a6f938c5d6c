package nn_test

import (
	"strconv"
	"testing"

	"github.com/weft-ml/weft/autograd"
	"github.com/weft-ml/weft/internal/test/testenv"
	"github.com/weft-ml/weft/nn"
	"github.com/weft-ml/weft/nn/internal/oracle"
	"github.com/weft-ml/weft/ops"
)

// tolerance allows for F32 against PyTorch's F64.
const tolerance = 2e-5

type (
	tensor  = *ops.Tensor
	tensors = []*ops.Tensor
)

func list(ts ...tensor) tensors { return ts }

// compare loads PyTorch's state dict into model, and checks the outputs of call, their gradients by
// the inputs and the parameters, and the buffers afterwards.
func compare(t *testing.T, dev *ops.Device, name string, model any, call func(in tensors) tensors) {
	t.Run(name, func(t *testing.T) {
		part := func(part string) nn.State { return oracle.Part(t, dev, name, part) }
		testenv.Must(t, nn.LoadStateDict(model, part("state")))
		inputs, wrt := part("in"), map[string]ops.Value{}
		in := make(tensors, len(inputs))
		for i := range in {
			in[i] = inputs[strconv.Itoa(i)]
			wrt["in"+strconv.Itoa(i)] = in[i]
		}
		for _, p := range nn.Parameters(model) {
			wrt[p.Name] = p.Var
		}

		got, want, total := call(in), part("out"), ops.Zeros(dev, ops.F32)
		if len(got) != len(want) {
			t.Fatalf("got %d outputs, want %d", len(got), len(want))
		}
		for _, y := range got {
			total = total.Add(y.Reshape(-1).Mul(ops.Arange(dev, ops.F32, 1, y.Numel()+1, 1).Cos()).Sum())
		}
		wantGrads := part("grad")
		var targets []ops.Value
		for _, key := range wantGrads.Names() {
			targets = append(targets, wrt[key])
		}
		grads := autograd.Grad(total, targets...)
		testenv.Must(t, ops.Eval(append(grads, got...)...))
		for i, y := range got {
			oracle.Near(t, "output "+strconv.Itoa(i), y, want[strconv.Itoa(i)], tolerance)
		}
		for i, key := range wantGrads.Names() {
			oracle.Near(t, "the gradient by "+key, grads[i], wantGrads[key], tolerance)
		}
		after, err := nn.StateDict(model)
		testenv.Must(t, err)
		for key, buffer := range part("after") {
			oracle.Near(t, key, after[key], buffer, tolerance)
		}
	})
}

func TestLayersAgainstPyTorch(t *testing.T) {
	rng := oracle.RNG(t)
	dev := rng.Device()
	layers := map[string]nn.Layer{
		"Linear":                 nn.NewLinear(rng, 4, 3),
		"Linear without bias":    nn.NewLinear(rng, 4, 3, nn.WithoutBias()),
		"Embedding":              nn.NewEmbedding(rng, 5, 3),
		"Embedding with padding": nn.NewEmbedding(rng, 5, 3, nn.PaddingIndex(-1)),
		"Sequential":             nn.Sequential(nn.Flatten, nn.NewLinear(rng, 6, 4), nn.ReLU, nn.Sequential(nn.NewLinear(rng, 4, 2))),
		"LeakyReLU":              nn.LeakyReLU(0.2),

		"Conv1d":          nn.NewConv1d(rng, 4, 2, 3, nn.Stride(2), nn.Padding(1), nn.Groups(2)),
		"Conv2d":          nn.NewConv2d(rng, 2, 3, 3, nn.KernelWidth(2), nn.Stride(2, 1), nn.Padding(1, 0), nn.Dilation(1, 2)),
		"Conv2d same":     nn.NewConv2d(rng, 2, 2, 3, nn.SamePadding(), nn.Groups(2), nn.WithoutBias()),
		"ConvTranspose1d": nn.NewConvTranspose1d(rng, 2, 3, 3, nn.Stride(2), nn.OutputPadding(1)),
		"ConvTranspose2d": nn.NewConvTranspose2d(rng, 4, 2, 3, nn.Stride(2), nn.Padding(1), nn.Groups(2)),

		"MaxPool1d":         nn.NewMaxPool1d(3, nn.Stride(2), nn.Dilation(2)),
		"MaxPool2d":         nn.NewMaxPool2d(2, nn.KernelWidth(3), nn.CeilMode()),
		"AvgPool1d":         nn.NewAvgPool1d(2),
		"AvgPool2d":         nn.NewAvgPool2d(3, nn.Stride(2), nn.Padding(1), nn.ExcludePadding()),
		"AdaptiveAvgPool1d": nn.NewAdaptiveAvgPool1d(3),
		"AdaptiveAvgPool2d": nn.NewAdaptiveAvgPool2d(2, 3),
		"AdaptiveMaxPool1d": nn.NewAdaptiveMaxPool1d(3),
		"AdaptiveMaxPool2d": nn.NewAdaptiveMaxPool2d(2, 3),

		"LayerNorm":                 nn.NewLayerNorm(dev, 5),
		"LayerNorm of two axes":     nn.NewLayerNorm(dev, 4, nn.LeadingSizes(3), nn.Epsilon(0.1), nn.WithoutBias()),
		"LayerNorm without affine":  nn.NewLayerNorm(dev, 5, nn.WithoutAffine()),
		"RMSNorm":                   nn.NewRMSNorm(dev, 5),
		"GroupNorm":                 nn.NewGroupNorm(dev, 2, 4),
		"BatchNorm1d":               nn.NewBatchNorm1d(dev, 3),
		"BatchNorm2d":               nn.NewBatchNorm2d(dev, 3),
		"BatchNorm2d in evaluation": nn.Eval(nn.NewBatchNorm2d(dev, 3)),

		"self-attention": nn.NewMultiheadAttention(rng, 6, 2, nn.WithoutBias()),
		"encoder layer":  nn.Eval(nn.NewTransformerEncoderLayer(rng, 4, 2, 5)),
		"Sinusoidal":     nn.Func(func(x tensor) tensor { return nn.Sinusoidal(x, 6) }),
	}
	for a := nn.Identity; a < nn.Flatten; a++ {
		layers[a.String()] = a
	}
	for name, r := range map[string]nn.Rotary{"Rotary": {}, "Rotary interleaved": {Base: 50, Interleaved: true}} {
		layers[name] = nn.Func(func(x tensor) tensor { return r.Rotate(x, ops.Arange(dev, ops.I64, 3, 6, 1)) })
	}
	for name, layer := range layers {
		compare(t, dev, name, layer, func(in tensors) tensors { return list(layer.Forward(in[0])) })
	}
	norm := nn.NewBatchNorm1d(dev, 3, nn.Momentum(0.3), nn.WithoutAffine())
	compare(t, dev, "BatchNorm1d twice", norm, func(in tensors) tensors { return list(norm.Forward(in[0]), norm.Forward(in[1])) })
}

func TestRecurrentAgainstPyTorch(t *testing.T) {
	rng := oracle.RNG(t)
	dev, deep, lengths := rng.Device(), []nn.Option{nn.Layers(2), nn.Bidirectional()}, nn.Lengths(2, 4, 1)
	lstm := nn.NewLSTM(rng, 2, 3, deep...)
	compare(t, dev, "LSTM", lstm, func(in tensors) tensors { return list(lstm.Run(in[0], in[1], in[2])) })
	lstm = nn.NewLSTM(rng, 3, 2, deep...)
	compare(t, dev, "LSTM with lengths", lstm, func(in tensors) tensors { return list(lstm.Run(in[0], nil, nil, lengths)) })
	gru := nn.NewGRU(rng, 2, 3, nn.WithoutBias())
	compare(t, dev, "GRU", gru, func(in tensors) tensors { return list(gru.Run(in[0], in[1])) })
	gru = nn.NewGRU(rng, 3, 2, deep...)
	compare(t, dev, "GRU with lengths", gru, func(in tensors) tensors { return list(gru.Run(in[0], nil, lengths)) })
	rnn := nn.NewRNN(rng, 2, 3, deep...)
	compare(t, dev, "RNN", rnn, func(in tensors) tensors { return list(rnn.Run(in[0], in[1])) })
	rnn = nn.NewRNN(rng, 3, 2, append(deep, nn.WithActivation(nn.ReLU))...)
	compare(t, dev, "RNN with ReLU and lengths", rnn, func(in tensors) tensors { return list(rnn.Run(in[0], nil, lengths)) })
}

func TestCellsAgainstPyTorch(t *testing.T) {
	rng := oracle.RNG(t)
	dev, rnn, gru, lstm := rng.Device(), nn.NewRNNCell(rng, 2, 3), nn.NewGRUCell(rng, 2, 3), nn.NewLSTMCell(rng, 2, 3)
	compare(t, dev, "RNNCell", rnn, func(in tensors) tensors { return list(rnn.Step(in[0], in[1])) })
	rnn = nn.NewRNNCell(rng, 2, 3, nn.WithoutBias(), nn.WithActivation(nn.ReLU))
	compare(t, dev, "RNNCell with ReLU", rnn, func(in tensors) tensors { return list(rnn.Forward(in[0])) })
	compare(t, dev, "GRUCell", gru, func(in tensors) tensors { return list(gru.Step(in[0], in[1])) })
	compare(t, dev, "LSTMCell", lstm, func(in tensors) tensors { return list(lstm.Step(in[0], in[1], in[2])) })
	compare(t, dev, "LSTMCell without a batch", lstm, func(in tensors) tensors { return list(lstm.Forward(in[0])) })
}

func TestAttentionAgainstPyTorch(t *testing.T) {
	rng := oracle.RNG(t)
	dev, a := rng.Device(), nn.NewMultiheadAttention(rng, 6, 2)
	compare(t, dev, "causal attention", a, func(in tensors) tensors {
		return list(a.Attend(in[0], in[0], in[0], nn.Causal(), nn.KeyPaddingMask(in[1])))
	})
	compare(t, dev, "masked attention", a, func(in tensors) tensors {
		return list(a.Attend(in[0], in[0], in[0], nn.AttnMask(in[1]), nn.KeyPaddingMask(in[2])))
	})
	compare(t, dev, "cross-attention", a, func(in tensors) tensors { return list(a.Attend(in[0], in[1], in[2], nn.AttnMask(in[3]))) })

	encoder := nn.NewTransformerEncoder(rng, 2, 4, 2, 5, nn.WithDropout(0), nn.WithActivation(nn.GELU), nn.NormFirst(), nn.FinalNorm())
	compare(t, dev, "encoder", encoder, func(in tensors) tensors {
		return list(encoder.Encode(in[0], nn.Causal(), nn.KeyPaddingMask(in[1])))
	})
	layer := nn.Eval(nn.NewTransformerDecoderLayer(rng, 4, 2, 5, nn.NormFirst(), nn.WithoutBias()))
	compare(t, dev, "decoder layer", layer, func(in tensors) tensors { return list(layer.Decode(in[0], in[1], nn.MemoryMask(in[2]))) })
	decoder := nn.Eval(nn.NewTransformerDecoder(rng, 2, 4, 2, 5))
	compare(t, dev, "decoder", decoder, func(in tensors) tensors {
		return list(decoder.Decode(in[0], in[1], nn.Causal(), nn.MemoryPaddingMask(in[2])))
	})
}

func TestLossesAgainstPyTorch(t *testing.T) {
	type loss = func(in tensors, r nn.Option) tensor
	two := func(f func(a, b tensor, options ...nn.Option) tensor, options ...nn.Option) loss {
		return func(in tensors, r nn.Option) tensor {
			given := append(options[:len(options):len(options)], r)
			for i, option := range []func(ops.Value) nn.Option{nn.Weights, nn.PosWeight}[:len(in)-2] {
				given = append(given, option(in[2+i]))
			}
			return f(in[0], in[1], given...)
		}
	}
	three := func(f func(a, b, c tensor, options ...nn.Option) tensor, options ...nn.Option) loss {
		return func(in tensors, r nn.Option) tensor { return f(in[0], in[1], in[2], append(options, r)...) }
	}
	dev := oracle.RNG(t).Device()
	for name, f := range map[string]loss{
		"CrossEntropy":           two(nn.CrossEntropy),
		"CrossEntropy smoothed":  two(nn.CrossEntropy, nn.LabelSmoothing(0.1)),
		"CrossEntropy weighted":  two(nn.CrossEntropy, nn.LabelSmoothing(0.2), nn.IgnoreIndex(1)),
		"CrossEntropy of images": two(nn.CrossEntropy),
		"CrossEntropy of tokens": two(nn.CrossEntropy, nn.ClassAxis(-1)),
		"CrossEntropy of one":    two(nn.CrossEntropy),
		"CrossEntropy soft":      two(nn.CrossEntropy, nn.LabelSmoothing(0.1)),
		"NLL":                    two(nn.NLL),
		"Focal":                  two(nn.Focal, nn.Gamma(1.5)),
		"BCE":                    two(nn.BCE),
		"BCE at the ends":        two(nn.BCE),
		"BCEWithLogits":          two(nn.BCEWithLogits),
		"BinaryFocal":            two(nn.BinaryFocal),
		"Dice":                   two(nn.Dice),
		"KLDiv":                  two(nn.KLDiv),
		"KLDiv of logarithms":    two(nn.KLDiv, nn.LogTarget()),
		"MSE":                    two(nn.MSE),
		"MAE":                    two(nn.MAE),
		"PowerError":             func(in tensors, r nn.Option) tensor { return nn.PowerError(in[0], in[1], 2.6, r) },
		"Huber":                  two(nn.Huber, nn.Threshold(1.5)),
		"SmoothL1":               two(nn.SmoothL1, nn.Threshold(0.7)),
		"GaussianNLL":            three(nn.GaussianNLL, nn.Epsilon(0.1), nn.Full()),
		"PoissonNLL":             two(nn.PoissonNLL, nn.Full()),
		"PoissonNLL of rates":    two(nn.PoissonNLL, nn.PlainRate()),
		"Contrastive":            three(nn.Contrastive, nn.Margin(2.5)),
		"CosineEmbedding":        three(nn.CosineEmbedding, nn.Margin(-0.2)),
		"InfoNCE":                two(nn.InfoNCE),
		"MarginRanking":          three(nn.MarginRanking, nn.Margin(0.3)),
		"Triplet":                three(nn.Triplet),
		"Triplet swapped":        three(nn.Triplet, nn.NormOrder(3), nn.Swap(), nn.Margin(0.5)),
	} {
		compare(t, dev, name, nil, func(in tensors) tensors {
			return list(f(in, nn.Reduce(nn.Mean)), f(in, nn.Reduce(nn.Sum)), f(in, nn.Reduce(nn.None)))
		})
	}
	compare(t, dev, "KLDiv by batch", nil, func(in tensors) tensors { return list(nn.KLDiv(in[0], in[1], nn.Reduce(nn.BatchMean))) })
}

func TestDistributionsAgainstPyTorch(t *testing.T) {
	dev := oracle.RNG(t).Device()
	compare(t, dev, "Categorical", nil, func(in tensors) tensors {
		d := nn.Categorical{Logits: in[0]}
		return list(d.LogProb(in[1]), d.Entropy())
	})
	compare(t, dev, "Normal", nil, func(in tensors) tensors {
		d := nn.Normal{Mean: in[0], Std: in[1]}
		return list(d.LogProb(in[2]), d.Entropy())
	})
}
