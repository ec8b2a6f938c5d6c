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
	calls []*Node // by ID, the calls and repeats

	recurs bool // whether it has run often at these sizes
}

// draft returns what was walked, with the nodes in the order that the program made them. That is
// the order in which its author expects memory to be needed and released.
func (w *walk) draft() *draft {
	type made struct {
		seq uint64 // 0 for an input
		at  int
	}
	order := make([]made, len(w.nodes))
	for i, entry := range w.nodes {
		if order[i].at = i; entry.kind != graph.Input {
			order[i].seq = entry.node.seq
		}
	}
	slices.SortFunc(order, func(a, b made) int { return cmp.Or(cmp.Compare(a.seq, b.seq), a.at-b.at) })
	ids := make([]graph.ID, len(order))
	for id, m := range order {
		ids[m.at] = graph.ID(id)
	}

	g := &graph.Graph{Nodes: make([]graph.Node, len(order)), Faults: graph.Rename(w.faults, ids), Scalars: len(w.scalars) / 8}
	edges, calls := graph.Rename(w.edges, ids), make([]*Node, len(order))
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
	return &draft{Graph: g, e: w.e, calls: calls}
}

// compile replaces each call by its body, and makes the plan.
func (d *draft) compile() (*compile.Plan, error) {
	g := *d.Graph
	room := cmp.Or(d.e.nodeList.Swap(nil), new([]graph.Node))
	defer func() {
		if *room = emptied(g.Nodes); cap(*room) <= maxFormulaNodes {
			d.e.nodeList.Store(room)
		}
	}()
	g.Nodes = slices.Grow(*room, len(d.Nodes))
	ids := make([]graph.ID, len(d.Nodes))
	for old, n := range d.Nodes {
		for i, id := range n.In {
			n.In[i] = ids[id]
		}
		ids[old] = d.splice(&g, n, d.calls[old])
	}
	g.Faults = graph.Rename(g.Faults, ids)
	for i, o := range g.Outputs {
		g.Outputs[i].Node, g.Outputs[i].Old = ids[o.Node], ids[o.Old]
	}
	return d.e.compiler.Compile(&g, d.recurs)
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
	f := d.formula(g, next, call)
	first := len(g.Nodes) - len(next.In)
	rename := func(id graph.ID) graph.ID {
		if int(id) < len(next.In) {
			return next.In[id]
		}
		return id + graph.ID(first)
	}
	edges := make([]graph.ID, 0, f.edges)
	for _, n := range f.nodes[len(next.In):] {
		for _, id := range n.In {
			edges = append(edges, rename(id))
		}
		if n.In = slices.Clip(edges[len(edges)-len(n.In):]); n.Body != nil {
			n.Body = n.Body.Clone()
		}
		g.Nodes = append(g.Nodes, n)
	}
	return rename(f.result)
}
