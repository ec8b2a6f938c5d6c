package nn_test

// Ordinary loops must stay within the device's budget with no Detach or Eval, and give what they would eagerly.

import (
	"errors"
	"fmt"
	"runtime"
	"runtime/debug"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/weft-ml/weft"
	"github.com/weft-ml/weft/autograd"
	"github.com/weft-ml/weft/internal/test/testenv"
	"github.com/weft-ml/weft/nn"
	"github.com/weft-ml/weft/nn/internal/oracle"
	"github.com/weft-ml/weft/nn/optim"
	"github.com/weft-ml/weft/ops"
)

func open(t *testing.T, options ...ops.DeviceOption) *ops.RNG {
	dev, err := weft.Open("auto", weft.With(options...))
	testenv.Must(t, err)
	t.Cleanup(func() { dev.Close() })
	return ops.NewRNG(dev, 1)
}

// upload returns a new input from the host that is x throughout.
func upload(dev *ops.Device, x float32, shape ...int) tensor {
	n := 1
	for _, size := range shape {
		n *= size
	}
	return ops.FromSlice(dev, slices.Repeat([]float32{x}, n), shape...)
}

// summer returns a model that averages its 1024 inputs.
func summer(t *testing.T, rng *ops.RNG) nn.Layer {
	m := nn.NewLinear(rng, 1024, 1, nn.WithoutBias())
	testenv.Must(t, m.Weight.Assign(ops.Full(rng.Device(), ops.F32, 1.0/1024, 1, 1024)))
	return nn.Eval(m)
}

// Each loop makes over 1.5 GiB of tensors, or a tenth of that against a tenth of the budget.
func TestLoopsStayWithinTheBudget(t *testing.T) {
	budget, rows, options := 256<<20, 1024, []ops.DeviceOption{}
	if testing.Short() {
		budget, rows = budget/8, rows/8
		options = append(options, ops.HistoryBudget(budget))
	}
	collect := func(result func(*testing.T, nn.Layer, tensor) tensor) func(*testing.T, *ops.RNG) (tensor, float64) {
		return func(t *testing.T, rng *ops.RNG) (tensor, float64) {
			m, kept := summer(t, rng), tensors{}
			for i := range 400 {
				kept = append(kept, result(t, m, upload(rng.Device(), float32(i), rows, 1024)))
			}
			return ops.Stack(0, kept...).Mean(), 199.5
		}
	}
	for name, loop := range map[string]func(*testing.T, *ops.RNG) (got tensor, want float64){
		"a state that is evaluated and summed": func(t *testing.T, rng *ops.RNG) (tensor, float64) {
			state := upload(rng.Device(), 0, rows, 768)
			for i := range 600 {
				state = evaluated(t, state.Add(1))
				oracle.Is(t, "its summary", state.Max(), 0, float64(i+1))
			}
			return state.Min(), 600
		},
		"a state of which only a summary is read": func(t *testing.T, rng *ops.RNG) (tensor, float64) {
			state := upload(rng.Device(), 0, rows, 1024)
			for range 300 {
				state = state.Add(upload(rng.Device(), 1, rows, 1024))
				evaluated(t, state.Max())
			}
			return state.Min(), 300
		},
		"two running sums": func(t *testing.T, rng *ops.RNG) (tensor, float64) {
			m, dev := summer(t, rng), rng.Device()
			correct, sum := ops.Zeros(dev, ops.I64), ops.Zeros(dev, ops.F32)
			for i := range 5000 {
				y := m.Forward(upload(dev, float32(i%2), rows/16, 1024))
				correct, sum = correct.Add(y.Gt(0.5).Sum()), sum.Add(y.Mean())
			}
			return correct.Cast(ops.F32).Div(rows / 16).Add(sum), 5000
		},
		"detached norms":        collect(func(_ *testing.T, _ nn.Layer, x tensor) tensor { return x.Norm(1).Div(x.Numel()).Detach() }),
		"unread predictions":    collect(func(_ *testing.T, m nn.Layer, x tensor) tensor { return m.Forward(x) }),
		"evaluated predictions": collect(func(t *testing.T, m nn.Layer, x tensor) tensor { return evaluated(t, m.Forward(x)) }),
		"a second use of a batch": collect(func(t *testing.T, m nn.Layer, x tensor) tensor {
			evaluated(t, x.Max())
			y := m.Forward(x)
			evaluated(t, y.Max())
			return y
		}),
		"detached results that are read late and dropped": func(t *testing.T, rng *ops.RNG) (tensor, float64) {
			var y tensor
			for range 400 {
				x := upload(rng.Device(), 2, rows, 1)
				y = x.Mul(ops.Ones(rng.Device(), ops.F32, 1024)).Detach()
				evaluated(t, x.Sum())
				evaluated(t, y)
			}
			return y.Min(), 2
		},
		"the logits behind a loss": collect(func(t *testing.T, m nn.Layer, x tensor) tensor {
			logits := m.Forward(x)
			evaluated(t, logits.Square().Mean())
			return logits
		}),
	} {
		t.Run(name, func(t *testing.T) {
			rng := open(t, options...)
			got, want := loop(t, rng)
			oracle.Is(t, "the result", got, 0.01, want)
			if peak, most := rng.Device().Stats().Peak, 2*budget+64<<20; peak > most {
				t.Errorf("the peak is %d MiB, of at most %d", peak>>20, most>>20)
			}
		})
	}
}

