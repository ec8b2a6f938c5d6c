// Package optim trains models: it has optimisers, schedules for their rates, and averages of weights.
//
// There are no stored gradients to zero. [Optimizer.Minimize] takes a loss and runs the forward
// pass, the backward pass and the update as one plan. Rates and step counts are arguments of that
// plan, so changing them compiles nothing.
//
// Optimisers have PyTorch's formulas and defaults. A mistake in their arguments panics with an
// [*ops.Error]. The package imports only nn, ops and what is below them.
package optim

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"

	"github.com/weft-ml/weft/internal/training/master"
	"github.com/weft-ml/weft/nn"
	"github.com/weft-ml/weft/ops"
)

// An Optimizer updates the parameters that a model had when the Optimizer was made. The model is
// anything that [nn.Parameters] takes: a struct, a layer, a Var, or a slice or map of them.
//
// Its methods may be called from any goroutine, but its state must not be saved or loaded during a step.
type Optimizer struct {
	mu       sync.Mutex
	rule     rule
	model    any
	common   *settings // for the optimiser as a whole
	dev      *ops.Device
	params   []*parameter
	wrt      []ops.Value // the Var of each of params
	scaler   *scaler     // nil unless the loss is scaled
	rate     float64     // before schedules
	norm     *ops.Tensor // of the last update's gradients, if they are clipped by it
	captures *nn.CaptureCheck
	progress

	buckets [][]*parameter // nil unless it is distributed

	// A GPU may find bad data after Minimize has returned. It then leaves every Var alone, and
	// witness, which only this optimiser writes, has the error.
	witness, spareWitness *ops.Var
	before                progress // what to go back to in that case

	// Other GPUs learn of this rank's error in the same way, a call later, and then make no step.
	// Neither must this one.
	echo error
}

// A progress is the counts that a call of Minimize advances.
type progress struct {
	steps   int   // updates made
	pending int   // losses accumulated since the last
	counts  []int // for each parameter, the updates that reached it
	waiting []int // for each parameter, 1 if it has an accumulated gradient
}

func (p *progress) set(from *progress) {
	*p = progress{from.steps, from.pending, append(p.counts[:0], from.counts...), append(p.waiting[:0], from.waiting...)}
}

// A parameter is a Var with its settings and state.
type parameter struct {
	nn.Parameter
	*settings
	index int
	dtype ops.DType           // of its state, and of the arithmetic of its update
	state map[string]*ops.Var // by PyTorch's names
}

// nameOf returns the name of a slot of p's state. A model that is a single Var gives p no name.
func (p *parameter) nameOf(slot string) string { return strings.TrimPrefix(p.Name+"."+slot, ".") }

// A rule is the formula of an optimiser.
type rule struct {
	name     string
	accepted string                   // its own options
	slots    func(*settings) []string // the state that it keeps for a parameter, all zero at first
	update   func(*update)
}

func newOptimizer(r rule, model any, rate float64, defaults settings, options []Option) *Optimizer {
	o := &Optimizer{rule: r, model: model, rate: rate, common: configure(r, defaults, options)}
	o.common.Require(rate >= 0 && rate < unbounded, "the rate is %v", rate)
	all := nn.Parameters(model)
	for i, s := range o.common.assign(all) {
		if all[i].Name != "" {
			all[i].Var.SetName(all[i].Name)
		}
		if !s.frozen {
			o.params = append(o.params, &parameter{Parameter: all[i], settings: s, index: len(o.params)})
			o.wrt = append(o.wrt, all[i].Var)
		}
	}
	o.common.Require(len(o.params) > 0, "the model, a %T, has no parameters to train", model)
	o.dev = o.params[0].Var.Device()
	o.counts, o.waiting = make([]int, len(o.params)), make([]int, len(o.params))
	o.scaler = o.newScaler()
	o.captures = nn.NewCaptureCheck(model)
	for _, p := range o.params {
		o.common.Require(p.Var.Device() == o.dev, "%s is on %v, but %s on %v", p.Name, p.Var.Device(), o.params[0].Name, o.dev)
		o.allocate(p)
	}
	return o
}

func (o *Optimizer) allocate(p *parameter) {
	p.dtype, p.state = p.Var.DType().Compute(), map[string]*ops.Var{}
	slots := o.rule.slots(p.settings)
	if o.common.accumulate > 1 {
		slots = append(slots, gradientSlot)
	}
	if p.lookahead > 0 {
		slots = append(slots, slowSlot)
	}
	for _, slot := range slots {
		p.state[slot] = newState(p.nameOf(slot), ops.Zeros(o.dev, p.dtype, p.Var.Shape()...))
	}
	if master.Needs(p.Var) {
		master.Of(p.Var)
	}
	if o.scaler != nil { // Only the device knows which steps were skipped.
		p.state[stepSlot] = newState(p.nameOf(stepSlot), ops.Zeros(o.dev, ops.I64))
	}
}

