package optim_test

import (
	"errors"
	"math"
	"testing"

	"github.com/weft-ml/weft/backend"
	"github.com/weft-ml/weft/backend/cpu"
	"github.com/weft-ml/weft/internal/test/testenv"
	"github.com/weft-ml/weft/nn"
	"github.com/weft-ml/weft/nn/internal/oracle"
	"github.com/weft-ml/weft/nn/optim"
	"github.com/weft-ml/weft/ops"
)

func one(dev *ops.Device) *ops.Var { return ops.NewVar(ops.Ones(dev, ops.F32)) }

func TestAChangingRate(t *testing.T) {
	p := one(oracle.RNG(t).Device())
	opt := optim.NewAdam(p, 0.1, optim.WithSchedule(optim.Exponential(0.5)))
	for _, want := range []float64{0.9, 0.85, 0.825} {
		testenv.Must(t, opt.Minimize(p.Tensor()))
		oracle.Is(t, "the weight", p, 1e-6, want)
	}
}

func TestASnapshotIsNotTheLiveState(t *testing.T) {
	p := one(oracle.RNG(t).Device())
	opt := optim.NewSGD(p, 0.1, optim.Momentum(0.9))
	testenv.Must(t, opt.Minimize(p.Tensor()))
	state, err := nn.StateDict(opt)
	testenv.Must(t, err)
	for range 3 {
		testenv.Must(t, opt.Minimize(p.Tensor()))
		oracle.Is(t, "the weight", p, 1e-6, 0.71)
		testenv.Must(t, errors.Join(nn.LoadStateDict(opt, state), p.Assign(ops.Full(p.Device(), ops.F32, 0.9))))
	}
}

// Adam's first update is the rate only if that parameter's own count is 1.
func TestUnreachedAndFrozenParametersStay(t *testing.T) {
	dev := oracle.RNG(t).Device()
	for _, options := range [][]optim.Option{nil, with(optim.ScaleLoss(8, 2))} {
		used, late, frozen := one(dev), one(dev), one(dev)
		opt := optim.NewAdamW([]*ops.Var{used, late, frozen}, 0.1, append(options, optim.For(optim.In(frozen), optim.Frozen()))...)
		for range 3 {
			testenv.Must(t, opt.Minimize(used.Tensor().Add(frozen)))
		}
		oracle.Is(t, "the unreached weight", late, 0, 1)
		testenv.Must(t, opt.Minimize(used.Tensor().Add(late)))
		oracle.Is(t, "its first update", late, 1e-6, 0.899)
		oracle.Is(t, "the frozen weight", frozen, 0, 1)
	}
}

func TestAccumulatingLossesThatReachDifferentParameters(t *testing.T) {
	dev := oracle.RNG(t).Device()
	a, b := one(dev), one(dev)
	opt := optim.NewSGD([]*ops.Var{a, b}, 1, optim.Accumulate(2))
	for _, loss := range []*ops.Var{a, b, b, b} {
		testenv.Must(t, opt.Minimize(loss.Tensor()))
	}
	oracle.Is(t, "the weights", ops.Stack(0, a.Tensor(), b.Tensor()), 0, 0.5, -0.5)
}

func TestApplyingAndClippingGradientsOfOnesOwn(t *testing.T) {
	dev := oracle.RNG(t).Device()
	for _, options := range [][]optim.Option{nil, with(optim.ScaleLoss(8, 2))} {
		p := newProblem(dev, ops.F32)
		opt, before := optim.NewSGD(p, 1, append(options, optim.ClipNorm(2))...), p.weights(t)
		g := ops.FromSlice(dev, []float32{3, 0, -4})
		testenv.WantError(t, opt.Apply([]*ops.Tensor{g}), "1 gradients for 2 parameters")
		testenv.WantError(t, opt.Apply([]*ops.Tensor{g, nil}), "f32[3]", opt.Parameters()[0].Var.String())
		testenv.Must(t, opt.Apply([]*ops.Tensor{nil, g}))
		oracle.Is(t, "the norm", opt.GradientNorm(), 1e-6, 5)
		oracle.Is(t, "the change", p.weights(t).Sub(before), 1e-6, append(make([]float64, 12), -1.2, 0, 1.6)...)
	}
}

func TestTiedWeightsGetOneUpdate(t *testing.T) {
	dev := oracle.RNG(t).Device()
	w := ops.NewVar(ops.Full(dev, ops.F32, 3, 1, 1))
	m := nn.Sequential(&nn.Linear{Weight: w}, &nn.Linear{Weight: w})
	testenv.Must(t, optim.NewSGD(m, 0.25).Minimize(m.Forward(ops.Ones(dev, ops.F32, 1))))
	oracle.Is(t, "the weight", w, 0, 1.5)
}

