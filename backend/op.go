package backend

import "strconv"

// An Op is the operation of one [Instr].
//
// Only Const, Load, Gather, Store, Cast and Select see the storage types F16, BF16 and U8. All else
// is done in a type that is its own [DType.Compute]. Unless noted, arguments have the type of the
// result. Floats follow IEEE 754, denormals included unless [Info] says otherwise, and round to
// nearest even; each instruction rounds by itself, so a backend does not contract Mul and Add.
// Integers wrap.
type Op uint8

// The operations. Their arguments are called a, b and c.
const (
	Const  Op = iota + 1 // the element whose bits are Instr.Bits, zero-extended
	Coord                // the position on axis Instr.Index, as I32 or I64
	Load                 // the element of operand Instr.Index
	Gather               // Load, a·IndexStride elements further; zero unless 0 ≤ a < Extent; a is I32 or I64
	Store                // writes a to operand Instr.Index; has no result

	// Cast converts a of any type, rounding once. A float becomes an I32 or I64 by truncation,
	// saturating, with NaN as 0, and a U8 or U32 by way of I64. Bool is a != 0.
	Cast

	Neg // floats and integers
	Abs // floats and integers
	Not // Bool, and the bits of integers

	// Floats only. Those from Rsqrt on may be off by a few units in the last place.
	Floor
	Ceil
	Round // ties to even
	Trunc
	Sqrt
	Rsqrt
	Exp
	Expm1
	Log
	Log1p
	Sin
	Cos
	Tanh
	Sigmoid
	Erf
	Pow // a to the power b, with the special cases of C's pow; exact if a is 2 and b whole

	// Floats and integers.
	Add
	Sub
	Mul
	Div // integers truncate, and a/0 is 0
	Rem // with the sign of a, as C's fmod; for integers a%0 is 0
	Min // NaN if either is; of zeros that differ in sign, either
	Max // as Min

	And // Bool and integers
	Or  // Bool and integers
	Xor // Bool and integers
	Shl // integers; a count outside [0, bits) shifts everything out
	Shr // as Shl; keeps the sign of signed types

	// Comparisons of two floats or two integers give Bool. With a NaN only Ne is true.
	Eq
	Ne
	Lt
	Le

	Select // b if the Bool a, else c
	FMA    // a·b + c for floats, rounded once or twice, but the same way in every kernel

	// Philox gives the U32 that is word c%4 of Philox4x32-10 with key a and the counter whose low
	// half is c/4 and whose high half is b. All three are I64, read as unsigned, low word first.
	Philox

	// Reductions combine a float or integer over all reduced axes, in any order. Sums of floats
	// must not lose accuracy in proportion to their length, as one running F32 total would.
	ReduceSum
	ReduceProd
	ReduceMin // NaN if any is
	ReduceMax // NaN if any is
)

var ops = [...]struct {
	name  string
	arity int
}{
	Const: {"const", 0}, Coord: {"coord", 0}, Load: {"load", 0}, Gather: {"gather", 1}, Store: {"store", 1},
	Cast: {"cast", 1}, Neg: {"neg", 1}, Abs: {"abs", 1}, Not: {"not", 1},
	Floor: {"floor", 1}, Ceil: {"ceil", 1}, Round: {"round", 1}, Trunc: {"trunc", 1},
	Sqrt: {"sqrt", 1}, Rsqrt: {"rsqrt", 1}, Exp: {"exp", 1}, Expm1: {"expm1", 1},
	Log: {"log", 1}, Log1p: {"log1p", 1}, Sin: {"sin", 1}, Cos: {"cos", 1},
	Tanh: {"tanh", 1}, Sigmoid: {"sigmoid", 1}, Erf: {"erf", 1}, Pow: {"pow", 2},
	Add: {"add", 2}, Sub: {"sub", 2}, Mul: {"mul", 2}, Div: {"div", 2}, Rem: {"rem", 2},
	Min: {"min", 2}, Max: {"max", 2},
	And: {"and", 2}, Or: {"or", 2}, Xor: {"xor", 2}, Shl: {"shl", 2}, Shr: {"shr", 2},
	Eq: {"eq", 2}, Ne: {"ne", 2}, Lt: {"lt", 2}, Le: {"le", 2},
	Select: {"select", 3}, FMA: {"fma", 3}, Philox: {"philox", 3},
	ReduceSum: {"reduce.sum", 1}, ReduceProd: {"reduce.prod", 1},
	ReduceMin: {"reduce.min", 1}, ReduceMax: {"reduce.max", 1},
}

// Arity returns the number of arguments that op takes.
func (op Op) Arity() int { return ops[op].arity }

// Combiner returns the operation that a reduction repeats, such as Add for ReduceSum, and zero if
// op is not a reduction.
func (op Op) Combiner() Op { return combiners[op] }

var combiners = [256]Op{ReduceSum: Add, ReduceProd: Mul, ReduceMin: Min, ReduceMax: Max}

// String returns the operation's name in lower case.
func (op Op) String() string {
	if op == 0 || int(op) >= len(ops) {
		return "Op(" + strconv.Itoa(int(op)) + ")"
	}
	return ops[op].name
}
