package ops_test

import (
	"errors"
	"math"
	"strings"
	"testing"

	"github.com/weft-ml/weft/ops"
)

func TestMistakesNameTheOperation(t *testing.T) {
	h, other := newHabit(t), newHabit(t)
	d, rng := h.dev, ops.NewRNG(h.dev, 1)
	f := func(shape ...int) *ops.Tensor { return ops.Zeros(d, ops.F32, shape...) }
	i := func(shape ...int) *ops.Tensor { return ops.Zeros(d, ops.I64, shape...) }
	x, image, cache := f(2, 3), f(1, 4, 5, 5), ops.NewVar(f(4, 3))
	var absent *ops.Var
	const vast = math.MaxInt

	for _, c := range []struct {
		op, words string
		call      func()
	}{
		{"Add", "nil", func() { x.Add(absent) }},
		{"Eval", "nil", func() { _ = ops.Eval(x, nil) }},
		{"Update", "nil", func() { _ = cache.Assign(nil) }},
		{"Update", "nil", func() { _ = absent.Assign(x) }},
		{"NewVar", "nil", func() { ops.NewVar(nil) }},
		{"Where", "nil", func() { ops.Where(nil, x, x) }},
		{"Grad", "nil", func() { ops.Pullback(x, nil, x) }},
		{"RSub", "broadcast", func() { x.RSub(f(2)) }},
		{"Pow", "types differ", func() { x.Pow(i()) }},
		{"Remainder", "not a value", func() { i(2).Remainder(0.5) }},
		{"FloorDiv", "broadcast", func() { x.FloorDiv(f(2)) }},
		{"Lerp", "broadcast", func() { x.Lerp(1, f(2)) }},
		{"Clamp", "both limits", func() { x.Clamp(nil, nil) }},
		{"Clamp", "broadcast", func() { x.Clamp(0, f(2)) }},
		{"MaskedFill", "bool", func() { x.MaskedFill(x, 0) }},
		{"Shl", "type", func() { x.Shl(1) }},
		{"GELU", "type", func() { i(2).GELU() }},
		{"SquaredClippedReLU", "ceiling", func() { x.SquaredClippedReLU(-1) }},
		{"Softmax", "axis", func() { x.Softmax(2) }},
		{"Softmax", "axis", func() { x.Softmax(ops.Keep) }},
		{"Sum", "Biased", func() { x.Sum(ops.Biased) }},
		{"Std", "twice", func() { x.Std(1, -1) }},
		{"ArgMax", "empty", func() { f(2, 0).ArgMax(1) }},
		{"Norm", "empty", func() { f(0).Norm(math.Inf(1)) }},
		{"TopK", "does not have 4", func() { x.TopK(1, 4) }},
		{"Sort", "axis", func() { x.Sort(2, ops.Ascending) }},

		{"Flatten", "after", func() { x.Flatten(1, 0) }},
		{"Unflatten", "3 elements", func() { x.Unflatten(1, 2, -1) }},
		{"Repeat", "fewer", func() { x.Repeat(2) }},
		{"Slice", "step", func() { x.Slice(0, 0, 2, 0) }},
		{"Select", "not within", func() { x.Select(0, 2) }},
		{"Flip", "twice", func() { x.Flip(0, -2) }},
		{"SplitSizes", "make up", func() { x.SplitSizes(1, 1, 1) }},
		{"Chunk", "chunks", func() { x.Chunk(1, 0) }},
		{"Stack", "differ", func() { ops.Stack(0, x, f(3, 2)) }},
		{"Concat", "nil", func() { ops.Concat(0, x, nil) }},
		{"Pad", "two amounts", func() { x.Pad(0, 1) }},
		{"Pad", "amount", func() { x.Pad(0, -2, -2) }},
		{"PadReflect", "too short", func() { x.PadReflect(3, 0) }},
		{"Tril", "axis", func() { f(3).Tril(0) }},
		{"Unfold", "does not fit", func() { x.Unfold(1, 4, 1) }},

		{"Gather", "no larger", func() { x.Gather(1, i(3, 1)) }},
		{"Gather", "i32 i64", func() { x.Gather(1, x) }},
		{"Gather", "devices", func() { x.Gather(1, ops.Zeros(other.dev, ops.I64, 2, 1)) }},
		{"Scatter", "at least as large", func() { x.Scatter(1, i(2, 2), f(2, 1)) }},
		{"IndexAdd", "shape [2 4]", func() { x.IndexAdd(1, i(4), x) }},
		{"NarrowAt", "[0, 1]", func() { x.NarrowAt(1, 2, 2) }},
		{"WriteAt", "[0, 2]", func() { cache.WriteAt(0, -1, x) }},
		{"AddAt", "differ", func() { cache.AddAt(1, 0, x) }},
		{"Embedding", "matrix", func() { i(2).Embedding(f(3)) }},
		{"Embedding", "ignored row", func() { i(2).Embedding(x, ops.IgnoreIndex(2)) }},
		{"CrossEntropy", "labels", func() { x.CrossEntropy(i(3)) }},
		{"NLLLoss", "smoothing", func() { x.NLLLoss(i(2), ops.LabelSmoothing(0.1)) }},
		{"SparseAffine", "values", func() { i(2, 2).SparseAffine(x, nil, x) }},
		{"SparseToDense", "[batch, nnz]", func() { i(2).SparseToDense(ops.F32, 3) }},

		{"Linear", "[out, in]", func() { x.Linear(f(3, 2), nil) }},
		{"Linear", "bias must be f32[2]", func() { x.Linear(x, f(3)) }},
		{"AddMM", "broadcast", func() { x.AddMM(x, f(3, 2), 1, 1) }},
		{"Einsum", "for 2 operands", func() { ops.Einsum("ij,jk", x) }},
		{"Einsum", "sizes 3 and 2", func() { ops.Einsum("ij,jk", x, x) }},
		{"Einsum", "sizes 2 and 3", func() { ops.Einsum("ii", x) }},
		{"Einsum", "in no operand", func() { ops.Einsum("ij->k", x) }},
		{"Einsum", "place of a letter", func() { ops.Einsum("i.", x) }},
		{"Einsum", "each axis", func() { ops.Einsum("i", x) }},
		{"LayerNorm", "weight must be f32[3]", func() { x.LayerNorm(1, f(2), nil, 0) }},
		{"RMSNorm", "last 3 axes", func() { x.RMSNorm(3, nil, 0) }},
		{"Attention", "shapes must be", func() { x.Attention(f(4, 2), f(4, 3)) }},
		{"Attention", "divide", func() { f(3, 2, 3).Attention(f(2, 2, 3), f(2, 2, 3)) }},
		{"Attention", "mask", func() { x.Attention(x, x, ops.Mask(x)) }},
		{"Attention", "key length 3", func() { x.Attention(x, x, ops.KeyLength(3)) }},
		{"Attention", "window", func() { x.Attention(x, x, ops.SlidingWindow(-2, 0)) }},
		{"Attention", "soft cap", func() { x.Attention(x, x, ops.SoftCap(-1)) }},
		{"Attention", "nil", func() { x.Attention(x, x, ops.PackedSequences(nil, nil)) }},
		{"Attention", "page size", func() { x.Attention(x, x, ops.PageTable(x.Cast(ops.I32))) }},
		{"Attention", "RNG", func() { x.Attention(x, x, ops.AttentionDropout(nil, 0.5)) }},

		{"Conv2d", "4 channels", func() { image.Conv2d(f(2, 3, 1, 1), nil) }},
		{"Conv2d", "groups", func() { image.Conv2d(f(3, 2, 1, 1), nil, ops.Groups(2)) }},
		{"Conv2d", "does not fit", func() { image.Conv2d(f(1, 4, 3, 3), nil, ops.Dilation(3)) }},
		{"Conv2d", "Stride is [0]", func() { image.Conv2d(f(1, 4, 1, 1), nil, ops.Stride(0)) }},
		{"Conv2d", "Padding is []", func() { image.Conv2d(f(1, 4, 1, 1), nil, ops.Padding()) }},
		{"Conv2d", "CeilMode", func() { image.Conv2d(f(1, 4, 1, 1), nil, ops.CeilMode()) }},
		{"Conv2d", "stride of 1", func() { image.Conv2d(f(1, 4, 1, 1), nil, ops.SamePadding(), ops.Stride(2)) }},
		{"Conv1d", "spatial", func() { image.Conv1d(f(1, 4, 1), nil) }},
		{"ConvTranspose2d", "OutputPadding", func() { image.ConvTranspose2d(f(4, 1, 1, 1), nil, ops.OutputPadding(1)) }},
		{"MaxPool2d", "half", func() { image.MaxPool2d([2]int{2, 2}, ops.Padding(2)) }},
		{"AvgPool1d", "Dilation", func() { x.AvgPool1d(2, ops.Dilation(2)) }},
		{"AdaptiveAvgPool", "resize", func() { x.AdaptiveAvgPool(0) }},
		{"Interpolate", "type", func() { i(2).Interpolate(ops.Bilinear, 3) }},

		{"Arange", "do not lead", func() { ops.Arange(d, ops.F32, 0, 1, 0) }},
		{"Arange", "do not lead", func() { ops.Arange(d, ops.I64, 0, 1, -2) }},
		{"Arange", "do not lead", func() { ops.Arange(d, ops.F32, 1.0, 0, 3) }},
		{"Arange", "do not lead", func() { ops.Arange(d, ops.I64, math.MaxInt, math.MaxInt-1, 1) }},
		{"Arange", "do not lead", func() { ops.Arange(d, ops.F32, 0, 1, math.Inf(1)) }},
		{"Arange", "not a value", func() { ops.Arange(d, ops.U8, 0, 300, 1) }},
		{"Rand", "type", func() { rng.Rand(ops.I32, 2) }},
		{"RandInt", "must hold", func() { rng.RandInt(3, 3) }},
		{"Bernoulli", "probability", func() { rng.Bernoulli(1.5, 2) }},
		{"Dropout", "probability", func() { x.Dropout(rng, math.NaN()) }},
		{"Dropout", "device", func() { x.Dropout(ops.NewRNG(other.dev, 1), 0.5) }},
		{"ToMatrix", "axes", func() { _, _ = ops.ToMatrix(image) }},

		// Sizes that overflow.
		{"Eye", "more than", func() { ops.Eye(d, ops.F32, 1<<32, 1<<32) }},
		{"RandN", "more than", func() { rng.RandN(ops.F32, 1<<32, 1<<32) }},
		{"Arange", "at most", func() { ops.Arange(d, ops.I64, -vast, vast, 1) }},
		{"OneHot", "more than", func() { i(4).OneHot(vast) }},
		{"Repeat", "more than", func() { x.Repeat(1<<32, 1<<32) }},
		{"RepeatInterleave", "count", func() { x.RepeatInterleave(0, vast) }},
		{"Pad", "amount", func() { x.Pad(0, vast, vast) }},
		{"Unfold", "more than", func() { f(1<<40).Unfold(0, 1<<39, 1) }},
		{"Embedding", "more than", func() { i(1 << 32).Embedding(f(1, 1<<32)) }},
		{"Einsum", "more than", func() { ops.Einsum("i,j", f(1<<32), f(1<<32)) }},
		{"Conv2d", "more than", func() { image.Conv2d(f(1, 4, 1, 1), nil, ops.Padding(1<<30)) }},
		{"ConvTranspose2d", "more than", func() { image.ConvTranspose2d(f(4, 1, 1, 1), nil, ops.Stride(1<<30)) }},
		{"Interpolate", "more than", func() { x.Interpolate(ops.Nearest, 1<<32, 1<<32) }},
	} {
		var e *ops.Error
		if err := ops.Try(c.call); !errors.As(err, &e) || e.Op != c.op || !strings.Contains(e.Reason, c.words) {
			t.Errorf("got %v, want an error of %s with %q", err, c.op, c.words)
		}
	}
}

