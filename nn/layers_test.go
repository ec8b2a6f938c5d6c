package nn_test

import (
	"errors"
	"math"
	"testing"

	"github.com/weft-ml/weft/autograd"
	"github.com/weft-ml/weft/internal/test/testenv"
	"github.com/weft-ml/weft/nn"
	"github.com/weft-ml/weft/nn/internal/oracle"
	"github.com/weft-ml/weft/ops"
)

func TestInitialization(t *testing.T) {
	rng := oracle.RNG(t)
	initialized := func(f func(*ops.RNG, *ops.Var, ...nn.Option) error, options ...nn.Option) *ops.Var {
		v := ops.NewVar(ops.Zeros(rng.Device(), ops.F32, 300, 20, 5)) // The fans are 100 in and 1500 out.
		testenv.Must(t, f(rng, v, options...))
		return v
	}
	attention := nn.NewMultiheadAttention(rng, 200, 4)
	for name, c := range map[string]struct {
		v        *ops.Var
		variance float64
		uniform  bool
	}{
		"Linear":          {nn.NewLinear(rng, 100, 300).Weight, 1.0 / 300, true},
		"Linear's bias":   {nn.NewLinear(rng, 4, 30000).Bias, 1.0 / 12, true},
		"Conv2d":          {nn.NewConv2d(rng, 20, 400, 3, nn.Groups(2)).Weight, 1.0 / 270, true},
		"ConvTranspose2d": {nn.NewConvTranspose2d(rng, 400, 10, 3).Weight, 1.0 / 270, true},
		"Embedding":       {nn.NewEmbedding(rng, 300, 100).Weight, 1, false},
		"InitStd":         {nn.NewLinear(rng, 300, 100, nn.InitStd(0.02)).Weight, 4e-4, false},
		"GRU":             {nn.NewGRU(rng, 200, 50).Weights["weight_ih_l0"], 1.0 / 150, true},
		"in projection":   {attention.InProjWeight, 2.0 / 800, true},
		"out projection":  {attention.OutProj.Weight, 1.0 / 600, true},
		"XavierUniform":   {initialized(nn.XavierUniform), 2.0 / 1600, true},
		"XavierNormal":    {initialized(nn.XavierNormal, nn.Gain(3)), 18.0 / 1600, false},
		"KaimingUniform":  {initialized(nn.KaimingUniform), 2.0 / 100, true},
		"KaimingNormal":   {initialized(nn.KaimingNormal, nn.FanOut()), 2.0 / 1500, false},
	} {
		z := c.v.Tensor().Div(math.Sqrt(c.variance))
		oracle.Is(t, name+": the mean and mean square", ops.Stack(0, z.Mean(), z.Square().Mean()), 0.02, 0, 1)
		if peak := oracle.Values(t, z.Abs().Max())[0]; (peak < 1.7321) != c.uniform {
			t.Errorf("%s reaches %v standard deviations", name, peak)
		}
	}
	oracle.Is(t, "the padding row", nn.NewEmbedding(rng, 3, 2, nn.PaddingIndex(-1)).Weight.Tensor().Select(0, 2), 0, 0, 0)
}

func TestMixedPrecision(t *testing.T) {
	rng := oracle.RNG(t)
	dev := rng.Device()
	for name, c := range map[string]struct {
		layer nn.Layer
		x     tensor
	}{
		"images": {nn.Sequential(nn.NewConv2d(rng, 2, 4, 3), nn.NewBatchNorm2d(dev, 4), nn.NewGroupNorm(dev, 2, 4), nn.NewAvgPool2d(2),
			nn.Flatten, nn.NewLinear(rng, 16, 3)), rng.RandN(ops.F32, 4, 2, 6, 6)},
		"tokens": {nn.Sequential(nn.NewEmbedding(rng, 9, 8), nn.NewTransformerEncoder(rng, 1, 8, 2, 8, nn.WithDropout(0),
			nn.WithActivation(nn.GELU), nn.WithRotary(nn.Rotary{})), nn.NewRMSNorm(dev, 8)), rng.RandInt(0, 9, 2, 5)},
		"sequences": {nn.Sequential(nn.NewLSTM(rng, 3, 4), nn.NewGRU(rng, 4, 3)), rng.RandN(ops.F32, 2, 6, 3)},
	} {
		w, want := nn.Parameters(c.layer)[0].Var, c.layer.Forward(c.x)
		target := rng.RandN(ops.F32, want.Shape()...)
		for precision, tolerance := range map[ops.DType]float64{ops.BF16: 4e-2, ops.F16: 5e-3} {
			got := nn.Mixed(c.layer, precision).Forward(c.x)
			grad := autograd.Grad(nn.MSE(got, target), w)[0]
			if got.DType() != precision || grad.DType() != ops.F32 {
				t.Errorf("%s in %v gives %v, with a gradient of %v", name, precision, got.DType(), grad.DType())
			}
			oracle.Near(t, name, got, want, tolerance)
			wantGrad := autograd.Grad(nn.MSE(want, target), w)[0]
			oracle.Is(t, name+": the gradient's relative error", grad.Sub(wantGrad).Norm(2).Div(wantGrad.Norm(2)), tolerance, 0)

			stored, err := nn.Clone(c.layer, nn.WithDType(precision))
			testenv.Must(t, err)
			oracle.Near(t, name+" with half weights", nn.Mixed(stored, precision).Forward(c.x), want, tolerance)
			oracle.Near(t, name+" with half weights in F32", nn.Mixed(stored, ops.F32).Forward(c.x), want, tolerance)
		}
	}
}

