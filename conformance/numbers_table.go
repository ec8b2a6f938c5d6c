package conformance

import (
	"math"
	"slices"

	"github.com/weft-ml/weft/nn"
	"github.com/weft-ml/weft/ops"
)

var (
	onlyF32    = []ops.DType{ops.F32}
	halfTypes  = []ops.DType{ops.BF16, ops.F16}
	wideRanged = []ops.DType{ops.F32, ops.BF16}
	upTo32     = []ops.DType{ops.F32, ops.BF16, ops.F16}

	inf = math.Inf(1)
)

var hardCases = slices.Concat(offsetCases, rangeCases, infiniteCases, mixedCases, summedCases)

func tensors(xs ...*ops.Tensor) []*ops.Tensor { return xs }

// slope returns the gradient of the sum of y by x.
func slope(y, x *ops.Tensor) *ops.Tensor { return ops.Pullback(y, ops.OnesLike(y), x)[0] }

// weightsOf returns the weights that some equal queries give to two equal keys, as the result shows
// them and as the gradient by the values does.
func weightsOf(s source, queries int, q, k float64, options ...ops.AttentionOption) []*ops.Tensor {
	v := s.vector(1, 0, 0, 1).Reshape(2, 2)
	y := s.around(q, 0, queries, 1).Attention(s.around(k, 0, 2, 1), v, options...).Narrow(0, 0, 1)
	return tensors(y, slope(y, v).Select(1, 0))
}

// channelsLast returns x [batch, channels, n] by way of a convolution, which leaves its channels last.
func channelsLast(x *ops.Tensor) *ops.Tensor {
	return x.Conv1d(ops.Ones(x.Device(), x.DType(), x.Size(1), 1, 1), nil, ops.Groups(x.Size(1)))
}

// normalisations returns results and gradients of all that takes a variance, for x [batch, channels, n].
func normalisations(s source, x *ops.Tensor, eps float64) []*ops.Tensor {
	byChannel, _, _ := x.Cast(x.DType().Compute()).Standardize(eps, 0, 2)
	return slices.Concat(s.withGradients(x.LayerNorm(1, nil, nil, eps), x), s.withGradients(channelsLast(x).GroupNorm(1, nil, nil, eps), x),
		s.withGradients(x.Std(2), x), tensors(byChannel))
}

// offsetCases have a large offset that must cancel out.
var offsetCases = []hardCase{
	{name: "offset/equal", types: upTo32, want: make([]float64, 3*6+2), run: func(s source) []*ops.Tensor {
		x := s.around(54321.9, 0, 6)
		return tensors(x.LayerNorm(1, nil, nil, 1e-5), nn.NewGroupNorm(s.dev, 1, 2).Forward(x.Reshape(1, 2, 3)),
			nn.NewBatchNorm1d(s.dev, 1).Forward(x.Reshape(6, 1)), x.Var(), x.Std())
	}},
	{name: "offset/moments", types: onlyF32, run: func(s source) []*ops.Tensor {
		x := s.around(math.Pow(10, 3+4*s.Float64()), 3, 3, 2, 20+s.IntN(300))
		return slices.Concat(normalisations(s, x, 1e-5), s.withGradients(x.Var(0, 2), x), tensors(x.Standardize(1e-5, 2)))
	}},
	{name: "offset/channels", types: halfTypes, roundings: 0.01, run: func(s source) []*ops.Tensor {
		x := s.around(3000, 40, 5, 3, 20+s.IntN(100))
		y, mean, variance := x.Standardize(1e-5, 0, 2) // The mean is rounded to F32 before it is subtracted.
		return tensors(y.Cast(x.DType()), mean, variance)
	}},
	{name: "offset/outlier", types: halfTypes, roundings: 0.01, run: func(s source) (results []*ops.Tensor) {
		const rows = 30001
		for _, at := range []int{0, rows / 2, rows - 1} {
			x := s.filled([]int{rows, 2}, func(i int) float64 {
				if i/2 == at {
					return 3e4
				}
				return 10 + s.NormFloat64()
			})
			_, mean, variance := x.Standardize(1e-5, 0)
			results = append(results, mean, variance)
		}
		return results
	}},
	{name: "offset/LogSumExp", types: onlyF32, run: func(s source) []*ops.Tensor {
		x := s.around(-math.Pow(10, 3+6*s.Float64()), 2, 3, 9)
		return s.withGradients(x.LogSumExp(1), x)
	}},
	{name: "offset/scores", types: upTo32, want: slices.Repeat([]float64{0.5}, 16), run: func(s source) []*ops.Tensor {
		return slices.Concat(weightsOf(s, 1, 2e4, 2e4), weightsOf(s, 70, 2e4, 2e4), weightsOf(s, 70, -6e4, 6e4), weightsOf(s, 70, 30, 30))
	}},
	{name: "offset/mask", types: upTo32, want: slices.Repeat([]float64{0.5}, 12), run: func(s source) []*ops.Tensor {
		mask := func(x float64) ops.AttentionOption { return ops.Mask(s.in(ops.F32).vector(x, x)) }
		return slices.Concat(weightsOf(s, 1, 1, 1, mask(-1e10)), weightsOf(s, 70, 1, 1, mask(-math.MaxFloat32)),
			weightsOf(s, 3, 1, 1, ops.Mask(s.vector(-6e4, -6e4))))
	}},
	{name: "offset/Attention", types: upTo32, roundings: 3, run: func(s source) []*ops.Tensor {
		n := 40 + s.IntN(100) // The scores are whole numbers, which F32 holds beside the offset.
		q, k, v := s.whole(1, 2, n, 16), s.whole(1, 2, n, 16), s.whole(1, 2, n, 16)
		y := q.Attention(k, v, ops.Scale(0.5), ops.Mask(s.in(ops.F32).whole(2, n, 1).Mul(1<<20)))
		return tensors(y, ops.Pullback(y, s.whole(1, y.Shape()...), v)[0])
	}},
}

