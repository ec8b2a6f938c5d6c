// Package scalar states what each elementwise [backend.Op] means, one element at a time. The
// reference backend and constant folding both compute with it, so they cannot disagree.
//
// An element travels as its own bits, zero-extended to a uint64. The package imports only backend.
package scalar

import (
	"encoding/binary"
	"math"
	"math/bits"

	"github.com/weft-ml/weft/backend"
)

// Load returns the element of type t at the start of b.
func Load(t backend.DType, b []byte) uint64 {
	switch t.Size() {
	case 1:
		return uint64(b[0])
	case 2:
		return uint64(binary.LittleEndian.Uint16(b))
	case 4:
		return uint64(binary.LittleEndian.Uint32(b))
	default:
		return binary.LittleEndian.Uint64(b)
	}
}

// Store writes the element x of type t to the start of b.
func Store(t backend.DType, b []byte, x uint64) {
	switch t.Size() {
	case 1:
		b[0] = byte(x)
	case 2:
		binary.LittleEndian.PutUint16(b, uint16(x))
	case 4:
		binary.LittleEndian.PutUint32(b, uint32(x))
	default:
		binary.LittleEndian.PutUint64(b, x)
	}
}

// LoadFloat returns element i of b, an array of type t, as a float64.
func LoadFloat(t backend.DType, b []byte, i int) float64 { return ToFloat(t, Load(t, b[i*t.Size():])) }

// StoreFloat rounds v into element i of b, an array of type t.
func StoreFloat(t backend.DType, b []byte, i int, v float64) {
	Store(t, b[i*t.Size():], FromFloat(t, v))
}

// ToFloat returns the element x of type t as a float64, which is exact unless t is I64.
func ToFloat(t backend.DType, x uint64) float64 {
	switch t {
	case backend.F32:
		return float64(math.Float32frombits(uint32(x)))
	case backend.F64:
		return math.Float64frombits(x)
	case backend.BF16:
		return float64(math.Float32frombits(uint32(x) << 16))
	case backend.F16:
		return widenF16(x)
	default:
		return float64(ToInt(t, x))
	}
}

// FromFloat returns v as an element of type t, as [backend.Cast] converts it.
func FromFloat(t backend.DType, v float64) uint64 {
	switch t {
	case backend.F32:
		return uint64(math.Float32bits(float32(v)))
	case backend.F64:
		return math.Float64bits(v)
	case backend.F16:
		return narrow(v, 10, 15)
	case backend.BF16:
		return narrow(v, 7, 127)
	case backend.Bool:
		return truth(v != 0)
	case backend.I32:
		return FromInt(t, min(max(truncate(v), math.MinInt32), math.MaxInt32))
	default:
		return FromInt(t, truncate(v))
	}
}

// ToInt returns the element x of type t as an int64, as [backend.Cast] converts it.
func ToInt(t backend.DType, x uint64) int64 {
	switch {
	case t == backend.I32:
		return int64(int32(x))
	case t.IsFloat():
		return truncate(ToFloat(t, x))
	default:
		return int64(x)
	}
}

// FromInt returns v as an element of type t: wrapped to an integer, or rounded once to a float.
func FromInt(t backend.DType, v int64) uint64 {
	switch t {
	case backend.I64:
		return uint64(v)
	case backend.I32, backend.U32:
		return uint64(uint32(v))
	case backend.U8:
		return uint64(uint8(v))
	case backend.Bool:
		return truth(v != 0)
	case backend.F64:
		return math.Float64bits(float64(v))
	default:
		return FromFloat(t, roundToOdd(v))
	}
}

func truth(b bool) uint64 {
	if b {
		return 1
	}
	return 0
}

// truncate converts with saturation, and NaN to 0, where Go leaves the result to the processor.
func truncate(v float64) int64 {
	switch {
	case math.IsNaN(v):
		return 0
	case v >= 1<<63:
		return math.MaxInt64
	case v <= -1<<63:
		return math.MinInt64
	default:
		return int64(v)
	}
}

// roundToOdd returns v as a float64 whose last bit is set if any was lost. Rounding that to a
// narrower float gives what rounding v itself would.
func roundToOdd(v int64) float64 {
	size := uint64(v)
	if v < 0 {
		size = -size
	}
	extra := max(bits.Len64(size)-53, 0)
	if lost := size & (1<<extra - 1); lost != 0 {
		size = (size - lost) | 1<<extra
	}
	return math.Copysign(float64(size), float64(v))
}

// narrow rounds v to a 16-bit float with the given bits of fraction and bias of exponent.
func narrow(v float64, fraction, bias int) uint64 {
	sign := math.Float64bits(v) >> 63 << 15
	inf := uint64(2*bias+1) << fraction
	exponent := max(int(math.Float64bits(v)>>52&0x7ff)-1023, 1-bias) // denormals share the lowest
	switch {
	case math.IsNaN(v):
		return sign | inf | 1<<(fraction-1)
	case exponent > bias:
		return sign | inf
	}
	// The leading 1 of a normal number adds one to the exponent's field, and so does a carry.
	units := uint64(math.RoundToEven(math.Abs(v) * pow2(fraction-exponent)))
	return sign | (uint64(exponent+bias-1)<<fraction + units)
}

func widenF16(x uint64) float64 {
	var v float64
	switch exponent, fraction := int(x>>10&31), x&1023; {
	case exponent == 0:
		v = float64(fraction) * pow2(-24)
	case exponent < 31:
		v = float64(1024+fraction) * pow2(exponent-25)
	case fraction == 0:
		v = math.Inf(1)
	default:
		v = math.NaN()
	}
	return math.Float64frombits(math.Float64bits(v) | x>>15<<63)
}

func pow2(n int) float64 { return math.Float64frombits(uint64(1023+n) << 52) }
