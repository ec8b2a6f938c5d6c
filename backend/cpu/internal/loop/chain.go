package loop

import (
	"slices"

	"github.com/weft-ml/weft/backend"
	"github.com/weft-ml/weft/backend/cpu/internal/jit"
)

// A chain is elementwise nodes that package jit has made one routine of. Its node has a value for each of that's operands.
type chain struct {
	*jit.Routine
	written []bool
}

// longestChain is the most nodes in one. It bounds the time to find it, and the operands.
const longestChain = 64

// A node has up to four values, and each may also be prefetched.
const mostChainOperands = 8 * longestChain

// covering returns the shape of values that have an element for each of the tile's.
func (l *lowering) covering() shape {
	if l.Axes[l.row].Size == 1 {
		return perCol
	}
	return full
}

// formula returns that of a node which can be in a chain: one over the whole tile, or over a value for each of its rows.
func (l *lowering) formula(n *node) (jit.Formula, bool) {
	op := n.op
	if n.copies() {
		op = backend.Cast
	}
	strided := func(v *value) bool { return uint(n.layout(v).Col) > 1 }
	if op == 0 || n.shape != l.covering() && n.shape != perRow || slices.ContainsFunc(n.values, strided) || n.layout(n.values[0]).Col != 1 {
		return nil, false
	}
	return l.Formula(op, n.values[0].Type, n.values[1].Type)
}

// conflict reports whether two nodes must keep their order.
func (l *lowering) conflict(a, b *node) bool {
	touches := func(written *value, n *node) bool {
		return slices.ContainsFunc(n.values, func(v *value) bool {
			return v == written || written.operand() >= 0 && (v.operand() == written.operand() || l.mayAlias(written.operand(), v))
		})
	}
	return touches(a.values[0], b) || touches(b.values[0], a)
}

// chainFrom replaces the elementwise nodes of the section, from the given one on, by chains. To make those long, it moves
// other nodes before or after them.
func (l *lowering) chainFrom(first int, eachStep bool) {
	if l.Chains == nil {
		return
	}
	nodes, lastUse := l.section[first:], map[*value]int{}
	var links, after []int
	var groups [][]int
	flush := func() {
		groups = append(groups, links)
		for _, i := range after {
			groups = append(groups, []int{i})
		}
		links, after = nil, nil
	}
	for i := range nodes {
		follows := func(others []int) bool {
			return slices.ContainsFunc(others, func(j int) bool { return l.conflict(&nodes[i], &nodes[j]) })
		}
		_, elementwise := l.formula(&nodes[i])
		if elementwise && len(links) > 0 && nodes[i].shape != nodes[links[0]].shape {
			if nodes[i].shape == perRow { // It does not break a chain over the whole tile.
				elementwise = false
			} else {
				flush()
			}
		}
		if elementwise && follows(after) || max(len(links), len(after)) == longestChain {
			flush()
		}
		switch {
		case elementwise:
			links = append(links, i)
		case follows(links) || follows(after):
			after = append(after, i)
		default:
			groups = append(groups, []int{i})
		}
	}
	flush()

	var ordered section
	for _, i := range slices.Concat(groups...) {
		for _, v := range nodes[i].values {
			lastUse[v] = len(ordered)
		}
		ordered = append(ordered, nodes[i])
	}
	l.section = l.section[:first:first]
	at := 0
	for _, group := range groups {
		l.appendChain(ordered, at, at+len(group), lastUse, l.nextAxis(eachStep))
		at += len(group)
	}
}

// appendChain appends some of the nodes as one chain or, if registers are too few for that, as several.
func (l *lowering) appendChain(nodes section, first, end int, lastUse map[*value]int, next int) {
	if end-first < 2 {
		l.section = append(l.section, nodes[first:end]...)
		return
	}
	var c jit.Chain
	n, known := node{shape: nodes[first].shape, chain: new(chain)}, map[*value]jit.Value{}
	operand := func(v *value, written bool) jit.Operand {
		n.values, n.chain.written = append(n.values, v), append(n.chain.written, written)
		return jit.Operand{Size: v.Type.Size(), Adjacent: n.layout(v).Col == 1, Moves: n.layout(v).Row != 0}
	}
	fetched := make([]bool, len(l.Args))
	fetch := func(v *value) { // its part in the next tile
		if i := v.operand(); i >= 0 && next >= 0 && !l.anywhere && v.Col == 1 && l.distant[i] && !fetched[i] && l.Args[i].Strides[next] != 0 {
			ahead := *v
			ahead.offset, fetched[i] = v.offset+l.Args[i].Strides[next]*l.side(next)*v.Type.Size(), true
			c.Prefetch(operand(&ahead, false))
		}
	}
	for _, link := range nodes[first:end] {
		var args []jit.Value
		for _, v := range link.values[1:] {
			if _, ok := known[v]; !ok {
				fetch(v)
				known[v] = c.Load(operand(v, false))
			}
			args = append(args, known[v])
		}
		formula, _ := l.formula(&link)
		result := link.values[0]
		if known[result] = c.Apply(formula, args...); result.placed || lastUse[result] >= end {
			fetch(result)
			c.Store(operand(result, true), known[result])
		}
	}
	if n.chain.Routine = l.Chains.Compile(&c); n.chain.Routine != nil {
		l.section = append(l.section, n)
		return
	}
	l.appendChain(nodes, first, (first+end)/2, lastUse, next)
	l.appendChain(nodes, (first+end)/2, end, lastUse, next)
}

// A chainCall is a chain's routine, with the places and strides of its operands.
type chainCall struct {
	*jit.Routine
	places  []place
	strides []int
}

func (a *assembler) chainCall(n node) call {
	c, dense := &chainCall{Routine: n.chain.Routine}, n.shape == full
	for _, v := range n.values {
		c.places, c.strides = append(c.places, v.place), append(c.strides, n.layout(v).Row*v.Type.Size())
		dense = dense && v.Row == v.Col*a.cols
	}
	if dense {
		return call{chain: c, shape: flat}
	}
	return call{chain: c, shape: n.shape}
}

func (f *frame) runChain(c *chainCall, rows, n int) {
	for i, p := range c.places {
		f.addresses[i] = uintptr(f.pointers[p.pointer]) + uintptr(p.offset)
	}
	c.Run(&f.addresses[0], &c.strides[0], rows, n)
}
