package scatter

import (
	"unsafe"

	"github.com/weft-ml/weft/backend"
	"github.com/weft-ml/weft/backend/cpu/internal/pool"
	"github.com/weft-ml/weft/backend/cpu/internal/simd"
)

// combineRows returns the line that combines a row that has one index by Mul, Min or Max.
func (s *scatter) combineRows(op backend.Op) func(*pool.Worker, corner, int) {
	row := simd.Dense(s.Dst.DType, 0)
	combine, entries := s.Op(op, row, row, row), s.takeEntries()
	return func(_ *pool.Worker, c corner, n int) {
		for i := range entries.size {
			s.fetchAhead(&entries, &c, i, n)
			if at := simd.Index(c[index], i*entries.strides[index], s.wide); at < uint64(s.Dst.Extent) {
				to := unsafe.Add(c[dst], int(at)*s.indexStride)
				combine.Binary(to, to, unsafe.Add(c[src], i*entries.strides[src]), 1, n)
			}
		}
	}
}

// combineElements is combineRows for any strides.
func (s *scatter) combineElements(op backend.Op) func(*pool.Worker, corner, int) {
	line := map[backend.DType]func(*scatter, backend.Op, corner, int){
		backend.F32: combine[float32], backend.F64: combine[float64],
		backend.I32: combine[int32], backend.U32: combine[uint32], backend.I64: combine[int64],
	}[s.Dst.DType]
	return func(_ *pool.Worker, c corner, n int) { line(s, op, c, n) }
}

func combine[T float32 | float64 | int32 | uint32 | int64](s *scatter, op backend.Op, c corner, n int) {
	strides, wide, extent, indexStride := s.axes[len(s.axes)-1].strides, s.wide, uint64(s.Dst.Extent), s.indexStride
	for i := range n {
		at := simd.Index(c[index], i*strides[index], wide)
		if at >= extent {
			continue
		}
		to, x := simd.At[T](c[dst], int(at)*indexStride+i*strides[dst]), *simd.At[T](c[src], i*strides[src])
		switch op {
		case backend.Max:
			*to = max(*to, x)
		case backend.Min:
			*to = min(*to, x)
		default:
			*to *= x
		}
	}
}
