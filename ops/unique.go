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
	switch {
	case len(axis) > 1:
		panic(mistake(op, t).because("there may be one axis at most"))
	case len(axis) == 1:
		along := t.axis(op, axis[0])
		return t.uniqueBySorting(t.shape, along, []int{t.shape[along]})
	case t.dtype.IsInt() && t.Numel() > 0:
		ends, err := measure(Stack(0, t.Min(), t.Max()), t)
		if err != nil {
			return nil, nil, nil, err
		}
		if span := uint(ends[1] - ends[0]); span < uint(capacity(t.Numel(), 1, maxElements)) {
			return t.uniqueByCounting(ends[0], capacity(int(span)+1, 1, maxElements))
		}
	}
	return t.uniqueBySorting([]int{t.Numel()}, 0, t.shape)
}

// uniqueByCounting is Unique for integers that are less than bins above the least, as labels are.
func (t *Tensor) uniqueByCounting(least, bins int) (values, inverse, counts *Tensor, err error) {
	const op = "Unique"
	index := t.Flatten(0, -1).Cast(I64).Sub(least).Cast(positionType(bins))
	tally := index.count(op, bins)
	occurs := tally.Cast(Bool)
	slots := occurs.slots()
	values = t.dev.positions(bins).packed(op, slots, bins).Cast(I64).Add(least).Cast(t.dtype)
	inverse, counts = slots.gather(op, 0, index).Cast(I64).reshape(t.shape), tally.packed(op, slots, bins).Cast(I64)
	found, err := measure(occurs.trues(), values, inverse, counts)
	if err != nil {
		return nil, nil, nil, err
	}
	return values.start(op, found[0]), inverse, counts.start(op, found[0]), nil
}

// uniqueBySorting is Unique for the entries of an axis of t, when that has the given shape.
func (t *Tensor) uniqueBySorting(shape []int, along int, inverseShape []int) (values, inverse, counts *Tensor, err error) {
	const op = "Unique"
	x, n, width := t.stopGradient().reshape(shape), shape[along], graph.Size(resized(shape, along, 1))
	rows := x.moveAxis(along, 0).reshape([]int{n, width})
	order := rows.lexicalOrder(op)
	sorted := rows.take(op, 0, order)
	opens := t.dev.constant(Bool, 1, n) // whether a row is the first of its kind
	if n > 1 {
		opens = sorted.Narrow(0, 1, n-1).Ne(sorted.Narrow(0, 0, n-1)).Any(1).padWith(1, 0, 1, 0)
	}
	defer order.Free()
	defer opens.Free()
	found, err := measure(opens.trues(), opens, order, t)
	if err != nil {
		return nil, nil, nil, err
	}
	distinct, room, dtype := found[0], capacity(found[0], width, n), positionType(n)
	upTo := opens.Cast(dtype).scan()
	// After the start of the last run comes n.
	starts := t.dev.sized(dtype, float64(n)).expand([]int{room + 1}).scatter(op, 0, upTo.only(opens).Sub(literal(1)), t.dev.positions(n))
	first := starts.Narrow(0, 0, room)
	values, counts = x.takeCounted(op, along, order.gather(op, 0, first), distinct), starts.Narrow(0, 1, room).Sub(first).Cast(I64)
	inverse = upTo.Sub(literal(1)).packed(op, order, n).Cast(I64).reshape(inverseShape)
	if err := Eval(values, inverse, counts); err != nil {
		return nil, nil, nil, err
	}
	return values.start(op, resized(shape, along, distinct)...), inverse, counts.start(op, distinct), nil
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
