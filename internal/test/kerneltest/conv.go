package kerneltest

import (
	"fmt"

	"github.com/weft-ml/weft/backend"
)

// Conv returns a square convolution, padded by half its window, with X and Y channels-last and W
// dense.
func Conv(t backend.DType, result backend.ConvResult, batch, in, out, size, window, stride int) *backend.Conv {
	both := func(n int) [2]int { return [2]int{n, n} }
	k := &backend.Conv{
		Result: result, Batch: batch, In: in, Out: out, Groups: 1,
		InSize: both(size), Window: both(window), Stride: both(stride), Pad: both(window / 2), Dilation: both(1),
	}
	layOut(k, t)
	return k
}

// layOut sets what follows from a convolution's other sizes.
func layOut(k *backend.Conv, t backend.DType) {
	for i := range 2 {
		k.OutSize[i] = (k.InSize[i]+2*k.Pad[i]-k.Dilation[i]*(k.Window[i]-1)-1)/k.Stride[i] + 1
	}
	k.X, k.Y = channelsLast(t, k.In, k.InSize), channelsLast(t, k.Out, k.OutSize)
	k.W = Dense(t, k.Out, k.In/k.Groups, k.Window[0], k.Window[1])
}

func depthwise(result backend.ConvResult) *backend.Conv {
	k := Conv(backend.BF16, result, 2, 16, 16, 5, 3, 1)
	k.Groups, k.W = 16, Dense(backend.BF16, 16, 1, 3, 3)
	return k
}

func channelsLast(t backend.DType, channels int, size [2]int) backend.Operand {
	return Strided(t, size[0]*size[1]*channels, 1, size[1]*channels, channels)
}

// ConvCase names a [Conv].
func ConvCase(t backend.DType, result backend.ConvResult, batch, in, out, size, window, stride int) Case {
	return Case{
		Name:   fmt.Sprintf("%v-%c-n%d-c%d-o%d-h%d-w%d-s%d", t, "xwy"[result], batch, in, out, size, window, stride),
		Kernel: Conv(t, result, batch, in, out, size, window, stride),
	}
}

// ConvCases covers the convolution and both its gradients, in every geometry and layout.
func ConvCases() []Case {
	var cases []Case
	for _, result := range []backend.ConvResult{backend.ConvY, backend.ConvX, backend.ConvW} {
		for _, t := range []backend.DType{backend.F32, backend.BF16} {
			for _, s := range [][6]int{
				{2, 16, 24, 7, 3, 1}, {2, 32, 40, 6, 3, 2}, {3, 8, 16, 6, 1, 2}, {2, 1, 12, 9, 5, 1}, {2, 3, 8, 9, 7, 2}, {1, 5, 7, 5, 2, 3}, {2, 33, 3, 5, 3, 1},
			} {
				cases = append(cases, ConvCase(t, result, s[0], s[1], s[2], s[3], s[4], s[5]))
			}
			vary := func(name string, geometry, layout func(*backend.Conv)) {
				k := Conv(t, result, 2, 8, 16, 6, 3, 1)
				if geometry != nil {
					geometry(k)
					layOut(k, t)
				}
				if layout != nil {
					layout(k)
				}
				cases = append(cases, Case{Name: fmt.Sprintf("%v-%c-%s", t, "xwy"[result], name), Kernel: k})
			}
			vary("oblong", func(k *backend.Conv) {
				k.InSize, k.Window, k.Stride, k.Pad, k.Dilation = [2]int{9, 12}, [2]int{2, 3}, [2]int{1, 3}, [2]int{0, 2}, [2]int{3, 2}
			}, nil)
			vary("dilated-and-strided", func(k *backend.Conv) { k.InSize, k.Stride, k.Dilation = [2]int{9, 8}, [2]int{2, 2}, [2]int{2, 2} }, nil)
			vary("patches", func(k *backend.Conv) {
				k.In, k.InSize, k.Window, k.Stride, k.Pad = 3, [2]int{10, 24}, [2]int{2, 8}, [2]int{2, 8}, [2]int{}
			}, nil)
			vary("unused-input", func(k *backend.Conv) { k.Stride, k.Pad = [2]int{2, 2}, [2]int{} }, nil)
			vary("wide-padding", func(k *backend.Conv) { k.Pad = [2]int{4, 3} }, nil)
			vary("one-dimension", func(k *backend.Conv) { k.InSize, k.Window, k.Pad = [2]int{1, 50}, [2]int{1, 5}, [2]int{0, 2} }, nil)
			vary("groups", func(k *backend.Conv) { k.Groups = 2 }, nil)
			vary("depthwise", func(k *backend.Conv) { k.Groups, k.Out = 8, 8 }, nil)
			vary("depthwise-strided", func(k *backend.Conv) { k.Groups, k.In, k.Out, k.Stride = 12, 12, 12, [2]int{2, 2} }, nil)
			vary("depthwise-long", func(k *backend.Conv) { k.Groups, k.In, k.InSize = 16, 16, [2]int{40, 33} }, nil)
			vary("depthwise-doubled", func(k *backend.Conv) { k.Groups = 8 }, nil)
			vary("channels-first", nil, func(k *backend.Conv) { k.X, k.Y = Dense(t, 2, 8, 6, 6), Dense(t, 2, 16, 6, 6) })
			vary("weights-channels-last", nil, func(k *backend.Conv) { k.W = channelsLast(t, 8, k.Window) })
			vary("views", nil, func(k *backend.Conv) {
				k.X.Offset, k.Y = 3, Strided(t, 1000, 1, 150, 20)
				k.W.Offset, k.W.Strides = 8, []int{72, 9, -3, -1}
			})
		}
		// With many channels, and a stride of 1, a kernel can share pixels among the taps.
		wide := Conv(backend.BF16, result, 2, 64, 64, 1, 3, 1)
		wide.InSize, wide.Window, wide.Pad, wide.Dilation = [2]int{9, 16}, [2]int{2, 3}, [2]int{0, 3}, [2]int{1, 2}
		layOut(wide, backend.BF16)
		cases = append(cases, Case{Name: fmt.Sprintf("bf16-%c-many-channels", "xwy"[result]), Kernel: wide},
			Case{Name: fmt.Sprintf("f16-%c-many-channels", "xwy"[result]), Kernel: Conv(backend.F16, result, 1, 128, 64, 6, 3, 1)})
		cases = append(cases, ConvCase(backend.F64, result, 2, 3, 5, 6, 3, 2), ConvCase(backend.F16, result, 2, 16, 8, 5, 3, 1))
	}
	return cases
}

