package train_test

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"math"
	"os"
	"path/filepath"
	"reflect"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/weft-ml/weft/encoding/array"
	"github.com/weft-ml/weft/internal/test/testenv"
	"github.com/weft-ml/weft/nn"
	"github.com/weft-ml/weft/nn/data"
	"github.com/weft-ml/weft/nn/optim"
	"github.com/weft-ml/weft/nn/train"
	"github.com/weft-ml/weft/ops"
)

// signs returns 10 numbers labelled by their sign, which make 3 batches of 4.
func signs(t *testing.T) data.Dataset {
	set, err := data.Arrays(array.FromSlice([]float32{-5, -4, -3, -2, -1, 1, 2, 3, 4, 5}, 10, 1), array.FromSlice([]int{0, 0, 0, 0, 0, 1, 1, 1, 1, 1}))
	testenv.Must(t, err)
	return set
}

// fit trains a new model with dropout, a schedule and shuffling for 3 epochs, as a program would
// each time that it is started. It calls hook on each batch, whether of training or of validation.
func fit(ctx context.Context, t *testing.T, dev *ops.Device, path string, hook func(), options ...train.Option) ([]train.Epoch, []float32, error) {
	rng, first := ops.NewRNG(dev, 1), nn.NewLinear(ops.NewRNG(dev, 2), 1, 4)
	model := nn.Sequential(first, nn.NewDropout(rng, 0.25), nn.NewLinear(rng, 4, 2))
	opt := optim.NewAdamW(model, 0.1, optim.WithSchedule(optim.Cosine(1, 0.5, 9)))
	objective := func(m nn.Sequence, b data.Batch) train.Metrics {
		hook()
		b.X = b.X.Add(rng.Rand(ops.F32, b.Size, 1).Mul(0.1))
		return train.Classification(m, b)
	}
	history, err := train.Fit(ctx, model, opt, data.NewLoader(dev, signs(t), 4, data.Shuffle(1)), objective, 3, append([]train.Option{
		train.Validate(data.NewLoader(dev, signs(t), 5)), train.Checkpoint(path, 2, rng), train.Progress(io.Discard),
		train.EarlyStopping("loss", train.Lowest, 5),
	}, options...)...)
	return history, values(t, first.Weight), err
}

func TestResumingChangesNothing(t *testing.T) {
	dev := device(t)
	want, wantWeights, err := fit(t.Context(), t, dev, filepath.Join(t.TempDir(), "c"), func() {})
	testenv.Must(t, err)
	if last := want[2]; last.Step != 9 || last.Validation["accuracy"] != 1 || last.Train["loss"] >= want[0].Train["loss"] {
		t.Errorf("the model did not learn: %v", want)
	}

	const batches = 3 * (3 + 2)
	for at := 1; at < batches; at++ {
		for _, crash := range []bool{false, true} {
			path := filepath.Join(t.TempDir(), "c")
			ctx, cancel := context.WithCancel(t.Context())
			seen := 0
			err := ops.Try(func() {
				_, _, err = fit(ctx, t, dev, path, func() {
					if seen++; seen == at && crash {
						panic(&ops.Error{})
					} else if seen == at {
						cancel()
					}
				})
			})
			cancel()
			if crash != (err != nil) {
				t.Fatalf("batch %d: got %v", at, err)
			}

			var shown strings.Builder
			got, weights, err := fit(t.Context(), t, dev, path, func() { seen++ }, train.Progress(&shown))
			testenv.Must(t, err)
			if !reflect.DeepEqual(got, want) || !slices.Equal(weights, wantWeights) || !strings.HasPrefix(shown.String(), "resuming from step") {
				t.Errorf("stopped at batch %d, crash %v: got %v, want %v\n%s", at, crash, got, want, &shown)
			}
			if !crash && seen > batches+1 { // only a validation cut short is done again
				t.Errorf("cancelled at batch %d, it ran %d in all", at, seen)
			}
		}
	}
}