// rangeCases have results that their type holds, and squares or sums that it does not.
var rangeCases = []hardCase{
	{name: "range/Norm", types: onlyF32, want: []float64{13e20, 5. / 13, 12. / 13, 13e-30}, run: func(s source) []*ops.Tensor {
		x := s.vector(5e20, 12e20)
		return tensors(x.Norm(2), slope(x.Norm(2), x), s.vector(5e-30, 12e-30).Norm(2))
	}},
	{name: "range/squares", types: wideRanged, run: func(s source) (results []*ops.Tensor) {
		for _, size := range []float64{1e-30, 1e-20, 1e19, 1e30} {
			x, eps := s.around(0, size, 3, 2, 20+s.IntN(100)), 1e-5
			if size < 1 {
				results, eps = append(results, x.LayerNorm(1, nil, nil, eps), x.RMSNorm(1, nil, eps)), 0
			}
			results = slices.Concat(results, normalisations(s, x, eps), s.withGradients(x.RMSNorm(1, nil, eps), x),
				s.withGradients(x.Norm(2, 2), x), tensors(x.Norm(3, 2), x.Norm(-2, 2)))
		}
		return results
	}},
	{name: "range/sums", types: wideRanged, run: func(s source) []*ops.Tensor {
		x, both := s.around(2e38, 1e37, 2, 30), s.vector(3e38, -3e38, 3e38, -3e38, 1e38, 0)
		return tensors(x.Mean(1), x.Std(1), x.LayerNorm(1, nil, nil, 1e-5), both.LayerNorm(1, nil, nil, 1e-5),
			channelsLast(x.Unsqueeze(0)).GroupNorm(1, nil, nil, 1e-5), s.around(0, 3e18, 2, 300).Var(1))
	}},
	{name: "range/channels", types: []ops.DType{ops.BF16}, roundings: 0.01, run: func(s source) (results []*ops.Tensor) {
		sizes := [...]float64{1, 1e18, 1e19, 1e30, 3.3e38}
		x := s.filled([]int{3, len(sizes), 40}, func(i int) float64 { return sizes[i/40%len(sizes)] * (2*math.Sqrt(s.Float64()) - 1) })
		for _, x := range tensors(x, s.around(3e38, 0, 3, 2, 40)) {
			y, _, _ := x.Standardize(1e-5, 0, 2)
			results = append(results, y.Cast(x.DType()), channelsLast(x).GroupNorm(1, nil, nil, 1e-5))
		}
		x = s.around(0, 1e19, 3, 2, 40)
		y, _, variance := x.Standardize(1e-5, 0, 2)
		tiny, _, _ := s.around(0, 1e-30, 3, 2, 40).Standardize(0, 0, 2)
		return append(results, variance, tiny.Cast(x.DType()), s.withGradients(y, x)[0])
	}},
	{name: "range/GELUTanh", types: wideRanged, want: []float64{0, 1, 1}, run: func(s source) []*ops.Tensor {
		x := s.vector(-1e20, 1e15, 1e38)
		return tensors(slope(x.GELUTanh(), x))
	}},
	{name: "range/CosineEmbedding", types: onlyF32, want: []float64{1 - 24./25}, run: func(s source) []*ops.Tensor {
		return tensors(nn.CosineEmbedding(s.vector(3e20, 4e20), s.vector(4e12, 3e12), s.vector(1).Reshape()))
	}, roundings: 32}, // 1 - cosine cancels
}

