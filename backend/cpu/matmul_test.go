package cpu_test

import (
	"bytes"
	"fmt"
	"math"
	"math/rand/v2"
	"testing"

	"github.com/weft-ml/weft/backend"
	"github.com/weft-ml/weft/internal/kernel/scalar"
	"github.com/weft-ml/weft/internal/kernel/spec"
	kt "github.com/weft-ml/weft/internal/test/kerneltest"
	"github.com/weft-ml/weft/internal/test/testenv"
)

// random checks the cases that build makes from n seeds.
func random(t *testing.T, n int, build func(r *rand.Rand) kt.Case) {
	t.Parallel()
	for seed := range trials(n) {
		c := build(rand.New(rand.NewPCG(seed, 0)))
		c.Name = fmt.Sprint("seed ", seed)
		check(t, c)
	}
}

func randomFloat(r *rand.Rand) backend.DType {
	return pick(r, f32, f32, f32, f32, backend.F64, backend.F16, backend.BF16)
}

// scramble sometimes gives an operand a random layout.
func scramble(r *rand.Rand, o *backend.Operand, shape ...int) {
	if r.IntN(3) > 0 {
		return
	}
	o.Strides, o.Offset = randomStrides(r, shape, func(int) bool { return true }), r.IntN(3)
	for axis, stride := range o.Strides {
		o.Offset -= min(stride, 0) * (shape[axis] - 1)
	}
}

// maybeFused sometimes gives a kernel a tail, which may overwrite the result.
func maybeFused(r *rand.Rand, head backend.Kernel) kt.Case {
	if spec.HeadResult(&backend.Fused{Head: head}) < 0 || r.IntN(2) == 0 {
		return kt.Case{Kernel: head}
	}
	k := kt.Fuse(head, r.IntN(2) == 0, pick[kt.Tail](r, kt.Bias, kt.BiasResidual))
	switch last := len(k.Operands()) - 1; {
	case spec.Check(k) != nil: // its result is not dense
		return kt.Case{Kernel: head}
	case !k.Keep && r.IntN(2) == 0:
		return kt.Case{Kernel: k, InPlace: map[int]int{last: len(head.Operands())}}
	default:
		return kt.Case{Kernel: k}
	}
}

func TestRandomProducts(t *testing.T) {
	random(t, 200, func(r *rand.Rand) kt.Case {
		sizes, room := [4]int{pick(r, 1, 1, 1, 3)}, pick(r, 1<<16, 1<<18, 1<<21)
		for _, i := range r.Perm(3) {
			sizes[1+i] = min(room, 1+r.IntN(pick(r, 1, 5, 14, 70, 70, 300, 2500)))
			room /= sizes[1+i]
		}
		k := kt.MatMul(randomFloat(r), pick(r, "nn", "nt", "tn", "tt"), sizes[0], sizes[1], sizes[2], sizes[3])
		scramble(r, &k.A, k.Batch, k.M, k.K)
		scramble(r, &k.B, k.Batch, k.K, k.N)
		scramble(r, &k.C, k.Batch, k.M, k.N)
		if r.IntN(8) == 0 {
			pick(r, k.A, k.B).Strides[r.IntN(3)] = 0
		}
		return maybeFused(r, k)
	})
}

// These sizes take several blocks on every axis, and with threads the first has its sum cut into parts.
func TestLargeProducts(t *testing.T) {
	t.Parallel()
	check(t, kt.MatMulCase(f32, "tn", 1, 70, 90, 2001))
	check(t, kt.MatMulCase(f32, "tn", 1, 131, 601, 300))
	check(t, kt.MatMulCase(backend.BF16, "nt", 1, 110, 200, 1100))
	check(t, kt.Case{Name: "tail", Kernel: kt.Fuse(kt.MatMul(f32, "nt", 1, 110, 200, 1100), false, kt.BiasResidual)})
}

// AVX512-BF16 takes denormals for zero. Here one element of a factor is not zero, and is denormal or makes products that are.
func TestBF16ProductsKeepDenormals(t *testing.T) {
	random(t, 100, func(r *rand.Rand) kt.Case {
		m, n, k := pick(r, 13, 50), pick(r, 5, 16, 83), pick(r, 5, 32, 67)
		sizes := pick(r, [2]float64{0x1p-130, 0x1p100}, [2]float64{0x1p-65, 0x1p-65}, [2]float64{0x1p-7, 0x1p-120})
		factor := r.IntN(2)
		count := k * [2]int{m, n}[factor]
		at := pick(r, count-1, r.IntN(count))
		lone := func(_ *rand.Rand, dtype backend.DType, i int) uint64 {
			return scalar.FromFloat(dtype, map[int]float64{at: sizes[0]}[i])
		}
		kernel := kt.MatMul(backend.BF16, pick(r, "nn", "nt", "tn", "tt"), 1, m, n, k)
		return kt.Case{Kernel: kernel, Exact: true, Data: map[int]kt.Source{factor: lone, 1 - factor: kt.Values(sizes[1])}}
	})
}

