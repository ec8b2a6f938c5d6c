package kerneltest

import (
	"fmt"

	"github.com/weft-ml/weft/backend"
)

// TiledCases returns products of halves that take several of the large tiles of tensor cores, and
// several steps of their depth.
func TiledCases() []Case {
	const f16, bf16 = backend.F16, backend.BF16
	fused := func(name string, head *backend.MatMul, keep bool, tail Tail) Case {
		return Case{Name: "tiled-" + name, Kernel: Fuse(head, keep, tail)}
	}
	shared := MatMul(bf16, "nt", 2, 40, 24, 72)
	shared.B.Strides[0] = 0
	inPlace := fused("residual-in-place", MatMul(f16, "nn", 1, 136, 152, 40), false, BiasResidual)
	inPlace.InPlace = map[int]int{6: 5}
	return []Case{
		MatMulCase(bf16, "nn", 1, 136, 248, 264), MatMulCase(f16, "tt", 1, 72, 251, 40),
		MatMulCase(bf16, "nt", 1, 131, 184, 24), MatMulCase(f16, "tn", 2, 40, 216, 77),
		MatMulCase(bf16, "tn", 1, 136, 24, 1100), MatMulCase(f16, "nt", 2, 20, 19, 1032),
		MatMulCase(bf16, "nt", 1, 2200, 24, 24), MatMulCase(f16, "nt", 1, 24, 600, 24),
		MatMulCase(f16, "nn", 1, 131, 129, 523), // with factors that are not aligned
		MatMulCase(bf16, "nt", 1, 140, 72, 16),  // as in LoRA
		{Name: "tiled-shared-b", Kernel: shared},
		inPlace,
		fused("gelu", MatMul(bf16, "nt", 1, 140, 88, 72), true, BiasGELU),
		fused("update", MatMul(bf16, "tn", 1, 136, 504, 200), false, update),
		fused("assorted", MatMul(bf16, "nt", 1, 50, 123, 40), false, assorted),
		fused("widen", MatMul(bf16, "tn", 1, 24, 40, 1050), false, widen),
		cancelling("tiled-bias", MatMul(bf16, "nt", 1, 140, 504, 72), 72, backend.F32, 1),
		cancelling("tiled-half-bias", MatMul(bf16, "nt", 1, 40, 88, 128), 128, bf16, 1),
		cancelling("tiled-odd-bias", MatMul(bf16, "nt", 1, 40, 123, 40), 40, bf16, 1),
		cancelling("tiled-spaced-bias", MatMul(bf16, "nt", 1, 40, 72, 40), 40, backend.F32, 3),
		cancelling("tiled-deep-bias", MatMul(bf16, "nt", 1, 24, 40, 1048), 1048, backend.F32, 1),
	}
}

// TiledConvCases is [TiledCases] for convolutions.
func TiledConvCases() []Case {
	var cases []Case
	for _, result := range []backend.ConvResult{backend.ConvY, backend.ConvX, backend.ConvW} {
		add := func(name string, k *backend.Conv) {
			cases = append(cases, Case{Name: fmt.Sprintf("tiled-%c-%s", "xwy"[result], name), Kernel: k})
		}
		add("narrow", Conv(backend.BF16, result, 1, 40, 32, 15, 3, 1))
		thin := [...][2]int{backend.ConvX: {8, 64}, backend.ConvW: {16, 24}, backend.ConvY: {64, 8}}[result]
		add("thin", Conv(backend.BF16, result, 3, thin[0], thin[1], 9, 3, 1))
		add("wide", Conv(backend.F16, result, 5, 72, 80, 4, 3, 1))
		oblong := Conv(backend.BF16, result, 3, 32, 40, 1, 1, 1)
		oblong.InSize, oblong.Window, oblong.Pad, oblong.Dilation = [2]int{17, 6}, [2]int{2, 3}, [2]int{0, 3}, [2]int{2, 2}
		layOut(oblong, backend.BF16)
		oblong.W = channelsLast(backend.BF16, oblong.In, oblong.Window)
		add("oblong", oblong)
		add("strided", Conv(backend.BF16, result, 3, 32, 72, 9, 3, 2))
		add("shortcut", Conv(backend.BF16, result, 5, 32, 40, 6, 1, 2))
		uneven := Conv(backend.BF16, result, 2, 32, 32, 1, 1, 1)
		uneven.InSize, uneven.Window, uneven.Pad, uneven.Stride = [2]int{7, 11}, [2]int{3, 2}, [2]int{2, 1}, [2]int{1, 3}
		layOut(uneven, backend.BF16)
		add("gaps", uneven)
		sequence := Conv(backend.BF16, result, 1, 32, 40, 1, 1, 1)
		sequence.InSize, sequence.Window, sequence.Pad = [2]int{1, 150}, [2]int{1, 3}, [2]int{0, 1}
		layOut(sequence, backend.BF16)
		sequence.X.Strides, sequence.Y.Strides = []int{0, 1, 0, 32}, []int{0, 1, 0, 40}
		add("sequence", sequence)
		add("pointwise", Conv(backend.F16, result, 3, 128, 136, 9, 1, 1))
		if result != backend.ConvW {
			odd := [...][2]int{backend.ConvX: {35, 32}, backend.ConvY: {32, 35}}[result]
			add("odd-channels", Conv(backend.BF16, result, 2, odd[0], odd[1], 5, 3, 1))
			add("large-window", Conv(backend.F16, result, 1, 32, 32, 5, 4, 1))
			head := Conv(backend.BF16, result, 9, 136, 200, 3, 1, 1)
			cases = append(cases, Case{Name: fmt.Sprintf("tiled-%c-residual", "xwy"[result]), Kernel: Fuse(head, true, BiasResidual)})
			cases = append(cases,
				cancelling(fmt.Sprintf("tiled-%c-bias", "xwy"[result]), Conv(backend.BF16, result, 3, 136, 136, 3, 1, 1), 136, backend.F32, 1),
				cancelling(fmt.Sprintf("tiled-%c-half-bias", "xwy"[result]), Conv(backend.BF16, result, 2, 40, 40, 6, 3, 2), 40*9, backend.BF16, 1))
		}
	}
	return cases
}