// infiniteCases have a -Inf that masks something out.
var infiniteCases = []hardCase{
	{name: "infinite/CrossEntropy", types: upTo32, want: []float64{math.Ln2, 0.25, 0, -0.25, math.Ln2}, run: func(s source) []*ops.Tensor {
		x, p := s.vector(1, -inf, 1).Unsqueeze(0), s.vector(0.25, 0, 0.75).Unsqueeze(0)
		loss := nn.CrossEntropy(x, p)
		return tensors(loss, slope(loss, x), nn.CrossEntropy(x, p, nn.Weights(s.vector(1, 0, 1))))
	}},
	{name: "infinite/KLDiv", types: onlyF32, want: slices.Repeat([]float64{0.25*math.Log(0.5) + 0.75*math.Log(1.5)}, 2), run: func(s source) []*ops.Tensor {
		x, p := s.vector(1, -inf, 1).LogSoftmax(0), s.vector(0.25, 0, 0.75)
		return tensors(nn.KLDiv(x, p, nn.Reduce(nn.Sum)), nn.KLDiv(x, p.Log(), nn.Reduce(nn.Sum), nn.LogTarget()))
	}},
	{name: "infinite/losses", types: onlyF32, want: make([]float64, 8), run: func(s source) []*ops.Tensor {
		x, y := s.vector(-inf, inf), s.vector(0, 1)
		return tensors(nn.BCEWithLogits(x, y), slope(nn.BCEWithLogits(x, y), x), nn.BinaryFocal(x, y),
			nn.BCEWithLogits(x.Neg(), y, nn.Weights(s.vector(0, 0))), nn.PoissonNLL(s.vector(-inf), s.vector(0)),
			nn.PoissonNLL(s.vector(0), s.vector(0), nn.PlainRate(), nn.Epsilon(0)),
			nn.NLL(s.vector(-inf, 0).Unsqueeze(0), ops.FromSlice(s.dev, []int32{0}), nn.Weights(y), nn.Reduce(nn.Sum)))
	}},
	{name: "infinite/LogSumExp", types: upTo32, run: func(s source) []*ops.Tensor {
		x, y := s.vector(1, 2, 3, -inf, -inf, -inf).Reshape(2, 3), s.vector(inf, 1, inf)
		return tensors(slope(x.LogSumExp(1).Select(0, 0), x), x.LogSumExp(1).Select(0, 1), slope(y.LogSumExp(), y))
	}, want: []float64{1 / (1 + math.E + math.E*math.E), 1 / (1/math.E + 1 + math.E), 1 / (1/math.E/math.E + 1/math.E + 1), 0, 0, 0, -inf, 0.5, 0, 0.5}},
	{name: "infinite/unused", types: onlyF32, want: []float64{0.25, -0.25, 0, 0, 0.5, -0.5, 0, 0, -0.5, 0.5, 0, 0}, run: func(s source) []*ops.Tensor {
		x := s.vector(1, 1, -inf, -inf).Reshape(2, 2)
		ignoring := nn.CrossEntropy(x, ops.FromSlice(s.dev, []int32{0, -100}), nn.Weights(s.vector(1, 1)))
		return tensors(slope(x.Softmax(1).Select(0, 0).Select(0, 0), x), slope(x.LogSoftmax(1).Select(0, 0).Select(0, 0), x), slope(ignoring, x))
	}},
}

