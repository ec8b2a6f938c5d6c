package compile

import (
	"math"
	"slices"

	"github.com/weft-ml/weft/backend"
	"github.com/weft-ml/weft/internal/graph"
	"github.com/weft-ml/weft/internal/kernel/scalar"
)

// An expression is stored, rather than computed again by each user, beyond these amounts of work.
// Storing costs nothing if all the users then fuse with it.
const (
	maxWork          = 96 // for any
	maxRepeatedWork  = 31 // for one with several users
	maxBroadcastWork = 2  // for one that is broadcast
	maxUniformWork   = 8  // for one that is broadcast and the same everywhere
	maxPeeledWork    = 1  // for what is left to the users of one that is stored in a half type
)

// A lowering turns the nodes of a graph, in order, into expressions over their shapes, and adds a
// task for each that has to be in memory.
type lowering struct {
	*compilation
	exprs
	graph   *graph.Graph
	demands []demand

	values    []*expr               // by node; nil for an empty one
	results   map[graph.ID][]access // of the nodes that have several
	stored    map[*expr]storedExpr
	inputs    map[int]*array           // by slot
	scalars   map[backend.DType]*array // the same memory, as each type
	layouts   map[int]access           // by slot, of the inputs that are not row-major
	repeats   map[graph.ID]repeatUse
	tasks     []*task
	fallsBack bool // whether a heavy kernel is left to the fallback
}

func (c *compilation) newLowering(g *graph.Graph) *lowering {
	return &lowering{
		compilation: c, exprs: exprs{known: make(map[uint64]*expr, len(g.Nodes))}, graph: g, demands: c.demands(g),
		values: make([]*expr, len(g.Nodes)), results: map[graph.ID][]access{}, stored: map[*expr]storedExpr{},
		inputs: map[int]*array{}, scalars: map[backend.DType]*array{},
	}
}

func (c *compilation) lower(g *graph.Graph, layouts map[int]access) []*task {
	l := c.newLowering(g)
	var roots []graph.ID
	for _, o := range g.Outputs {
		roots = append(roots, o.Node)
	}
	needed, repeats := needs(g.Nodes, roots)
	l.layouts, l.repeats = layouts, repeats
	for id := range g.Nodes {
		if needed[id] {
			l.node(graph.ID(id))
		}
	}
	for _, o := range g.Outputs {
		l.output(o)
	}
	return l.forward(live(l.join()))
}

func (l *lowering) shape(id graph.ID) []int { return l.graph.Nodes[id].Shape }

// value returns a node's expression in the node's type, which a Scalar's may be wider than.
func (l *lowering) value(id graph.ID) *expr { return l.cast(l.values[id], l.graph.Nodes[id].DType) }

// memory returns a node as an access to memory, which its later users then share.
func (l *lowering) memory(id graph.ID) access {
	a := l.store(l.value(id), l.shape(id))
	l.values[id] = l.load(a)
	return a
}

func (l *lowering) node(id graph.ID) {
	n, d := l.graph.Nodes[id], l.demands[id]
	if graph.Size(n.Shape) == 0 {
		return
	}
	e := l.expression(id, n)
	if l.values[id] = e; e == nil || e.op == backend.Load || e.op == backend.Const {
		return
	}
	c := l.cost(n.Shape, e)
	// Unrounded sums take twice the memory, so what rounds them is stored, to become their epilogue.
	rounds := n.Op == backend.Cast && n.DType.Size() == 2 &&
		slices.ContainsFunc(l.accesses(e), func(a access) bool { return a.array != nil && a.array.unrounded })
	switch {
	case d.firm && !rounds:
		l.values[id] = l.load(l.storeAs(l.value(id), n.Shape, d.order))
	case d.memory && d.factor:
		order := l.order(e, n.Shape)
		dest := l.newMatrices(n.DType, n.Shape, order)
		l.loop(l.value(id), n.Shape, order, 0, dest)
		l.values[id] = l.load(dest)
	case d.memory, rounds, l.Literal:
		l.memory(id)
	case c.work > maxWork, d.uses > 1 && (c.work > maxRepeatedWork || 4*c.bytes > 5*n.DType.Size()):
		if l.values[id] = l.storeNarrow(e, n.Shape, maxPeeledWork); l.values[id] == nil {
			l.values[id] = e
			l.memory(id)
		}
	}
}

// storeNarrow returns e with the halves that it widens in memory, if all else that it does is at most so many
// multiplications by what is broadcast, and otherwise nil. Storing e itself would move twice the bytes.
func (l *lowering) storeNarrow(e *expr, shape []int, work int) *expr {
	switch {
	case e.op == backend.Cast && e.args[0].dtype.Size() == 2 && e.dtype.Size() > 2:
		return l.cast(l.load(l.store(e.args[0], shape)), e.dtype)
	case e.op != backend.Mul || work == 0:
		return nil
	}
	for i, factor := range e.inputs() {
		if c := l.cost(shape, factor); c.bytes > 0 || c.work > maxBroadcastWork {
			continue
		}
		if narrow := l.storeNarrow(e.args[1-i], shape, work-1); narrow != nil {
			args := [2]*expr{narrow, narrow}
			args[i] = factor
			return l.apply(e.op, e.dtype, args[:]...)
		}
	}
	return nil
}

