package train_test

import (
	"errors"
	"io"
	"math"
	"os"
	"slices"
	"testing"

	"github.com/weft-ml/weft/internal/test/testenv"
	"github.com/weft-ml/weft/nn"
	"github.com/weft-ml/weft/nn/data"
	"github.com/weft-ml/weft/nn/optim"
	"github.com/weft-ml/weft/nn/train"
	"github.com/weft-ml/weft/ops"
)

// format1 is what Fit wrote at step 5 of the run below, which is within its second epoch. Users have such
// files, so it must never be written again, and this test must never be eased.
const format1 = "testdata/format1.safetensors"

func TestFormat1Resumes(t *testing.T) {
	file, err := os.ReadFile(format1)
	testenv.Must(t, err)
	path, dev := testenv.File(t, "checkpoint", file), device(t)

	// The run had the seeds 1. These give another, unless all of them is replaced.
	rng := ops.NewRNG(dev, 2)
	first := nn.NewLinear(rng, 1, 3)
	model := nn.Sequential(first, nn.NewLayerNorm(dev, 3), nn.NewDropout(rng, 0.25), nn.NewLinear(rng, 3, 2), nn.NewBatchNorm1d(dev, 2))
	opt := optim.NewAdamW(model, 0.1, optim.WithSchedule(optim.Cosine(1, 0.5, 9)))
	var steps []int
	history, err := train.Fit(t.Context(), model, opt, data.NewLoader(dev, signs(t), 4, data.Shuffle(2)), train.Classification, 3,
		train.Validate(data.NewLoader(dev, signs(t), 5)), train.EarlyStopping("loss", train.Lowest, 5),
		train.Checkpoint(path, 5, rng), train.Progress(io.Discard),
		train.AfterStep(func(step int, _ train.Metrics) error { steps = append(steps, step); return nil }))
	testenv.Must(t, err)
	if notes, err := train.Notes(path); err != nil || len(notes) > 0 {
		t.Errorf("the notes are %v: %v", notes, err)
	}
	if !slices.Equal(steps, []int{6, 7, 8, 9}) {
		t.Errorf("it made the steps %v", steps)
	}

	var got []float64
	for _, epoch := range history {
		got = append(got, epoch.Train["loss"], epoch.Validation["loss"])
	}
	for _, w := range values(t, first.Weight) {
		got = append(got, float64(w))
	}
	undisturbed := []float64{1.703819, 1.107985, 0.548838, 0.515910, 0.629831, 0.310829, 0.552710, 1.013486, 0.256289}
	if !slices.EqualFunc(got, undisturbed, func(a, b float64) bool { return math.Abs(a-b) < 1e-4 }) {
		t.Errorf("the losses and weights are\n%v, and without the break they were\n%v", got, undisturbed)
	}
}

func TestFormat1IsRefusedOnWhatItRecords(t *testing.T) {
	file, err := os.ReadFile(format1)
	testenv.Must(t, err)
	path := testenv.File(t, "checkpoint", file)
	for want, p := range map[string]program{"number of examples was 10": {set: line(t, 11, 0, 0)}, "starting rate was 0.1": {rate: 0.5}} {
		_, err := p.run(t, path)
		testenv.WantError(t, err, want)
	}
}

// format2 is what Fit wrote at step 5 of the run below, whose second step is skipped. It must never be written again.
const format2 = "testdata/format2.safetensors"

func TestFormat2Resumes(t *testing.T) {
	file, err := os.ReadFile(format2)
	testenv.Must(t, err)
	path, dev := testenv.File(t, "checkpoint", file), device(t)
	const rate = 0x1p-12 // a quarter of the weight's last place
	step := 5
	fit := func(set data.Dataset) (nn.State, error) {
		model := single{ops.NewVar(ops.Full(dev, ops.F16, 2, 1))}
		opt := optim.NewSGD(model, rate, optim.WithSchedule(func(step int) float64 { return float64(1 + step) }))
		ema, err := optim.NewEMA(model, 0.5)
		testenv.Must(t, err)
		_, err = train.Fit(t.Context(), model, opt, data.NewLoader(dev, data.Flatten(set), 4), func(m single, _ data.Batch) train.Metrics {
			w := m.W.Tensor().Cast(ops.F32).Sum()
			if step++; step == 2 {
				w = w.Sub(w.Detach()).Sqrt()
			}
			return train.Metrics{"loss": w}
		}, 3, train.Checkpoint(path, 5, nil), train.SaveAlso("ema", ema), train.Progress(io.Discard),
			train.AfterStep(func(int, train.Metrics) error { return ema.Update() }))
		state, stateErr := nn.StateDict(map[string]any{"ema": ema, "optimizer": opt})
		return state, errors.Join(err, stateErr)
	}
	_, err = fit(line(t, 10, 0, 0))
	testenv.WantError(t, err, "other data")
	state, err := fit(signs(t))
	testenv.Must(t, err)

	average := 2.0
	for _, descended := range []float64{1, 1, 3, 6, 10, 15, 21, 28, 36} {
		average += (2 - 4*math.RoundToEven(descended/4)*rate - average) / 2
	}
	for name, want := range map[string]float64{"optimizer.state.w.f32_master": 2 - 36*rate, "ema.model.w.f32_master": average} {
		if got := float64(values(t, state[name])[0]); math.Abs(got-want) > 2e-7 || step != 9 {
			t.Errorf("%s is %v after step %d, want %v", name, got, step, want)
		}
	}
}

