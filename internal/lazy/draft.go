package lazy

import (
	"cmp"
	"slices"

	"github.com/weft-ml/weft/backend"
	"github.com/weft-ml/weft/internal/compile"
	"github.com/weft-ml/weft/internal/graph"
)

// A draft is a graph whose calls and repeats have no bodies yet.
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

// compile makes the plan.
func (d *draft) compile() (*compile.Plan, error) {
	for id, n := range d.calls {
		if n != nil {
			d.Nodes[id].Body = d.e.bodyOf(n, d.Nodes[id], d.Nodes)
		}
	}
	return d.e.compiler.Compile(d.Graph, d.recurs)
}

// bodyOf returns the body, if any, of n, which is described by g and has its inputs among nodes.
func (e *Evaluator) bodyOf(n *Node, g graph.Node, nodes []graph.Node) *graph.Body {
	switch g.Kind {
	case graph.Call:
		return e.formula(n, g, nodes)
	case graph.Repeat:
		return e.turn(n.body())
	}
	return nil
}
