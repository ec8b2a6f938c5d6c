package ops

import "slices"

// WithGradient returns t, which was computed from inputs, with its gradients by them given by backward
// instead of by t's own operations. Programs call it as autograd.Custom.
func WithGradient(name string, t *Tensor, backward func(g *Tensor) []*Tensor, inputs ...*Tensor) *Tensor {
	floats.check(name, required(name, t))
	for _, x := range inputs {
		required(name, x)
	}
	return t.withRule(name, func(c chain) *Tensor {
		return c.once(func() []*Tensor {
			grads := backward(c.g)
			if len(grads) != len(c.in) {
				panic(mistake(name, c.in...).because("the backward function gave %d gradients for %d inputs", len(grads), len(c.in)))
			}
			for i, g := range grads {
				if x := c.in[i]; g != nil && (g.dev != x.dev || g.dtype != x.dtype || !covers(g.shape, x.shape) ||
					!slices.Equal(g.shape, x.shape) && !slices.Equal(g.shape, c.y.shape)) {
					panic(mistake(name, x, g).because("gradient %d does not have the type, shape and device of its input", i))
				}
			}
			return grads
		})
	}, inputs...)
}

// roundedOnce returns f(t), for an f of several steps that may each add up gradients. For F16 and BF16
// the gradient is that of f in F32, so that it is rounded only at the end.
func (t *Tensor) roundedOnce(name string, f func(*Tensor) *Tensor) *Tensor {
	if !t.dtype.IsFloat() || t.dtype == t.dtype.Compute() {
		return f(t)
	}
	return f(t).withRule(name, func(c chain) *Tensor {
		x := c.x().wide()
		return Pullback(f(x), c.g.wide(), x)[0]
	}, t)
}

// partials returns the gradient of Σ f(in)·seed by each of in that is a float. They are partial
// derivatives, even if one input is another or was computed from it.
func partials(f func(in []*Tensor) *Tensor, seed *Tensor, in []*Tensor) []*Tensor {
	aliases, grads := slices.Clone(in), make([]*Tensor, len(in))
	var wrt []Value
	for i, x := range in {
		if x.dtype.IsFloat() {
			aliases[i] = x.withRule(x.name(), passOn, x)
			wrt = append(wrt, aliases[i])
		}
	}
	found := Pullback(f(aliases), seed, wrt...)
	for i, x := range in {
		if x.dtype.IsFloat() {
			grads[i], found = found[0], found[1:]
		}
	}
	return grads
}
