package ops

import "slices"

// CDist returns the p-norm of the difference between each row of t, [..., n, d], and each of other, [..., m, d], as
// [..., n, m]. The leading axes broadcast, and p is at least 0. The gradient of a distance of 0 is 0.
//
// For p = 2 and more than 25 rows on either side it is, as in PyTorch, a matmul. That is much faster, but in F32 leaves
// an error of about a thousandth of the rows' own length in a distance that is much shorter than they are.
func (t *Tensor) CDist(other Value, p float64) *Tensor {
	const op, few = "CDist", 25
	u := t.partner(op, floats, required(op, other))
	if len(t.shape) < 2 || len(u.shape) < 2 || t.Size(-1) != u.Size(-1) {
		panic(mistake(op, t, u).because("both must be matrices, or batches of them, with as many columns"))
	}
	batch, ok := broadcast(t.shape[:len(t.shape)-2], u.shape[:len(u.shape)-2])
	if !ok || !(p >= 0) {
		panic(mistake(op, t, u).because("the leading axes must broadcast, and p, which is %v, be at least 0", p))
	}
	a, b, shape := t.wide(), u.wide(), checkShape(op, slices.Concat(batch, []int{t.Size(-2), u.Size(-2)}))
	switch {
	case t.Size(-1) == 0:
		return t.dev.constant(t.dtype, 0, shape...)
	case p == 2 && max(t.Size(-2), u.Size(-2)) > few:
		lengths := a.Square().Sum(-1, Keep).Add(b.Square().Sum(-1).Unsqueeze(-2))
		return a.Mul(literal(-2)).MatMul(b.Transpose(-1, -2)).Add(lengths).ReLU().root(op).Cast(t.dtype)
	}
	return a.Unsqueeze(-2).Sub(b.Unsqueeze(-3)).Norm(p, -1).Cast(t.dtype)
}
