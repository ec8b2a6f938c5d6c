package train_test

import (
	"cmp"
	"context"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/weft-ml/weft/encoding/array"
	"github.com/weft-ml/weft/internal/test/testenv"
	"github.com/weft-ml/weft/nn"
	"github.com/weft-ml/weft/nn/data"
	"github.com/weft-ml/weft/nn/internal/oracle"
	"github.com/weft-ml/weft/nn/optim"
	"github.com/weft-ml/weft/nn/train"
	"github.com/weft-ml/weft/ops"
)

// A program is one start of a run. Its zero fields have defaults.
type program struct {
	set, heldOut  data.Dataset
	rule          func(any, float64, ...optim.Option) *optim.Optimizer
	rate          float64
	batch, epochs int
	options       []optim.Option
	more          func(*optim.Optimizer) train.Option
}

func (p program) run(t *testing.T, path string) ([]train.Epoch, error) {
	dev := device(t)
	if p.rule == nil {
		p.rule = optim.NewAdam
	}
	model := newSingle(dev, 0)
	opt := p.rule(model, cmp.Or(p.rate, 0.1), append(p.options, optim.WithSchedule(optim.Cosine(1, 0.5, 1+p.epochs)))...)
	options := []train.Option{
		train.Checkpoint(path, 0, nil), train.Progress(nil), train.Validate(data.NewLoader(dev, cmp.Or(p.heldOut, signs(t)), 10)),
	}
	if p.more != nil {
		options = append(options, p.more(opt))
	}
	return train.Fit(t.Context(), model, opt, data.NewLoader(dev, cmp.Or(p.set, signs(t)), cmp.Or(p.batch, 500)), descend, cmp.Or(p.epochs, 1), options...)
}

// line returns n numbers, of which the last has the given value and label.
func line(t *testing.T, n int, last float32, label int) data.Dataset {
	x, y := make([]float32, n), make([]int, n)
	x[n-1], y[n-1] = last, label
	set, err := data.Arrays(array.FromSlice(x, n, 1), array.FromSlice(y))
	testenv.Must(t, err)
	return set
}

// custom is a data set of a user's, which negates each input with some probability.
type custom struct {
	data.Dataset
	chance float64
}

func (c custom) Example(i int) (data.Example, error) {
	e, err := c.Dataset.Example(i)
	if rand.Float64() < c.chance {
		e.X = array.FromSlice([]float32{-float32(e.X.Float(0))})
	}
	return e, err
}

func shifted(d data.Dataset, by func() float32) data.Dataset {
	return data.Map(d, func(e data.Example) (data.Example, error) {
		e.X = array.FromSlice([]float32{float32(e.X.Float(0)) + by()})
		return e, nil
	})
}

func TestAnotherRunIsNotResumed(t *testing.T) {
	decay := optim.For(optim.Vectors, optim.WeightDecay(0.5))
	for _, c := range []struct {
		first, second program
		want          string
	}{
		{program{}, program{rate: 0.01}, "starting rate was 0.1, and is now 0.01"},
		{program{}, program{rule: optim.NewAdamW}, "optimiser was Adam, and is now AdamW"},
		{program{}, program{rule: optim.NewRAdam}, "optimiser was Adam, and is now RAdam"},
		{program{}, program{rule: optim.NewSGD}, "optimiser was Adam, and is now SGD"},
		{program{}, program{options: []optim.Option{decay}}, "WeightDecay was 0, and is now 0.5"},
		{program{}, program{options: []optim.Option{optim.ClipNorm(1)}}, "ClipNorm was 0"},
		{program{}, program{batch: 3}, "batch size was 500"},
		{program{}, program{set: line(t, 11, 0, 0)}, "training data's number of examples was 10, and is now 11"},
		{program{}, program{heldOut: line(t, 10, 0, 0)}, "validation data's inputs differ"},
		{program{set: line(t, 5000, 1, 0)}, program{set: line(t, 5000, 2, 0)}, "training data's inputs differ"},
		{program{set: line(t, 5000, 1, 0)}, program{set: line(t, 5000, 1, 1)}, "training data's targets differ"},
		{program{set: data.Slice(signs(t), 0, 5)}, program{set: data.Slice(signs(t), 5, 10)}, "training data's inputs differ"},
		{program{}, program{set: shifted(signs(t), func() float32 { return 1 })}, "training data's inputs differ"},
		{program{set: shifted(line(t, 9, 1, 0), rand.Float32)}, program{set: shifted(line(t, 9, 2, 0), rand.Float32)}, "inputs differ"},
		{program{set: custom{line(t, 900, 1, 0), 0}}, program{set: custom{line(t, 900, 2, 0), 0}}, "inputs differ"},
		{program{set: custom{line(t, 9, 1, 0), 0.5}}, program{set: custom{line(t, 9, 1, 1), 0.5}}, "targets differ"},
	} {
		path := filepath.Join(t.TempDir(), "c")
		_, err := c.first.run(t, path)
		testenv.Must(t, err)
		before, _ := os.ReadFile(path)
		history, err := c.second.run(t, path)
		testenv.WantError(t, err, c.want, path)
		if after, _ := os.ReadFile(path); len(history) > 0 || !slices.Equal(before, after) {
			t.Errorf("%s: it returned %v, or changed the file", c.want, history)
		}
	}
}

