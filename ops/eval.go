package ops

import (
	"fmt"
	"runtime"

	"github.com/weft-ml/weft/backend"
	"github.com/weft-ml/weft/internal/compile"
	"github.com/weft-ml/weft/internal/memory"
)

// Eval computes the given tensors, all on one device, in one plan, so that what they share is
// computed once. On a GPU it queues the work and returns. An index found out of range there is
// reported when a result, or anything computed from one, is read.
func Eval(tensors ...*Tensor) error { return Update(nil, tensors...) }

// An Assignment gives a Var a new value of its shape and type.
type Assignment struct {
	Var   *Var
	Value *Tensor
}

// Update makes the assignments and evaluates results, in one plan. All values are computed from
// the Vars as they were. If there is an error, no assignment happens; one that the device finds
// after Update has returned is carried by the results, and reported by [Var.Err]. The exception is
// a driver that fails between two kernels of the plan, and the error then says so.
func Update(assignments []Assignment, results ...*Tensor) error {
	return request{assignments: assignments, results: results}.update()
}

func (r request) update() error {
	d := r.device()
	if d == nil {
		return nil
	}
	for _, a := range r.assignments {
		a.Var.flush()
		if err := a.Var.vet(a.Value); err != nil {
			return err
		}
	}
	defer d.marks.set(d.clock.Load(), len(r.assignments) > 0)
	return d.evaluate(r)
}

// A request is what one evaluation is asked for.
type request struct {
	assignments []Assignment
	results     []*Tensor
	effects     []*Tensor // deferred writes to make, whose values are not wanted
	round       *round    // that it ends, or nil
}

// device checks r and returns the device that it is for, or nil if it is empty.
func (r request) device() (d *Device) {
	on := func(t *Tensor) {
		if required("Eval", t); d == nil {
			d = t.dev
		} else if t.dev != d {
			panic(mistake("Eval", t).because("the tensors are on different devices, %v and %v", d, t.dev))
		}
	}
	if r.round != nil {
		d = r.round.dev
	}
	for _, a := range r.assignments {
		a.Var.fits("Update", a.Value)
		on(a.Value)
	}
	for _, t := range r.results {
		on(t)
	}
	return d
}

// evaluate runs the plan for r. On a miss it compiles with no lock held, and since the Vars may
// have moved on meanwhile, starts again.
func (d *Device) evaluate(r request) error {
	if d.options.nanCheck {
		r = d.withNaNCheck(r)
	}
	w := newWalk(d)
	defer w.recycle()
	alone := len(r.assignments) > 0 || len(r.effects) > 0 || r.round != nil || !d.info.Synchronous
	var compiled *compile.Plan
	for {
		var miss *draft
		var err error
		switch miss, err = w.attempt(r, alone, compiled); {
		case err == errNotAlone: //nolint:errorlint // never wrapped
			alone = true
		case err == errNotFirst: //nolint:errorlint // likewise
			w.first.version.owner.flush()
			compiled = nil // The cache has it.
		case err != nil || miss == nil:
			return err
		default:
			if compiled, err = d.compiler.Compile(miss.finish()); err != nil {
				return err
			}
			alone = true // Adding a plan may free another.
		}
	}
}

// attempt walks the request and runs its plan, or returns the graph that lacks one. If compiled is
// set, it is the plan for the previous attempt.
func (w *walk) attempt(r request, alone bool, compiled *compile.Plan) (*draft, error) {
	d := w.dev
	if alone {
		d.running.Lock()
		defer d.running.Unlock()
	} else {
		d.running.RLock()
		defer d.running.RUnlock()
	}
	if d.closed {
		return nil, ErrClosed
	}
	plan, miss, err := w.lookUp(r, compiled)
	switch {
	case plan == nil:
		return miss, err
	case len(w.writes) > 0 && !alone:
		return nil, errNotAlone
	}
	return nil, w.run(plan)
}

