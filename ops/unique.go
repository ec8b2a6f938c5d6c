package ops

import (
	"slices"

	"github.com/weft-ml/weft/internal/graph"
)

// Unique returns the distinct elements of t in ascending order; for each element of t, its position among them; and
// how often each occurs. Given an axis, it does the same for that axis's entries, which it sorts by their first
// element, then their second, and so on. Each NaN is distinct, and there is no gradient. It waits for the device,
// as [Tensor.Nonzero] does.
func (t *Tensor) Unique(axis ...int) (values, inverse, counts *Tensor, err error) {
	const op = "Unique"
	x, along, inverseShape := t.stopGradient().Flatten(0, -1), 0, t.shape
	if len(axis) > 1 {
		panic(mistake(op, t).because("there may be one axis at most"))
	} else if len(axis) == 1 {
		x, along = t.stopGradient(), t.axis(op, axis[0])
		inverseShape = []int{t.shape[along]}
	}
	if len(axis) == 0 && t.dtype.IsInt() && t.Numel() > 0 {
		ends, err := measure(Stack(0, x.Min(), x.Max()), x)
		if err != nil {
			return nil, nil, nil, err
		}
		if span := uint(ends[1] - ends[0]); span < uint(capacity(t.Numel(), 1, maxElements)) {
			return x.uniqueByCounting(ends[0], capacity(int(span)+1, 1, maxElements), t.shape)
		}
	}
	return x.uniqueBySorting(along, inverseShape)
}

// uniqueByCounting is Unique for a vector of integers that are less than bins above the least, as labels are.
func (t *Tensor) uniqueByCounting(least, bins int, inverseShape []int) (values, inverse, counts *Tensor, err error) {
	const op = "Unique"
	index := t.Cast(I64).Sub(least).Cast(positionType(bins))
	tally := index.count(op, bins)
	slots, count := tally.Cast(Bool).slots()
	found, err := measure(count, slots, tally)
	if err != nil {
		return nil, nil, nil, err
	}
	if counts, err = tally.packed(op, slots, bins).Cast(I64).trimmed(op, found[0]); err != nil {
		return nil, nil, nil, err
	}
	if values, err = t.dev.positions(bins).packed(op, slots, bins).Cast(I64).Add(least).Cast(t.dtype).trimmed(op, found[0]); err != nil {
		return nil, nil, nil, err
	}
	return values, slots.gather(op, 0, index).Cast(I64).reshape(inverseShape), counts, nil
}

func (t *Tensor) uniqueBySorting(along int, inverseShape []int) (values, inverse, counts *Tensor, err error) {
	const op = "Unique"
	n, width := t.shape[along], graph.Size(resized(t.shape, along, 1))
	rows := t.moveAxis(along, 0).reshape([]int{n, width})
	order := rows.lexicalOrder(op)
	sorted := rows.take(op, 0, order)
	opens := t.dev.constant(Bool, 1, n) // whether a row is the first of its kind
	if n > 1 {
		opens = sorted.Narrow(0, 1, n-1).Ne(sorted.Narrow(0, 0, n-1)).Any(1).padWith(1, 0, 1, 0)
	}
	slots, count := opens.slots()
	found, err := measure(count, slots, order, t)
	if err != nil {
		return nil, nil, nil, err
	}
	distinct, room := found[0], capacity(found[0], width, n)
	// After the start of the last run comes n.
	starts := t.dev.constant(slots.dtype, float64(n), room+1).scatter(op, 0, slots, t.dev.positions(n))
	first := starts.Narrow(0, 0, room)
	if counts, err = starts.Narrow(0, 1, room).Sub(first).Cast(I64).trimmed(op, distinct); err != nil {
		return nil, nil, nil, err
	}
	if values, err = t.takeCounted(op, along, order.gather(op, 0, first), distinct); err != nil {
		return nil, nil, nil, err
	}
	kind := slots.Ge(literal(0)).Cast(slots.dtype).scan().Sub(literal(1))
	return values, kind.packed(op, order, n).Cast(I64).reshape(inverseShape), counts, nil
}

// lexicalOrder returns the positions that sort the rows of a matrix. Sorts are stable, so the last column goes first.
func (t *Tensor) lexicalOrder(op string) *Tensor {
	columns := t.Unbind(1)
	if len(columns) == 0 {
		return t.dev.iota(I64, t.shape[0])
	}
	order := columns[len(columns)-1].argSort(op, 0, Ascending)
	for _, column := range slices.Backward(columns[:len(columns)-1]) {
		order = order.gather(op, 0, column.gather(op, 0, order).argSort(op, 0, Ascending))
	}
	return order
}
