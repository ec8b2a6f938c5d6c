package judge

import (
	"math"

	"github.com/weft-ml/weft/backend"
	"github.com/weft-ml/weft/internal/kernel/scalar"
	"github.com/weft-ml/weft/internal/kernel/spec"
)

// trials are the memory of a kernel's operands after runs that measure how far off it may be. Each is
// nil unless its model asks for it.
type trials struct {
	magnitudes      memory // with the absolute value of every argument, and zero for an infinity
	least, greatest memory // with only the factors that shrink a product, or only those that grow it
	rounded         memory // with long sums rounded at every step

	spoiled map[int]bool // see spoiledByPadding
}

func (k *noisyKernel) try(before memory) (t trials) {
	// The model takes roundings to be independent, but those of equal terms all go one way, by an amount
	// that depends on how many are added in a row. So that number is drawn.
	if k.run >= shortestRun {
		t.rounded = k.rounded(before, k.noise.random.IntN(runLengths))
	}
	if k.sums || k.adds && k.noise.fused {
		t.magnitudes = k.changed(before, func(x float64) float64 {
			if math.IsInf(x, 0) {
				return 0
			}
			return math.Abs(x)
		})
	}
	if k.scales {
		t.least = k.changed(before, func(x float64) float64 { return min(math.Abs(x), 1) })
		t.greatest = k.changed(before, func(x float64) float64 { return max(math.Abs(x), 1) })
	}
	if conv, ok := spec.Unwrap(k.kernel).(*backend.Conv); ok {
		t.spoiled = spoiledByPadding(conv, k.arrays, before)
	}
	return t
}

// changed returns the memory after a run with f applied to every float.
func (k *noisyKernel) changed(before memory, f func(float64) float64) memory {
	m := before.clone()
	for i, a := range k.arrays {
		if t := a.DType; t.IsFloat() {
			for at := range len(m[i]) / t.Size() {
				scalar.StoreFloat(t, m[i], at, f(scalar.LoadFloat(t, m[i], at)))
			}
		}
	}
	spec.Run(k.kernel, 0, m)
	return m
}

// rounded returns the memory after a run that rounds its sums at every step, in runs that are halved so often.
func (k *noisyKernel) rounded(before memory, halvings int) memory {
	return before.after(k.kernel, spec.Summing(max(k.run>>halvings, shortestRun)))
}
