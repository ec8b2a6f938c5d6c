// Package order runs the kernels that go along a row in order: [backend.Scan] and [backend.Sort].
// Threads divide the rows.
package order

import (
	"unsafe"

	"github.com/weft-ml/weft/backend"
	"github.com/weft-ml/weft/backend/cpu/internal/pool"
	"github.com/weft-ml/weft/backend/cpu/internal/simd"
)

// A row is one of an operand's: its start, and its stride in bytes.
type row struct {
	start  unsafe.Pointer
	stride int
}

// eachRow returns the plan that runs f on each row of the kernel's two operands.
func eachRow(target pool.Target, k backend.Kernel, rows, cycles, local int, f func(w *pool.Worker, src, dst row)) pool.Plan {
	operands := k.Operands()
	return pool.Plan{Phases: []pool.Phase{target.Each(rows, rows*cycles, local, func(w *pool.Worker, args pool.Args, first, end int) {
		at := func(arg, r int) row {
			o := &operands[arg]
			return row{unsafe.Add(args[arg], (o.Offset+r*o.Strides[0])*o.DType.Size()), o.Strides[1] * o.DType.Size()}
		}
		for r := first; r < end; r++ {
			f(w, at(0, r), at(1, r))
		}
	})}}
}

// Scan plans a running sum. That of F32 is kept in a float64.
func Scan(target pool.Target, k *backend.Scan) pool.Plan {
	f := map[backend.DType]func(src, dst row, n int){
		backend.F32: scan[float32, float64], backend.F64: scan[float64, float64],
		backend.I32: scan[int32, int32], backend.U32: scan[int32, int32], backend.I64: scan[int64, int64],
	}[k.Src.DType]
	return eachRow(target, k, k.Rows, 3*k.N, 0, func(_ *pool.Worker, src, dst row) { f(src, dst, k.N) })
}

func scan[T, Sum float32 | float64 | int32 | int64](src, dst row, n int) {
	var sum Sum
	for i := range n {
		sum += Sum(*simd.At[T](src.start, i*src.stride))
		*simd.At[T](dst.start, i*dst.stride) = T(sum)
	}
}