func TestWhatIsEvaluatedDoesNotDependOnTheCollector(t *testing.T) {
	run := func(percent int) (counts []int) {
		defer debug.SetGCPercent(debug.SetGCPercent(percent))
		rng := open(t, ops.HistoryBudget(1<<20))
		dev, m := rng.Device(), summer(t, rng)
		sum, kept := ops.Zeros(dev, ops.F32), tensors{}
		for i := range 300 {
			m.Forward(upload(dev, 1, 4, 1024)).Exp() // dropped
			sum, kept = sum.Add(m.Forward(upload(dev, 1, 4, 1024)).Sum()), append(kept, upload(dev, 1, 1024).Sum())
			if i%10 == 0 {
				counts = append(counts, dev.Stats().Evaluations)
			}
		}
		runtime.KeepAlive(kept)
		return counts
	}
	if never, always := run(-1), run(1); !slices.Equal(never, always) || never[len(never)-1] < 10 {
		t.Errorf("the evaluations went %v without the collector, and %v with it", never, always)
	}
}

// Neither what the program holds itself nor what it has dropped counts against the budget.
func TestAStepOfAnySizeKeepsItsHistory(t *testing.T) {
	rng := open(t, ops.HistoryBudget(1<<20))
	dev, w := rng.Device(), ops.NewVar(ops.Ones(rng.Device(), ops.F32))
	var constants tensors
	for range 40 {
		constants = append(constants, upload(dev, 1, 1<<16))
	}
	y := upload(dev, 1, 16, 1<<16).Mul(upload(dev, 1, 16, 1<<16)).Mul(w).Mean(0)
	for _, c := range constants {
		y = y.Mul(c)
	}
	loss := evaluated(t, y.Mean())
	for range 100 {
		evaluated(t, upload(dev, 1, 1<<16).Sum())
	}
	before := dev.Stats().Evaluations
	oracle.Is(t, "the gradient", autograd.Grad(loss, w)[0], 0, 1)
	if runtime.KeepAlive(constants); before != 102 {
		t.Errorf("102 evaluations were asked for, and %d made", before)
	}
}

// The budget counts a large tensor for less than its size, but that must not make it seem cheaper than its sum.
func TestASumOfTensorsLargerThanTheBudgetIsBounded(t *testing.T) {
	const size = 4 << 20
	dev := open(t, ops.HistoryBudget(size/4)).Device()
	sum := upload(dev, 1, size/4)
	for range 29 {
		sum = sum.Add(upload(dev, 1, size/4))
	}
	runtime.GC()
	if s := dev.Stats(); s.InUse > 12*size {
		t.Errorf("the device has %+v", s)
	}
	oracle.Is(t, "the sum", sum.Min(), 0, 30)
}

func TestManyResultsOfOneInput(t *testing.T) {
	const chunks, rows = 12, 256
	keep := func(result func(x tensor, row int) tensor) (evaluations int, allocations uint64) {
		dev := open(t, ops.HistoryBudget(128<<20)).Device()
		var kept tensors
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		for i := range chunks {
			x := upload(dev, float32(i), rows, 1<<14)
			for row := range rows {
				kept = append(kept, result(x, row))
			}
		}
		runtime.ReadMemStats(&after)
		evaluations = dev.Stats().Evaluations
		oracle.Is(t, "a result of the second chunk", kept[rows].Max(), 0, 1)
		return evaluations, after.Mallocs - before.Mallocs
	}
	if n, _ := keep(func(x tensor, row int) tensor { return x.Narrow(0, row, 1) }); n != 0 {
		t.Errorf("%d rows were copied, which together are as large as their tensor", n)
	}
	// A census for each result would allocate for all the others.
	if n, allocations := keep(func(x tensor, row int) tensor { return x.NarrowAt(0, row, 1).Max() }); n < rows || allocations > 100*chunks*rows {
		t.Errorf("%d maxima of rows were evaluated, with %d allocations", n, allocations)
	}
}

func TestAnUpdateEvaluatesADetachOfItsTemporary(t *testing.T) {
	rng := open(t)
	dev, w := rng.Device(), ops.NewVar(ops.Ones(rng.Device(), ops.F32))
	var terms, doubles tensors
	for range 4 {
		term := w.Tensor().Mul(3)
		terms, doubles = append(terms, term.Detach()), append(doubles, term.Mul(2).Detach())
		testenv.Must(t, ops.Update([]ops.Assignment{{Var: w, Value: term.Add(1)}}, term.Detach()))
	}
	before := dev.Stats().Evaluations
	for i, want := range []float64{3, 12, 39, 120} {
		if got, err := terms[i].Item(); got != want || err != nil {
			t.Errorf("term %d is %v, %v, want %v", i, got, err, want)
		}
	}
	if n := dev.Stats().Evaluations - before; n != 0 {
		t.Errorf("reading the terms took %d evaluations", n)
	}
	oracle.Is(t, "their doubles", ops.Stack(0, doubles...), 0, 6, 24, 78, 240)
}

