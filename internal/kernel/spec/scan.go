package spec

import (
	"errors"
	"fmt"
	"slices"

	"github.com/weft-ml/weft/backend"
)

// ScanAttr returns the attributes of a node for a [backend.Scan] by op of its one input, a matrix.
func ScanAttr(op backend.Op) []int { return []int{scanNode, int(op)} }

func buildScan(attr []int, _ uint64, in []Array) backend.Kernel {
	x := in[0]
	return Combine(backend.Op(attr[0]), &backend.Scan{Rows: x.Shape[0], N: x.Shape[1], Src: x.Operand, Dst: dense(x.DType, x.Shape, 0, 1)})
}

type scan struct{ *backend.Scan }

func (k scan) arrays() []Array  { return []Array{input(k.Src, k.Rows, k.N), output(k.Dst, k.Rows, k.N)} }
func (k scan) describe() string { return fmt.Sprintf("scan %v %d×%d", k.Src.DType, k.Rows, k.N) }

func (k scan) check() error {
	return errors.Join(oneType(k.Src, k.Dst), need(number(k.Src.DType), "no sum of %v", k.Src.DType))
}

func (k scan) run(s Summing, arrays []memory) {
	if src, dst := arrays[0], arrays[1]; src.DType.IsFloat() {
		dst.setFloats(runningSums(src.floats(), k.N, s.adder(src.DType).running))
	} else {
		dst.setInts(runningSums(src.ints(), k.N, addInt))
	}
}

func runningSums[T, Sum any](terms []T, n int, add func(*Sum, T) T) []T {
	for row := range slices.Chunk(terms, max(n, 1)) {
		var sum Sum
		for i, term := range row {
			row[i] = add(&sum, term)
		}
	}
	return terms
}
