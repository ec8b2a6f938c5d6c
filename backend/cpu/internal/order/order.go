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

// Scan plans a scan by op. The total of F32 is kept in a float64.
func Scan(target pool.Target, op backend.Op, k *backend.Scan) pool.Plan {
	f := map[backend.DType]func(op backend.Op, src, dst row, n int){
		backend.F32: scan[float32, float64], backend.F64: scan[float64, float64],
		backend.I32: scan[int32, int32], backend.U32: scan[uint32, uint32], backend.I64: scan[int64, int64],
	}[k.Src.DType]
	return eachRow(target, k, k.Rows, 3*k.N, 0, func(_ *pool.Worker, src, dst row) { f(op, src, dst, k.N) })
}

func scan[T, Total float32 | float64 | int32 | uint32 | int64](op backend.Op, src, dst row, n int) {
	at := func(r row, i int) *T { return simd.At[T](r.start, i*r.stride) }
	switch best := *at(src, 0); op {
	case backend.Add:
		var sum Total
		for i := range n {
			sum += Total(*at(src, i))
			*at(dst, i) = T(sum)
		}
	case backend.Mul:
		product := Total(1)
		for i := range n {
			product *= Total(*at(src, i))
			*at(dst, i) = T(product)
		}
	default:
		for i := range n { // Records are rare, so these branches cost less than a chain of dependent maxima.
			switch x := *at(src, i); {
			case op == backend.Max && x <= best, op == backend.Min && x >= best:
			case op == backend.Max:
				best = max(best, x)
			default:
				best = min(best, x)
			}
			*at(dst, i) = best
		}
	}
}
