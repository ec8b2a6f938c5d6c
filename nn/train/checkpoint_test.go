package train_test

import (
	"bytes"
	"errors"
	"io/fs"
	"maps"
	"math"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/weft-ml/weft/backend/cpu"
	"github.com/weft-ml/weft/encoding/array"
	"github.com/weft-ml/weft/encoding/safetensors"
	"github.com/weft-ml/weft/internal/test/testenv"
	"github.com/weft-ml/weft/nn"
	"github.com/weft-ml/weft/nn/data"
	"github.com/weft-ml/weft/nn/optim"
	"github.com/weft-ml/weft/nn/train"
	"github.com/weft-ml/weft/ops"
)

func device(t testing.TB) *ops.Device {
	dev := ops.NewDevice(cpu.Reference())
	t.Cleanup(func() { dev.Close() })
	return dev
}

type single struct{ W *ops.Var }

func newSingle(dev *ops.Device, values ...float32) single {
	return single{ops.NewVar(ops.FromSlice(dev, values))}
}

func values(t testing.TB, x ops.Value) []float32 {
	t.Helper()
	v, err := ops.ToSlice[float32](x)
	testenv.Must(t, err)
	return v
}

func TestViewIsSavedInLogicalOrder(t *testing.T) {
	view := ops.FromSlice(device(t), []float32{1, 2, 3, 4, 5, 6}, 2, 3).Transpose(0, 1)
	a, err := data.ToArray(view)
	testenv.Must(t, err)
	path := filepath.Join(t.TempDir(), "w.safetensors")
	testenv.Must(t, train.SaveWeights(path, single{ops.NewVar(view)}))
	saved, _, err := safetensors.ReadFile(path)
	testenv.Must(t, err)
	for _, a := range []array.Array{a, saved["w"]} {
		if got, _ := array.ToSlice[float32](a); a.String() != "f32[3 2]" || !slices.Equal(got, []float32{1, 4, 2, 5, 3, 6}) {
			t.Errorf("got %v %v", a, got)
		}
	}
}

func TestCheckpointIsASnapshot(t *testing.T) {
	path, dev := filepath.Join(t.TempDir(), "new", "checkpoint"), device(t)
	model := newSingle(dev, 1)
	opt := optim.NewSGD(model, 0.1, optim.Momentum(0.9))
	state := map[string]any{"model": model, "optimizer": opt}
	step := func() { testenv.Must(t, opt.Minimize(model.W.Tensor().Sum())) }

	if _, err := train.Load(path, state); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("with no checkpoint, got %v", err)
	}
	step()
	notes := map[string]string{"run": "\"é\"\n"}
	testenv.Must(t, train.Save(path, state, train.WithNotes(notes)))
	step()
	got, err := train.Load(path, state)
	testenv.Must(t, err)
	step()
	if w := values(t, model.W)[0]; math.Abs(float64(w)-0.71) > 1e-6 || !maps.Equal(got, notes) {
		t.Errorf("got %v and the notes %q", w, got)
	}
	testenv.Must(t, train.LoadWeights(path, model))
	if w := values(t, model.W)[0]; w != 0.9 {
		t.Errorf("the checkpoint's weight is %v", w)
	}
}

func smallCheckpoint(t testing.TB, dev *ops.Device) []byte {
	path := filepath.Join(t.TempDir(), "checkpoint")
	testenv.Must(t, train.Save(path, newSingle(dev, 1, 2), train.WithNotes(map[string]string{"step": "7"})))
	file, err := os.ReadFile(path)
	testenv.Must(t, err)
	return file
}

// checkWholeOrRefused fails unless file loads as smallCheckpoint does, or changes nothing.
func checkWholeOrRefused(t *testing.T, dev *ops.Device, path string, file []byte) error {
	testenv.Must(t, os.WriteFile(path, file, 0o666))
	model := newSingle(dev, 0, 0)
	notes, err := train.Load(path, model)
	got := values(t, model.W)
	if err == nil && (!slices.Equal(got, []float32{1, 2}) || !maps.Equal(notes, map[string]string{"step": "7"})) ||
		err != nil && !slices.Equal(got, []float32{0, 0}) {
		t.Errorf("%q loaded as %v, %v, %v", file, got, notes, err)
	}
	return err
}

func TestDamageIsFound(t *testing.T) {
	dev, path := device(t), filepath.Join(t.TempDir(), "damaged")
	file := smallCheckpoint(t, dev)
	for i := range file {
		flipped := slices.Clone(file)
		flipped[i] ^= 1
		testenv.WantError(t, checkWholeOrRefused(t, dev, path, flipped), path)
	}
	newer := bytes.Replace(file, []byte(`checkpoint":"2"`), []byte(`checkpoint":"3"`), 1)
	testenv.WantError(t, checkWholeOrRefused(t, dev, path, newer), `version "3"`)
	testenv.WantError(t, checkWholeOrRefused(t, dev, path, file[:len(file)-1]), "truncated")

	testenv.Must(t, train.SaveWeights(path, newSingle(dev, 1)))
	_, err := train.Notes(path)
	testenv.WantError(t, err, "not a checkpoint")
}

func FuzzLoad(f *testing.F) {
	dev, path := device(f), filepath.Join(f.TempDir(), "fuzzed")
	f.Add(smallCheckpoint(f, dev))
	f.Fuzz(func(t *testing.T, file []byte) { _ = checkWholeOrRefused(t, dev, path, file) })
}

func TestMisfitsAreAllListed(t *testing.T) {
	dev, path := device(t), filepath.Join(t.TempDir(), "w.safetensors")
	testenv.Must(t, train.SaveWeights(path, map[string]single{"fits": newSingle(dev, 1), "extra": newSingle(dev, 1), "long": newSingle(dev, 1, 2)}))
	model := map[string]single{"fits": newSingle(dev, 0), "absent": newSingle(dev, 0), "long": newSingle(dev, 0)}
	testenv.WantError(t, train.LoadWeights(path, model), path, "absent.w", "extra.w", "long.w")
	if got := values(t, model["fits"].W)[0]; got != 0 {
		t.Errorf("a failed load set a weight to %v", got)
	}
}

func TestPyTorchWeights(t *testing.T) {
	path, dev := testenv.Data(t, "safetensors/multi_layer.safetensors"), device(t)
	rng := ops.NewRNG(dev, 1)
	model := nn.Eval(struct{ Conv1, Norm1, FC1 nn.Layer }{
		nn.NewConv2d(rng, 3, 4, 3, nn.Padding(1)), nn.NewBatchNorm2d(dev, 4), nn.NewLinear(rng, 256, 16),
	})
	testenv.Must(t, train.LoadWeights(path, model))
	got := values(t, model.FC1.Forward(model.Norm1.Forward(model.Conv1.Forward(ops.Ones(dev, ops.F32, 1, 3, 8, 8))).ReLU().Flatten(1, 3)))
	for i, want := range map[int]float64{0: 0.04971555, 1: -0.16849735, 2: 0.05182848, 15: 0.08377837} {
		if math.Abs(float64(got[i])-want) > 1e-6 {
			t.Errorf("output %d is %v, want %v", i, got[i], want)
		}
	}
}
