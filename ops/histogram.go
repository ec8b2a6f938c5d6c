package ops

import (
	"errors"
	"fmt"
	"math"
)

// tally returns the sums of weights, a vector of a compute type, in the bins that t names. An index out of range
// adds nothing. Few bins are kept in several copies, so that threads seldom meet and no sum grows long.
func (t *Tensor) tally(op string, weights *Tensor, bins int) *Tensor {
	n := t.Numel()
	copies := min(max(n/(16*bins), 1), 256)
	rows := func(v *Tensor, fill literal) *Tensor {
		return v.padWith(fill, 0, 0, ceilDiv(n, copies)*copies-n).reshape([]int{copies, ceilDiv(n, copies)})
	}
	sums := t.dev.constant(weights.dtype, 0, copies, bins).scatterAdd(op, 1, rows(t, -1), rows(weights, 0))
	return sums.sum([]int{1, bins}).reshape([]int{bins})
}

// count is tally of ones.
func (t *Tensor) count(op string, bins int) *Tensor {
	return t.tally(op, t.dev.constant(positionType(t.Numel()), 1, t.shape...), bins)
}

var errRange = errors.New("Histc: the elements have no finite range")

// Histc counts the elements of t in equal bins from lo to hi, both included, and leaves out the others and NaN. If
// lo equals hi, the range is that of the elements, which must be finite, or 1 to either side if they are all equal.
// The counts have t's type, or F32 for F16 and BF16.
func (t *Tensor) Histc(bins int, lo, hi float64) *Tensor {
	const op = "Histc"
	floats.check(op, t)
	if checkCount(op, "the number of bins", bins, 1); !(lo <= hi) || math.IsInf(lo, 0) || math.IsInf(hi, 0) {
		panic(mistake(op, t).because("[%v, %v] is not a finite range", lo, hi))
	}
	x := t.stopGradient().wide().Flatten(0, -1)
	from, to := t.dev.operand(op, x.dtype, lo), t.dev.operand(op, x.dtype, hi)
	if lo == hi && x.Numel() > 0 {
		from, to = x.Min(), x.Max()
		margin := from.Eq(to).Cast(x.dtype)
		from, to = from.Sub(margin).provided(from.IsFinite().And(to.IsFinite()), errRange), to.Add(margin)
	}
	// A power of two keeps a huge range, times the number of bins, from overflowing.
	unit := Where(to.Sub(from).Gt(farOut), 1/farOut, t.dev.constant(x.dtype, 1))
	place := x.Mul(unit).Sub(from.Mul(unit)).Mul(sized(bins)).Div(to.Mul(unit).Sub(from.Mul(unit)))
	bin := place.Cast(positionType(bins)).Minimum(sized(bins - 1))
	return Where(x.Ge(from).And(x.Le(to)), bin, literal(-1)).count(op, bins).Cast(x.dtype)
}

// Bincount returns, as I64, how often each number from 0 on occurs in t, a vector of integers. With weights, which
// may be nil and are as many, it returns the sum of those of each number instead, in their type. The result ends at the
// greatest number, or has minLength elements if that is more. A negative number is an [ErrIndex]. It waits for the
// device, as [Tensor.Nonzero] does.
func (t *Tensor) Bincount(weights *Tensor, minLength int) (*Tensor, error) {
	const op = "Bincount"
	integers.check(op, t)
	checkCount(op, "the least length", minLength, 0)
	if len(t.shape) != 1 || weights != nil && (len(weights.shape) != 1 || weights.Numel() != t.Numel()) {
		panic(mistake(op, t, weights).because("the numbers, and any weights, must be vectors of one size"))
	}
	if weights != nil {
		numbers.check(op, weights)
		t.beside(op, weights)
	}
	index := t
	if !indices.has(t.dtype) {
		index = t.Cast(I64)
	}
	n := minLength
	if t.Numel() > 0 {
		ends, err := measure(Stack(0, index.Min(), index.Max()), t, weights)
		if err != nil {
			return nil, err
		}
		if ends[0] < 0 || ends[1] >= maxElements/2 {
			return nil, fmt.Errorf("%s: %w: the numbers go from %d to %d", op, ErrIndex, ends[0], ends[1])
		}
		n = max(n, ends[1]+1)
	}
	bins := capacity(n, 1, maxElements)
	if weights == nil {
		return index.count(op, bins).Cast(I64).trimmed(op, n)
	}
	return index.tally(op, weights.wide(), bins).Cast(weights.dtype).trimmed(op, n)
}
