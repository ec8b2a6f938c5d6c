package optim_test

import (
	"math"
	"sync/atomic"
	"testing"

	"github.com/weft-ml/weft/backend"
	"github.com/weft-ml/weft/backend/cpu"
	"github.com/weft-ml/weft/internal/test/testenv"
	"github.com/weft-ml/weft/nn"
	"github.com/weft-ml/weft/nn/internal/oracle"
	"github.com/weft-ml/weft/nn/optim"
	"github.com/weft-ml/weft/ops"
)

func stateOf(t *testing.T, x any) nn.State {
	t.Helper()
	state, err := nn.StateDict(x)
	testenv.Must(t, err)
	return state
}

func wantState(t *testing.T, x any, want nn.State) {
	t.Helper()
	got := stateOf(t, x)
	if len(got) != len(want) {
		t.Fatalf("the state has %v, want %v", got.Names(), want.Names())
	}
	for name := range want {
		oracle.Near(t, name, got[name], want[name], 0)
	}
}

func TestASkippedStepLeavesTheModel(t *testing.T) {
	type losses = func(xs ...float32) *ops.Tensor
	for name, c := range map[string]struct {
		options []optim.Option
		passes  float64
		step    func(opt *optim.Optimizer, loss losses, last float32) error
	}{
		"one pass": {nil, 1, func(opt *optim.Optimizer, loss losses, last float32) error {
			return opt.Minimize(loss(2, 3, last))
		}},
		"a loss that is read first": {nil, 1, func(opt *optim.Optimizer, loss losses, last float32) error {
			l := loss(2, 3, last)
			if err := ops.Eval(l); err != nil {
				return err
			}
			return opt.Minimize(l)
		}},
		"two passes": {nil, 2, func(opt *optim.Optimizer, loss losses, last float32) error {
			return opt.Minimize(loss(1, 5, 6).Add(loss(2, 3, last)))
		}},
		"accumulated": {with(optim.Accumulate(2)), 2, func(opt *optim.Optimizer, loss losses, last float32) error {
			if err := opt.Minimize(loss(1, 5, 6)); err != nil {
				return err
			}
			return opt.Minimize(loss(2, 3, last))
		}},
	} {
		for _, weights := range []ops.DType{ops.F32, ops.F16} {
			t.Run(name+"/"+weights.String(), func(t *testing.T) {
				dev := oracle.RNG(t).Device()
				norm := nn.NewBatchNorm1d(dev, 1, nn.WithDType(weights))
				m := nn.Mixed(nn.Sequential(&nn.Linear{Weight: ops.NewVar(ops.Full(dev, weights, 300, 1, 1))}, norm), ops.F16)
				opt := optim.NewSGD(m, 1e-3, append(c.options, optim.ScaleLoss(4, 100), optim.WithSchedule(optim.Exponential(0.5)))...)
				loss := func(xs ...float32) *ops.Tensor {
					return m.Forward(ops.FromSlice(dev, xs, 3, 1)).Cast(ops.F32).Exp().Mean()
				}
				loss(0.1, 0.2, 0.4) // Neither a pass of no step nor a load is undone.
				testenv.Must(t, norm.RunningMean.Assign(ops.Full(dev, weights, 7, 1)))
				for good := range 2 {
					before := stateOf(t, m)
					testenv.Must(t, c.step(opt, loss, 400))
					if wantState(t, m, before); opt.Rate() != 1e-3/float64(1+good) {
						t.Errorf("after %d good steps the rate is %v", good, opt.Rate())
					}
					testenv.Must(t, c.step(opt, loss, 4))
					oracle.Is(t, "the count", norm.NumBatchesTracked, 0, 1+c.passes*float64(1+good))
					if good == 0 && c.passes == 1 {
						oracle.Is(t, "the mean", norm.RunningMean, 1e-3, 0.9*7+0.1*900)
					}
				}
			})
		}
	}
}

// counter is a layer of a user's that keeps a buffer.
type counter struct {
	W     *ops.Var
	Calls *ops.Var `weft:",buffer"`
}

func TestASkippedStepUndoesAnyDeferredWrite(t *testing.T) {
	dev := oracle.RNG(t).Device()
	m := counter{one(dev), one(dev)}
	opt := optim.NewSGD(m, 1, optim.ScaleLoss(8, 100))
	for _, slope := range []float64{math.Inf(1), 1, math.NaN(), 1} {
		testenv.Must(t, opt.Minimize(m.W.Tensor().Mul(slope).After(m.Calls.Defer(m.Calls.Tensor().Add(1)))))
	}
	oracle.Is(t, "the weight", m.W, 0, -1)
	oracle.Is(t, "the buffer", m.Calls, 0, 3)
}

