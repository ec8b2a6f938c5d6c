package compile

import (
	"math"
	"slices"

	"github.com/weft-ml/weft/backend"
	"github.com/weft-ml/weft/internal/graph"
	"github.com/weft-ml/weft/internal/kernel/scalar"
)

// guard spells out a graph's faults as ordinary nodes: the status becomes an output, and a guarded
// output becomes its old value unless the status is zero.
func guard(g *graph.Graph) *graph.Graph {
	if len(g.Faults) == 0 {
		return g
	}
	b := builder{nodes: make([]graph.Node, 0, len(g.Nodes)+len(g.Outputs)+len(g.Faults)+2)}
	ids := make([]graph.ID, len(g.Nodes))
	apply := func(op backend.Op, dtype backend.DType, shape []int, in ...graph.ID) graph.ID {
		return b.append(graph.Node{Kind: graph.Map, Op: op, DType: dtype, Shape: shape, In: in})
	}
	constant := func(dtype backend.DType, x int64) graph.ID {
		return b.append(graph.Node{Kind: graph.Const, DType: dtype, Bits: scalar.FromInt(dtype, x)})
	}

	// The checks come first, so that all else can depend on them.
	early, status := make([]bool, len(g.Nodes)), graph.ID(-1)
	check := func(faults []graph.ID) {
		for i, needed := range ancestors(g.Nodes, faults) {
			switch n := g.Nodes[i]; {
			case !needed || early[i]:
				continue
			case n.Kind != graph.Status:
				n.In = graph.Rename(n.In, ids)
				ids[i] = b.append(n)
			case status < 0:
				ids[i] = constant(backend.I64, 0)
			default:
				ids[i] = status
			}
			early[i] = true
		}
		for _, id := range faults {
			if status < 0 {
				status = ids[id]
			} else {
				status = apply(backend.Max, backend.I64, nil, status, ids[id])
			}
		}
	}
	own := len(g.Faults)
	if slices.ContainsFunc(g.Nodes, func(n graph.Node) bool { return n.Kind == graph.Status }) {
		own--
	}
	check(g.Faults[:own])
	check(g.Faults[own:])
	ok := apply(backend.Eq, backend.Bool, nil, status, constant(backend.I64, 0))

	// A scatter onto the old value is stopped through its indices, so it still touches only a part.
	partial := map[graph.ID]bool{}
	isPartial := func(o graph.Output) bool {
		n := g.Nodes[o.Node]
		return o.Guarded && n.Kind == graph.Scatter && n.In[0] == o.Old && !early[o.Node]
	}
	for _, o := range g.Outputs {
		if isPartial(o) {
			partial[o.Node] = true
		}
	}
	for i, n := range g.Nodes {
		if early[i] {
			continue
		}
		n.In = graph.Rename(n.In, ids)
		if partial[graph.ID(i)] {
			index := b.nodes[n.In[1]]
			n.In[1] = apply(backend.Select, index.DType, index.Shape, ok, n.In[1], constant(index.DType, math.MinInt32))
		}
		ids[i] = b.append(n)
	}

	outputs := []graph.Output{{Node: status, Slot: g.Status}}
	for _, o := range g.Outputs {
		id := ids[o.Node]
		if n := g.Nodes[o.Node]; o.Guarded && !isPartial(o) {
			id = apply(backend.Select, n.DType, n.Shape, ok, id, ids[o.Old])
		}
		outputs = append(outputs, graph.Output{Node: id, Slot: o.Slot})
	}
	return &graph.Graph{Nodes: b.nodes, Outputs: outputs, Scalars: g.Scalars}
}