func TestIndexOutOfRangeNamesTheOperation(t *testing.T) {
	h := newHabit(t)
	x := h.matrix(3, 1, 2, 3, 4, 5, 6, 7, 8, 9)
	cache := ops.NewVar(x, ops.WithoutPrevious())
	for _, bad := range []int64{4, -2, 1 << 32, math.MinInt64} {
		index := ops.FromSlice(h.dev, []int64{0, bad, 1})
		row, one := index.Unsqueeze(0), index.Select(0, 1)
		for op, y := range map[string]*ops.Tensor{
			"IndexSelect": x.IndexSelect(0, index), "IndexAdd": x.IndexAdd(0, index, x), "IndexCopy": x.IndexCopy(1, index, x),
			"Gather": x.Gather(0, row), "Scatter": x.Scatter(0, row, 1), "ScatterAdd": x.ScatterAdd(1, row, x),
			"Embedding": index.Embedding(x), "OneHot": index.OneHot(3), "NarrowAt": x.NarrowAt(0, one, 1),
			"CrossEntropy": gradOfSum(x.CrossEntropy(index), x), "NLLLoss": x.NLLLoss(index),
			"SparseToDense": row.SparseToDense(ops.F32, 3), "SparseAffine": row.SparseAffine(x, nil, nil),
			"Attention": x.Attention(x, x, ops.KeyLength(one)),
		} {
			h.fails(y, ops.ErrIndex, op+":")
		}
		h.fails(cache.WriteAt(0, one, x.Narrow(0, 0, 1).Neg()), ops.ErrIndex, "WriteAt:")
		h.equal(cache, 1, 2, 3, 4, 5, 6, 7, 8, 9)
	}
}

