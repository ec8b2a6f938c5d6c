package train

import (
	"maps"
	"slices"

	"github.com/weft-ml/weft/internal/training/trail"
	"github.com/weft-ml/weft/nn/data"
	"github.com/weft-ml/weft/nn/internal/option"
	"github.com/weft-ml/weft/ops"
)

// A reading is the metrics of one batch, still on the device.
type reading struct {
	names    []string
	tensors  []*ops.Tensor
	counts   []*ops.Tensor // among ranks, the labels or else the examples that each is a mean over
	examples float64       // or what is in proportion to them

	step int                     // while training
	rate func() (float64, error) // likewise, if it is logged
}

func newReading(metrics Metrics, batch data.Batch) reading {
	// A fixed order keeps the plan the same.
	r := reading{names: slices.Sorted(maps.Keys(metrics)), examples: batch.Weight * float64(batch.Total)}
	for _, name := range r.names {
		t := metrics[name]
		option.Require("Objective", t != nil && t.Numel() == 1, "the metric %q must be a tensor of one element, such as a mean", name)
		r.tensors = append(r.tensors, t.Detach())
		if count, ok := trail.Count(t); ok && batch.Weight != 0 {
			r.counts = append(r.counts, count.Detach().Cast(ops.F32))
		} else if dev := t.Device(); dev.Ranks() > 1 {
			r.counts = append(r.counts, ops.Full(dev, ops.F32, r.examples))
		}
	}
	return r
}

func (r reading) metrics() Metrics {
	metrics := Metrics{}
	for i, name := range r.names {
		metrics[name] = r.tensors[i]
	}
	return metrics
}

// A meter averages readings. It reads many at a time, so that a GPU is seldom waited for, and adds
// them in order, so that when it does so changes nothing.
type meter struct {
	Sums, Counts Scores // weighted by examples
	pending      []reading
}

// add takes a reading, and reports whether it is time to drain.
func (m *meter) add(r reading) bool {
	m.pending = append(m.pending, r)
	return len(m.pending) >= 256
}

// drain reads the pending readings and shows each to visit.
func (m *meter) drain(visit func(reading, Scores) error) error {
	if m.Sums == nil || m.Counts == nil {
		m.Sums, m.Counts = Scores{}, Scores{}
	}
	pending := m.pending
	m.pending = nil
	for _, r := range pending {
		values := Scores{}
		for i, name := range r.names {
			x, err := r.tensors[i].Item()
			if err != nil {
				return err
			}
			values[name] = x
			m.Sums[name] += x * r.examples
			m.Counts[name] += r.examples
		}
		if err := visit(r, values); err != nil {
			return err
		}
	}
	return nil
}

func (m *meter) means() Scores {
	means := Scores{}
	for name, sum := range m.Sums {
		means[name] = sum / m.Counts[name]
	}
	return means
}
