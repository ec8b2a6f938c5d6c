package scalar

import (
	"math"

	"github.com/weft-ml/weft/backend"
)

// Limits describes the numbers of a float type.
type Limits struct {
	Epsilon         float64 // the gap above 1
	Least, Greatest float64 // of the positive finite values
}

var limits = [...]Limits{
	backend.F64:  {0x1p-52, math.SmallestNonzeroFloat64, math.MaxFloat64},
	backend.F32:  {0x1p-23, math.SmallestNonzeroFloat32, math.MaxFloat32},
	backend.F16:  {0x1p-10, 0x1p-24, 65504},
	backend.BF16: {0x1p-7, 0x1p-133, 0x1.fep127},
}

// Precision returns the limits of a float type, and zeros for no type.
func Precision(t backend.DType) Limits { return limits[t] }

// ULP returns the gap between the floats of type t around v.
func ULP(t backend.DType, v float64) float64 {
	return max(limits[t].Epsilon*math.Float64frombits(math.Float64bits(v)&(0x7ff<<52)), limits[t].Least)
}
