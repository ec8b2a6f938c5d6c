package ops_test

// Each test here stands for a kind of fault that users of other libraries have reported.

import (
	"flag"
	"math"
	"slices"
	"testing"

	"github.com/weft-ml/weft/autograd"
	"github.com/weft-ml/weft/ops"
)

var huge = flag.Bool("huge", false, "run the tests that need 17 GiB of memory on the device")

func (h habit) matrix(columns int, xs ...float32) *ops.Tensor {
	return h.vector(xs...).Reshape(-1, columns)
}

func (h habit) ints(xs ...int32) *ops.Tensor { return ops.FromSlice(h.dev, xs) }

func (h habit) floats(x *ops.Tensor) []float64 {
	h.Helper()
	got, err := ops.ToSlice[float64](x.Cast(ops.F64))
	h.must(err)
	return got
}

// near compares x, of any type, with want. NaN matches only NaN.
func (h habit) near(x *ops.Tensor, tolerance float64, want ...float64) {
	h.Helper()
	got := h.floats(x)
	if !slices.EqualFunc(got, want, func(a, b float64) bool {
		return a == b || math.Abs(a-b) <= tolerance || math.IsNaN(a) && math.IsNaN(b)
	}) {
		h.Errorf("got %v, want %v", got, want)
	}
}

func (h habit) shaped(x *ops.Tensor, want ...int) {
	h.Helper()
	if !slices.Equal(x.Shape(), want) {
		h.Errorf("got shape %v, want %v", x.Shape(), want)
	}
	h.must(ops.Eval(x))
}

func gradOfSum(y *ops.Tensor, x ops.Value) *ops.Tensor { return autograd.Grad(y.Sum(), x)[0] }

func TestStridedViews(t *testing.T) {
	h := newHabit(t)
	transposed := h.matrix(3, 1, 2, 3, 4, 5, 6).Transpose(0, 1)
	h.equal(transposed.MatMul(h.matrix(2, 1, 0, 1, 1)), 5, 4, 7, 5, 9, 6)
	h.equal(transposed, 1, 4, 2, 5, 3, 6)

	column := h.matrix(2, 1, 9, 5, 0, 3, 2).Select(1, 0)
	h.equal(column.Max(), 5)
	h.near(column.ArgMax(0), 0, 1)
}

func TestGradientIsSummedOverBroadcast(t *testing.T) {
	h := newHabit(t)
	a, b := h.matrix(1, 1, 2), h.matrix(3, 1, 2, 3)
	h.equal(gradOfSum(a.Add(b), a), 3, 3)
	h.equal(gradOfSum(a.Add(b), b), 2, 2, 2)
}

func TestRepeatedIndicesAddTheirGradients(t *testing.T) {
	h := newHabit(t)
	x, index, upstream := h.vector(7, 8, 9), h.ints(0, 0, 2), h.vector(1, 2, 4)
	for _, y := range []*ops.Tensor{x.IndexSelect(0, index), x.Gather(0, index), index.Embedding(x.Unsqueeze(1)).Squeeze()} {
		h.equal(gradOfSum(y.Mul(upstream), x), 3, 0, 4)
	}
}

func TestStrideLeavesInputUnused(t *testing.T) {
	h := newHabit(t)
	x, w := h.matrix(6, 1, 2, 3, 4, 5, 6), ops.Ones(h.dev, ops.F32, 1, 1, 3)
	y := x.Conv1d(w, nil, ops.Stride(2))
	h.equal(gradOfSum(y, x), 1, 1, 2, 1, 1, 0)
	h.equal(gradOfSum(y, w), 4, 6, 8)
	h.equal(gradOfSum(x.MaxPool1d(3, ops.Stride(2)), x), 0, 0, 1, 0, 1, 0)
	h.equal(gradOfSum(x.AvgPool1d(4), x), 0.25, 0.25, 0.25, 0.25, 0, 0)
}

