package optim

import (
	"math"
	"slices"

	"github.com/weft-ml/weft/ops"
)

// clip limits the gradients, first by value and then by their joint norm.
func (s *step) clip(grads []*ops.Tensor) {
	for i, g := range grads {
		if limit := s.params[i].clipValue; g != nil && limit > 0 {
			grads[i] = g.Clamp(-limit, limit)
		}
	}
	if s.common.clipNorm == 0 {
		return
	}
	present := slices.DeleteFunc(slices.Clone(grads), func(g *ops.Tensor) bool { return g == nil })
	if len(present) == 0 {
		s.agreed(ops.Zeros(s.dev, ops.F64, 2))
		return
	}
	n := normOf(present)
	dtype := n.scaled.DType()
	if s.round != nil {
		both := s.agreed(ops.Stack(0, n.scaled, n.scale).Cast(ops.F64)).Cast(dtype)
		n = norm{both.Select(0, 0), both.Select(0, 1)}
	}
	s.newNorm = n.scaled.Div(n.scale)
	// The factor is in two parts, as their product may be too small for the type. Stacking them has them computed
	// once, and not in the kernel of each update.
	limit := ops.Full(s.dev, dtype, s.common.clipNorm)
	within := s.newNorm.Le(limit)
	parts := ops.Stack(0, ops.Where(within, 1, n.scale), ops.Where(within, 1, limit.Div(n.scaled)))
	scale, factor := parts.Select(0, 0), parts.Select(0, 1)
	for i, g := range grads {
		if g != nil {
			grads[i] = g.Cast(dtype).Mul(scale).Mul(factor).Cast(g.DType())
		}
	}
}

// A norm is scaled / scale, where scale is a power of two that keeps the squares within their type.
type norm struct{ scaled, scale *ops.Tensor }

// normOf returns the joint Euclidean norm of tensors of F32 or F64. To read them only once, it sums their squares
// at three scales together, and then takes the sum that neither overflowed nor underflowed.
func normOf(tensors []*ops.Tensor) norm {
	// Raising the elements to floor changes no sum that overflowed, and keeps slow denormals out of the others.
	dtype, up, floor, least, most := ops.F32, 0x1p90, 0x1p30, 0x1p-64, float64(math.MaxFloat32)
	if slices.ContainsFunc(tensors, func(t *ops.Tensor) bool { return t.DType() == ops.F64 }) {
		dtype, up, floor, least, most = ops.F64, 0x1p600, 0x1p100, 0x1p-512, math.MaxFloat64
	}
	number := func(x float64) *ops.Tensor { return ops.Full(tensors[0].Device(), dtype, x) }
	larger, smaller, raised := number(up), number(1/up), number(floor)
	var sums [3]*ops.Tensor
	for _, t := range tensors {
		t = t.Cast(dtype)
		for i, x := range [...]*ops.Tensor{t.Mul(larger), t, t.Abs().Maximum(raised).Mul(smaller)} {
			if sum := x.Mul(x).Sum(); sums[i] == nil {
				sums[i] = sum
			} else {
				sums[i] = sums[i].Add(sum)
			}
		}
	}
	tiny, huge := sums[1].Lt(least), sums[1].Gt(most)
	return norm{
		scaled: ops.Where(tiny, sums[0], ops.Where(huge, sums[2], sums[1])).Sqrt(),
		scale:  ops.Where(tiny, larger, ops.Where(huge, smaller, 1)),
	}
}
