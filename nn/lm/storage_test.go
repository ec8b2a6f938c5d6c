package lm_test

import (
	"math"
	"testing"

	"github.com/weft-ml/weft"
	"github.com/weft-ml/weft/encoding/gguf"
	"github.com/weft-ml/weft/encoding/quant"
	"github.com/weft-ml/weft/internal/test/testenv"
	"github.com/weft-ml/weft/nn"
	"github.com/weft-ml/weft/nn/lm"
	"github.com/weft-ml/weft/nn/optim"
	"github.com/weft-ml/weft/ops"
)

func savedNew(t *testing.T, dev *ops.Device, c lm.Config) string {
	m, err := lm.New(ops.NewRNG(dev, 1), c)
	testenv.Must(t, err)
	dir := t.TempDir()
	testenv.Must(t, m.Save(dir))
	return dir
}

func loadWith(t *testing.T, dev *ops.Device, path string, options ...lm.Option) *lm.Model {
	t.Helper()
	m, err := lm.Load(dev, path, options...)
	testenv.Must(t, err)
	return m
}

// distance returns the root mean square of a - b over that of b.
func distance(t *testing.T, a, b *ops.Tensor) float64 {
	d := a.Cast(ops.F32).Sub(b)
	return math.Sqrt(values(t, d.Mul(d).Sum().Div(b.Mul(b).Sum()))[0])
}

// The types are those that llama-quantize chooses.
func TestQuantizedModels(t *testing.T) {
	dev := open(t)
	for _, c := range []struct {
		config       lm.Config
		quantization lm.Quantization
		types        map[string]gguf.Type
	}{
		{lm.Config{Architecture: "llama", Width: 256, Hidden: 96, Layers: 2, KVHeads: 1}, "q4_k_m", map[string]gguf.Type{
			"token_embd": gguf.Q4K, "output": gguf.Q6K, "output_norm": gguf.F32, "blk.1.attn_k": gguf.Q4K,
			"blk.0.attn_v": gguf.Q4K, "blk.1.attn_v": gguf.Q6K, "blk.0.ffn_down": gguf.Q5_0, "blk.1.ffn_down": gguf.Q8_0,
		}},
		{lm.Config{Architecture: "gpt2", Width: 64, Hidden: 24, Layers: 1, DType: ops.BF16}, "q4_0", map[string]gguf.Type{
			"token_embd": gguf.Q8_0, "position_embd": gguf.F32, "blk.0.attn_qkv": gguf.Q4_0, "blk.0.ffn_down": gguf.F16,
		}},
		{lm.Config{Architecture: "mixtral", Width: 64, Hidden: 32, Layers: 1, KVHeads: 1}, "q4_0", map[string]gguf.Type{
			"blk.0.attn_q": gguf.Q4_0, "blk.0.attn_k": gguf.Q8_0, "blk.0.ffn_gate_inp": gguf.F32, "blk.0.ffn_up_exps": gguf.Q4_0,
		}},
	} {
		t.Run(c.config.Architecture, func(t *testing.T) {
			c.config.Vocab, c.config.Context, c.config.Heads = 40, 32, 2
			dir, ids, quantized := savedNew(t, dev, c.config), upTo(dev, 20), lm.WithQuantization(c.quantization)
			original := load(t, dev, dir)
			path := savedGGUF(t, original, quantized)
			_, tensors := readGGUF(t, path)
			for name, want := range c.types {
				if got := tensors[name+".weight"]; got.Type != want || got.Name == "" {
					t.Errorf("%s is %v, want %v", name, got.Type, want)
				}
			}

			// Quantising while loading gives the file's model, and either is written as that file.
			exact, early := load(t, dev, path), loadWith(t, dev, dir, quantized, lm.WithDType(ops.F32))
			want := exact.Forward(ids)
			wantNear(t, "quantised while loading", values(t, early.Forward(ids)), values(t, want), 1e-6)
			for _, again := range []string{savedGGUF(t, loadWith(t, dev, dir, quantized)), savedGGUF(t, exact, quantized)} {
				_, got := readGGUF(t, again)
				wantSameTensors(t, got, tensors)
			}
			if projection(exact, "qkv").Weight.Parts()[0].Storage() == 0 || exact.Token.Weight.Storage() == 0 {
				t.Error("the weights are not packed")
			}

			plain := t.TempDir()
			testenv.Must(t, exact.Save(plain))
			wantNear(t, "dequantised", values(t, load(t, dev, plain).Forward(ids)), values(t, want), 1e-4)
			if d := distance(t, want, original.Forward(ids)); !(0.001 < d && d < 0.25) {
				t.Errorf("quantising moved the logits by %v", d)
			}
			if d := distance(t, loadWith(t, dev, path).Forward(ids), want); !(d < 0.03) {
				t.Errorf("rounding the activations moved the logits by %v", d)
			}

			// LoRA trains over it, and is merged when it is saved.
			tune(t, exact, exact.AddLoRA(ops.NewRNG(dev, 2), 4, 8), ids)
			if projection(exact, "qkv").Weight.Parts()[0].Storage() == 0 {
				t.Error("training the adapters unpacked the weights")
			}
			wantNear(t, "tuned", values(t, load(t, dev, savedGGUF(t, exact)).Forward(ids)), values(t, exact.Forward(ids)), 1e-4)
		})
	}
}

func TestHalfFilesStaySmallOnTheCPU(t *testing.T) {
	for dtype, storage := range map[ops.DType]quant.Type{ops.BF16: quant.BF16, ops.F16: quant.F16} {
		dev, err := weft.Open("cpu")
		testenv.Must(t, err)
		defer dev.Close()
		architecture := map[ops.DType]string{ops.BF16: "llama", ops.F16: "gpt2"}[dtype]
		dir, ids := savedNew(t, open(t), lm.Config{Architecture: architecture, Vocab: 64, Context: 16, Width: 128, Layers: 1, Heads: 2, DType: dtype}), upTo(dev, 9)
		small := loadWith(t, dev, dir)
		if used, n := dev.Stats().Peak, nn.NumParameters(small); used > n*9/4 || small.Token.Weight.Storage() != storage {
			t.Errorf("%d parameters of %v took %d bytes", n, dtype, used)
		}
		wide := load(t, dev, dir)
		if small.DType() != ops.F32 || small.Config() != wide.Config() || small.NewCaches(1, 4)[0].Keys.DType() != ops.F32 || wide.Token.Weight.Storage() != 0 {
			t.Errorf("it computes in %v, and is %v", small.DType(), small.Config())
		}
		wantNear(t, "logits", values(t, small.Forward(ids)), values(t, wide.Forward(ids)), 1e-5)

		a, b := t.TempDir(), t.TempDir()
		testenv.Must(t, small.Save(a))
		testenv.Must(t, wide.Save(b))
		if contents(t, a)["model.safetensors"] != contents(t, b)["model.safetensors"] {
			t.Error("it is saved differently")
		}
		for _, m := range []*lm.Model{small, wide} {
			opt := optim.NewSGD(m, 0.01)
			for range 3 {
				testenv.Must(t, opt.Minimize(nextTokenLoss(m, ids)))
			}
		}
		wantNear(t, "trained", values(t, small.Forward(ids)), values(t, wide.Forward(ids)), 1e-5)
	}
}
