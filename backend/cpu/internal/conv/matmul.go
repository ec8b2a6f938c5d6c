package conv

import (
	"github.com/weft-ml/weft/backend"
	"github.com/weft-ml/weft/backend/cpu/internal/gemm"
	"github.com/weft-ml/weft/backend/cpu/internal/pool"
	"github.com/weft-ml/weft/backend/cpu/internal/simd"
)

// OfMatMul returns a matmul as a 1×1 convolution if that is faster, and otherwise nil. A patch of rows by a B that is not in the
// cache is: a GEMM would take as long to pack B as to use it, and a direct convolution reads it in place. But rows of B that are a
// multiple of 512 bytes apart share too few sets of the cache for that.
func OfMatMul(target pool.Target, k *backend.MatMul) *backend.Conv {
	a, b, c := k.A.Strides, k.B.Strides, k.C.Strides
	if target.WindowTiles[1][1] == nil || k.A.DType != backend.F32 || k.Batch != 1 || a[2] != 1 || b[2] != 1 || c[2] != 1 ||
		k.M < simd.TileRows || k.M > patchPixels || k.N < k.M || 4*k.K*k.N <= gemm.CacheBytes(target.Set) || b[1] < k.N || b[1]%128 == 0 {
		return nil
	}
	one := [2]int{1, 1}
	with := func(o backend.Operand, strides ...int) backend.Operand {
		o.Strides = strides
		return o
	}
	return &backend.Conv{
		Result: backend.ConvY, Batch: 1, In: k.K, Out: k.N, Groups: 1, InSize: [2]int{1, k.M}, OutSize: [2]int{1, k.M}, Window: one, Stride: one, Dilation: one,
		X: with(k.A, 0, 1, 0, a[1]), W: with(k.B, 1, b[1], 0, 0), Y: with(k.C, 0, 1, 0, c[1]),
	}
}