func (l *lowering) expression(id graph.ID, n graph.Node) *expr {
	switch n.Kind {
	case graph.Input:
		a := newArray(n.DType, n.Shape)
		a.slot, l.inputs[n.Attr[0]] = n.Attr[0], a
		if layout, ok := l.layouts[a.slot]; ok {
			a.size, layout.array = layout.array.size, a
			return l.load(layout)
		}
		return l.load(dense(a, n.Shape, rowMajor(len(n.Shape))))
	case graph.Scalar:
		dtype := n.DType.Compute()
		if l.scalars[dtype] == nil {
			l.scalars[dtype] = &array{dtype: dtype, size: l.size(l.number(l.graph.Scalars * 8 / dtype.Size())), slot: scalars}
		}
		return l.load(access{array: l.scalars[dtype], offset: l.number(n.Attr[0] * 8 / dtype.Size())})
	case graph.Sized:
		return l.intern(expr{op: backend.Const, dtype: n.DType.Compute(), sized: term(n.Bits)})
	case graph.Const:
		return l.constant(n.DType, n.Bits)
	case graph.Iota:
		e := expr{op: backend.Coord, dtype: backend.I32, access: dense(nil, n.Shape, rowMajor(len(n.Shape)))}
		if l.exceeds(graph.Size(n.Shape), math.MaxInt32) {
			e.dtype = backend.I64
		}
		return l.cast(l.intern(e), n.DType)
	case graph.Map:
		return l.mapped(n)
	case graph.Reduce:
		if l.values[n.In[0]] == nil {
			return l.cast(l.constant(n.DType.Compute(), scalar.Identity(n.Op, n.DType.Compute())), n.DType)
		}
		return l.cast(l.reduce(n.Op, l.widen(l.value(n.In[0])), l.shape(n.In[0]), n.Shape), n.DType)
	case graph.Fence:
		e := l.value(n.In[0])
		a := l.storeAs(e, n.Shape, l.order(e, n.Shape))
		a.array.writers[0].alone = true
		return l.load(a)
	case graph.Concat:
		return l.concat(id, n)
	case graph.Gather:
		return l.gather(n)
	case graph.Field:
		return l.load(l.results[n.In[0]][n.Attr[0]])
	case graph.Reshape, graph.Expand, graph.Permute, graph.Slice, graph.Unfold:
		return l.view(id, n)
	default:
		return l.heavy(id, n)
	}
}

// room returns how many operands the inputs of an expression may have. The other half of a loop's
// are left for what it may fuse with.
func (l *lowering) room() int { return max(l.limits().operands/2, 3) }

func (l *lowering) mapped(n graph.Node) *expr {
	args := make([]*expr, len(n.In))
	for i, in := range n.In {
		args[i] = l.broadcast(in, n.Shape)
	}
	for i := 0; i < len(args) && l.cost(n.Shape, args...).operands > l.room(); i++ {
		if l.cost(n.Shape, args[i]).operands > 1 {
			l.memory(n.In[i])
			args[i] = l.broadcast(n.In[i], n.Shape)
		}
	}
	for i, in := range n.In {
		if n.Op == backend.Cast || n.Op == backend.Select || n.DType == backend.Bool {
			args[i] = l.cast(args[i], l.graph.Nodes[in].DType)
		}
		if n.Op != backend.Cast && n.Op != backend.Select {
			args[i] = l.widen(args[i])
		}
	}
	switch n.Op {
	case backend.Cast:
		return l.cast(args[0], n.DType)
	case backend.Select:
		return l.apply(n.Op, n.DType, args...)
	}
	return l.cast(l.apply(n.Op, n.DType.Compute(), args...), n.DType)
}

// broadcast returns a node's expression over a shape that it broadcasts to.
func (l *lowering) broadcast(id graph.ID, shape []int) *expr {
	from := l.shape(id)
	if e := l.values[id]; graph.Size(from) < graph.Size(shape) {
		if work := l.cost(from, e).work; work > maxUniformWork || work > maxBroadcastWork && !e.uniform {
			l.memory(id)
		}
	}
	return l.padded(l.values[id], len(shape)-len(from))
}

// padded returns e with more leading axes, along which it is the same.
func (l *lowering) padded(e *expr, axes int) *expr {
	if axes == 0 {
		return e
	}
	return l.rewrite(e, func(a access) access {
		a.strides = append(make([]int, axes), a.strides...)
		return a
	})
}