func newState(name string, init *ops.Tensor) *ops.Var {
	v := ops.NewVar(init, ops.WithoutPrevious())
	v.SetName(name)
	return v
}

// Minimize updates the parameters to reduce loss, which has one element. Those that the loss does not
// reach stay as they are, without decay. The loss and any other tensors given, such as logits, are
// evaluated in the same plan, so reading them afterwards computes nothing.
//
// If there is an error, no weight, state or count has changed. On a GPU, Minimize returns before the
// step has run, so bad data, such as a label out of range, may be reported by the next call, which
// then makes no step either, or by [Optimizer.Err].
func (o *Optimizer) Minimize(loss *ops.Tensor, alsoEvaluate ...*ops.Tensor) error {
	o.mu.Lock()
	defer o.mu.Unlock()
	if err := o.chooseScale(loss); err != nil {
		return err
	}
	return o.take(func(s *step) []*ops.Tensor { return s.gradients(loss) }, append(slices.Clip(alsoEvaluate), loss), nil)
}

// Apply is Minimize for gradients of your own: one for each of [Optimizer.Parameters], or nil to leave
// that one alone.
func (o *Optimizer) Apply(gradients []*ops.Tensor, alsoEvaluate ...*ops.Tensor) error {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.take(func(s *step) []*ops.Tensor { return s.given(gradients) }, slices.Clip(alsoEvaluate), gradients)
}

// take makes a step. Its forward pass is what lies behind the results and the given gradients.
func (o *Optimizer) take(gradients func(*step) []*ops.Tensor, results, given []*ops.Tensor) error {
	if o.dev.Ranks() > 1 && o.buckets == nil && !o.common.local {
		return errNotDistributed
	}
	s := step{Optimizer: o}
	s.next.set(&o.progress)
	mistake := o.catchUp()
	if mistake == nil {
		mistake = ops.Try(func() { s.build(gradients(&s)) })
	}
	if mistake != nil && o.buckets == nil {
		return mistake
	}
	if err := o.settle(); err != nil { // After building, so that the device has been busy meanwhile.
		return errors.Join(mistake, err)
	}
	err := mistake
	if mistake != nil {
		o.abstain()
	} else {
		err = s.run(results, given)
	}
	if o.buckets != nil && !o.dev.Info().Synchronous {
		o.echo = err
	}
	return explain(err)
}

// run evaluates the step, and advances the optimiser unless that fails.
func (s *step) run(results, given []*ops.Tensor) error {
	o, update := s.Optimizer, ops.Update
	if s.round != nil {
		update = s.round.Update
	}
	witness := s.witnessed()
	if s.newNorm != nil {
		results = append(results, s.newNorm)
	}
	var written journal
	if o.scaler != nil {
		if written = o.scaler.journal.with(o.dev, slices.Concat(results, given)); s.finite != nil && len(written.old) > 0 {
			results = append(results, s.finite)
		}
	}
	var err error
	if mistake := ops.Try(func() { err = update(s.assignments, results...) }); mistake != nil || err != nil {
		return cmp.Or(mistake, err)
	}
	o.witness, o.before, o.progress = witness, o.progress, s.next
	if s.newNorm != nil {
		o.norm = s.newNorm.Detach()
	}
	if o.scaler == nil {
		return nil
	}
	if o.scaler.journal = written; s.finite == nil {
		return nil
	}
	return s.undo()
}

// Err waits, if it must, for the last step, and returns its error unless that has been reported.
// Call it after the last Minimize of a run. Saving the optimiser's state calls it too.
func (o *Optimizer) Err() error {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.settle()
}

func (o *Optimizer) settle() error {
	err := o.echo
	if o.witness != nil {
		if err = o.witness.Err(); err != nil {
			o.progress = o.before
			o.doubt()
		}
	}
	if o.witness, o.echo = nil, nil; err != nil {
		return fmt.Errorf("the previous step was not made: %w", explain(err))
	}
	return nil
}

// Parameters returns those that the optimiser updates.
func (o *Optimizer) Parameters() []nn.Parameter {
	all := make([]nn.Parameter, len(o.params))
	for i, p := range o.params {
		all[i] = p.Parameter
	}
	return all
}

// GradientNorm returns the joint norm that the last update's gradients had before [ClipNorm] limited
// it. It is nil without that option, and before the first update.
func (o *Optimizer) GradientNorm() *ops.Tensor {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.norm
}

// Device returns the device of the parameters.
func (o *Optimizer) Device() *ops.Device { return o.dev }

// Steps returns how many updates have been made, with those that loss scaling skipped, which schedules do not count.
func (o *Optimizer) Steps() int {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.steps
}

// SetRate replaces the rate that the optimiser was made with. Schedules still multiply it.
func (o *Optimizer) SetRate(rate float64) {
	o.common.Require(rate >= 0 && rate < unbounded, "the rate is %v", rate)
	o.mu.Lock()
	defer o.mu.Unlock()
	o.rate = rate
}
