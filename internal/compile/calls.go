package compile

import (
	"slices"

	"github.com/weft-ml/weft/internal/graph"
)

// An expansion is a list of nodes without calls, as it is made.
type expansion struct {
	nodes []graph.Node
	ids   []graph.ID // a stack: for each list that is being added, the new IDs of its nodes so far
	edges []graph.ID // room for the inputs of nodes
}

// expand returns g with each call replaced by its body, in nodes that lie in room and may be changed.
func expand(g *graph.Graph, room []graph.Node) *graph.Graph {
	x := expansion{nodes: slices.Grow(room, len(g.Nodes))}
	x.add(g.Nodes)
	expanded := &graph.Graph{Nodes: x.nodes, Faults: graph.Rename(g.Faults, x.ids), Status: g.Status, Scalars: g.Scalars}
	for _, o := range g.Outputs {
		o.Node, o.Old = x.ids[o.Node], x.ids[o.Old]
		expanded.Outputs = append(expanded.Outputs, o)
	}
	return expanded
}

// add appends a list of nodes, but for those at its start that already have the given IDs. It pushes the IDs of all.
func (x *expansion) add(nodes []graph.Node, given ...graph.ID) {
	base := len(x.ids)
	x.ids = append(x.ids, given...)
	for _, n := range nodes[len(given):] {
		if len(x.edges)+len(n.In) > cap(x.edges) {
			x.edges = make([]graph.ID, 0, 2*len(x.nodes)+len(n.In))
		}
		for _, id := range n.In {
			x.edges = append(x.edges, x.ids[base+int(id)])
		}
		n.In = slices.Clip(x.edges[len(x.edges)-len(n.In):])
		if n.Kind == graph.Call {
			top := len(x.ids)
			x.add(n.Body.Nodes, n.In...)
			x.ids = append(x.ids[:top], x.ids[top+int(n.Body.Values[0])])
			continue
		}
		if n.Body != nil {
			n.Body = expandBody(*n.Body)
		}
		x.ids, x.nodes = append(x.ids, graph.ID(len(x.nodes))), append(x.nodes, n)
	}
}

func expandBody(b graph.Body) *graph.Body {
	var x expansion
	x.add(b.Nodes)
	b.Nodes, b.Next, b.Values = x.nodes, graph.Rename(b.Next, x.ids), graph.Rename(b.Values, x.ids)
	return &b
}
