package data_test

import (
	"image/color"
	"path/filepath"
	"testing"

	"github.com/weft-ml/weft/internal/test/testenv"
	"github.com/weft-ml/weft/nn/data"
	"github.com/weft-ml/weft/nn/internal/oracle"
	"github.com/weft-ml/weft/nn/optim"
	"github.com/weft-ml/weft/nn/train"
	"github.com/weft-ml/weft/ops"
)

func TestFoldersThatDiffer(t *testing.T) {
	dev, dot, path := oracle.RNG(t).Device(), picture(t, red), filepath.Join(t.TempDir(), "c")
	open := func(files map[string]string, options ...data.ImageOption) *data.Images {
		set, err := data.ImageFolder(folder(t, files), options...)
		testenv.Must(t, err)
		return set
	}
	fit := func(set, heldOut data.Dataset) ([]train.Epoch, error) {
		w := ops.NewVar(ops.Ones(dev, ops.F32))
		return train.Fit(t.Context(), w, optim.NewSGD(w, 1), data.NewLoader(dev, set, 4), func(w *ops.Var, b data.Batch) train.Metrics {
			return train.Metrics{"loss": w.Tensor(), "label": b.Y.Max().Cast(ops.F32)}
		}, 1, train.Validate(data.NewLoader(dev, heldOut, 4)), train.Checkpoint(path, 0, nil), train.Progress(nil))
	}
	all, noBee := map[string]string{"ant/a.png": dot, "bee/a.png": dot, "cat/a.png": dot}, map[string]string{"ant/a.png": dot, "cat/a.png": dot}
	_, err := fit(open(all), open(noBee))
	testenv.WantError(t, err, `"bee" in the training data`, `"cat" in the validation data`, "WithClasses")

	heldOut := open(noBee, data.WithClasses(open(all).Classes...))
	for range 2 { // The same pictures in another place resume the run.
		if history, err := fit(open(all), heldOut); err != nil || history[0].Validation["label"] != 2 {
			t.Errorf("got %v, %v", history, err)
		}
	}
	all["bee/a.png"] = picture(t, color.White)
	_, err = fit(open(all), heldOut)
	testenv.WantError(t, err, "training data's inputs differ")

	_, err = data.ImageFolder(folder(t, all), data.WithClasses("ant", "cat"))
	testenv.WantError(t, err, `the folder "bee"`)
}
