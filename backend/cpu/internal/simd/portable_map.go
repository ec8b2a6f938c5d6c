package simd

import (
	"math"
	"unsafe"

	"github.com/weft-ml/weft/backend"
	"github.com/weft-ml/weft/internal/kernel/scalar"
)

type float interface{ float32 | float64 }

// portableMap returns a Map that takes any strides. The common ones are typed, and package scalar
// does the rest.
func portableMap(k key) Map {
	var m Map
	switch {
	case k.op == backend.Cast:
		m = portableCast(k.result, k.arg)
	case k.op == backend.Philox:
		m = philox
	case k.op == backend.Select && k.result == backend.I32:
		m = ternary(choose[int32])
	case k.op == backend.Select && k.result == backend.I64:
		m = ternary(choose[int64])
	case k.arg == backend.Bool && k.op == backend.And:
		m = binary(func(a, b uint8) uint8 { return a & b })
	case k.arg == backend.Bool && k.op == backend.Or:
		m = binary(func(a, b uint8) uint8 { return a | b })
	case k.arg == backend.F32:
		m = floatMap[float32](k.op)
	case k.arg == backend.F64:
		m = floatMap[float64](k.op)
	case k.arg == backend.I32:
		m = tableMap(scalar.Integers[int32](), k.op)
	case k.arg == backend.I64:
		m = tableMap(scalar.Integers[int64](), k.op)
	case k.arg == backend.U32:
		m = tableMap(scalar.Integers[uint32](), k.op)
	}
	if m == nil {
		m = scalarMap(k)
	}
	return m
}

func scalarMap(k key) Map {
	types := [4]backend.DType{k.result, k.arg, k.arg, k.arg}
	if k.op == backend.Select {
		types[2], types[3] = k.result, k.result
	}
	return func(dst, a, b, c unsafe.Pointer, s *Strides, rows, n int, _ uintptr) {
		bases := [4]unsafe.Pointer{dst, a, b, c}
		for r := range rows {
			for i := range n {
				element := func(j int) []byte { return unsafe.Slice(At[byte](bases[j], r*s.Row[j]+i*s.Col[j]), types[j].Size()) }
				var x [4]uint64
				for j := 1; j <= k.op.Arity(); j++ {
					x[j] = scalar.Load(types[j], element(j))
				}
				scalar.Store(k.result, element(0), scalar.Apply(k.op, k.result, k.arg, x[1], x[2], x[3]))
			}
		}
	}
}

func unary[R, A any](f func(A) R) Map {
	return func(dst, a, _, _ unsafe.Pointer, s *Strides, rows, n int, _ uintptr) {
		for r := range rows {
			dst, a := unsafe.Add(dst, r*s.Row[0]), unsafe.Add(a, r*s.Row[1])
			for i := range n {
				*At[R](dst, i*s.Col[0]) = f(*At[A](a, i*s.Col[1]))
			}
		}
	}
}

func binary[R, A any](f func(A, A) R) Map {
	return func(dst, a, b, _ unsafe.Pointer, s *Strides, rows, n int, _ uintptr) {
		for r := range rows {
			dst, a, b := unsafe.Add(dst, r*s.Row[0]), unsafe.Add(a, r*s.Row[1]), unsafe.Add(b, r*s.Row[2])
			for i := range n {
				*At[R](dst, i*s.Col[0]) = f(*At[A](a, i*s.Col[1]), *At[A](b, i*s.Col[2]))
			}
		}
	}
}

func ternary[R, A, B any](f func(A, B, B) R) Map {
	return func(dst, a, b, c unsafe.Pointer, s *Strides, rows, n int, _ uintptr) {
		for r := range rows {
			dst, a := unsafe.Add(dst, r*s.Row[0]), unsafe.Add(a, r*s.Row[1])
			b, c := unsafe.Add(b, r*s.Row[2]), unsafe.Add(c, r*s.Row[3])
			for i := range n {
				*At[R](dst, i*s.Col[0]) = f(*At[A](a, i*s.Col[1]), *At[B](b, i*s.Col[2]), *At[B](c, i*s.Col[3]))
			}
		}
	}
}

func choose[T any](condition uint8, yes, no T) T {
	if condition != 0 {
		return yes
	}
	return no
}

// tableMap returns the Map of a table's function for op, or nil.
func tableMap[T scalar.Number](t *scalar.Table[T], op backend.Op) Map {
	switch {
	case t.Unary[op] != nil:
		return unary(t.Unary[op])
	case t.Binary[op] != nil:
		return binary(t.Binary[op])
	case t.Compare[op] != nil:
		return binary(t.Compare[op])
	default:
		return nil
	}
}

func floatMap[T float](op backend.Op) Map {
	if m := tableMap(scalar.Operators[T](), op); m != nil {
		return m
	}
	switch {
	case op == backend.FMA && unsafe.Sizeof(T(0)) == 8:
		return ternary(math.FMA)
	case op == backend.FMA:
		return ternary(fma32)
	case op == backend.Rem && unsafe.Sizeof(T(0)) == 4:
		return binary(rem32)
	case op == backend.Pow && unsafe.Sizeof(T(0)) == 4: // which does not need the care that a float64 does
		return binary(func(a, b T) T { return T(math.Pow(float64(a), float64(b))) })
	case op.Arity() == 1:
		return unary(func(a T) T { return T(scalar.Float(op, float64(a), 0)) })
	default:
		return binary(func(a, b T) T { return T(scalar.Float(op, float64(a), float64(b))) })
	}
}

// fma32 rounds twice only where that makes no difference: away from ties and denormals.
func fma32(a, b, c float32) float32 {
	sum := float64(a)*float64(b) + float64(c)
	if math.Float64bits(sum)&(1<<29-1) != 1<<28 && (sum == 0 || math.Abs(sum) >= 0x1p-126) {
		return float32(sum)
	}
	bits := func(x float32) uint64 { return uint64(math.Float32bits(x)) }
	return math.Float32frombits(uint32(scalar.Apply(backend.FMA, backend.F32, backend.F32, bits(a), bits(b), bits(c))))
}

// rem32 is exact without math.Mod, which is slow, if a float64 holds the quotient times b.
func rem32(a, b float32) float32 {
	x, y := float64(a), float64(b)
	if q := x / y; math.Abs(q) < 1<<24 && !math.IsInf(y, 0) {
		return float32(math.Copysign(x-float64(int32(q))*y, x))
	}
	return float32(math.Mod(x, y))
}

// philox computes a block of four words once for the neighbours that share it.
func philox(dst, a, b, c unsafe.Pointer, s *Strides, rows, n int, _ uintptr) {
	var words [4]uint32
	known := [3]uint64{1: math.MaxUint64} // no quarter of a position is as large
	for r := range rows {
		for i := range n {
			arg := func(p unsafe.Pointer, j int) uint64 { return *At[uint64](p, r*s.Row[j]+i*s.Col[j]) }
			if block := [3]uint64{arg(a, 1), arg(c, 3) / 4, arg(b, 2)}; block != known {
				words, known = scalar.Philox(block[0], block[1], block[2]), block
			}
			*At[uint32](dst, r*s.Row[0]+i*s.Col[0]) = words[arg(c, 3)%4]
		}
	}
}