// Grouped is [Conv] with groups.
func Grouped(t backend.DType, result backend.ConvResult, batch, in, out, groups, size, window, stride int) *backend.Conv {
	k := Conv(t, result, batch, in, out, size, window, stride)
	k.Groups = groups
	layOut(k, t)
	return k
}

// StencilCases has convolutions in which each sum has few terms: depthwise ones, those with small groups, and first layers.
func StencilCases() (cases []Case) {
	for _, result := range []backend.ConvResult{backend.ConvY, backend.ConvX, backend.ConvW} {
		add := func(name string, k backend.Kernel) {
			cases = append(cases, Case{Name: fmt.Sprintf("stencil-%c-%s", "xwy"[result], name), Kernel: k})
		}
		for i, s := range [][7]int{
			{2, 24, 24, 24, 9, 3, 1}, {1, 172, 172, 172, 5, 3, 1}, {3, 12, 12, 12, 11, 3, 2}, {1, 6, 6, 6, 10, 7, 1}, {2, 8, 8, 8, 9, 5, 2},
			{2, 5, 5, 5, 8, 2, 3}, {2, 16, 16, 4, 7, 3, 1}, {2, 12, 12, 6, 7, 3, 2}, {2, 4, 8, 4, 6, 3, 1}, {2, 1, 2, 1, 9, 3, 2}, {2, 8, 3, 1, 6, 3, 1}, {2, 2, 1, 1, 9, 3, 2},
		} {
			t := []backend.DType{backend.BF16, backend.F32, backend.F16}[i%3]
			add(fmt.Sprint(t, s), Grouped(t, result, s[0], s[1], s[2], s[3], s[4], s[5], s[6]))
		}
		oblong := Grouped(backend.BF16, result, 2, 8, 8, 8, 1, 1, 1)
		oblong.InSize, oblong.Window, oblong.Stride, oblong.Pad, oblong.Dilation = [2]int{9, 12}, [2]int{2, 3}, [2]int{1, 2}, [2]int{4, 0}, [2]int{3, 2}
		layOut(oblong, backend.BF16)
		oblong.W.Offset, oblong.W.Strides = 40, []int{1, 0, 8, -16}
		add("oblong", oblong)
		if result != backend.ConvW {
			add("residual", Fuse(Grouped(backend.BF16, result, 2, 16, 16, 16, 7, 3, 2), true, BiasResidual))
			cases = append(cases, cancelling(fmt.Sprintf("stencil-%c-bias", "xwy"[result]), Grouped(backend.BF16, result, 2, 16, 16, 4, 5, 1, 1), 4, backend.F32, 1))
			add("assorted", Fuse(Grouped(backend.F32, result, 2, 8, 8, 8, 5, 3, 1), false, assorted))
		}
	}
	return cases
}

// NarrowCases has matmuls and convolutions of halves with many rows or pixels, and few weights.
func NarrowCases() []Case {
	const f16, bf16 = backend.F16, backend.BF16
	cases := []Case{MatMulCase(bf16, "nt", 1, 700, 40, 72), MatMulCase(f16, "nn", 2, 300, 3, 13), MatMulCase(bf16, "tn", 1, 260, 10, 18)}
	for _, result := range []backend.ConvResult{backend.ConvY, backend.ConvX} {
		add := func(name string, k backend.Kernel) {
			cases = append(cases, Case{Name: fmt.Sprintf("narrow-%c-%s", "xwy"[result], name), Kernel: k})
		}
		for i, s := range [][7]int{
			{3, 16, 72, 1, 21, 1, 1}, {2, 24, 24, 1, 15, 1, 1}, {3, 3, 16, 1, 21, 3, 2}, {2, 16, 16, 2, 13, 3, 1}, {3, 32, 32, 2, 20, 3, 2},
		} {
			t := []backend.DType{bf16, f16}[i%2]
			add(fmt.Sprint(t, s), Grouped(t, result, s[0], s[1], s[2], s[3], s[4], s[5], s[6]))
		}
		add("residual", Fuse(Conv(bf16, result, 3, 40, 40, 15, 1, 1), true, BiasResidual))
		cases = append(cases, cancelling(fmt.Sprintf("narrow-%c-bias", "xwy"[result]), Conv(bf16, result, 3, 40, 40, 15, 1, 1), 40, backend.F32, 1))
		add("assorted", Fuse(Grouped(bf16, result, 2, 16, 16, 2, 12, 3, 1), false, assorted))
	}
	return cases
}
