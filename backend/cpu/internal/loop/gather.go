package loop

import (
	"math"
	"math/bits"
	"unsafe"

	"github.com/weft-ml/weft/backend"
	"github.com/weft-ml/weft/backend/cpu/internal/pool"
	"github.com/weft-ml/weft/backend/cpu/internal/simd"
	"github.com/weft-ml/weft/internal/kernel/scalar"
)

// gather returns the routine whose a is an index, and whose b is the operand.
func gather(set *simd.Set, index backend.DType, o backend.Operand) simd.Map {
	bySize := [...]func(*simd.Set, backend.DType, backend.Operand) simd.Map{1: gatherOf[uint8], 2: gatherOf[uint16], 4: gatherOf[uint32], 8: gatherOf[uint64]}
	return bySize[o.DType.Size()](set, index, o)
}

type word interface {
	uint8 | uint16 | uint32 | uint64
}

func gatherOf[T word](set *simd.Set, index backend.DType, o backend.Operand) simd.Map {
	size, wide, extent := o.DType.Size(), index == backend.I64, uint64(o.Extent)
	stride, limit := o.IndexStride*size, new(int32(o.Extent))
	vectorised := set.LookUp != nil && size == 4 && stride == size && !wide && extent <= math.MaxInt32/2 // so that no distance between indices wraps
	copyRows := set.PickRows[index.Size()/8]
	return func(dst, a, b, _ unsafe.Pointer, s *simd.Strides, rows, n int, _ uintptr) {
		if s.Col[1] == 0 && s.Col[2] == size {
			// Longer rows are faster by the string instructions of copy.
			if bytes := n * size; copyRows != nil && s.Row[1] == index.Size() && s.Row[2] == 0 && bytes%4 == 0 && bytes < 2048 && extent <= math.MaxInt32 {
				copyRows(dst, a, b, s.Row[0], stride, o.Extent, rows, bytes/4)
				return
			}
			pickRows(dst, a, b, s.Row, rows, n*size, wide, extent, stride)
			return
		}
		for r := range rows {
			row := unsafe.Slice(simd.At[T](dst, r*s.Row[0]), n)
			a, b := unsafe.Add(a, r*s.Row[1]), unsafe.Add(b, r*s.Row[2])
			switch at := simd.Index(a, 0, wide); {
			case s.Col[1] != 0 && s.Col[2] == 0 && vectorised:
				set.LookUp(unsafe.Pointer(&row[0]), a, b, limit, n)
			case s.Col[1] != 0 && wide:
				pick(row, unsafe.Slice((*int64)(a), n), b, extent, stride, s.Col[2])
			case s.Col[1] != 0:
				pick(row, unsafe.Slice((*int32)(a), n), b, extent, stride, s.Col[2])
			case at >= extent:
				clear(row)
			default:
				simd.Move[T](unsafe.Pointer(&row[0]), unsafe.Add(b, int(at)*stride), size, s.Col[2], n)
			}
		}
	}
}

// pickRows is pick for rows of so many bytes that lie together, with the strides between rows of a [simd.Map].
func pickRows(dst, indices, operand unsafe.Pointer, steps [4]int, rows, bytes int, wide bool, extent uint64, stride int) {
	const rowsAhead = 8
	lines := min(pool.Blocks(bytes, simd.Line), 4)
	for r := range rows {
		row, at := unsafe.Slice(simd.At[byte](dst, r*steps[0]), bytes), simd.Index(indices, r*steps[1], wide)
		if later := r + rowsAhead; later < rows { // The processor sees a row coming only if it lies just ahead.
			if far := simd.Index(indices, later*steps[1], wide); far-at > rowsAhead {
				simd.Fetch(uintptr(operand)+uintptr(later*steps[2])+uintptr(far)*uintptr(stride), lines)
			}
		}
		if at < extent {
			copy(row, unsafe.Slice(simd.At[byte](operand, r*steps[2]+int(at)*stride), bytes))
		} else {
			clear(row)
		}
	}
}

