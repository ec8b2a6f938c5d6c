package ops

import (
	"cmp"
	"math"
	"slices"

	"github.com/weft-ml/weft/internal/graph"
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
	return t.as(op, roleCustom, grad, inputs...)
}

// A link is a tensor that a gradient may pass through.
type link struct {
	tensor *Tensor
	grad   rule
	in     []*Tensor // a copy, as the tensor may drop its own
	from   []int32   // the link of each of in, or -1
	needed bool      // whether it leads to a target
	gradient
}

// A gradient gathers what a tensor gets from its users.
type gradient struct {
	sum   *Tensor        // so far, apart from
	parts []*Tensor      // those that are padded parts of it,
	steps []stepGradient // and those that may be joined into one product
}

// Pullback returns the gradient of Σ y·seed by each of wrt, given a seed of y's shape and type. A
// gradient is nil if y does not depend on that tensor or Var. Package autograd is built on it, and
// is what most programs want.
//
// An evaluated tensor keeps its history while that is at most 8 evaluations deep, and up to 1024 deep
// while it is within 65536 operations and 256 MiB. A result of [Update] keeps it until the next update
// of the same Vars. Pullback panics with an [*Error] if a gradient needs history that has been dropped.
func Pullback(y, seed *Tensor, wrt ...Value) []*Tensor {
	floats.check("Grad", required("Grad", y))
	if required("Grad", seed); seed.dtype != y.dtype || !slices.Equal(seed.shape, y.shape) {
		panic(mistake("Grad", y, seed).because("the seed must have the result's shape and type"))
	}
	links, order, targets := trace(y, wrt)
	if len(links) > 0 {
		links[0].sum = seed
	}
	var all []*Tensor
	for _, at := range order {
		l := &links[at]
		if l.total() == nil {
			continue
		}
		all = nil
		for i, from := range l.from {
			if from >= 0 && links[from].needed {
				links[from].receive(l.grad(chain{g: l.sum, y: l.tensor, in: l.in, i: i, all: &all}), l.in[i])
			}
		}
	}
	grads := make([]*Tensor, len(wrt))
	for i, reads := range targets {
		if len(reads) == 1 {
			grads[i] = links[reads[0]].sum
			continue
		}
		var all gradient
		for _, at := range slices.Backward(reads) {
			all.receive(links[at].sum, links[at].tensor)
		}
		grads[i] = all.total()
		if t, ok := wrt[i].(*Tensor); ok && len(reads) == 0 && t.role == roleRead {
			refuseOtherRead(y, t.version.owner)
		}
	}
	return grads
}

// refuseOtherRead panics if y depends on v, for a gradient by a read of v that y does not use. Each
// call of Var.Tensor is a tensor of its own, and no gradient at all would surprise its caller.
func refuseOtherRead(y *Tensor, v *Var) {
	if _, _, targets := trace(y, []Value{v}); len(targets[0]) > 0 {
		panic(mistake("Grad", y).because("the result depends on %v, but not through this call of Var.Tensor; pass the Var itself", v))
	}
}

// receive adds g, which may be nil, to the gradient of x.
func (d *gradient) receive(g, x *Tensor) {
	if g == nil {
		return
	}
	if isPadding(g) {
		d.parts = append(d.parts, g)
		return
	}
	g = g.sumTo(x.shape).Cast(x.dtype)
	if s, ok := asStep(g); ok {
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

// trace finds the links from y, which is the first, back to the targets. It returns with them those
// that are needed, latest first, and for each target the links that are it or read it.
func trace(y *Tensor, wrt []Value) (links []link, order []int32, targets [][]int32) {
	wanted := make(map[Value][]int32, len(wrt))
	oldest, anyVar := uint64(math.MaxUint64), false
	for _, x := range wrt {
		var dev *Device
		var dtype DType
		switch x := x.(type) {
		case *Tensor:
			if x != nil {
				dev, dtype, oldest = x.dev, x.dtype, min(oldest, x.seq)
			}
		case *Var:
			if x != nil { // as the bias of a layer without one
				dev, dtype, anyVar = x.dev, x.dtype, true
			}
		}
		if dev != y.dev || !dtype.IsFloat() {
			panic(mistake("Grad", y).because("a gradient is by a tensor or Var of floats on the result's device, and not by nil"))
		}
		wanted[x] = nil
	}

	d := y.dev
	d.graph.Lock()
	defer d.graph.Unlock()
	d.epoch++
	links = make([]link, 0, 4*len(wrt)+8)
	reach := func(t *Tensor) int32 {
		t.unspend()
		if !t.dtype.IsFloat() || t.seq < oldest && (!anyVar || !t.tracked) {
			t.epoch = d.epoch // Nor is it a stray, then.
			return -1
		}
		if t.epoch != d.epoch {
			t.epoch, t.id = d.epoch, graph.ID(len(links))
			links = append(links, link{tensor: t})
		}
		return int32(t.id)
	}
	reach(y)
	var ins []*Tensor
	var froms []int32
	for at := 0; at < len(links); at++ {
		t := links[at].tensor
		if t.cut > cutNeedless && (t.seq > oldest || anyVar && t.tracked) {
			panic(mistake("Grad", t).because("the history of this result of %s was dropped, because %s", t.name, cutReasons[t.cut]))
		}
		if t.grad == nil {
			continue
		}
		in := t.in
		switch t.role {
		case roleCustom:
			in[0].unspend()
			in = in[1:]
		case roleAfter:
			in = in[:1]
		}
		first := len(ins)
		for _, x := range in {
			ins, froms = append(ins, x), append(froms, reach(x))
		}
		links[at].grad, links[at].in, links[at].from = t.grad, slices.Clip(ins[first:]), froms[first:]
	}

	order = make([]int32, len(links))
	for i := range order {
		order[i] = int32(i)
	}
	slices.SortFunc(order, func(a, b int32) int { return cmp.Compare(links[a].tensor.seq, links[b].tensor.seq) })
	note := func(x Value, at int32) {
		if reads, ok := wanted[x]; ok {
			wanted[x], links[at].needed = append(reads, at), true
		}
	}
	for _, at := range order {
		l := &links[at]
		if l.tensor.seq >= oldest {
			note(l.tensor, at)
		}
		if l.tensor.version != nil {
			note(l.tensor.version.owner, at)
		}
		for _, from := range l.from {
			l.needed = l.needed || from >= 0 && links[from].needed
		}
	}
	slices.Reverse(order)
	for _, x := range wrt {
		targets = append(targets, wanted[x])
	}
	return links, order, targets
}

// unspend clears the mark of t and of the spent tensors behind it, because the operations about to
// be built on them are a gradient, which is evaluated in time or not at all.
func (t *Tensor) unspend() {
	if !t.spent.Load() {
		return
	}
	for stack := []*Tensor{t}; len(stack) > 0; {
		t, stack = stack[len(stack)-1], stack[:len(stack)-1]
		if t.spent.Swap(false) {
			stack = append(stack, t.in...)
		}
	}
}
