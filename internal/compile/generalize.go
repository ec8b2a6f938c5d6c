package compile

import (
	"encoding/binary"
	"math"
	"slices"
	"sync"

	"github.com/weft-ml/weft/backend"
	"github.com/weft-ml/weft/internal/graph"
	"github.com/weft-ml/weft/internal/kernel/nest"
	"github.com/weft-ml/weft/internal/kernel/spec"
)

// A symbolic size must leave room in an int for the steps of views and for padding. A graph whose sizes do not
// keeps its own, and so has a template to itself.
const (
	maxSpread   = 1 << 8
	maxSymbolic = math.MaxInt >> 16
)

// A general is a graph without its sizes. Graphs that differ only in those have the same key.
//
// Its shapes are symbolic, and so are the steps of a Slice or an Unfold and the turns of a Repeat. The start of a
// Slice, and the Bits of a Sized, are terms.
type general struct {
	*graph.Graph
	key       []byte
	arguments []int
	unknowns  []unknown
	literal   bool
}

func (g *general) sizes() *sizes { return newSizes(g.arguments, g.unknowns, g.literal) }

// A generalizer finds how the sizes of a graph depend on each other.
type generalizer struct {
	factors
	general
	shared   map[origin]factor
	terms    map[origin]term
	steps    []factor
	slab     []factor
	outlines []outline
}

// An origin describes a number that an operation brings in. Those of one origin are one unknown or argument, so
// that equal operations stay equal and are shared.
type origin struct {
	kind        graph.Kind
	place, from int
	value       int
}

// An outline is the factors of a node.
type outline struct {
	shape   []factor
	attr    []factor   // the steps of a view, or the turns of a Repeat
	results [][]factor // of a Kernel or a Repeat
	body    []outline
}

var generalizers = sync.Pool{New: func() any { return &generalizer{shared: map[origin]factor{}, terms: map[origin]term{}} }}

// generalize overwrites the nodes of g. With literal, it keeps its sizes.
func generalize(g *graph.Graph, literal bool) *general {
	z := generalizers.Get().(*generalizer)
	defer generalizers.Put(z)
	z.reset()
	clear(z.shared)
	clear(z.terms)
	z.general, z.steps, z.slab = general{Graph: g, key: make([]byte, 0, 12*len(g.Nodes))}, z.steps[:0], z.slab[:0]

	outlines := z.outline(g.Nodes, z.outlines[:0])
	z.outlines = outlines
	inputs := map[int]int{}
	for id, n := range g.Nodes {
		if n.Kind == graph.Input {
			inputs[n.Attr[0]] = id
		}
	}
	for _, o := range g.Outputs {
		if old, ok := inputs[o.Slot]; ok {
			z.joinShapes(outlines[old].shape, outlines[o.Node].shape)
		}
	}
	for _, step := range z.steps { // They get the least primes, so that strides keep their order.
		z.symbol(step)
	}
	if literal || !z.fits(g.Nodes, outlines) {
		z.arguments, z.unknowns, z.literal, z.key = nil, nil, true, append(z.key, 0)
	}
	z.rewrite(g.Nodes, outlines)
	for _, o := range g.Outputs {
		z.key = graph.AppendInts(append(z.key, 0), []int{int(o.Node), o.Slot})
	}
	z.key = binary.AppendUvarint(z.key, uint64(g.Scalars))
	result := z.general
	z.general = general{}
	return &result
}

func (z *generalizer) outline(nodes []graph.Node, all []outline) []outline {
	for id := range nodes {
		all = append(all, z.node(&nodes[id], nodes, all))
	}
	return all
}

// newShape returns room for the factors of a shape.
func (z *generalizer) newShape(rank int) []factor {
	if len(z.slab)+rank > cap(z.slab) {
		z.slab = make([]factor, 0, 2*cap(z.slab)+rank)
	}
	z.slab = z.slab[:len(z.slab)+rank]
	return slices.Clip(z.slab[len(z.slab)-rank:])
}

func (z *generalizer) freshShape(sizes []int) []factor {
	shape := z.newShape(len(sizes))
	for axis, size := range sizes {
		shape[axis] = z.fresh(size)
	}
	return shape
}

func (z *generalizer) brought(o origin) factor {
	x, ok := z.shared[o]
	if !ok {
		x = z.fresh(o.value)
		z.shared[o] = x
	}
	return x
}

func (z *generalizer) step(value int) factor {
	x := z.brought(origin{value: abs(value)})
	z.steps = append(z.steps, x)
	return x
}

// joinShapes joins the axes of two shapes from the last, as broadcasting does.
func (z *generalizer) joinShapes(a, b []factor) {
	for i := 1; i <= min(len(a), len(b)); i++ {
		if x, y := a[len(a)-i], b[len(b)-i]; x != y {
			z.join(x, y)
		}
	}
}

// joinBeside joins the axes of two shapes but one.
func (z *generalizer) joinBeside(axis int, a, b []factor) {
	z.joinShapes(a[:axis], b[:axis])
	z.joinShapes(a[axis+1:], b[axis+1:])
}