func TestTheSameRunResumes(t *testing.T) {
	plateau := func(opt *optim.Optimizer) train.Option {
		p := optim.NewPlateau(opt)
		p.Patience = -1
		return train.AfterEpoch(func(train.Epoch) error { p.Step(1); return nil })
	}
	for name, p := range map[string]program{
		"more epochs":          {},
		"a random Map":         {set: shifted(signs(t), rand.Float32), heldOut: shifted(signs(t), rand.Float32)},
		"a random set":         {set: custom{data.Slice(signs(t), 0, 1), 0.5}},
		"a rate that is moved": {more: plateau},
	} {
		path := filepath.Join(t.TempDir(), "c")
		for p.epochs = 1; p.epochs < 4; p.epochs++ {
			if history, err := p.run(t, path); err != nil || len(history) != p.epochs {
				t.Errorf("%s: got %v, %v", name, history, err)
			}
		}
	}

	// A program may also go on with the optimiser that it has.
	dev, path := device(t), filepath.Join(t.TempDir(), "c")
	model := newSingle(dev, 0)
	opt := optim.NewSGD(model, 1)
	for epochs := range 3 {
		_, err := train.Fit(t.Context(), model, opt, data.NewLoader(dev, signs(t), 10), descend, 1+epochs,
			train.Checkpoint(path, 0, nil), train.Progress(nil), plateau(opt))
		testenv.Must(t, err)
	}
	if got := values(t, model.W)[0]; got != -1.11 {
		t.Errorf("the weight is %v", got)
	}
}

func TestTwoRunsOnOnePath(t *testing.T) {
	dir := t.TempDir()
	path := filepath.Join(dir, "c")
	_, err := program{more: func(*optim.Optimizer) train.Option {
		return train.AfterStep(func(int, train.Metrics) error {
			_, err := program{}.run(t, path)
			testenv.WantError(t, err, "another run is using", path)
			_, err = program{}.run(t, path+"2")
			return err
		})
	}}.run(t, path)
	testenv.Must(t, err)
	_, err = program{epochs: 2}.run(t, path)
	if left, _ := os.ReadDir(dir); err != nil || len(left) != 2 {
		t.Errorf("the runs left %v: %v", left, err)
	}
}

func TestLoadWeightsGivesWhatFitLeft(t *testing.T) {
	for name, c := range map[string]struct {
		patience, stopAt int
		cancel           bool
		want             float32
	}{
		"out of patience": {2, 0, false, -2}, "out of epochs": {20, 0, false, -2}, "ErrStop": {20, 4, false, -2}, "cancelled": {20, 4, true, -4},
	} {
		dev, path := device(t), filepath.Join(t.TempDir(), "c")
		model, loaded := newSingle(dev, 0), newSingle(dev, 7)
		ctx, cancel := context.WithCancel(t.Context())
		_, err := train.Fit(ctx, model, optim.NewSGD(model, 1), data.NewLoader(dev, signs(t), 10), descend, 6,
			train.Validate(data.NewLoader(dev, signs(t), 10)), train.Checkpoint(path, 0, nil), train.Progress(nil),
			train.EarlyStopping("distance", train.Lowest, c.patience), train.AfterStep(func(step int, _ train.Metrics) error {
				if step == c.stopAt && !c.cancel {
					return train.ErrStop
				} else if step == c.stopAt {
					cancel()
				}
				return nil
			}))
		cancel()
		testenv.Must(t, train.LoadWeights(path, loaded))
		if got, left := values(t, loaded.W)[0], values(t, model.W)[0]; got != c.want || left != c.want || (err != nil) != c.cancel {
			t.Errorf("%s: Fit left %v and the file has %v, want %v: %v", name, left, got, c.want, err)
		}
	}
}

