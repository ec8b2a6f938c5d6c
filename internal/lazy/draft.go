package lazy

import (
	"cmp"
	"slices"

	"github.com/weft-ml/weft/backend"
	"github.com/weft-ml/weft/internal/compile"
	"github.com/weft-ml/weft/internal/graph"
)

// A draft is a graph that may still have calls.
type draft struct {
	*graph.Graph
	e     *Evaluator
	calls map[graph.ID]*Node // and repeats
}

// draft returns what was walked, with the nodes in the order that the program made them. That is
// the order in which its author expects memory to be needed and released.
func (w *walk) draft() *draft {
	order := make([]int, len(w.nodes))
	for i := range order {
		order[i] = i
	}
	seq := func(i int) uint64 {
		if w.nodes[i].kind == graph.Input {
			return 0
		}
		return w.nodes[i].node.seq
	}
	slices.SortStableFunc(order, func(i, j int) int { return cmp.Compare(seq(i), seq(j)) })
	ids := make([]graph.ID, len(order))
	for id, i := range order {
		ids[i] = graph.ID(id)
	}

	g := &graph.Graph{Nodes: make([]graph.Node, len(order)), Faults: graph.Rename(w.faults, ids), Scalars: len(w.scalars) / 8}
	edges, calls := graph.Rename(w.edges, ids), map[graph.ID]*Node{}
	for i, entry := range w.nodes {
		next := graph.Node{Kind: entry.kind, DType: backend.I64, Attr: []int{int(entry.slot)}}
		switch n := entry.node; {
		case n == nil:
		case entry.kind == graph.Input || entry.kind == graph.Scalar:
			next.DType, next.Shape = n.DType, n.Shape
		default:
			next = n.describe()
			next.In = edges[entry.first:][:len(n.in):len(n.in)]
		}
		if g.Nodes[ids[i]] = next; next.Kind == graph.Call || next.Kind == graph.Repeat {
			calls[ids[i]] = entry.node
		}
	}
	for _, o := range w.outputs {
		o.Node, o.Old = ids[o.Node], ids[o.Old]
		g.Outputs = append(g.Outputs, o)
	}
	if w.status != nil {
		g.Status = w.status.slot
	}
	return &draft{g, w.e, calls}
}

// compile replaces each call by its body, and makes the plan.
func (d *draft) compile() (*compile.Plan, error) {
	g := *d.Graph
	g.Nodes = make([]graph.Node, 0, len(d.Nodes)+8*len(d.calls))
	ids := make([]graph.ID, len(d.Nodes))
	for old, n := range d.Nodes {
		n.In = graph.Rename(n.In, ids)
		ids[old] = d.splice(&g, n, d.calls[graph.ID(old)])
	}
	g.Faults = graph.Rename(g.Faults, ids)
	for i, o := range g.Outputs {
		g.Outputs[i].Node, g.Outputs[i].Old = ids[o.Node], ids[o.Old]
	}
	return d.e.compiler.Compile(&g)
}

// splice appends next to g or, if next is the given call, what that stands for.
func (d *draft) splice(g *graph.Graph, next graph.Node, call *Node) graph.ID {
	if next.Kind == graph.Repeat {
		next.Body = d.expand(call.body())
	}
	if next.Kind != graph.Call {
		g.Nodes = append(g.Nodes, next)
		return graph.ID(len(g.Nodes) - 1)
	}
	ids := map[*Node]graph.ID{}
	in := make([]*Node, len(next.In))
	for i, id := range next.In {
		in[i] = d.e.NewNode(&Op{Name: call.Name, Kind: graph.Input, DType: g.Nodes[id].DType, Shape: g.Nodes[id].Shape}, nil)
		ids[in[i]] = id
	}
	var add func(n *Node) graph.ID
	add = func(n *Node) graph.ID {
		id, done := ids[n]
		switch {
		case done:
		case n.Role == Custom || n.Role == Constant:
			id = add(n.in[0])
		case n.Role != 0 || n.Kind == graph.Scalar:
			panic("lazy: the formula of " + call.Name + " uses what is not among its inputs")
		default:
			next := n.describe()
			for _, x := range n.in {
				next.In = append(next.In, add(x))
			}
			id = d.splice(g, next, n)
		}
		ids[n] = id
		return id
	}
	return add(d.e.front.Expand(call, in))
}
