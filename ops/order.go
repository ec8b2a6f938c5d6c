package ops

import (
	"math"
	"math/bits"

	"github.com/weft-ml/weft/backend"
	"github.com/weft-ml/weft/internal/graph"
	"github.com/weft-ml/weft/internal/kernel/spec"
)

// onRows applies f to t with an axis moved to the end, and moves it back. A tensor with no axes
// counts as a vector.
func (t *Tensor) onRows(op string, axis int, f func(rows *Tensor) *Tensor) *Tensor {
	last := max(len(t.shape), 1) - 1
	axis = t.axisOf(op, axis, last+1)
	return f(t.raised(1).moveAxis(axis, last)).moveAxis(last, axis).reshape(t.shape)
}

// rowKernel returns the result, of t's shape, of a kernel on t as a matrix of rows; or nil, as [kernel] does.
func (t *Tensor) rowKernel(name string, attr []int, dtype DType) *Tensor {
	shape := []int{t.Numel() / t.Size(-1), t.Size(-1)}
	if k := kernel(name, attr, 0, dtype, shape, t.reshape(shape)); k != nil {
		return k.field(0, dtype, shape).reshape(t.shape)
	}
	return nil
}

// CumSum returns the running sum along an axis. Bool and integers are summed as I64.
func (t *Tensor) CumSum(axis int) *Tensor {
	if !t.dtype.IsFloat() {
		t = t.Cast(I64)
	}
	return t.onRows("CumSum", axis, func(rows *Tensor) *Tensor { return rows.wide().scan().Cast(t.dtype) })
}

func (t *Tensor) scan() *Tensor {
	last := len(t.shape) - 1
	n := t.shape[last]
	if n <= 1 || t.Numel() == 0 {
		return t
	}
	if out := t.rowKernel("CumSum", spec.ScanAttr(backend.Add), t.dtype); out != nil {
		return out.withRule("CumSum", func(c chain) *Tensor { return c.g.Flip(-1).scan().Flip(-1) }, t)
	}
	for reach := 1; reach < n; reach *= 2 {
		t = t.Add(t.Narrow(last, 0, n-reach).padWith(0, last, reach, 0))
	}
	return t
}

// An Order is a direction in which to sort.
type Order bool

// The two directions.
const (
	Ascending  Order = false
	Descending Order = true
)

// ArgSort returns, as I64, the positions that sort an axis. Equal elements keep their order, and
// NaN is greater than any number.
func (t *Tensor) ArgSort(axis int, order Order) *Tensor { return t.argSort("ArgSort", axis, order) }

// Sort returns t sorted along an axis, and the result of [Tensor.ArgSort].
func (t *Tensor) Sort(axis int, order Order) (values, indices *Tensor) {
	indices = t.argSort("Sort", axis, order)
	if len(t.shape) == 0 {
		return t, indices
	}
	return t.gather("Sort", t.axis("Sort", axis), indices), indices
}

// TopK returns the first k entries of [Tensor.Sort] in descending order.
func (t *Tensor) TopK(axis, k int) (values, indices *Tensor) {
	axis = t.axis("TopK", axis)
	switch numbers.check("TopK", t); {
	case k < 0 || k > t.shape[axis]:
		panic(mistake("TopK", t).because("axis %d does not have %d elements", axis, k))
	case k == 1:
		indices = t.ArgMax(axis, Keep)
	default:
		n, rows := t.shape[axis], t.stopGradient().wide().moveAxis(axis, len(t.shape)-1)
		indices = rows.reshape([]int{graph.Size(resized(t.shape, axis, 1)), n}).greatest(k)
		indices = indices.reshape(resized(rows.shape, len(t.shape)-1, k)).moveAxis(len(t.shape)-1, axis)
	}
	return t.gather("TopK", axis, indices), indices
}

