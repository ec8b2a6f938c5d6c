package ops

import "slices"

// Pad surrounds t with a value. As in PyTorch, pads has the amounts before and after the last axis,
// then those for the axis before it, and so on. A negative amount cuts.
func (t *Tensor) Pad(value Operand, pads ...int) *Tensor {
	fill := t.dev.element("Pad", t.dtype, value)
	if sameType("Pad", t, fill); len(fill.shape) > 0 {
		panic(mistake("Pad", t, fill).because("the value must have no axes"))
	}
	margins := fill.wide() // so that a tensor's gradient is summed over all of them before it is rounded
	return t.padded("Pad", pads, func(t *Tensor, axis, n int, _ bool) *Tensor {
		return margins.expand(resized(t.shape, axis, n)).Cast(t.dtype)
	})
}

// PadReflect is [Tensor.Pad] with t's mirror image, in which the edge is not repeated. So an amount
// must be less than its axis.
func (t *Tensor) PadReflect(pads ...int) *Tensor {
	return t.paddedWithItself("PadReflect", pads, func(t *Tensor, axis, n int, before bool) *Tensor {
		if n >= t.shape[axis] {
			panic(mistake("PadReflect", t).because("axis %d is too short to reflect %d elements", axis, n))
		}
		if before {
			return t.Narrow(axis, 1, n).Flip(axis)
		}
		return t.Narrow(axis, -1-n, n).Flip(axis)
	})
}

// PadReplicate is [Tensor.Pad] with copies of t's edges.
func (t *Tensor) PadReplicate(pads ...int) *Tensor {
	return t.paddedWithItself("PadReplicate", pads, func(t *Tensor, axis, n int, before bool) *Tensor {
		if t.shape[axis] == 0 {
			panic(mistake("PadReplicate", t).because("axis %d is empty", axis))
		}
		edge := -1
		if before {
			edge = 0
		}
		return t.Narrow(axis, edge, 1).expand(resized(t.shape, axis, n))
	})
}

// A margin returns the n entries that go before or after an axis of t.
type margin func(t *Tensor, axis, n int, before bool) *Tensor

// paddedWithItself is padded for margins that are copies of t's elements, whose gradients are thus sums.
func (t *Tensor) paddedWithItself(op string, pads []int, fill margin) *Tensor {
	pads = slices.Clone(pads)
	return t.roundedOnce(op, func(x *Tensor) *Tensor { return x.padded(op, pads, fill) })
}

func (t *Tensor) padded(op string, pads []int, fill margin) *Tensor {
	if len(pads)%2 != 0 || len(pads) > 2*len(t.shape) {
		panic(mistake(op, t).because("%v is not two amounts for each of some last axes", slices.Clone(pads)))
	}
	out := t
	for i := 0; i < len(pads); i += 2 {
		axis, before, after := len(t.shape)-1-i/2, pads[i], pads[i+1]
		checkCount(op, "an amount", before, -t.shape[axis])
		checkCount(op, "an amount", after, -t.shape[axis]-min(before, 0))
		checkShape(op, resized(out.shape, axis, t.shape[axis]+max(before, 0)+max(after, 0)))
		out = out.padAxis(axis, max(before, 0), max(after, 0), fill).Narrow(axis, max(-before, 0), t.shape[axis]+before+after)
	}
	return out
}

func (t *Tensor) padAxis(axis, before, after int, fill margin) *Tensor {
	always := t.dev.general() && t.shape[axis] > 0
	if before == 0 && after == 0 && !always {
		return t
	}
	parts := make([]*Tensor, 0, 3)
	if before > 0 || always {
		parts = append(parts, fill(t, axis, before, true))
	}
	if parts = append(parts, t); after > 0 || always {
		parts = append(parts, fill(t, axis, after, false))
	}
	return Concat(axis, parts...)
}

// padWith pads one axis with a constant.
func (t *Tensor) padWith(x literal, axis, before, after int) *Tensor {
	return t.padAxis(axis, before, after, func(t *Tensor, axis, n int, _ bool) *Tensor {
		return t.dev.constant(t.dtype, float64(x), resized(t.shape, axis, n)...)
	})
}
