package compile

import (
	"math"
	"slices"

	"github.com/weft-ml/weft/backend"
	"github.com/weft-ml/weft/internal/graph"
	"github.com/weft-ml/weft/internal/kernel/scalar"
)

// simplify returns a graph with the same outputs and no dead nodes.
func simplify(g *graph.Graph, literal bool) *graph.Graph {
	if literal {
		return g
	}
	g = rebuild(g, (*builder).fold)
	uses := countUses(g)
	var once []bool // by the IDs of the new graph
	return rebuild(g, func(b *builder, old graph.ID, n graph.Node) graph.ID {
		if n.Op == backend.Cast && n.DType.Size() < b.nodes[n.In[0]].DType.Size() && b.isJoined(n.In[0], once) {
			n = b.narrowed(n.In[0], n.DType, once)
		}
		id := b.append(b.contract(n, once))
		once = append(append(once, make([]bool, int(id)-len(once))...), uses[old] == 1)
		return id
	})
}

// A builder makes a graph from another, node by node.
type builder struct {
	nodes []graph.Node
	known map[string]graph.ID
	key   []byte
}

func (b *builder) append(n graph.Node) graph.ID {
	b.nodes = append(b.nodes, n)
	return graph.ID(len(b.nodes) - 1)
}

// share returns the node that equals n, which it appends if there is none.
func (b *builder) share(n graph.Node) graph.ID {
	b.key = n.AppendKey(b.key[:0])
	id, ok := b.known[string(b.key)]
	if !ok || n.Kind == graph.Fence {
		id = b.append(n)
		b.known[string(b.key)] = id
	}
	return id
}

// rebuild passes each node of g, with its inputs renamed, to add, and drops what ends up unused.
func rebuild(g *graph.Graph, add func(b *builder, old graph.ID, n graph.Node) graph.ID) *graph.Graph {
	b := &builder{nodes: make([]graph.Node, 0, len(g.Nodes)), known: map[string]graph.ID{}}
	ids := make([]graph.ID, len(g.Nodes))
	for i, n := range g.Nodes {
		n.In = graph.Rename(n.In, ids)
		ids[i] = add(b, graph.ID(i), n)
	}
	outputs := slices.Clone(g.Outputs)
	for i := range outputs {
		outputs[i].Node = ids[outputs[i].Node]
	}
	return prune(&graph.Graph{Nodes: b.nodes, Outputs: outputs, Scalars: g.Scalars})
}

// prune drops, in place, the nodes that no output needs.
func prune(g *graph.Graph) *graph.Graph {
	roots := make([]graph.ID, len(g.Outputs))
	for i, o := range g.Outputs {
		roots[i] = o.Node
	}
	ids, kept := make([]graph.ID, len(g.Nodes)), g.Nodes[:0]
	for i, live := range ancestors(g.Nodes, roots) {
		if live {
			n := g.Nodes[i]
			n.In = graph.Rename(n.In, ids)
			ids[i], kept = graph.ID(len(kept)), append(kept, n)
		}
	}
	g.Nodes = kept
	for i := range g.Outputs {
		g.Outputs[i].Node = ids[g.Outputs[i].Node]
	}
	return g
}

// ancestors marks the roots and all that they are computed from.
func ancestors(nodes []graph.Node, roots []graph.ID) []bool {
	marked := make([]bool, len(nodes))
	for _, id := range roots {
		marked[id] = true
	}
	for i, n := range slices.Backward(nodes) {
		for _, id := range n.In {
			marked[id] = marked[id] || marked[i]
		}
	}
	return marked
}

func countUses(g *graph.Graph) []int {
	uses := make([]int, len(g.Nodes))
	for _, n := range g.Nodes {
		for _, id := range n.In {
			uses[id]++
		}
	}
	for _, o := range g.Outputs {
		uses[o.Node]++
	}
	return uses
}

// fold adds n, or something simpler with exactly the same value.
func (b *builder) fold(_ graph.ID, n graph.Node) graph.ID {
	switch n.Kind {
	case graph.Reshape, graph.Expand, graph.Permute, graph.Slice, graph.Unfold:
		x := b.nodes[n.In[0]]
		if x.Kind == graph.Const {
			return b.constant(n, x.Bits)
		}
		if n.Kind == graph.Reshape && x.Kind == graph.Reshape {
			n.In = x.In
		}
		if (n.Kind == graph.Reshape || n.Kind == graph.Expand) && slices.Equal(n.Shape, b.nodes[n.In[0]].Shape) {
			return n.In[0]
		}
		if n.Kind == graph.Permute && x.Kind == graph.Permute && undoes(n.Attr, x.Attr) {
			return x.In[0]
		}
	case graph.Iota:
		if graph.Size(n.Shape) == 1 {
			return b.constant(n, 0)
		}
	case graph.Map:
		if id, ok := b.foldMap(n); ok {
			return id
		}
	}
	return b.share(n)
}

