package nn_test

import (
	"errors"
	"runtime"
	"sync"
	"sync/atomic"
	"testing"
	"weak"

	"github.com/weft-ml/weft/autograd"
	"github.com/weft-ml/weft/internal/test/testenv"
	"github.com/weft-ml/weft/nn"
	"github.com/weft-ml/weft/nn/internal/oracle"
	"github.com/weft-ml/weft/nn/optim"
	"github.com/weft-ml/weft/ops"
)

func perceptron(rng *ops.RNG, in, out int, options ...nn.Option) nn.Sequence {
	return nn.Sequential(nn.NewLinear(rng, in, 8, options...), nn.Tanh, nn.NewLinear(rng, 8, out, options...))
}

func evaluated(t *testing.T, x tensor) tensor {
	t.Helper()
	testenv.Must(t, ops.Eval(x))
	return x
}

// eitherWay runs a program twice: as written, and with keep evaluating and detaching at once what an
// eager library would have. The two must end in the same state.
func eitherWay(t *testing.T, program func(rng *ops.RNG, keep func(tensor) tensor) any) {
	t.Helper()
	lazy := program(oracle.RNG(t), func(x tensor) tensor { return x })
	eager := program(oracle.RNG(t), func(x tensor) tensor { return evaluated(t, x) })
	wantState(t, lazy, snapshot(t, eager), 1e-5)
}

func TestLogitsAfterMinimize(t *testing.T) {
	rng := oracle.RNG(t)
	m, x, y := perceptron(rng, 3, 4), evaluated(t, rng.RandN(ops.F32, 6, 3)), rng.RandInt(0, 4, 6)
	opt := optim.NewSGD(m, 0.5)
	step := func(also bool) (logits, want tensor) {
		want, logits = evaluated(t, m.Forward(x)), m.Forward(x)
		if also {
			testenv.Must(t, opt.Minimize(nn.CrossEntropy(logits, y), logits))
		} else {
			testenv.Must(t, opt.Minimize(nn.CrossEntropy(logits, y)))
		}
		return logits, want
	}
	logits, want := step(false)
	oracle.Near(t, "the logits", logits, want, 1e-6)
	late, _ := step(false)
	kept, want := step(true)
	step(false)
	step(false)
	oracle.Near(t, "logits passed to Minimize", kept, want, 1e-6)
	if err := ops.Eval(late); !errors.Is(err, ops.ErrStale) {
		t.Errorf("logits read steps later give %v", err)
	} else {
		testenv.WantError(t, err, `"0.weight"`, "Minimize")
	}

	m = perceptron(rng, 3, 4, nn.WithoutPrevious())
	opt = optim.NewSGD(m, 0.5)
	if logits, _ = step(false); !errors.Is(ops.Eval(logits), ops.ErrStale) {
		t.Error("logits were read without the previous weights")
	}
}

func TestRunningSumsOverSteps(t *testing.T) {
	const steps = 40
	for _, when := range []string{"before", "after", "kept"} {
		t.Run(when, func(t *testing.T) {
			eitherWay(t, func(rng *ops.RNG, keep func(tensor) tensor) any {
				dev, m := rng.Device(), perceptron(rng, 3, 4)
				opt := optim.NewSGD(m, 0.1)
				right, sum := ops.Zeros(dev, ops.I64), ops.Zeros(dev, ops.F32)
				var batches []weak.Pointer[ops.Tensor]
				for range steps {
					x, y := evaluated(t, rng.RandN(ops.F32, 6, 3)), rng.RandInt(0, 4, 6)
					batches = append(batches, weak.Make(x))
					logits := keep(m.Forward(x))
					loss := nn.CrossEntropy(logits, y)
					count := func() { right, sum = keep(right.Add(logits.ArgMax(1).Eq(y).Sum())), keep(sum.Add(loss)) }
					switch when {
					case "before":
						count()
						testenv.Must(t, opt.Minimize(loss))
					case "after":
						testenv.Must(t, opt.Minimize(loss))
						count()
					default:
						testenv.Must(t, opt.Minimize(loss, logits))
						count()
					}
				}
				if runtime.GC(); batches[steps/2].Value() != nil {
					t.Error("the sums hold old batches")
				}
				return map[string]any{"right": ops.NewVar(right), "sum": ops.NewVar(sum.Div(steps))}
			})
		})
	}
}