func TestGradientFormulasMakeNoNaN(t *testing.T) {
	h := newHabit(t)
	x, zeros, far := h.vector(-2, 0, 3), h.vector(0, 0), h.vector(-200, 200)
	for _, two := range []ops.Operand{2, 2.0, h.vector(2)} {
		h.near(gradOfSum(x.Pow(two), x), 1e-5, -4, 0, 6)
	}
	h.equal(gradOfSum(x.Pow(0), x), 0, 0, 0)
	h.equal(gradOfSum(x.Prod(), x), 0, -6, 0)
	for _, y := range []*ops.Tensor{zeros.Norm(2), zeros.Norm(3), zeros.Norm(0.5), zeros.Std(), zeros.Abs()} {
		h.equal(gradOfSum(y, zeros), 0, 0)
	}
	for _, y := range []*ops.Tensor{far.Softplus(), far.SiLU(), far.Mish(), far.GELU(), far.GELUTanh(), far.ELU(1), far.LogSumExp()} {
		h.near(gradOfSum(y, far), 1e-6, 0, 1)
	}
	masked := h.matrix(3, 0, float32(math.Inf(-1)), 0)
	h.near(gradOfSum(masked.CrossEntropy(h.ints(0)), masked), 1e-6, -0.5, 0, 0.5)
	h.equal(gradOfSum(masked.CrossEntropy(h.ints(-100)).Div(0), masked), 0, 0, 0) // a mean of no labels
}

func TestVarianceDoesNotCancel(t *testing.T) {
	h := newHabit(t)
	x, want := h.vector(10000, 10001, 10002, 10003), []float64{-1.3416, -0.4472, 0.4472, 1.3416}
	h.near(x.LayerNorm(1, nil, nil, 1e-5), 1e-4, want...)
	h.near(x.Var(ops.Biased), 1e-6, 1.25)
	for _, column := range []*ops.Tensor{x, x.Sub(8000).Cast(ops.F16)} {
		y, _, variance := column.Unsqueeze(1).Repeat(1, 2).Standardize(1e-5, 0)
		h.near(y.Select(1, 1), 1e-4, want...)
		h.near(variance, 1e-6, 1.25, 1.25)
	}
}

func TestHalfSumsAreKeptWide(t *testing.T) {
	h := newHabit(t)
	for _, dtype := range []ops.DType{ops.BF16, ops.F16} {
		ones, one := h.vector(slices.Repeat([]float32{1}, 4096)...).Cast(dtype), h.matrix(1, 1).Cast(dtype)
		index := ops.Zeros(h.dev, ops.I32, 4096)
		for _, sum := range []*ops.Tensor{
			ones.Sum(), ones.Mean().Mul(4096), ones.MatMul(ones), ones.CumSum(0).Select(0, -1), ones.Norm(1),
			ones.Reshape(1, -1).AvgPool1d(4096).Mul(4096),
			ones.Reshape(-1, 1).Conv1d(ones.Reshape(1, -1, 1), nil),
			ops.Zeros(h.dev, dtype, 1).IndexAdd(0, index, ones),
			index.Unsqueeze(0).SparseAffine(one, nil, nil),
			gradOfSum(index.Embedding(one), one),
			gradOfSum(ones.Mul(one), one),
		} {
			h.equal(sum, 4096)
		}
	}
}

func TestCausalMaskWithCachedKeys(t *testing.T) {
	h := newHabit(t)
	q, cache := ops.Zeros(h.dev, ops.F32, 2, 1), h.matrix(1, 1, 2, 3, float32(math.NaN()))
	v := cache.Narrow(0, 0, 3)
	h.near(q.Attention(v, v, ops.Causal()), 1e-6, 1.5, 2)
	h.near(q.Attention(cache, cache, ops.Causal(), ops.KeyLength(3)), 1e-6, 1.5, 2)
	h.near(q.Attention(cache, cache, ops.Causal(), ops.KeyLength(h.ints(1))), 1e-6, 0, 1)
}

