package kerneltest

import (
	"fmt"
	"math"
	"math/rand/v2"

	"github.com/weft-ml/weft/backend"
	"github.com/weft-ml/weft/internal/kernel/scalar"
)

// CombiningCases has scans and scatters by each op, in every type.
func CombiningCases() (cases []Case) {
	for _, t := range numberTypes {
		elements := Case{Name: fmt.Sprintf("scatter-elements.%v", t), Kernel: &backend.Scatter{
			Shape: []int{9, 61}, Add: true,
			Index: Dense(backend.I32, 9, 61), Src: Dense(t, 9, 61), Dst: indexed(Strided(t, 30, 0), 30, 1),
		}}
		for _, op := range []backend.Op{backend.Mul, backend.Min, backend.Max} {
			for _, c := range []Case{
				Scan(t, 70, 5, false), Scan(t, 3, 1025, false), Scan(t, 40, 30, true), Scan(t, 1, 9001, false),
				ScatterRows(t, true, 100, 50, 24), ScatterRows(t, true, 1, 3, 7), elements,
			} {
				cases = append(cases, combining(op, c))
			}
		}
	}
	return cases
}

// combining returns a scan or a scatter by op. Whatever the order, its result is exact.
func combining(op backend.Op, c Case) Case {
	data := map[int]Source{0: rising(op)} // Among extreme values, a scan would soon meet one that nothing beats.
	if _, ok := c.Kernel.(*backend.Scatter); ok {
		data = map[int]Source{1: Extremes, 2: Extremes}
	}
	if op == backend.Mul {
		for operand := range data {
			data[operand] = Values(-1, 2, 1, -1, 0.5, -1, 1)
			if !c.Kernel.Operands()[operand].DType.IsFloat() {
				data[operand] = Values(3, -5, 7, 1, -1) // An odd product never wraps to zero.
			}
		}
	}
	return Case{Name: fmt.Sprintf("%v-%s", op, c.Name), Kernel: &backend.Combining{Op: op, Kernel: c.Kernel}, Data: data, Exact: true}
}

// rising gives noise that drifts, through zero, in the direction in which op goes, and among floats one NaN.
func rising(op backend.Op) Source {
	const nanAt = 2500
	return func(r *rand.Rand, t backend.DType, i int) uint64 {
		v := float64(i - 150 + r.IntN(100))
		if op == backend.Min {
			v = -v
		}
		if t.IsFloat() && i == nanAt {
			v = math.NaN()
		}
		return scalar.FromFloat(t, v)
	}
}
