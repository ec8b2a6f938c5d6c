package lazy

import (
	"errors"
	"slices"
	"sync/atomic"
)

// A Patch returns stale with the one block that a write changed copied into it from fresh. With it, keeping a
// Var's previous version costs a copy of that block and not of the whole.
type Patch func(stale, fresh *Node) *Node

// An Edit is the note on a node that differs from Base, a read of a Var, only where Patch copies. An assignment of
// that node to the Var evaluates Kept, which Patch needs later.
type Edit struct {
	Base, Kept *Node
	Patch      Patch
}

// patchFor returns the patch of the version that an assignment makes, or nil.
func (w *walk) patchFor(a Assignment) Patch {
	edit, ok := a.Value.Note.(*Edit)
	if !ok || edit.Base.version != a.Var.current {
		return nil
	}
	w.visit(edit.Kept)
	w.yield(edit.Kept).sound = true
	return edit.Patch
}

// Defer makes a new node of role Write v's next version. The write happens when the node is evaluated, and at
// the latest when v is next read or written, or before what it is computed from would be lost. The patch may be nil.
func (v *Var) Defer(write *Node, patch Patch) {
	write.version, write.Tracked = &version{owner: v, patch: patch}, v.dtype.IsFloat()
	for placed := false; !placed; {
		v.flush()
		v.mu.Lock()
		if placed = v.pending == nil; placed {
			v.pending = write
		}
		v.mu.Unlock()
	}
	v.e.graph.Lock()
	defer v.e.graph.Unlock()
	v.e.recent = append(v.e.recent, write)
}

func (v *Var) pendingWrite() *Node {
	v.mu.Lock()
	defer v.mu.Unlock()
	return v.pending
}

// pending reports whether a Write has yet to happen.
func (n *Node) pending() bool { return n.Var().pendingWrite() == n }

// written reports whether a Write has happened. The caller holds Evaluator.graph.
func (n *Node) written() bool {
	v := n.value.Load()
	return n.cut != 0 && (v == nil || v.err == nil || v.err == ErrFreed) //nolint:errorlint // as Free left it
}

// pendingWrites returns the writes that have yet to happen, oldest first. The caller holds e.graph.
func (e *Evaluator) pendingWrites() []*Node {
	e.recent = slices.DeleteFunc(e.recent, func(n *Node) bool { return !n.pending() })
	return append(e.deferred.filter((*Node).pending), e.recent...)
}

// weakenWrites lets go of the recent writes, so that a Var which the program has dropped can be collected.
// The caller holds e.graph.
func (e *Evaluator) weakenWrites() {
	for _, n := range e.recent {
		if n.pending() {
			e.deferred.add(n)
		}
	}
	e.recent = emptied(e.recent)
}

// needs reports whether n is computed from a node of the kind sought that was built at the time since, or later.
// The caller holds Evaluator.graph.
func (n *Node) needs(since uint64, sought func(*Node) bool) (found bool) {
	search(func(x *Node) bool {
		found = found || sought(x)
		return !found && x.seq > since && !x.Evaluated()
	}, n)
	return found
}

// flush makes v's deferred write happen. It takes along the latest write that needs it, since those of a
// forward pass's last layer bring all the others with them in one plan.
func (v *Var) flush() {
	write := v.pendingWrite()
	if write == nil {
		return
	}
	e, r := v.e, Request{effect: write, unasked: true}
	if e.budget.used(write) {
		e.graph.Lock()
		for _, later := range slices.Backward(e.pendingWrites()) {
			if later.seq > write.seq && later.needs(write.seq, func(x *Node) bool { return x == write }) {
				r.along = later
				break
			}
		}
		e.graph.Unlock()
	}
	if e.evaluate(r) != nil && write.pending() { // Otherwise the Vars have the error.
		r.along = nil
		_ = e.evaluate(r)
	}
}

// errRisky ends a flush that could fail because of the write that it takes along.
var errRisky = errors.New("a later write may fail")