func TestReadingOnlyTheOutputOfARecurrentLayer(t *testing.T) {
	eitherWay(t, func(rng *ops.RNG, keep func(tensor) tensor) any {
		m, x := nn.NewLSTM(rng, 2, 3), evaluated(t, rng.RandN(ops.F32, 2, 1, 2))
		before := rng.Device().Stats().PlanMisses
		var y, h, c tensor
		for range 60 {
			y, h, c = m.Run(x, h, c)
			h, c = keep(h), keep(c)
			evaluated(t, y.Sum())
		}
		if plans := rng.Device().Stats().PlanMisses - before; plans > 10 {
			t.Errorf("the loop took %d plans", plans)
		}
		return ops.NewVar(c)
	})
}

func TestTruncatedBackpropagation(t *testing.T) {
	eitherWay(t, func(rng *ops.RNG, keep func(tensor) tensor) any {
		m := nn.NewLSTM(rng, 2, 3, nn.Layers(2))
		opt := optim.NewAdam(m, 0.05)
		var y, h, c tensor
		for range 12 {
			x := rng.RandN(ops.F32, 2, 3, 2)
			y, h, c = m.Run(x, h, c)
			h, c = keep(h), keep(c)
			testenv.Must(t, opt.Minimize(nn.MSE(y, x.Sum(2, ops.Keep))))
			h, c = h.Detach(), c.Detach()
		}
		return m
	})
}

func TestForgottenDetachIsNamed(t *testing.T) {
	rng := oracle.RNG(t)
	m := nn.NewGRU(rng, 2, 3)
	opt := optim.NewSGD(m, 0.1)
	var y, h tensor
	var err error
	for range 3 {
		y, h = m.Run(rng.RandN(ops.F32, 2, 2, 2), h)
		err = opt.Minimize(y.Sum())
	}
	testenv.WantError(t, err, "Detach")
}

func TestGAN(t *testing.T) {
	eitherWay(t, func(rng *ops.RNG, keep func(tensor) tensor) any {
		dev := rng.Device()
		g := nn.Sequential(perceptron(rng, 2, 3), nn.NewBatchNorm1d(dev, 3))
		d := nn.Sequential(nn.NewLinear(rng, 3, 4, nn.WithoutBias()), nn.NewBatchNorm1d(dev, 4), nn.NewDropout(rng, 0.2), perceptron(rng, 4, 1))
		gOpt, dOpt, one := optim.NewSGD(g, 0.1), optim.NewSGD(d, 0.1), ops.Ones(dev, ops.F32)
		for range 5 {
			fake := keep(g.Forward(rng.RandN(ops.F32, 8, 2)))
			genuine, forged := keep(d.Forward(rng.Rand(ops.F32, 8, 3))), keep(d.Forward(fake.Detach()))
			testenv.Must(t, dOpt.Minimize(nn.BCEWithLogits(genuine, one).Add(nn.BCEWithLogits(forged.Neg(), one))))
			testenv.Must(t, gOpt.Minimize(nn.BCEWithLogits(keep(d.Forward(fake)), one)))
		}
		return []any{g, d}
	})
}

// Both losses come from one forward pass, so both gradients are at the weights that it read.
func TestActorAndCriticOnOneTrunk(t *testing.T) {
	rng := oracle.RNG(t)
	trunk, actor, critic := perceptron(rng, 3, 4), nn.NewLinear(rng, 4, 2), nn.NewLinear(rng, 4, 1)
	actorOpt, criticOpt := optim.NewSGD([]any{trunk, actor}, 0.1), optim.NewSGD([]any{trunk, critic}, 0.2)
	w := nn.Parameters(trunk)[0].Var
	for range 4 {
		features := trunk.Forward(rng.RandN(ops.F32, 5, 3))
		policy, value := nn.Categorical{Logits: actor.Forward(features)}, critic.Forward(features).Squeeze(1)
		advantage := rng.Rand(ops.F32, 5).Sub(value)
		actorLoss, criticLoss := policy.LogProb(policy.Sample(rng)).Mul(advantage.Detach()).Mean().Neg(), advantage.Square().Mean()
		want := w.Tensor().Sub(autograd.Grad(actorLoss.Mul(0.1).Add(criticLoss.Mul(0.2)), w)[0])
		testenv.Must(t, ops.Eval(want))
		testenv.Must(t, actorOpt.Minimize(actorLoss))
		testenv.Must(t, criticOpt.Minimize(criticLoss))
		oracle.Near(t, "the trunk", w, want, 1e-6)
	}
}

