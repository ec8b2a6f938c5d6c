// Package gemm generates matmuls, and convolutions as implicit GEMMs.
//
// Two kernels compute any [igemm.GEMM]. The tiled one stages blocks of the factors in shared memory for a
// core: FMA, mma.sync or wgmma. The direct one reads global memory, and serves thin matrices and the types
// that have no core. A third, the resident one, is for halves with many rows and a small B.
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
	p.Simplify()
	if p.fused == nil && p.C.Step(0) == 1 && p.C.Step(1) > 1 {
		p.A, p.B, p.C = p.B, p.A, p.C.Transposed()
	}
	for _, v := range []*igemm.View{&p.A, &p.B, &p.C} {
		joinTaps(v, depth)
		if v != &p.C {
			joinTaps(v, outer)
		}
	}
}

// joinTaps makes one digit of the last two of an axis, if they are adjacent in memory and never in the padding, as the
// columns and the channels of an unpadded window are. Vectors can then be longer than a pixel.
func joinTaps(v *igemm.View, axis int) {
	a, steps := v.Axes[axis], v.At.Steps[axis]
	if len(a) != 3 || len(v.Bounds) > 0 || steps[2] != 1 || steps[1] != a[2] {
		return
	}
	v.Axes[axis], v.At.Steps[axis] = igemm.Axis{a[0], a[1] * a[2]}, []int{steps[0], 1}
}

// offsetType returns the type that holds the offset of any element, and of any in the padding.
func offsetType(v *igemm.View, batch int) asm.Type {
	least, most := v.Reach(v.At)
	if most-least+(batch-1)*max(v.Batch, -v.Batch) > math.MaxInt32 {
		return asm.S64
	}
	return asm.S32
}