func undoes(outer, inner []int) bool {
	for i, axis := range outer {
		if inner[axis] != i {
			return false
		}
	}
	return true
}

// constant adds a Const like n.
func (b *builder) constant(n graph.Node, bits uint64) graph.ID {
	return b.share(graph.Node{Kind: graph.Const, DType: n.DType, Shape: n.Shape, Bits: bits})
}

func (b *builder) foldMap(n graph.Node) (graph.ID, bool) {
	// result is the answer that n equals the given node, broadcast.
	result := func(id graph.ID) (graph.ID, bool) {
		return b.fold(0, graph.Node{Kind: graph.Expand, DType: n.DType, Shape: n.Shape, In: []graph.ID{id}}), true
	}
	var bits [3]uint64
	numbers := [3]float64{math.NaN(), math.NaN(), math.NaN()} // NaN unless constant
	constants := 0
	for i, id := range n.In {
		if x := b.nodes[id]; x.Kind == graph.Const {
			bits[i], numbers[i] = x.Bits, scalar.ToFloat(x.DType, x.Bits)
			constants++
		}
	}
	x := b.nodes[n.In[0]]
	switch {
	case constants == len(n.In) && (n.Op == backend.Cast || x.DType == x.DType.Compute()):
		return b.constant(n, scalar.Apply(n.Op, n.DType, x.DType, bits[0], bits[1], bits[2])), true
	case n.Op == backend.Mul && numbers[0] == 1:
		return result(n.In[1])
	case (n.Op == backend.Mul || n.Op == backend.Div) && numbers[1] == 1,
		n.Op == backend.Add && n.DType.IsInt() && numbers[1] == 0:
		return result(n.In[0])
	case n.Op == backend.Div && n.DType.IsFloat() && isSmallPowerOfTwo(numbers[1]):
		n.Op, n.In = backend.Mul, []graph.ID{n.In[0], b.constant(b.nodes[n.In[1]], scalar.FromFloat(n.DType, 1/numbers[1]))}
		return b.share(n), true
	case n.Op == backend.Select && x.Kind == graph.Const:
		return result(n.In[2-bits[0]])
	case n.Op == backend.Neg && x.Op == backend.Neg:
		return result(x.In[0])
	case n.Op == backend.Cast && x.Op == backend.Cast && b.nodes[x.In[0]].DType == n.DType && n.DType.Compute() == x.DType:
		return result(x.In[0]) // Widened and narrowed again.
	}
	return 0, false
}

// isSmallPowerOfTwo reports whether 1/x is exact in every float type.
func isSmallPowerOfTwo(x float64) bool {
	fraction, exponent := math.Frexp(math.Abs(x))
	return fraction == 0.5 && -13 <= exponent && exponent <= 15
}

// contract merges into an addition an operand that nothing else uses. Doing this on the graph, not
// in each kernel, keeps a value the same wherever it is recomputed.
func (b *builder) contract(n graph.Node, once []bool) graph.Node {
	if n.Kind != graph.Map || n.Op != backend.Add || n.DType != backend.F32 && n.DType != backend.F64 {
		return n
	}
	for i, id := range n.In {
		x, other := b.nodes[id], n.In[1-i]
		if !once[id] || !slices.Equal(x.Shape, n.Shape) {
			continue
		}
		if x.Kind == graph.Map && x.Op == backend.Mul {
			n.Op, n.In = backend.FMA, []graph.ID{x.In[0], x.In[1], other}
			return n
		}
		// A tied embedding's gradient is scattered straight onto that of its other use.
		if x.Kind == graph.Scatter && x.Op == backend.Add && slices.Equal(b.nodes[other].Shape, n.Shape) {
			if base := b.nodes[x.In[0]]; base.Kind == graph.Const && base.Bits == 0 {
				x.In = []graph.ID{other, x.In[1], x.In[2]}
				return x
			}
		}
	}
	return n
}

// isJoined reports whether a node is a Concat, or the same elements in another shape, and has one user all the way.
func (b *builder) isJoined(id graph.ID, once []bool) bool {
	n := b.nodes[id]
	return once[id] && (n.Kind == graph.Concat || (n.Kind == graph.Reshape || n.Kind == graph.Permute) && b.isJoined(n.In[0], once))
}

// narrowed returns the cast of a node. The parts of a Concat are cast before they are joined, which spares storing them wide.
func (b *builder) narrowed(id graph.ID, dtype backend.DType, once []bool) graph.Node {
	n := b.nodes[id]
	if !b.isJoined(id, once) {
		return graph.Node{Kind: graph.Map, Op: backend.Cast, DType: dtype, Shape: n.Shape, In: []graph.ID{id}}
	}
	n.DType, n.In = dtype, slices.Clone(n.In)
	for i, in := range n.In {
		n.In[i] = b.append(b.narrowed(in, dtype, once))
	}
	return n
}
