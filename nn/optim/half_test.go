package optim_test

import (
	"errors"
	"maps"
	"strings"
	"testing"

	"github.com/weft-ml/weft/internal/test/testenv"
	"github.com/weft-ml/weft/nn"
	"github.com/weft-ml/weft/nn/internal/oracle"
	"github.com/weft-ml/weft/nn/optim"
	"github.com/weft-ml/weft/ops"
)

var halves = []ops.DType{ops.BF16, ops.F16}

func weight(dev *ops.Device, dtype ops.DType, x float64) *ops.Var {
	return ops.NewVar(ops.Full(dev, dtype, x))
}

// wantRounded fails the test unless w is the number of its type that is nearest to want.
func wantRounded(t *testing.T, what string, w *ops.Var, want float64) {
	t.Helper()
	oracle.Near(t, what+" in "+w.DType().String(), w, ops.Full(w.Device(), w.DType(), want, w.Shape()...), 0)
}

func descend(t *testing.T, w *ops.Var, steps int, all ...*optim.Optimizer) {
	t.Helper()
	for range steps {
		for _, opt := range all {
			testenv.Must(t, opt.Minimize(w.Tensor()))
		}
	}
}

func TestSmallUpdatesOfHalfWeightsAddUp(t *testing.T) {
	dev := oracle.RNG(t).Device()
	for dtype, rate := range map[ops.DType]float64{ops.BF16: 0.002, ops.F16: 0.0002} {
		w := weight(dev, dtype, 2)
		opt := optim.NewAdam(w, rate)
		descend(t, w, 50, opt)
		wantRounded(t, "the weight", w, 2-50*rate)

		testenv.Must(t, w.Assign(ops.Full(dev, dtype, 3)))
		descend(t, w, 50, opt)
		wantRounded(t, "a weight that was assigned", w, 3-50*rate)

		w = weight(dev, dtype, 2)
		descend(t, w, 50, optim.NewSGD(w, rate), optim.NewSGD(w, 10*rate))
		wantRounded(t, "a weight with two optimisers", w, 2-550*rate)

		w = weight(dev, dtype, 2)
		for range 50 {
			opt := optim.NewSGD(w, rate)
			descend(t, w, 1, opt)
		}
		wantRounded(t, "a weight with a new optimiser at each step", w, 2-50*rate)
	}
}

// The gradients are exact in each type, so the runs must be the same but for the last rounding.
func TestEveryRuleTrainsHalfWeightsAsF32Ones(t *testing.T) {
	dev := oracle.RNG(t).Device()
	for name, r := range recipes {
		r.rate /= 64
		train := func(dtype ops.DType) *ops.Var {
			p := problem{ops.NewVar(ops.Full(dev, dtype, 0.5, 2, 2)), weight(dev, dtype, 0.5)}
			opt := r.optimizer(p)
			for range 18 {
				testenv.Must(t, opt.Minimize(p.W.Tensor().Mul(ops.FromSlice(dev, []float32{1, -2, 0.5, 3}, 2, 2).Cast(dtype)).Sum()))
			}
			return p.W
		}
		want := train(ops.F32)
		for _, dtype := range halves {
			oracle.Near(t, name+" in "+dtype.String(), train(dtype), want.Tensor().Cast(dtype), 0)
		}
	}
}

func TestF16WeightsLoseNoStepToTheirGradientsSize(t *testing.T) {
	dev := oracle.RNG(t).Device()
	for _, slope := range []float64{0x1p-30, 1, 0x1p20} {
		w := weight(dev, ops.F16, 2)
		opt := optim.NewSGD(w, 0.25/slope)
		for range 2 {
			testenv.Must(t, opt.Minimize(w.Tensor().Cast(ops.F32).Mul(slope)))
		}
		wantRounded(t, "the weight", w, 1.5)
	}
}

func TestHalfWeightsResumeExactly(t *testing.T) {
	dev := oracle.RNG(t).Device()
	for _, dtype := range halves {
		w := weight(dev, dtype, 2)
		opt := optim.NewAdam(w, 1e-4)
		run, first := map[string]any{"model": w, "optimizer": opt}, stateOf(t, w)
		descend(t, w, 3, opt)
		weights, state := stateOf(t, w), stateOf(t, opt)
		descend(t, w, 5, opt)
		want := stateOf(t, run)
		if len(weights) != 1 {
			t.Errorf("the model's state is %v", weights.Names())
		}
		testenv.Must(t, errors.Join(nn.LoadStateDict(opt, state), nn.LoadStateDict(w, weights)))
		descend(t, w, 5, opt)
		wantState(t, run, want)

		// Loading the weights alone leaves nothing of the updates that had not moved them yet.
		testenv.Must(t, nn.LoadStateDict(w, first))
		descend(t, w, 1, optim.NewSGD(w, 0x1p-12))
		oracle.Is(t, "the master copy", stateOf(t, opt)["state.f32_master"], 0, 2-0x1p-12)

		// Nor does a state of the first release, which had neither master copies nor a scale for F16 weights.
		maps.DeleteFunc(want, func(name string, _ *ops.Tensor) bool {
			return strings.Contains("f32_master loss_scale growth_tracker skipped", name[strings.LastIndex(name, ".")+1:])
		})
		want["model"] = first[""]
		testenv.Must(t, nn.LoadStateDict(run, want))
		descend(t, w, 1, opt)
		oracle.Is(t, "the master copy", stateOf(t, opt)["state.f32_master"], 1e-7, 2-1e-4)

		nn.Free(opt)
		descend(t, w, 1, optim.NewSGD(w, 1))
		wantRounded(t, "the weight after Free", w, 1)
	}
}

func TestAveragesOfHalfWeightsMove(t *testing.T) {
	dev := oracle.RNG(t).Device()
	for _, dtype := range halves {
		w, target := weight(dev, dtype, 4), weight(dev, dtype, 4)
		ema, err := optim.NewEMA(w, 0.99)
		testenv.Must(t, errors.Join(err, w.Assign(ops.Full(dev, dtype, 4.5))))
		norm := nn.NewBatchNorm1d(dev, 1, nn.WithDType(dtype), nn.Momentum(0.01))
		testenv.Must(t, norm.RunningMean.Assign(ops.Full(dev, dtype, 4, 1)))
		move := func(steps int) {
			for range steps {
				testenv.Must(t, errors.Join(ema.Update(), nn.Blend(target, w, 0.01)))
				norm.Forward(ops.FromSlice(dev, []float32{4, 5}, 2, 1).Cast(dtype))
			}
		}
		run := []any{ema, target, norm, optim.NewSGD(w, 1)}
		move(30)
		saved := stateOf(t, run)
		move(70)
		for what, v := range map[string]*ops.Var{"the EMA": ema.Model, "the blend": target, "the running mean": norm.RunningMean} {
			wantRounded(t, what, v, 4.316984) // 4.5 - 0.5·0.99¹⁰⁰
		}
		want := stateOf(t, run)
		testenv.Must(t, nn.LoadStateDict(run, saved))
		move(70)
		wantState(t, run, want)
	}
}