// node relates the sizes of n to those of its inputs.
func (z *generalizer) node(n *graph.Node, nodes []graph.Node, all []outline) (o outline) {
	in := func(i int) []factor { return all[n.In[i]].shape }
	if n.Kind == graph.Map { // Most nodes are, and have the shape of an input.
		if i := slices.IndexFunc(n.In, func(id graph.ID) bool { return slices.Equal(nodes[id].Shape, n.Shape) }); i >= 0 {
			o.shape = in(i)
		}
	}
	if o.shape == nil {
		o.shape = z.freshShape(n.Shape)
	}
	shape, rank := o.shape, len(n.Shape)
	// resized relates an axis to that of the input, and to those that are resized alike.
	resized := func(axis int, from factor) {
		if z.value(from) != n.Shape[axis] {
			from = z.brought(origin{n.Kind, axis, z.value(from), n.Shape[axis]})
		}
		z.join(shape[axis], from)
	}
	switch n.Kind {
	case graph.Map, graph.Reduce, graph.Expand, graph.Fence:
		for i := range n.In {
			z.joinShapes(shape, in(i))
		}
	case graph.Collective:
		z.joinShapes(shape, in(0))
	case graph.Reshape:
		if graph.Size(n.Shape) > 0 {
			z.joinProducts(in(0), shape)
		}
	case graph.Permute:
		for axis, from := range n.Attr {
			z.join(shape[axis], in(0)[from])
		}
	case graph.Slice:
		axis := n.Attr[0]
		z.joinBeside(axis, shape, in(0))
		resized(axis, in(0)[axis])
		o.attr = []factor{z.step(n.Attr[2])}
	case graph.Unfold:
		axis := n.Attr[0]
		z.joinBeside(axis, shape[:rank-1], in(0))
		resized(axis, in(0)[axis])
		z.join(shape[rank-1], z.brought(origin{value: n.Shape[rank-1]})) // It is a step too, of windows that lie end to end.
		o.attr = []factor{z.step(n.Attr[1]), z.step(n.Attr[2])}
	case graph.Concat:
		for i := range n.In {
			z.joinBeside(n.Attr[0], shape, in(i))
		}
		resized(n.Attr[0], in(0)[n.Attr[0]])
	case graph.Gather:
		z.joinBeside(n.Attr[0], shape, in(0))
		z.joinShapes(shape, in(1))
	case graph.Scatter:
		z.joinShapes(shape, in(0))
		z.joinBeside(n.Attr[0], shape, in(1))
		z.joinShapes(in(1), in(2))
	case graph.MatMul:
		a, b := in(0), in(1)
		z.joinShapes(shape[:rank-1], a[:len(a)-1])
		z.joinShapes(shape[:rank-2], b[:len(b)-2])
		z.join(shape[rank-1], b[len(b)-1])
		z.join(a[len(a)-1], b[len(b)-2])
	case graph.Conv:
		attr := graph.UnpackConv(n.Attr)
		arrays := slices.Insert([][]factor{in(0), in(1)}, int(attr.Result), shape)
		x, w, y := arrays[backend.ConvX], arrays[backend.ConvW], arrays[backend.ConvY]
		z.join(x[0], y[0])
		z.join(w[0], y[1])
		z.join(w[1], x[1])
		for axis := 2; axis < 4; axis++ {
			z.join(w[axis], z.brought(origin{value: z.value(w[axis])}))
			z.join(y[axis], x[axis])
			z.join(y[axis], z.brought(origin{n.Kind, axis, z.value(x[axis]), z.value(y[axis])}))
		}
	case graph.Kernel:
		for i, result := range resultShapes(n, nodes) {
			factors := z.newShape(len(result))
			for axis, size := range result {
				factors[axis] = z.brought(origin{n.Kind, axis, n.Attr[0]<<8 + i, size})
			}
			o.results = append(o.results, factors)
		}
		z.joinShapes(shape, o.results[0])
	case graph.Field:
		z.joinShapes(shape, all[n.In[0]].results[n.Attr[0]])
	case graph.Repeat:
		z.repeat(n, &o, in)
	}
	return o
}

// resultShapes returns those of a Kernel node.
func resultShapes(n *graph.Node, nodes []graph.Node) (shapes [][]int) {
	if n.Attr[0] == graph.Host {
		for attr := range slices.Chunk(n.Attr[1:], 2) {
			shapes = append(shapes, attr[1:])
		}
		return shapes
	}
	inputs := make([]spec.Array, len(n.In))
	for i, id := range n.In {
		x := nodes[id]
		inputs[i] = spec.Array{Operand: backend.Operand{DType: x.DType, Strides: nest.RowMajor(x.Shape)}, Shape: x.Shape}
	}
	for _, a := range spec.Arrays(spec.Build(n.Attr, n.Bits, inputs))[len(inputs):] {
		shapes = append(shapes, a.Shape)
	}
	return shapes
}

