package scatter

import (
	"math/bits"
	"slices"
	"unsafe"

	"github.com/weft-ml/weft/backend"
	"github.com/weft-ml/weft/backend/cpu/internal/pool"
	"github.com/weft-ml/weft/backend/cpu/internal/simd"
)

// copyRow assigns a row that has one index.
func (s *scatter) copyRow(_ *pool.Worker, c corner, n int) {
	if at := simd.Index(c[index], 0, s.wide); at < uint64(s.Dst.Extent) {
		n *= s.Dst.DType.Size()
		copy(unsafe.Slice(simd.At[byte](c[dst], int(at)*s.indexStride), n), unsafe.Slice((*byte)(c[src]), n))
	}
}

// listed is the most rows of Dst in one call of a routine.
const listed = 256

// addRows returns the line that adds a row that has one index. If an axis repeats the row with other
// indices, as the gradient of a sparse product does, the line takes that axis over.
func (s *scatter) addRows() func(*pool.Worker, corner, int) {
	repeats := axis{size: 1}
	if i := slices.IndexFunc(s.axes[1:], func(a axis) bool { return a.strides[src] == 0 && a.strides[dst] == 0 }); i >= 0 {
		repeats = s.axes[1+i]
		s.axes = slices.Delete(s.axes, 1+i, 2+i)
	}
	if s.Dst.DType == backend.F64 {
		return addRows[float64](s, repeats)
	}
	return addRows[float32](s, repeats)
}

// takeEntries removes and returns the axis just outside the line, if its rows can meet. Otherwise it returns one of size 1.
func (s *scatter) takeEntries() axis {
	i := len(s.axes) - 2
	entries := s.axes[i]
	if i == 0 || entries.strides[dst] != 0 {
		return axis{size: 1}
	}
	s.axes = slices.Delete(s.axes, i, i+1)
	return entries
}

// fetchAhead fetches the rows of n whose turn comes a little after that of row i, since those of Dst lie anywhere.
func (s *scatter) fetchAhead(rows *axis, c *corner, i, n int) {
	const ahead, mostLines = 8, 8
	if later := i + ahead; later < rows.size {
		at := simd.Index(c[index], later*rows.strides[index], s.wide)
		for _, row := range [2]uintptr{uintptr(c[dst]) + uintptr(at)*uintptr(s.indexStride), uintptr(c[src]) + uintptr(later*rows.strides[src])} {
			simd.Fetch(row, min(pool.Blocks(int(row%simd.Line)+n*s.Dst.DType.Size(), simd.Line), mostLines))
		}
	}
}

// addEach returns the line that adds each row along an axis where its index says.
func (s *scatter) addEach(rows axis) func(*pool.Worker, corner, int) {
	add, extent := s.ScatterRows[s.Dst.DType], uint64(s.Dst.Extent)
	return func(w *pool.Worker, c corner, n int) {
		offset := (*int)(w.Local)
		for i := range rows.size {
			s.fetchAhead(&rows, &c, i, n)
			if at := simd.Index(c[index], i*rows.strides[index], s.wide); at < extent {
				*offset = int(at) * s.indexStride
				add(c[dst], unsafe.Add(c[src], i*rows.strides[src]), offset, unsafe.Add(c[scale], i*rows.strides[scale]), 1, n)
			}
		}
	}
}

// shortRow is the length below which adding a row takes less time than calling a routine.
const shortRow = 8

// addShort is addEach for short rows.
func addShort[T float32 | float64](s *scatter, rows axis) func(*pool.Worker, corner, int) {
	return func(_ *pool.Worker, c corner, n int) {
		for i := range rows.size {
			if at := simd.Index(c[index], i*rows.strides[index], s.wide); at < uint64(s.Dst.Extent) {
				sums, factor := unsafe.Slice(simd.At[T](c[dst], int(at)*s.indexStride), n), *simd.At[T](c[scale], i*rows.strides[scale])
				for j, term := range unsafe.Slice(simd.At[T](c[src], i*rows.strides[src]), n) {
					sums[j] += term * factor
				}
			}
		}
	}
}

