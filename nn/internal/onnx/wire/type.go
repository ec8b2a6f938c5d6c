package wire

import "strconv"

// A Type is the type of an element.
type Type int

// The types, with the specification's numbers.
const (
	F32 Type = iota + 1
	U8
	I8
	U16
	I16
	I32
	I64
	String
	Bool
	F16
	F64
	U32
	U64
	Complex64
	Complex128
	BF16
	F8E4M3FN
	F8E4M3FNUZ
	F8E5M2
	F8E5M2FNUZ
	U4
	I4
	F4E2M1
	F8E8M0
	U2
	I2
)

var types = map[Type]struct {
	name string
	bits int
}{
	0: {"untyped", 0}, String: {"string", 0}, Complex64: {"complex64", 0}, Complex128: {"complex128", 0},
	F64: {"f64", 64}, F32: {"f32", 32}, F16: {"f16", 16}, BF16: {"bf16", 16}, Bool: {"bool", 8},
	I64: {"i64", 64}, I32: {"i32", 32}, I16: {"i16", 16}, I8: {"i8", 8}, I4: {"i4", 4}, I2: {"i2", 2},
	U64: {"u64", 64}, U32: {"u32", 32}, U16: {"u16", 16}, U8: {"u8", 8}, U4: {"u4", 4}, U2: {"u2", 2},
	F8E4M3FN: {"f8e4m3fn", 8}, F8E4M3FNUZ: {"f8e4m3fnuz", 8}, F8E5M2: {"f8e5m2", 8}, F8E5M2FNUZ: {"f8e5m2fnuz", 8},
	F8E8M0: {"f8e8m0", 8}, F4E2M1: {"f4e2m1", 4},
}

// Bits returns the size of an element, or 0 if it is not a real number or a Bool.
func (t Type) Bits() int { return types[t].bits }

// Bytes returns the size of n packed elements.
func (t Type) Bytes(n int) int { return (n*t.Bits() + 7) / 8 }

// String returns the type's name, such as "f32".
func (t Type) String() string {
	if d, ok := types[t]; ok {
		return d.name
	}
	return "type " + strconv.Itoa(int(t))
}
