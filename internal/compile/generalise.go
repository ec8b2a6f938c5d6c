package compile

import (
	"encoding/binary"
	"math"
	"slices"

	"github.com/weft-ml/weft/internal/graph"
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

	sizeValues, termValues map[int]int // of the symbolic sizes over 1, and of the terms, that the nodes have
}

func (g *general) sizes() *sizes { return newSizes(g.arguments, g.unknowns, g.literal) }

// A generaliser finds how the sizes of a graph depend on each other.
type generaliser struct {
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

// maxRetained bounds the nodes of a graph whose buffers are kept for the next.
const maxRetained = 1 << 16

// generalise overwrites the nodes of g. With literal, it keeps its sizes.
func (c *Compiler) generalise(g *graph.Graph, literal bool) *general {
	z := c.generaliser.Swap(nil)
	if z == nil {
		z = &generaliser{shared: map[origin]factor{}, terms: map[origin]term{}}
	}
	if len(g.Nodes) <= maxRetained {
		defer c.generaliser.Store(z)
	}
	z.reset()
	clear(z.shared)
	clear(z.terms)
	z.general, z.steps, z.slab = general{Graph: g, key: make([]byte, 0, 12*len(g.Nodes))}, z.steps[:0], z.slab[:0]
	z.sizeValues, z.termValues = map[int]int{}, map[int]int{}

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

// argument adds one, and returns its term.
func (z *generaliser) argument(value int) term {
	z.arguments = append(z.arguments, value)
	return term(len(z.arguments))
}

// symbol returns the symbolic size of x, or over maxSymbolic if that is too great.
func (z *generaliser) symbol(x factor) int {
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

// shown is symbol for a size that a node has.
func (z *generaliser) shown(x factor) int {
	symbol := z.symbol(x)
	if info := &z.all[z.find(x)]; !info.shown && symbol > 1 {
		info.shown, z.sizeValues[symbol] = true, info.value
	}
	return symbol
}

// product multiplies symbolic sizes, and stops just over maxSymbolic.
func product(a, b int) int {
	if float64(a)*float64(b) > maxSymbolic {
		return maxSymbolic + 1
	}
	return a * b
}

func (z *generaliser) volume(shape []factor) int {
	n := 1
	for _, x := range shape {
		n = product(n, max(z.symbol(x), 1))
	}
	return n
}

// fits gives all factors their symbols, and reports whether no stride or volume can overflow.
func (z *generaliser) fits(nodes []graph.Node, outlines []outline) bool {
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
func (z *generaliser) rewrite(nodes []graph.Node, outlines []outline) {
	var slab []int
	symbols := func(shape []factor) []int {
		if len(slab)+len(shape) > cap(slab) {
			slab = make([]int, 0, len(nodes)+len(shape))
		}
		for _, x := range shape {
			slab = append(slab, z.shown(x))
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
			n.Attr = []int{axis, start, step / abs(step) * z.shown(o.attr[0])}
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

func (z *generaliser) rewriteBody(b *graph.Body, outlines []outline) {
	outer := z.key
	z.key = appendBody(nil, b)
	z.rewrite(b.Nodes, outlines)
	b.Key, z.key = string(z.key), outer
}

// appendBody encodes all of a body but its nodes.
func appendBody(key []byte, b *graph.Body) []byte {
	direction := 1
	if b.Reverse {
		direction = -1
	}
	return graph.AppendInts(graph.AppendInts(graph.AppendInts(key, []int{len(b.Nodes), b.Sequences, direction}), b.Next), b.Values)
}

// term returns the argument for a number that is no size.
func (z *generaliser) term(o origin) term {
	t, ok := z.terms[o]
	if !ok {
		t = z.argument(o.value)
		z.terms[o], z.termValues[int(t)] = t, o.value
	}
	return t
}