// Bounds that are too narrow would turn an error into a silent zero, and ones that are too wide cost
// a check.
func TestBoundsOfIndices(t *testing.T) {
	h := newHabit(t)
	x, rng := h.vector(1, 2, 3, 4), ops.NewRNG(h.dev, 1)
	all, unknown := ops.Arange(h.dev, ops.I32, 0, 4, 1), ops.NewVar(h.ints(-7, 0, 9)).Tensor()
	for i, index := range []*ops.Tensor{
		all, all.RSub(3), all.FloorDiv(2).Mul(3), unknown.Clamp(0, 3), unknown.Remainder(4), unknown.And(3),
		x.ArgMax(), x.ArgSort(0, ops.Descending), rng.RandInt(1, 4, 5), rng.RandPerm(4), rng.Categorical(x), x.Gt(2).Cast(ops.I32),
	} {
		_, err := ops.ToBytes(index) // This settles any check of its own.
		h.must(err)
		if report, err := ops.Explain(x.IndexSelect(0, index)); err != nil || len(report.Kernels) != 1 || strings.Contains(report.String(), "reduce") {
			t.Errorf("index %d is checked, though its bounds are known: %v\n%v", i, err, report)
		}
	}
	for _, index := range []*ops.Tensor{
		all.Add(1), all.Sub(1), all.Mul(-1), all.Mul(1 << 30), all.Sub(2).FloorDiv(4), all.Sub(2).Fmod(4), all.Maximum(4), all.Pad(-1, 1, 0),
		unknown.Clamp(0, 4), unknown.Clamp(0, -1), unknown.Clamp(0, nil), unknown.Remainder(-4), unknown.And(-2),
		all.Cast(ops.U8).Sub(1).Cast(ops.I32), all.Scatter(0, h.ints(0), 4), all.IndexAdd(0, all, all), all.CumSum(0), all.Square(),
	} {
		h.fails(x.IndexSelect(0, index), ops.ErrIndex)
	}
}
