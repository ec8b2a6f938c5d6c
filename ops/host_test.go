package ops_test

import (
	"bytes"
	"errors"
	"io"
	"math"
	"slices"
	"testing"

	"gonum.org/v1/gonum/mat"

	"github.com/weft-ml/weft/autograd"
	"github.com/weft-ml/weft/internal/test/testenv"
	"github.com/weft-ml/weft/ops"
)

func TestToAnotherDevice(t *testing.T) {
	h, other := newHabit(t), newHabit(t)
	x := h.matrix(2, 1, 2, 3, 4)
	other.equal(x.Transpose(0, 1).Cast(ops.BF16).To(other.dev).Cast(ops.F32).Add(other.vector(10)), 11, 13, 12, 14)
	other.fails(x.IndexSelect(0, h.ints(2)).To(other.dev).Neg(), ops.ErrIndex, "IndexSelect")

	teacher, student := ops.NewVar(x), ops.NewVar(other.matrix(2, 1, 1, 1, 1))
	other.equal(gradOfSum(teacher.Tensor().Detach().To(other.dev).Mul(student), student), 1, 2, 3, 4)
	there := teacher.Tensor().To(other.dev)
	testenv.WantError(t, ops.Try(func() { autograd.Grad(there.To(h.dev).Mul(teacher).Sum(), teacher) }), "do not cross", "Detach")
}

func TestGonumMatrices(t *testing.T) {
	h := newHabit(t)
	m := mat.NewDense(3, 3, []float64{1, 2, 3, 4, 5, 6, 7, 8, 9}).Slice(1, 3, 0, 3).T()
	x := ops.FromMatrix(h.dev, ops.F32, m)
	h.equal(x, 4, 7, 5, 8, 6, 9)
	for tensor, want := range map[*ops.Tensor]mat.Matrix{
		x.Cast(ops.I32):   m,
		x.Select(1, 0):    mat.NewVecDense(3, []float64{4, 5, 6}),
		x.Narrow(0, 0, 0): new(mat.Dense),
	} {
		if got, err := ops.ToMatrix(tensor); err != nil || !mat.Equal(got, want) {
			t.Errorf("got %v, %v; want %v", got, err, want)
		}
	}
	h.shaped(ops.FromMatrix(h.dev, ops.F32, new(mat.Dense)), 0, 0)
}

func TestStringPrintsAsNumPy(t *testing.T) {
	h := newHabit(t)
	count := func(n int) *ops.Tensor { return ops.Arange(h.dev, ops.I64, 0, n, 1) }
	bad, line := here(count(2).IndexSelect(0, h.ints(5)))
	for want, x := range map[string]*ops.Tensor{
		"[[ 1.   -2.5 ]\n [ 0.1  30.25]]":     h.matrix(2, 1, -2.5, 0.1, 30.25),
		"[0.33333334        nan       -inf]":  h.vector(1./3, float32(math.NaN()), float32(math.Inf(-1))),
		"[0.33333333 1.        ]":             ops.FromSlice(h.dev, []float64{1. / 3, 1}),
		"[1.0e-005 2.5e+100]":                 ops.FromSlice(h.dev, []float64{1e-5, 2.5e100}),
		"[0.1  3.14]":                         h.vector(0.1, math.Pi).Cast(ops.BF16),
		"[ True False]":                       h.vector(1, 0).Cast(ops.Bool),
		"[[[0 1]]\n\n [[2 3]]]":               count(4).Reshape(2, 1, 2),
		"[   0    1    2 ... 1998 1999 2000]": count(2001),
		"3.0":                                 h.vector(3).Squeeze(),
		"1e+06":                               h.vector(1e6).Squeeze(),
		"[]":                                  count(0).Reshape(2, 0),
		"i64[1](error: " + line + " IndexSelect: index out of range: 5 is not in [0, 2))":   bad,
		"[ 0  1  2  3  4  5  6  7  8  9 10 11 12 13 14 15 16 17 18 19 20 21 22 23\n 24 25]": count(26),
	} {
		if got := x.String(); got != want {
			t.Errorf("got\n%s\nwant\n%s", got, want)
		}
	}
}

func TestShapeOfNoAxesIsAShape(t *testing.T) {
	h := newHabit(t)
	sum := h.vector(1, 2).Sum()
	for _, shape := range [][]int{sum.Shape(), ops.NewVar(sum).Shape()} {
		if x := ops.FromSlice(h.dev, []float32{3}, shape...); x.Dim() != 0 {
			t.Errorf("the copy has the shape %v", x.Shape())
		}
	}
}

func TestToSliceTakesAnyTypeThatHoldsTheValues(t *testing.T) {
	h := newHabit(t)
	h.equal(h.vector(0, 2).Cast(ops.Bool), 0, 1)
	h.equal(h.vector(255).Cast(ops.U8), 255)
	x := ops.FromSlice(h.dev, []int32{1<<31 - 1})
	if got, err := ops.ToSlice[float64](x); err != nil || got[0] != 1<<31-1 {
		t.Errorf("got %v, %v", got, err)
	}
	if ops.Try(func() { _, _ = ops.ToSlice[float32](x) }) == nil || ops.Try(func() { _, _ = ops.ToSlice[int](h.vector(1)) }) == nil {
		t.Error("values were rounded")
	}
}

func TestFromReader(t *testing.T) {
	h := newHabit(t)
	want := make([]float32, 3*50_000) // more than two pieces
	for i := range want {
		want[i] = float32(i)
	}
	data, err := ops.ToBytes(ops.FromSlice(h.dev, want))
	testenv.Must(t, err)
	x, err := ops.FromReader(h.dev, ops.F32, bytes.NewReader(data), 3, 50_000)
	testenv.Must(t, err)
	if got, err := ops.ToSlice[float32](x); err != nil || !slices.Equal(got, want) || x.Size(0) != 3 {
		t.Errorf("got %v, %v", x.Shape(), err)
	}
	for _, n := range []int{0, len(data) - 1} {
		if _, err := ops.FromReader(h.dev, ops.F32, bytes.NewReader(data[:n]), 3, 50_000); !errors.Is(err, io.ErrUnexpectedEOF) {
			t.Errorf("%d bytes gave %v", n, err)
		}
	}
	testenv.WantError(t, ops.Try(func() { _, _ = ops.FromReader(h.dev, ops.I32, bytes.NewReader(data), 1) }), "float")
}
