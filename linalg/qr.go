package linalg

import (
	"gonum.org/v1/gonum/lapack/lapack64"

	"github.com/weft-ml/weft/ops"
)

// QR returns A = Q·R for a [..., m, n]: q [..., m, k] with orthonormal columns and r [..., k, n] upper triangular, where k is
// min(m, n), or m with [Complete]. Signs are LAPACK's. The gradient needs the first min(m, n) columns to be
// independent, and there is none if k > n.
func QR(a ops.Value, options ...Option) (q, r *ops.Tensor) {
	const op = "QR"
	x := matrices(op, a)
	m, n := x.Size(-2), x.Size(-1)
	k := min(m, n)
	if configure(op, "Complete", options).has("Complete") {
		k = m
	}
	out := routine{op, [][]int{{m, k}, {k, n}}, factorQR, gradientOfQR}.apply(x)
	return out[0], out[1]
}

func factorQR(in, out []matrix) error {
	a, q, r := in[0], out[0], out[1]
	tau := make([]float64, min(a.Rows, a.Cols))
	if len(tau) == 0 {
		setIdentity(q)
		return nil
	}
	withWork(func(work []float64, size int) { lapack64.Geqrf(a, tau, work, size) })
	for i := range a.Rows {
		if copy(row(q, i), row(a, i)); i < len(tau) {
			copy(row(r, i)[i:], row(a, i)[i:])
		}
	}
	withWork(func(work []float64, size int) { lapack64.Orgqr(q, tau, work, size) })
	return nil
}

func gradientOfQR(result int, g *ops.Tensor, in, out []*ops.Tensor) []*ops.Tensor {
	q, r := out[0], out[1]
	m, k, n := q.Size(-2), q.Size(-1), r.Size(-1)
	if k > n {
		panic(mistake("QR", "a complete Q with more columns than the matrix has no gradient", in[0]))
	}
	// divide returns x·R⁻ᵀ for the square that R starts with.
	divide := func(x *ops.Tensor) *ops.Tensor {
		return mT(triangle{op: "the gradient of QR", upper: true}.solve(r.Narrow(-1, 0, k), mT(x)))
	}
	byQ, byR := g, ops.ZerosLike(r)
	if result == 1 {
		byQ, byR = ops.ZerosLike(q), g
	}
	b := byR.MatMul(mT(r)).Sub(mT(q).MatMul(byQ))
	if m >= n {
		return []*ops.Tensor{divide(byQ.Add(q.MatMul(mirrored(mT(b)))))}
	}
	return []*ops.Tensor{divide(q.MatMul(skew(mT(b)).Tril(0))).Pad(0, 0, n-m).Add(q.MatMul(byR))}
}
