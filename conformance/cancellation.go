package conformance

import (
	"math"

	"github.com/weft-ml/weft/internal/kernel/scalar"
	"github.com/weft-ml/weft/ops"
)

// fewKeys is how many keys a query must see for its errors to average out as expectNear assumes.
const fewKeys = 32

// cancellation returns the errors that the gradients by q and k of a causal attention in the given type may
// have on account of the first queries, or nils if all see enough keys. The arguments are [batch, heads,
// rows, dim] in a finer type, and g is the gradient of the result.
//
// The gradient by a score is P·(g·v - g·Out). With few keys Out is near one of the values, so the
// difference can be far smaller than the error that g·Out has from the rounding of P and of Out.
func cancellation(dtype ops.DType, q, k, v, g *ops.Tensor) (dq, dk *ops.Tensor) {
	const spread = 4 // The odds that a sum of errors, each within ±e, exceeds this times √Σe² are below 10⁻¹⁰.
	queries, keys, dim, group := q.Size(2), k.Size(2), q.Size(3), q.Size(1)/k.Size(1)
	first := fewKeys - (keys - queries)
	if first <= 0 {
		return nil, nil
	}
	q, g = q.Narrow(2, 0, first), g.Narrow(2, 0, first)
	k, v = k.Narrow(2, 0, fewKeys).RepeatInterleave(1, group), v.Narrow(2, 0, fewKeys).RepeatInterleave(1, group)
	rounding := scalar.Precision(dtype).Epsilon / 2
	summing := scalar.Precision(ops.F32).Epsilon * (1 + math.Sqrt(float64(dim))/4)

	p := q.Attention(k, ops.Eye(q.Device(), q.DType(), fewKeys, fewKeys), ops.Causal())
	out := p.MatMul(v)
	difference := g.MatMul(v.Transpose(2, 3)).Sub(g.Mul(out).Sum(3, ops.Keep))
	rounded := out.Square().Add(p.Square().MatMul(v.Square())).Mul(g.Square()).Sum(3, ops.Keep).Sqrt().Mul(spread * rounding)
	summed := g.Abs().MatMul(v.Abs().Transpose(2, 3)).Add(g.Mul(out).Abs().Sum(3, ops.Keep)).Mul(summing)
	scores := p.Mul(rounded.Add(summed).Add(difference.Abs().Mul(rounding))).Div(math.Sqrt(float64(dim)))

	dk = scores.Transpose(2, 3).MatMul(q.Abs()).Unflatten(1, -1, group).Sum(2)
	return scores.MatMul(k.Abs()).Pad(0, 0, 0, 0, queries-first), dk.Pad(0, 0, 0, 0, keys-fewKeys)
}