func TestALenientLoadMustLoadSomething(t *testing.T) {
	dev, path := device(t), filepath.Join(t.TempDir(), "c")
	model, rng := newSingle(dev, 1), ops.NewRNG(dev, 1)
	wrapped, lenient := map[string]any{"module": newSingle(dev, 2)}, []nn.LoadOption{nn.AllowMissing(), nn.AllowUnexpected()}
	testenv.Must(t, train.SaveWeights(path, wrapped))
	testenv.WantError(t, train.LoadWeights(path, model, lenient...), "missing: w", "unexpected: module.w")
	testenv.Must(t, train.Save(path, map[string]any{"model": wrapped, "rng": rng}))
	_, err := train.Load(path, map[string]any{"model": model, "rng": rng}, lenient...)
	testenv.WantError(t, err, "missing: model.w", "unexpected: model.module.w")
	testenv.Must(t, train.Save(path, map[string]any{"net": model}))
	testenv.WantError(t, train.LoadWeights(path, model, lenient...), `no part named "model"`, "net.w")
}

func TestValidationMustNumberClassesAlike(t *testing.T) {
	read := func(rows string, known ...string) data.Dataset { return kinds(t, rows, known...) }
	all, noBee, noCat := read("1,ant\n2,bee\n3,cat\n"), read("1,ant\n3,cat\n"), read("1,ant\n2,bee\n")
	for _, heldOut := range []data.Dataset{noBee, data.Flatten(data.Slice(noBee, 1, 2)), custom{noBee, 0}, data.Concat(read("1,ant\n"), noBee)} {
		history, err := program{set: all, heldOut: heldOut}.run(t, filepath.Join(t.TempDir(), "c"))
		if testenv.WantError(t, err, `class 1 is "bee" in the training data, but "cat" in the validation data`); len(history) > 0 {
			t.Errorf("it returned %v", history)
		}
	}
	_, err := program{set: data.Concat(all, noBee), batch: 1}.run(t, filepath.Join(t.TempDir(), "c"))
	testenv.WantError(t, err, "class 1 is", `"bee"`, `"cat"`)
	for _, heldOut := range []data.Dataset{noCat, read("1,ant\n3,cat\n", "ant", "bee", "cat"), signs(t)} {
		_, err := program{set: all, heldOut: heldOut}.run(t, filepath.Join(t.TempDir(), "c"))
		testenv.Must(t, err)
	}
}

// kinds returns a data set of rows such as "1,ant".
func kinds(t *testing.T, rows string, known ...string) data.Dataset {
	table, err := data.ReadCSV(testenv.File(t, "t.csv", "x,kind\n"+rows))
	testenv.Must(t, err)
	x, err := table.Numbers("x")
	testenv.Must(t, err)
	y, _, err := table.Classes("kind", known...)
	testenv.Must(t, err)
	set, err := data.Arrays(x, y)
	testenv.Must(t, err)
	return set
}

func TestEvaluateKnowsTheClassesThatAModelLearnt(t *testing.T) {
	rng, dir := oracle.RNG(t), t.TempDir()
	checkpoint, weights := filepath.Join(dir, "c"), filepath.Join(dir, "w")
	loader := func(rows string, known ...string) *data.Loader {
		return data.NewLoader(rng.Device(), kinds(t, rows, known...), 2)
	}
	evaluate := func(model *nn.Linear, rows string, known ...string) error {
		_, err := train.Evaluate(t.Context(), model, loader(rows, known...), train.Classification)
		return err
	}
	const noBee = "1,ant\n3,cat\n"
	fitted, saved, resumed := nn.NewLinear(rng, 1, 3), nn.NewLinear(rng, 1, 3), nn.NewLinear(rng, 1, 3)
	_, err := train.Fit(t.Context(), fitted, optim.NewSGD(fitted, 0.1), loader("1,ant\n2,bee\n3,cat\n"), train.Classification, 1,
		train.Checkpoint(checkpoint, 0, nil), train.Progress(nil))
	testenv.Must(t, err)
	testenv.Must(t, train.SaveWeights(weights, fitted))
	testenv.Must(t, train.LoadWeights(weights, saved))
	testenv.Must(t, train.LoadWeights(checkpoint, resumed))
	for _, model := range []*nn.Linear{fitted, saved, resumed} {
		testenv.WantError(t, evaluate(model, noBee), `"cat" is class 2 in the model's training data, but 1 in this data`)
		testenv.Must(t, evaluate(model, noBee, "ant", "bee", "cat"))
		testenv.Must(t, evaluate(model, "1,ant\n2,bee\n"))
		testenv.Must(t, evaluate(model, "1,elm\n2,oak\n"))
	}

	// A model that has been given other weights, or has learnt other classes, has forgotten those.
	testenv.Must(t, train.SaveWeights(weights, nn.NewLinear(rng, 1, 3)))
	testenv.Must(t, train.LoadWeights(weights, saved))
	testenv.Must(t, evaluate(saved, noBee))
	_, err = train.Fit(t.Context(), fitted, optim.NewSGD(fitted, 0.1), loader(noBee), train.Classification, 1, train.Progress(nil))
	testenv.Must(t, err)
	testenv.Must(t, evaluate(fitted, noBee))
}
