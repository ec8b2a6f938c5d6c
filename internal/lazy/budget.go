package lazy

import (
	"cmp"
	"slices"
	"sync"
	"sync/atomic"
	"weak"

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
	paused    atomic.Int32 // how many gradients are being built

	mu        sync.Mutex
	estimate  int                    // what the last census left, and all that has been charged since
	young     []*Handle[Node]        // what the program has built since the last review, oldest first
	inputs    int                    // the values that those were the first to use,
	fresh     int                    // and their bytes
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

	if crowded || n.Role == Detached {
		e.graph.Lock()
		if n.Role == Detached {
			n.in[0].flags |= detached
		}
		if crowded {
			e.review(nil)
		}
		e.graph.Unlock()
	}
	if due && b.paused.Load() == 0 {
		e.enforce()
	}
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
		if w == nil || !reached && !n.used || b.fresh > nodeBytes && !(reached && len(w.request.Assignments) > 0) && n.Bytes() < b.fresh {
			b.watch(h)
		}
	}
	b.young, b.inputs, b.fresh = emptied(b.young), 0, 0
}

// enforce applies the rule. Other goroutines that build meanwhile wait for it.
func (e *Evaluator) enforce() {
	b := &e.budget
	b.enforcing.Lock()
	defer b.enforcing.Unlock()
	b.mu.Lock()
	due := b.estimate > b.limit+b.quarter()
	b.mu.Unlock()
	if !due {
		return
	}
	e.collect()
	left := map[*Node]bool{} // by an evaluation that failed, and may yet succeed
	for {
		excess, pinned := e.census(left)
		if len(excess) == 0 {
			b.mu.Lock()
			defer b.mu.Unlock()
			b.estimate = pinned
			return
		}
		for i, n := range excess {
			if !n.Evaluated() {
				e.keep(n)
			}
			e.graph.Lock()
			if excess[i] = nil; n.Evaluated() {
				n.forget(cutOverBudget)
			} else {
				left[n] = true
			}
			e.graph.Unlock()
		}
	}
}

// collect runs the collector, while the evaluator itself keeps no node from it.
func (e *Evaluator) collect() {
	e.graph.Lock()
	e.review(nil)
	carried := make([][2]weak.Pointer[Node], len(e.carried))
	for i, c := range e.carried {
		carried[i] = [2]weak.Pointer[Node]{weak.Make(c.user), weak.Make(c.kept)}
	}
	e.carried = nil
	e.pool.Collect()
	for _, c := range carried {
		if user, kept := c[0].Value(), c[1].Value(); user != nil && kept != nil && !user.Evaluated() {
			e.carried = append(e.carried, carry{user, kept})
		}
	}
	e.graph.Unlock()
}

// census returns, oldest first, the nodes that do not fit the budget, and the bytes that the others keep alive.
// What several keep counts for the oldest of them, so the caller asks again after dealing with those.
func (e *Evaluator) census(skip map[*Node]bool) (excess []*Node, pinned int) {
	b := &e.budget
	e.graph.Lock()
	defer e.graph.Unlock()
	e.epoch++
	owners := e.pendingWrites()
	b.mu.Lock()
	owners = append(owners, b.histories.filter(func(n *Node) bool { return len(n.in) > 0 })...)
	for _, h := range b.held.filter(func(*Handle[Node]) bool { return true }) {
		if v := h.to.value.Load(); v != nil {
			v.epoch = e.epoch // The program holds it, so it does not count.
		} else if h.to.standalone() {
			owners = append(owners, h.to)
		}
	}
	b.mu.Unlock()
	slices.SortFunc(owners, Compare)

	costs, passed := make([]int, len(owners)), map[*Node]int{}
	for i, n := range owners {
		cost := e.weigh(n, passed)
		if !n.Evaluated() && n.Role != Write && n.Bytes() >= cost {
			passed[n] += cost // It would not shrink, but what is built on it may.
		} else if !skip[n] {
			costs[i] = cost
		}
	}
	for i, n := range slices.Backward(owners) {
		if pinned+costs[i] <= b.limit {
			pinned += costs[i]
		} else {
			excess = append(excess, n)
		}
	}
	slices.Reverse(excess)
	return excess, pinned
}

// weigh returns the cost of the nodes and values behind owner that the census has yet to count, up to those that
// are evaluated, and of what older owners on the way have passed on. The caller holds e.graph.
func (e *Evaluator) weigh(owner *Node, passed map[*Node]int) (cost int) {
	b := &e.budget
	for stack := []*Node{owner}; len(stack) > 0; {
		n := stack[len(stack)-1]
		stack = stack[:len(stack)-1]
		v := n.value.Load()
		if v == nil && n.version != nil && len(n.in) == 0 {
			v = n.version.copied.Load()
		}
		switch {
		case n != owner && v != nil:
			if v.epoch != e.epoch {
				v.epoch, cost = e.epoch, cost+b.cost(v)
			}
		case n.epoch == e.epoch:
			cost += passed[n]
			delete(passed, n)
		default:
			n.epoch, stack, cost = e.epoch, append(stack, n.in...), cost+b.perNode
		}
	}
	return cost
}
