package linalg

import (
	"math"
	"slices"

	"gonum.org/v1/gonum/blas"
	"gonum.org/v1/gonum/blas/blas64"
	"gonum.org/v1/gonum/lapack/lapack64"

	"github.com/weft-ml/weft/ops"
)

// lu is a square matrix that has been overwritten by its LU factorisation with partial pivoting.
type lu struct {
	matrix
	pivots []int
}

func factorLU(a matrix) lu {
	f := lu{a, make([]int, a.Rows)}
	lapack64.Getrf(a, f.pivots)
	return f
}

// singular reports whether a pivot is zero, or only the rounding error of the terms that cancelled in it.
// Unlike a condition number, that does not depend on the units of the rows and columns.
func (f lu) singular() bool {
	for k := range f.Rows {
		terms := 0.0
		for j, l := range row(f.matrix, k)[:k] {
			terms += math.Abs(l * row(f.matrix, j)[k])
		}
		if pivot := math.Abs(row(f.matrix, k)[k]); pivot <= float64(k)*0x1p-52*terms && !math.IsInf(pivot, 0) {
			return true
		}
	}
	return false
}

// solve overwrites b with A⁻¹·b, or A⁻ᵀ·b.
func (f lu) solve(t blas.Transpose, b matrix) error {
	if f.singular() {
		return ErrSingular
	}
	lapack64.Getrs(t, f.matrix, b, f.pivots)
	return nil
}

// det returns the determinant as fraction·2^exponent, which does not overflow.
func (f lu) det() (fraction float64, exponent int) {
	fraction = 1
	for k, swapped := range f.pivots {
		var e int
		fraction, e = math.Frexp(fraction * row(f.matrix, k)[k])
		if exponent += e; swapped != k {
			fraction = -fraction
		}
	}
	return fraction, exponent
}

// Solve returns the X of A·X = B, for a [..., n, n] and b [..., n, k], whose batches broadcast. As in PyTorch, b is
// taken for vectors if it is [n] or has a's shape without the last axis. It takes [Right]. A singular
// matrix is an [ErrSingular] of the evaluation.
func Solve(a, b ops.Value, options ...Option) *ops.Tensor {
	const op = "Solve"
	return system(op, squares(op, a), b, true, configure(op, "Right", options).has("Right"), solve)
}

func solve(a, b *ops.Tensor) *ops.Tensor {
	return routine{"Solve", [][]int{{b.Size(-2), b.Size(-1)}}, func(in, out []matrix) error {
		copy(out[0].Data, in[1].Data)
		return factorLU(in[0]).solve(blas.NoTrans, out[0])
	}, func(_ int, g *ops.Tensor, in, out []*ops.Tensor) []*ops.Tensor {
		byB := solve(mT(in[0]), g)
		return []*ops.Tensor{byB.MatMul(mT(out[0])).Neg(), byB}
	}}.apply(a, b)[0]
}

// Inv returns the inverse of each matrix of a [..., n, n]. A singular one is an [ErrSingular] of the evaluation.
// To multiply by an inverse, [Solve] is faster and more exact.
func Inv(a ops.Value) *ops.Tensor { return inverse("Inv", squares("Inv", a)) }

func inverse(op string, a *ops.Tensor) *ops.Tensor {
	n := a.Size(-1)
	return routine{op, [][]int{{n, n}}, func(in, out []matrix) error {
		setIdentity(out[0])
		return factorLU(in[0]).solve(blas.NoTrans, out[0])
	}, func(_ int, g *ops.Tensor, _, out []*ops.Tensor) []*ops.Tensor {
		return []*ops.Tensor{mT(out[0]).MatMul(g).MatMul(mT(out[0])).Neg()}
	}}.apply(a)[0]
}

// Det returns the determinant of each matrix of a [..., n, n], as [...]. A singular matrix has a gradient too.
func Det(a ops.Value) *ops.Tensor {
	return routine{"Det", [][]int{{}}, func(in, out []matrix) error {
		out[0].Data[0] = math.Ldexp(factorLU(in[0]).det())
		return nil
	}, func(_ int, g *ops.Tensor, in, _ []*ops.Tensor) []*ops.Tensor {
		return []*ops.Tensor{each(g).Mul(cofactors(in[0]))}
	}}.apply(squares("Det", a))[0]
}

// cofactors returns det(A)·A⁻ᵀ, or its limit if A is singular.
func cofactors(a *ops.Tensor) *ops.Tensor {
	const op = "the gradient of Det"
	n := a.Size(-1)
	return routine{op, [][]int{{n, n}}, func(in, out []matrix) error {
		a, c := in[0], out[0]
		setIdentity(c)
		f := factorLU(clone(a))
		if f.solve(blas.Trans, c) != nil {
			return singularCofactors(a, c)
		}
		fraction, exponent := f.det()
		for i, x := range c.Data {
			c.Data[i] = math.Ldexp(fraction*x, exponent)
		}
		return nil
	}, func(_ int, g *ops.Tensor, in, out []*ops.Tensor) []*ops.Tensor {
		inv := mT(inverse(op, in[0]))
		return []*ops.Tensor{g.Mul(out[0]).Sum(-2, -1, ops.Keep).Mul(inv).Sub(out[0].MatMul(mT(g)).MatMul(inv))}
	}}.apply(a)[0]
}

// singularCofactors sets c to det(U)·det(V)·U·diag(the product of the other singular values)·Vᵀ.
func singularCofactors(a, c matrix) error {
	u, s, vh := newMatrix(a.Rows, a.Rows), make([]float64, a.Rows), newMatrix(a.Rows, a.Rows)
	if err := factorSVD(a, u, s, vh); err != nil {
		return err
	}
	sign := math.Ldexp(factorLU(clone(u)).det()) * math.Ldexp(factorLU(clone(vh)).det())
	for i := range s {
		others := sign
		for j, x := range s {
			if j != i {
				others *= x
			}
		}
		blas64.Scal(others, blas64.Vector{N: vh.Cols, Inc: 1, Data: row(vh, i)})
	}
	blas64.Gemm(blas.NoTrans, blas.NoTrans, 1, u, vh, 0, c)
	return nil
}

func clone(m matrix) matrix {
	m.Data = slices.Clone(m.Data)
	return m
}

// SlogDet returns the sign of each determinant of a [..., n, n] and the logarithm of its absolute value, which
// does not overflow as [Det] may. A determinant of 0 gives 0 and -Inf, and its gradient is an [ErrSingular].
func SlogDet(a ops.Value) (sign, logAbsDet *ops.Tensor) {
	out := routine{"SlogDet", [][]int{{}, {}}, func(in, out []matrix) error {
		fraction, exponent := factorLU(in[0]).det()
		if fraction != 0 {
			out[0].Data[0] = math.Copysign(1, fraction)
		}
		out[1].Data[0] = math.Log(math.Abs(2*fraction)) + float64(exponent-1)*math.Ln2
		return nil
	}, func(result int, g *ops.Tensor, in, _ []*ops.Tensor) []*ops.Tensor {
		if result == 0 {
			return []*ops.Tensor{nil}
		}
		return []*ops.Tensor{each(g).Mul(mT(inverse("the gradient of SlogDet", in[0])))}
	}}.apply(squares("SlogDet", a))
	return out[0], out[1]
}