func TestEmptyTensors(t *testing.T) {
	h := newHabit(t)
	empty := func(shape ...int) *ops.Tensor { return ops.Zeros(h.dev, ops.F32, shape...) }
	h.shaped(empty(3, 4).Narrow(0, 1, 0), 0, 4)
	h.shaped(empty(3, 4).IndexSelect(0, h.ints()), 0, 4)
	h.equal(empty(2, 0).MatMul(empty(0, 3)), 0, 0, 0, 0, 0, 0)

	rows := empty(2, 0)
	h.equal(rows.Sum(1), 0, 0)
	h.equal(rows.Prod(1), 1, 1)
	h.near(rows.Mean(1), 0, math.NaN(), math.NaN())
	h.near(rows.LogSumExp(1), 0, math.Inf(-1), math.Inf(-1))
	h.near(ops.Stack(0, rows.Any(), rows.All()), 0, 0, 1)
	h.shaped(rows.Softmax(1).CumSum(1).ArgSort(1, ops.Ascending), 2, 0)
	h.equal(empty(1, 4).Attention(empty(0, 4), empty(0, 2)), 0, 0)

	w := ops.Ones(h.dev, ops.F32, 2, 1, 1, 1)
	y := empty(0, 1, 4, 4).Conv2d(w, nil).MaxPool2d([2]int{2, 2})
	h.shaped(y, 0, 2, 2, 2)
	h.equal(gradOfSum(y, w), 0, 0)
}

func TestOffsetsBeyond32Bits(t *testing.T) {
	if !*huge {
		t.Skip("needs -huge")
	}
	h := newHabit(t)
	zeros := ops.Zeros(h.dev, ops.BF16, 65537, 65536)
	h.must(ops.Eval(zeros))
	y := zeros.Softmax(-1)
	h.must(ops.Eval(y))
	for _, part := range []*ops.Tensor{y.Select(0, -1), y.IndexSelect(0, h.ints(65536)), y} {
		h.equal(part.Min(), 0x1p-16)
		h.equal(part.Max(), 0x1p-16)
	}
}

func TestMoreThan65535Blocks(t *testing.T) {
	h := newHabit(t)
	ones := ops.Ones(h.dev, ops.F32, 65536, 1, 1, 8)
	h.must(ops.Eval(ones))
	for _, y := range []*ops.Tensor{ones.Attention(ones, ones), ones.MatMul(ones.Transpose(2, 3)).Div(8)} {
		h.near(ops.Stack(0, y.Min(), y.Max()), 1e-6, 1, 1)
	}
}

func TestReplayTakesNewScalars(t *testing.T) {
	h := newHabit(t)
	x := h.vector(1, 2, 3, 4)
	var plans int
	for i := range 4 {
		f := float64(i)
		y := x.NarrowAt(0, i, 1).Pow(f).Clamp(nil, 50+f).Neg().LeakyReLU(f).Add(ops.Arange(h.dev, ops.F32, f, f+1, 1))
		h.near(y, 1e-4, f-f*min(math.Pow(f+1, f), 50+f))
		if i == 0 {
			plans = h.dev.Stats().PlanMisses
		}
	}
	if extra := h.dev.Stats().PlanMisses - plans; extra != 0 {
		t.Errorf("new scalars compiled %d plans", extra)
	}
}

func TestReplayTakesNewRandomNumbers(t *testing.T) {
	h := newHabit(t)
	rng, ones := ops.NewRNG(h.dev, 1), ops.Ones(h.dev, ops.F32, 1024)
	var last *ops.Tensor
	for range 4 {
		y := ones.Dropout(rng, 0.5)
		h.must(ops.Eval(y))
		h.near(gradOfSum(y, ones).Eq(y).All(), 0, 1)
		if last != nil {
			h.near(y.Ne(last).Sum(), 80, 512)
		}
		last = y
	}
}

func TestOperandsOfOtherGoTypes(t *testing.T) {
	h := newHabit(t)
	x, gain := h.vector(1, 2), struct{ *ops.Var }{ops.NewVar(h.vector(3, 4))}
	h.equal(x.Mul(gain), 3, 8)
	h.equal(x.MaskedFill(ops.Where(x.Gt(1), false, true), 0), 0, 2)
}
