package lazy

import (
	"slices"
	"weak"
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