func TestDecodingWithACache(t *testing.T) {
	rng := oracle.RNG(t)
	dev, decoder := rng.Device(), nn.Eval(nn.NewTransformerDecoder(rng, 2, 8, 2, 8, nn.WithRotary(nn.Rotary{})))
	x, memory := evaluated(t, rng.RandN(ops.F32, 2, 7, 8)), evaluated(t, rng.RandN(ops.F32, 2, 3, 8))
	want, caches := evaluated(t, decoder.Decode(x, memory, nn.Causal())), decoder.NewCaches(2, 7)
	decode := func(n int) {
		at := caches[0].Len()
		got := decoder.Decode(x.NarrowAt(1, at, n), memory, nn.Causal(), nn.WithCache(caches...))
		oracle.Near(t, "the output", got, want.NarrowAt(1, at, n), 1e-5)
	}
	decode(2)
	decode(2)
	decode(1)
	misses := dev.Stats().PlanMisses
	decode(1)
	decode(1)
	testenv.WantError(t, ops.Try(func() { decoder.Decode(x, memory, nn.WithCache(caches...)) }), "no room for 7 more")
	for _, c := range caches {
		c.SetLen(3)
	}
	if misses = dev.Stats().PlanMisses - misses; misses > 0 {
		t.Errorf("new tokens compiled %d plans", misses)
	}
	decode(1)
}

func TestPaddingOfSequencesMayBeAnything(t *testing.T) {
	rng := oracle.RNG(t)
	gru, x := nn.NewGRU(rng, 2, 3, nn.Bidirectional()), rng.RandN(ops.F32, 1, 3, 2)
	_, want := gru.Run(x, nil)
	_, got := gru.Run(ops.Concat(1, x, x.Mul(math.NaN())), nil, nn.Lengths(3))
	w := gru.Weights["weight_ih_l0_reverse"]
	oracle.Near(t, "the state", got, want, 1e-6)
	oracle.Near(t, "the gradient", autograd.Grad(got.Sum(), w)[0], autograd.Grad(want.Sum(), w)[0], 1e-6)
}

func TestSampling(t *testing.T) {
	rng := oracle.RNG(t)
	dev := rng.Device()
	classes := nn.Categorical{Logits: ops.FromSlice(dev, []float32{1, 0, 3}).Log().Expand(20000, 3)}.Sample(rng)
	oracle.Is(t, "the shares", classes.OneHot(3).Cast(ops.F32).Mean(0), 0.01, 0.25, 0, 0.75)
	std := ops.Full(dev, ops.F32, 2)
	normal := nn.Normal{Mean: ops.Full(dev, ops.F32, 3, 20000), Std: std}
	x, fixed := normal.RSample(rng), normal.Sample(rng)
	oracle.Is(t, "the moments", ops.Stack(0, x.Mean(), x.Std(), fixed.Std()), 0.02, 3, 2, 2)
	oracle.Is(t, "the gradients", ops.Stack(0, autograd.Grad(x.Std(), std)[0], autograd.Grad(fixed.Std(), std)[0]), 0.02, 1, 0)
}

