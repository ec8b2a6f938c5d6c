package lazy

import "slices"

// A Step is a node of a graph that is being looked at or copied, with what the node itself may drop.
type Step struct {
	Node *Node
	Rule any
	In   []int32 // the earlier step of each input; nil for a leaf
}

// Steps returns the nodes behind the roots, oldest first, and the step of each root. The leaves are the nodes
// that have no inputs, those that are evaluated, writes to Vars, and those from the time since or before.
func (e *Evaluator) Steps(roots []*Node, since uint64) (steps []Step, at []int32) {
	e.graph.Lock()
	defer e.graph.Unlock()
	inputs := func(n *Node) []*Node {
		if n.seq <= since || n.Evaluated() || n.Role == Write {
			return nil
		}
		return n.in
	}
	place, nodes, edges := map[*Node]int32{}, []*Node{}, 0
	for stack := slices.Clone(roots); len(stack) > 0; {
		n := stack[len(stack)-1]
		stack = stack[:len(stack)-1]
		if _, seen := place[n]; !seen {
			place[n], nodes, edges = 0, append(nodes, n), edges+len(inputs(n))
			stack = append(stack, inputs(n)...)
		}
	}
	slices.SortFunc(nodes, Compare)
	steps, at = make([]Step, len(nodes)), make([]int32, 0, edges+len(roots))
	for i, n := range nodes {
		place[n], steps[i] = int32(i), Step{Node: n, Rule: n.rule}
		for _, x := range inputs(n) {
			at = append(at, place[x])
		}
		if len(at) > 0 {
			steps[i].In, at = slices.Clip(at), at[len(at):]
		}
	}
	for _, n := range roots {
		at = append(at, place[n])
	}
	return steps, at
}

// Version returns a value that equals an earlier result only if v has not been written since.
func (v *Var) Version() any {
	v.mu.Lock()
	defer v.mu.Unlock()
	if v.pending != nil {
		return v.pending
	}
	return v.current
}

// BodyOf returns that of a Repeat.
func BodyOf(n *Node) *Body { return n.body() }
