package compile_test

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"testing"

	"github.com/weft-ml/weft/autograd"
	"github.com/weft-ml/weft/backend"
	"github.com/weft-ml/weft/backend/cpu"
	"github.com/weft-ml/weft/internal/test/testenv"
	"github.com/weft-ml/weft/nn"
	"github.com/weft-ml/weft/ops"
)

// An overlapping backend is one that could run independent steps side by side. It notes the longest plan that it is to record.
type overlapping struct {
	backend.Backend
	steps []backend.Step
}

func (o *overlapping) Info() backend.Info {
	info := o.Backend.Info()
	info.Synchronous = false
	return info
}

func (o *overlapping) Record(steps []backend.Step) (backend.Replay, error) {
	if len(steps) > len(o.steps) {
		o.steps = steps
	}
	return nil, errors.ErrUnsupported
}

// depth returns the most steps in a row of which each has to wait for the one before.
func (o *overlapping) depth() int {
	conflicts := func(a backend.Ref) func(backend.Ref) bool {
		return func(b backend.Ref) bool {
			return a.Binding == b.Binding && (a.Written || b.Written) && a.Offset < b.Offset+b.Size && b.Offset < a.Offset+a.Size
		}
	}
	depths := make([]int, len(o.steps))
	for i, s := range o.steps {
		for j, earlier := range o.steps[:i] {
			if slices.ContainsFunc(s.Args, func(a backend.Ref) bool { return slices.ContainsFunc(earlier.Args, conflicts(a)) }) {
				depths[i] = max(depths[i], depths[j])
			}
		}
		depths[i]++
	}
	return slices.Max(depths)
}

func TestStackedLayersRunAsAWavefront(t *testing.T) {
	for _, c := range []struct {
		batch, hidden, layers int
		dropout               float64
		padded                bool
		depth                 int // the most percent of the steps that may wait for each other
	}{
		{8, 16, 2, 0, false, 60}, {8, 16, 2, 0.25, true, 60}, {8, 16, 4, 0, false, 60},
		// Unaligned rows are copied, which in the backward pass is fused with a sum over all turns.
		{5, 7, 2, 0, false, 75}, {3, 10, 2, 0.25, true, 75},
	} {
		t.Run(fmt.Sprint(c), func(t *testing.T) {
			run := func(b backend.Backend) (all []float32) {
				dev := ops.NewDevice(b)
				defer dev.Close()
				rng := ops.NewRNG(dev, 1)
				lstm := nn.NewLSTM(rng, 6, c.hidden, nn.Layers(c.layers), nn.WithDropout(c.dropout))
				var weights []ops.Value
				for _, p := range nn.Parameters(lstm) {
					weights = append(weights, p.Var)
				}
				for _, tokens := range []int{96, 96, 96, 43, 32, 31} {
					x := rng.RandN(ops.F32, c.batch, tokens, 6)
					var options []nn.Option
					if testenv.Must(t, ops.Eval(x)); c.padded {
						options = append(options, nn.Lengths(append(slices.Repeat([]int{tokens}, c.batch-2), 1, tokens/2)...))
					}
					y, _, _ := lstm.Run(x, nil, nil, options...)
					results := append(autograd.Grad(y.Square().Mean(), weights...), y)
					testenv.Must(t, ops.Eval(results...))
					for _, r := range results {
						values, err := ops.ToSlice[float32](r)
						testenv.Must(t, err)
						all = append(all, values...)
					}
				}
				return all
			}
			o := &overlapping{Backend: cpu.New()}
			got, want := run(o), run(cpu.New())
			for i := range want {
				if !(math.Abs(float64(got[i]-want[i])) <= 1e-6) {
					t.Fatalf("value %d is %v in pieces, and otherwise %v", i, got[i], want[i])
				}
			}
			if depth := o.depth(); depth > len(o.steps)*c.depth/100 {
				t.Errorf("%d of %d steps wait for each other", depth, len(o.steps))
			}
		})
	}
}
