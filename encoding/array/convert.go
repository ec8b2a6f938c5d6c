package array

import (
	"encoding/binary"
	"errors"
	"fmt"
	"math"

	"github.com/x448/float16"
)

// At returns element i, counted in row-major order, exactly: as a float64, an int64 or a bool, or
// as a uint64 if the type is U64.
func (a Array) At(i int) any {
	switch {
	case a.DType.IsFloat():
		return a.Float(i)
	case a.DType == Bool:
		return a.bits(i) != 0
	case a.DType == U64:
		return a.bits(i)
	}
	return a.integer(i)
}

// Float returns element i, counted in row-major order, as the nearest float64.
func (a Array) Float(i int) float64 {
	switch a.DType {
	case F64:
		return math.Float64frombits(a.bits(i))
	case F32:
		return float64(math.Float32frombits(uint32(a.bits(i))))
	case BF16:
		return float64(math.Float32frombits(uint32(a.bits(i)) << 16))
	case F16:
		return float64(float16.Frombits(uint16(a.bits(i))).Float32())
	case F8E5M2:
		return float64(float16.Frombits(uint16(a.bits(i)) << 8).Float32())
	case F8E4M3:
		b := uint16(a.bits(i))
		if b&0x7f == 0x7f {
			return math.NaN()
		}
		// In place in an F16, whose exponent's bias is 8 greater.
		return 256 * float64(float16.Frombits(b&0x80<<8|b&0x7f<<7).Float32())
	case U64:
		return float64(a.bits(i))
	}
	return float64(a.integer(i))
}

// Widen returns a in the type that a tensor needs, a.DType.Tensor(), with no value changed. It
// fails only for a U64 of 2⁶³ or more. The result may share a's memory.
func (a Array) Widen() (Array, error) { return a.Convert(DType(a.DType.Tensor())) }

// Convert returns a with elements of type t. Going to a floating-point type rounds to nearest.
// A value that t cannot hold is an error: one out of range, or a fraction or NaN for an integer.
// Nothing converts to the 8-bit floats. The result may share a's memory.
func (a Array) Convert(t DType) (Array, error) {
	if err := a.Check(); err != nil {
		return Array{}, err
	}
	if t == a.DType && t != Bool { // any byte but 0 is true in a file, and must become 1
		return a, nil
	}
	size, err := Size(t, a.Shape)
	if err != nil {
		return Array{}, err
	}
	if t == F8E4M3 || t == F8E5M2 {
		return Array{}, fmt.Errorf("converting to %v: %w", t, errors.ErrUnsupported)
	}
	out, encode := Array{t, a.Shape, make([]byte, size), a.Classes}, a.asInteger
	if t.IsFloat() {
		encode = a.asFloat
	}
	for i := range a.Len() {
		bits, ok := encode(i, t)
		if !ok {
			return Array{}, fmt.Errorf("element %d is %v, which %v cannot hold", i, a.At(i), t)
		}
		out.setBits(i, bits)
	}
	return out, nil
}

// asFloat returns the bits of element i in the floating-point type t, and whether it is in range.
func (a Array) asFloat(i int, t DType) (bits uint64, ok bool) {
	x := a.Float(i)
	var infinite bool
	switch t {
	case F64:
		return math.Float64bits(x), true
	case F32:
		bits = uint64(math.Float32bits(float32(x)))
		infinite = bits&0x7fffffff == 0x7f800000
	case F16:
		h := float16.Fromfloat32(roundToOdd(x))
		bits, infinite = uint64(h.Bits()), h.IsInf(0)
	case BF16:
		if math.IsNaN(x) {
			return 0x7fc0, true
		}
		b := math.Float32bits(roundToOdd(x))
		bits = uint64(b+0x7fff+b>>16&1) >> 16
		infinite = bits&0x7fff == 0x7f80
	}
	return bits, !infinite || math.IsInf(x, 0)
}

// roundToOdd narrows x so that rounding the result again is the same as rounding x once.
func roundToOdd(x float64) float32 {
	f := float32(x)
	if float64(f) == x || math.Float32bits(f)&1 == 1 {
		return f
	}
	return math.Nextafter32(f, float32(math.Copysign(math.Inf(1), x-float64(f))))
}

// asInteger returns the bits of element i in the integer or Bool type t, and whether they are exact.
func (a Array) asInteger(i int, t DType) (bits uint64, ok bool) {
	var negative bool
	switch {
	case a.DType.IsFloat():
		x := a.Float(i)
		if x != math.Trunc(x) || x < -0x1p63 || x >= 0x1p64 {
			return 0, false
		}
		if negative = x < 0; negative {
			bits = uint64(int64(x))
		} else {
			bits = uint64(x)
		}
	default:
		n := a.integer(i)
		bits, negative = uint64(n), n < 0 && a.DType != U64
	}
	width := 8 * t.Size()
	switch {
	case t == Bool:
		return bits, bits <= 1
	case !t.signed():
		return bits, !negative && bits>>width == 0
	case negative:
		return bits, ^bits>>(width-1) == 0
	}
	return bits, bits>>(width-1) == 0
}

func (t DType) signed() bool { return t == I8 || t == I16 || t == I32 || t == I64 }

// integer returns element i of an integer or Bool array. A large U64 wraps.
func (a Array) integer(i int) int64 {
	bits := a.bits(i)
	switch {
	case a.DType == Bool:
		return int64(min(bits, 1))
	case a.DType.signed():
		spare := 64 - 8*a.DType.Size()
		return int64(bits<<spare) >> spare
	}
	return int64(bits)
}

func (a Array) bits(i int) uint64 {
	switch a.DType.Size() {
	case 2:
		return uint64(binary.LittleEndian.Uint16(a.Data[2*i:]))
	case 4:
		return uint64(binary.LittleEndian.Uint32(a.Data[4*i:]))
	case 8:
		return binary.LittleEndian.Uint64(a.Data[8*i:])
	}
	return uint64(a.Data[i])
}

func (a Array) setBits(i int, bits uint64) {
	size := a.DType.Size()
	for k := range size {
		a.Data[i*size+k] = byte(bits >> (8 * k))
	}
}
