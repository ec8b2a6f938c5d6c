package scalar

import (
	"fmt"
	"math"

	"github.com/weft-ml/weft/backend"
)

// An Integer is an integer type that arithmetic is done in.
type Integer interface{ int32 | int64 | uint32 }

// A Number is any type that arithmetic is done in.
type Number interface{ Integer | float32 | float64 }

// byOp has a place for each elementwise op.
type byOp[F any] [backend.Philox + 1]F

// A Table has the functions of a type, by op. It has nil where an op is of another form, or is left out.
type Table[T Number] struct {
	Unary   byOp[func(T) T]
	Binary  byOp[func(T, T) T]
	Compare byOp[func(T, T) bool]
}

func (t *Table[T]) apply(op backend.Op, a, b T) T {
	switch {
	case t.Unary[op] != nil:
		return t.Unary[op](a)
	case t.Binary[op] != nil:
		return t.Binary[op](a, b)
	default:
		panic(fmt.Sprintf("scalar: no %v of %T", op, a))
	}
}

// Operators returns the ops that are Go's own operators, or its min and max.
func Operators[T Number]() *Table[T] {
	var t Table[T]
	t.Unary[backend.Neg] = func(a T) T { return -a }
	t.Binary[backend.Add] = func(a, b T) T { return a + b }
	t.Binary[backend.Sub] = func(a, b T) T { return a - b }
	t.Binary[backend.Mul] = func(a, b T) T { return a * b }
	t.Binary[backend.Div] = func(a, b T) T { return a / b }
	t.Binary[backend.Min] = func(a, b T) T { return min(a, b) }
	t.Binary[backend.Max] = func(a, b T) T { return max(a, b) }
	t.Compare[backend.Eq] = func(a, b T) bool { return a == b }
	t.Compare[backend.Ne] = func(a, b T) bool { return a != b }
	t.Compare[backend.Lt] = func(a, b T) bool { return a < b }
	t.Compare[backend.Le] = func(a, b T) bool { return a <= b }
	return &t
}

// Integers returns all the ops of an integer type.
func Integers[T Integer]() *Table[T] {
	t := Operators[T]()
	t.Unary[backend.Abs] = func(a T) T { return max(a, 0) - min(a, 0) }
	t.Unary[backend.Not] = func(a T) T { return ^a }
	t.Binary[backend.And] = func(a, b T) T { return a & b }
	t.Binary[backend.Or] = func(a, b T) T { return a | b }
	t.Binary[backend.Xor] = func(a, b T) T { return a ^ b }
	t.Binary[backend.Shl] = func(a, b T) T { return a << uint64(b) }
	t.Binary[backend.Shr] = func(a, b T) T { return a >> uint64(b) }
	t.Binary[backend.Div] = func(a, b T) T {
		if b == 0 {
			return 0
		}
		return a / b
	}
	t.Binary[backend.Rem] = func(a, b T) T {
		if b == 0 {
			return 0
		}
		return a % b
	}
	return t
}

var integers = Integers[int64]()

var floats = func() *Table[float64] {
	t := Operators[float64]()
	t.Unary[backend.Abs] = math.Abs
	t.Unary[backend.Floor] = math.Floor
	t.Unary[backend.Ceil] = math.Ceil
	t.Unary[backend.Round] = math.RoundToEven
	t.Unary[backend.Trunc] = math.Trunc
	t.Unary[backend.Sqrt] = math.Sqrt
	t.Unary[backend.Rsqrt] = func(a float64) float64 { return 1 / math.Sqrt(a) }
	t.Unary[backend.Exp] = exp
	t.Unary[backend.Expm1] = math.Expm1
	t.Unary[backend.Log] = log
	t.Unary[backend.Log1p] = math.Log1p
	t.Unary[backend.Sin] = func(a float64) float64 { return sine(a, 0) }
	t.Unary[backend.Cos] = func(a float64) float64 { return sine(a, 1) }
	t.Unary[backend.Tanh] = math.Tanh
	t.Unary[backend.Sigmoid] = sigmoid
	t.Unary[backend.Erf] = math.Erf
	t.Binary[backend.Pow] = power
	t.Binary[backend.Rem] = math.Mod
	return t
}()

func exp(a float64) float64 {
	if a > 709 { // on amd64, math.Exp overflows a little before the result does
		return math.Exp(a-1) * math.E
	}
	return math.Exp(a)
}

func log(a float64) float64 {
	if 0 < a && a < 0x1p-1022 { // on amd64, math.Log misreads denormals
		return math.Log(a*0x1p54) - 54*math.Ln2
	}
	return math.Log(a)
}

func sigmoid(a float64) float64 {
	if a < 0 {
		e := math.Exp(a)
		return e / (1 + e)
	}
	return 1 / (1 + math.Exp(-a))
}
