package optim

import (
	"slices"

	"github.com/weft-ml/weft/nn/internal/option"
	"github.com/weft-ml/weft/ops"
)

// The state that any optimiser may keep for a parameter.
const (
	stepSlot     = "step"
	gradientSlot = "grad"
	slowSlot     = "slow_buffer"
)

// A step builds the graph of one call of Minimize.
type step struct {
	*Optimizer
	next        progress
	assignments []ops.Assignment
	round       ops.Round   // nil unless the optimiser is distributed
	own         *ops.Var    // one of the optimiser's Vars among those assigned
	finite      *ops.Tensor // whether to go ahead; nil unless the loss is scaled
	newNorm     *ops.Tensor // of the gradients; nil unless they are clipped by it
	scalars     map[scalarKey]*ops.Tensor
	moments     map[*settings][]moment // nil unless the loss is scaled
}

// A scalarKey names a number by its purpose, and never by its value: two numbers that happen to be
// equal on one step would otherwise make another graph, and so another plan.
type scalarKey struct {
	purpose string
	group   *settings
	count   int
	dtype   ops.DType
}

type scalar struct {
	scalarKey
	value *ops.Tensor
}

// build adds the assignments that follow from grads, which it overwrites.
func (s *step) build(grads []*ops.Tensor) {
	s.scalars = make(map[scalarKey]*ops.Tensor)
	s.assignments = make([]ops.Assignment, 0, 3*len(s.params))
	if s.buckets != nil {
		s.average(grads)
	}
	if s.common.accumulate > 1 && !s.accumulate(grads) {
		return
	}
	if s.scaler != nil {
		s.moments = map[*settings][]moment{}
		s.unscale(grads)
	}
	s.clip(grads)
	s.next.steps++
	u := update{step: s}
	for i, g := range grads {
		if p := s.params[i]; g != nil {
			s.next.counts[i]++
			u.run(p, g)
		} else if s.rule.sums(p.settings) {
			s.agreed(s.orZeros(p, nil))
		}
	}
}

// gradients returns the gradient by each parameter, times the loss scale, or nil if there is none.
func (s *step) gradients(loss *ops.Tensor) []*ops.Tensor {
	option.Require("Minimize", loss != nil, "the loss is nil")
	if loss.Numel() != 1 || loss.Device() != s.dev {
		panic(&ops.Error{
			Op: "Minimize", Shapes: [][]int{loss.Shape()}, DTypes: []ops.DType{loss.DType()},
			Reason: "the loss must be one number on " + s.dev.String(),
		})
	}
	var grads []*ops.Tensor
	if s.scaler != nil {
		grads = s.scaledGradients(loss, s.scaler.scale.Tensor())
	} else {
		grads = ops.Pullback(loss, ops.OnesLike(loss), s.wrt...)
	}
	if err := s.captures.Check(loss); err != nil {
		panic(err)
	}
	reached := false
	for i, g := range grads {
		if g != nil {
			grads[i], reached = g.Cast(s.params[i].dtype), true
		}
	}
	option.Require("Minimize", reached, "the loss depends on none of the optimiser's parameters")
	return grads
}

// given returns a user's gradients as if gradients had found them.
func (s *step) given(grads []*ops.Tensor) []*ops.Tensor {
	option.Require("Apply", len(grads) == len(s.params), "there are %d gradients for %d parameters", len(grads), len(s.params))
	grads = slices.Clone(grads)
	for i, p := range s.params {
		g := grads[i]
		if g == nil {
			continue
		}
		option.Require("Apply", g.Device() == s.dev && g.DType().IsFloat() && slices.Equal(g.Shape(), p.Var.Shape()),
			"a gradient %v%v on %v does not fit %v", g.DType(), g.Shape(), g.Device(), p.Var)
		if grads[i] = g.Cast(p.dtype); s.scaler != nil {
			grads[i] = grads[i].Mul(s.scaler.scale.Tensor().Cast(p.dtype))
		}
	}
	return grads
}

// accumulate adds grads to those that are waiting. If an update is then due, it replaces them by
// the mean, and reports true.
func (s *step) accumulate(grads []*ops.Tensor) (due bool) {
	s.next.pending++
	due = s.next.pending >= s.common.accumulate
	for i, p := range s.params {
		sum := p.state[gradientSlot]
		switch {
		case grads[i] == nil && (!due || s.waiting[i] == 0):
			continue
		case grads[i] == nil:
			grads[i] = sum.Tensor()
		case s.waiting[i] != 0:
			grads[i] = grads[i].Add(sum)
		}
		if due {
			s.next.waiting[i], grads[i] = 0, grads[i].Div(s.next.pending)
		} else {
			s.next.waiting[i] = 1
			s.store(sum, grads[i])
		}
	}
	if due {
		s.next.pending = 0
	}
	return due
}

// store assigns one of the optimiser's own Vars.
func (s *step) store(v *ops.Var, value *ops.Tensor) {
	s.own, s.assignments = v, append(s.assignments, ops.Assignment{Var: v, Value: value})
}

// witnessed returns a Var that the step assigns and nobody else does.
func (s *step) witnessed() *ops.Var {
	if s.own == nil && !s.dev.Info().Synchronous {
		zero := ops.Zeros(s.dev, ops.I32)
		if s.spareWitness == nil {
			s.spareWitness = newState("the optimiser's witness", zero)
		}
		s.store(s.spareWitness, zero)
	}
	return s.own
}