func TestLossesAtTheirEdges(t *testing.T) {
	dev := oracle.RNG(t).Device()
	x := ops.FromSlice(dev, []float32{0, 4})
	oracle.Is(t, "the slope of a root", autograd.Grad(nn.PowerError(x, ops.ZerosLike(x), 0.5, nn.Reduce(nn.Sum)), x)[0], 1e-6, 0, 0.25)
	oracle.Is(t, "SmoothL1 at 0", nn.SmoothL1(x, ops.ZerosLike(x), nn.Threshold(0)), 0, 2)
	oracle.Is(t, "a sum of BF16", nn.MSE(ops.Ones(dev, ops.BF16, 4097), ops.Zeros(dev, ops.F32), nn.Reduce(nn.Sum)), 0, 4097)

	logits, label := ops.FromSlice(dev, []float32{200, 0, float32(math.Inf(-1))}, 1, 3), ops.FromSlice(dev, []uint8{0})
	for name, loss := range map[string]tensor{
		"Focal":    nn.Focal(logits, label, nn.Gamma(0.5)),
		"weighted": nn.CrossEntropy(logits, label, nn.Weights(ops.Ones(dev, ops.F32, 3))),
		"ignored":  nn.CrossEntropy(logits, label, nn.IgnoreIndex(0), nn.Reduce(nn.Sum)),
	} {
		oracle.Is(t, name, loss, 0, 0)
		oracle.Is(t, name+"'s gradient", autograd.Grad(loss, logits)[0], 0, 0, 0, 0)
	}
	oracle.Is(t, "no weights", nn.CrossEntropy(logits, label, nn.Weights(nil), nn.Weights((*ops.Var)(nil))), 0, 0)
	p, y := ops.FromSlice(dev, []float64{0, 1, 0, 1, 1e-20}), ops.FromSlice(dev, []float64{0, 1, 1, 0, 1})
	oracle.Is(t, "the slope of BCE", autograd.Grad(nn.BCE(p, y, nn.Reduce(nn.Sum)), p)[0].Div(1e12), 1e-14, 0, 0, -1, 1, -1)
	if _, err := nn.CrossEntropy(logits, ops.FromSlice(dev, []int{3})).Item(); !errors.Is(err, ops.ErrIndex) {
		t.Errorf("a label out of range gives %v", err)
	}
}

func TestMistakes(t *testing.T) {
	rng := oracle.RNG(t)
	dev := rng.Device()
	x := func(shape ...int) tensor { return ops.Zeros(dev, ops.F32, shape...) }
	for want, mistake := range map[string]func(){
		"NewLinear: the option Stride does not apply":   func() { nn.NewLinear(rng, 1, 1, nn.Stride(2)) },
		"NewDropout: the option Epsilon does not apply": func() { nn.NewDropout(rng, 0, nn.Epsilon(2)) },
		"the sizes [0 1] must be positive":              func() { nn.NewLinear(rng, 0, 1) },
		"3 and 4 channels do not make 2":                func() { nn.NewConv2d(rng, 3, 4, 1, nn.Groups(2)) },
		"KernelWidth does not apply":                    func() { nn.NewMaxPool1d(2, nn.KernelWidth(2)) },
		"does not make 2 equal heads":                   func() { nn.NewMultiheadAttention(rng, 5, 2) },
		"the probability NaN":                           func() { nn.NewDropout(rng, math.NaN()) },
		"a layer is nil":                                func() { nn.Sequential(nn.Func(nil), nil) },
		"i32 is not a type of floats":                   func() { nn.Mixed(nn.ReLU, ops.I32) },
		"Linear(f32[2 4], f32[1 3])":                    func() { nn.NewLinear(rng, 3, 1).Forward(x(2, 4)) },
		"LayerNorm(f32[4]): axis -1 must have size 3":   func() { nn.NewLayerNorm(dev, 3, nn.WithoutAffine()).Forward(x(4)) },
		"to predict, use nn.Eval":                       func() { nn.NewBatchNorm1d(dev, 3).Forward(x(1, 3)) },
		"must be [batch, channels, height, width]":      func() { nn.NewBatchNorm2d(dev, 3).Forward(x(3, 3, 3)) },
		"BatchNorm(f32[2 1]): axis 1 must have size 3":  func() { nn.Eval(nn.NewBatchNorm1d(dev, 3)).Forward(x(2, 1)) },
		"which is [1 2 3]":                              func() { nn.NewGRU(rng, 1, 3).Run(x(2, 4, 1), x(2, 3)) },
		"the lengths [5 1] must be 2 numbers from 0 to": func() { nn.NewGRU(rng, 1, 3).Run(x(2, 4, 1), nil, nn.Lengths(5, 1)) },
		"MSE(f32[4 1], f32[4]): the target must":        func() { nn.MSE(x(4, 1), x(4)) },
		"MSE: an operand is nil":                        func() { nn.MSE(x(4), nil) },
		"CrossEntropy: an operand is nil":               func() { nn.CrossEntropy(x(4), nil) },
		"the sizes [0] must be positive":                func() { nn.NewLayerNorm(dev, 1, nn.LeadingSizes(0)) },
		"the fraction NaN":                              func() { _ = nn.Blend(nn.ReLU, nn.ReLU, math.NaN()) },
		"nn.ClassAxis":                                  func() { nn.CrossEntropy(x(2, 3, 5), x(2, 3).Cast(ops.I64)) },
		"must be integer labels, or probabilities":      func() { nn.CrossEntropy(x(2, 3), x(2)) },
		"one weight for each class":                     func() { nn.NLL(x(2, 3), x(2).Cast(ops.I64), nn.Weights(x(1))) },
		`two things have the name "0.weight"`: func() {
			snapshot(t, map[string]any{"0": nn.NewLinear(rng, 1, 1), "0.weight": ops.NewVar(x())})
		},
	} {
		testenv.WantError(t, ops.Try(mistake), want)
	}
}
