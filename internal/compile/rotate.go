package compile

import (
	"slices"

	"github.com/weft-ml/weft/backend"
	"github.com/weft-ml/weft/internal/graph"
)

// The backward pass of a recurrent layer ends each turn with a matmul, and starts the next with elementwise work on its result.
// A rotation moves the matmul to the next turn, where that work becomes its epilogue, and carries what it reads instead:
//
//	for t { g = cell(h, t); h = g·w }
//	for t { h = first turn ? h : g·w; g = cell(h, t) }; h = g·w
type rotation struct {
	*graph.Body
	carry   int
	varies  []bool     // by node: whether it may differ between turns
	moved   []bool     // the matmul, and what is computed from it up to the next carry
	carried []graph.ID // the others that vary and that those read
}

// rotate returns g with one carry of each of its loops rotated, if there is one that can be.
func (c *compilation) rotate(g *graph.Graph) *graph.Graph {
	if c.Literal || !slices.ContainsFunc(g.Nodes, func(n graph.Node) bool { return n.Kind == graph.Repeat }) {
		return g
	}
	var roots []graph.ID
	for _, o := range g.Outputs {
		roots = append(roots, o.Node)
	}
	_, uses := needs(g.Nodes, roots)
	rotations := map[graph.ID]*rotation{} // by the IDs of the new graph
	return rebuild(g, func(b *builder, old graph.ID, n graph.Node) graph.ID {
		if use, ok := uses[old]; ok && n.Attr[0] != 1 {
			if r := findRotation(folded(n.Body), len(n.In), use.fields); r != nil {
				id := b.append(r.repeat(b, n, c.firstTurn(b, n)))
				rotations[id] = r
				return id
			}
		}
		if n.Kind == graph.Field && rotations[n.In[0]] != nil {
			return rotations[n.In[0]].field(b, n)
		}
		return b.append(n)
	})
}

// folded returns a body in which equal values are one node, so that what is both carried and stacked is stored once.
func folded(body *graph.Body) *graph.Body {
	b, ids := &builder{known: map[string]graph.ID{}}, make([]graph.ID, len(body.Nodes))
	for id, n := range body.Nodes {
		n.In = graph.Rename(n.In, ids)
		ids[id] = b.fold(0, n)
	}
	result := *body
	result.Nodes, result.Next, result.Values = b.nodes, graph.Rename(body.Next, ids), graph.Rename(body.Values, ids)
	return &result
}

// findRotation returns nil unless a carry is used only elementwise, and is made from a matmul that nothing else needs.
func findRotation(b *graph.Body, parameters int, fields []int) *rotation {
	use, varies := repeatUse{fields, bodyNeeds(b, fields)}, make([]bool, len(b.Nodes))
	for id, n := range b.Nodes {
		varies[id] = id < len(b.Next)+b.Sequences || id >= parameters && slices.ContainsFunc(n.In, func(in graph.ID) bool { return varies[in] })
	}
	for id, n := range b.Nodes {
		if n.Kind == graph.MatMul && use.body[id] && varies[n.In[0]] && !varies[n.In[1]] {
			if r := (&rotation{Body: b, varies: varies}); r.move(graph.ID(id), use) {
				return r
			}
		}
	}
	return nil
}

// move fills r in for a matmul, and reports whether it can be rotated.
func (r *rotation) move(matmul graph.ID, use repeatUse) bool {
	r.moved = make([]bool, len(r.Nodes))
	isMoved := func(id graph.ID) bool { return r.moved[id] }
	for id, n := range r.Nodes {
		if r.moved[id] = graph.ID(id) == matmul || use.body[id] && slices.ContainsFunc(n.In, isMoved); !r.moved[id] {
			continue
		}
		if graph.ID(id) != matmul && n.Kind != graph.Map {
			return false
		}
		for _, in := range n.In {
			if r.varies[in] && !r.moved[in] && !slices.Contains(r.carried, in) {
				r.carried = append(r.carried, in)
			}
		}
	}
	if r.carry = slices.IndexFunc(r.Next, isMoved); r.carry < 0 || !use.body[r.carry] || slices.ContainsFunc(r.Next[r.carry+1:], isMoved) {
		return false
	}
	for id, n := range r.Nodes {
		if use.body[id] && slices.Contains(n.In, graph.ID(r.carry)) && (n.Kind != graph.Map || !slices.Equal(n.Shape, r.Nodes[matmul].Shape)) {
			return false
		}
	}
	return !slices.ContainsFunc(use.fields, func(field int) bool { return field >= len(r.Next) && r.moved[r.Values[field-len(r.Next)]] })
}

