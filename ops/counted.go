package ops

import (
	"math/bits"
	"slices"

	"github.com/weft-ml/weft/internal/graph"
	"github.com/weft-ml/weft/internal/lazy"
)

// An operation whose size depends on data takes two evaluations. The first counts. The second computes the result
// with room to spare, so that many counts share a plan, and the tensor that is returned is the start of that memory.

// measure reads integers. With them it evaluates the tensors, some of which may be nil, that the second evaluation
// starts from, so that it repeats no work and sees the very numbers that were counted.
func measure(sizes *Tensor, with ...*Tensor) ([]int, error) {
	if err := Eval(append(slices.DeleteFunc(with, func(t *Tensor) bool { return t == nil }), sizes)...); err != nil {
		return nil, err
	}
	return ToSlice[int](sizes)
}

// capacity returns how many rows of a given width to compute if n are needed, and no more than most ever are.
func capacity(n, width, most int) int {
	const least = 4096 // elements, which cost next to nothing
	return min(1<<bits.Len(uint(max(n, least/max(width, 1), 1)-1)), most)
}

// trimmed evaluates t, and returns its first elements in the given shape, which compiles nothing.
func (t *Tensor) trimmed(op string, shape ...int) (*Tensor, error) {
	whole := t.stopGradient() // One plan must not meet the memory in two shapes, so t itself does not get it.
	if err := Eval(whole); err != nil {
		return nil, err
	}
	out := t.dev.source(lazy.Op{Name: op, Role: lazy.Data, DType: t.dtype, Shape: shape}).bounded(t.bounds())
	t.dev.evaluator().Share(&out.nodeHandle, whole.node())
	if t.dtype.IsFloat() {
		out = out.withRule(op, func(c chain) *Tensor {
			return c.g.Flatten(0, -1).padWith(0, 0, 0, c.x().Numel()-c.g.Numel()).reshape(c.x().shape)
		}, t)
		t.dev.evaluator().Adopt(&out.nodeHandle, whole.node())
	}
	return out, nil
}

// slots numbers the true elements of t in row-major order, as a vector with -1 for the others. It also returns how
// many they are, as a vector of one.
func (t *Tensor) slots() (slots, count *Tensor) {
	n := t.Numel()
	flags := t.reshape([]int{n})
	upTo := flags.Cast(positionType(n)).scan()
	if n == 0 {
		return upTo, t.dev.constant(I32, 0, 1)
	}
	return upTo.only(flags).Sub(literal(1)), upTo.Narrow(0, n-1, 1)
}

// packed returns a vector of the given size with each element of the vector t in its slot, and then zeros.
func (t *Tensor) packed(op string, slots *Tensor, size int) *Tensor {
	return t.dev.constant(t.dtype, 0, size).scatter(op, 0, slots, t)
}

// Nonzero returns the positions of the elements that are not zero, in row-major order, as I64 of shape
// [count, t.Dim()].
//
// The shape depends on the data, so Nonzero evaluates t, waits for the device, and returns the error of that. It
// compiles once for all counts up to a power of two; what is computed from the result compiles for each, as
// for any new shape.
func (t *Tensor) Nonzero() (*Tensor, error) {
	const op = "Nonzero"
	slots, count := t.Cast(Bool).slots()
	n, err := measure(count, slots)
	if err != nil {
		return nil, err
	}
	rank := len(t.shape)
	if rank == 0 || t.Numel() == 0 {
		return t.dev.constant(I64, 0, n[0], rank), nil
	}
	rest := t.dev.positions(t.Numel()).packed(op, slots, capacity(n[0], 1, t.Numel()))
	coordinates := make([]*Tensor, rank)
	for axis := rank - 1; axis > 0; axis-- {
		above := rest.quotient(t.shape[axis])
		coordinates[axis], rest = rest.Sub(above.Mul(literal(t.shape[axis]))).Cast(I64), above
	}
	coordinates[0] = rest.Cast(I64)
	return Stack(1, coordinates...).trimmed(op, n[0], rank)
}

// quotient returns t / d for positions t. Those of I32 are multiplied by the reciprocal instead, which is exact
// with 31 more bits than d has, and unlike a division has vector instructions.
func (t *Tensor) quotient(d int) *Tensor {
	if t.dtype != I32 {
		return t.TruncDiv(literal(d))
	}
	shift := 31 + bits.Len(uint(d-1))
	return t.Cast(I64).Mul(literal(ceilDiv(1<<shift, d))).Shr(literal(shift)).Cast(I32)
}

// MaskedSelect returns a vector of the elements of t where the Bool mask is true, in row-major order. The two
// broadcast. It waits for the device, as [Tensor.Nonzero] does.
func (t *Tensor) MaskedSelect(mask *Tensor) (*Tensor, error) {
	const op = "MaskedSelect"
	booleans.check(op, required(op, mask))
	t.beside(op, mask)
	shape := broadcastAll(op, t, mask)
	slots, count := mask.expand(shape).slots()
	n, err := measure(count, slots, t)
	if err != nil {
		return nil, err
	}
	return t.expand(shape).reshape(slots.shape).packed(op, slots, capacity(n[0], 1, slots.Numel())).trimmed(op, n[0])
}

// takeCounted evaluates the entries of an axis that the first n elements of a vector name. n is no part of the plan.
func (t *Tensor) takeCounted(op string, axis int, index *Tensor, n int) (*Tensor, error) {
	outer, size := graph.Size(t.shape[:axis]), t.shape[axis]
	if outer != 1 { // The n entries of each outer position follow those of the one before at once.
		row := t.dev.positions(outer * index.Numel())
		above := row.TruncDiv(max(n, 1))
		index = above.Cast(I64).Mul(literal(size)).Add(index.gather(op, 0, row.Sub(above.Mul(n))).Cast(I64))
	}
	rows := t.reshape([]int{outer * size, graph.Size(t.shape[axis+1:])})
	return rows.take(op, 0, index).trimmed(op, resized(t.shape, axis, n)...)
}
