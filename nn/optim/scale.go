package optim

import (
	"maps"
	"slices"

	"github.com/weft-ml/weft/internal/training/ranks"
	"github.com/weft-ml/weft/internal/training/trail"
	"github.com/weft-ml/weft/nn"
	"github.com/weft-ml/weft/ops"
)

// The defaults of PyTorch's GradScaler.
const (
	initialScale   = 1 << 16
	growthInterval = 2000
)

// unchosen is the streak of a scale that is yet to be chosen.
const unchosen = -1

// A scaler multiplies the loss, so that small gradients survive F16. It lives on the device, which
// alone decides whether a step is skipped.
type scaler struct {
	scale    *ops.Var // F32
	streak   *ops.Var // I32: steps since the scale last changed
	skipped  *ops.Var // I32
	interval int

	measured, chosen bool // whether the first scale comes from the first gradients, and is known to have
	scheduled        bool // whether any parameter has a schedule
	tally            tally
	journal          journal
}

// newScaler returns nil unless the options, a layer that computes in F16 or weights of that type call for a scaler.
func (o *Optimizer) newScaler() *scaler {
	s := &scaler{interval: o.common.growthInterval, journal: journal{since: trail.Now(o.dev)}}
	scale, streak := o.common.lossScale, 0
	switch {
	case s.interval != 0:
	case slices.ContainsFunc(slices.Collect(maps.Values(nn.Modes(o.model))), func(m nn.Mode) bool { return m.Precision == ops.F16 }):
		scale, s.interval = initialScale, growthInterval
	case slices.ContainsFunc(o.params, func(p *parameter) bool { return p.Var.DType() == ops.F16 }):
		scale, streak, s.interval, s.measured = 1, unchosen, growthInterval, true
	}
	if scale == 0 {
		return nil
	}
	s.scale = newState("the loss scale", ops.Full(o.dev, ops.F32, scale))
	s.streak = newState("the loss scale's streak", ops.Full(o.dev, ops.I32, streak))
	s.skipped = newState("the count of skipped steps", ops.Zeros(o.dev, ops.I32))
	s.scheduled = slices.ContainsFunc(o.params, func(p *parameter) bool { return p.hasSchedule() })
	trail.KeepOldValues(o.dev)
	return s
}

// scaledGradients returns those of loss·scale.
func (o *Optimizer) scaledGradients(loss, scale *ops.Tensor) []*ops.Tensor {
	loss = loss.Cast(loss.DType().Compute())
	return ops.Pullback(loss, scale.Cast(loss.DType()).Expand(loss.Shape()...), o.wrt...)
}

// chooseScale sets the first scale for F16 weights, so that a run neither skips its first steps nor loses
// their small gradients. It waits for the device, until an update has been made.
func (o *Optimizer) chooseScale(loss *ops.Tensor) error {
	s := o.scaler
	if s == nil || !s.measured || s.chosen {
		return nil
	}
	streak, err := s.streak.Tensor().Item()
	if s.chosen = err == nil && streak != unchosen; err != nil || s.chosen {
		return err
	}
	if err := o.settle(); err != nil || o.pending > 0 { // What has been accumulated has the present scale.
		return err
	}
	scale := o.safeScale(loss)
	if o.buckets != nil {
		all, err := ranks.Gather(o.dev, scale)
		if err != nil {
			return err
		}
		scale = slices.Min(all)
	}
	return s.scale.Assign(ops.Full(o.dev, ops.F32, scale))
}

// safeScale returns the greatest power of 16, up to initialScale, that leaves the gradients room to grow 16-fold.
func (o *Optimizer) safeScale(loss *ops.Tensor) float64 {
	const room = 16
	for scale := float64(initialScale); scale >= 1.0/initialScale; scale /= room {
		var finite float64
		var err error
		if ops.Try(func() {
			finite, err = o.allFinite(o.scaledGradients(loss, ops.Full(o.dev, ops.F32, scale*room))).Item()
		}) == nil && err == nil && finite != 0 {
			return scale
		}
	}
	return initialScale / room / room // This loss tells nothing. The step will report its error, or be skipped.
}

func (o *Optimizer) allFinite(grads []*ops.Tensor) *ops.Tensor {
	poison := ops.Zeros(o.dev, ops.F32)
	for _, g := range grads {
		if g != nil {
			poison = poison.Add(g.IsFinite().Not().Cast(ops.F32).Sum())
		}
	}
	return poison.Eq(0)
}

// unscale divides the scale out of the gradients, finds whether all are finite, and halves the scale
// if not, or doubles it if they have been for a whole interval.
func (s *step) unscale(grads []*ops.Tensor) {
	scale := s.scaler.scale.Tensor()
	s.finite = s.allFinite(grads)
	inverse := scale.Reciprocal()
	for i, g := range grads {
		if g != nil {
			grads[i] = g.Mul(inverse.Cast(g.DType()))
		}
	}
	s.store(s.scaler.skipped, s.scaler.skipped.Tensor().Add(s.finite.Not().Cast(ops.I32)))
	streak := s.scaler.streak.Tensor().Add(1)
	due := streak.Ge(s.scaler.interval)
	// The bounds keep the scale and its inverse finite, so that it can always recover.
	s.store(s.scaler.scale, scale.Mul(ops.Where(s.finite, ops.Where(due, 2, 1), 0.5)).Clamp(0x1p-64, 0x1p64))
	s.store(s.scaler.streak, ops.Where(s.finite.And(due.Not()), streak, 0))
}

// LossScale returns the factor by which the next loss will be multiplied, which is 1 without scaling.
// It waits for the device.
func (o *Optimizer) LossScale() (float64, error) {
	if o.scaler == nil {
		return 1, nil
	}
	return o.scaler.scale.Tensor().Item()
}
