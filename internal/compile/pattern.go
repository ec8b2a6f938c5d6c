package compile

import (
	"encoding/binary"
	"slices"

	"github.com/weft-ml/weft/internal/graph"
)

// Expanding and generalising a model's graph takes longer than a GPU takes for much of its step, and at a new length
// comes to what it did at the last. A pattern finds that out from the graph as it was built, with each call's body read once.
//
// The template that it leads to is right for the graph, but generalising might have led to another. So patterns are
// only for backends whose results may depend on what ran before.

// A pattern is a graph in which each number that generalising makes an argument is replaced by its place among the distinct ones.
type pattern struct {
	key     []byte
	numbers []int
	places  map[int]int
	bodies  map[*graph.Body]int
}

func newPattern(g *graph.Graph) *pattern {
	p := &pattern{key: make([]byte, 0, 32*len(g.Nodes)), numbers: []int{0, 1}, places: map[int]int{0: 0, 1: 1}, bodies: map[*graph.Body]int{}}
	p.addNodes(g.Nodes)
	for _, o := range g.Outputs {
		if p.key = graph.AppendInts(p.key, []int{int(o.Node), o.Slot}); o.Guarded {
			p.key = graph.AppendInts(p.key, []graph.ID{o.Old})
		}
	}
	p.key = graph.AppendInts(graph.AppendInts(p.key, []int{g.Status, g.Scalars, len(g.Outputs)}), g.Faults)
	return p
}

func (p *pattern) addNumbers(numbers ...int) {
	p.key = append(p.key, byte(len(numbers)))
	for _, n := range numbers {
		place, known := p.places[n]
		if !known {
			place = len(p.numbers)
			p.places[n], p.numbers = place, append(p.numbers, n)
		}
		p.key = binary.AppendUvarint(p.key, uint64(place))
	}
}

func (p *pattern) addNodes(nodes []graph.Node) {
	p.key = binary.AppendUvarint(p.key, uint64(len(nodes)))
	for i := range nodes {
		n := &nodes[i]
		if p.key = graph.AppendInts(append(p.key, byte(n.Kind), byte(n.Op), byte(n.DType)), n.In); n.Kind == graph.Map {
			continue // The rest follows from its inputs.
		}
		attr, bits := n.Attr, n.Bits
		switch p.addNumbers(n.Shape...); n.Kind {
		case graph.Sized:
			p.addNumbers(int(bits))
			bits = 0
		case graph.Slice:
			p.addNumbers(attr[1], abs(attr[2]))
			attr = []int{attr[0], attr[2]}
		case graph.Unfold:
			p.addNumbers(attr[1:]...)
		case graph.Kernel:
			for _, shape := range resultShapes(n, nodes) {
				p.addNumbers(shape...)
			}
		case graph.Repeat:
			p.addNumbers(attr...)
			fallthrough
		case graph.Call:
			p.addBody(n.Body)
			continue
		}
		p.key = binary.AppendUvarint(graph.AppendInts(p.key, attr), bits)
	}
}

func (p *pattern) addBody(b *graph.Body) {
	place, known := p.bodies[b]
	if !known {
		place = len(p.bodies)
		p.bodies[b] = place
	}
	if p.key = binary.AppendUvarint(p.key, uint64(place)); !known {
		p.key = appendBody(p.key, b)
		p.addNodes(b.Nodes)
	}
}

// A recipe gives the arguments of a family of templates from the numbers of a pattern.
type recipe struct {
	family    string // its key
	arguments int
	unknowns  []unknown
	sizes     []source // of each symbolic size
	terms     []source // of each argument that is no size
}

// A source is a place among the numbers of a pattern, and the symbolic size or the term that stands for what is there.
type source struct{ place, symbol int }

// newRecipe returns the recipe for graphs like g, whose pattern was p, or nil.
func newRecipe(p *pattern, g *general) *recipe {
	r := &recipe{arguments: len(g.arguments), unknowns: g.unknowns}
	sources := func(values map[int]int) (all []source) {
		for symbol, value := range values {
			all = append(all, source{p.places[value], symbol})
		}
		return all
	}
	if r.sizes, r.terms = sources(g.sizeValues), sources(g.termValues); g.literal || !slices.Equal(r.apply(p), g.arguments) {
		return nil
	}
	return r
}

// apply returns the arguments for which each symbolic size and term is what p has in its place, or nil if it finds none.
func (r *recipe) apply(p *pattern) []int {
	arguments := make([]int, r.arguments)
	for _, t := range r.terms {
		arguments[t.symbol-1] = p.numbers[t.place]
	}
	for open := r.sizes; len(open) > 0; {
		var later []source
		for _, s := range open {
			symbol, value := r.divide(s.symbol, p.numbers[s.place], arguments)
			switch i := slices.IndexFunc(r.unknowns, func(u unknown) bool { return u.prime == symbol }); {
			case symbol == 1 && value == 1:
			case symbol == 1 || value < 2:
				return nil
			case i >= 0:
				arguments[r.unknowns[i].term-1] = value
			default:
				later = append(later, s)
			}
		}
		if len(later) == len(open) {
			return nil
		}
		open = later
	}
	return arguments
}

// divide takes the unknowns that have been found out of a symbolic size and its value, which is 0 if they do not divide it.
func (r *recipe) divide(symbol, value int, arguments []int) (int, int) {
	for _, u := range r.unknowns {
		for factor := arguments[u.term-1]; factor != 0 && symbol%u.prime == 0; symbol, value = symbol/u.prime, value/factor {
			if value%factor != 0 {
				return 1, 0
			}
		}
	}
	return symbol, value
}
