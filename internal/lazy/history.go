package lazy

import (
	"cmp"
	"math"
	"slices"

	"github.com/weft-ml/weft/internal/graph"
)

// history is the way from a node back to its inputs. An evaluated node keeps it, so that a gradient can still go
// through, until the budget or an update drops it. It is guarded by Evaluator.graph.
type history struct {
	in     []*Node
	inline [4]*Node // backs in
	rule   any
	cut    cut
}

// A cut says why a node no longer has its inputs.
type cut uint8

const (
	needless cut = iota + 1 // no gradient would have gone through them
	cutOverBudget
	cutOutdated
	cutMoved
)

var cutReasons = [...]string{
	cutOverBudget: "it was the oldest when history outgrew the device's budget; raise that with the option " +
		"ops.HistoryBudget, or Detach the tensor that is carried along",
	cutOutdated: "the Vars that it read have been updated twice since; Detach what is carried from step to step",
	cutMoved:    "gradients do not cross from one device to another; Detach the tensor before moving it",
}

// forget drops the history of a node that has its value.
func (h *history) forget(why cut) {
	if len(h.in) == 0 {
		return
	}
	if h.rule == nil {
		why = needless
	}
	*h = history{cut: why}
}

// MovedFrom makes n, a new copy of a node on another device, refuse a gradient that would have to go there.
func (n *Node) MovedFrom(original *Node) {
	if n.Tracked, n.Imported = original.Tracked, true; original.Tracked || original.Imported {
		n.cut = cutMoved
	}
}

// A Link is a node as a gradient passes it, with copies of what the node may drop.
type Link struct {
	Node   *Node
	Rule   any
	In     []*Node // the inputs that get a gradient
	From   []int32 // the link of each of In, or -1
	Needed bool    // whether it leads to a target
}

// A Target is what a gradient is by: a node, or else every read of a Var.
type Target struct {
	Node *Node
	Var  *Var
}

// A Trace is the links from a node, which is the first, back to some targets.
type Trace struct {
	Links   []Link
	Order   []int32   // of the links, latest first
	Targets [][]int32 // for each target, the links that are it or read it

	// Dropped is a node on the way whose history has been dropped, and Reason says why. The rest is then not set.
	Dropped *Node
	Reason  string

	since    uint64
	computed bool // whether an evaluation has computed any of the nodes
}

// Trace finds the links from y to the targets. The caller builds the gradients, and then calls [Evaluator.Untrace].
func (e *Evaluator) Trace(y *Node, targets []Target) *Trace {
	e.budget.paused.Add(1) // Half a backward pass is no place to evaluate anything.
	e.graph.Lock()
	defer e.graph.Unlock()
	e.epoch++
	t := &Trace{Links: make([]Link, 0, min(max(e.links, 8), 16*len(targets)+64)), Targets: make([][]int32, len(targets)), since: e.Now()}
	oldest, anyVar := uint64(math.MaxUint64), false
	for i, x := range slices.Backward(targets) {
		if x.Var != nil {
			anyVar, x.Var.traced, x.Var.target = true, e.epoch, i
		} else {
			oldest = min(oldest, x.Node.seq)
		}
	}
	reach := func(n *Node) int32 {
		if t.computed = t.computed || n.runs > 0 && !n.Evaluated(); !n.DType.IsFloat() || n.seq < oldest && (!anyVar || !n.Tracked) {
			return -1
		}
		if n.epoch != e.epoch {
			n.epoch, n.id = e.epoch, graph.ID(len(t.Links))
			t.Links = append(t.Links, Link{Node: n})
		}
		return int32(n.id)
	}
	reach(y)
	ins, froms := make([]*Node, 0, 2*cap(t.Links)), make([]int32, 0, 2*cap(t.Links))
	for at := 0; at < len(t.Links); at++ {
		n := t.Links[at].Node
		if n.cut > needless && (n.seq > oldest || anyVar && n.Tracked) {
			return &Trace{Dropped: n, Reason: cutReasons[n.cut]}
		}
		if n.rule == nil {
			continue
		}
		first := len(ins)
		for _, x := range differentiable(n.Role, n.in) {
			ins, froms = append(ins, x), append(froms, reach(x))
		}
		t.Links[at] = Link{Node: n, Rule: n.rule, In: slices.Clip(ins[first:]), From: froms[first:]}
	}
	e.links = len(t.Links)
	t.findTargets(targets, e.epoch)
	return t
}