// lookUp walks the request and returns its plan, or else its graph, or neither if there is no work.
func (w *walk) lookUp(r request, compiled *compile.Plan) (*compile.Plan, *draft, error) {
	d := w.dev
	d.graph.Lock()
	defer d.graph.Unlock()
	if compiled != nil {
		d.plans.add(w.key, compiled, nil)
	}
	if err := w.walk(r); err != nil || len(w.outputs) == 0 {
		return nil, nil, err
	}
	if plan := d.plans.find(w.key); plan != nil {
		return plan, nil, nil
	}
	return nil, w.draft(), nil
}

// run gives the walk's results their memory, runs the plan, and makes the outcome visible.
func (w *walk) run(plan *compile.Plan) error {
	d := w.dev
	for _, v := range w.slots {
		if err := d.allocate(v); err != nil {
			return err
		}
	}
	arenas := make([]*memory.Block, 0, 1)
	defer func() { d.arenas.put(arenas) }()
	for _, size := range plan.Arenas {
		arena, err := d.arenas.get(size)
		if err != nil {
			return err
		}
		arenas = append(arenas, arena)
		w.spans = append(w.spans, backend.Span{Buffer: arena.Span.Buffer, Offset: arena.Span.Offset, Size: size})
	}
	defer runtime.KeepAlive(w)

	for _, v := range w.slots {
		w.spans = append(w.spans, v.span())
	}
	var f *fault
	if w.status != nil {
		f = &fault{dev: d, status: w.status}
	}
	for i := range w.writes {
		w.writes[i].advance(plan, f)
	}
	err := d.launch(plan, w.spans, w.scalars)
	if w.round.launch(err); err != nil {
		for _, wr := range w.writes {
			if wr.keep { // It may not have been copied.
				wr.next.owner.previous.data = &value{err: err}
			}
		}
		if len(w.writes) > 0 {
			return fmt.Errorf("%w (the Vars that were being written may have a part of their update)", err)
		}
		return err
	}
	d.evaluations.Add(1)
	d.fallbacks.Add(int64(plan.Fallbacks))
	w.publish(f)
	if d.info.Synchronous {
		return f.wait()
	}
	return nil
}

// advance moves a Var to its next version, just before the plan that writes it runs. The version
// that is about to be overwritten is first copied if a read of it is still waiting.
func (wr *write) advance(plan *compile.Plan, f *fault) {
	v := wr.next.owner
	v.mu.Lock()
	lost := v.current
	v.current, v.fault, v.unset, wr.next.data = wr.next, f, false, v.data
	if v.pending == wr.deferred {
		v.pending = nil
	}
	if wr.keep {
		lost.data = v.spare
		lost, v.previous = v.previous, lost
	}
	waiting := lost != nil && lost.open > wr.reached
	v.mu.Unlock()

	switch {
	case lost == nil || lost.data == nil || lost.data.err != nil:
	case waiting:
		lost.data = v.copyOf(lost.data, plan)
	default:
		lost.data = nil
	}
}

// copyOf returns a copy of one of v's values, ahead of the next plan. The caller holds dev.running alone.
func (v *Var) copyOf(data *value, next *compile.Plan) *value {
	t := v.dev.source("Var", 0, v.dtype, v.shape)
	t.value.Store(data)
	t = t.as("Var", roleConstant, nil)
	w := newWalk(v.dev)
	defer w.recycle()
	r := request{results: []*Tensor{t}}
	plan, miss, err := w.lookUp(r, nil)
	if miss != nil {
		if plan, err = v.dev.compiler.Compile(miss.finish()); err == nil {
			v.dev.graph.Lock()
			v.dev.plans.add(w.key, plan, next)
			v.dev.graph.Unlock()
		}
	}
	if err == nil {
		err = w.run(plan)
	}
	if err != nil {
		return &value{err: err}
	}
	return t.value.Load()
}
