package ops

import (
	"cmp"
	"slices"
	"sync"

	"github.com/weft-ml/weft/backend"
	"github.com/weft-ml/weft/internal/graph"
	"github.com/weft-ml/weft/internal/lazy"
)

// Recompute returns f(t), and has a backward pass compute again what it needs of the tensors that f built,
// instead of keeping them from the forward pass. Programs call it as autograd.Recompute.
func Recompute(f func(*Tensor) *Tensor, t *Tensor) *Tensor {
	d := required("Recompute", t).dev
	since := d.evaluator().Now()
	y := required("Recompute", f(t))
	d.owns("Recompute", y)

	r := new(region)
	d.evaluator().Revise(since, []*lazy.Node{y.node()}, func(n *lazy.Node, in []*lazy.Node, opaque any) any {
		if len(in) == 0 || n.Role == lazy.Write {
			return opaque
		}
		grad, _ := opaque.(rule)
		if r.steps = append(r.steps, step{n, slices.Clone(in), grad}); grad == nil {
			return nil
		}
		return rule(func(c chain) *Tensor { return grad(r.again(c)) })
	})
	return y
}

// A region is a part of the graph whose gradient rules read copies of its tensors. Gradients flow
// through the originals as ever, so one by a tensor within is still right. The copies are built when a
// rule first wants them, which puts them into the backward pass.
type region struct {
	steps []step // oldest first

	once   sync.Once
	copies map[*lazy.Node]*lazy.Node
}

// A step is a node as it was built.
type step struct {
	node *lazy.Node
	in   []*lazy.Node
	grad rule
}

// again returns c with the copies of its tensors.
func (r *region) again(c chain) chain {
	d := c.y.dev
	r.once.Do(func() { r.build(d) })
	copyOf := func(t *Tensor) *Tensor { return d.tensor(cmp.Or(r.copies[t.node()], t.node())) }
	c.y, c.in = copyOf(c.y), slices.Clone(c.in)
	for i, x := range c.in {
		c.in[i] = copyOf(x)
	}
	return c
}

func (r *region) build(d *Device) {
	r.copies = make(map[*lazy.Node]*lazy.Node, len(r.steps))
	for _, s := range r.steps {
		n, in := s.node, d.draft.tensors(s.in)
		for i, x := range s.in {
			if r.copies[x] == nil {
				r.copies[x] = in[i].entrance(n.Code == backend.Philox && i == 0).node()
			}
			if n.Role != lazy.After || i == 0 {
				in[i] = d.draft.tensor(r.copies[x])
			}
		}
		twin := node(n.Op, s.grad, in...).node()
		twin.Bounds, twin.Site = n.Bounds, n.Site
		r.copies[n] = twin
	}
	r.steps = nil
}

// entrance returns an input of a region as its copies take it: behind a fence, or the compiler would
// merge them with the originals again. A fence costs a copy, so parameters and constants have none,
// except for the seed of a dropout's mask. A Repeat has no one value to copy.
func (t *Tensor) entrance(seed bool) *Tensor {
	if n := t.node(); n.Kind == graph.Repeat || !seed && (n.Var() != nil || n.Kind == graph.Scalar || n.Kind == graph.Const || n.Kind == graph.Sized || n.Kind == graph.Iota) {
		return t
	}
	return t.view(t.name(), graph.Fence, t.shape, passOn)
}
