package export

import (
	"cmp"
	"slices"

	"github.com/weft-ml/weft/internal/graph"
	"github.com/weft-ml/weft/internal/lazy"
)

// align returns one of the traces, with a sample from each in all its nodes. Package ops leaves out a view that changes nothing,
// so it is the one that has the most nodes, and the others may lack some of its views.
// A trace among the optional ones counts only if it has the same operations.
func align(traces, optional []*flat) *flat {
	general := slices.MaxFunc(traces, func(a, b *flat) int { return cmp.Compare(a.count, b.count) })
	for i, t := range slices.Concat(traces, optional) {
		if t == general {
			continue
		}
		a, samples := alignment{twins: map[*node]*node{}}, len(general.inputs[0].samples)
		for i, n := range general.inputs {
			a.match(n, t.inputs[i])
		}
		for i, n := range general.outputs {
			a.match(n, t.outputs[i])
		}
		if a.differs != nil && i < len(traces) {
			fail("the function does other things for the sizes %v than for %v, at %s; a loop over an axis that varies must be an ops.Scan, "+
				"and Greatest leaves out sizes that will not occur", general.sizes, t.sizes, a.differs.name)
		} else if a.differs != nil {
			for n := range a.twins {
				n.samples = n.samples[:samples]
			}
		}
	}
	return general
}

type alignment struct {
	twins   map[*node]*node
	differs *node // the first that has no twin
}

// match gives g and all behind it the samples of t.
func (a *alignment) match(g, t *node) {
	if a.differs != nil {
		return
	}
	if twin, done := a.twins[g]; done {
		if twin != t && !sameVar(twin, t) {
			a.differs = g
		}
		return
	}
	a.twins[g] = t
	own, s := g.samples[0], t.samples[0]
	if g.dtype != t.dtype || len(own.shape) != len(s.shape) {
		a.differs = g
		return
	}
	alike := g.kind == t.kind && g.code == t.code && len(g.in) == len(t.in) && len(own.attr) == len(s.attr) && (own.data == nil) == (s.data == nil)
	switch {
	case alike && (g.kind != graph.Slice || own.attr[0] == s.attr[0]):
		g.samples = append(g.samples, s)
		for i, p := range g.parameters {
			a.match(p, t.parameters[i])
		}
		for i, in := range g.in {
			a.match(in, t.in[i])
		}
	case g.kind == graph.Slice:
		g.samples = append(g.samples, sample{shape: s.shape, attr: []int{own.attr[0], 0, 1}})
		a.match(g.in[0], t)
	case g.kind == graph.Reshape || g.kind == graph.Expand:
		g.samples = append(g.samples, sample{shape: s.shape})
		a.match(g.in[0], t)
	default:
		a.differs = g
	}
}

func sameVar(a, b *node) bool {
	x, y := a.samples[0].data, b.samples[0].data
	return x != nil && y != nil && lazy.Of(x).Var() != nil && lazy.Of(x).Var() == lazy.Of(y).Var()
}

// A series is one number in each trace.
type series []int

func (n *node) series(of func(sample) int) series {
	s := make(series, len(n.samples))
	for i, x := range n.samples {
		s[i] = of(x)
	}
	return s
}

func (n *node) rank() int { return len(n.samples[0].shape) }

func (n *node) size(axis int) series { return n.series(func(s sample) int { return s.shape[axis] }) }

func (n *node) shape() (shape []series) {
	for axis := range n.rank() {
		shape = append(shape, n.size(axis))
	}
	return shape
}

// attr returns the attributes of a node that takes the same ones in each trace.
func (n *node) attr() []int {
	for _, s := range n.samples {
		if !slices.Equal(s.attr, n.samples[0].attr) {
			unsupported(n.name + " with settings that depend on an axis that varies")
		}
	}
	return n.samples[0].attr
}

func (s series) constant() bool { return slices.Min(s) == slices.Max(s) }

func (s series) is(x int) bool { return s.constant() && s[0] == x }

func (s series) each(f func(i, x int) int) series {
	t := make(series, len(s))
	for i, x := range s {
		t[i] = f(i, x)
	}
	return t
}
