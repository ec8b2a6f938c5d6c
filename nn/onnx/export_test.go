package onnx

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/weft-ml/weft/encoding/array"
	"github.com/weft-ml/weft/encoding/quant"
	"github.com/weft-ml/weft/fft"
	"github.com/weft-ml/weft/internal/test/testenv"
	"github.com/weft-ml/weft/internal/training/models"
	"github.com/weft-ml/weft/linalg"
	"github.com/weft-ml/weft/nn"
	"github.com/weft-ml/weft/ops"
)

type tensor = *ops.Tensor

func single(f func(x tensor) tensor) func(...tensor) []tensor {
	return func(in ...tensor) []tensor { return []tensor{f(in[0])} }
}

// TestExport gives each file to ONNX Runtime and to Load, at sizes other than those that it was traced at.
func TestExport(t *testing.T) {
	dev := device(t)
	rng := ops.NewRNG(dev, 1)
	cnn, lstm := nn.Eval(models.NewCNN(rng)), nn.NewLSTM(rng, 6, 8, nn.Layers(2), nn.Bidirectional())
	gpt := models.NewGPT(rng, models.GPTConfig{Vocab: 50, Context: 32, Width: 16, Heads: 2, Layers: 2})
	down, up := nn.NewConv2d(rng, 3, 4, 3, nn.Stride(2), nn.Padding(1)), nn.NewConvTranspose2d(rng, 4, 2, 4, nn.Stride(2), nn.Padding(1))
	norm, imported := nn.Eval(nn.NewBatchNorm2d(dev, 4)), mustLoad(t, convNet())
	coded, err := loadBytes(dev, encode(t, quantizedLayer(8, 20)))
	testenv.Must(t, err)
	convs, err := loadBytes(dev, encode(t, quantizedConvs()))
	testenv.Must(t, err)
	batch, text, picture := map[int]string{0: "batch"}, map[int]string{0: "batch", 1: "length"}, map[int]string{0: "batch", 2: "height", -1: "width"}
	experts := ops.NewVar(rng.RandN(ops.F32, 4, 3, 4))
	table, err := normal(4, 32).Convert(array.BF16)
	testenv.Must(t, err)
	packed, err := ops.NewPackedVar(dev, ops.F32, quant.BF16, bytes.NewReader(table.Data), table.Shape)
	testenv.Must(t, err)
	ids := func(shape ...int) array.Array { return integers[int64](0, 50, shape...) }

	for _, c := range []struct {
		name    string
		model   any
		forward func(...tensor) []tensor
		axes    map[int]string
		inputs  []array.Array // of which the first is the example
	}{
		{"cnn", cnn, single(cnn.Forward), batch, []array.Array{normal(1, 1, 28, 28), normal(13, 1, 28, 28)}},
		{"gpt", gpt, single(gpt.Forward), text, []array.Array{ids(2, 32), ids(1, 1), ids(17, 5)}},
		{"lstm", lstm, func(in ...tensor) []tensor {
			y, h, c := lstm.Run(in[0], nil, nil)
			return []tensor{y, h, c}
		}, text, []array.Array{normal(2, 5, 6), normal(1, 1, 6), normal(19, 40, 6)}},
		{"fourier", nil, single(func(x tensor) tensor { return fft.IRFFT(fft.RFFT(x).Tanh(), fft.Length(9)) }), nil, []array.Array{normal(3, 12)}},
		{"pictures", nil, func(in ...tensor) []tensor {
			y := norm.Forward(down.Forward(in[0])).SiLU()
			return []tensor{up.Forward(y), y.MaxPool2d([2]int{2, 2}), y.MaxPool2d([2]int{3, 3}, ops.Stride(2), ops.Padding(1)), y.Mean(2, 3), y.PadReflect(1, 2)}
		}, picture, []array.Array{normal(2, 3, 16, 20), normal(1, 3, 77, 13)}},
		{"levels", nil, single(func(x tensor) tensor {
			y := down.Forward(x).GroupNorm(2, nil, nil, 1e-5)
			return y.Interpolate(ops.Nearest, 2*y.Size(2), 2*y.Size(3))
		}), picture, []array.Array{normal(2, 3, 4, 6), normal(1, 3, 30, 13)}},
		{"operations", nil, func(in ...tensor) []tensor {
			x := in[0]
			top, at := x.TopK(-1, 2)
			return []tensor{
				x.CumSum(1), top, x.Flip(1).Slice(1, 1, 1000, 2), x.Softplus().Expm1(), x.LogSoftmax(1), x.Var(1), x.ArgMax(1), x.RMSNorm(1, nil, 1e-5),
				ops.ZerosLike(x).ScatterAdd(2, at, top), x.Unfold(1, 2, 1).Sum(-1), ops.Concat(1, x, x.Narrow(1, -1, 1)).GELU(), x.Triu(1),
			}
		}, text, []array.Array{normal(2, 6, 4), normal(1, 41, 4)}},
		{"far from the example", nil, func(in ...tensor) []tensor {
			x, n := in[0], in[0].Size(1)
			heads, channels := x.Unsqueeze(1), x.Transpose(1, 2)
			return []tensor{
				x.Slice(1, 0, 100, 1), x.Slice(1, -100, n, 1), x.Slice(1, -3, n, 1), x.Slice(1, 0, n, 50), x.Roll(1, -5), x.Roll(1, 40), x.Diagonal(1, 2),
				heads.Attention(heads, heads, ops.Causal(), ops.SlidingWindow(63, 0)), channels.Pad(0, 0, (64-n%64)%64), ops.Linspace(dev, ops.F32, 0, 1, n),
				channels.AvgPool1d(3, ops.Stride(2), ops.Padding(1)), channels.AvgPool1d(3, ops.Padding(1), ops.ExcludePadding()), x.Mean(), x.Std(),
				x.Abs().Cast(ops.U8).Neg(), x.ExpertLinear(experts, x.ArgMax(2)), x.ArgMin(2).Embedding(packed),
			}
		}, text, []array.Array{normal(2, 6, 4), normal(3, 7, 4), normal(1, 128, 4), normal(2, 157, 4)}},
		{"short", nil, func(in ...tensor) []tensor {
			return []tensor{in[0].Slice(1, -3, in[0].Size(1), 1), in[0].Roll(1, -5), in[0].Transpose(0, 1).MatMul(in[0]).Diagonal(0, 1), ops.Linspace(dev, ops.F32, 0, 1, in[0].Size(1))}
		}, text, []array.Array{normal(2, 6), normal(1, 1), normal(3, 2), normal(1, 4)}},
		{"fixed", nil, single(func(x tensor) tensor {
			return x.Interpolate(ops.Bilinear, 7, 9).AvgPool2d([2]int{3, 3}, ops.Padding(1))
		}), nil, []array.Array{normal(1, 2, 4, 5)}},
		{"quantised", coded, single(coded.Forward), batch, []array.Array{normal(2, 8), normal(5, 8)}},
		{"quantised convolutions", convs, single(convs.Forward), batch, []array.Array{normal(2, 3, 8, 9), normal(3, 3, 8, 9)}},
		{"imported", imported, single(imported.Forward), batch, []array.Array{normal(2, 3, 6, 6), normal(21, 3, 6, 6)}},
	} {
		t.Run(c.name, func(t *testing.T) {
			on := dev
			if c.model == any(imported) {
				on = imported.Device
			}
			var inputs, wants []arrays
			var names []string
			for _, x := range c.inputs {
				want := arrays{}
				names = nil
				for i, y := range c.forward(tensorOf(on, x)) {
					names = append(names, fmt.Sprint("y", i))
					want[names[i]] = arrayOf(t, y)
				}
				inputs, wants = append(inputs, arrays{"x": x}), append(wants, want)
			}
			path := filepath.Join(t.TempDir(), "m.onnx")
			testenv.Must(t, Export(path, Graph{Model: c.model, Forward: c.forward, Inputs: []Input{{"x", tensorOf(on, c.inputs[0]), c.axes}}, Outputs: names}))
			m, err := Load(dev, path)
			testenv.Must(t, err)
			for _, p := range nn.Parameters(c.model) {
				if m.Weights[p.Name] == nil && p.Var.Numel() > 1 {
					t.Errorf("the file has no weight %q", p.Name)
				}
			}
			for name, w := range m.Weights {
				if c.model == nil && w.DType() != ops.F32 {
					t.Errorf("the file has %s as %v, which is its packed storage", name, w)
				}
			}
			for i, in := range inputs {
				near(t, mustRun(t, m, in), wants[i], 1e-5)
			}
			for i, got := range peer(t, path, inputs...) {
				near(t, got, wants[i], 1e-5)
			}
		})
	}
}