// format1Optimizers is what Save wrote of newLessons after 3 steps. It too must never be written again.
const format1Optimizers = "testdata/format1-optimizers.safetensors"

// optimizers have between them every kind of state.
var optimizers = map[string]func(model any) *optim.Optimizer{
	"sgd":         func(m any) *optim.Optimizer { return optim.NewSGD(m, 0.1) },
	"momentum":    func(m any) *optim.Optimizer { return optim.NewSGD(m, 0.1, optim.Momentum(0.9)) },
	"amsgrad":     func(m any) *optim.Optimizer { return optim.NewAdam(m, 0.1, optim.AMSGrad()) },
	"accumulated": func(m any) *optim.Optimizer { return optim.NewAdamW(m, 0.1, optim.Accumulate(2)) },
	"scaled":      func(m any) *optim.Optimizer { return optim.NewAdamW(m, 0.1, optim.ScaleLoss(4, 2)) },
	"ranger":      func(m any) *optim.Optimizer { return optim.NewRAdam(m, 0.1, optim.Lookahead(2, 0.5)) },
	"rmsprop":     func(m any) *optim.Optimizer { return optim.NewRMSprop(m, 0.01, optim.Momentum(0.5), optim.Centered()) },
	"adagrad":     func(m any) *optim.Optimizer { return optim.NewAdagrad(m, 0.1) },
	"adadelta":    func(m any) *optim.Optimizer { return optim.NewAdadelta(m, 1) },
	"lion":        func(m any) *optim.Optimizer { return optim.NewLion(m, 0.1) },
	"muon":        func(m any) *optim.Optimizer { return optim.NewMuon(m, 0.1) },
}

// A lesson is a model with all that trains it.
type lesson struct {
	Model     *nn.Linear
	Optimizer *optim.Optimizer
	Plateau   *optim.Plateau
	Average   *optim.EMA[*nn.Linear]
}

func newLessons(t *testing.T, dev *ops.Device) map[string]*lesson {
	all := map[string]*lesson{}
	for name, newOptimizer := range optimizers {
		l := &lesson{Model: &nn.Linear{
			Weight: ops.NewVar(ops.FromSlice(dev, []float64{1, -2, 0.5, 3}, 2, 2)), Bias: ops.NewVar(ops.FromSlice(dev, []float64{0.25, -1})),
		}}
		l.Optimizer = newOptimizer(l.Model)
		l.Plateau = optim.NewPlateau(l.Optimizer)
		l.Plateau.Patience, l.Plateau.Cooldown, l.Plateau.Factor = 1, 1, 0.5
		var err error
		l.Average, err = optim.NewEMA(l.Model, 0.5)
		testenv.Must(t, err)
		all[name] = l
	}
	return all
}

func (l *lesson) steps(t *testing.T, from, to int) {
	for i := from; i < to; i++ {
		x := ops.FromSlice(l.Optimizer.Device(), []float64{1, float64(i), -0.5, 2}, 2, 2)
		testenv.Must(t, l.Optimizer.Minimize(l.Model.Forward(x).Square().Mean()))
		testenv.Must(t, l.Average.Update())
		l.Plateau.Step(float64(i))
	}
}

func TestFormat1ResumesEveryOptimizer(t *testing.T) {
	dev := device(t)
	resumed, undisturbed := newLessons(t, dev), newLessons(t, dev)
	_, err := train.Load(format1Optimizers, resumed)
	testenv.Must(t, err)
	for name := range optimizers {
		resumed[name].steps(t, 3, 7)
		undisturbed[name].steps(t, 0, 7)
	}
	got, err := nn.StateDict(resumed)
	testenv.Must(t, err)
	want, err := nn.StateDict(undisturbed)
	testenv.Must(t, err)
	for name := range want {
		a, b := values(t, got[name].Cast(ops.F32)), values(t, want[name].Cast(ops.F32))
		if !slices.EqualFunc(a, b, func(x, y float32) bool { return math.Abs(float64(x-y)) <= 1e-5*(1+math.Abs(float64(y))) }) {
			t.Errorf("%s is %v, and without the break %v", name, a, b)
		}
	}
}