func TestAnOverflowOutsideAStepSparesTheStatistics(t *testing.T) {
	dev := oracle.RNG(t).Device()
	norm := nn.NewBatchNorm1d(dev, 1)
	norm.Forward(ops.FromSlice(dev, []float32{2, 3, 400}, 3, 1).Cast(ops.F16).Mul(300))
	oracle.Is(t, "the statistics", ops.Concat(0, norm.RunningMean.Tensor(), norm.RunningVar.Tensor()), 0, 0, 1)
}

// A run with skipped steps ends as one without them, also over more than a window and a resumption.
func TestSchedulesCountNoSkippedStep(t *testing.T) {
	dev := oracle.RNG(t).Device()
	for _, name := range []string{"SGD with Nesterov", "AdamW", "AdamW without bias correction", "Lion"} {
		const steps = 150
		asked, calls := 0, 0
		options := with(optim.MomentumSchedule(optim.OneCycleMomentum(steps)), optim.WithSchedule(func(step int) float64 {
			asked = max(asked, step-calls)
			return optim.OneCycle(steps)(step)
		}))
		a, b := one(dev), one(dev)
		opt, plain := recipes[name].optimizer(a, append(options, optim.ScaleLoss(8, 3))...), recipes[name].optimizer(b, options...)
		for step := range steps {
			if step%7 == 0 {
				testenv.Must(t, opt.Minimize(a.Tensor().Mul(math.Inf(1))))
				calls++
			}
			if step == 140 {
				state := stateOf(t, opt)
				opt = recipes[name].optimizer(a, append(options, optim.ScaleLoss(8, 3))...)
				testenv.Must(t, nn.LoadStateDict(opt, state))
			}
			testenv.Must(t, opt.Minimize(a.Tensor().Mul(0.1)))
			testenv.Must(t, plain.Minimize(b.Tensor().Mul(0.1)))
			calls++
		}
		if oracle.Near(t, name, a, b, 1e-5); opt.Rate() != plain.Rate() || asked > 0 {
			t.Errorf("%s: the rate is %v, want %v; the schedule was asked %d steps ahead", name, opt.Rate(), plain.Rate(), asked)
		}
	}
}

// watched is a queued CPU that counts how often it is read, which is when a GPU is waited for.
type watched struct {
	queued
	reads *atomic.Int64
}

type watchedBuffer struct {
	backend.Buffer
	reads *atomic.Int64
}

type unwrapping struct{ backend.Executable }

func (w watched) Alloc(bytes int) (backend.Buffer, error) {
	b, err := w.queued.Alloc(bytes)
	return &watchedBuffer{b, w.reads}, err
}

func (w watched) Compile(k backend.Kernel) (backend.Executable, error) {
	e, err := w.queued.Compile(k)
	return unwrapping{e}, err
}

func (b *watchedBuffer) Read(offset int, dst []byte) error {
	b.reads.Add(1)
	return b.Buffer.Read(offset, dst)
}

func (u unwrapping) Run(spans []backend.Span) error {
	spans = append([]backend.Span(nil), spans...)
	for i, s := range spans {
		if b, ok := s.Buffer.(*watchedBuffer); ok {
			spans[i].Buffer = b.Buffer
		}
	}
	return u.Executable.Run(spans)
}

func TestSkippingSeldomWaitsForTheDevice(t *testing.T) {
	var reads atomic.Int64
	dev := ops.NewDevice(watched{queued{cpu.New()}, &reads})
	defer dev.Close()
	rng := ops.NewRNG(dev, 1)
	m := nn.Mixed(nn.Sequential(nn.NewLinear(rng, 2, 2), nn.NewBatchNorm1d(dev, 2)), ops.F16)
	opt, before := optim.NewAdam(m, 0.01, optim.WithSchedule(optim.Cosine(1, 0, 200))), dev.Stats().Evaluations
	for range 200 {
		testenv.Must(t, opt.Minimize(m.Forward(rng.RandN(ops.F32, 4, 2)).Cast(ops.F32).Exp().Sum()))
	}
	if plans := dev.Stats().Evaluations - before; reads.Load() != 2 || plans != 2*200+2 {
		t.Errorf("200 steps waited %d times, and ran %d plans", reads.Load(), plans)
	}
}
