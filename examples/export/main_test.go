package main

import (
	"path/filepath"
	"testing"

	"github.com/weft-ml/weft/backend/cpu"
	"github.com/weft-ml/weft/encoding/array"
	"github.com/weft-ml/weft/encoding/npy"
	"github.com/weft-ml/weft/internal/test/testenv"
	"github.com/weft-ml/weft/nn"
	"github.com/weft-ml/weft/nn/data"
	"github.com/weft-ml/weft/ops"
)

// The first model is lost on inverted pictures, and the fine-tuned one is not. ONNX Runtime gives the outputs of both.
func TestExportAndFineTune(t *testing.T) {
	trainSet, testSet, err := data.FashionMNIST(testenv.FashionMNIST(t))
	testenv.Must(t, err)
	dev, dir := ops.NewDevice(cpu.New()), t.TempDir()
	defer dev.Close()
	first, second := filepath.Join(dir, "first.onnx"), filepath.Join(dir, "second.onnx")
	var models []nn.Layer
	for _, c := range []config{{out: first, epochs: 1}, {from: first, out: second, invert: true, epochs: 1}} {
		model, err := run(t.Context(), dev, data.Slice(trainSet, 0, 12000), c)
		testenv.Must(t, err)
		models = append(models, model)
	}
	for batch, err := range data.NewLoader(dev, data.Slice(testSet, 0, 300), 300).Epoch(t.Context()) {
		testenv.Must(t, err)
		x, arrays := batch.X.RSub(1), map[string]array.Array{}
		var accuracy [2]float64
		for i, path := range []string{first, second} {
			logits := models[i].Forward(x)
			accuracy[i], err = logits.ArgMax(1).Eq(batch.Y).Cast(ops.F32).Mean().Item()
			testenv.Must(t, err)
			arrays[filepath.Base(path)], err = data.ToArray(logits)
			testenv.Must(t, err)
		}
		if accuracy[0] > 0.4 || accuracy[1] < 0.6 {
			t.Errorf("on inverted pictures the accuracy goes from %v to %v", accuracy[0], accuracy[1])
		}
		arrays["x"], err = data.ToArray(x)
		testenv.Must(t, err)
		testenv.Must(t, npy.WriteArchiveFile(filepath.Join(dir, "a.npz"), arrays))
		testenv.Python(t, `
import sys, numpy as np, onnxruntime
a = np.load(sys.argv[1] + "/a.npz")
for name in ("first.onnx", "second.onnx"):
    session = onnxruntime.InferenceSession(sys.argv[1] + "/" + name)
    for n in (1, 300):
        np.testing.assert_allclose(session.run(None, {"pixels": a["x"][:n]})[0], a[name][:n], atol=1e-4)`, dir)
	}
}
