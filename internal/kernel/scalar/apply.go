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
			return truth(floats.Compare[op](ToFloat(arg, a), ToFloat(arg, b)))
		}
		return truth(integers.Compare[op](ToInt(arg, a), ToInt(arg, b)))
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
		// Wrapping the result to 32 bits is right for every op: a shift by 32 to 63 leaves only what a longer one would.
		return FromInt(result, integers.apply(op, ToInt(arg, a), ToInt(arg, b)))
	}
}

// Identity returns the element of type t from which a reduction, given by itself or by its combiner, starts.
func Identity(reduction backend.Op, t backend.DType) uint64 {
	switch reduction {
	case backend.ReduceSum, backend.Add:
		return 0
	case backend.ReduceProd, backend.Mul:
		return FromInt(t, 1)
	case backend.ReduceMin, backend.Min:
		return FromFloat(t, math.Inf(1))
	case backend.ReduceMax, backend.Max:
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
func Float(op backend.Op, a, b float64) float64 { return floats.apply(op, a, b) }