// visitEffects is the walk of a flush.
func (w *walk) visitEffects(r Request) error {
	if !r.effect.pending() {
		return nil
	}
	if w.visit(r.effect); r.along != nil && r.along.pending() {
		checks := len(w.faults)
		if w.visit(r.along); len(w.faults) > checks {
			return errRisky
		}
	}
	return nil
}

// flushNeeding makes the deferred writes happen that are computed from a node of the kind sought, except to the given Vars.
func (e *Evaluator) flushNeeding(sought func(*Node) bool, except ...*Var) {
	e.graph.Lock()
	writes := slices.DeleteFunc(e.pendingWrites(), func(n *Node) bool { return slices.Contains(except, n.Var()) || !n.needs(0, sought) })
	e.graph.Unlock()
	for _, n := range writes {
		n.Var().flush()
	}
}

// rescueWrites sees to the deferred writes that an update has left out, such as the statistics of a BatchNorm that
// the loss does not reach. Those that share its work become a part of it, unless they could make it fail. Then they go
// first, as do those that it puts at risk.
func (w *walk) rescueWrites() {
	for _, n := range w.e.pendingWrites() {
		if n.epoch == w.epoch || n.Var().assigned == w.epoch {
			continue
		}
		switch r := w.assess(n, false); {
		case r.joined && !r.fallible && n.flags&reported == 0:
			w.visit(n)
		case (r.urgent || r.joined) && !w.request.prepared:
			w.first = append(w.first, n)
		}
	}
}

// A failure is the error of a deferred write that nobody was waiting for. Its Var is damaged: each read gets the
// error, until the Var is written whole or the program has had the error from the write's own result.
type failure struct {
	err      error
	behind   []*failure // those of the writes that it needed; guarded by Evaluator.graph
	reported atomic.Bool
}

// report notes that the program has had the error, and so also that of the writes behind it.
func report(failures []*failure) {
	for len(failures) > 0 {
		f := failures[0]
		f.reported.Store(true)
		failures, f.behind = append(failures[1:], f.behind...), nil
	}
}

// active returns f, which may be nil, unless it has been reported.
func (f *failure) active() error {
	if f == nil || f.reported.Load() {
		return nil
	}
	return f
}

func (f *failure) Error() string {
	return "a Var lacks a write that failed, until it is assigned: " + f.err.Error()
}

func (f *failure) Unwrap() error { return f.err }

func (v *Var) repair() {
	v.mu.Lock()
	defer v.mu.Unlock()
	v.damage = nil
}

// abandonWrites sees to it that no deferred write of an evaluation that failed is lost in silence. One that has not been
// tried stays pending, as the cause may lie elsewhere in the request, unless the request was for that write alone.
func (w *walk) abandonWrites(r Request, err error) {
	w.e.graph.Lock()
	defer w.e.graph.Unlock()
	var failures []*failure
	for _, n := range w.failed {
		if f, ok := errors.AsType[*failure](n.value.Load().err); ok && !f.reported.Load() {
			failures = append(failures, f)
		}
	}
	var writes []*Node
	for _, wr := range w.writes {
		if wr.deferred != nil {
			writes = append(writes, wr.deferred)
		}
	}
	switch {
	case !r.unasked:
		for _, n := range writes {
			n.flags |= reported
		}
		report(failures)
		return
	case w.ran:
	case r.effect != nil && r.along == nil && r.effect.pending():
		writes = []*Node{r.effect}
	default:
		return
	}
	if earlier, ok := errors.AsType[*failure](err); ok {
		err = earlier.err
	}
	for i, n := range writes {
		f := &failure{err: err}
		if i == len(writes)-1 && r.effect != nil { // The last write of a flush needs all the others.
			f.behind = failures
		}
		failures = append(failures, f)
		n.abandon(f)
	}
}

// abandon gives a Write up. The caller holds Evaluator.graph.
func (n *Node) abandon(f *failure) {
	n.Fail(f)
	n.forget(needless)
	v := n.Var()
	v.mu.Lock()
	defer v.mu.Unlock()
	if v.fault = (&fault{seen: true, err: f}); v.pending == n {
		v.pending = nil
	}
	if n.flags&reported == 0 {
		v.damage = f
	}
}