// differentiable returns those of a node's inputs to which its rule gives gradients.
func differentiable[T any](role Role, in []T) []T {
	switch role {
	case Custom:
		return in[1:]
	case After:
		return in[:1]
	}
	return in
}

// findTargets orders the links, and marks those that lead to a target.
func (t *Trace) findTargets(targets []Target, epoch uint64) {
	for i, x := range targets {
		if n := x.Node; n != nil && n.epoch == epoch {
			t.Targets[i], t.Links[n.id].Needed = []int32{int32(n.id)}, true
		}
	}
	t.Order = make([]int32, len(t.Links))
	for i := range t.Order {
		t.Order[i] = int32(i)
	}
	slices.SortFunc(t.Order, func(a, b int32) int { return cmp.Compare(t.Links[a].Node.seq, t.Links[b].Node.seq) })
	for _, at := range t.Order {
		l := &t.Links[at]
		if v := l.Node.Var(); v != nil && v.traced == epoch {
			t.Targets[v.target], l.Needed = append(t.Targets[v.target], at), true
		}
		for _, from := range l.From {
			l.Needed = l.Needed || from >= 0 && t.Links[from].Needed
		}
	}
	slices.Reverse(t.Order)
	for i, x := range targets {
		if x.Var != nil {
			t.Targets[i] = t.Targets[x.Var.target] // It may be given twice.
		}
	}
}

// Untrace ends a trace, given its gradients, of which some may be nil. That they are built on temporaries does
// not mean that the program wants those kept: a gradient is evaluated in time or not at all.
func (e *Evaluator) Untrace(t *Trace, gradients []*Node) {
	defer e.budget.paused.Add(-1)
	if t.computed {
		e.Revise(t.since, gradients, func(n *Node, _ []*Node, rule any) any {
			n.flags |= gradient
			return rule
		})
	}
}

// Revise calls f, oldest first, on the roots and the nodes behind them that were built after the time since, with
// their inputs and their rules, which its result replaces. A root may be nil. f must not use the device.
func (e *Evaluator) Revise(since uint64, roots []*Node, f func(n *Node, in []*Node, rule any) any) {
	e.graph.Lock()
	defer e.graph.Unlock()
	var built []*Node
	search(func(n *Node) bool {
		if n == nil || n.seq <= since {
			return false
		}
		built = append(built, n)
		return true
	}, roots...)
	slices.SortFunc(built, Compare)
	for _, n := range built {
		n.rule = f(n, n.in, n.rule)
	}
}

// Unevaluated calls f, oldest first, on the nodes that evaluating the roots would compute or read, with the inputs
// that give each its value. f must not use the device.
func (e *Evaluator) Unevaluated(roots []*Node, f func(n *Node, in []*Node)) {
	e.graph.Lock()
	defer e.graph.Unlock()
	in := map[*Node][]*Node{}
	var nodes []*Node
	for stack := slices.Clone(roots); len(stack) > 0; {
		n := stack[len(stack)-1]
		stack = stack[:len(stack)-1]
		if _, seen := in[n]; seen || n.Evaluated() {
			continue
		}
		if in[n] = n.in; n.Role != 0 {
			in[n] = n.in[:min(len(n.in), 1)]
		}
		nodes, stack = append(nodes, n), append(stack, in[n]...)
	}
	slices.SortFunc(nodes, Compare)
	for _, n := range nodes {
		f(n, in[n])
	}
}

// Inputs returns a copy of n's inputs, or nil if it has been evaluated.
func (e *Evaluator) Inputs(n *Node) []*Node {
	e.graph.Lock()
	defer e.graph.Unlock()
	if n.Evaluated() {
		return nil
	}
	return slices.Clone(n.in)
}
