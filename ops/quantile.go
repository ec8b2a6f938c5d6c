package ops

import (
	"errors"
	"slices"

	"github.com/weft-ml/weft/backend"
)

// pooled returns t with the axes that r reduces merged into a last one, and the others in the shape r.shape.
func (t *Tensor) pooled(r reduction) *Tensor {
	var stay, merge []int
	for axis, size := range t.shape {
		if size == r.kept[axis] {
			stay = append(stay, axis)
		} else {
			merge = append(merge, axis)
		}
	}
	return t.permute(append(stay, merge...)).reshape(append(slices.Clone(r.shape), r.count))
}

// KthValue returns the kth least element, counted from 1, along the given axes, or all. It also returns its position,
// as [Tensor.ArgMax] counts them, which takes the gradient. The order is that of [Tensor.Sort].
func (t *Tensor) KthValue(k int, axes ...int) (values, indices *Tensor) {
	r := t.overSome("KthValue", axes)
	if k < 1 || k > r.count {
		panic(mistake("KthValue", t).because("k is %d, but must be from 1 to %d", k, r.count))
	}
	rows, last := t.pooled(r), len(r.shape)
	at := rows.argSort("KthValue", last, Ascending).Narrow(last, k-1, 1)
	return rows.gather("KthValue", last, at).reshape(r.shape), at.reshape(r.shape)
}

// Median is [Tensor.KthValue] for the middle element, or the lesser of the two in the middle, but gives the first
// NaN if there is one. If no axis is named, equal elements share the gradient.
func (t *Tensor) Median(axes ...int) (values, indices *Tensor) {
	const op = "Median"
	r := t.overSome(op, axes)
	rows, last := t.pooled(r), len(r.shape)
	at := rows.argSort(op, last, Ascending).Narrow(last, (r.count-1)/2, 1)
	if t.dtype.IsFloat() {
		first, _ := rows.IsNaN().firstTrue(op, at.shape)
		at = Where(rows.gather(op, last, first).IsNaN(), first.Cast(I64), at)
	}
	values = rows.gather(op, last, at)
	if !slices.ContainsFunc(axes, func(axis int) bool { return axis != Keep }) {
		values = values.withRule(op, widely(func(g, x, _ *Tensor) *Tensor {
			hits := x.Eq(x.gather(op, last, at)).Or(x.IsNaN()).Cast(g.dtype)
			return g.Div(hits.sum(g.shape)).Mul(hits)
		}), rows)
	}
	return values.reshape(r.shape), at.reshape(r.shape)
}

// A QuantileMethod says what [Tensor.Quantile] gives for a quantile that lies between two elements.
type QuantileMethod uint8

// The methods, which PyTorch calls interpolations. Its usual one is QuantileLinear.
const (
	QuantileLinear QuantileMethod = iota
	QuantileLower
	QuantileHigher
	QuantileMidpoint
	QuantileNearest // of two that are as near, the one whose rank is even
)

var errQuantile = errors.New("Quantile: q is not in [0, 1]")

// Quantile returns the quantile q along the given axes, or all, and NaN if there is one. q is in [0, 1], and is a
// number or a tensor of t's type. A vector of them gives the result a first axis of its size.
func (t *Tensor) Quantile(q Operand, method QuantileMethod, axes ...int) *Tensor {
	const op = "Quantile"
	share, r := t.widePartner(op, floats, q), t.overSome(op, axes)
	if len(share.shape) > 1 || method > QuantileNearest {
		panic(mistake(op, t, share).because("q must be a number or a vector, and the method one of the constants"))
	}
	if x := share.number(); !isValue(q) && !(0 <= x && x <= 1) {
		panic(mistake(op, t).because("q is %v, but must be from 0 to 1", q))
	}
	if r.count > 1<<24 { // F32 cannot count them.
		share = share.Cast(F64)
	}
	rank := share.raised(1).Mul(sized(r.count - 1))
	rows, last := t.wide().pooled(r), len(r.shape)
	order := rows.argSort(op, last, Ascending)
	if isValue(q) {
		order = order.provided(share.Ge(literal(0)).And(share.Le(literal(1))), errQuantile)
	}
	spoiled := rows.IsNaN().Cast(I32).reduce(op, backend.ReduceMax, resized(rows.shape, last, 1), nil).Cast(Bool)
	ranked := func(rank *Tensor) *Tensor {
		return rows.gather(op, last, order.gather(op, last, Where(spoiled, sized(r.count-1), rank.Cast(I64))))
	}
	var out *Tensor
	switch method {
	case QuantileLower:
		out = ranked(rank.Floor())
	case QuantileHigher:
		out = ranked(rank.Ceil())
	case QuantileNearest:
		out = ranked(rank.Round())
	case QuantileMidpoint:
		out = ranked(rank.Floor()).Lerp(ranked(rank.Ceil()), literal(0.5))
	default:
		out = ranked(rank.Floor()).Lerp(ranked(rank.Ceil()), rank.Sub(rank.Floor()).Cast(rows.dtype))
	}
	return out.moveAxis(last, 0).reshape(slices.Concat(share.shape, r.shape)).Cast(t.dtype)
}