// greatest returns the first k positions of each row of a matrix in descending order, without sorting it all.
//
// A row is cut into runs, and only the k runs with the greatest maxima are sorted. An element of any
// other has k before it, one in each of those, and that holds among equals too, since both sorts are stable.
func (t *Tensor) greatest(k int) *Tensor {
	const op, shortest = "TopK", 64
	rows, n := t.shape[0], t.shape[1]
	if n < max(16*k, shortest) || rows*k == 0 {
		return t.argSort(op, 1, Descending).Narrow(1, 0, k)
	}
	width := min(1<<(bits.Len(uint(n/k))/2), 32) // about √(n/k); many runs are themselves taken in runs
	runs := ceilDiv(n, width)
	cut := t.padWith(sortsLast(t.dtype, Descending), 1, 0, runs*width-n).reshape([]int{rows, runs, width})
	best := cut.reduce(op, backend.ReduceMax, []int{rows, runs, 1}, nil).reshape([]int{rows, runs}).greatest(k)
	best = best.gather(op, 1, best.Cast(positionType(runs)).argSort(op, 1, Ascending)) // as they lie in the row

	candidates := cut.gather(op, 1, best.Unsqueeze(2).expand([]int{rows, k, width})).reshape([]int{rows, k * width})
	at := candidates.argSort(op, 1, Descending).Narrow(1, 0, k)
	shift := literal(bits.TrailingZeros(uint(width)))
	out := best.gather(op, 1, at.Shr(shift)).Shl(shift).Or(at.And(literal(width - 1)))
	return out.bounded(graph.Between(0, int64(n-1)))
}

func (t *Tensor) argSort(name string, axis int, order Order) *Tensor {
	if t.dtype == Bool {
		t = t.Cast(I32)
	}
	return t.wide().onRows(name, axis, func(keys *Tensor) *Tensor {
		n := keys.shape[len(keys.shape)-1]
		if n <= 1 || keys.Numel() == 0 {
			return t.dev.constant(I64, 0, keys.shape...)
		}
		out := keys.rowKernel(name, spec.SortAttr(order == Descending), I64)
		if out == nil {
			out = keys.sortingNetwork(order)
		}
		return out.bounded(graph.Between(0, int64(n-1)))
	})
}

// sortingNetwork is argSort along the last axis as a bitonic network, padded to a power of two.
func (t *Tensor) sortingNetwork(order Order) *Tensor {
	n := t.shape[len(t.shape)-1]
	rows, size := t.Numel()/n, 1<<bits.Len(uint(n-1))
	keys := t.stopGradient().reshape([]int{rows, n}).padWith(sortsLast(t.dtype, order), 1, 0, size-n)
	at := t.dev.positions(size).expand(keys.shape)
	lower := t.dev.iota(I32, 2, 1).Eq(literal(0))
	// exchange compares the two halves of each run of 2·half, mirrored or not.
	exchange := func(half int, mirrored ...int) {
		runs := []int{rows * size / (2 * half), 2, half}
		keys, at = keys.reshape(runs), at.reshape(runs)
		otherKeys, otherAt := keys.Flip(1).Flip(mirrored...), at.Flip(1).Flip(mirrored...)
		first, second := keys, otherKeys
		if order == Descending {
			first, second = second, first
		}
		leads := first.precedes(second).Or(second.precedes(first).Not().And(at.Lt(otherAt)))
		swap := leads.Xor(lower)
		keys, at = Where(swap, otherKeys, keys), Where(swap, otherAt, at)
	}
	for sorted := 1; sorted < size; sorted *= 2 {
		exchange(sorted, 2)
		for half := sorted / 2; half > 0; half /= 2 {
			exchange(half)
		}
	}
	return at.reshape([]int{rows, size}).Narrow(1, 0, n).Cast(I64).reshape(t.shape)
}

// precedes is t < u, where NaN is greater than any number.
func (t *Tensor) precedes(u *Tensor) *Tensor {
	return t.Eq(t).And(u.Le(t).Not())
}

// sortsLast returns a value of a compute type that nothing comes after.
func sortsLast(dtype DType, order Order) literal {
	switch {
	case dtype == U32 && order == Descending:
		return 0
	case dtype == U32:
		return math.MaxUint32
	case order == Descending:
		return literal(math.Inf(-1)) // Signed integers saturate.
	case dtype.IsFloat():
		return literal(math.NaN())
	default:
		return literal(math.Inf(1))
	}
}
