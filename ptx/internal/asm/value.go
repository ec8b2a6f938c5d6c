package asm

import (
	"fmt"
	"math"
	"strconv"
)

// A Type says how instructions read a value. Its name is the one in PTX.
type Type string

// The types of values. U8 is only a width in memory: it is loaded to and stored from a U32.
const (
	Pred Type = "pred"
	U8   Type = "u8"
	U16  Type = "u16"
	U32  Type = "u32"
	S32  Type = "s32"
	U64  Type = "u64"
	S64  Type = "s64"
	F32  Type = "f32"
	F64  Type = "f64"
)

// Size returns the bytes that a value of type t takes in memory.
func (t Type) Size() int {
	switch t {
	case U16:
		return 2
	case U32, S32, F32:
		return 4
	case U64, S64, F64:
		return 8
	default:
		return 1
	}
}

// IsFloat reports whether t is F32 or F64.
func (t Type) IsFloat() bool { return t == F32 || t == F64 }

// IsSigned reports whether t is S32 or S64.
func (t Type) IsSigned() bool { return t == S32 || t == S64 }

// Bits returns the name of the untyped form of t, such as "b32".
func (t Type) Bits() string {
	if t == Pred {
		return "pred"
	}
	return [...]string{1: "b8", 2: "b16", 4: "b32", 8: "b64"}[t.Size()]
}

// A Value is a register or an immediate. The zero Value, as a predicate, is always true.
type Value struct {
	Type Type

	reg     string // empty for an immediate
	bits    uint64
	mutable bool
}

// Bits returns the immediate of type t that has the given bits.
func Bits(t Type, bits uint64) Value {
	return Value{Type: t, bits: bits & (math.MaxUint64 >> (64 - 8*t.Size()))}
}

// Int returns n as an immediate of type t.
func Int(t Type, n int) Value {
	if t.IsFloat() {
		return Float(t, float64(n))
	}
	return Bits(t, uint64(n))
}

// Float returns x as an immediate of type t, F32 or F64.
func Float(t Type, x float64) Value {
	if t == F32 {
		return Bits(t, uint64(math.Float32bits(float32(x))))
	}
	return Bits(t, math.Float64bits(x))
}

// As returns v's bits as another type of the same size. It costs nothing.
func (v Value) As(t Type) Value {
	if t.Size() != v.Type.Size() {
		panic(badOperand)
	}
	v.Type = t
	return v
}

// Present reports whether v is not the zero Value.
func (v Value) Present() bool { return v.Type != "" }

// Constant returns the number that v is, if it is an integer immediate.
func (v Value) Constant() (n int, ok bool) {
	if v.Type == S32 {
		return int(int32(v.bits)), v.reg == ""
	}
	return int(v.bits), v.reg == "" && v.Present() && !v.Type.IsFloat()
}

func (v Value) is(n int) bool {
	c, ok := v.Constant()
	return ok && c == n
}

// String returns v as an operand of an instruction.
func (v Value) String() string {
	switch {
	case !v.Present():
		panic("asm: use of the zero Value")
	case v.reg == sketchRegister:
		return sketchRegister + string(v.Type) + "." + strconv.FormatUint(v.bits, 10)
	case v.reg != "":
		return v.reg
	case v.Type == F32:
		return fmt.Sprintf("0f%08X", v.bits)
	case v.Type == F64:
		return fmt.Sprintf("0d%016X", v.bits)
	case v.bits < 1<<16:
		return strconv.FormatUint(v.bits, 10)
	default:
		return "0x" + strconv.FormatUint(v.bits, 16)
	}
}

// An Arg is a [Value], or an int or float64 that takes the type of the values beside it.
type Arg any

func typed(t Type, arg Arg) Value {
	switch arg := arg.(type) {
	case int:
		return Int(t, arg)
	case float64:
		if t.IsFloat() {
			return Float(t, arg)
		}
	case Value:
		if arg.Present() && arg.Type.Size() == t.Size() && arg.Type.IsFloat() == t.IsFloat() {
			return arg.As(t)
		}
	}
	panic(badOperand)
}
