package main

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/weft-ml/weft/encoding/array"
	"github.com/weft-ml/weft/encoding/npy"
	"github.com/weft-ml/weft/internal/test/testenv"
)

func TestRunONNX(t *testing.T) {
	const model = "../../examples/clothes/clothes.onnx"
	dir := t.TempDir()
	archive := func(name string, a array.Array) string {
		path := filepath.Join(dir, name+".npz")
		testenv.Must(t, npy.WriteArchiveFile(path, map[string]array.Array{name: a}))
		return path
	}
	good, out := archive("pixels", array.FromSlice(make([]float32, 2*28*28), 2, 1, 28, 28)), filepath.Join(dir, "out.npz")
	contents, err := os.ReadFile(model)
	testenv.Must(t, err)
	lacking := testenv.File(t, "lacking.onnx", strings.ReplaceAll(string(contents), "\x22\x04Relu", "\x22\x04Re\x1bu"))
	for _, c := range []struct {
		args   []string
		status int
		wants  []string
	}{
		{[]string{"run", "-device", "cpu", model, good}, 0, []string{"dtype", "logits", "[2 10]"}},
		{[]string{"run", "-device", "cpu", "-repeat", "3", "-out", out, model, good}, 0, []string{"median ", "ms of 3 runs"}},
		{[]string{"inspect", out}, 0, []string{"logits", "f32", "[2 10]"}},
		{[]string{"run", "-device", "cpu", model, archive("x", array.FromSlice([]int{1}))}, 1, []string{`"pixels", f32[batch 1 28 28], is missing`, `no input ["x"]`}},
		{[]string{"run", "-device", "cpu", good, good}, 1, []string{"not an ONNX model: it is a zip archive"}},
		{[]string{"run", "-device", "cpu", lacking, good}, 1, []string{`unsupported operators: Re\x1bu`}},
		{[]string{"run"}, 2, []string{"name a model"}},
		{[]string{"inspect", model}, 0, []string{"opset 20", "input pixels: f32[batch 1 28 28]", "output logits: f32[batch 10]", "0.weight", "[16 1 5 5]"}},
		{[]string{"inspect", lacking}, 0, []string{`unsupported operators: Re\x1bu`, "0.weight"}},
	} {
		var printed strings.Builder
		status := run(t.Context(), c.args, &printed, &printed)
		for _, want := range c.wants {
			if status != c.status || !strings.Contains(printed.String(), want) {
				t.Errorf("%q: status %d and\n%s\nwant %d and %q", c.args, status, &printed, c.status, want)
			}
		}
	}
}
