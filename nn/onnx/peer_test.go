package onnx

import (
	"math"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strconv"
	"testing"

	"github.com/weft-ml/weft/encoding/array"
	"github.com/weft-ml/weft/encoding/npy"
	"github.com/weft-ml/weft/internal/test/testenv"
)

type arrays = map[string]array.Array

func readArchive(t testing.TB, path string) arrays {
	t.Helper()
	archive, err := npy.OpenArchive(path)
	testenv.Must(t, err)
	defer archive.Close()
	all := arrays{}
	for _, name := range archive.Names() {
		all[name], err = archive.Array(name)
		testenv.Must(t, err)
	}
	return all
}

// peer returns ONNX Runtime's outputs for each set of inputs, of a model that the standard's checker accepts.
func peer(t *testing.T, model string, inputs ...arrays) (outputs []arrays) {
	t.Helper()
	args := []string{model}
	for i, in := range inputs {
		args = append(args, filepath.Join(t.TempDir(), strconv.Itoa(i)+".npz"))
		testenv.Must(t, npy.WriteArchiveFile(args[i+1], in))
	}
	testenv.Python(t, `
import sys, numpy as np, onnx, onnxruntime
onnx.checker.check_model(sys.argv[1])
options = onnxruntime.SessionOptions()
options.intra_op_num_threads, options.log_severity_level = 1, 3
session = onnxruntime.InferenceSession(sys.argv[1], options)
for path in sys.argv[2:]:
    np.savez(path, **dict(zip([o.name for o in session.get_outputs()], session.run(None, dict(np.load(path))))))`, args...)
	for _, path := range args[1:] {
		outputs = append(outputs, readArchive(t, path))
	}
	return outputs
}

func TestOperatorsAgainstPeer(t *testing.T) {
	script, err := os.ReadFile("testdata/cases.py")
	testenv.Must(t, err)
	root, dev := t.TempDir(), device(t)
	testenv.Python(t, string(script), root)
	cases, err := os.ReadDir(root)
	if err != nil || len(cases) < 90 {
		t.Fatalf("there are %d cases: %v", len(cases), err)
	}
	for _, c := range cases {
		t.Run(c.Name(), func(t *testing.T) {
			dir := filepath.Join(root, c.Name())
			text, err := os.ReadFile(filepath.Join(dir, "atol"))
			testenv.Must(t, err)
			atol, err := strconv.ParseFloat(string(text), 64)
			testenv.Must(t, err)
			m, err := Load(dev, filepath.Join(dir, "model.onnx"))
			testenv.Must(t, err)
			got, err := m.Run(t.Context(), readArchive(t, filepath.Join(dir, "inputs.npz")))
			testenv.Must(t, err)
			compare(t, got, readArchive(t, filepath.Join(dir, "outputs.npz")), 1e-5, atol)
		})
	}
}

var numbers = rand.New(rand.NewPCG(1, 2))

func filled[T array.Element](f func() T, shape ...int) array.Array {
	n := 1
	for _, d := range shape {
		n *= d
	}
	values := make([]T, n)
	for i := range values {
		values[i] = f()
	}
	return array.FromSlice(values, append([]int{}, shape...)...)
}

func normal(shape ...int) array.Array {
	return filled(func() float32 { return float32(numbers.NormFloat64()) }, shape...)
}

func integers[T int32 | int64](lo, hi int, shape ...int) array.Array {
	return filled(func() T { return T(lo + numbers.IntN(hi-lo)) }, shape...)
}

func sentences(batch, length int) arrays {
	at := 0
	mask := filled(func() int64 { at++; return int64(min(1, (at-1)%length/(length-2)) ^ 1) }, batch, length)
	return arrays{"input_ids": integers[int64](1000, 20000, batch, length), "attention_mask": mask, "token_type_ids": integers[int64](0, 2, batch, length)}
}

// near compares outputs to within a share of the largest magnitude of each.
func near(t *testing.T, got, want arrays, share float64) {
	t.Helper()
	for name, w := range want {
		largest := 0.0
		for i := range w.Len() {
			largest = max(largest, math.Abs(w.Float(i)))
		}
		compare(t, arrays{name: got[name]}, arrays{name: w}, 0, share*largest)
	}
}

func TestRealModels(t *testing.T) {
	shared := func(name string) func(*testing.T) string {
		return func(t *testing.T) string { return testenv.Data(t, "onnx/"+name+"/model.onnx") }
	}
	miniLM := func(file string) func(*testing.T) string {
		return func(t *testing.T) string {
			return filepath.Join(testenv.Model(t, "Xenova/all-MiniLM-L6-v2", file), file)
		}
	}
	// Louder noise gives probabilities of 10⁻⁵, of which ONNX Runtime's sigmoid has only three digits.
	quiet := func(shape ...int) array.Array {
		return filled(func() float32 { return float32(numbers.NormFloat64()) / 10 }, shape...)
	}
	sound := func(batch, rate int) arrays {
		return arrays{"input": quiet(batch, rate*36/1000), "state": quiet(2, batch, 128), "sr": integers[int64](rate, rate+1)}
	}
	bytes := func(batch int) arrays { return arrays{"bytes": integers[int32](0, 257, batch, 2048)} }
	for _, c := range []struct {
		name   string
		path   func(*testing.T) string
		share  float64
		inputs []arrays
	}{
		{"silero-vad", shared("silero-vad"), 1e-4, []arrays{sound(1, 16000), sound(1, 16000), sound(3, 16000), sound(2, 8000)}},
		{"magika", shared("magika"), 1e-4, []arrays{bytes(1), bytes(1), bytes(3)}},
		{"ultraface", shared("ultraface"), 1e-4, []arrays{{"input": normal(1, 3, 240, 320)}, {"input": normal(1, 3, 240, 320)}}},
		{"minilm", miniLM("onnx/model.onnx"), 1e-4, []arrays{sentences(1, 9), sentences(1, 9), sentences(3, 70)}},
		// A last bit that differs may change a byte of the next quantisation, which is 1/255 of the range.
		{"minilm-int8", miniLM("onnx/model_quantized.onnx"), 0.1, []arrays{sentences(1, 9), sentences(2, 30)}},
	} {
		t.Run(c.name, func(t *testing.T) {
			path := c.path(t)
			m, err := Load(device(t), path)
			testenv.Must(t, err)
			// The peer runs what Save writes, which must be the same model.
			saved := filepath.Join(t.TempDir(), "saved.onnx")
			testenv.Must(t, m.Save(saved))
			original, again := peer(t, path, c.inputs...), peer(t, saved, c.inputs[0])
			near(t, again[0], original[0], 1e-6)
			for i, in := range c.inputs {
				got, err := m.Run(t.Context(), in)
				testenv.Must(t, err)
				near(t, got, original[i], c.share)
			}
		})
	}
}
