package linalg

import (
	"gonum.org/v1/gonum/blas"
	"gonum.org/v1/gonum/blas/blas64"

	"github.com/weft-ml/weft/ops"
)

// LstSq returns the X that minimises ‖A·X - B‖, for a [..., m, n] of any rank and b as for [Solve]. Of several, it is the
// one of least norm. It takes [RCond]. The result is the solution of torch.linalg.lstsq with the driver gelsd.
func LstSq(a, b ops.Value, options ...Option) *ops.Tensor {
	const op = "LstSq"
	x := matrices(op, a)
	return system(op, x, b, true, false, newLeastSquares(op, x, options).solve)
}

// Pinv returns the Moore-Penrose pseudoinverse of a [..., m, n], as [..., n, m]. It takes [RCond].
func Pinv(a ops.Value, options ...Option) *ops.Tensor {
	const op = "Pinv"
	x := matrices(op, a)
	l, m, n := newLeastSquares(op, x, options), x.Size(-2), x.Size(-1)
	// identity is the smaller right-hand side: the pseudoinverse of a tall matrix is that of its transpose, transposed.
	identity := ops.Eye(x.Device(), x.DType(), min(m, n), min(m, n)).Expand(append(batchOf(x), min(m, n), min(m, n))...)
	if m > n {
		return mT(l.solve(mT(x), identity))
	}
	return l.solve(x, identity)
}

type leastSquares struct {
	op    string
	rcond float64
}

func newLeastSquares(op string, a *ops.Tensor, options []Option) leastSquares {
	rcond, given := configure(op, "RCond", options)["RCond"]
	if !given {
		if rcond = float64(max(a.Size(-2), a.Size(-1))) * 0x1p-52; a.DType() == ops.F32 {
			rcond *= 0x1p29
		}
	}
	return leastSquares{op, rcond}
}

func (l leastSquares) solve(a, b *ops.Tensor) *ops.Tensor {
	return routine{l.op, [][]int{{a.Size(-1), b.Size(-1)}}, l.run, l.gradient}.apply(a, b)[0]
}

// run computes V·S⁺·Uᵀ·B.
func (l leastSquares) run(in, out []matrix) error {
	a, b := in[0], in[1]
	k := min(a.Rows, a.Cols)
	u, s, vh, c := newMatrix(a.Rows, k), make([]float64, k), newMatrix(k, a.Cols), newMatrix(k, b.Cols)
	if err := factorSVD(a, u, s, vh); err != nil || len(c.Data) == 0 {
		return err
	}
	blas64.Gemm(blas.Trans, blas.NoTrans, 1, u, b, 0, c)
	for i, value := range s {
		if value <= l.rcond*s[0] {
			clear(row(c, i))
			continue
		}
		for j := range c.Cols {
			row(c, i)[j] /= value
		}
	}
	blas64.Gemm(blas.Trans, blas.NoTrans, 1, vh, c, 0, out[0])
	return nil
}

// gradient is Golub and Pereyra's, which holds while the rank stays as it is.
func (l leastSquares) gradient(_ int, g *ops.Tensor, in, out []*ops.Tensor) []*ops.Tensor {
	a, b, x := in[0], in[1], out[0]
	both := l.solve(mT(a), ops.Concat(-1, g, x)).SplitSizes(-1, g.Size(-1), g.Size(-1))
	byB, dual := both[0], both[1]
	residual, unreached := b.Sub(a.MatMul(x)), g.Sub(mT(a).MatMul(byB))
	return []*ops.Tensor{residual.MatMul(mT(l.solve(a, byB))).Add(dual.MatMul(mT(unreached))).Sub(byB.MatMul(mT(x))), byB}
}
