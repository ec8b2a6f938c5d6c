package ops

import (
	"cmp"
	"slices"

	"github.com/weft-ml/weft/internal/graph"
	"github.com/weft-ml/weft/internal/lazy"
)

// A rule is the gradient of an operation: it returns that of input c.i, or nil for none. It may
// return it in the shape of the result, to be summed over the axes along which the input was
// broadcast, and in the compute type, to be rounded after that. Rules are written with ordinary operations, so they have gradients too.
type rule func(c chain) *Tensor

// A chain is one link of the chain rule.
type chain struct {
	g, y *Tensor   // the gradient of the result, and the result
	in   []*Tensor // the inputs
	i    int       // the input whose gradient is wanted

	all *[]*Tensor // see once

	wanted func(i int) bool // whether the rule will be asked for an input
}

// x returns the input whose gradient is wanted.
func (c chain) x() *Tensor { return c.in[c.i] }

// term returns t, a part of the gradient's formula, in the compute type if the gradient is a sum over a
// broadcast, so that only that sum is rounded.
func (c chain) term(t *Tensor) *Tensor {
	if c.x().Numel() == c.y.Numel() {
		return t
	}
	return t.wide()
}

// once serves a rule that finds all its gradients together, by calling f for the first input only.
func (c chain) once(f func() []*Tensor) *Tensor {
	if *c.all == nil {
		*c.all = f()
	}
	return (*c.all)[c.i]
}

// withRule returns t, with its gradient going by grad to inputs, from which t was computed, instead
// of back through t's own operations.
func (t *Tensor) withRule(op string, grad rule, inputs ...*Tensor) *Tensor {
	return t.as(op, lazy.Custom, grad, inputs...)
}

// A gradient gathers what a tensor gets from its users.
type gradient struct {
	sum   *Tensor        // so far, apart from
	parts []piece        // those that are padded parts of it,
	steps []stepGradient // and those that may be joined into one matmul

	repeated bool // whether each step of a Scan adds all this, so that any matmul is worth joining
}

// Pullback returns the gradient of Σ y·seed by each of wrt, given a seed of y's shape and type. A
// gradient is nil if y does not depend on that tensor or Var. Package autograd is built on it, and
// is what most programs want.
//
// An evaluated tensor keeps its history while that is within the device's [HistoryBudget], and a result of
// [Update] until the next update of the same Vars. Pullback panics with an [*Error] if a gradient needs
// history that has been dropped.
func Pullback(y, seed *Tensor, wrt ...Value) []*Tensor {
	floats.check("Grad", required("Grad", y))
	if required("Grad", seed); seed.dtype != y.dtype || !slices.Equal(seed.shape, y.shape) {
		panic(mistake("Grad", y, seed).because("the seed must have the result's shape and type"))
	}
	d, grads := y.dev, make([]*Tensor, len(wrt))
	trace := d.evaluator().Trace(y.node(), targets(y, wrt))
	defer func() { d.evaluator().Untrace(trace, nodesOf(grads)) }()
	if n := trace.Dropped; n != nil {
		panic(mistake("Grad", d.tensor(n)).because("the history of this result of %s was dropped, because %s", n.Name, trace.Reason))
	}
	sums := make([]gradient, len(trace.Links))
	if len(sums) > 0 {
		sums[0].sum = seed
	}
	d.propagate(trace, sums)
	for i, reads := range trace.Targets {
		if len(reads) == 1 {
			grads[i] = sums[reads[0]].sum
			continue
		}
		var all gradient
		for _, at := range slices.Backward(reads) {
			all.receive(sums[at].sum, trace.Links[at].Node)
		}
		grads[i] = all.total()
		if t, ok := wrt[i].(*Tensor); ok && len(reads) == 0 && t.node().Role == lazy.Read {
			refuseOtherRead(y, t.node().Var())
		}
	}
	return grads
}

// targets checks what a gradient of y is by.
func targets(y *Tensor, wrt []Value) []lazy.Target {
	all := make([]lazy.Target, len(wrt))
	for i, x := range wrt {
		var dev *Device
		var dtype DType
		if v, ok := x.(*Var); ok && v != nil && v.standsFor != nil {
			x = v.standsFor
		}
		switch x := x.(type) {
		case *Tensor:
			if x != nil {
				dev, dtype, all[i].Node = x.dev, x.dtype, x.node()
			}
		case *Var:
			if x != nil { // as the bias of a layer without one
				dev, dtype, all[i].Var = x.dev, x.dtype, x.variable()
			}
		}
		if dev != y.dev || !dtype.IsFloat() {
			panic(mistake("Grad", y).because("a gradient is by a tensor or Var of floats on the result's device, and not by nil"))
		}
	}
	return all
}

// propagate applies the chain rule along a trace. It is given the seed of each link, and adds the link's gradient to it.
func (d *Device) propagate(trace *lazy.Trace, sums []gradient) {
	var all []*Tensor
	var l *lazy.Link
	wanted := func(i int) bool { return l.From[i] >= 0 && trace.Links[l.From[i]].Needed }
	for _, at := range trace.Order {
		l = &trace.Links[at]
		if sums[at].total() == nil || l.Rule == nil {
			continue
		}
		all = nil
		c := d.chainAt(l)
		c.g, c.all, c.wanted = sums[at].sum, &all, wanted
		for i, from := range l.From {
			if c.i = i; wanted(i) {
				sums[from].receive(l.Rule.(rule)(c), l.In[i])
			}
		}
	}
}

// chainAt returns a chain with the tensors of l, in one allocation if they are few.
func (d *Device) chainAt(l *lazy.Link) chain {
	const few = 3
	if len(l.In) > few {
		return chain{y: d.tensor(l.Node), in: d.tensors(l.In)}
	}
	block := &struct {
		y       Tensor
		tensors [few]Tensor
		in      [few]*Tensor
	}{y: *d.tensor(l.Node)}
	for i, n := range l.In {
		block.tensors[i], block.in[i] = *d.tensor(n), &block.tensors[i]
	}
	return chain{y: &block.y, in: slices.Clip(block.in[:len(l.In)])}
}

// refuseOtherRead panics if y depends on v, for a gradient by a read of v that y does not use. Each
// call of Var.Tensor is a tensor of its own, and no gradient at all would surprise its caller.
func refuseOtherRead(y *Tensor, v *lazy.Var) {
	trace := y.dev.evaluator().Trace(y.node(), []lazy.Target{{Var: v}})
	if y.dev.evaluator().Untrace(trace, nil); trace.Dropped != nil || len(trace.Targets[0]) > 0 {
		panic(mistake("Grad", y).because("the result depends on %v, but not through this call of Var.Tensor; pass the Var itself", v))
	}
}

// receive adds g, which may be nil, to the gradient of x.
func (d *gradient) receive(g *Tensor, x *lazy.Node) {
	if g == nil {
		return
	}
	if x.Kind == graph.Repeat {
		d.sum = joinSeeds(d.sum, g)
		return
	}
	if p, ok := asPiece(g); ok {
		d.parts = append(d.parts, p)
		return
	}
	g = g.sumTo(x.Shape).Cast(x.DType)
	if s, ok := asStep(g, d.repeated); ok {
		d.steps = append(d.steps, s)
	} else {
		d.sum = accumulate(d.sum, g)
	}
}

// total completes the sum, and returns it.
func (d *gradient) total() *Tensor {
	*d = gradient{sum: addParts(addSteps(d.sum, d.steps), d.parts)}
	return d.sum
}

func accumulate(sum, g *Tensor) *Tensor {
	if sum == nil || g == nil {
		return cmp.Or(sum, g)
	}
	return sum.Add(g)
}