func TestDropoutHasOneMaskForEachStep(t *testing.T) {
	rng := oracle.RNG(t)
	w, dropout := ops.NewVar(ops.Ones(rng.Device(), ops.F32, 1024)), nn.NewDropout(rng, 0.5)
	opt, masks := optim.NewSGD(w, 1), tensors{}
	for range 4 {
		testenv.Must(t, w.Assign(ops.OnesLike(w)))
		y := dropout.Forward(w.Tensor())
		testenv.Must(t, opt.Minimize(y.Sum()))
		oracle.Near(t, "the gradient", w.Tensor().RSub(1), y, 0)
		masks = append(masks, y)
	}
	oracle.Is(t, "the share that differs", masks[2].Ne(masks[3]).Cast(ops.F32).Mean(), 0.05, 0.5)
	oracle.Is(t, "the output in evaluation", nn.Eval(dropout).Forward(ops.OnesLike(w)).Min(), 0, 1)
}

func TestBatchNormMovesOncePerForward(t *testing.T) {
	dev := oracle.RNG(t).Device()
	for name, use := range map[string]func(*optim.Optimizer, tensors){
		"never read":     func(*optim.Optimizer, tensors) {},
		"read backwards": func(_ *optim.Optimizer, y tensors) { evaluated(t, y[2]); evaluated(t, y[1]); evaluated(t, y[0]) },
		"read often": func(_ *optim.Optimizer, y tensors) {
			evaluated(t, y[2].Sum())
			evaluated(t, y[2].Max())
		},
		"read after training": func(opt *optim.Optimizer, y tensors) {
			testenv.Must(t, opt.Minimize(y[2].Add(y[0]).Square().Sum()))
			evaluated(t, y[2].Add(y[1]))
		},
	} {
		norm := nn.NewBatchNorm1d(dev, 1, nn.Momentum(0.5))
		var outputs tensors
		for _, mean := range []float32{8, 16, 32} {
			outputs = append(outputs, norm.Forward(ops.FromSlice(dev, []float32{mean - 1, mean + 1}, 2, 1)))
		}
		use(optim.NewSGD(norm, 0.1), outputs)
		evaluated(t, nn.Eval(norm).Forward(outputs[0]))
		oracle.Is(t, name+": the mean", norm.RunningMean, 0, 21)
		oracle.Is(t, name+": the variance", norm.RunningVar, 0, 1.875)
		oracle.Is(t, name+": the count", norm.NumBatchesTracked, 0, 3)
	}
}

func TestAStepWithBatchNormIsOnePlan(t *testing.T) {
	rng := oracle.RNG(t)
	dev := rng.Device()
	m := nn.Sequential(nn.NewBatchNorm1d(dev, 3), perceptron(rng, 3, 2), nn.NewBatchNorm1d(dev, 2))
	opt, before := optim.NewAdam(m, 0.1), dev.Stats().Evaluations
	for range 3 {
		testenv.Must(t, opt.Minimize(m.Forward(rng.RandN(ops.F32, 4, 3)).Exp().Sum()))
	}
	if n := dev.Stats().Evaluations - before; n != 3 {
		t.Errorf("3 steps ran %d plans", n)
	}
}

