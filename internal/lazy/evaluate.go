package lazy

import (
	"errors"
	"slices"

	"github.com/weft-ml/weft/backend"
	"github.com/weft-ml/weft/internal/compile"
)

// A Request is what one evaluation is asked for.
type Request struct {
	Assignments []Assignment // to different Vars
	Results     []*Node
	Round       *Round // that it ends, or nil

	effect   *Node // a deferred write to make, whose value is not wanted
	along    *Node // a later one to make too, if that adds no way to fail
	unasked  bool  // whether it is the evaluator's own, so that nobody sees its error
	quiet    bool  // whether it leaves reads open, since the program does not know that they are shared
	prepared bool  // whether what has to come before it has been evaluated

	recording *recording // that gets its replay, or nil
	replay    *Replay    // that takes the place of its walk, or nil
	inputs    []*Node    // of that
}

// An Assignment gives a Var a new value of its shape and type.
type Assignment struct {
	Var   *Var
	Value *Node
}

// ErrAssignedTwice is the error of a request that has two assignments to one Var.
var ErrAssignedTwice = errors.New("a Var is assigned twice")

// Evaluate makes the assignments and computes the results, in one plan. All values are computed from
// the Vars as they were. If there is an error, no Var is written.
func (e *Evaluator) Evaluate(r Request) error {
	for _, a := range r.Assignments {
		a.Var.flush()
	}
	return e.evaluate(r)
}

// evaluate first evaluates what the walk finds has to come before r, and then r.
func (e *Evaluator) evaluate(r Request) error {
	w := newWalk(e)
	defer w.recycle()
	for {
		if err := w.perform(r); err == nil {
			return nil
		} else if err != errUnprepared { //nolint:errorlint // never wrapped
			w.abandonWrites(r, err)
			return err
		}
		for _, n := range w.first {
			e.keep(n)
		}
		for _, piece := range w.pieces {
			if err := e.evaluate(Request{Results: piece, unasked: true, prepared: true}); err != nil {
				return err
			}
		}
		r.prepared = true
	}
}

var (
	errUnprepared = errors.New("other evaluations have to come first")
	errNotAlone   = errors.New("the evaluation writes to a Var")
)

// perform runs the plan for r. On a miss it compiles with no lock held, and since the Vars may
// have moved on meanwhile, starts again.
func (w *walk) perform(r Request) error {
	e := w.e
	if e.options.Watch {
		roots := slices.Clone(r.Results)
		for _, a := range r.Assignments {
			roots = append(roots, a.Value)
		}
		if check := e.front.Watch(roots); check != nil {
			r.Results = append(slices.Clip(r.Results), check)
		}
	}
	if e.info.Synchronous {
		e.workers <- struct{}{}
		defer func() { <-e.workers }()
	}
	alone := len(r.Assignments) > 0 || r.effect != nil || r.Round != nil || !e.info.Synchronous
	var compiled *compile.Plan
	for {
		switch miss, err := w.attempt(r, alone, compiled); {
		case err == errNotAlone: //nolint:errorlint // never wrapped
			alone = true
		case err != nil || miss == nil:
			return err
		default:
			if compiled, err = miss.compile(); err != nil {
				return err
			}
			alone = true // Adding a plan may free another.
		}
	}
}

// attempt walks the request and runs its plan, or returns the graph that lacks one. If compiled is
// set, it is the plan for the previous attempt.
func (w *walk) attempt(r Request, alone bool, compiled *compile.Plan) (*draft, error) {
	e := w.e
	if alone {
		e.running.Lock()
		defer e.running.Unlock()
	} else {
		e.running.RLock()
		defer e.running.RUnlock()
	}
	if e.closed {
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
func (w *walk) lookUp(r Request, compiled *compile.Plan) (*compile.Plan, *draft, error) {
	e := w.e
	e.graph.Lock()
	defer e.graph.Unlock()
	if r.replay != nil {
		if plan := e.plans.find(r.replay.key); plan != nil && !plan.Ripe() && w.replay(r) {
			return plan, nil, nil
		}
		return nil, nil, errOutdated
	}
	if compiled != nil {
		e.plans.add(w.key, compiled, nil)
	}
	if err := w.walk(r); err != nil || len(w.outputs) == 0 {
		return nil, nil, err
	}
	plan := e.plans.find(w.key)
	if plan != nil && !plan.Ripe() {
		if r.recording != nil {
			r.recording.replay = w.record(r.recording)
		}
		return plan, nil, nil
	}
	if plan == nil && !r.prepared && w.split() {
		return nil, nil, errUnprepared
	}
	miss := w.draft()
	miss.recurs = plan != nil
	return nil, miss, nil
}

// keep evaluates n unasked. Whoever reads it meets any error again. One that will not pass is stored, or a
// running sum would walk all its past at each step to find it.
func (e *Evaluator) keep(n *Node) {
	if n.Role == Write {
		n.Var().flush()
		return
	}
	err := e.evaluate(Request{Results: []*Node{n}, unasked: true, quiet: true})
	if err != nil && !errors.Is(err, backend.ErrOutOfMemory) && !errors.Is(err, errStrayExchange) {
		n.Fail(err)
	}
}

// Explain calls show with the plan by which the results would be computed, unless there is nothing to do.
func (e *Evaluator) Explain(results []*Node, show func(*compile.Plan)) error {
	return e.use(func() error {
		w := newWalk(e)
		defer w.recycle()
		plan, miss, err := w.lookUp(Request{Results: results, prepared: true}, nil)
		if miss != nil {
			if plan, err = miss.compile(); err == nil {
				defer plan.Free()
			}
		}
		if plan != nil {
			show(plan)
		}
		return err
	})
}