func TestCtrlCSaves(t *testing.T) {
	if runtime.GOOS == "windows" || runtime.GOOS == "wasip1" {
		t.Skip("a process cannot interrupt itself here")
	}
	dev, path := device(t), filepath.Join(t.TempDir(), "c")
	self, err := os.FindProcess(os.Getpid())
	testenv.Must(t, err)
	model := newSingle(dev, 1)
	_, err = train.Fit(t.Context(), model, optim.NewSGD(model, 0.001), data.NewLoader(dev, signs(t), 1), descend, math.MaxInt,
		train.Checkpoint(path, 0, nil), train.Progress(io.Discard), train.AfterStep(func(step int, _ train.Metrics) error {
			if step == 2 {
				return self.Signal(os.Interrupt)
			}
			return nil
		}))
	if testenv.WantError(t, err, "saved to"); !errors.Is(err, context.Canceled) {
		t.Errorf("got %v", err)
	}
	saved := newSingle(dev, 1)
	testenv.Must(t, train.LoadWeights(path, saved))
	if got, want := values(t, saved.W)[0], values(t, model.W)[0]; got != want || got == 1 {
		t.Errorf("saved %v, and the model has %v", got, want)
	}
}

// descend has a gradient of 1, and a distance that is least when the weight is -2.
func descend(m single, b data.Batch) train.Metrics {
	w := m.W.Tensor().Sum()
	return train.Metrics{"loss": w, "distance": w.Add(2).Abs(), "x": b.X.Mean()}
}

func fitDescent(t *testing.T, objective train.Objective[single], options ...train.Option) ([]train.Epoch, float32, error) {
	dev := device(t)
	model := newSingle(dev, 0)
	history, err := train.Fit(t.Context(), model, optim.NewSGD(model, 1), data.NewLoader(dev, signs(t), 10), objective, 10,
		append([]train.Option{train.Validate(data.NewLoader(dev, data.Slice(signs(t), 5, 10), 4)), train.Progress(io.Discard)}, options...)...)
	return history, values(t, model.W)[0], err
}

func TestStopping(t *testing.T) {
	stopAt3 := train.AfterEpoch(func(e train.Epoch) error { return map[int]error{3: train.ErrStop}[e.Number] })
	for _, c := range []struct {
		option train.Option
		epochs int
		weight float32
	}{
		{train.EarlyStopping("distance", train.Lowest, 3), 5, -2},
		{train.EarlyStopping("loss", train.Highest, 1), 2, -1},
		{stopAt3, 3, -3},
	} {
		history, weight, err := fitDescent(t, descend, c.option)
		testenv.Must(t, err)
		// The mean of 1 to 5 is 3, though that of its batches' means is not.
		if len(history) != c.epochs || weight != c.weight || history[0].Validation["x"] != 3 {
			t.Errorf("got the weight %v after %v", weight, history)
		}
	}
	_, _, err := fitDescent(t, descend, train.EarlyStopping("typo", train.Lowest, 1))
	testenv.WantError(t, err, `"typo"`, "distance")
}

func TestNaNIsNotSaved(t *testing.T) {
	for want, loss := range map[string]func(w *ops.Tensor) *ops.Tensor{
		"step 2: the loss is NaN":                func(w *ops.Tensor) *ops.Tensor { return w.Add(0.25).Sqrt() },
		"step 2: the parameter w has become NaN": func(w *ops.Tensor) *ops.Tensor { return w.Add(1).Square().Sqrt() },
	} {
		path := filepath.Join(t.TempDir(), "c")
		history, _, err := fitDescent(t, func(m single, _ data.Batch) train.Metrics {
			return train.Metrics{"loss": loss(m.W.Tensor()).Sum()}
		}, train.Checkpoint(path, 1, nil))
		testenv.WantError(t, err, want)
		saved := newSingle(device(t), 0)
		testenv.Must(t, train.LoadWeights(path, saved))
		if got := values(t, saved.W)[0]; got != -1 || len(history) != 1 {
			t.Errorf("the checkpoint has %v after %v", got, history)
		}
	}
}

