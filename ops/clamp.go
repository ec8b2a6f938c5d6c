package ops

import "github.com/weft-ml/weft/backend"

// Maximum returns the greater of t and other, or NaN if either is. Equals share the gradient.
func (t *Tensor) Maximum(other Operand) *Tensor {
	return t.binary("Maximum", backend.Max, numbers, t.dev.element("Maximum", t.dtype, other), func(c chain) *Tensor {
		return shareTies(c, c.x().Lt(c.in[1-c.i]))
	})
}

// Minimum returns the lesser of t and other, or NaN if either is. Equals share the gradient.
func (t *Tensor) Minimum(other Operand) *Tensor {
	return t.binary("Minimum", backend.Min, numbers, t.dev.element("Minimum", t.dtype, other), func(c chain) *Tensor {
		return shareTies(c, c.x().Gt(c.in[1-c.i]))
	})
}

func shareTies(c chain, lost *Tensor) *Tensor {
	return Where(c.in[0].Eq(c.in[1]), c.g.Mul(literal(0.5)), c.g).except(lost)
}

// Clamp returns min(max(t, lo), hi). One of the two may be nil, for no limit. Where t equals a
// limit, t takes the gradient.
func (t *Tensor) Clamp(lo, hi Operand) *Tensor {
	limit := func(x Operand) *Tensor { return t.partner("Clamp", numbers, t.dev.element("Clamp", t.dtype, x)) }
	switch {
	case lo == nil && hi == nil:
		panic(mistake("Clamp", t).because("both limits are nil"))
	case hi == nil:
		return t.limited(backend.Max, limit(lo))
	case lo == nil:
		return t.limited(backend.Min, limit(hi))
	}
	least, most := limit(lo), limit(hi)
	broadcastAll("Clamp", t, least, most)
	out := t.limited(backend.Max, least).limited(backend.Min, most)
	if t.dtype.IsInt() {
		if !out.bounds().Known {
			out.bounded(least.bounds().Union(most.bounds()))
		}
		return out
	}
	return out.withRule("Clamp", func(c chain) *Tensor {
		x, lo, hi := c.in[0], c.in[1], c.in[2]
		switch c.i {
		case 0:
			return c.g.only(x.Ge(lo).And(x.Le(hi)))
		case 1:
			return c.g.only(x.Lt(lo).And(lo.Lt(hi)))
		default:
			return c.g.only(x.Gt(hi).Or(hi.Lt(lo)))
		}
	}, t, least, most)
}

// limited is Clamp on one side: from below if op is Max, and from above if it is Min.
func (t *Tensor) limited(op backend.Op, limit *Tensor) *Tensor {
	return mapped("Clamp", op, t.dtype, func(c chain) *Tensor {
		low, high := c.in[1], c.in[0] // in order, where the limit has no effect
		if c.y.node().Code == backend.Min {
			low, high = high, low
		}
		if c.i == 0 {
			return c.g.only(low.Le(high))
		}
		return c.g.only(low.Gt(high))
	}, t, limit)
}
