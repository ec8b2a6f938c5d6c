package kerneltest

import (
	"fmt"

	"github.com/weft-ml/weft/backend"
)

// NormGrad is the gradient of a LayerNorm, added to that of a residual, with the column sums that its weight, its bias and
// the bias of the layer before it need. The last of the sizes is that of a row.
func NormGrad(t backend.DType, sizes ...int) Case {
	last := len(sizes) - 1
	name, perColumn, perRow := fmt.Sprintf("norm-grad-%v-%v", t, sizes), make([]int, len(sizes)), append(Dense(t, sizes[:last]...).Strides, 0)
	perColumn[last] = 1
	b := NewLoop(append(sizes[:last:last], -sizes[last])...)
	scale := b.Load(backend.F32, perRow...)
	y, dy := b.Op(backend.Mul, b.Op(backend.Sub, b.Load(backend.F32), b.Load(backend.F32, perRow...)), scale), b.loadComputed(t)
	g := b.Op(backend.Mul, dy, b.Load(backend.F32, perColumn...))
	mean := func(v int) int {
		return b.Op(backend.Mul, b.Op(backend.ReduceSum, v), b.Const(backend.F32, 1/float64(sizes[last])))
	}
	dx := b.Op(backend.Sub, b.Op(backend.Sub, g, mean(g)), b.Op(backend.Mul, y, mean(b.Op(backend.Mul, g, y))))
	dx = b.Op(backend.FMA, dx, scale, b.Load(backend.F32))
	b.Store(dx)
	b.Store(b.as(t, dx))
	for _, term := range []int{b.Op(backend.Mul, dy, y), dy, b.Op(backend.Add, dx, b.Const(backend.F32, 1))} {
		b.Store(term, perColumn...)
	}
	return Case{Name: name, Kernel: &backend.ColumnSums{Kernel: b.Loop}}
}

// gatedSums is the [Tail] that takes a gradient through an activation, and sums its columns and those of the gate.
func gatedSums(b Builder, t backend.DType, v int) {
	gate := b.Op(backend.Sigmoid, b.loadComputed(t))
	v = b.Op(backend.Mul, v, gate)
	b.Store(b.as(t, v))
	b.Store(v, 0, 1)
	b.Store(gate, 0, 1)
}

// normSums is the [Tail] that takes a gradient through a residual add and a ReLU, with the two sums that a batch norm before those needs.
func normSums(b Builder, t backend.DType, v int) {
	y := b.Op(backend.Mul, b.Op(backend.Sub, b.loadComputed(t), b.Load(backend.F32, 0, 1)), b.Op(backend.Exp, b.Load(backend.F32, 0, 1)))
	zero := b.Const(backend.F32, 0)
	v = b.Op(backend.Select, b.Op(backend.Le, b.loadComputed(t), zero), zero, b.Op(backend.Add, v, b.loadComputed(t)))
	b.Store(b.as(t, v))
	b.Store(v, 0, 1)
	b.Store(b.Op(backend.Mul, v, y), 0, 1)
}

// ColumnSumsCases returns loops and epilogues that also sum their columns. The matmuls and convolutions are large for a GPU of two multiprocessors.
func ColumnSumsCases() []Case {
	const bf16 = backend.BF16
	cases := []Case{
		NormGrad(bf16, 67, 768), NormGrad(backend.F32, 3, 19, 100), NormGrad(backend.F16, 9, 2052), NormGrad(bf16, 35, 131),
		NormGrad(bf16, 2, 5), NormGrad(backend.F32, 40000, 6),
	}
	for _, head := range []*backend.MatMul{MatMul(bf16, "nn", 1, 261, 264, 136), MatMul(backend.F16, "nt", 1, 520, 128, 131)} {
		cases = append(cases, Case{Name: fmt.Sprint("gated-sums-", head.N), Kernel: &backend.ColumnSums{Kernel: Fuse(head, false, gatedSums)}})
	}
	for _, head := range []*backend.Conv{
		Conv(bf16, backend.ConvX, 5, 64, 64, 11, 3, 1), Conv(backend.F16, backend.ConvX, 7, 200, 72, 9, 3, 2), Conv(bf16, backend.ConvY, 9, 64, 136, 6, 3, 1),
		Conv(bf16, backend.ConvX, 1, 64, 64, 91, 1, 1), // with too many tiles for one block
	} {
		cases = append(cases, Case{Name: fmt.Sprint("norm-sums-", head.In, "-", head.Out), Kernel: &backend.ColumnSums{Kernel: Fuse(head, head.Out == 64, normSums)}})
	}
	return cases
}
