// Package bench has the workloads of weft bench and the method by which they are timed. Each is the
// twin of one in bench/torch_bench.py, written with the public API as a user would write it.
package bench

import (
	"slices"
	"strings"
	"time"

	"github.com/weft-ml/weft/ops"
)

// batches is how many random inputs a workload rotates over.
const batches = 4

// A Workload is something to time.
type Workload struct {
	Name    string
	GPUOnly bool // too large for a CPU, so not run on one unless it is asked for

	prepare func(rng *ops.RNG) (*Trial, error)
}

// A Trial is a workload with its weights and inputs on a device.
type Trial struct {
	dev    *ops.Device
	model  any // nil if there is nothing to train
	inputs [][]*ops.Tensor
	step   func(inputs []*ops.Tensor) (*ops.Tensor, error)
	steps  int
	once   int // if not 0, each batch is used once, and this many of the last are timed

	// precise, if set, returns the same work in F64, for a model that magnifies the rounding errors of F32 beyond comparing.
	precise func() (*Trial, error)
}

// Prepare sets w up on a device.
func (w Workload) Prepare(dev *ops.Device) (*Trial, error) { return w.prepare(ops.NewRNG(dev, 1)) }

func newTrial(rng *ops.RNG, model any, batch func() []*ops.Tensor, step func([]*ops.Tensor) (*ops.Tensor, error)) (*Trial, error) {
	t := &Trial{dev: rng.Device(), model: model, step: step}
	for range batches {
		if err := t.add(batch()); err != nil {
			return nil, err
		}
	}
	return t, nil
}

func (t *Trial) add(batch []*ops.Tensor) error {
	t.inputs = append(t.inputs, batch)
	return ops.Eval(batch...)
}

// Step queues one whole step, from building its graph on, and returns its loss or result.
func (t *Trial) Step() (*ops.Tensor, error) {
	t.steps++
	return t.step(t.inputs[(t.steps-1)%len(t.inputs)])
}

// timed returns the mean time of n steps, waiting for the device at both ends.
func (t *Trial) timed(n int) (time.Duration, error) {
	if err := t.dev.Synchronize(); err != nil {
		return 0, err
	}
	start := time.Now()
	for range n {
		result, err := t.Step()
		if err != nil {
			return 0, err
		}
		if t.model == nil {
			result.Free() // As Python does when it drops the result.
		}
	}
	err := t.dev.Synchronize()
	return time.Since(start) / time.Duration(n), err
}

// A Result is the measurements of one trial.
type Result struct {
	First, Step time.Duration // the first step, and the median of the warm ones or the mean of a pass
	Peak        int           // bytes
}

// Measure takes the first step, warms up, and then spends about the given time on seven rounds.
func (t *Trial) Measure(budget time.Duration) (r Result, err error) {
	const rounds = 7
	if r.First, err = t.timed(1); err != nil {
		return r, err
	}
	if t.once > 0 {
		r.Step, err = t.lastPass(r.First)
		r.Peak = t.dev.Stats().Peak
		return r, err
	}
	var guess time.Duration
	for range 2 {
		if guess, err = t.timed(batches); err != nil {
			return r, err
		}
	}
	times := make([]time.Duration, rounds)
	for i := range times {
		if times[i], err = t.timed(max(1, int(budget/rounds/max(guess, 1)))); err != nil {
			return r, err
		}
	}
	slices.Sort(times)
	r.Step, r.Peak = times[rounds/2], t.dev.Stats().Peak
	return r, nil
}

// lastPass returns the mean time of the last t.once batches. The first batch has been used, and took the given time.
func (t *Trial) lastPass(first time.Duration) (time.Duration, error) {
	if before := len(t.inputs) - t.once; before > 0 {
		if _, err := t.timed(before - 1); err != nil {
			return 0, err
		}
		return t.timed(t.once)
	}
	rest, err := t.timed(t.once - 1)
	return (first + rest*time.Duration(t.once-1)) / time.Duration(t.once), err
}

// OnGPU reports whether workloads have their larger sizes on dev.
func OnGPU(dev *ops.Device) bool {
	return !slices.ContainsFunc([]string{"cpu", "reference"}, func(name string) bool { return strings.HasPrefix(dev.String(), name) })
}