func (z *generalizer) repeat(n *graph.Node, o *outline, in func(int) []factor) {
	b, turns := n.Body, z.fresh(n.Attr[0])
	o.attr, o.body = []factor{turns}, z.outline(b.Nodes, nil)
	for i := range n.In {
		if z.joinShapes(in(i), o.body[i].shape); i >= len(b.Next) && i < len(b.Next)+b.Sequences {
			z.join(in(i)[0], turns)
		}
	}
	for i, next := range b.Next {
		z.joinShapes(in(i), o.body[next].shape)
		o.results = append(o.results, in(i))
	}
	for _, id := range b.Values {
		o.results = append(o.results, append([]factor{turns}, o.body[id].shape...))
	}
}

// argument adds one, and returns its term.
func (z *generalizer) argument(value int) term {
	z.arguments = append(z.arguments, value)
	return term(len(z.arguments))
}

// symbol returns the symbolic size of x, or over maxSymbolic if that is too great.
func (z *generalizer) symbol(x factor) int {
	info := &z.all[z.find(x)]
	switch {
	case z.literal:
		return info.value
	case info.symbol != 0 || info.value == 0:
	case info.inner != 0:
		info.symbol = product(z.symbol(info.outer), z.symbol(info.inner))
	default:
		if info.symbol = 2; len(z.unknowns) > 0 {
			info.symbol = nextPrime(z.unknowns[len(z.unknowns)-1].prime)
		}
		z.unknowns = append(z.unknowns, unknown{info.symbol, z.argument(info.value)})
	}
	return info.symbol
}

// product multiplies symbolic sizes, and stops just over maxSymbolic.
func product(a, b int) int {
	if float64(a)*float64(b) > maxSymbolic {
		return maxSymbolic + 1
	}
	return a * b
}

func (z *generalizer) volume(shape []factor) int {
	n := 1
	for _, x := range shape {
		n = product(n, max(z.symbol(x), 1))
	}
	return n
}

// fits gives all factors their symbols, and reports whether no stride or volume can overflow.
func (z *generalizer) fits(nodes []graph.Node, outlines []outline) bool {
	spread := make([]int, len(nodes)) // the most that views multiply a stride by
	for id := range nodes {
		n, o := &nodes[id], &outlines[id]
		points := z.volume(o.shape)
		if spread[id] = 1; n.Kind == graph.Map || isView(*n) {
			for _, in := range n.In {
				spread[id] = max(spread[id], spread[in])
			}
			spread[id] = product(spread[id], z.volume(o.attr))
		}
		if n.Kind == graph.MatMul {
			a := outlines[n.In[0]].shape
			points = product(points, z.volume(a[len(a)-1:]))
		}
		for _, result := range o.results {
			points = max(points, z.volume(result))
		}
		if points > maxSymbolic || spread[id] > maxSpread || n.Body != nil && !z.fits(n.Body.Nodes, o.body) {
			return false
		}
	}
	return true
}

// rewrite makes the sizes of nodes symbolic, and adds the nodes to the key.
func (z *generalizer) rewrite(nodes []graph.Node, outlines []outline) {
	var slab []int
	symbols := func(shape []factor) []int {
		if len(slab)+len(shape) > cap(slab) {
			slab = make([]int, 0, len(nodes)+len(shape))
		}
		for _, x := range shape {
			slab = append(slab, z.symbol(x))
		}
		return slices.Clip(slab[len(slab)-len(shape):])
	}
	for id := range nodes {
		n, o := &nodes[id], &outlines[id]
		switch n.Kind {
		case graph.Sized:
			n.Bits = uint64(z.term(origin{n.Kind, int(n.DType), 0, int(n.Bits)}))
		case graph.Slice:
			axis, start, step := n.Attr[0], n.Attr[1], n.Attr[2]
			if start != 0 {
				start = int(z.term(origin{n.Kind, axis, n.Shape[axis], start}))
			}
			n.Attr = []int{axis, start, step / abs(step) * z.symbol(o.attr[0])}
		case graph.Unfold:
			n.Attr = append([]int{n.Attr[0]}, symbols(o.attr)...)
		case graph.Kernel:
			if n.Attr = slices.Clone(n.Attr); n.Attr[0] == graph.Host {
				for i, result := range o.results {
					n.Attr[2+2*i] = z.symbol(result[0])
				}
			}
			for _, result := range o.results {
				n.Results = append(n.Results, symbols(result))
				z.key = graph.AppendInts(append(z.key, 0), n.Results[len(n.Results)-1])
			}
		case graph.Repeat:
			n.Attr = symbols(o.attr)
			z.rewriteBody(n.Body, o.body)
		}
		n.Shape = symbols(o.shape)
		z.key = n.AppendKey(z.key)
	}
}

func (z *generalizer) rewriteBody(b *graph.Body, outlines []outline) {
	outer, direction := z.key, 1
	if z.key = nil; b.Reverse {
		direction = -1
	}
	z.key = graph.AppendInts(graph.AppendInts(graph.AppendInts(z.key, []int{len(b.Nodes), b.Sequences, direction}), b.Next), b.Values)
	z.rewrite(b.Nodes, outlines)
	b.Key, z.key = string(z.key), outer
}

// term returns the argument for a number that is no size.
func (z *generalizer) term(o origin) term {
	t, ok := z.terms[o]
	if !ok {
		t = z.argument(o.value)
		z.terms[o] = t
	}
	return t
}