// mixedCases add something to the sums of halves, which must not have been rounded, or have an operand in F32.
var mixedCases = []hardCase{
	{name: "mixed/mask", types: halfTypes, roundings: 0.5, want: slices.Repeat([]float64{1 / (1 + math.E*math.E), 1 / (1 + 1/math.E/math.E)}, 6), run: func(s source) []*ops.Tensor {
		mask := func(x float64) ops.AttentionOption { return ops.Mask(s.in(ops.F32).vector(x-2, x)) }
		return slices.Concat(weightsOf(s, 1, 1, 1, mask(-1024)), weightsOf(s, 70, 1, 1, mask(-1024)), weightsOf(s, 70, 1, 1, mask(-1e6)))
	}},
	{name: "mixed/MultiheadAttention", types: halfTypes, want: make([]float64, 2*8), run: func(s source) []*ops.Tensor {
		layer, x := nn.Mixed(nn.NewMultiheadAttention(ops.NewRNG(s.dev, 1), 8, 1), s.dtype), ops.Eye(s.dev, ops.F32, 2, 8).Unsqueeze(0)
		attend := func(offset float64) *ops.Tensor { // The offset cancels, unless it rounds the rest of the mask away.
			return layer.Attend(ops.ZerosLike(x), ops.ZerosLike(x), x, nn.KeyPaddingMask(s.in(ops.F32).vector(offset-2, offset).Unsqueeze(0)))
		}
		return tensors(attend(-16384).Sub(attend(0)))
	}},
	{name: "mixed/bias", types: halfTypes, want: slices.Repeat([]float64{1}, 10), run: func(s source) (results []*ops.Tensor) {
		for _, large := range []float64{256, 2048} {
			x, w, b := s.vector(large, 1), s.vector(1, 1), s.vector(-large)
			results = append(results, x.Linear(w.Unsqueeze(0), b), x.Linear(w.Unsqueeze(0), s.in(ops.F32).vector(-large)),
				b.AddMM(x.Unsqueeze(0), w.Unsqueeze(1), 1, 1), x.Reshape(1, 2).Conv1d(w.Reshape(1, 1, 2), b),
				x.Reshape(2, 1, 1).ConvTranspose2d(w.Reshape(2, 1, 1, 1), b))
		}
		return results
	}},
	{name: "mixed/Linear", types: halfTypes, run: func(s source) []*ops.Tensor {
		rows, in, out := 1+s.IntN(2)*s.IntN(150), 8*(3+s.IntN(9)), 17+s.IntN(130)
		x, w, b := s.whole(20, rows, in), s.whole(20, out, in), s.whole(2000, out)
		return tensors(x.Linear(w, b), x.Linear(w, s.in(ops.F32).whole(2000, out)).ReLU(), s.whole(2000, rows, out).AddMM(x, w.Transpose(0, 1), 0.75, 3))
	}},
	{name: "mixed/Conv2d", types: halfTypes, run: func(s source) []*ops.Tensor {
		n := []int{3, 8, 32, 64}[s.IntN(4)]
		x, w, b := s.whole(20, 2, n, 5, 6), s.whole(10, n, n, 3, 3), s.in(ops.F32).whole(2000, n)
		return tensors(x.Conv2d(w, b, ops.Padding(1)), x.ConvTranspose2d(w, b, ops.Stride(2)), x.Conv2d(s.whole(100, n, 1, 3, 3), b, ops.Groups(n)))
	}},
}

// summed is the case of an operation on halves of the given shapes, whose gradients are sums.
func summed(name string, f func(x ...*ops.Tensor) *ops.Tensor, shapes ...[]int) hardCase {
	return hardCase{name: "summed/" + name, types: halfTypes, run: func(s source) []*ops.Tensor {
		var inputs []*ops.Tensor
		var wrt []ops.Value
		for _, shape := range shapes {
			x := s.filled(shape, func(int) float64 { return float64(1+s.IntN(60)) / 16 * float64(2*s.IntN(2)-1) })
			inputs, wrt = append(inputs, x), append(wrt, x)
		}
		return s.withGradients(f(inputs...), wrt...)
	}}
}