// A denormal in the last row sends its whole block the slow way.
func TestADenormalChangesNoBitOfOtherRows(t *testing.T) {
	testADenormal(t, 32, 150, 300)
	testADenormal(t, 3, 150, 320)
	testADenormal(t, 3, 160, 301)
}

func testADenormal(t *testing.T, m, n, k int) {
	kernel := kt.MatMul(backend.BF16, "nt", 1, m, n, k)
	kernel.C.DType = f32
	for _, d := range devices {
		var results [2][]byte
		for i, last := range []float64{1, 0x1p-130} {
			f, err := kt.NewFixture(kt.Case{Kernel: &backend.Mixed{Kernel: kernel}, Data: map[int]kt.Source{0: func(r *rand.Rand, dtype backend.DType, at int) uint64 {
				x := math.Ldexp(r.NormFloat64(), r.IntN(12))
				if at == m*k-1 {
					x = last
				}
				return scalar.FromFloat(dtype, x)
			}}})
			testenv.Must(t, err)
			results[i], err = f.Operand(d, 2)
			testenv.Must(t, err)
		}
		if others := 4 * (m - 1) * n; !bytes.Equal(results[0][:others], results[1][:others]) || bytes.Equal(results[0], results[1]) {
			t.Errorf("on %s, other rows than the last have changed, or it has not", d.Info().Detail)
		}
	}
}

func TestRandomConvolutions(t *testing.T) {
	random(t, 300, func(r *rand.Rand) kt.Case {
		dtype, groups, in, out := randomFloat(r), pick(r, 1, 1, 2), pick(r, 1, 3, 8, 19, 48), pick(r, 1, 5, 16, 70)
		pointwise := r.IntN(4) == 0
		if r.IntN(3) == 0 {
			groups, in, out = pick(r, 2, 21, 130), 1, 1
		}
		k := &backend.Conv{Result: backend.ConvResult(r.IntN(3)), Batch: pick(r, 1, 2, 7), In: groups * in, Out: groups * out, Groups: groups}
		room := max(30000/(k.Batch*k.In*(out+4)), 2)
		for _, i := range r.Perm(2) {
			k.Window[i], k.Stride[i], k.Dilation[i], k.Pad[i] = 1+r.IntN(4), pick(r, 1, 1, 2, 3), pick(r, 1, 1, 2), r.IntN(3)
			if pointwise {
				k.Window[i], k.Stride[i], k.Pad[i] = 1, 1, 0
			}
			k.OutSize[i] = 1 + r.IntN(min(room, pick(r, 1, 9, 9, 30, 300)))
			room /= k.OutSize[i]
			k.InSize[i] = max(1, (k.OutSize[i]-1)*k.Stride[i]+k.Dilation[i]*(k.Window[i]-1)+1-2*k.Pad[i]+r.IntN(k.Stride[i]))
		}
		images := func(channels int, size [2]int) backend.Operand {
			o := kt.Strided(dtype, size[0]*size[1]*channels, 1, size[1]*channels, channels)
			scramble(r, &o, k.Batch, channels, size[0], size[1])
			return o
		}
		k.X, k.Y, k.W = images(k.In, k.InSize), images(k.Out, k.OutSize), kt.Dense(dtype, k.Out, in, k.Window[0], k.Window[1])
		scramble(r, &k.W, k.Out, in, k.Window[0], k.Window[1])
		return maybeFused(r, k)
	})
}

// These have weights that lie with their outputs adjacent, or too many for the cache, or channels that are cut into slices.
func TestDirectConvolutions(t *testing.T) {
	t.Parallel()
	for _, s := range []struct{ batch, in, out, size, window, stride, groups int }{
		{1, 200, 70, 5, 3, 1, 1}, {3, 400, 300, 2, 1, 1, 1}, {1, 3, 20, 40, 5, 2, 1}, {2, 12, 330, 7, 3, 2, 3}, {2, 40, 40, 15, 3, 1, 40},
	} {
		k := kt.Conv(f32, backend.ConvY, s.batch, s.in, s.out, s.size, s.window, s.stride)
		in, row := s.in/s.groups, s.out+3
		k.Groups, k.W = s.groups, kt.Strided(f32, 1, row, s.window*in*row, in*row)
		for _, kernel := range []backend.Kernel{k, kt.Fuse(k, false, kt.BiasResidual), kt.Fuse(k, true, kt.BiasReLU)} {
			check(t, kt.Case{Name: fmt.Sprint(s), Kernel: kernel})
		}
	}
}