func TestATiedWeightAnswersToBothNames(t *testing.T) {
	dev := oracle.RNG(t).Device()
	tied, other := ops.NewVar(ops.Ones(dev, ops.F32)), ops.NewVar(ops.Ones(dev, ops.F32))
	m := struct{ Embed, Body, Head *ops.Var }{tied, other, tied}
	for _, model := range []any{m, nn.Parameters(m)} {
		opt := optim.NewSGD(model, 1, optim.For(optim.Named("head"), optim.RateFactor(2)), optim.For(optim.Not(optim.Named("head")), optim.Frozen()))
		testenv.Must(t, opt.Minimize(tied.Tensor().Add(other)))
	}
	oracle.Is(t, "the tied weight", tied, 0, -3)
	oracle.Is(t, "the other", other, 0, 1)
}

func TestHalfWeightsHaveWideState(t *testing.T) {
	p := ops.NewVar(ops.Ones(oracle.RNG(t).Device(), ops.F16))
	testenv.Must(t, optim.NewAdam(p, 0.25).Minimize(p.Tensor().Mul(1e-4))) // Its square is 0 in F16.
	oracle.Is(t, "the weight", p, 0, 0.75)
}

func TestMuonLeavesSomeToAdamW(t *testing.T) {
	dev := oracle.RNG(t).Device()
	a, b := newProblem(dev, ops.F32), newProblem(dev, ops.F32)
	a.train(t, optim.NewMuon(a, 0.1, optim.For(optim.Not(optim.Vectors), optim.AsAdamW())), 0, 4)
	b.train(t, optim.NewAdamW(b, 0.1, optim.Betas(0.9, 0.95), optim.WeightDecay(0.1)), 0, 4)
	oracle.Near(t, "the weights", a.weights(t), b.weights(t), 1e-6)
}

// queued is a CPU that, like a GPU, is not waited for.
type queued struct{ backend.Backend }

func (q queued) Info() backend.Info {
	info := q.Backend.Info()
	info.Synchronous = false
	return info
}

func TestBadDataLeavesNoTrace(t *testing.T) {
	late := ops.NewDevice(queued{cpu.New()})
	defer late.Close()
	for _, dev := range []*ops.Device{oracle.RNG(t).Device(), late} {
		for _, name := range []string{"SGD", "AdamW for one cycle", "AdamW clipped and accumulated"} {
			a, b := newProblem(dev, ops.F32), newProblem(dev, ops.F32)
			opt, undisturbed := recipes[name].optimizer(a), recipes[name].optimizer(b)
			for step, ask := range []func() error{
				opt.Err,
				func() error { _, err := nn.StateDict(opt); return err },
				func() error { return opt.Minimize(a.loss(0)) },
			} {
				a.train(t, opt, step, step+1)
				err := opt.Minimize(nn.CrossEntropy(a.W.Tensor(), ops.FromSlice(dev, []int{0, 1, 3, 2})))
				if err == nil {
					err = ask()
				}
				if !errors.Is(err, ops.ErrIndex) {
					t.Errorf("%s: got %v", name, err)
				}
			}
			a.train(t, opt, 3, 6)
			b.train(t, undisturbed, 0, 6)
			oracle.Near(t, name, a.weights(t), b.weights(t), 0)
		}
	}
}

func TestLossScaling(t *testing.T) {
	dev := oracle.RNG(t).Device()
	m := nn.Mixed(&nn.Linear{Weight: ops.NewVar(ops.Zeros(dev, ops.F32, 1, 1))}, ops.F16)
	step := func(opt *optim.Optimizer, slope, wantWeight, wantScale float64) {
		t.Helper()
		testenv.Must(t, opt.Minimize(m.Forward(ops.Ones(dev, ops.F32, 1)).Cast(ops.F32).Mul(slope)))
		oracle.Is(t, "the weight", m.Weight, 1e-6, wantWeight)
		if scale, err := opt.LossScale(); err != nil || scale != wantScale {
			t.Errorf("the scale is %v, %v; want %v", scale, err, wantScale)
		}
	}
	const tiny = 0x1p-30 // less than any F16
	step(optim.NewSGD(m, 1/tiny, optim.WithoutLossScaling()), tiny, 0, 1)
	step(optim.NewSGD(m, 1/tiny), tiny, -1, 65536)

	// Skipped steps leave Adam's moments and count alone, so each other one moves by exactly the rate.
	opt := optim.NewAdam(m, 1, optim.ScaleLoss(1<<17, 2))
	step(opt, 1, -1, 1<<16)
	step(opt, 1, -1, 1<<15)
	step(opt, 1, -2, 1<<15)
	step(opt, math.NaN(), -2, 1<<14)
	step(opt, 1, -3, 1<<14)
	step(opt, 1, -4, 1<<15)
}

func TestNoRuleMakesANaNOfItsOwn(t *testing.T) {
	dev := ops.NewDevice(cpu.New(), ops.NaNCheck())
	defer dev.Close()
	w := ops.NewVar(ops.Zeros(dev, ops.F32, 2, 2))
	for _, opt := range []*optim.Optimizer{
		optim.NewSGD(w, 1, optim.ClipNorm(1)), optim.NewAdam(w, 1), optim.NewRAdam(w, 1), optim.NewRAdam(w, 1, optim.Betas(0, 0.6)),
		optim.NewRMSprop(w, 1, optim.Centered()), optim.NewAdagrad(w, 1), optim.NewAdadelta(w, 1), optim.NewLion(w, 1), optim.NewMuon(w, 1),
	} {
		for range 4 {
			testenv.Must(t, opt.Minimize(w.Tensor().Square().Sum()))
		}
	}
}

