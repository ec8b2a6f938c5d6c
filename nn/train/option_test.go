package train_test

import (
	"io"
	"maps"
	"path/filepath"
	"strings"
	"testing"

	"github.com/weft-ml/weft/encoding/safetensors"
	"github.com/weft-ml/weft/internal/test/testenv"
	"github.com/weft-ml/weft/nn"
	"github.com/weft-ml/weft/nn/data"
	"github.com/weft-ml/weft/nn/optim"
	"github.com/weft-ml/weft/nn/train"
	"github.com/weft-ml/weft/ops"
)

func TestSaveAlsoComesBack(t *testing.T) {
	dev, path := device(t), filepath.Join(t.TempDir(), "c")
	for run := range 2 { // The second finds the checkpoint finished, and makes no step.
		count := newSingle(dev, 0)
		_, _, err := fit(t.Context(), t, dev, path, func() {}, train.SaveAlso("count", count),
			train.AfterStep(func(int, train.Metrics) error { return count.W.Assign(count.W.Tensor().Add(1)) }))
		testenv.Must(t, err)
		if got := values(t, count.W)[0]; got != 9 {
			t.Errorf("run %d counted %v steps, want 9", run, got)
		}
	}
}

func TestEvaluateTakesOnlyProgress(t *testing.T) {
	dev := device(t)
	model, loader := nn.NewLinear(ops.NewRNG(dev, 1), 1, 2), data.NewLoader(dev, signs(t), 4)
	var log strings.Builder
	_, err := train.Evaluate(t.Context(), model, loader, train.Classification, train.Progress(&log))
	if testenv.Must(t, err); !strings.Contains(log.String(), "evaluation 3/3") {
		t.Errorf("the progress is %q", &log)
	}
	testenv.WantError(t, ops.Try(func() {
		_, _ = train.Evaluate(t.Context(), model, loader, train.Classification, train.Validate(loader))
	}), "Validate does not apply")
}

func TestNilOptions(t *testing.T) {
	dev := device(t)
	model, loader := nn.NewLinear(ops.NewRNG(dev, 1), 1, 2), data.NewLoader(dev, signs(t), 4)
	fit := func(options ...train.Option) {
		_, err := train.Fit(t.Context(), model, optim.NewSGD(model, 0.1, optim.WithSchedule(nil)), loader, train.Classification, 1, options...)
		testenv.Must(t, err)
	}
	fit(train.Progress(nil), train.Validate(nil))
	testenv.WantError(t, ops.Try(func() { fit(train.AfterStep(nil)) }), "AfterStep is nil")
	testenv.WantError(t, ops.Try(func() { fit(train.AfterEpoch(nil)) }), "AfterEpoch is nil")
}

func TestACheckpointDoesNotShortenTheFirstEpoch(t *testing.T) {
	dev := device(t)
	model, loader := nn.NewLinear(ops.NewRNG(dev, 1), 1, 2), data.NewLoader(dev, signs(t), 4)
	for range loader.Epoch(t.Context()) { // a look at one batch
		break
	}
	history, err := train.Fit(t.Context(), model, optim.NewSGD(model, 0.1), loader, train.Classification, 1,
		train.Checkpoint(filepath.Join(t.TempDir(), "c"), 0, nil), train.Progress(io.Discard))
	if testenv.Must(t, err); history[0].Step != 3 {
		t.Errorf("the epoch had %d steps, want 3", history[0].Step)
	}
}

func TestWeightsCarryNotes(t *testing.T) {
	model, path := newSingle(device(t), 1), filepath.Join(t.TempDir(), "new", "w")
	testenv.Must(t, train.SaveWeights(path, model, train.WithNotes(map[string]string{"step": "7"})))
	if _, got, err := safetensors.ReadFile(path); err != nil || !maps.Equal(got, map[string]string{"format": "pt", "step": "7"}) {
		t.Errorf("the metadata is %v: %v", got, err)
	}
	testenv.WantError(t, train.SaveWeights(path, model, train.WithNotes(map[string]string{"weft.later": "1"})), "cannot be named")
}
