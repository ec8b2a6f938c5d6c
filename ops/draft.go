package ops

import (
	"cmp"
	"slices"

	"github.com/weft-ml/weft/internal/graph"
)

// A draft is a graph that may still have calls.
type draft struct {
	*graph.Graph
	calls map[graph.ID]*Tensor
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
		return w.nodes[i].tensor.seq
	}
	slices.SortStableFunc(order, func(i, j int) int { return cmp.Compare(seq(i), seq(j)) })
	ids := make([]graph.ID, len(order))
	for id, i := range order {
		ids[i] = graph.ID(id)
	}

	g := &graph.Graph{Nodes: make([]graph.Node, len(order)), Faults: graph.Rename(w.faults, ids), Scalars: len(w.scalars) / 8}
	edges, calls := graph.Rename(w.edges, ids), map[graph.ID]*Tensor{}
	for i, entry := range w.nodes {
		n := graph.Node{Kind: entry.kind, DType: I64, Attr: []int{int(entry.slot)}}
		switch t := entry.tensor; {
		case t == nil:
		case entry.kind == graph.Input || entry.kind == graph.Scalar:
			n.DType, n.Shape = t.dtype, t.shape
		default:
			n = t.describe()
			n.In = edges[entry.first:][:len(t.in):len(t.in)]
		}
		if g.Nodes[ids[i]] = n; n.Kind == graph.Call {
			calls[ids[i]] = entry.tensor
		}
	}
	for _, o := range w.outputs {
		o.Node, o.Old = ids[o.Node], ids[o.Old]
		g.Outputs = append(g.Outputs, o)
	}
	if w.status != nil {
		g.Status = w.status.slot
	}
	return &draft{g, calls}
}

// finish returns the graph with each call replaced by its body.
func (d *draft) finish() *graph.Graph {
	g := *d.Graph
	g.Nodes = make([]graph.Node, 0, len(d.Nodes)+8*len(d.calls))
	ids := make([]graph.ID, len(d.Nodes))
	for old, n := range d.Nodes {
		n.In = graph.Rename(n.In, ids)
		ids[old] = splice(&g, n, d.calls[graph.ID(old)])
	}
	g.Faults = graph.Rename(g.Faults, ids)
	for i, o := range g.Outputs {
		g.Outputs[i].Node, g.Outputs[i].Old = ids[o.Node], ids[o.Old]
	}
	return &g
}

// splice appends n to g or, if n is the call t, what that stands for.
func splice(g *graph.Graph, n graph.Node, t *Tensor) graph.ID {
	if n.Kind != graph.Call {
		g.Nodes = append(g.Nodes, n)
		return graph.ID(len(g.Nodes) - 1)
	}
	ids := map[*Tensor]graph.ID{}
	in := make([]*Tensor, len(n.In))
	for i, id := range n.In {
		in[i] = t.dev.source(t.name, graph.Input, g.Nodes[id].DType, g.Nodes[id].Shape)
		ids[in[i]] = id
	}
	var add func(u *Tensor) graph.ID
	add = func(u *Tensor) graph.ID {
		id, done := ids[u]
		switch {
		case done:
		case u.role == roleCustom || u.role == roleConstant:
			id = add(u.in[0])
		case u.role != 0 || u.kind == graph.Scalar:
			panic("ops: the formula of " + t.name + " uses what is not among its inputs")
		default:
			n := u.describe()
			for _, x := range u.in {
				n.In = append(n.In, add(x))
			}
			id = splice(g, n, u)
		}
		ids[u] = id
		return id
	}
	return add(t.run(in, t.attr, t.order))
}
