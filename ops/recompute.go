package ops

import (
	"cmp"
	"slices"
	"sync"

	"github.com/weft-ml/weft/backend"
	"github.com/weft-ml/weft/internal/graph"
)

// recomputed is autograd.Recompute. It returns f(t), and has a backward pass compute again what it needs
// of the tensors that f built, instead of keeping them from the forward pass.
func (t *Tensor) recomputed(f func(*Tensor) *Tensor) *Tensor {
	d := required("Recompute", t).dev
	since := d.clock.Load()
	y := required("Recompute", f(t))
	d.owns("Recompute", y)

	d.graph.Lock()
	defer d.graph.Unlock()
	r := new(region)
	for _, x := range builtSince(since, y) {
		if len(x.in) == 0 || x.role == roleWrite {
			continue
		}
		r.steps = append(r.steps, step{x, slices.Clone(x.in), x.grad})
		if grad := x.grad; grad != nil {
			x.grad = func(c chain) *Tensor { return grad(r.again(c)) }
		}
	}
	return y
}

// builtSince returns, oldest first, the tensors behind the roots, and the roots, that were built after
// the device's clock showed since. The caller holds dev.graph.
func builtSince(since uint64, roots ...*Tensor) (built []*Tensor) {
	seen := map[*Tensor]bool{}
	for stack := slices.Clone(roots); len(stack) > 0; {
		t := stack[len(stack)-1]
		if stack = stack[:len(stack)-1]; t != nil && t.seq > since && !seen[t] {
			seen[t], built, stack = true, append(built, t), append(stack, t.in...)
		}
	}
	slices.SortFunc(built, func(a, b *Tensor) int { return cmp.Compare(a.seq, b.seq) })
	return built
}

// A region is a part of the graph whose gradient rules read copies of its tensors. Gradients flow
// through the originals as ever, so one by a tensor within is still right. The copies are built when a
// rule first wants them, which puts them into the backward pass.
type region struct {
	steps []step // oldest first

	once   sync.Once
	copies map[*Tensor]*Tensor
}

// A step is a tensor as it was built.
type step struct {
	tensor *Tensor
	in     []*Tensor
	grad   rule
}

// again returns c with the copies of its tensors.
func (r *region) again(c chain) chain {
	r.once.Do(r.build)
	c.y, c.in = cmp.Or(r.copies[c.y], c.y), slices.Clone(c.in)
	for i, x := range c.in {
		c.in[i] = cmp.Or(r.copies[x], x)
	}
	return c
}

func (r *region) build() {
	r.copies = make(map[*Tensor]*Tensor, len(r.steps))
	for _, s := range r.steps {
		t, in := s.tensor, slices.Clone(s.in)
		for i, x := range in {
			if r.copies[x] == nil {
				r.copies[x] = x.entrance(t.op == backend.Philox && i == 0)
			}
			if t.role != roleAfter || i == 0 {
				in[i] = r.copies[x]
			}
		}
		twin := node(t.name, t.kind, t.dtype, t.shape, nil, in...)
		twin.attr, twin.bits, twin.bounds, twin.role, twin.op = t.attr, t.bits, t.bounds, t.role, t.op
		twin.formula, twin.order = t.formula, t.order
		twin.grad, twin.tracked, twin.origin = s.grad, t.tracked, t.origin
		r.copies[t] = twin
	}
	r.steps = nil
}

// entrance returns an input of a region as its copies take it: behind a fence, or the compiler would
// merge them with the originals again. A fence costs a copy, so parameters and constants have none,
// except for the seed of a dropout's mask.
func (t *Tensor) entrance(seed bool) *Tensor {
	t.dev.graph.Lock()
	t.unspend()
	t.dev.graph.Unlock()
	if !seed && (t.role == roleRead || t.role == roleWrite || t.kind == graph.Scalar || t.kind == graph.Const || t.kind == graph.Iota) {
		return t
	}
	return t.view(t.name, graph.Fence, t.shape, passOn)
}
