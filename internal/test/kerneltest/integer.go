package kerneltest

import (
	"fmt"

	"github.com/weft-ml/weft/backend"
)

// IntegerCase returns a product of bytes that take all their values.
func IntegerCase(m, n, k int) Case {
	bands := (n + backend.Band - 1) / backend.Band
	return Case{
		Name: fmt.Sprintf("integer-matmul.%dx%dx%d", m, n, k),
		Kernel: &backend.IntegerMatMul{
			M: m, N: n, K: k, A: Strided(backend.U8, k+m%3, 1), B: Dense(backend.U8, bands, k/4, backend.Band, 4), C: Dense(backend.I32, m, n),
		},
		Data: map[int]Source{0: Uniform(0, 256), 1: Uniform(0, 256)},
	}
}

// IntegerCases has sizes that fill no band and no tile, and the extreme bytes, whose pairs do not fit 16 bits.
func IntegerCases() []Case {
	extreme := IntegerCase(2, 16, 1024)
	extreme.Data = map[int]Source{0: Values(255), 1: Values(128, 128, 128, 128, 127, 127, 127, 127)}
	return []Case{IntegerCase(1, 1, 4), IntegerCase(1, 150, 68), IntegerCase(7, 64, 12), IntegerCase(53, 83, 132), extreme}
}
