package lazy

import (
	"slices"
	"weak"

	"github.com/weft-ml/weft/internal/graph"
)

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
	for first := true; ; first = false {
		excess, pinned := e.census(left)
		if len(excess) == 0 {
			if !first { // Or what was let go would lie beside the next quarter of the budget.
				e.pool.Collect()
			}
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

// A weight is what the budget counts for some nodes and values, and their true size.
type weight struct{ cost, bytes int }

func (w *weight) add(x weight) { w.cost, w.bytes = w.cost+x.cost, w.bytes+x.bytes }

// A share is the weight that a census found behind one node or value, and the owner that it counts for.
type share struct {
	weight
	owner int // or nobody
}

const nobody = -1

// A claim is what one owner keeps alive.
type claim struct {
	weight
	heir share // the largest share that counts for an older owner, and so passes to this one if that goes
}

// census returns, oldest first, the nodes that do not fit the budget, and the bytes that the others keep alive.
// What several keep counts for the oldest of them, so the caller asks again after dealing with those.
func (e *Evaluator) census(skip map[*Node]bool) (excess []*Node, pinned int) {
	b := &e.budget
	e.graph.Lock()
	defer e.graph.Unlock()
	e.epoch++
	owners, shares := e.pendingWrites(), []share{{}}
	b.mu.Lock()
	owners = append(owners, b.histories.filter(func(n *Node) bool { return len(n.in) > 0 })...)
	for _, h := range b.held.filter(func(*Handle[Node]) bool { return true }) {
		if v := h.to.value.Load(); v != nil {
			v.epoch, v.slot = e.epoch, 0 // The program holds it, so it has the empty share.
		} else if h.to.standalone() {
			owners = append(owners, h.to)
		}
	}
	b.mu.Unlock()
	slices.SortFunc(owners, Compare)

	claims := make([]claim, len(owners))
	for i, n := range owners {
		c := e.weigh(n, i, &shares)
		shares[n.id] = share{owner: nobody}
		if !n.shrinks(c.bytes) { // What is built on it may.
			shares[n.id].weight = c.weight
			// Nor do the rows of a tensor shrink, if the program holds them all.
			older := &claims[c.heir.owner]
			older.bytes = max(older.bytes-min(n.Bytes(), c.heir.bytes), 0)
			older.cost, c.cost = min(older.cost, older.bytes), 0
		}
		if !skip[n] {
			claims[i] = c
		}
	}
	for i, c := range slices.Backward(claims) {
		need := c.cost
		if owners[i].shrinks(c.bytes + c.heir.bytes) { // Finding heirs one census at a time would take quadratic time.
			need += min(c.heir.cost, claims[c.heir.owner].cost)
		}
		if pinned+need <= b.limit {
			pinned += c.cost
		} else {
			excess = append(excess, owners[i])
		}
	}
	slices.Reverse(excess)
	return excess, pinned
}

// shrinks reports whether it saves memory to evaluate n and drop its history, which has the given size.
func (n *Node) shrinks(bytes int) bool { return n.Evaluated() || n.Role == Write || n.Bytes() < bytes }

// weigh returns the claim of the ith owner: the nodes and values behind it, up to those that are evaluated, that count
// for nobody yet. Each gets a share, whose number is a node's id and a value's slot. The caller holds e.graph.
func (e *Evaluator) weigh(owner *Node, i int, shares *[]share) (c claim) {
	b := &e.budget
	meet := func(s *share) {
		if s.owner == nobody {
			s.owner = i
			c.add(s.weight)
		} else if s.owner != i && s.cost > c.heir.cost {
			c.heir = *s
		}
	}
	type step struct {
		node    *Node
		leaving bool
		before  weight // the claim on entering it
	}
	for stack := []step{{node: owner}}; len(stack) > 0; {
		top := stack[len(stack)-1]
		stack = stack[:len(stack)-1]
		n := top.node
		v := n.value.Load()
		if v == nil && n.version != nil && len(n.in) == 0 {
			v = n.version.copied.Load()
		}
		switch {
		case top.leaving:
			(*shares)[n.id].weight = weight{c.cost - top.before.cost, c.bytes - top.before.bytes}
		case n != owner && v != nil:
			if v.epoch != e.epoch {
				v.epoch, v.slot = e.epoch, len(*shares)
				*shares = append(*shares, share{weight{b.cost(v), b.perNode + v.size}, nobody})
			}
			meet(&(*shares)[v.slot])
		case n.epoch == e.epoch:
			meet(&(*shares)[n.id])
		default:
			n.epoch, n.id = e.epoch, graph.ID(len(*shares))
			*shares, stack = append(*shares, share{owner: i}), append(stack, step{n, true, c.weight})
			c.add(weight{b.perNode, b.perNode})
			for _, in := range n.in {
				stack = append(stack, step{node: in})
			}
		}
	}
	return c
}
