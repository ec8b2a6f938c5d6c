package wgsl

import (
	"fmt"
	"strings"

	"github.com/weft-ml/weft/backend"
)

// valueType returns the WGSL type of a value. All but Bool and I64 are their bits in a u32.
func valueType(t backend.DType) string {
	switch t {
	case backend.Bool:
		return "bool"
	case backend.I64:
		return "vec2u"
	default:
		return "u32"
	}
}

// constant returns the value with the given bits. It is a parameter, since a compiler that saw a
// zero or a one might simplify in ways that IEEE 754 forbids.
func (s *shader) constant(t backend.DType, bits uint64) string {
	switch t {
	case backend.Bool:
		return s.param(int(bits)) + " != 0u"
	case backend.I64:
		return s.param64(bits)
	default:
		return s.param(int(bits))
	}
}

// The operations that are operators of WGSL: for all the types that they take, and for I32 and U32.
var (
	bitOperators  = map[backend.Op]string{backend.And: "&", backend.Or: "|", backend.Xor: "^"}
	wordOperators = map[backend.Op]string{backend.Add: "+", backend.Sub: "-", backend.Mul: "*", backend.Eq: "==", backend.Ne: "!="}
)

// apply returns the expression for an op, from Neg to Philox, on arguments of type t. Most are calls
// of the library's function for the op and the type, such as div_f32.
func apply(op backend.Op, t backend.DType, args ...string) string {
	switch {
	case op == backend.Select:
		return fmt.Sprintf("select(%s, %s, %s)", args[2], args[1], args[0])
	case op == backend.Not && t == backend.Bool:
		return "!" + args[0]
	case op == backend.Not:
		return "~" + args[0]
	case op == backend.Xor && t == backend.Bool:
		return args[0] + " != " + args[1]
	case bitOperators[op] != "":
		return args[0] + " " + bitOperators[op] + " " + args[1]
	case wordOperators[op] != "" && (t == backend.I32 || t == backend.U32):
		return args[0] + " " + wordOperators[op] + " " + args[1]
	default:
		return fmt.Sprintf("%v_%v(%s)", op, t, strings.Join(args, ", "))
	}
}

// cast returns the expression that converts x, a name or a call. Floats go by way of F32, and the
// others by way of I64.
func cast(to, from backend.DType, x string) string {
	call := func(t, u backend.DType, x string) string { return fmt.Sprintf("%v_to_%v(%s)", t, u, x) }
	switch {
	case to == from:
		return x
	case from == backend.F16 || from == backend.BF16:
		return cast(to, backend.F32, call(from, backend.F32, x))
	case from == backend.F32 && to == backend.Bool:
		return "abs_f32(" + x + ") != 0u"
	case from == backend.F32 && (to == backend.U8 || to == backend.U32):
		return cast(to, backend.I64, call(from, backend.I64, x))
	case from == backend.F32, from == backend.I32 && to == backend.I64:
		return call(from, to, x)
	case from == backend.Bool && to.IsFloat():
		return cast(to, backend.F32, "select(0u, ONE, "+x+")")
	case from == backend.Bool:
		return cast(to, backend.U32, "u32("+x+")")
	case from == backend.U8 && to.IsFloat():
		return cast(to, backend.F32, "seal(f32("+x+"))")
	case to == backend.F32:
		return call(backend.I64, to, cast(backend.I64, from, x))
	case to.IsFloat():
		return call(backend.F32, to, "i64_to_odd_f32("+cast(backend.I64, from, x)+")")
	case to == backend.I64:
		return "vec2u(" + x + ", 0u)"
	case from == backend.I64 && to == backend.Bool:
		return "any(" + x + " != vec2u())"
	case from == backend.I64:
		return cast(to, backend.U32, x+".x")
	case to == backend.Bool:
		return x + " != 0u"
	case to == backend.U8:
		return x + " & 255u"
	default:
		return x
	}
}
