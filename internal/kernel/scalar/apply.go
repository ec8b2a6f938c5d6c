package scalar

import (
	"fmt"
	"math"

	"github.com/weft-ml/weft/backend"
)

// Apply returns op of the elements a, b and c, for any op from Cast to Philox. The result has type
// result, and a has type arg. Floats are computed in float64 and rounded once. Apply panics if op
// is not defined for the type.
func Apply(op backend.Op, result, arg backend.DType, a, b, c uint64) uint64 {
	switch op {
	case backend.Cast:
		return cast(result, arg, a)
	case backend.Select:
		if a != 0 {
			return b
		}
		return c
	case backend.Philox:
		return uint64(Philox(a, c/4, b)[c%4])
	case backend.Eq, backend.Ne, backend.Lt, backend.Le:
		if arg.IsFloat() {
			return truth(compare(op, ToFloat(arg, a), ToFloat(arg, b)))
		}
		return truth(compare(op, ToInt(arg, a), ToInt(arg, b)))
	case backend.FMA:
		x, y, z := ToFloat(arg, a), ToFloat(arg, b), ToFloat(arg, c)
		if result == backend.F64 {
			return FromFloat(result, math.FMA(x, y, z))
		}
		return FromFloat(result, addToOdd(x*y, z)) // the product is exact
	}
	switch {
	case result.IsFloat():
		return FromFloat(result, Float(op, ToFloat(arg, a), ToFloat(arg, b)))
	case result == backend.Bool && op == backend.Not:
		return a ^ 1
	default:
		return FromInt(result, integer(op, ToInt(arg, a), ToInt(arg, b)))
	}
}

// Identity returns the element of type t from which a reduction starts.
func Identity(reduction backend.Op, t backend.DType) uint64 {
	switch reduction {
	case backend.ReduceSum:
		return 0
	case backend.ReduceProd:
		return FromInt(t, 1)
	case backend.ReduceMin:
		return FromFloat(t, math.Inf(1))
	case backend.ReduceMax:
		return FromFloat(t, math.Inf(-1))
	default:
		panic(fmt.Sprintf("scalar: %v is not a reduction", reduction))
	}
}

func cast(to, from backend.DType, x uint64) uint64 {
	switch {
	case to == from:
		return x
	case from.IsFloat():
		return FromFloat(to, ToFloat(from, x))
	default:
		return FromInt(to, ToInt(from, x))
	}
}

func compare[T int64 | float64](op backend.Op, a, b T) bool {
	switch op {
	case backend.Eq:
		return a == b
	case backend.Ne:
		return a != b
	case backend.Lt:
		return a < b
	default:
		return a <= b
	}
}

// addToOdd returns a + b with the last bit set if the sum is inexact, as [roundToOdd] does.
func addToOdd(a, b float64) float64 {
	exact := exactSum(a, b)
	sum, lost := exact.high, exact.low
	if lost == 0 || math.IsNaN(lost) || math.Float64bits(sum)&1 == 1 {
		return sum
	}
	return math.Nextafter(sum, math.Copysign(math.Inf(1), lost))
}

// Float returns op of a, or of a and b, unrounded, for an op from floats to a float.
func Float(op backend.Op, a, b float64) float64 {
	switch op {
	case backend.Neg:
		return -a
	case backend.Abs:
		return math.Abs(a)
	case backend.Floor:
		return math.Floor(a)
	case backend.Ceil:
		return math.Ceil(a)
	case backend.Round:
		return math.RoundToEven(a)
	case backend.Trunc:
		return math.Trunc(a)
	case backend.Sqrt:
		return math.Sqrt(a)
	case backend.Rsqrt:
		return 1 / math.Sqrt(a)
	case backend.Exp:
		if a > 709 { // on amd64, math.Exp overflows a little before the result does
			return math.Exp(a-1) * math.E
		}
		return math.Exp(a)
	case backend.Expm1:
		return math.Expm1(a)
	case backend.Log:
		if 0 < a && a < 0x1p-1022 { // on amd64, math.Log misreads denormals
			return math.Log(a*0x1p54) - 54*math.Ln2
		}
		return math.Log(a)
	case backend.Log1p:
		return math.Log1p(a)
	case backend.Sin:
		return sine(a, 0)
	case backend.Cos:
		return sine(a, 1)
	case backend.Tanh:
		return math.Tanh(a)
	case backend.Sigmoid:
		if a < 0 {
			e := math.Exp(a)
			return e / (1 + e)
		}
		return 1 / (1 + math.Exp(-a))
	case backend.Erf:
		return math.Erf(a)
	case backend.Pow:
		return power(a, b)
	case backend.Add:
		return a + b
	case backend.Sub:
		return a - b
	case backend.Mul:
		return a * b
	case backend.Div:
		return a / b
	case backend.Rem:
		return math.Mod(a, b)
	case backend.Min:
		return min(a, b)
	case backend.Max:
		return max(a, b)
	default:
		panic(fmt.Sprintf("scalar: no %v of floats", op))
	}
}

// integer computes in 64 bits. Wrapping the result to 32 bits is right for every op: a shift by
// 32 to 63 leaves only what a longer one would.
func integer(op backend.Op, a, b int64) int64 {
	switch op {
	case backend.Neg:
		return -a
	case backend.Abs:
		return max(a, -a)
	case backend.Not:
		return ^a
	case backend.Add:
		return a + b
	case backend.Sub:
		return a - b
	case backend.Mul:
		return a * b
	case backend.Div:
		if b == 0 {
			return 0
		}
		return a / b
	case backend.Rem:
		if b == 0 {
			return 0
		}
		return a % b
	case backend.Min:
		return min(a, b)
	case backend.Max:
		return max(a, b)
	case backend.And:
		return a & b
	case backend.Or:
		return a | b
	case backend.Xor:
		return a ^ b
	case backend.Shl:
		return a << uint64(b)
	case backend.Shr:
		return a >> uint64(b)
	default:
		panic(fmt.Sprintf("scalar: no %v of integers", op))
	}
}