func switching(x tensor) tensor {
	if x.Size(0) > 5000 {
		return x.Neg()
	}
	return x.Abs()
}

func TestExportTriesNoSizePastTheGreatest(t *testing.T) {
	dev, path := device(t), filepath.Join(t.TempDir(), "m.onnx")
	g := Graph{Forward: single(switching), Inputs: []Input{{"x", ops.Zeros(dev, ops.F32, 3), map[int]string{0: "n"}}}, Outputs: []string{"y"}, Greatest: map[string]int{"n": 5000}}
	testenv.Must(t, Export(path, g))
	m, err := Load(dev, path)
	testenv.Must(t, err)
	near(t, mustRun(t, m, arrays{"x": array.FromSlice([]float32{-1, 2}, 2)}), arrays{"y": array.FromSlice([]float32{1, 2}, 2)}, 0)
	g.Greatest = map[string]int{"m": 5000}
	testenv.WantError(t, Export(path, g), `no axis is called "m"`)
}

func TestWhatExportRefuses(t *testing.T) {
	dev := device(t)
	rng, path := ops.NewRNG(dev, 1), filepath.Join(t.TempDir(), "m.onnx")
	for want, forward := range map[string]func(tensor) tensor{
		"must be an ops.Scan": func(x tensor) tensor {
			for range x.Size(0) {
				x = x.Sin()
			}
			return x
		},
		"Greatest leaves out": switching,
		"makes data in Go":    func(x tensor) tensor { return x.Add(ops.FromSlice(dev, make([]float32, x.Size(0)), x.Size(0), 1)) },
		"takes only the size": func(x tensor) tensor { return x.Reshape(12) },
		"random numbers":      nn.NewDropout(rng, 0.5).Forward,
		"in training mode":    nn.NewBatchNorm1d(dev, 4).Forward,
		"runs on the host":    func(x tensor) tensor { return linalg.Det(x.Transpose(0, 1).MatMul(x)) },
	} {
		in := Input{"x", ops.Zeros(dev, ops.F32, 3, 4), map[int]string{0: "n"}}
		testenv.WantError(t, Export(path, Graph{Forward: single(forward), Inputs: []Input{in}, Outputs: []string{"y"}}), want)
	}
	if _, err := os.Stat(path); !errors.Is(err, os.ErrNotExist) {
		t.Errorf("a file was left: %v", err)
	}
}
