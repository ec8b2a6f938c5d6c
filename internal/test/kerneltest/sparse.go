package kerneltest

import (
	"fmt"

	"github.com/weft-ml/weft/backend"
)

// SparseCases has rows that are empty, short and long, and starts and columns that are out of range.
func SparseCases() (cases []Case) {
	for _, t := range []backend.DType{backend.F32, backend.F64} {
		for i, n := range []int{1, 7, 64, 150} {
			k := &backend.SparseMatMul{
				M: 9, N: n, K: 20, Entries: 700,
				Starts: Dense(backend.I64, 9), Columns: Strided(backend.I32, 2), B: Strided(t, n+3, 1), C: Dense(t, 9, n),
			}
			if i%2 == 1 {
				k.Columns, k.Values = Dense(backend.I64, k.Entries), Dense(t, k.Entries)
			}
			cases = append(cases, Case{
				Name: fmt.Sprintf("sparse-matmul.%v-%d", t, n), Kernel: k,
				Data: map[int]Source{0: Values(-2, 3, 3, 4, 600, 20, 900, 40, 650), 1: Uniform(-1, float64(k.K+1))},
			})
		}
	}
	return cases
}
