package linalg_test

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"
	"testing"

	"github.com/weft-ml/weft"
	"github.com/weft-ml/weft/autograd"
	"github.com/weft-ml/weft/internal/test/testenv"
	"github.com/weft-ml/weft/linalg"
	"github.com/weft-ml/weft/ops"
)

// The conformance suite compares small, well-conditioned matrices with PyTorch. These tests have the rest.

func Example() {
	dev, err := weft.Open("auto")
	if err != nil {
		panic(err)
	}
	defer dev.Close()

	a := ops.FromSlice(dev, []float32{4, 2, 2, 3}, 2, 2)
	x, err := ops.ToSlice[float32](linalg.Solve(a, ops.FromSlice(dev, []float32{2, -1})))
	fmt.Println(x, err)
	_, err = ops.ToSlice[float32](linalg.Cholesky(a.Neg()))
	fmt.Println(errors.Is(err, linalg.ErrIndefinite))
	// Output:
	// [1 -1] <nil>
	// true
}

func open(t *testing.T) *ops.Device {
	dev, err := weft.Open("auto")
	testenv.Must(t, err)
	t.Cleanup(func() { dev.Close() })
	return dev
}

func near(t *testing.T, what string, got, want *ops.Tensor) {
	t.Helper()
	a, err := ops.ToSlice[float64](got)
	testenv.Must(t, err)
	b, err := ops.ToSlice[float64](want)
	testenv.Must(t, err)
	same := func(x, y float64) bool { return x == y || math.Abs(x-y) <= 1e-9*(1+min(math.Abs(y), math.MaxFloat32)) }
	if !slices.Equal(got.Shape(), want.Shape()) || !slices.EqualFunc(a, b, same) {
		t.Errorf("%s is\n%v, want\n%v", what, got, want)
	}
}

func mT(x *ops.Tensor) *ops.Tensor { return x.Transpose(-2, -1) }

// LAPACK takes blocked paths for the largest of these.
func TestFactorsMultiplyBack(t *testing.T) {
	rng := ops.NewRNG(open(t), 1)
	for _, shape := range [][]int{{2, 7, 3}, {3, 7}, {140, 133}, {0, 3, 3}, {0, 2}, {2, 3, 0}} {
		a := rng.RandN(ops.F64, shape...)
		m, n, batch := a.Size(-2), a.Size(-1), shape[:len(shape)-2]
		identity := func(n int) *ops.Tensor {
			return ops.Eye(a.Device(), ops.F64, n, n).Expand(slices.Concat(batch, []int{n, n})...)
		}
		name, k := fmt.Sprint(shape, ": "), min(m, n)

		q, r := linalg.QR(a, linalg.Complete())
		near(t, name+"Q·R", q.MatMul(r.Triu(0)), a)
		near(t, name+"Qᵀ·Q", mT(q).MatMul(q), identity(m))
		u, s, vh := linalg.SVD(a)
		near(t, name+"U·S·Vᵀ", u.Narrow(-1, 0, k).Mul(s.Unsqueeze(-2)).MatMul(vh.Narrow(-2, 0, k)), a)
		near(t, name+"Uᵀ·U", mT(u).MatMul(u), identity(m))
		near(t, name+"Vᵀ·V", vh.MatMul(mT(vh)), identity(n))
		near(t, name+"A·A⁺·A", a.MatMul(linalg.Pinv(a)).MatMul(a), a)

		gram := a.MatMul(mT(a)).Add(identity(m))
		l := linalg.Cholesky(gram.Tril(0))
		near(t, name+"L·Lᵀ", l.MatMul(mT(l)), gram)
		w, v := linalg.Eigh(gram.Triu(0), linalg.Upper())
		near(t, name+"V·W·Vᵀ", v.Mul(w.Unsqueeze(-2)).MatMul(mT(v)), gram)
		near(t, name+"A⁻¹·A", linalg.Inv(gram).MatMul(gram), identity(m))
		near(t, name+"CholeskySolve", linalg.CholeskySolve(a, l), linalg.Solve(gram, a))
		_, logDet := linalg.SlogDet(gram)
		near(t, name+"SlogDet", logDet, w.Log().Sum(-1))
	}
}

func TestGradientsOfOrdinaryMatrices(t *testing.T) {
	rng := ops.NewRNG(open(t), 2)
	for _, shape := range [][]int{{4, 2}, {2, 4}} {
		testenv.Must(t, autograd.Check(func(x ...*ops.Tensor) *ops.Tensor {
			u, s, vh := linalg.SVD(x[0])
			return u.Narrow(1, 0, 2).Mul(s).Sin().MatMul(vh.Narrow(0, 0, 2).Exp())
		}, []*ops.Tensor{rng.RandN(ops.F64, shape...)}))
	}
	// A product of two thin matrices stays short of full rank.
	testenv.Must(t, autograd.Check(func(x ...*ops.Tensor) *ops.Tensor {
		return linalg.LstSq(x[0].MatMul(x[1]), x[2], linalg.RCond(1e-9))
	}, []*ops.Tensor{rng.RandN(ops.F64, 4, 2), rng.RandN(ops.F64, 2, 3), rng.RandN(ops.F64, 4)}))
}