func addRows[T float32 | float64](s *scatter, repeats axis) func(*pool.Worker, corner, int) {
	if repeats.size == 1 {
		if rows := s.takeEntries(); rows.size > 1 && s.axes[len(s.axes)-1].size < shortRow {
			return addShort[T](s, rows)
		} else if rows.size > 1 {
			return s.addEach(rows)
		}
	}
	t := s.Dst.DType
	add, later := s.ScatterRows[t], max(2, 16/repeats.size)*s.axes[len(s.axes)-2].strides[src]
	return func(w *pool.Worker, c corner, n int) {
		// A task's part of a row is too short for the processor to see the next one coming.
		next := uintptr(c[src]) + uintptr(later)
		simd.Fetch(next, min(pool.Blocks(int(next%simd.Line)+n*t.Size(), simd.Line), 16))
		for first := 0; first < repeats.size; first += listed {
			count := list[T](s, w.Local, repeats.step(c, first), &repeats.strides, min(listed, repeats.size-first))
			add(c[dst], c[src], (*int)(w.Local), unsafe.Add(w.Local, 8*listed), count, n)
		}
	}
}

// list writes the offsets in Dst of those of n points whose index is in range and, after room for
// all, their scales. It returns their number.
func list[T any](s *scatter, room unsafe.Pointer, c corner, strides *[4]int, n int) (count int) {
	offsets, weights := (*[listed]int)(room), (*[listed]T)(unsafe.Add(room, 8*listed))
	wide, extent, stride := s.wide, uint64(s.Dst.Extent), s.indexStride
	for i := range n {
		if at := simd.Index(c[index], i*strides[index], wide); at < extent {
			offsets[count], weights[count] = int(at)*stride, *(*T)(unsafe.Add(c[scale], i*strides[scale]))
			count++
		}
	}
	return count
}

// elements returns the line that takes any strides.
func (s *scatter) elements() func(*pool.Worker, corner, int) {
	switch t := s.Dst.DType; {
	case s.Add && t == backend.F32:
		return elements[float32](s)
	case s.Add && t == backend.F64:
		return elements[float64](s)
	default:
		bySize := [...]func(*scatter) func(*pool.Worker, corner, int){1: elements[uint8], 2: elements[uint16], 4: elements[uint32], 8: elements[uint64]}
		return bySize[t.Size()](s)
	}
}

type element interface {
	float32 | float64 | uint8 | uint16 | uint32 | uint64
}

func elements[T element](s *scatter) func(*pool.Worker, corner, int) {
	line := map[[2]bool]func(*scatter, corner, int){
		{false, false}: assign[T, int32], {false, true}: assign[T, int64], {true, false}: add[T, int32], {true, true}: add[T, int64],
	}[[2]bool{s.Add, s.wide}]
	return func(_ *pool.Worker, c corner, n int) { line(s, c, n) }
}

// add does a line element by element.
func add[T element, Index int32 | int64](s *scatter, c corner, n int) {
	strides, extent, indexStride := &s.axes[len(s.axes)-1].strides, uint64(s.Dst.Extent), s.indexStride
	if size := int(unsafe.Sizeof(T(0))); *strides == [4]int{index: int(unsafe.Sizeof(Index(0))), src: size, scale: size} {
		terms, factors := unsafe.Slice((*T)(c[src]), n), unsafe.Slice((*T)(c[scale]), n)
		for i, at := range unsafe.Slice((*Index)(c[index]), n) { // The general loop has more values than there are registers.
			if uint64(at) < extent {
				*simd.At[T](c[dst], int(at)*indexStride) += terms[i] * factors[i]
			}
		}
		return
	}
	for i := range n {
		if at := uint64(*simd.At[Index](c[index], i*strides[index])); at < extent {
			*simd.At[T](c[dst], int(at)*indexStride+i*strides[dst]) += *simd.At[T](c[src], i*strides[src]) * *simd.At[T](c[scale], i*strides[scale])
		}
	}
}

// assign is add for a scatter that assigns. It first lists the points whose index is in range, which takes no branch: where
// a mask has left points out at random, one would be mispredicted all the time.
func assign[T element, Index int32 | int64](s *scatter, c corner, n int) {
	strides, extent, indexStride := &s.axes[len(s.axes)-1].strides, uint64(s.Dst.Extent), s.indexStride
	var points [listed]int
	for first := 0; first < n; first += listed {
		var count uint64
		for i := first; i < min(first+listed, n); i++ {
			_, inRange := bits.Sub64(uint64(*simd.At[Index](c[index], i*strides[index])), extent, 0)
			points[count%listed] = i
			count += inRange
		}
		for _, i := range points[:count] {
			at := int(*simd.At[Index](c[index], i*strides[index]))
			*simd.At[T](c[dst], at*indexStride+i*strides[dst]) = *simd.At[T](c[src], i*strides[src])
		}
	}
}