// Each request has equal rows, which dropout or a batch's statistics would make unequal or refuse.
func TestServingWhileTraining(t *testing.T) {
	rng := oracle.RNG(t)
	dev := rng.Device()
	m := nn.Sequential(nn.NewLinear(rng, 3, 8), nn.NewBatchNorm1d(dev, 8), nn.NewDropout(rng, 0.5), perceptron(rng, 8, 1))
	var served atomic.Pointer[nn.Sequence]
	view := nn.Eval(m)
	served.Store(&view)

	var done atomic.Bool
	var group sync.WaitGroup
	for n := range 4 {
		group.Go(func() {
			for i := 0; i < 20 || !done.Load(); i++ {
				model := *served.Load()
				if n%2 == 0 {
					model = view
				}
				y, err := ops.ToSlice[float32](model.Forward(ops.Ones(dev, ops.F32, 1+i%5, 3)))
				if err != nil || !(y[0]-y[len(y)-1] < 1e-5 && y[len(y)-1]-y[0] < 1e-5) {
					t.Errorf("served %v, %v", y, err)
					return
				}
			}
		})
	}
	defer group.Wait()
	defer done.Store(true)
	const steps = 60
	opt := optim.NewAdamW(m, 0.01)
	for step := range steps {
		x := rng.RandN(ops.F32, 16, 3)
		testenv.Must(t, opt.Minimize(nn.MSE(m.Forward(x), x.Sum(1, ops.Keep))))
		if step%20 == 0 {
			clone, err := nn.Clone(view)
			testenv.Must(t, err)
			served.Store(&clone)
		}
	}
	oracle.Is(t, "the batches tracked", m[1].(*nn.BatchNorm).NumBatchesTracked, 0, steps)
}

func TestBatchNormCountsNoPassThatFailed(t *testing.T) {
	dev := oracle.RNG(t).Device()
	table, freed := ops.FromSlice(dev, []float32{7, 9}, 2, 1), ops.FromSlice(dev, []float32{1, 2}, 2, 1)
	freed.Free()
	rows := func(ids ...int) tensor { return table.IndexSelect(0, ops.FromSlice(dev, ids)) }
	for name, bad := range map[string]tensor{"an index out of range": rows(0, 2), "a freed input": freed} {
		for _, readAt := range []int{1, 2} {
			norm := nn.NewBatchNorm1d(dev, 1, nn.Momentum(0.5))
			y := norm.Forward(bad)
			if readAt == 2 { // With nobody to tell, the statistics have the error until the program has had it.
				_, err := ops.ToBytes(norm.RunningMean)
				testenv.WantError(t, err, "lacks a write")
			}
			if _, err := ops.ToBytes(y); err == nil {
				t.Errorf("%s gave no error", name)
			}
			norm.Forward(rows(0, 1))
			oracle.Is(t, name+": the count", norm.NumBatchesTracked, 0, 1)
			oracle.Is(t, name+": the mean", norm.RunningMean, 0, 4)
		}
	}
}

func TestBatchNormMovesOnceForEachGoroutinesPass(t *testing.T) {
	rng := oracle.RNG(t)
	norm := nn.NewBatchNorm1d(rng.Device(), 2)
	var wg sync.WaitGroup
	for range 8 {
		wg.Go(func() {
			for range 50 {
				nn.Train(norm).Forward(rng.RandN(ops.F32, 4, 2))
			}
		})
	}
	wg.Wait()
	oracle.Is(t, "the count", norm.NumBatchesTracked, 0, 400)
}

// A head whose result nothing uses, on a trunk that is trained on.
func TestBatchNormOffTheLossMovesBeforeItsInputIsLost(t *testing.T) {
	rng := oracle.RNG(t)
	for _, options := range [][]nn.Option{nil, {nn.WithoutPrevious()}} {
		trunk, norm := nn.NewLinear(rng, 2, 2, options...), nn.NewBatchNorm1d(rng.Device(), 2, nn.Momentum(1))
		opt, x := optim.NewSGD(trunk, 0.1), rng.RandN(ops.F32, 4, 2)
		want := trunk.Forward(x).Mean(0)
		testenv.Must(t, ops.Eval(want))
		for step := range 4 {
			h := trunk.Forward(x)
			if step == 0 {
				norm.Forward(h)
			}
			testenv.Must(t, opt.Minimize(h.Square().Mean()))
		}
		oracle.Is(t, "the count", norm.NumBatchesTracked, 0, 1)
		oracle.Near(t, "the mean", norm.RunningMean.Tensor(), want, 1e-6)
	}
}

func TestBatchNormMovesBeforeItsInputIsFreed(t *testing.T) {
	dev := oracle.RNG(t).Device()
	norm, x := nn.NewBatchNorm1d(dev, 1, nn.Momentum(0.5)), ops.FromSlice(dev, []float32{7, 9}, 2, 1)
	norm.Forward(x.Neg())
	x.Free()
	oracle.Is(t, "the mean", norm.RunningMean, 0, -4)
}
