package ops

import (
	"cmp"
	"slices"

	"github.com/weft-ml/weft/internal/lazy"
)

// The gradient of a Scan is a Scan the other way, whose body is the gradient of the first one's. It carries the
// gradients of the carries, and reads what it needs of the forward pass as sequences. So it has a gradient too.

// A scanSeed is the gradient of one result of a Repeat. The gradient of the Repeat itself is a
// tensor whose note is a list of them.
type scanSeed struct {
	field int
	g     *Tensor
}

// seedScan is the rule of a result of a Repeat.
func seedScan(c chain) *Tensor {
	return c.g.dev.source(lazy.Op{Name: "Scan", Role: lazy.Formal, DType: F32, Note: []scanSeed{{c.y.attr()[0], c.g}}})
}

// joinSeeds adds g to sum, which may be nil. Both are gradients of a Repeat.
func joinSeeds(sum, g *Tensor) *Tensor {
	if sum != nil {
		g.node().Note = append(sum.node().Note.([]scanSeed), g.node().Note.([]scanSeed)...)
	}
	return g
}

// scanGradient is the rule of a Repeat.
func scanGradient(c chain) *Tensor {
	return c.once(func() []*Tensor { return newLoop(c.y, c.in).pullback(c.g.node().Note.([]scanSeed), c.wanted) })
}

// pullback returns the gradients of the loop's inputs, or at least of those that are wanted.
func (l *loop) pullback(seeds []scanSeed, wanted func(int) bool) []*Tensor {
	d, carries, trace := l.repeat.dev, len(l.Next), l.trace(wanted)
	t := d.newTracer(l.since, l.length, !l.Reverse)
	t.forward = l

	// Seed the body with the gradients of its outputs, and of its next carries.
	sums, finals, reached := make([]gradient, len(l.Values)), make([]*Tensor, carries), make([]bool, len(l.Values))
	for i := carries + l.Sequences; i < l.Parameters; i++ {
		sums[i].repeated = true
	}
	for _, s := range seeds {
		if at := s.field - carries; at < 0 {
			finals[s.field], reached[s.field] = accumulate(finals[s.field], s.g), true
		} else {
			sums[at].receive(t.element(s.g), l.Values[at].Node)
			reached[at] = true
		}
	}
	live := l.carriesBehind(trace, reached)
	for _, i := range live {
		sums[l.Next[i]].receive(t.carry(cmp.Or(finals[i], ZerosLike(l.in[i]))), l.Values[l.Next[i]].Node)
	}
	d.propagate(trace, sums)

	var next, outputs []*Tensor
	carried := slices.Clone(live) // the input whose gradient each carry ends as
	for _, i := range live {
		next = append(next, cmp.Or(sums[i].total(), ZerosLike(l.in[i])))
	}
	factored := make([][]stepGradient, l.Parameters)
	for i := carries; i < l.Parameters; i++ {
		if !wanted(i) {
			continue
		}
		invariant := sums[i].repeated
		if invariant {
			factored[i], sums[i].steps = sums[i].steps, nil
		}
		for _, s := range factored[i] {
			outputs = append(outputs, s.a, cmp.Or(s.b, s.a))
		}
		switch g := sums[i].total(); {
		case g == nil:
		case invariant:
			next, carried = append(next, t.carry(ZerosLike(g).wide()).Add(g.wide())), append(carried, i)
		default:
			outputs = append(outputs, g)
		}
	}
	grads := make([]*Tensor, l.Parameters)
	if len(next)+len(outputs) == 0 {
		return grads
	}

	back := t.finish(next, outputs)
	for carry, i := range carried {
		grads[i] = back.last(carry)
	}
	for i := carries; i < carries+l.Sequences; i++ {
		if g := sums[i].sum; g != nil && wanted(i) {
			grads[i] = back.stacked(g.node())
		}
	}
	for i, steps := range factored {
		for _, s := range steps {
			if s.a = back.stacked(s.a.node()); s.b != nil {
				s.b = back.stacked(s.b.node())
			}
			g := s.multiply()
			if grads[i] != nil {
				grads[i], g = grads[i].wide(), g.wide()
			}
			grads[i] = accumulate(grads[i], g)
		}
	}
	return grads
}

// trace returns the links of the body, which end at its parameters.
func (l *loop) trace(wanted func(int) bool) *lazy.Trace {
	trace := &lazy.Trace{Links: make([]lazy.Link, len(l.Values))}
	for i, grad := range l.rules {
		var opaque any
		if grad != nil {
			opaque = grad
		}
		link := l.Link(i, opaque)
		if i < l.Parameters {
			link.Needed = i < len(l.Next) || wanted(i)
		} else {
			link.Needed = slices.ContainsFunc(link.From, func(from int32) bool { return from >= 0 && trace.Links[from].Needed })
			trace.Order = append(trace.Order, int32(i))
		}
		trace.Links[i] = link
	}
	slices.Reverse(trace.Order)
	return trace
}

// carriesBehind returns the carries that a gradient reaches, in any step, from the values that are marked. The
// others get none, where one of zeros could meet an infinite derivative.
func (l *loop) carriesBehind(trace *lazy.Trace, reached []bool) (live []int) {
	for grew := true; grew; {
		for _, at := range trace.Order {
			for _, from := range trace.Links[at].From {
				if from >= 0 && reached[at] {
					reached[from] = true
				}
			}
		}
		grew = false
		for i, next := range l.Next {
			if reached[i] && !slices.Contains(live, i) {
				live, reached[next], grew = append(live, i), true, true
			}
		}
	}
	return live
}
