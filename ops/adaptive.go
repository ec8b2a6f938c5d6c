package ops

import (
	"slices"

	"github.com/weft-ml/weft/backend"
)

// AdaptiveAvgPool gives t's last axes the given sizes. Element i of m is the mean of the elements of n
// from ⌊i·n/m⌋ up to ⌈(i+1)·n/m⌉.
func (t *Tensor) AdaptiveAvgPool(sizes ...int) *Tensor {
	const op = "AdaptiveAvgPool"
	shape, x := t.resizedLast(op, floats, sizes), t.wide()
	if windows, kept, terms := x.evenWindows(shape); windows != nil {
		return windows.sum(kept).Div(sized(terms)).Cast(t.dtype).reshape(shape)
	}
	for axis, m := range shape { // The outer first, whose gathers move whole rows.
		if n := x.shape[axis]; n != m {
			_, first, last := t.dev.adaptiveWindows(n, m)
			terms := last.Sub(first).Add(literal(1)).reshape(line(len(shape)-axis, 0, m))
			x = x.adaptiveSum(op, axis, m).Div(terms.Cast(x.dtype))
		}
	}
	return x.Cast(t.dtype)
}

// adaptiveSum returns the sums of m windows along one axis.
func (t *Tensor) adaptiveSum(op string, axis, m int) *Tensor {
	n := t.shape[axis]
	sum := t.take(op, axis, t.dev.adaptiveMembers(n, m)).sum(replaced(t.shape, axis, m, 1))
	// Element j is in window i of m just if i would be in window j of n. So the gradient needs no scatter.
	return sum.reshape(resized(t.shape, axis, m)).withRule(op, func(c chain) *Tensor { return c.g.adaptiveSum(op, axis, n) }, t)
}

// AdaptiveMaxPool is [Tensor.AdaptiveAvgPool] for the greatest element. The first of equals takes the
// gradient.
func (t *Tensor) AdaptiveMaxPool(sizes ...int) *Tensor {
	const op = "AdaptiveMaxPool"
	shape := t.resizedLast(op, floats, sizes)
	if windows, kept, _ := t.evenWindows(shape); windows != nil {
		return windows.firstMax(op, kept).reshape(shape)
	}
	return t.roundedOnce(op, func(x *Tensor) *Tensor {
		for axis, m := range slices.Backward(shape) { // The inner first, so that the first of equals stays so.
			if x.shape[axis] != m {
				x = x.adaptiveMax(op, axis, m)
			}
		}
		return x
	})
}

// adaptiveMax returns the greatest elements of m windows along one axis.
func (t *Tensor) adaptiveMax(op string, axis, m int) *Tensor {
	d, n := t.dev, t.shape[axis]
	kept, shape := replaced(t.shape, axis, m, 1), resized(t.shape, axis, m)
	members, _, last := d.adaptiveWindows(n, m)
	members = members.Minimum(last).Cast(positionType(n))
	windows := t.take(op, axis, members)
	at := members.reshape(slices.Concat(members.shape, ones(len(shape)-axis-1)))
	winners := Where(windows.attains(op, backend.ReduceMax, kept), at, sized(n-1)).reduce(op, backend.ReduceMin, kept, nil)

	return windows.reduce(op, backend.ReduceMax, kept, nil).reshape(shape).withRule(op, func(c chain) *Tensor {
		// Each element asks the windows that hold it whether it won there.
		near := d.adaptiveMembers(m, n)
		won := c.in[1].take(op, axis, near).Eq(d.positions(line(len(kept)-axis, 0, n)...))
		return c.g.take(op, axis, near).only(won).sum(replaced(shape, axis, n, 1)).reshape(c.x().shape)
	}, t, winners.reshape(shape))
}

// resizedLast returns t's shape with new sizes for its last axes. None is empty, before or after.
func (t *Tensor) resizedLast(op string, types domain, sizes []int) []int {
	types.check(op, t)
	first := len(t.shape) - len(sizes)
	if len(sizes) == 0 || first < 0 || slices.Min(sizes) < 1 || slices.Min(t.shape[first:]) < 1 {
		panic(mistake(op, t).because("cannot resize the last axes to %v", slices.Clone(sizes)))
	}
	for i, size := range sizes {
		checkShape(op, []int{size, t.shape[first+i]})
	}
	return checkShape(op, slices.Concat(t.shape[:first], sizes))
}

// evenWindows returns t with each axis split into [windows, elements of one], as many windows as shape
// has; the shape to reduce that to; and the elements of a window. It returns nil if a size does not divide.
func (t *Tensor) evenWindows(shape []int) (windows *Tensor, kept []int, terms int) {
	split, kept, terms := t.shape, t.shape, 1
	for axis, m := range slices.Backward(shape) {
		if n := t.shape[axis]; n != m {
			if n%m != 0 {
				return nil, nil, 0
			}
			split, kept, terms = replaced(split, axis, m, n/m), replaced(kept, axis, m, 1), terms*(n/m)
		}
	}
	return t.reshape(split), kept, terms
}

// adaptiveWindows describes m windows over n positions, in a row each: as many positions from its first
// as the longest may have, its first, and its last.
func (d *Device) adaptiveWindows(n, m int) (positions, first, last *Tensor) {
	scaled := d.iota(I64, m, 1).Mul(sized(n))
	first, last = scaled.TruncDiv(sized(m)), scaled.Add(sized(n-1)).TruncDiv(sized(m))
	return first.Add(d.iota(I64, n/m+2)), first, last
}

// adaptiveMembers returns the positions in each window, and then -1.
func (d *Device) adaptiveMembers(n, m int) *Tensor {
	positions, _, last := d.adaptiveWindows(n, m)
	return Where(positions.Le(last), positions, literal(-1))
}