func TestSingularMatricesThatHaveAnswers(t *testing.T) {
	dev := open(t)
	of := func(x ...float64) *ops.Tensor { return ops.FromSlice(dev, x, 2, len(x)/2) }
	a := of(1, 2, 3, 6)
	near(t, "the gradient of Det", autograd.Grad(linalg.Det(a), a)[0], of(6, -3, -2, 1))
	sign, log := linalg.SlogDet(a)
	near(t, "SlogDet", ops.Stack(0, sign, log), ops.FromSlice(dev, []float64{0, math.Inf(-1)}))
	near(t, "LstSq", linalg.LstSq(a, of(5, 15)), of(1, 2))
	near(t, "the inverse of a badly scaled matrix", linalg.Inv(of(1e-30, 0, 1, 1)), of(1e30, 0, -1e30, 1))
}

func TestBadMatricesAreErrorsThatWriteNothing(t *testing.T) {
	dev := open(t)
	singular := ops.Arange(dev, ops.F32, 1, 10, 1).Reshape(3, 3)
	good := ops.Eye(dev, ops.F32, 3, 3)
	nan := good.Mul(math.NaN())
	for _, c := range []struct {
		y    *ops.Tensor
		is   error
		says string
	}{
		{linalg.Inv(ops.Stack(0, good, singular)), linalg.ErrSingular, "Inv: matrix 1 of the batch"},
		{linalg.Solve(singular, good), linalg.ErrSingular, "Solve: "},
		{linalg.SolveTriangular(singular.Tril(-1), good), linalg.ErrSingular, "SolveTriangular: "},
		{linalg.Inv(linalg.Cholesky(singular)), linalg.ErrIndefinite, "Cholesky: "},
		{linalg.Cholesky(nan), linalg.ErrIndefinite, "Cholesky: "},
		{linalg.SVDVals(nan), linalg.ErrNotFinite, "SVDVals: "},
		{linalg.Eigvalsh(nan), linalg.ErrNotFinite, "Eigvalsh: "},
		{linalg.LstSq(nan, good), linalg.ErrNotFinite, "LstSq: "},
		{linalg.Inv(good.IndexSelect(0, ops.FromSlice(dev, []int32{0, 1, 7}))), ops.ErrIndex, "IndexSelect: "},
	} {
		v, other := ops.NewVar(ops.Ones(dev, ops.F32)), ops.NewVar(ops.Ones(dev, ops.F32))
		err := ops.Update([]ops.Assignment{{Var: v, Value: c.y.Sum()}, {Var: other, Value: ops.ZerosLike(other)}})
		if !errors.Is(err, c.is) || !strings.Contains(err.Error(), c.says) || !strings.Contains(err.Error(), "linalg_test.go") {
			t.Errorf("got %v, want %q and %v", err, c.says, c.is)
		}
		near(t, "the sum of the Vars", v.Tensor().Add(other), ops.Full(dev, ops.F32, 2))
	}
}

func TestMistakes(t *testing.T) {
	dev := open(t)
	of := func(shape ...int) *ops.Tensor { return ops.Ones(dev, ops.F32, shape...) }
	for says, f := range map[string]func(){
		"must be square":   func() { linalg.Inv(of(2, 3)) },
		"need two axes":    func() { linalg.SolveTriangular(of(2, 2), of(2)) },
		"f32 or f64":       func() { linalg.Det(of(2, 2).Cast(ops.BF16)) },
		"is nil":           func() { linalg.Det(nil) },
		"2 and 3 differ":   func() { linalg.Solve(of(2, 2), of(3)) },
		"do not broadcast": func() { linalg.Solve(of(2, 4, 4), of(3, 4, 1)) },
		"does not apply":   func() { linalg.QR(of(2, 2), linalg.Upper()) },
		"has no gradient": func() {
			a := of(3, 2)
			q, _ := linalg.QR(a, linalg.Complete())
			autograd.Grad(q.Sum(), a)
		},
	} {
		if err := ops.Try(f); err == nil || !strings.Contains(err.Error(), says) {
			t.Errorf("got %v, want %q", err, says)
		}
	}
}

func TestInTheBodyOfAScan(t *testing.T) {
	dev := open(t)
	as := ops.NewRNG(dev, 3).RandN(ops.F64, 5, 2, 2)
	solveAll := func(as *ops.Tensor) *ops.Tensor {
		last, _ := ops.Scan(func(carry, a []*ops.Tensor) (next, _ []*ops.Tensor) {
			return []*ops.Tensor{linalg.Solve(a[0], carry[0])}, nil
		}, []*ops.Tensor{ops.Ones(dev, ops.F64, 2)}, []*ops.Tensor{as})
		return last[0]
	}
	got, want := solveAll(as), ops.Ones(dev, ops.F64, 2)
	for _, a := range as.Unbind(0) {
		want = linalg.Solve(a, want)
	}
	near(t, "the gradient", autograd.Grad(got.Sum(), as)[0], autograd.Grad(want.Sum(), as)[0])
	near(t, "the result", got, want)
	if _, err := ops.ToBytes(solveAll(as.Triu(1))); !errors.Is(err, linalg.ErrSingular) {
		t.Errorf("with singular matrices: got %v", err)
	}
}
