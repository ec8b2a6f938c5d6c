// Package oracle has what PyTorch makes of small layers, losses, optimisers and schedules, as oracle.py
// wrote it down, and the means to compare tensors. Only tests import it.
package oracle

import (
	_ "embed"
	"math"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/weft-ml/weft"
	"github.com/weft-ml/weft/encoding/safetensors"
	"github.com/weft-ml/weft/internal/test/testenv"
	"github.com/weft-ml/weft/nn/data"
	"github.com/weft-ml/weft/ops"
)

//go:embed pytorch.safetensors
var contents []byte

var parse = sync.OnceValues(func() (*safetensors.File, error) { return safetensors.Parse(contents) })

// RNG returns a generator on the device that WEFT_DEVICE names, or else the best, until the test ends.
func RNG(t testing.TB) *ops.RNG {
	t.Helper()
	dev, err := weft.Open("auto")
	testenv.Must(t, err)
	t.Cleanup(func() { dev.Close() })
	return ops.NewRNG(dev, 1)
}

// Part returns one part of a case: its "state" before and buffers "after" by their names, its inputs
// "in" and outputs "out" by number, or the "grad" by each parameter and by "in0", "in1" and so on.
func Part(t testing.TB, dev *ops.Device, name, part string) map[string]*ops.Tensor {
	t.Helper()
	file, err := parse()
	testenv.Must(t, err)
	tensors := map[string]*ops.Tensor{}
	for _, full := range file.Names() {
		if key, ok := strings.CutPrefix(full, name+"/"+part+"/"); ok {
			a, err := file.Array(full)
			testenv.Must(t, err)
			tensors[key], err = data.ToTensor(dev, a)
			testenv.Must(t, err)
		}
	}
	if len(tensors) == 0 && part == "out" {
		t.Fatalf("oracle.py has no case %q", name)
	}
	return tensors
}

// Values evaluates x.
func Values(t testing.TB, x ops.Value) []float64 {
	t.Helper()
	tensor := x.Tensor()
	if !tensor.DType().IsFloat() {
		tensor = tensor.Cast(ops.F64)
	}
	values, err := ops.ToSlice[float64](tensor)
	testenv.Must(t, err)
	return values
}

// Near fails the test unless got has want's shape, and each element is within tolerance·(1 + |want|).
func Near(t testing.TB, what string, got, want ops.Value, tolerance float64) {
	t.Helper()
	a, b := got.Tensor(), want.Tensor()
	if !slices.Equal(a.Shape(), b.Shape()) {
		t.Errorf("%s has the shape %v, want %v", what, a.Shape(), b.Shape())
		return
	}
	Is(t, what, a, tolerance, Values(t, b)...)
}

// Is is [Near] for the elements alone.
func Is(t testing.TB, what string, got ops.Value, tolerance float64, want ...float64) {
	t.Helper()
	near := func(a, b float64) bool {
		return a == b || math.Abs(a-b) <= tolerance*(1+math.Abs(b)) && !math.IsInf(b, 0)
	}
	if values := Values(t, got); !slices.EqualFunc(values, want, near) {
		t.Errorf("%s is\n%.7g, want\n%.7g", what, values, want)
	}
}
