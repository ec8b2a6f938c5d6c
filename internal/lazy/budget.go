package lazy

import (
	"cmp"
	"sync"
	"sync/atomic"

	"github.com/weft-ml/weft/internal/graph"
)

// The one rule for memory: what only unevaluated work and history keep alive has to fit the budget. Past it,
// the oldest such work is evaluated if its result is smaller than what it holds, and its history is dropped.
//
// The device counts what the program builds. Each time that could have outgrown the budget, it takes a census of
// what the program can still reach. Go tells that only by a collection, so the census runs a whole one and waits for
// it. The answer then does not depend on when the collector last ran, and neither does anything that is evaluated.

// DefaultBudget is the budget of a device that is not given another.
const DefaultBudget = 256 << 20

// nodeBytes is what a node, or the bookkeeping of a value, counts for. That is twice its size, as Go's heap is
// by default twice what is live.
const nodeBytes = 512

type budget struct {
	limit, perNode int

	enforcing sync.Mutex   // held for a census and what follows from it
	paused    atomic.Int32 // how many gradients and bodies are being built

	mu        sync.Mutex
	estimate  int                    // what the last census left, and all that has been charged since
	young     []*Handle[Node]        // what the program has built since the last review, oldest first
	inputs    int                    // the values that those were the first to use,
	fresh     int                    // and their bytes, with a part of those before
	held      weakList[Handle[Node]] // what the program may still hold, of those that could matter
	histories weakList[Node]         // evaluated nodes that keep their inputs
}

func (b *budget) set(o Options) {
	b.limit, b.perNode = cmp.Or(o.Budget, DefaultBudget), nodeBytes
	if half := o.MemoryLimit / 2; o.Budget == 0 && 0 < half && half < b.limit { // Nodes are not in the memory that is limited.
		b.limit, b.perNode = half, nodeBytes*half/DefaultBudget
	}
}

func (b *budget) quarter() int { return b.limit / 4 }

// cost returns what a value counts for. With the cap, a step keeps its history however large its few inputs are.
func (b *budget) cost(v *value) int { return b.perNode + min(v.size, b.limit/8) }

// charge counts a value, once. The caller holds b.mu.
func (b *budget) charge(v *value) {
	if !v.charged {
		v.charged, b.estimate, b.fresh, b.inputs = true, b.estimate+b.cost(v), b.fresh+v.size, b.inputs+1
	}
}

func (b *budget) chargeCopy(v *value) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.charge(v)
}

// used reports whether the program has built anything on n.
func (b *budget) used(n *Node) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	return n.used
}

// watch has a census look at h. The caller holds b.mu.
func (b *budget) watch(h *Handle[Node]) {
	if !h.watched {
		h.watched = true
		b.held.add(h)
	}
}

// watchValue notes that the program holds a node that has a value, or is about to, which then does not count.
func (b *budget) watchValue(h *Handle[Node]) {
	if h.to.Bytes() > nodeBytes {
		b.mu.Lock()
		defer b.mu.Unlock()
		b.watch(h)
	}
}

// Want notes that the program is about to evaluate h.
func (e *Evaluator) Want(h *Handle[Node]) { e.budget.watchValue(h) }

// evaluated notes that n has been given its value.
func (b *budget) evaluated(n *Node, history bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if n.used {
		b.charge(n.value.Load())
	}
	if history {
		b.histories.add(n)
	}
}

// Add makes a new node with inputs a part of the program. It may evaluate older ones, so the caller holds no lock
// of this package.
func (e *Evaluator) Add(h *Handle[Node]) {
	b, n := &e.budget, h.to
	if n.Symbolic {
		return
	}
	if n.Role == Detached {
		e.graph.Lock()
		n.in[0].flags |= detached
		e.graph.Unlock()
	}
	b.mu.Lock()
	for _, in := range n.in {
		if v := in.value.Load(); v != nil {
			b.charge(v)
		} else if !in.used {
			if in.used = true; in.Kind == graph.Scalar || in.Role == Read { // Leaves are not added.
				b.estimate += b.perNode
			}
		}
	}
	b.estimate += b.perNode
	b.young = append(b.young, h)
	// The young are held strongly, so they must not keep more than a step's inputs from the collector.
	crowded, due := b.inputs > 8 && b.fresh > b.limit/512, b.estimate > b.limit+b.quarter()
	b.mu.Unlock()

	if crowded {
		e.letGo()
	}
	if due && b.paused.Load() == 0 {
		e.enforce()
	}
}

// letGo makes the evaluator's hold on the newest nodes a weak one.
func (e *Evaluator) letGo() {
	e.graph.Lock()
	defer e.graph.Unlock()
	e.review(nil)
}

// review sorts out what the program has built since the last review, in the light of a walk, which may be nil.
// The caller holds e.graph.
func (e *Evaluator) review(w *walk) {
	if w == nil {
		e.weakenWrites()
	}
	b := &e.budget
	b.mu.Lock()
	defer b.mu.Unlock()
	for _, h := range b.young {
		n := h.to
		reached := w != nil && n.epoch == w.epoch
		if !reached {
			e.noteCarries(n)
		}
		// A weak pointer is dear, and few of the nodes that others are built on are held. The temporaries of an update
		// will be stale, and evaluating one that is no smaller than the inputs would free nothing.
		if w == nil || !reached && !n.used || b.fresh > nodeBytes && (!reached || len(w.request.Assignments) == 0) && n.Bytes() < b.fresh {
			b.watch(h)
		}
	}
	// An input may serve several evaluations. It counts for less each time, so a constant soon costs nothing.
	b.young, b.inputs, b.fresh = emptied(b.young), 0, b.fresh/2
}