// firstTurn adds a sequence that is true in the first turn of a Repeat.
func (c *compilation) firstTurn(b *builder, repeat graph.Node) graph.ID {
	turns, first := repeat.Attr[:1], graph.Node{Kind: graph.Const, DType: backend.I64}
	if repeat.Body.Reverse {
		first.Kind, first.Bits = graph.Sized, uint64(c.plus(c.term(turns[0]), c.number(-1)))
	}
	in := []graph.ID{b.append(graph.Node{Kind: graph.Iota, DType: backend.I64, Shape: turns}), b.append(first)}
	return b.append(graph.Node{Kind: graph.Map, Op: backend.Eq, DType: backend.Bool, Shape: turns, In: in})
}

// repeat returns the rotated Repeat. Its inputs are the old ones, with the new carries after the carries, the sequence that
// tells the first turn after the sequences, and the first value of the rotated carry last. Nothing uses that carry itself.
func (r *rotation) repeat(outer *builder, n graph.Node, isFirst graph.ID) graph.Node {
	var inner builder
	var in []graph.ID
	parameter := func(like graph.Node, from graph.ID) graph.ID {
		in = append(in, from)
		return inner.append(graph.Node{Kind: graph.Input, DType: like.DType, Shape: like.Shape, Attr: []int{len(in) - 1}})
	}
	ids, earlier := map[graph.ID]graph.ID{}, map[graph.ID]graph.ID{} // the nodes of this turn, and of the one before
	parameters := func(from, to int) {
		for i := from; i < to; i++ {
			ids[graph.ID(i)] = parameter(r.Nodes[i], n.In[i])
		}
	}
	carries, invariants := len(r.Next), len(r.Next)+r.Sequences
	parameters(0, carries)
	for _, id := range r.carried {
		earlier[id] = parameter(r.Nodes[id], outer.append(graph.Node{Kind: graph.Const, DType: r.Nodes[id].DType, Shape: r.Nodes[id].Shape}))
	}
	parameters(carries, invariants)
	first := parameter(graph.Node{DType: backend.Bool}, isFirst)
	parameters(invariants, len(n.In))
	for i := invariants; i < len(n.In); i++ {
		earlier[graph.ID(i)] = ids[graph.ID(i)]
	}
	value := r.Nodes[r.carry]
	value.In = []graph.ID{first, parameter(value, n.In[r.carry]), r.copy(&inner, earlier, r.Next[r.carry])}
	value.Kind, value.Op, value.Attr = graph.Map, backend.Select, nil
	ids[graph.ID(r.carry)] = inner.append(value)

	for id := range r.Nodes {
		r.copy(&inner, ids, graph.ID(id))
	}
	body := &graph.Body{Nodes: inner.nodes, Sequences: r.Sequences + 1, Reverse: r.Reverse, Key: r.Key + " rotated"}
	for _, id := range slices.Concat(r.Next, r.carried) {
		body.Next = append(body.Next, ids[id])
	}
	for _, id := range r.Values {
		body.Values = append(body.Values, ids[id])
	}
	n.In, n.Body = in, body
	return n
}

// field adds a result of the Repeat as it was.
func (r *rotation) field(b *builder, n graph.Node) graph.ID {
	carries := len(r.Next)
	if field := n.Attr[0]; field >= carries {
		n.Attr = []int{field + len(r.carried)}
	}
	if n.Attr[0] != r.carry {
		return b.append(n)
	}
	ids := map[graph.ID]graph.ID{}
	for i, id := range r.carried {
		ids[id] = b.append(graph.Node{Kind: graph.Field, DType: r.Nodes[id].DType, Shape: r.Nodes[id].Shape, In: n.In, Attr: []int{carries + i}})
	}
	first, in := carries+r.Sequences, b.nodes[n.In[0]].In
	for i, invariant := range in[first+len(r.carried)+1 : len(in)-1] {
		ids[graph.ID(first+i)] = invariant
	}
	return r.copy(b, ids, r.Next[r.carry])
}

// copy adds a node of the body, and those that it needs, unless ids has them.
func (r *rotation) copy(b *builder, ids map[graph.ID]graph.ID, id graph.ID) graph.ID {
	if _, done := ids[id]; !done {
		n := r.Nodes[id]
		n.In = slices.Clone(n.In)
		for i, in := range n.In {
			n.In[i] = r.copy(b, ids, in)
		}
		ids[id] = b.append(n)
	}
	return ids[id]
}
