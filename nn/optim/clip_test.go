package optim_test

import (
	"fmt"
	"math"
	"testing"

	"github.com/weft-ml/weft/backend/cpu"
	"github.com/weft-ml/weft/internal/test/testenv"
	"github.com/weft-ml/weft/nn/internal/oracle"
	"github.com/weft-ml/weft/nn/optim"
	"github.com/weft-ml/weft/ops"
)

func TestClipNormOverTheWholeRange(t *testing.T) {
	dev := oracle.RNG(t).Device()
	for _, c := range []struct {
		dtype       ops.DType
		unit, limit float64
	}{
		{ops.F32, 1e20, 1}, {ops.F32, 2.7e37, 1e-3}, {ops.F32, 1.5e18, 1}, {ops.F32, 1, 1}, {ops.F32, 1e-9, 1e-9}, {ops.F32, 1e-11, 1e-11},
		{ops.F32, 1e-25, 1e-25}, {ops.F32, 1e-36, 1e-36}, {ops.F32, 1e-25, 1}, {ops.F32, 1e20, 1e30}, {ops.F64, 1e200, 1}, {ops.F64, 1e-200, 1e-200},
	} {
		what, size := fmt.Sprint(c), min(c.limit, 13*c.unit)
		a, b := weight(dev, c.dtype, 0), ops.NewVar(ops.Zeros(dev, c.dtype, 2))
		opt := optim.NewSGD([]*ops.Var{a, b}, 1/size, optim.ClipNorm(c.limit))
		testenv.Must(t, opt.Minimize(a.Tensor().Mul(5*c.unit).Add(b.Tensor().Select(0, 1).Mul(12*c.unit))))
		oracle.Is(t, what+": the step", ops.Concat(0, a.Tensor().Reshape(1), b.Tensor()), 1e-6, -5.0/13, 0, -12.0/13)
		if c.unit != 2.7e37 { // That norm is beyond F32.
			oracle.Is(t, what+": the norm", opt.GradientNorm().Mul(1/c.unit), 1e-6, 13)
		}
	}
}

func TestClipNormReadsEachGradientOnceMore(t *testing.T) {
	dev := ops.NewDevice(cpu.New())
	defer dev.Close()
	w := ops.NewVar(ops.Zeros(dev, ops.F32, 64, 48))
	opt, g := optim.NewSGD(w, 1, optim.ClipNorm(1)), ops.FromSlice(dev, make([]float32, 64*48), 64, 48)
	report, err := dev.Profile(func() error { return opt.Apply([]*ops.Tensor{g}) })
	testenv.Must(t, err)
	if len(report[0].Kernels) != 2 { // the sums, and the update
		t.Errorf("the plan is\n%v", report[0])
	}
}

func TestMuonOfAHugeGradient(t *testing.T) {
	dev := oracle.RNG(t).Device()
	step := func(unit float64) *ops.Var {
		w := ops.NewVar(ops.Zeros(dev, ops.F32, 2, 2))
		testenv.Must(t, optim.NewMuon(w, 1).Apply([]*ops.Tensor{ops.FromSlice(dev, []float32{1, -2, 0.5, 3}, 2, 2).Mul(unit)}))
		return w
	}
	oracle.Near(t, "the step", step(0x1p80), step(1), 0)
}

func TestCenteredRMSpropOfASteadyGradient(t *testing.T) {
	dev := oracle.RNG(t).Device()
	w := ops.NewVar(ops.Zeros(dev, ops.F32, 64))
	opt := optim.NewRMSprop(w, 1e-9, optim.Centered(), optim.Smoothing(0.7))
	for range 60 {
		testenv.Must(t, opt.Apply([]*ops.Tensor{ops.Arange(dev, ops.F32, 1, 65, 1).Sqrt()}))
	}
	oracle.Is(t, "the weights that are NaN", w.Tensor().IsNaN().Sum(), 0, 0)
}

// These rules do not depend on the scale of the gradients, so large ones must give the steps that F64 gives.
func TestGradientsWhoseSquaresOverflow(t *testing.T) {
	dev := oracle.RNG(t).Device()
	for name, c := range map[string]struct {
		make    func(any, float64, ...optim.Option) *optim.Optimizer
		options []optim.Option
	}{
		"Adam": {make: optim.NewAdam}, "AMSGrad": {optim.NewAdamW, []optim.Option{optim.AMSGrad()}},
		"RMSprop": {make: optim.NewRMSprop}, "centred": {optim.NewRMSprop, []optim.Option{optim.Centered()}},
		"Adagrad": {make: optim.NewAdagrad}, "Adadelta": {make: optim.NewAdadelta},
	} {
		end := func(dtype ops.DType, gradients ...float64) *ops.Tensor {
			w := weight(dev, dtype, 0)
			opt := c.make(w, 0.1, c.options...)
			for _, g := range gradients {
				testenv.Must(t, opt.Minimize(w.Tensor().Mul(g).Sum()))
			}
			return w.Tensor()
		}
		for _, large := range []float64{2e19, -1e25, 3e38} {
			want, err := end(ops.F64, large, 1, -large, 1).Item()
			testenv.Must(t, err)
			oracle.Is(t, fmt.Sprint(name, " ", large), end(ops.F32, large, 1, -large, 1).Mul(1/want), 1e-4, 1)
		}
		if x, err := end(ops.F32, math.Inf(1)).Item(); err != nil || !math.IsNaN(x) {
			t.Errorf("%s hid an infinite gradient: %v, %v", name, x, err)
		}
	}
}
