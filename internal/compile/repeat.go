package compile

import (
	"slices"

	"github.com/weft-ml/weft/backend"
	"github.com/weft-ml/weft/internal/graph"
)

// A repeat is a Repeat node, compiled. To the graph around it, it is one heavy kernel. Its body is a graph of its
// own, whose slots are windows onto that kernel's operands, and move along them from turn to turn:
//
//	a sequence, or a stacked result   one row for each turn, each at a multiple of backend.Align
//	a carry                           overwritten in place, as a Var is
//	a carry that is stacked too       one row more than the turns; a turn reads one row and writes the next
//	an invariant                      read where it lies
type repeat struct {
	turns    int // symbolic
	reverse  bool
	follower *repeat // a later one that can run beside it, some turns behind

	steps []*step
	slots []port
}

// Operands makes a repeat a kernel, though no backend sees it.
func (*repeat) Operands() []backend.Operand { return nil }

// A port is where a slot of a body lies: in which operand of the repeat, at which byte in the first turn, and
// how many bytes further in each after it.
type port struct {
	operand     int
	start, move term
}

// A repeatUse is what a graph needs of a Repeat.
type repeatUse struct {
	fields []int
	body   []bool // by node of the body, and so by input of the Repeat
}

// needs is ancestors, but for the inputs of a Repeat that lead to none of its results that are needed.
func needs(nodes []graph.Node, roots []graph.ID) (needed []bool, repeats map[graph.ID]repeatUse) {
	needed, repeats = make([]bool, len(nodes)), map[graph.ID]repeatUse{}
	for _, id := range roots {
		needed[id] = true
	}
	for id, n := range slices.Backward(nodes) {
		if !needed[id] {
			continue
		}
		var use repeatUse
		switch {
		case n.Kind == graph.Field && nodes[n.In[0]].Kind == graph.Repeat:
			repeats[n.In[0]] = repeatUse{fields: append(repeats[n.In[0]].fields, n.Attr[0])}
		case n.Kind == graph.Repeat:
			use = repeats[graph.ID(id)]
			use.body = bodyNeeds(n.Body, use.fields)
			repeats[graph.ID(id)] = use
		}
		for i, in := range n.In {
			needed[in] = needed[in] || use.body == nil || use.body[i]
		}
	}
	return needed, repeats
}

// bodyNeeds marks the nodes of a body that the given results are computed from, in any turn.
func bodyNeeds(b *graph.Body, fields []int) []bool {
	var roots []graph.ID
	for _, field := range fields {
		if field < len(b.Next) {
			roots = append(roots, graph.ID(field))
		} else {
			roots = append(roots, b.Values[field-len(b.Next)])
		}
	}
	for {
		needed, _ := needs(b.Nodes, roots)
		count := len(roots)
		for carry, next := range b.Next {
			if needed[carry] && !needed[next] {
				roots = append(roots, next)
			}
		}
		if len(roots) == count {
			return needed
		}
	}
}

// A repeating is a Repeat that is being lowered.
type repeating struct {
	*lowering
	node    graph.Node
	kernel  *repeat
	task    *task
	body    graph.Graph
	stacked map[graph.ID]access // the results, by node of the body
}

// repeat lowers a Repeat, and returns its results.
func (l *lowering) repeat(n graph.Node, use repeatUse) []access {
	b := n.Body
	r := &repeating{
		lowering: l, node: n, kernel: &repeat{turns: n.Attr[0], reverse: b.Reverse, slots: make([]port, len(n.In))},
		body: graph.Graph{Nodes: slices.Clone(b.Nodes), Scalars: l.graph.Scalars}, stacked: map[graph.ID]access{},
	}
	r.task = &task{kernel: r.kernel}
	results, carries := make([]access, len(b.Next)+len(b.Values)), len(b.Next)
	stacks := func(id graph.ID) bool {
		return slices.ContainsFunc(use.fields, func(field int) bool { return field >= carries && b.Values[field-carries] == id })
	}
	var invariants []int
	for i, in := range n.In {
		switch source := l.graph.Nodes[in]; {
		case !use.body[i] || l.values[in] == nil:
		case i < carries:
			results[i] = r.carry(i, stacks(graph.ID(i)) || stacks(b.Next[i]))
		case source.Kind == graph.Const, source.Kind == graph.Scalar, source.Kind == graph.Sized, source.Kind == graph.Iota && i >= carries+b.Sequences:
			source.Shape = b.Nodes[i].Shape
			r.body.Nodes[i] = source
		case i < carries+b.Sequences:
			r.sequence(i)
		default:
			invariants = append(invariants, i)
		}
	}
	for _, field := range use.fields {
		if field >= carries {
			results[field] = r.stack(b.Values[field-carries])
		}
	}
	if len(r.task.writes) == 0 { // All results are empty.
		return results
	}
	body := simplify(&r.body, l.Literal)
	r.kernel.steps = l.steps(body, r.invariants(body, invariants))
	l.add(r.task)
	return results
}

// operand adds an array to those of the repeat.
func (r *repeating) operand(a access, read, written bool) int {
	t := r.task
	if read {
		t.reads = append(t.reads, a)
	}
	if written {
		t.writes = append(t.writes, a)
	}
	t.args = append(t.args, a.array)
	return len(t.args) - 1
}