func TestEMA(t *testing.T) {
	dev := oracle.RNG(t).Device()
	m := nn.NewBatchNorm1d(dev, 1)
	ema, err := optim.NewEMA(m, 0.75, nn.WithDType(ops.F64))
	testenv.Must(t, err)
	m.Forward(ops.FromSlice(dev, []float32{10, 30}, 2, 1))
	testenv.Must(t, errors.Join(m.Weight.Assign(ops.Full(dev, ops.F32, 17, 1)), ema.Update(), ema.Update()))
	state, err := nn.StateDict(ema)
	testenv.Must(t, err)
	oracle.Is(t, "the weight", state["model.weight"], 0, 8)
	oracle.Is(t, "the running mean", state["model.running_mean"], 1e-6, 2)
	if len(state) != 5 || !ema.Model.Mode.Eval || ema.Model.Weight.DType() != ops.F64 {
		t.Errorf("the average has %v, in the mode %+v", state.Names(), ema.Model.Mode)
	}
}

func TestMistakes(t *testing.T) {
	dev := oracle.RNG(t).Device()
	p := newProblem(dev, ops.F32)
	for want, mistake := range map[string]func(){
		"NewAdam: the option Momentum does not apply": func() { optim.NewAdam(p, 1, optim.Momentum(0.9)) },
		"the option ClipNorm does not apply":          func() { optim.NewSGD(p, 1, optim.For(optim.Vectors, optim.ClipNorm(1))) },
		"For number 1 selects no parameter":           func() { optim.NewSGD(p, 1, optim.For(optim.Named("bias"))) },
		"has no parameters to train":                  func() { optim.NewSGD(nn.ReLU, 1) },
		"Nesterov needs Momentum":                     func() { optim.NewSGD(p, 1, optim.Nesterov()) },
		"the selector of For is nil":                  func() { optim.NewAdam(p, 1, optim.For(nil)) },
		"Betas is 1, which is not in [0, 1)":          func() { optim.NewAdam(p, 1, optim.Betas(0.9, 1)) },
		"the rate is NaN":                             func() { optim.NewSGD(p, math.NaN()) },
		"the rate is +Inf":                            func() { optim.NewSGD(p, 1).SetRate(math.Inf(1)) },
		"a schedule is nil":                           func() { optim.WarmUp(1, nil) },
		"Cosine: the number of steps is 0":            func() { optim.Cosine(1, 0, 0) },
	} {
		testenv.WantError(t, ops.Try(mistake), want)
	}
	testenv.WantError(t, optim.NewSGD(p, 1).Minimize(nil), "the loss is nil")
	opt, before := optim.NewSGD(p, 1), p.weights(t)
	testenv.WantError(t, opt.Minimize(p.B.Tensor()), "Minimize(f32[3]): the loss must be one number")
	testenv.WantError(t, opt.Minimize(p.loss(0).Detach()), "depends on none")
	testenv.WantError(t, opt.Minimize(p.loss(0), one(oracle.RNG(t).Device()).Tensor()), "different devices")
	testenv.WantError(t, optim.NewSGD(p, 1, optim.WithSchedule(optim.Constant(-1))).Minimize(p.loss(0)), "the rate at step 0 is -1")
	testenv.WantError(t, optim.NewAdam(p, 1, optim.MomentumSchedule(optim.Constant(1))).Minimize(p.loss(0)), "the momentum at step 0 is 1")
	testenv.WantError(t, opt.Minimize(p.loss(0), nil), "is nil")
	if oracle.Near(t, "the weights", p.weights(t), before, 0); opt.Steps() != 0 {
		t.Errorf("%d steps were counted", opt.Steps())
	}
}

// idle is a CPU whose kernels do nothing, which leaves the host's share of a step.
type idle struct{ backend.Backend }

type nothing struct{ backend.Executable }

func (i idle) Compile(k backend.Kernel) (backend.Executable, error) {
	e, err := i.Backend.Compile(k)
	return nothing{e}, err
}

func (nothing) Run([]backend.Span) error { return nil }

func BenchmarkHostSideOfAStep(b *testing.B) {
	dev := ops.NewDevice(idle{cpu.New()})
	defer dev.Close()
	rng := ops.NewRNG(dev, 1)
	m := nn.Sequential(nn.NewLinear(rng, 784, 512), nn.ReLU, nn.NewLinear(rng, 512, 512), nn.ReLU, nn.NewLinear(rng, 512, 10))
	opt := optim.NewAdamW(m, 3e-4)
	x, y := ops.FromSlice(dev, make([]float32, 256*784), 256, 784), ops.FromSlice(dev, make([]int, 256))
	b.ReportAllocs()
	for b.Loop() {
		if err := opt.Minimize(nn.CrossEntropy(m.Forward(x), y)); err != nil {
			b.Fatal(err)
		}
	}
}
