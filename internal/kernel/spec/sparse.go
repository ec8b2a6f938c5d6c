package spec

import (
	"errors"
	"fmt"

	"github.com/weft-ml/weft/backend"
)

// SparseAttr returns the attributes of a node for a [backend.SparseMatMul], whose inputs are in the order of its operands.
func SparseAttr() []int { return []int{sparseNode} }

func buildSparse(_ []int, _ uint64, in []Array) backend.Kernel {
	starts, columns, b := in[0], in[1], in[2]
	k := &backend.SparseMatMul{
		M: starts.Shape[0], N: b.Shape[1], K: b.Shape[0], Entries: columns.Shape[0],
		Starts: starts.Operand, Columns: columns.Operand, B: b.Operand,
	}
	if k.C = dense(b.DType, []int{k.M, k.N}, 0, 1); len(in) > 3 {
		k.Values = in[3].Operand
	}
	return k
}

type sparseMatMul struct{ *backend.SparseMatMul }

func (k sparseMatMul) arrays() []Array {
	return []Array{input(k.Starts, k.M), input(k.Columns, k.Entries), input(k.B, k.K, k.N), input(k.Values, k.Entries), output(k.C, k.M, k.N)}
}

func (k sparseMatMul) describe() string {
	return fmt.Sprintf("sparse matmul %v %d×%d·%d×%d, %d entries", k.C.DType, k.M, k.K, k.K, k.N, k.Entries)
}

func (k sparseMatMul) check() error {
	t := k.C.DType
	return errors.Join(
		oneType(k.B, k.C),
		need(t.IsFloat() && number(t) && (!k.Values.Present() || k.Values.DType == t), "no sum of %v with values of %v", t, k.Values.DType),
		need(k.Starts.DType == backend.I64 && index(k.Columns.DType), "starts of %v and columns of %v", k.Starts.DType, k.Columns.DType),
	)
}

func (k sparseMatMul) run(s Summing, arrays []memory) {
	starts, columns, b := append(arrays[0].ints(), int64(k.Entries)), arrays[1].ints(), arrays[2].floats()
	var scales []float64
	if k.Values.Present() {
		scales = arrays[3].floats()
	}
	sums, adder := make([]total, k.M*k.N), s.adder(k.C.DType)
	for m := range k.M {
		for i := max(starts[m], 0); i < min(starts[m+1], int64(k.Entries)); i++ {
			if columns[i] < 0 || columns[i] >= int64(k.K) {
				continue
			}
			for n, term := range row(b, int(columns[i]), k.N) {
				if scales != nil {
					term *= scales[i]
				}
				adder.add(&sums[m*k.N+n], term)
			}
		}
	}
	arrays[len(arrays)-1].setFloats(values(sums))
}