func TestAccuracyCountsWhatTheLossDoes(t *testing.T) {
	dev := device(t)
	logits := ops.FromSlice(dev, []float32{1, 0, 0, 0, 1, 0, 0, 0, 1}, 3, 3)
	for want, y := range map[float32]*ops.Tensor{
		0.5:     ops.FromSlice(dev, []int{0, -100, 1}),
		2.0 / 3: ops.FromSlice(dev, []float32{0.8, 0.1, 0.1, 0.1, 0.8, 0.1, 0.1, 0.8, 0.1}, 3, 3),
	} {
		if got := values(t, train.Classification(nn.ReLU, data.Batch{X: logits, Y: y})["accuracy"])[0]; got != want {
			t.Errorf("the accuracy for %v is %v, want %v", y, got, want)
		}
	}
	testenv.WantError(t, ops.Try(func() { train.Classification(nn.ReLU, data.Batch{X: logits}) }), "no Y")
}

func TestAResumedRunMayWatchANewMetric(t *testing.T) {
	checkpoint := train.Checkpoint(filepath.Join(t.TempDir(), "c"), 0, nil)
	_, _, err := fitDescent(t, func(m single, _ data.Batch) train.Metrics { return train.Metrics{"loss": m.W.Tensor().Sum()} },
		checkpoint, train.EarlyStopping("loss", train.Lowest, 2), train.AfterEpoch(func(train.Epoch) error { return train.ErrStop }))
	testenv.Must(t, err)
	if _, weight, err := fitDescent(t, descend, checkpoint, train.EarlyStopping("distance", train.Lowest, 2)); err != nil || weight != -2 {
		t.Errorf("it ended with the weight %v: %v", weight, err)
	}
}

func TestScoresAsJSON(t *testing.T) {
	scores := train.Scores{"a": 0.1, "b": math.Inf(-1), "c": math.NaN()}
	text, err := json.Marshal(scores)
	testenv.Must(t, err)
	var again train.Scores
	testenv.Must(t, json.Unmarshal(text, &again))
	if string(text) != `{"a":0.1,"b":"-Inf","c":"NaN"}` || again.String() != "a 0.1  b -Inf  c NaN" {
		t.Errorf("wrote %s, and read %v", text, again)
	}
}

func TestFitWritesEvents(t *testing.T) {
	dir := t.TempDir()
	_, _, err := fitDescent(t, descend, train.TensorBoard(dir), train.EarlyStopping("loss", train.Highest, 1))
	testenv.Must(t, err)
	got := scalars(t, dir)
	for _, want := range []string{"learning_rate [(1, 1.0), (2, 1.0)]", "train/loss [(1, 0.0), (2, -1.0)]", "validation/loss [(1, -1.0), (2, -2.0)]"} {
		if !strings.Contains(got, want) {
			t.Errorf("no %s in\n%s", want, got)
		}
	}
}

func TestTheLoggedRateCountsNoSkippedStep(t *testing.T) {
	dev, dir, step := device(t), t.TempDir(), 0
	model := newSingle(dev, 0)
	opt := optim.NewSGD(model, 1, optim.ScaleLoss(2, 100), optim.WithSchedule(optim.Exponential(0.5)))
	_, err := train.Fit(t.Context(), model, opt, data.NewLoader(dev, signs(t), 3), func(m single, _ data.Batch) train.Metrics {
		w := m.W.Tensor().Sum()
		if step++; step == 2 {
			w = w.Sub(w.Detach()).Sqrt()
		}
		return train.Metrics{"loss": w}
	}, 1, train.TensorBoard(dir), train.Progress(nil))
	testenv.Must(t, err)
	if got := scalars(t, dir); !strings.Contains(got, "learning_rate [(1, 1.0), (2, 0.5), (3, 0.5), (4, 0.25)]") {
		t.Errorf("got %s", got)
	}
}
