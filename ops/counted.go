package ops

import (
	"math/bits"
	"slices"

	"github.com/weft-ml/weft/internal/graph"
	"github.com/weft-ml/weft/internal/lazy"
)

// An operation whose size depends on data takes two evaluations. The first counts. The second computes the result
// with room to spare, so that many counts share a plan, and the tensor that is returned is the start of that memory.
// What passes from the first to the second is small or is freed, since collecting it takes longer than a GPU's work.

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
	n = max(n, least/max(width, 1), 1)
	step := 1 << max(bits.Len(uint(n-1))-3, 0) // which wastes a fifth at most
	return min(ceilDiv(n, step)*step, most)
}

// trimmed evaluates t, and returns its first elements in the given shape, which compiles nothing.
func (t *Tensor) trimmed(op string, shape ...int) (*Tensor, error) {
	whole := t.stopGradient()
	if err := Eval(whole); err != nil {
		return nil, err
	}
	out := whole.start(op, shape...)
	if t.dtype.IsFloat() {
		out = out.withRule(op, func(c chain) *Tensor {
			return c.g.Flatten(0, -1).padWith(0, 0, 0, c.x().Numel()-c.g.Numel()).reshape(c.x().shape)
		}, t)
		t.dev.evaluator().Adopt(&out.nodeHandle, whole.node())
	}
	return out, nil
}

// start returns the first elements of t, which has been evaluated, in the given shape and with no gradient. One plan
// must not meet the memory in two shapes, so nothing may use t afterwards.
func (t *Tensor) start(op string, shape ...int) *Tensor {
	out := t.dev.source(lazy.Op{Name: op, Role: lazy.Data, DType: t.dtype, Shape: shape}).bounded(t.bounds())
	t.dev.evaluator().Share(&out.nodeHandle, t.node())
	return out
}

// trues returns how many elements of t are true.
func (t *Tensor) trues() *Tensor { return t.Cast(positionType(t.Numel())).sum(ones(len(t.shape))) }

// slots numbers the true elements of t in row-major order, as a vector with -1 for the others.
func (t *Tensor) slots() *Tensor {
	flags := t.Flatten(0, -1)
	return flags.Cast(positionType(t.Numel())).scan().only(flags).Sub(literal(1))
}

// packed returns a vector of the given size with each element of the vector t in its slot, and then zeros.
func (t *Tensor) packed(op string, slots *Tensor, size int) *Tensor {
	return t.dev.constant(t.dtype, 0, size).scatter(op, 0, slots, t)
}

// Nonzero returns the positions of the elements that are not zero, in row-major order, as I64 of shape
// [count, t.Dim()].
//
// The shape depends on the data, so Nonzero evaluates t, waits for the device, and returns the error of that. A new
// count compiles nothing.
func (t *Tensor) Nonzero() (*Tensor, error) {
	const op = "Nonzero"
	flags, rank := t.Cast(Bool), len(t.shape)
	if flags != t {
		defer flags.Free()
	}
	n, err := measure(flags.trues(), flags)
	if err != nil {
		return nil, err
	}
	if rank == 0 || t.Numel() == 0 {
		return t.dev.constant(I64, 0, n[0], rank), nil
	}
	room := capacity(n[0], 1, t.Numel())
	return call(op, coordinatesOfTrues, I64, []int{room, rank}, []int{room}, flags).trimmed(op, n[0], rank)
}

// coordinatesOfTrues is the formula of Nonzero. Its attribute is the number of rows, of which those to spare are zeros.
func coordinatesOfTrues(in []*Tensor, attr []int) *Tensor {
	flags := in[0]
	rest := flags.dev.positions(flags.Numel()).packed("Nonzero", flags.slots(), attr[0])
	coordinates := make([]*Tensor, len(flags.shape))
	for axis := len(flags.shape) - 1; axis > 0; axis-- {
		above := rest.quotient(flags.shape[axis])
		coordinates[axis], rest = rest.Sub(above.Mul(sized(flags.shape[axis]))).Cast(I64), above
	}
	coordinates[0] = rest.Cast(I64)
	return Stack(1, coordinates...)
}

// quotient returns t / d for positions t. Those of I32 are multiplied by the reciprocal instead, which is exact
// with 31 more bits than d has, and unlike a division has vector instructions.
func (t *Tensor) quotient(d int) *Tensor {
	if t.dtype != I32 {
		return t.TruncDiv(sized(d))
	}
	shift := 31 + bits.Len(uint(d-1))
	return t.Cast(I64).Mul(sized(ceilDiv(1<<shift, d))).Shr(sized(shift)).Cast(I32)
}

// MaskedSelect returns a vector of the elements of t where the Bool mask is true, in row-major order. The two
// broadcast. It waits for the device, as [Tensor.Nonzero] does.
func (t *Tensor) MaskedSelect(mask *Tensor) (*Tensor, error) {
	const op = "MaskedSelect"
	booleans.check(op, required(op, mask))
	t.beside(op, mask)
	shape := broadcastAll(op, t, mask)
	flags := mask.expand(shape)
	n, err := measure(flags.trues(), mask, t)
	if err != nil {
		return nil, err
	}
	return t.expand(shape).Flatten(0, -1).packed(op, flags.slots(), capacity(n[0], 1, flags.Numel())).trimmed(op, n[0])
}

// takeCounted returns an array that starts with the entries of an axis that the first n elements of a vector name.
// n is no part of the plan.
func (t *Tensor) takeCounted(op string, axis int, index *Tensor, n int) *Tensor {
	outer, size := graph.Size(t.shape[:axis]), t.shape[axis]
	if outer != 1 { // The n entries of each outer position follow those of the one before at once.
		row := t.dev.positions(outer * index.Numel())
		above := row.TruncDiv(max(n, 1))
		index = above.Cast(I64).Mul(sized(size)).Add(index.gather(op, 0, row.Sub(above.Mul(n))).Cast(I64))
	}
	rows := t.reshape([]int{outer * size, graph.Size(t.shape[axis+1:])})
	return rows.take(op, 0, index)
}
