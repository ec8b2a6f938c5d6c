package train

import (
	"maps"
	"slices"

	"github.com/weft-ml/weft/internal/training/ranks"
	"github.com/weft-ml/weft/nn/internal/option"
	"github.com/weft-ml/weft/ops"
)

// A reading is the metrics of one batch, still on the device.
type reading struct {
	names    []string
	tensors  []*ops.Tensor
	examples float64 // or what is in proportion to them

	step int                     // while training
	rate func() (float64, error) // likewise, if it is logged
}

func newReading(metrics Metrics, examples float64) reading {
	// A fixed order keeps the plan the same.
	r := reading{names: slices.Sorted(maps.Keys(metrics)), examples: examples}
	for _, name := range r.names {
		t := metrics[name]
		option.Require("Objective", t != nil && t.Numel() == 1, "the metric %q must be a tensor of one element, such as a mean", name)
		r.tensors = append(r.tensors, t.Detach())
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

// drain reads the pending readings and shows each to visit, unless that is nil.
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
		if visit != nil {
			if err := visit(r, values); err != nil {
				return err
			}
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

// pool gives each rank's meter the sums of all.
func (m *meter) pool(dev *ops.Device) error {
	all, err := ranks.Gather(dev, m)
	if err != nil {
		return err
	}
	sums, counts := Scores{}, Scores{}
	for _, part := range all {
		for name := range part.Sums {
			sums[name] += part.Sums[name]
			counts[name] += part.Counts[name]
		}
	}
	m.Sums, m.Counts = sums, counts
	return nil
}
