// Package sparse runs [backend.SparseMatMul]. Threads divide the rows of the result.
package sparse

import (
	"errors"
	"fmt"
	"unsafe"

	"github.com/weft-ml/weft/backend"
	"github.com/weft-ml/weft/backend/cpu/internal/pool"
	"github.com/weft-ml/weft/backend/cpu/internal/simd"
)

// listed is the most rows of B in one call of a routine, which sums them in registers.
const listed = 256

// Compile plans the kernel.
func Compile(target pool.Target, k *backend.SparseMatMul) (pool.Plan, error) {
	if k.N > 1 && (k.B.Strides[1] != 1 || k.C.Strides[1] != 1) {
		return pool.Plan{}, fmt.Errorf("cpu: %w: a sparse matmul needs rows that are contiguous", errors.ErrUnsupported)
	}
	run := multiply[float32]
	if k.C.DType == backend.F64 {
		run = multiply[float64]
	}
	row := simd.Dense(k.C.DType, 0)
	p, rowBytes := &product{k, k.Operands(), target.GatherRows[row.Type], target.Op(backend.Add, row, row, row)}, k.N*row.Type.Size()
	each := func(w *pool.Worker, args pool.Args, first, end int) { run(p, w, args, first, end) }
	return pool.Plan{Phases: []pool.Phase{target.Each(k.M, (k.Entries+k.M)*(4+rowBytes/32), 16*listed+rowBytes, each)}}, nil
}

type product struct {
	*backend.SparseMatMul
	operands []backend.Operand
	gather   simd.Rows
	add      *simd.Call
}

// start returns the address of an operand's first element, and the bytes from one position on its first axis to the next.
func (p *product) start(args pool.Args, operand int) (first unsafe.Pointer, stride int) {
	o := &p.operands[operand]
	return unsafe.Add(args[operand], o.Offset*o.DType.Size()), o.Strides[0] * o.DType.Size()
}

// multiply computes some rows of the result.
func multiply[T float32 | float64](p *product, w *pool.Worker, args pool.Args, first, end int) {
	starts, startStride := p.start(args, 0)
	columns, columnStride := p.start(args, 1)
	b, bStride := p.start(args, 2)
	c, cStride := p.start(args, len(p.operands)-1)
	offsets, weights, part := (*[listed]int)(w.Local), simd.At[[listed]T](w.Local, 8*listed), unsafe.Add(w.Local, 16*listed)
	values, valueStride := part, 0
	if p.Values.Present() {
		values, valueStride = p.start(args, 3)
	} else {
		for i := range weights {
			weights[i] = 1
		}
	}
	bound := func(m int) int {
		if m == p.M {
			return p.Entries
		}
		return int(min(max(*simd.At[int64](starts, m*startStride), 0), int64(p.Entries)))
	}
	wide, extent, scaled := p.Columns.DType == backend.I64, uint64(p.K), p.Values.Present()
	for m := first; m < end; m++ {
		sum, i, stop := unsafe.Add(c, m*cStride), bound(m), bound(m+1)
		for to := sum; to == sum || i < stop; to = part {
			count := 0
			for until := min(i+listed, stop); i < until; i++ {
				if at := simd.Index(columns, i*columnStride, wide); at < extent {
					if offsets[count] = int(at) * bStride; scaled {
						weights[count] = *simd.At[T](values, i*valueStride)
					}
					count++
				}
			}
			if p.gather(to, b, &offsets[0], unsafe.Pointer(weights), count, p.N); to != sum {
				p.add.Binary(sum, sum, part, 1, p.N)
			}
		}
	}
}