func TestASamplerThatIsReadAtItsEndCompilesLittle(t *testing.T) {
	sample := func(eager bool) (x tensor, allocated uint64) {
		rng := open(t)
		m, x := nn.Eval(nn.NewTransformerEncoder(rng, 2, 32, 4, 64)), evaluated(t, rng.RandN(ops.F32, 1, 8, 32))
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		for range 1000 {
			if x = x.Sub(m.Forward(x).Mul(0.01)); eager {
				evaluated(t, x)
			}
		}
		evaluated(t, x)
		runtime.ReadMemStats(&after)
		return x, after.TotalAlloc - before.TotalAlloc
	}
	want, eager := sample(true)
	got, lazy := sample(false)
	if oracle.Near(t, "the sample", got.To(want.Device()), want, 1e-3); lazy > 3*eager {
		t.Errorf("it allocated %d MiB, and evaluated at each step %d", lazy>>20, eager>>20)
	}
}

func TestManyCallersShareFewArenasWhichThenGoBack(t *testing.T) {
	rng := open(t)
	dev, m := rng.Device(), nn.Sequential(nn.NewLinear(rng, 8, 4096), nn.ReLU, nn.NewLinear(rng, 4096, 10))
	x := evaluated(t, rng.RandN(ops.F32, 4096, 8))
	const arena = 4096 * 4096 * 4
	var group sync.WaitGroup
	for range 3*runtime.GOMAXPROCS(0) + 20 {
		group.Go(func() {
			if _, err := m.Forward(x).Sum().Item(); err != nil {
				t.Error(err)
			}
		})
	}
	group.Wait()
	if s := dev.Stats(); s.Peak > (max(runtime.GOMAXPROCS(0), 2)+1)*arena*5/4 {
		t.Errorf("the device has %+v", s)
	}
	for start := time.Now(); dev.Stats().Held > arena/4; time.Sleep(50 * time.Millisecond) {
		if time.Since(start) > time.Minute {
			t.Fatalf("an idle device has %+v", dev.Stats())
		}
	}
}

func TestAWriteThatFailsIsNotLostInSilence(t *testing.T) {
	rng := open(t)
	dev, m := rng.Device(), perceptron(rng, 3, 4)
	opt, x := optim.NewSGD(m, 0.1), evaluated(t, rng.RandN(ops.F32, 1, 3))
	z, line := m.Forward(x), here()
	testenv.Must(t, opt.Minimize(z.Sum()))
	testenv.Must(t, opt.Minimize(m.Forward(x).Sum()))
	stale, misplaced := ops.NewVar(ops.Zeros(dev, ops.F32, 2, 4)), ops.NewVar(ops.Zeros(dev, ops.F32, 2, 4))
	stale.WriteAt(0, 0, z.Detach())
	_, indexLine := misplaced.WriteAt(0, ops.FromSlice(dev, []int{2}), ops.Ones(dev, ops.F32, 1, 4)), here()
	for _, c := range []struct {
		queue *ops.Var
		kind  error
		line  string
	}{{stale, ops.ErrStale, line}, {misplaced, ops.ErrIndex, indexLine}} {
		for range 3 {
			_, readErr := ops.ToBytes(c.queue)
			_, saveErr := nn.StateDict(c.queue)
			for _, err := range []error{readErr, saveErr, c.queue.Err()} {
				if testenv.WantError(t, err, c.line); !errors.Is(err, c.kind) {
					t.Errorf("got %v, want %v", err, c.kind)
				}
			}
			c.queue.WriteAt(0, 1, ops.Ones(dev, ops.F32, 1, 4))
		}
		testenv.Must(t, c.queue.Assign(ops.Ones(dev, ops.F32, 2, 4)))
		oracle.Is(t, "the sum once it is assigned", c.queue.Tensor().Sum(), 0, 8)
	}
}

// here returns its line, as errors give it.
func here() string {
	_, file, line, _ := runtime.Caller(1)
	return fmt.Sprintf("%s:%d: ", file, line)
}

func TestAStepOfTruncatedBackpropagationIsOneEvaluation(t *testing.T) {
	for _, early := range []bool{false, true} {
		rng := open(t)
		m := nn.NewLSTM(rng, 2, 3, nn.Layers(2))
		opt, before := optim.NewAdam(m, 0.05), rng.Device().Stats()
		var y, h, c tensor
		for range 20 {
			if y, h, c = m.Run(rng.RandN(ops.F32, 2, 3, 2), h, c); early {
				h, c = h.Detach(), c.Detach()
			}
			if testenv.Must(t, opt.Minimize(y.Square().Sum())); !early {
				h, c = h.Detach(), c.Detach()
			}
		}
		if s := rng.Device().Stats(); s.Evaluations-before.Evaluations != 20 || s.PlanMisses-before.PlanMisses > 3 {
			t.Errorf("20 steps went from %+v to %+v", before, s)
		}
	}
}