// newRows returns a new array with the given number of rows, each like a node of the body.
func (r *repeating) newRows(id graph.ID, count int) (rows access, pitch int) {
	n := r.body.Nodes[id]
	pitch = r.roundedUp(graph.Size(n.Shape), backend.Align/n.DType.Size())
	rows = dense(newArray(n.DType, []int{count, pitch}), n.Shape, rowMajor(len(n.Shape)))
	rows.strides = slices.Insert(rows.strides, 0, pitch*min(r.kernel.turns-1, 1))
	return rows, pitch
}

// along returns the port that gives each turn its row of an operand.
func (r *repeating) along(operand int, rows access) port {
	dtype := rows.array.dtype
	p := port{operand, r.inBytes(rows.offset, dtype), r.inBytes(r.term(rows.stride(0)), dtype)}
	if r.node.Body.Reverse {
		back := r.times(p.move, -1)
		p.start, p.move = r.plus(r.plus(p.start, r.times(p.move, r.kernel.turns)), back), back
	}
	return p
}

// output has each turn write a node of the body to a new slot.
func (r *repeating) output(id graph.ID, p port) {
	r.body.Outputs = append(r.body.Outputs, graph.Output{Node: id, Slot: len(r.kernel.slots)})
	r.kernel.slots = append(r.kernel.slots, p)
}

// carry starts carry i, and returns its value after the last turn.
func (r *repeating) carry(i int, stacked bool) access {
	first, shape, next := r.value(r.node.In[i]), r.shape(r.node.In[i]), r.node.Body.Next[i]
	order := rowMajor(len(shape))
	if !stacked {
		a := r.storeAs(first, shape, order)
		r.kernel.slots[i] = port{operand: r.operand(a, true, true)}
		r.body.Outputs = append(r.body.Outputs, graph.Output{Node: next, Slot: i})
		return a
	}
	before, pitch := r.newRows(graph.ID(i), r.size(r.plus(r.term(r.kernel.turns), r.number(1))))
	after, start := before, access{array: before.array, strides: before.strides[1:]}
	end := start
	if r.node.Body.Reverse {
		before.offset, start.offset = r.term(pitch), r.term(r.kernel.turns*pitch)
	} else {
		after.offset, end.offset = r.term(pitch), r.term(r.kernel.turns*pitch)
	}
	r.loop(first, shape, order, 0, start)
	operand := r.operand(before, true, true)
	r.kernel.slots[i] = r.along(operand, before)
	r.output(next, r.along(operand, after))
	r.stacked[graph.ID(i)], r.stacked[next] = before, after
	return end
}

// sequence gives each turn its row of input i, by way of a copy unless the rows are dense and aligned. So the
// kernels of a body do not depend on the number of turns.
func (r *repeating) sequence(i int) {
	e, shape := r.value(r.node.In[i]), r.shape(r.node.In[i])
	rows, order := e.access, rowMajor(len(shape))
	want := dense(nil, shape, order)
	want.offset, want.strides[0] = rows.offset, rows.stride(0)
	isAligned := func(elements term) bool { return r.isMultiple(elements, backend.Align/e.dtype.Size()) }
	if e.op != backend.Load || !rows.same(want) || !isAligned(rows.offset) || !isAligned(r.term(rows.stride(0))) {
		rows, _ = r.newRows(graph.ID(i), r.kernel.turns)
		r.loop(e, shape, order, 0, rows)
	}
	r.kernel.slots[i] = r.along(r.operand(rows, true, false), rows)
}

// stack returns the values that a node of the body has in all turns.
func (r *repeating) stack(id graph.ID) access {
	rows, done := r.stacked[id]
	if !done && graph.Size(r.body.Nodes[id].Shape) > 0 {
		rows, _ = r.newRows(id, r.kernel.turns)
		r.output(id, r.along(r.operand(rows, false, true), rows))
		r.stacked[id] = rows
	}
	return rows
}

// A matmul of up to this many rows is dot products, which read a weight well as it lies.
const maxDotRows = 4

// invariants puts the given inputs in memory, and returns their layouts. The right factor of a matmul is
// laid out by rows once, where a backend would otherwise transpose it in every turn.
func (r *repeating) invariants(body *graph.Graph, inputs []int) map[int]access {
	orders := map[int][]int{}
	for _, n := range body.Nodes {
		if n.Kind != graph.MatMul || len(n.Shape) != 2 || r.kernel.turns == 1 || !r.exceeds(n.Shape[0], maxDotRows) {
			continue
		}
		factor, order := body.Nodes[n.In[1]], rowMajor(2)
		if factor.Kind == graph.Permute {
			factor, order = body.Nodes[factor.In[0]], factor.Attr
		}
		if factor.Kind == graph.Input {
			orders[factor.Attr[0]] = order
		}
	}
	layouts := map[int]access{}
	for _, i := range inputs {
		if in := r.node.In[i]; orders[i] != nil {
			layouts[i] = r.storeIn(r.value(in), r.shape(in), orders[i])
		} else {
			layouts[i] = r.memory(in)
		}
		r.kernel.slots[i] = port{operand: r.operand(layouts[i], true, false)}
	}
	return layouts
}