// summedCases have gradients in a half type that are sums, which must be rounded only once.
var summedCases = []hardCase{
	{name: "summed/nearest", types: halfTypes, want: []float64{1}, run: func(s source) []*ops.Tensor {
		x := s.vector(1).Reshape(1, 1)
		g, y := s.vector(256, -256, 1, 0).Reshape(2, 2), x.Interpolate(ops.Nearest, 2, 2)
		return ops.Pullback(y, g, x)
	}},
	summed("Interpolate", func(x ...*ops.Tensor) *ops.Tensor { return x[0].Interpolate(ops.Nearest, 12, 17) }, []int{2, 3, 5}),
	summed("MatMul", func(x ...*ops.Tensor) *ops.Tensor { return x[0].MatMul(x[1]) }, []int{3, 1, 4, 9}, []int{5, 9, 3}),
	summed("AddMM", func(x ...*ops.Tensor) *ops.Tensor { return x[0].AddMM(x[1], x[2], 0.3, 0.7) }, []int{3}, []int{4, 9}, []int{5, 9, 3}),
	summed("Mul", func(x ...*ops.Tensor) *ops.Tensor { return x[0].Mul(x[1]) }, []int{9, 1}, []int{11}),
	summed("Div", func(x ...*ops.Tensor) *ops.Tensor { return x[0].Div(x[1].Abs().Maximum(1)) }, []int{9, 1}, []int{11}),
	summed("Fmod", func(x ...*ops.Tensor) *ops.Tensor { return x[0].Fmod(x[1]) }, []int{9, 1}, []int{11}),
	summed("Pad", func(x ...*ops.Tensor) *ops.Tensor { return x[0].Pad(x[1], 3, 2, 2, 3) }, []int{4, 5}, nil),
	summed("PadReflect", func(x ...*ops.Tensor) *ops.Tensor { return x[0].PadReflect(3, 2, 2, 3) }, []int{2, 4, 4}),
	summed("PadReplicate", func(x ...*ops.Tensor) *ops.Tensor { return x[0].PadReplicate(3, 2, 2, 3) }, []int{3, 2, 3}),
	summed("AvgPool2d", func(x ...*ops.Tensor) *ops.Tensor {
		return x[0].AvgPool2d([2]int{3, 3}, ops.Stride(1), ops.Padding(1), ops.ExcludePadding())
	}, []int{2, 5, 6}),
	summed("MaxPool2d", func(x ...*ops.Tensor) *ops.Tensor {
		return x[0].MaxPool2d([2]int{5, 5}, ops.Stride(1), ops.Padding(2))
	}, []int{4, 8, 8}),
	summed("AdaptiveMaxPool", func(x ...*ops.Tensor) *ops.Tensor { return x[0].AdaptiveMaxPool(11, 13) }, []int{3, 3, 4}),
	summed("Einsum", func(x ...*ops.Tensor) *ops.Tensor { return ops.Einsum("ij,jk,kl->il", x[0], x[1], x[2]) }, []int{3, 4}, []int{4, 5}, []int{5, 2}),
}

// flawedDistributions have nothing that could be drawn from.
var flawedDistributions = []struct {
	name string
	draw func(source, *ops.RNG) *ops.Tensor
}{
	{"Categorical/NaN", func(s source, r *ops.RNG) *ops.Tensor { return r.Categorical(s.vector(1, math.NaN(), 2)) }},
	{"Categorical/-Inf", func(s source, r *ops.RNG) *ops.Tensor {
		return r.Categorical(s.vector(1, -inf, -inf, -inf).Reshape(2, 2))
	}},
	{"Bernoulli/NaN", func(s source, r *ops.RNG) *ops.Tensor { return r.Bernoulli(s.vector(0.5, math.NaN())) }},
	{"Bernoulli/above 1", func(s source, r *ops.RNG) *ops.Tensor { return r.Bernoulli(s.vector(0.5, 1.5)) }},
	{"Normal/negative", func(s source, r *ops.RNG) *ops.Tensor {
		return nn.Normal{Mean: s.vector(0), Std: s.vector(1, -1)}.Sample(r)
	}},
}
