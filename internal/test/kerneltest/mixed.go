package kerneltest

import (
	"fmt"

	"github.com/weft-ml/weft/backend"
)

// widened gives a MatMul or a Conv of halves a result in F32.
func widened(head backend.Kernel) backend.Kernel {
	switch k := head.(type) {
	case *backend.MatMul:
		k.C.DType = backend.F32
	case *backend.Conv:
		[...]*backend.Operand{&k.X, &k.W, &k.Y}[k.Result].DType = backend.F32
	}
	return head
}

// cancelling returns the case of a product of halves, each of whose sums has the given number of terms,
// with a bias that takes away nearly all of them. Its type and stride are given. The sums are whole
// numbers or halves that BF16 cannot hold, and what is left of them it can.
func cancelling(name string, head backend.Kernel, terms int, biasType backend.DType, stride int) Case {
	const bf16, offset, biasOperand = backend.BF16, 64, 4
	k := Fuse(widened(head), false, func(b Builder, _ backend.DType, v int) {
		rounded := b.Cast(bf16, b.Op(backend.Add, v, b.loadComputed(biasType, 0, stride)))
		b.Store(rounded)
		b.Store(b.Op(backend.Neg, b.Cast(backend.F32, rounded)))
	})
	total := float64(-offset * terms)
	return Case{Name: "mixed-" + name, Kernel: &backend.Mixed{Kernel: k}, Exact: true, Data: map[int]Source{
		0: Values(offset, offset+0.5, offset-0.5, offset, offset+1, offset-1, offset), 1: Values(1),
		2: Values(offset, offset+0.5, offset-0.5), biasOperand: Values(total, total+32, total-64, total+96, total),
	}}
}

// mixedCases returns products of halves whose sums are F32.
func mixedCases() (cases []Case) {
	const bf16, f32 = backend.BF16, backend.F32
	plain := func(name string, head backend.Kernel) {
		cases = append(cases, Case{Name: "mixed-" + name, Kernel: &backend.Mixed{Kernel: widened(head)}})
	}
	for _, s := range [][3]int{{40, 72, 48}, {19, 21, 35}, {1, 40, 136}, {33, 2, 40}, {12, 16, 1048}} {
		name := fmt.Sprintf("%dx%dx%d", s[0], s[1], s[2])
		plain(name, MatMul(backend.F16, "tn", 2, s[0], s[1], s[2]))
		cases = append(cases, cancelling(name+"-bias", MatMul(bf16, "nt", 1, s[0], s[1], s[2]), s[2], f32, 1))
	}
	for _, result := range []backend.ConvResult{backend.ConvX, backend.ConvW, backend.ConvY} {
		plain(fmt.Sprintf("conv-%c", "xwy"[result]), Conv(bf16, result, 2, 8, 16, 6, 3, 2))
		plain(fmt.Sprintf("depthwise-%c", "xwy"[result]), depthwise(result))
	}
	return append(cases,
		cancelling("conv-bias", Conv(bf16, backend.ConvY, 2, 64, 64, 7, 3, 1), 64*9, bf16, 1),
		cancelling("conv-dx-bias", Conv(bf16, backend.ConvX, 2, 8, 16, 6, 3, 1), 16*9, f32, 1),
		cancelling("image-bias", Conv(bf16, backend.ConvY, 2, 3, 16, 9, 3, 1), 3*9, f32, 1),
		cancelling("depthwise-bias", depthwise(backend.ConvY), 9, f32, 1),
	)
}