// These read B in place, as a convolution does.
func TestFewRowsByALargeMatrix(t *testing.T) {
	t.Parallel()
	for _, m := range []int{6, 31} {
		k := kt.MatMul(f32, "nn", 1, m, 330, 410)
		k.B.Strides[1], k.B.Offset = 335, 3
		check(t, kt.Case{Name: "plain", Kernel: k})
		check(t, kt.Case{Name: "fused", Kernel: kt.Fuse(k, false, kt.BiasResidual)})
	}
}

// These have several patches, of which the last is smaller, and several slices of channels.
func TestConvolutionsOfManyPatches(t *testing.T) {
	t.Parallel()
	for _, dtype := range []backend.DType{f32, backend.BF16} {
		for result := range backend.ConvY + 1 {
			check(t, kt.ConvCase(dtype, result, 3, 10, 18, 23, 3, 1))
			check(t, kt.ConvCase(dtype, result, 7, 128, 70, 3, 2, 1))
		}
	}
}

// With AMX these have ragged squares, several pieces and slices, groups, padded channels and planes.
func TestBF16Convolutions(t *testing.T) {
	t.Parallel()
	for _, s := range []struct{ batch, in, out, groups, size, window, stride int }{
		{2, 32, 32, 1, 8, 3, 1}, {1, 19, 70, 1, 9, 3, 2}, {1, 130, 450, 1, 2, 3, 1}, {3, 48, 33, 1, 13, 1, 1}, {2, 34, 40, 2, 5, 3, 1},
		{1, 3, 40, 1, 21, 5, 2}, {1, 40, 3, 1, 9, 3, 1}, {2, 64, 96, 1, 6, 1, 2}, {9, 256, 20, 1, 2, 3, 1}, {1, 16, 140, 1, 19, 2, 1},
	} {
		for result := range backend.ConvY + 1 {
			k := kt.Grouped(backend.BF16, result, s.batch, s.in, s.out, s.groups, s.size, s.window, s.stride)
			check(t, kt.Case{Name: fmt.Sprint(result, s), Kernel: k})
			if result != backend.ConvW {
				check(t, kt.Case{Name: fmt.Sprint("fused ", result, s), Kernel: kt.Fuse(k, false, kt.BiasResidual)})
			}
			if mixed := *k; result == backend.ConvY {
				mixed.Y.DType = f32
				check(t, kt.Case{Name: fmt.Sprint("mixed ", s), Kernel: &backend.Mixed{Kernel: kt.Fuse(&mixed, false, kt.Bias)}})
			}
			planar := *k
			planar.X, planar.Y = kt.Dense(backend.BF16, s.batch, s.in, s.size, s.size), kt.Dense(backend.BF16, s.batch, s.out, k.OutSize[0], k.OutSize[1])
			check(t, kt.Case{Name: fmt.Sprint("planar ", result, s), Kernel: &planar})
		}
	}
}

// The padding of a small patch is too much to copy, and that of a large one is not.
func TestThreadsDoNotChooseAConvolutionsMethod(t *testing.T) {
	t.Parallel()
	k := kt.Conv(backend.BF16, backend.ConvY, 1, 18, 16, 40, 3, 1)
	k.Dilation, k.Pad, k.Y.DType = [2]int{22, 22}, [2]int{22, 22}, f32
	check(t, kt.Case{Name: "dilated", Kernel: &backend.Mixed{Kernel: k}})
	for dilation := 4; dilation < 40; dilation += 3 {
		k := kt.Conv(f32, backend.ConvY, 1, 40, 48, 40, 3, 1)
		k.Dilation, k.Pad = [2]int{1, dilation}, [2]int{1, dilation}
		check(t, kt.Case{Name: fmt.Sprint("dilated by ", dilation), Kernel: k})
	}
}

func TestBF16ConvolutionsKeepDenormals(t *testing.T) {
	for result := range backend.ConvY + 1 {
		for tiny := range 3 {
			data := map[int]kt.Source{0: kt.Values(0x1p100), 1: kt.Values(0x1p100), 2: kt.Values(0x1p100)}
			data[tiny] = kt.Values(0, 0, 0, 0, 0x1p-130)
			for _, in := range []int{10, 34} {
				check(t, kt.Case{Name: fmt.Sprint(result, tiny, in), Kernel: kt.Conv(backend.BF16, result, 2, in, 18, 5, 3, 1), Exact: true, Data: data})
			}
		}
	}
}

