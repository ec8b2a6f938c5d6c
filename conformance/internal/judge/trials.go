package judge

import (
	"errors"
	"math"

	"github.com/weft-ml/weft/backend"
	"github.com/weft-ml/weft/internal/kernel/spec"
)

// trials are the memory of a kernel's operands after runs that measure how far off it may be. Each is
// nil unless its model asks for it.
type trials struct {
	magnitudes      [][]byte // with the absolute value of every argument, and zero for an infinity
	least, greatest [][]byte // with only the factors that shrink a product, or only those that grow it
	rounded         [][]byte // see runRounding

	spoiled map[int]bool // see spoiledByPadding
}

func (k *noisyKernel) try(args []backend.Span) (t trials, err error) {
	on := func(f func(float64) float64) [][]byte {
		memory, failure := k.runOnChanged(args, f)
		err = errors.Join(err, failure)
		return memory
	}
	if t.rounded, err = k.runRounding(args); k.sums || k.adds && k.noise.fused {
		t.magnitudes = on(func(x float64) float64 {
			if math.IsInf(x, 0) {
				return 0
			}
			return math.Abs(x)
		})
	}
	if k.scales {
		t.least = on(func(x float64) float64 { return min(math.Abs(x), 1) })
		t.greatest = on(func(x float64) float64 { return max(math.Abs(x), 1) })
	}
	if conv, ok := spec.Unwrap(k.kernel).(*backend.Conv); ok {
		memory, failure := k.read(args)
		if err = errors.Join(err, failure); err == nil {
			t.spoiled = spoiledByPadding(conv, k.arrays, memory)
		}
	}
	return t, err
}

// runOnChanged returns the memory of each operand after a run with f applied to every float.
func (k *noisyKernel) runOnChanged(args []backend.Span, f func(float64) float64) ([][]byte, error) {
	memory, err := k.read(args)
	if err != nil {
		return nil, err
	}
	for i, a := range k.arrays {
		if t := a.DType; t.IsFloat() {
			for at := range len(memory[i]) / t.Size() {
				store(t, memory[i], at, f(load(t, memory[i], at)))
			}
		}
	}
	return k.runOn(k.Executable, memory)
}

// rounding returns the kernel as it is with its sums rounded at every step.
func (k *noisyKernel) rounding(halvings int) (backend.Executable, error) {
	reference := k.noise.Backend.(interface{ Rounding(run int) backend.Backend })
	return reference.Rounding(max(k.run>>halvings, shortestRun)).Compile(k.kernel)
}

// runRounding returns the memory of each operand after a run that rounds its sums at every step, or nil
// if they are short. The model takes roundings to be independent, but those of equal terms all go one
// way, by an amount that depends on how many are added in a row. So that number is drawn.
func (k *noisyKernel) runRounding(args []backend.Span) ([][]byte, error) {
	if k.run < shortestRun {
		return nil, nil
	}
	e, err := k.rounding(k.noise.random.IntN(runLengths))
	if err != nil {
		return nil, err
	}
	defer e.Free()
	memory, err := k.read(args)
	if err != nil {
		return nil, err
	}
	return k.runOn(e, memory)
}
