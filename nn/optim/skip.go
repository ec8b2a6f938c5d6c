package optim

import (
	"cmp"
	"slices"

	"github.com/weft-ml/weft/internal/training/trail"
	"github.com/weft-ml/weft/ops"
)

// A step whose gradients overflow is skipped: it leaves the model and the schedules as they were. Only the
// device knows which steps those are, and the host does not wait to be told.

// unlessSkipped returns value, or if the gradients have overflowed, what v holds.
func (s *step) unlessSkipped(v *ops.Var, value *ops.Tensor) *ops.Tensor {
	if s.finite == nil {
		return value
	}
	return ops.Where(s.finite, value, v)
}

// A journal has the old values of the Vars that forward passes have written since the last update, such as
// BatchNorm's statistics.
type journal struct {
	old   []ops.Assignment
	since uint64
}

// with returns j with the writes behind the roots.
func (j journal) with(dev *ops.Device, roots []*ops.Tensor) journal {
	known := map[*ops.Var]bool{}
	old := slices.DeleteFunc(slices.Concat(j.old, trail.OldValues(dev, j.since, roots)), func(a ops.Assignment) bool {
		later := known[a.Var]
		known[a.Var] = true
		return later
	})
	return journal{old, trail.Now(dev)}
}

// undo follows an update, and puts the old values back if that was skipped.
func (s *step) undo() error {
	old := s.scaler.journal.old
	s.scaler.journal.old = nil
	for i, a := range old {
		old[i].Value = ops.Where(s.finite.Not(), a.Value, a.Var)
	}
	if err := ops.Update(old); err != nil {
		return cmp.Or(s.settle(), err) // It may be the update's own, which is to be reported once.
	}
	return nil
}

// Schedules are functions on the host of the steps that were not skipped. So the host gives the device their
// values for each count that is possible, and narrows those down by waiting for it once in this many steps.
const window = 128

// A tally is the number of skipped steps, as the host last saw it.
type tally struct {
	skipped, of int // of that many steps
	valid       bool
}

// catchUp waits for the device and renews the tally, if the next step has more possible moments than the window holds.
func (o *Optimizer) catchUp() error {
	s := o.scaler
	if s == nil || !s.scheduled || s.tally.valid && o.steps-s.tally.of < window {
		return nil
	}
	skipped, err := s.skipped.Tensor().Item()
	if err == nil {
		s.tally = tally{int(skipped), o.steps, true}
	}
	return err
}

// doubt has the next step ask the device again, as the state may have changed.
func (o *Optimizer) doubt() {
	if o.scaler != nil {
		o.scaler.tally.valid, o.scaler.chosen = false, false
	}
}

// uncertain reports whether the settings of a step depend on how many were skipped.
func (o *Optimizer) uncertain(s *settings) bool {
	return o.scaler != nil && s.hasSchedule()
}

// possibleMoments returns the moment of the next update for each number of steps that may have been skipped
// since the tally. It asks no schedule about a step that is yet to come.
func (s *step) possibleMoments(group *settings) []moment {
	if s.moments[group] == nil {
		seen := s.scaler.tally
		for skipped := range s.steps - seen.of + 1 {
			s.moments[group] = append(s.moments[group], group.momentAt(s.rate, max(s.steps-seen.skipped-skipped, 0)))
		}
	}
	return s.moments[group]
}

// actual returns f of the moment that the device knows to be the right one.
func (s *step) actual(moments []moment, dtype ops.DType, f func(moment) float64) *ops.Tensor {
	var wide [window]float64
	var narrow [window]float32
	for i, m := range moments {
		wide[i] = f(m)
		narrow[i] = float32(wide[i])
	}
	var table *ops.Tensor
	if dtype == ops.F64 {
		table = ops.FromSlice(s.dev, wide[:])
	} else {
		table = ops.FromSlice(s.dev, narrow[:])
	}
	// An index would be checked, and the next step would wait for that.
	at := s.scaler.skipped.Tensor().Sub(s.scaler.tally.skipped)
	return ops.Where(ops.Arange(s.dev, ops.I32, 0, window, 1).Eq(at), table, 0).Sum()
}

// Rate returns the learning rate of the next update, with its schedule applied. With both a schedule and loss
// scaling it waits for the device.
func (o *Optimizer) Rate() float64 {
	rate, _ := o.RateLater()() // The next step reports any error.
	return rate
}

// RateLater is [Optimizer.Rate] for a log that is written some steps later: it never waits, and its result
// returns the rate that the next update has now.
func (o *Optimizer) RateLater() func() (float64, error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if !o.uncertain(o.common) {
		rate := o.common.rateAt(o.rate, o.steps)
		return func() (float64, error) { return rate, nil }
	}
	rate, steps, count := o.rate, o.steps, o.scaler.skipped.Tensor()
	queued := ops.Eval(count)
	return func() (float64, error) {
		skipped, err := count.Item()
		return o.common.rateAt(rate, max(steps-int(skipped), 0)), cmp.Or(queued, err)
	}
}
