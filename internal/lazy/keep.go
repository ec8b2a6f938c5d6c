package lazy

import (
	"slices"

	"github.com/weft-ml/weft/internal/graph"
)

// A temporary lives only while its plan runs. A program that builds on one afterwards, or detaches it,
// evidently means to keep it, and left lazy it would be computed again and again, or go stale. So the next
// evaluation that computes it stores it too. If none does before an update puts it at risk, it is evaluated
// ahead of that update.

// A carry is a node that the program has built, and no evaluation has reached, on one from before an update.
// For a Detach, the two are the same.
type carry struct {
	user, kept *Node
}

func (c carry) done() bool { return c.user.Evaluated() || c.kept.Evaluated() }

// reuse is for an input of n that more evaluations have computed than n. It sees to keeping that, and returns the
// traits that n gets from it.
func (w *walk) reuse(n, in *Node) traits {
	for !in.Evaluated() && (in.Kind == graph.Expand || in.Kind == graph.Unfold) { // Storing these would multiply their size.
		in = in.in[0]
	}
	t := w.nodes[in.id].traits
	endangered := t&outdated != 0 && (len(w.request.Assignments) > 0 || n.Role == Detached)
	switch {
	case in.Evaluated() || !in.standalone() || n.flags&gradient != 0 || t&costly == 0:
	case n.runs > 0:
		return t | growing
	case in.Bytes() > w.e.budget.quarter() && t&growing == 0 && !endangered: // It is too large to keep on a guess.
	case t&doubtful == 0:
		w.reused = append(w.reused, in)
		return t &^ (outdated | doomed | growing)
	case !w.request.prepared && !slices.Contains(w.request.Results, in):
		w.first = append(w.first, in) // As a result it would get the faults of this evaluation, to which it is a stranger.
	}
	return t
}

// noteCarries looks at a node that the program has built since the last evaluation, and that this one has
// not reached. What is too large to keep on a guess passes the wish on to what is built on it.
func (e *Evaluator) noteCarries(n *Node) {
	if n.Role == Detached {
		e.carried = append(e.carried, carry{n, n})
		return
	}
	for _, in := range n.operands() {
		switch {
		case in.seq > e.updated && in.flags&late == 0 || len(in.in) == 0 || in.Evaluated() || !in.standalone():
		case in.Bytes() <= e.budget.quarter():
			e.carried = append(e.carried, carry{n, in})
		case n.Bytes() <= e.budget.quarter():
			e.carried = append(e.carried, carry{n, n})
		default:
			n.flags |= late
		}
	}
}

// keepTemporaries adds to the walk's results the temporaries that the program goes on using, and to w.first
// what has to be evaluated before it.
func (w *walk) keepTemporaries() {
	for _, n := range w.reused {
		if n.flags&stored == 0 {
			w.yield(n).sound = true
		}
	}
	if w.request.quiet && !w.request.prepared { // Its failure must not cost a sound write.
		for _, wr := range w.writes {
			w.first = append(w.first, wr.deferred)
		}
	}
	if len(w.request.Assignments) == 0 {
		return
	}
	// A Detach of one of the update's temporaries is a result of the update. Where the evaluator no longer knows the
	// Detach, its input is. One that the walk has passed through has served its purpose, as in x + (round(x) - x).Detach().
	for _, c := range w.e.carried {
		if d := c.user; d.Role == Detached && d.epoch != w.epoch && !d.Evaluated() && w.loses(d.in[0]) {
			d.epoch, d.id, w.nodes[d.in[0].id].passed = w.epoch, d.in[0].id, true
			w.yield(d).sound = w.nodes[d.id].traits&doubtful == 0
		}
	}
	for _, n := range w.wanted {
		if entry := w.nodes[n.id]; w.loses(n) && !entry.passed {
			w.yield(n).sound = entry.traits&doubtful == 0
		}
	}
	w.rescueWrites()
	if w.request.prepared {
		return
	}
	w.e.carried = slices.DeleteFunc(w.e.carried, func(c carry) bool {
		if c.done() || c.user.epoch == w.epoch && c.user.flags&stored == 0 || c.user.flags&gradient != 0 || c.user.runs > 0 && c.user.Role != Detached {
			return true
		}
		if c.user.epoch == w.epoch { // The update stores it, unless it has to compile first and walk again.
			return false
		}
		r := w.assess(c.kept, true)
		if r.urgent {
			w.first = append(w.first, c.kept)
			if r.last != nil {
				r.last.dependents = append(r.last.dependents, c.kept)
			}
		}
		return r.urgent || !r.shared
	})
}

// loses reports whether n is a temporary of the walk that depends on a Var which it assigns.
func (w *walk) loses(n *Node) bool {
	return n.epoch == w.epoch && n.flags&stored == 0 && !n.Evaluated() && n.standalone() && w.nodes[n.id].traits&overwritten != 0
}

// pruneCarries drops the carries that have been evaluated, which keep their values from the collector. It is told
// the size of each new value, and waits until those outweigh the list, so that a long one is seldom searched.
func (e *Evaluator) pruneCarries(bytes int) {
	if e.unpruned += bytes; e.unpruned > len(e.carried)*nodeBytes {
		e.carried, e.unpruned = slices.DeleteFunc(e.carried, carry.done), 0
	}
}

// A risk is what an update means for a node that it does not compute.
type risk struct {
	shared bool // whether it needs a temporary that depends on the assigned Vars
	joined bool // whether that is one of the update's own
	urgent bool // whether it needs a temporary that may not be computable afterwards
	last   *Var // one whose next write loses a version that it needs, or nil

	fallible bool // whether it has a way to fail that the update lacks
}

// assess returns the risk to n. An open read is none, as its Var is copied before its value is lost. With remember,
// nodes at no risk are not looked at again, or a chain that grows over many updates would take quadratic time.
func (w *walk) assess(n *Node, remember bool) (r risk) {
	var behind []*Node
	search(func(x *Node) bool {
		switch v := x.value.Load(); {
		case x.epoch == w.epoch:
			if entry := w.nodes[x.id]; x.flags&stored == 0 && v == nil {
				r.joined = r.joined || entry.traits&overwritten != 0
				r.urgent = r.urgent || entry.traits&(outdated|doomed) != 0
			}
		case v != nil:
			r.fallible = r.fallible || v.err != nil || v.fault != nil
		case remember && x.flags&unshared != 0:
		case x.version != nil && len(x.in) == 0:
			data := x.version.data
			if r.fallible = r.fallible || data == nil || data.err != nil || x.Role == Write && x.version.fault != nil; x.flags&open == 0 {
				t := w.timing(x.version)
				r.shared, r.urgent = r.shared || t == overwritten, r.urgent || t != overwritten
				if t&outdated != 0 {
					r.last = x.Var()
				}
			}
		default:
			behind, r.fallible = append(behind, x), r.fallible || x.Role == Checked || x.Kind == graph.Collective
			return true
		}
		return false
	}, n)
	if r.shared = r.shared || r.joined; remember && !r.shared && !r.urgent {
		for _, x := range behind {
			x.flags |= unshared
		}
	}
	return r
}