// reduce returns e, over shape and of a compute type, combined down to the shape kept.
func (l *lowering) reduce(op backend.Op, e *expr, shape, kept []int) *expr {
	if slices.Equal(shape, kept) {
		return e
	}
	order := l.order(e, shape)
	dest := dense(newArray(e.dtype, kept), kept, order)
	l.loop(e, shape, order, op, dest)
	return l.load(dest)
}

func (l *lowering) view(id graph.ID, n graph.Node) *expr {
	in := n.In[0]
	switch n.Kind {
	case graph.Expand:
		return l.broadcast(in, n.Shape)
	case graph.Reshape:
		return l.reshape(l.values[in], l.shape(in), n.Shape, orderBefore(n, l.shape(in), l.demands[id].order))
	case graph.Permute:
		return l.rewrite(l.values[in], func(a access) access {
			a.strides = pick(a.strides, n.Attr)
			return a
		})
	case graph.Slice:
		axis, start, step := n.Attr[0], n.Attr[1], n.Attr[2]
		return l.rewrite(l.values[in], func(a access) access {
			a.offset = l.plus(a.offset, l.times(term(start), a.strides[axis]))
			return a.restrided(n.Shape, func(i int) int {
				if i == axis {
					return step * a.strides[i]
				}
				return a.strides[i]
			})
		})
	default:
		axis, step, dilation := n.Attr[0], n.Attr[1], n.Attr[2]
		if l.values[in].op != backend.Const && l.smaller(graph.Size(l.shape(in)), graph.Size(n.Shape)) {
			l.memory(in)
		}
		return l.rewrite(l.values[in], func(a access) access {
			return a.restrided(n.Shape, func(i int) int {
				switch i {
				case axis:
					return step * a.strides[axis]
				case len(a.strides):
					return dilation * a.strides[axis]
				}
				return a.strides[i]
			})
		})
	}
}

// reshape returns e over another shape. If strides cannot express that, it goes by way of a copy: in
// the given order or that of e's inputs, as far as the reshape allows.
func (l *lowering) reshape(e *expr, from, to, order []int) *expr {
	fails := func(a access) bool {
		_, ok := a.reshaped(from, to)
		return !ok
	}
	if slices.ContainsFunc(l.accesses(e), fails) {
		if order == nil {
			order = l.order(e, from)
		}
		if fails(dense(nil, from, order)) {
			order = orderForReshape(order, from, to, l.accesses(e))
		}
		e = l.load(l.storeAs(e, from, order))
	}
	return l.rewrite(e, func(a access) access {
		a, _ = a.reshaped(from, to)
		return a
	})
}

// concat has each part stored straight into its place.
func (l *lowering) concat(id graph.ID, n graph.Node) *expr {
	axis, order := n.Attr[0], l.demands[id].order
	if order == nil {
		largest := slices.MaxFunc(n.In, func(a, b graph.ID) int { return l.volume(a) - l.volume(b) })
		order = rowMajor(len(n.Shape))
		if l.values[largest] != nil {
			order = l.order(l.values[largest], l.shape(largest))
		}
	}
	whole := dense(newArray(n.DType, n.Shape), n.Shape, order)
	var start term
	for _, in := range n.In {
		if shape := l.shape(in); l.values[in] != nil {
			dest := whole.restrided(shape, whole.stride)
			dest.offset = l.times(start, whole.strides[axis])
			l.loop(l.value(in), shape, order, 0, dest)
			start = l.plus(start, l.term(shape[axis]))
		}
	}
	return l.load(whole)
}

// volume ranks nodes by the bytes that their expressions read.
func (l *lowering) volume(id graph.ID) int {
	if l.values[id] == nil {
		return 0
	}
	return l.cost(l.shape(id), l.values[id]).bytes * graph.Size(l.shape(id))
}

func (l *lowering) gather(n graph.Node) *expr {
	if l.values[n.In[0]] == nil {
		return l.constant(n.DType, 0)
	}
	if l.cost(n.Shape, l.values[n.In[1]]).operands > l.room() {
		l.memory(n.In[1])
	}
	source := indexed(l.memory(n.In[0]), l.shape(n.In[0]), n.Attr[0])
	return l.intern(expr{op: backend.Gather, dtype: n.DType, args: [3]*expr{l.values[n.In[1]]}, access: source})
}

// indexed returns a, over shape, with the position on one axis left to an index.
func indexed(a access, shape []int, axis int) access {
	a = a.restrided(shape, a.stride)
	a.indexStride, a.extent, a.strides[axis] = a.strides[axis], shape[axis], 0
	return a
}

// output puts a node in its slot: by computing it there if it is the whole of a temporary.
func (l *lowering) output(o graph.Output) {
	if l.values[o.Node] == nil {
		return
	}
	e, shape := l.value(o.Node), l.shape(o.Node)
	a, order := e.array, rowMajor(len(shape))
	if e.op != backend.Load || a.slot != temporary || a.size != graph.Size(shape) || !e.isDense(shape, order) {
		a = l.storeAs(e, shape, order).array
	}
	a.slot, a.old = o.Slot, l.inputs[o.Slot]
}
