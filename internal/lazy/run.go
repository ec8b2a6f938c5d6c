package lazy

import (
	"fmt"
	"math"
	"runtime"
	"slices"

	"github.com/weft-ml/weft/backend"
	"github.com/weft-ml/weft/internal/compile"
	"github.com/weft-ml/weft/internal/graph"
	"github.com/weft-ml/weft/internal/memory"
)

// run gives the walk's results their memory, runs the plan, and makes the outcome visible.
func (w *walk) run(plan *compile.Plan) error {
	e := w.e
	for _, v := range w.slots {
		if err := e.allocate(v); err != nil {
			return err
		}
	}
	arenas := make([]*memory.Block, 0, 1)
	defer func() { e.arenas.put(arenas) }()
	for _, size := range plan.Arenas {
		arena, err := e.arena(size)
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
		f = &fault{status: w.status, explain: e.front.Explain}
	}
	w.ran = true
	repairs := false
	for i := range w.writes {
		repairs = w.writes[i].advance(plan, f) || repairs
	}
	err := e.launch(plan, w.spans, w.scalars)
	if w.request.Round.launch(e, err); err != nil {
		return w.broke(err)
	}
	e.evaluations.Add(1)
	e.fallbacks.Add(int64(plan.Fallbacks))
	w.publish(f)
	if e.info.Synchronous || repairs || len(w.writes) > 0 && !w.hasWitness() {
		err = f.wait()
	}
	if repairs && err == nil {
		for _, wr := range w.writes {
			wr.next.owner.repair()
		}
	}
	return err
}

// hasWitness reports whether the program gets a result, which can tell it later that the writes failed.
func (w *walk) hasWitness() bool {
	r := w.request
	return !r.unasked && (r.Round != nil || slices.ContainsFunc(r.Results, func(n *Node) bool { return n.Role != Write }))
}

// broke returns the error of a plan that stopped part way.
func (w *walk) broke(err error) error {
	if len(w.writes) == 0 {
		return err
	}
	for _, wr := range w.writes {
		if wr.keep { // It may not have been copied.
			wr.next.owner.previous.data = &value{err: err}
		}
	}
	return fmt.Errorf("%w (the Vars that were being written may have a part of their update)", err)
}

// publish gives nodes the values that the walk's plan computes, and notes what it did for later evaluations.
func (w *walk) publish(f *fault) {
	e := w.e
	e.graph.Lock()
	defer e.graph.Unlock()

	for _, entry := range w.nodes {
		if entry.kind != graph.Input {
			entry.node.computed()
		}
	}
	for _, n := range w.aliases {
		n.computed()
	}
	for _, n := range w.reads {
		if n.flags&open != 0 && !w.request.quiet {
			n.flags &^= open
			n.version.open.Add(-1)
		}
	}
	for _, wr := range w.writes {
		if wr.next.owner.retire(); wr.narrows {
			wr.next.owner.narrow.of = wr.next
		}
		if wr.deferred != nil {
			wr.deferred.forget(needless)
		}
	}

	e.weakenWrites()

	var assigned *Var
	if len(w.request.Assignments) > 0 {
		assigned, e.updated = w.request.Assignments[0].Var, e.Now()
	}
	for _, r := range w.results {
		n := r.node
		if r.value != nil && !r.sound {
			r.value.fault = f
		}
		if r.value != nil && !n.value.CompareAndSwap(nil, r.value) {
			e.pool.Release(r.value.block) // It was asked for twice, or another goroutine was first.
			continue
		}
		if n.rule == nil {
			n.forget(needless)
		}
		retires := assigned != nil && n.Tracked && r.aging
		if retires {
			assigned.dependents = append(assigned.dependents, n)
		}
		if r.value != nil {
			e.budget.evaluated(n, len(n.in) > 0 && !retires)
			e.pruneCarries(r.value.size)
		}
	}
}

func (m *marks) computed() {
	if m.flags &^= unshared; m.runs < math.MaxUint8 {
		m.runs++
	}
}

// copyOf returns a copy of one of v's values, ahead of the next plan. The caller holds e.running alone.
func (v *Var) copyOf(data *value, next *compile.Plan) *value {
	e := v.e
	n := e.NewNode(&Op{Name: "Var", Role: Constant, DType: v.dtype, Shape: v.shape}, nil)
	n.Take(v.leaf(data), 1)
	w := newWalk(e)
	defer w.recycle()
	plan, miss, err := w.lookUp(Request{Results: []*Node{n}, unasked: true, prepared: true}, nil)
	if miss != nil {
		if plan, err = miss.compile(); err == nil {
			e.graph.Lock()
			e.plans.add(w.key, plan, next)
			e.graph.Unlock()
		}
	}
	if err == nil {
		err = w.run(plan)
	}
	if err != nil {
		return &value{err: err}
	}
	e.budget.chargeCopy(n.value.Load())
	return n.value.Load()
}
