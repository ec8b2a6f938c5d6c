package linalg

import (
	"math"

	"gonum.org/v1/gonum/blas"
	"gonum.org/v1/gonum/blas/blas64"
	"gonum.org/v1/gonum/lapack"
	"gonum.org/v1/gonum/lapack/lapack64"

	"github.com/weft-ml/weft/ops"
)

// Eigh returns the eigenvalues [..., n] of symmetric a [..., n, n] in ascending order, and its eigenvectors as the columns
// of [..., n, n]. It reads the lower triangle, or takes [Upper]. The largest element of each vector is positive.
//
// The gradient is symmetric. That through the vectors is finite only if the values are distinct.
func Eigh(a ops.Value, options ...Option) (values, vectors *ops.Tensor) {
	return eigh("Eigh", a, options)
}

// Eigvalsh returns the values of [Eigh].
func Eigvalsh(a ops.Value, options ...Option) *ops.Tensor {
	values, _ := eigh("Eigvalsh", a, options)
	return values
}

func eigh(op string, a ops.Value, options []Option) (values, vectors *ops.Tensor) {
	x := squares(op, a)
	if configure(op, "Upper", options).has("Upper") {
		x = mT(x)
	}
	n := x.Size(-1)
	out := routine{op, [][]int{{n}, {n, n}}, func(in, out []matrix) error {
		v, ok := out[1], true
		for i := range n {
			copy(row(v, i)[:i+1], row(in[0], i))
		}
		if err := checkFinite(v); err != nil || n == 0 {
			return err
		}
		withWork(func(work []float64, size int) {
			ok = lapack64.Syev(lapack.EVCompute, blas64.Symmetric{Uplo: blas.Lower, N: n, Stride: n, Data: v.Data}, out[0].Data, work, size)
		})
		if !ok {
			return ErrConvergence
		}
		for j := range n {
			orient(v, j)
		}
		return nil
	}, func(result int, g *ops.Tensor, _, out []*ops.Tensor) []*ops.Tensor {
		v := out[1]
		if result == 0 {
			return []*ops.Tensor{v.Mul(g.Unsqueeze(-2)).MatMul(mT(v))}
		}
		return []*ops.Tensor{v.MatMul(skew(mT(v).MatMul(g)).Div(gaps(out[0]).Mul(2))).MatMul(mT(v))}
	}}.apply(x)
	return out[0], out[1]
}

// orient makes the largest element of column j positive, and returns the sign that it multiplied by.
func orient(m matrix, j int) float64 {
	column := blas64.Vector{N: m.Rows, Inc: m.Stride, Data: m.Data[j:]}
	sign := math.Copysign(1, row(m, blas64.Iamax(column))[j])
	blas64.Scal(sign, column)
	return sign
}

// gaps returns x[j] - x[i] at [i, j], with ones on the diagonal.
func gaps(x *ops.Tensor) *ops.Tensor {
	n := x.Size(-1)
	return x.Unsqueeze(-2).Sub(x.Unsqueeze(-1)).Add(ops.Eye(x.Device(), x.DType(), n, n))
}

// SVD returns A = U·diag(S)·Vᵀ for a [..., m, n]: u [..., m, m], the k = min(m, n) singular values s [..., k] in descending
// order, and vh [..., n, n]. With [Reduced], u has k columns and vh has k rows. The largest element of each column of u is positive.
//
// The gradient ignores vectors past the first k. That through the vectors is finite only if the values are distinct
// and, unless m = n, not zero.
func SVD(a ops.Value, options ...Option) (u, s, vh *ops.Tensor) {
	return svd("SVD", a, configure("SVD", "Reduced", options).has("Reduced"))
}

// SVDVals returns the values of [SVD].
func SVDVals(a ops.Value) *ops.Tensor {
	_, s, _ := svd("SVDVals", a, true)
	return s
}

func svd(op string, a ops.Value, reduced bool) (u, s, vh *ops.Tensor) {
	x := matrices(op, a)
	m, n := x.Size(-2), x.Size(-1)
	k := min(m, n)
	shapes := [][]int{{m, m}, {k}, {n, n}}
	if reduced {
		shapes = [][]int{{m, k}, {k}, {k, n}}
	}
	out := routine{op, shapes, func(in, out []matrix) error {
		return factorSVD(in[0], out[0], out[1].Data, out[2])
	}, gradientOfSVD}.apply(x)
	return out[0], out[1], out[2]
}

// factorSVD overwrites a, and fills u, s and vh, which are zeros.
func factorSVD(a, u matrix, s []float64, vh matrix) error {
	if err := checkFinite(a); err != nil || len(s) == 0 {
		setIdentity(u)
		setIdentity(vh)
		return err
	}
	job, ok := lapack.SVDStore, true
	if u.Cols > len(s) || vh.Rows > len(s) {
		job = lapack.SVDAll
	}
	if withWork(func(work []float64, size int) { ok = lapack64.Gesvd(job, job, a, u, vh, s, work, size) }); !ok {
		return ErrConvergence
	}
	for j := range u.Cols {
		if sign := orient(u, j); j < len(s) {
			blas64.Scal(sign, blas64.Vector{N: vh.Cols, Inc: 1, Data: row(vh, j)})
		}
	}
	return nil
}

func gradientOfSVD(result int, g *ops.Tensor, _, out []*ops.Tensor) []*ops.Tensor {
	k := out[1].Size(-1)
	u, s, v := out[0].Narrow(-1, 0, k), out[1].Unsqueeze(-2), mT(out[2]).Narrow(-1, 0, k)
	// byLeft returns the gradient of U·S·Vᵀ, given that by U.
	byLeft := func(u, v, g *ops.Tensor) *ops.Tensor {
		g = g.Narrow(-1, 0, k)
		along := mT(u).MatMul(g)
		left := u.MatMul(skew(along).Div(gaps(out[1].Square())).Mul(s))
		if u.Size(-2) > k {
			left = left.Add(g.Sub(u.MatMul(along)).Div(s))
		}
		return left.MatMul(mT(v))
	}
	switch result {
	case 0:
		return []*ops.Tensor{byLeft(u, v, g)}
	case 1:
		return []*ops.Tensor{u.Mul(g.Unsqueeze(-2)).MatMul(mT(v))}
	}
	return []*ops.Tensor{mT(byLeft(v, u, mT(g)))}
}