// pick gathers an element for each index. The operand moves on by step from one to the next. It is
// not inlined, so that its loop has the registers to itself.
//
//go:noinline
func pick[T word, Index int32 | int64](dst []T, indices []Index, operand unsafe.Pointer, extent uint64, stride, step int) {
	dst, offset := dst[:len(indices)], 0
	for i, index := range indices {
		_, inRange := bits.Sub64(uint64(index), extent, 0) // without a branch, which a mask would make unpredictable
		mask := -int(inRange)
		dst[i] = *(*T)(unsafe.Add(operand, offset+(int(index)&mask)*stride)) & T(mask)
		offset += step
	}
}

// A rowSum is a sum of gathered rows, each maybe with a weight: the product of a sparse matrix and
// a dense one. It is added up in registers, without a copy of the rows.
type rowSum struct {
	operand      int
	inputs       []int // the index, then the weight if there is one
	instructions int   // how many it stands for, beside the reduction
}

// sumOfRows reports whether instruction i is a rowSum down the columns of t.
func (b *box) sumOfRows(t tile, i int) (rowSum, bool) {
	in := &b.Body[i]
	if in.Op != backend.ReduceSum || !in.Type.IsFloat() || t.shape(b.reduced) != perRow || b.uses[in.Args[0]] != 1 {
		return rowSum{}, false
	}
	factors := []int{in.Args[0]}
	if term := &b.Body[in.Args[0]]; term.Op == backend.Mul {
		factors = []int{term.Args[0], term.Args[1]}
		if b.varies[factors[1]].has(t.col) {
			factors[0], factors[1] = factors[1], factors[0]
		}
	}
	rows := &b.Body[factors[0]]
	if rows.Op != backend.Gather || b.uses[factors[0]] != 1 || b.Args[rows.Index].Strides[t.col] != 1 {
		return rowSum{}, false
	}
	factors[0] = rows.Args[0]
	for _, input := range factors {
		if b.varies[input].has(t.col) {
			return rowSum{}, false
		}
	}
	return rowSum{rows.Index, factors, len(factors)}, true
}

func (l *lowering) sumRows(sum rowSum) *value {
	o := l.Args[sum.operand]
	index, weight := l.need(sum.inputs[0]), l.constant(o.DType, scalar.FromInt(o.DType, 1))
	if len(sum.inputs) > 1 {
		weight = l.need(sum.inputs[1])
	}
	result := l.temporary(o.DType, perCol)
	lists := l.bytes(result)
	result.extra = pool.RoundUp(16*l.rows, 64)
	routine := sumRowsOf[float32]
	if o.DType == backend.F64 {
		routine = sumRowsOf[float64]
	}
	return l.emit(routine(l.GatherRows[o.DType], index.Type, o, lists), full, result, index, l.operand(sum.operand), weight)
}

// sumRowsOf returns the routine whose a is the index, b the operand and c the weight. It lists the
// rows at the given offset from dst.
func sumRowsOf[T float32 | float64](add simd.Rows, index backend.DType, o backend.Operand, lists int) simd.Map {
	wide, extent, stride := index == backend.I64, uint64(o.Extent), o.IndexStride*o.DType.Size()
	return func(dst, a, b, c unsafe.Pointer, s *simd.Strides, rows, n int, _ uintptr) {
		offsets, weights := unsafe.Slice(simd.At[int](dst, lists), rows), unsafe.Slice(simd.At[T](dst, lists+8*rows), rows)
		count := 0
		for r := range rows {
			weight := *simd.At[T](c, r*s.Row[3])
			if at := simd.Index(a, r*s.Row[1], wide); at < extent {
				offsets[count], weights[count] = r*s.Row[2]+int(at)*stride, weight
				count++
			} else if term := weight * 0; term != 0 { // a row of zeros still spreads a NaN
				offsets[count], weights[count] = 0, term
				count++
			}
		}
		add(dst, b, &offsets[0], unsafe.Pointer(&weights[0]), count, n)
	}
}
