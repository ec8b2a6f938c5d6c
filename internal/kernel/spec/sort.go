package spec

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/weft-ml/weft/backend"
)

// SortAttr returns the attributes of a node for a [backend.Sort] of its one input, a matrix.
func SortAttr(descending bool) []int { return []int{sortNode, flag(descending)} }

func buildSort(attr []int, _ uint64, in []Array) backend.Kernel {
	x := in[0]
	return &backend.Sort{Rows: x.Shape[0], N: x.Shape[1], Descending: attr[0] != 0, Keys: x.Operand, Order: dense(backend.I64, x.Shape, 0, 1)}
}

type sort struct{ *backend.Sort }

func (k sort) arrays() []Array {
	return []Array{input(k.Keys, k.Rows, k.N), output(k.Order, k.Rows, k.N)}
}
func (k sort) describe() string { return fmt.Sprintf("sort %v %d×%d", k.Keys.DType, k.Rows, k.N) }

func (k sort) check() error {
	return need(number(k.Keys.DType) && k.Order.DType == backend.I64, "no %v order of %v", k.Order.DType, k.Keys.DType)
}

func (k sort) run(_ Summing, arrays []memory) {
	keys, order := arrays[0], arrays[1]
	var compare func(i, j int) int
	if keys.DType.IsFloat() {
		values := keys.floats()
		compare = func(i, j int) int { return cmp.Compare(-values[j], -values[i]) } // cmp puts NaN first
	} else {
		values := keys.ints()
		compare = func(i, j int) int { return cmp.Compare(values[i], values[j]) }
	}
	positions := make([]int64, k.Rows*k.N)
	for i := range positions {
		positions[i] = int64(i % k.N)
	}
	for r := range k.Rows {
		slices.SortStableFunc(row(positions, r, k.N), func(i, j int64) int {
			if k.Descending {
				i, j = j, i
			}
			return compare(r*k.N+int(i), r*k.N+int(j))
		})
	}
	order.setInts(positions)
}
