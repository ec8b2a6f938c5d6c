package conformance

import (
	"math"
	"slices"

	"github.com/weft-ml/weft/encoding/array"
	"github.com/weft-ml/weft/linalg"
	"github.com/weft-ml/weft/ops"
)

var lapackTypes = []ops.DType{ops.F32, ops.F64}

var linalgOptions = []any{linalg.Upper, linalg.Right, linalg.UnitTriangular, linalg.Reduced}

var linalgRows = []row{
	{host, lapackTypes, 0, unary(moderate)},
	{linalg.Solve, lapackTypes, 0, func(g *gen) []any {
		a := g.square()
		if g.oneIn(4) {
			return args(a, g.like(bounded, pick(g, a.Shape[:len(a.Shape)-1], a.Shape[len(a.Shape)-1:])...))
		}
		return args(a, g.eitherSide(a))
	}},
	{linalg.SolveTriangular, lapackTypes, 0, func(g *gen) []any {
		a := g.square()
		return args(a, g.eitherSide(a), g.maybe(apply(linalg.Upper)), g.maybe(apply(linalg.UnitTriangular)))
	}},
	{linalg.CholeskySolve, lapackTypes, 0, func(g *gen) []any {
		a := g.square()
		return args(g.rightSide(a), a, g.maybe(apply(linalg.Upper)))
	}},
	{linalg.Cholesky, lapackTypes, 0, symmetric},
	{linalg.Eigh, lapackTypes, 0, symmetric},
	{linalg.Eigvalsh, lapackTypes, 0, symmetric},
	{linalg.Inv, lapackTypes, 0, shuffledSquare},
	{linalg.Det, lapackTypes, 0, shuffledSquare},
	{linalg.SlogDet, lapackTypes, 0, shuffledSquare},
	{linalg.QR, lapackTypes, 0, func(g *gen) []any { return args(g.oblong()) }},
	{linalg.SVD, lapackTypes, 0, func(g *gen) []any { return args(g.oblong(), apply(linalg.Reduced)) }},
	{linalg.SVDVals, lapackTypes, 0, func(g *gen) []any { return args(g.oblong()) }},
	{linalg.Pinv, lapackTypes, 0, func(g *gen) []any { return args(g.oblong()) }},
	{linalg.LstSq, lapackTypes, 0, func(g *gen) []any {
		a := g.oblong()
		return args(a, g.rightSide(a))
	}},
}

// host is a SiLU that is made with ops.Host.
func host(x *ops.Tensor) *ops.Tensor {
	return ops.Host(ops.HostOp{
		Name: "SiLU",
		Run: func(in []array.Array) ([]array.Array, error) {
			values, err := array.ToSlice[float64](in[0])
			for i, v := range values {
				values[i] = v / (1 + math.Exp(-v))
			}
			return []array.Array{array.FromSlice(values, x.Shape()...)}, err
		},
		Gradient: func(_ int, g *ops.Tensor, in, out []*ops.Tensor) []*ops.Tensor {
			s := in[0].Sigmoid()
			return []*ops.Tensor{g.Mul(s.Add(out[0].Mul(s.RSub(1))))}
		},
	}, x)[0]
}

// dominant appends a batch of m×n matrices whose diagonals outweigh the rest and one another. So they are
// well conditioned, and neither their eigenvalues nor their singular values are close.
func (g *gen) dominant(m, n int) tensor {
	x := g.like(bounded, append(g.box(g.between(0, 2), 1, 6), m, n)...)
	scale := g.do(method.Add, g.do(method.CumSum, g.do(ops.Ones, dev, g.dtype, n), 0), 0.5)
	diagonal := g.do(method.Mul, g.do(ops.Eye, dev, g.dtype, m, n), scale)
	return g.do(method.Add, g.do(method.Mul, x, 0.25/float64(max(m, n))), diagonal)
}

func (g *gen) oblong() tensor { return g.dominant(g.size(1, 5), g.size(1, 5)) }

func (g *gen) square() tensor {
	n := g.size(1, 5)
	return g.dominant(n, n)
}

// shuffledSquare draws matrices that need pivoting.
func shuffledSquare(g *gen) []any { return args(g.do(method.Roll, g.square(), -1, g.between(0, 2))) }

func symmetric(g *gen) []any {
	a := g.square()
	return args(g.do(method.Add, a, g.do(method.Transpose, a, -2, -1)), g.maybe(apply(linalg.Upper)))
}

// rightSide appends matrices with as many rows as a's, in a batch that broadcasts with a's. They have as many
// axes as a or one more, so that they are not taken for vectors.
func (g *gen) rightSide(a tensor) tensor {
	batch := slices.Clone(a.Shape[:len(a.Shape)-2])
	switch {
	case len(batch) > 0 && g.oneIn(2):
		batch[0] = 1
	case g.oneIn(2):
		batch = slices.Insert(batch, 0, 2)
	}
	return g.like(bounded, append(batch, a.Shape[len(a.Shape)-2], g.size(1, 3))...)
}

// eitherSide is rightSide, or its transpose with the option for that.
func (g *gen) eitherSide(a tensor) []any {
	b := g.rightSide(a)
	if g.oneIn(2) {
		return args(g.do(method.Transpose, b, -2, -1), apply(linalg.Right))
	}
	return args(b)
}
