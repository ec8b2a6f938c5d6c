package kerneltest

import (
	"fmt"

	"github.com/weft-ml/weft/backend"
)

func indexed(o backend.Operand, extent, stride int) backend.Operand {
	o.Extent, o.IndexStride = extent, stride
	return o
}

// ScatterRows sends each row of a [listed, n] matrix to a row of an [extent, n] one.
func ScatterRows(t backend.DType, add bool, listed, extent, n int) Case {
	return Case{Name: fmt.Sprintf("scatter-rows.%v-%v-%d-%d-%d", t, add, listed, extent, n), Kernel: &backend.Scatter{
		Shape: []int{listed, n}, Add: add,
		Index: Strided(backend.I64, 1, 0), Src: Dense(t, listed, n), Dst: indexed(Strided(t, 0, 1), extent, n),
	}}
}

// SparseAffineGrad is the gradient of [SparseAffine] by its matrix, with or without a value for
// each listed input.
func SparseAffineGrad(batch, listed, inputs, n int, values bool) Case {
	k := &backend.Scatter{
		Shape: []int{batch, listed, n}, Add: true,
		Index: Strided(backend.I32, listed, 1, 0), Src: Strided(backend.F32, n, 0, 1),
		Dst: indexed(Strided(backend.F32, 0, 0, 1), inputs, n),
	}
	if values {
		k.Scale = Strided(backend.F32, listed, 1, 0)
	}
	return Case{Name: fmt.Sprintf("sparse-affine-grad-%d-%d-%d-%d-%v", batch, listed, inputs, n, values), Kernel: k}
}

// ScatterCases has scatters of rows and of single elements, crowded and not, in every type.
func ScatterCases() []Case {
	cases := []Case{
		SparseAffineGrad(9, 5, 7, 12, true), SparseAffineGrad(600, 32, 100, 36, false), SparseAffineGrad(1300, 7, 1100, 33, true),
		ScatterRows(backend.F32, true, 5000, 3, 4), ScatterRows(backend.F32, true, 1, 3, 8),
		{Name: "scatter-scalar", Kernel: &backend.Scatter{
			Add: true, Index: Strided(backend.I32), Src: Strided(backend.F64), Dst: indexed(Strided(backend.F64), 3, 2),
		}, Data: map[int]Source{0: Values(2)}},
		{Name: "scatter-one-index-for-a-row", Kernel: &backend.Scatter{
			Shape: []int{5, 16}, Add: true,
			Index: Strided(backend.I32, 1, 0), Src: Dense(backend.F32, 5, 16), Dst: indexed(Strided(backend.F32, 0, 0), 4, 1),
		}},
		{Name: "scatter-rows-of-heads", Kernel: &backend.Scatter{
			Shape: []int{300, 3, 20}, Add: true,
			Index: Strided(backend.I32, 1, 0, 0), Src: Dense(backend.F32, 300, 3, 20), Dst: indexed(Strided(backend.F32, 0, 20, 1), 40, 60),
		}},
		{Name: "scatter-lines-of-pictures", Kernel: &backend.Scatter{
			Shape: []int{2, 5, 19, 7}, Add: true, Index: Strided(backend.I64, 0, 0, 1, 0), Src: Strided(backend.F32, 19*35, 1, 35, 5),
			Scale: Strided(backend.F32, 0, 0, 1, 0), Dst: indexed(Strided(backend.F32, 4*35, 1, 0, 5), 4, 35),
		}},
	}
	for _, t := range allTypes {
		for _, add := range []bool{false, true} {
			if add && (t != t.Compute() || t == backend.Bool) {
				continue
			}
			// Each element has its own index, into the middle axis of a destination that runs backwards.
			dst := indexed(Strided(t, 20*6, 0, 1), 20, -6)
			dst.Offset = 19 * 6
			cases = append(cases, ScatterRows(t, add, 37, 50, 24), ScatterRows(t, add, 200, 300, 7), Case{
				Name: fmt.Sprintf("scatter-elements.%v-%v", t, add),
				Kernel: &backend.Scatter{
					Shape: []int{3, 17, 6}, Add: add, Index: Dense(backend.I32, 3, 17, 6), Src: Strided(t, 1, 3, 51), Dst: dst,
				},
			})
		}
	}
	return cases
}