// A denormal sends its patch the slow way, and the number of threads decides what else is in that patch.
func TestADenormalChangesNoBitOfOtherPixels(t *testing.T) {
	t.Parallel()
	k := kt.Conv(backend.BF16, backend.ConvY, 1, 34, 18, 48, 3, 1)
	k.Y.DType = f32
	check(t, kt.Case{Name: "one denormal", Kernel: &backend.Mixed{Kernel: k}, Data: map[int]kt.Source{0: func(r *rand.Rand, dtype backend.DType, at int) uint64 {
		if at == 0 {
			return scalar.FromFloat(dtype, 0x1p-130)
		}
		return scalar.FromFloat(dtype, r.NormFloat64())
	}}})
}

// Threads share one image by bands of lines, which a window and a patch can straddle.
func TestTransposedConvolutionOfOneImage(t *testing.T) {
	t.Parallel()
	for _, dtype := range []backend.DType{f32, backend.BF16} {
		for stride := 1; stride <= 3; stride++ {
			for _, in := range []int{1, 16} {
				k := kt.Conv(dtype, backend.ConvX, 1, in, 8, 23*stride, 5, stride)
				check(t, kt.Case{Name: fmt.Sprint(dtype, " with stride ", stride), Kernel: kt.Fuse(k, false, kt.Bias)})
			}
		}
	}
}

// These add to each row so often that a task copies its columns, of which the last are ragged.
func TestScatterThroughSlabs(t *testing.T) {
	check(t, kt.SparseAffineGrad(100, 9, 13, 150, true))
	check(t, kt.ScatterRows(backend.F64, true, 900, 7, 70))
}

// The first three of six queries are NaN, and see no key for one reason or another.
func TestNaNQueriesThatSeeNoKey(t *testing.T) {
	nan, hidden := math.NaN(), math.Inf(-1)
	for _, dtype := range []backend.DType{f32, backend.F64, backend.BF16} {
		for _, mask := range []backend.DType{0, backend.Bool, dtype} {
			shape := kt.AttentionShape{Batch: 1, Heads: 1, KVHeads: 1, Queries: 6, Keys: 3, Dim: 1, ValueDim: 4}
			k, data := kt.NewAttention(dtype, shape, mask == 0), map[int]kt.Source{0: kt.Values(nan, nan, nan, 1, 2, 3)}
			if mask == backend.Bool {
				k.Mask, data[3] = kt.Strided(mask, 0, 0, 1, 0), kt.Values(0, 0, 0, 1, 1, 1)
			} else if mask != 0 {
				k.Mask, data[3] = kt.Strided(mask, 0, 0, 1, 0), kt.Values(hidden, hidden, hidden, 0, 1, 2)
			}
			check(t, kt.Case{Name: fmt.Sprint(dtype, " with mask ", mask), Kernel: &k.Attention, Data: data})
			check(t, kt.Case{Name: fmt.Sprint("gradient of ", dtype, " with mask ", mask), Kernel: k, Data: data})
		}
	}
}

func TestRandomAttentions(t *testing.T) {
	random(t, 60, func(r *rand.Rand) kt.Case {
		s := kt.AttentionShape{
			Batch: 1 + r.IntN(2), KVHeads: 1 + r.IntN(2), Queries: 1 + r.IntN(pick(r, 1, 4, 60)), Keys: 2 + r.IntN(pick(r, 40, 40, 600)),
			Dim: pick(r, 3, 16, 72), ValueDim: pick(r, 5, 16, 72),
		}
		s.Heads = s.KVHeads * pick(r, 1, 3)
		k := kt.NewAttention(randomFloat(r), s, r.IntN(2) == 0)
		if r.IntN(2) == 0 {
			k.Mask = kt.Strided(pick(r, k.Q.DType, backend.Bool), 0, 0, s.Keys, 1)
			scramble(r, &k.Mask, s.Batch, s.Heads, s.Queries, s.Keys)
		}
		for _, o := range []*backend.Operand{&k.Q, &k.DQ} {
			scramble(r, o, s.Batch, s.Heads, s.Queries, s.Dim)
		}
		for _, o := range []*backend.Operand{&k.K, &k.DK} {
			scramble(r, o, s.Batch, s.KVHeads, s.Keys, s.Dim)
		}
		for _, o := range []*backend.Operand{&k.V, &k.DV} {
			scramble(r, o, s.Batch, s.KVHeads, s.Keys, s.ValueDim)
		}
		for _, o := range []*backend.Operand{&k.Out, &k.DOut} {
			scramble(r, o, s.Batch, s.Heads, s.Queries, s.ValueDim)
		}
		scramble(r, &k.LogSum, s.Batch, s.Heads, s.Queries)
		return kt.Case{Kernel: pick[backend.Kernel](r, k, &k.Attention)}
	})
}
