// Package gemm generates matmuls, and convolutions as implicit GEMMs.
//
// Two kernels compute any [igemm.GEMM]. The tiled one stages blocks of the factors in shared memory for a
// core: FMA, mma.sync or wgmma. The direct one reads global memory, and serves thin matrices and the types
// that have no core.
package gemm

import (
	"math"

	"github.com/weft-ml/weft/backend"
	"github.com/weft-ml/weft/internal/kernel/igemm"
	"github.com/weft-ml/weft/ptx/internal/asm"
)

// A problem is a GEMM and what becomes of its result.
type problem struct {
	igemm.GEMM
	fused *backend.Fused // if set, its tail takes the place of storing C
}

const outer, depth = igemm.Outer, igemm.Depth

// sum returns the type of the accumulators.
func (p *problem) sum() backend.DType { return p.A.DType.Compute() }

// simplify puts p in the form that the generators expect. Where it is free to choose, C has its columns adjacent.
func (p *problem) simplify() {
	if p.Simplify(); p.fused == nil && p.C.Step(0) == 1 && p.C.Step(1) > 1 {
		p.A, p.B, p.C = p.B, p.A, p.C.Transposed()
	}
}

// offsetType returns the type that holds the offset of any element, and of any in the padding.
func offsetType(v *igemm.View, batch int) asm.Type {
	least, most := v.Reach(v.At)
	if most-least+(batch-1)*max(v.Batch, -v.Batch) > math.MaxInt32 {
		return asm.S64
	}
	return asm.S32
}
