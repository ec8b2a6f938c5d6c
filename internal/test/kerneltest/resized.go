package kerneltest

import (
	"fmt"

	"github.com/weft-ml/weft/backend"
)

// ResizedCases has the kernels of an encoder at each of some lengths in turn, for a backend that may take code
// that it made for one of them for the next.
func ResizedCases(lengths ...int) (cases []Case) {
	const f32, bf16 = backend.F32, backend.BF16
	for _, n := range lengths {
		attention := NewAttention(bf16, AttentionShape{Batch: 2, Heads: 2, KVHeads: 2, Queries: n, Keys: n, Dim: 64, ValueDim: 64}, false)
		cases = append(cases,
			Case{Name: fmt.Sprint("gelu-", n), Kernel: Fuse(MatMul(bf16, "nt", 1, 2*n, 136, 72), true, BiasGELU)},
			Case{Name: fmt.Sprint("residual-", n), Kernel: Fuse(MatMul(f32, "nt", 1, 2*n, 72, 40), false, BiasResidual)},
			Case{Name: fmt.Sprint("deep-gelu-", n), Kernel: Fuse(MatMul(bf16, "tn", 1, 40, 72, 16*n), false, BiasGELU)},
			MatMulCase(f32, "tn", 1, 40, 24, 9*n),
			Case{Name: fmt.Sprint("attention-", n), Kernel: &attention.Attention}, Case{Name: fmt.Sprint("attention-gradient-", n), Kernel: attention},
			ConvCase(bf16, backend.ConvY, 1, 64, 64, 3+n/16, 3, 1),
			LayerNorm(bf16, n, 96, true), BiasGrad(bf16, 3*n, 96, true), Softmax(f32, 12, n),
		)
	}
	return cases
}
