package linalg

import (
	"fmt"

	"gonum.org/v1/gonum/blas"
	"gonum.org/v1/gonum/blas/blas64"
	"gonum.org/v1/gonum/lapack/lapack64"

	"github.com/weft-ml/weft/ops"
)

// SolveTriangular is [Solve] for matrices b that reads only the lower triangle of a. It takes [Upper], [Right] and
// [UnitTriangular]. A zero on the diagonal is an [ErrSingular] of the evaluation.
func SolveTriangular(a, b ops.Value, options ...Option) *ops.Tensor {
	const op = "SolveTriangular"
	s := configure(op, "Upper Right UnitTriangular", options)
	t := triangle{op: op, upper: s.has("Upper") != s.has("Right"), unit: s.has("UnitTriangular")}
	return system(op, squares(op, a), b, false, s.has("Right"), t.solve)
}

// A triangle says which part of a matrix an operation solves with.
type triangle struct {
	op          string
	upper, unit bool
}

func (t triangle) transposed() triangle { return triangle{t.op, !t.upper, t.unit} }

func (t triangle) solve(a, b *ops.Tensor) *ops.Tensor {
	uplo, diag, skipped := blas.Lower, blas.NonUnit, 0
	if t.upper {
		uplo = blas.Upper
	}
	if t.unit {
		diag, skipped = blas.Unit, 1
	}
	return routine{t.op, [][]int{{b.Size(-2), b.Size(-1)}}, func(in, out []matrix) error {
		a := in[0]
		for i := range a.Rows {
			if !t.unit && row(a, i)[i] == 0 {
				return fmt.Errorf("%w: element %d of the diagonal is zero", ErrSingular, i)
			}
		}
		copy(out[0].Data, in[1].Data)
		blas64.Trsm(blas.Left, blas.NoTrans, 1, blas64.Triangular{Uplo: uplo, Diag: diag, N: a.Rows, Stride: a.Stride, Data: a.Data}, out[0])
		return nil
	}, func(_ int, g *ops.Tensor, in, out []*ops.Tensor) []*ops.Tensor {
		byB := t.transposed().solve(mT(in[0]), g)
		byA := byB.MatMul(mT(out[0])).Neg()
		if t.upper {
			return []*ops.Tensor{byA.Triu(skipped), byB}
		}
		return []*ops.Tensor{byA.Tril(-skipped), byB}
	}}.apply(a, b)[0]
}

// Cholesky returns the lower triangular L of A = L·Lᵀ, or with [Upper] the U of A = Uᵀ·U, for symmetric a [..., n, n],
// of which it reads that triangle. The gradient is symmetric. A matrix that is not positive definite is an
// [ErrIndefinite] of the evaluation.
func Cholesky(a ops.Value, options ...Option) *ops.Tensor {
	const op = "Cholesky"
	x := squares(op, a)
	if configure(op, "Upper", options).has("Upper") {
		return mT(Cholesky(mT(x)))
	}
	n := x.Size(-1)
	return routine{op, [][]int{{n, n}}, func(in, out []matrix) error {
		l := out[0]
		for i := range n {
			copy(row(l, i)[:i+1], row(in[0], i))
		}
		if _, ok := lapack64.Potrf(blas64.Symmetric{Uplo: blas.Lower, N: n, Stride: l.Stride, Data: l.Data}); !ok {
			return ErrIndefinite
		}
		return nil
	}, func(_ int, g *ops.Tensor, _, out []*ops.Tensor) []*ops.Tensor {
		u, t := mT(out[0]), triangle{op: "the gradient of Cholesky", upper: true}
		half := t.solve(u, mirrored(u.MatMul(g)).Mul(0.5))
		return []*ops.Tensor{t.solve(u, mT(half))}
	}}.apply(x)[0]
}

// CholeskySolve returns the X of A·X = B for matrices b, given the factor of A that [Cholesky] returns. It takes [Upper].
// The arguments are in the order of torch.cholesky_solve.
func CholeskySolve(b, factor ops.Value, options ...Option) *ops.Tensor {
	const op = "CholeskySolve"
	l, lower := squares(op, factor), triangle{op: op}
	if configure(op, "Upper", options).has("Upper") {
		l = mT(l)
	}
	return system(op, l, b, false, false, func(l, b *ops.Tensor) *ops.Tensor {
		return lower.transposed().solve(mT(l), lower.solve(l, b))
	})
}
