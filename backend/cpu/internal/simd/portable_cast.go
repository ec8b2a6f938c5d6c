package simd

import (
	"math"
	"unsafe"

	"github.com/weft-ml/weft/backend"
	"github.com/weft-ml/weft/internal/kernel/scalar"
)

// portableCast returns a typed routine for a copy or a common cast, and nil for any other.
func portableCast(to, from backend.DType) Map {
	switch {
	case to == from:
		return [...]Map{1: move[uint8], 2: move[uint16], 4: move[uint32], 8: move[uint64]}[to.Size()]
	case from == backend.U8:
		return convertFrom[uint8](to)
	case from == backend.I32:
		return convertFrom[int32](to)
	case from == backend.U32:
		return convertFrom[uint32](to)
	case from == backend.I64:
		return convertFrom[int64](to)
	case from == backend.F32 && to == backend.F64:
		return unary(func(a float32) float64 { return float64(a) })
	case from == backend.F64 && to == backend.F32:
		return unary(func(a float64) float32 { return float32(a) })
	case from == backend.F32 && to.IsInt():
		return truncateFrom[float32](to)
	case from == backend.F64 && to.IsInt():
		return truncateFrom[float64](to)
	case from == backend.F16 && to == backend.F32:
		return unary(func(a uint16) float32 { return float32(scalar.ToFloat(backend.F16, uint64(a))) })
	case from == backend.F32 && to.Size() == 2:
		return unary(func(a float32) uint16 { return uint16(scalar.FromFloat(to, float64(a))) })
	case from == backend.BF16 && to == backend.F32:
		return unary(func(a uint16) uint32 { return uint32(a) << 16 })
	default:
		return nil
	}
}

func truncateFrom[T float](to backend.DType) Map {
	whole := func(a T) int64 {
		if math.Abs(float64(a)) < 1<<31 { // where no type saturates
			return int64(a)
		}
		return int64(scalar.FromFloat(to, float64(a)))
	}
	switch to.Size() {
	case 1:
		return unary(func(a T) uint8 { return uint8(whole(a)) })
	case 4:
		return unary(func(a T) int32 { return int32(whole(a)) })
	default:
		return unary(whole)
	}
}

func convertFrom[T scalar.Integer | uint8](to backend.DType) Map {
	switch to {
	case backend.I32:
		return unary(func(a T) int32 { return int32(a) })
	case backend.I64:
		return unary(func(a T) int64 { return int64(a) })
	case backend.F64:
		return unary(func(a T) float64 { return float64(a) })
	case backend.F32:
		return unary(func(a T) float32 {
			if wide := float64(a); math.Abs(wide) < 1<<53 { // which is exact, so it is rounded only once
				return float32(wide)
			}
			return math.Float32frombits(uint32(scalar.FromInt(backend.F32, int64(a))))
		})
	case backend.U8:
		return unary(func(a T) uint8 { return uint8(a) })
	case backend.Bool:
		return unary(func(a T) bool { return a != 0 })
	default:
		return nil
	}
}

func move[T any](dst, a, _, _ unsafe.Pointer, s *Strides, rows, n int, _ uintptr) {
	outer, inner := &s.Row, &s.Col
	if n < 4 && rows > n {
		outer, inner, rows, n = inner, outer, n, rows
	}
	for r := range rows {
		Move[T](unsafe.Add(dst, r*outer[0]), unsafe.Add(a, r*outer[1]), inner[0], inner[1], n)
	}
}

// Move copies n elements, with the given bytes from each to the next.
func Move[T any](dst, src unsafe.Pointer, dstStep, srcStep, n int) {
	to, from := 0, 0
	for ; n >= 4; n -= 4 {
		d, s := unsafe.Add(dst, to), unsafe.Add(src, from)
		*(*T)(d), *(*T)(unsafe.Add(d, 2*dstStep)) = *(*T)(s), *(*T)(unsafe.Add(s, 2*srcStep))
		d, s = unsafe.Add(d, dstStep), unsafe.Add(s, srcStep)
		*(*T)(d), *(*T)(unsafe.Add(d, 2*dstStep)) = *(*T)(s), *(*T)(unsafe.Add(s, 2*srcStep))
		to, from = to+4*dstStep, from+4*srcStep
	}
	for i := range n {
		*(*T)(unsafe.Add(dst, to+i*dstStep)) = *(*T)(unsafe.Add(src, from+i*srcStep))
	}
}
