package kerneltest

import (
	"fmt"

	"github.com/weft-ml/weft/backend"
)

// MatMul returns a product of dense matrices. The form is "nn", "nt", "tn" or "tt", with a t for
// each of A and B that is stored transposed.
func MatMul(t backend.DType, form string, batch, m, n, k int) *backend.MatMul {
	matrix := func(letter byte, rows, columns int) backend.Operand {
		if letter == 't' {
			return Strided(t, rows*columns, 1, rows)
		}
		return Dense(t, batch, rows, columns)
	}
	return &backend.MatMul{Batch: batch, M: m, N: n, K: k, A: matrix(form[0], m, k), B: matrix(form[1], k, n), C: Dense(t, batch, m, n)}
}

// MatMulCase names a [MatMul].
func MatMulCase(t backend.DType, form string, batch, m, n, k int) Case {
	return Case{Name: fmt.Sprintf("%v-%s-%dx%dx%dx%d", t, form, batch, m, n, k), Kernel: MatMul(t, form, batch, m, n, k)}
}

// MatMulCases covers every type and layout, at sizes that fill no tile exactly.
func MatMulCases() []Case {
	var cases []Case
	for _, form := range []string{"nn", "nt", "tn", "tt"} {
		for _, s := range [][4]int{
			{1, 1, 1, 1}, {1, 37, 29, 23}, {1, 68, 132, 44}, {3, 20, 12, 36}, // odd, aligned, batched
			{1, 40, 10, 264}, {1, 12, 20, 1100}, {1, 33, 36, 1}, // narrow, deep, an outer product
			{1, 1, 72, 300}, {1, 70, 1, 131}, {2, 3, 45, 136}, // few rows or columns
		} {
			cases = append(cases, MatMulCase(backend.F32, form, s[0], s[1], s[2], s[3]))
		}
		for _, t := range []backend.DType{backend.F16, backend.BF16} {
			cases = append(cases, MatMulCase(t, form, 1, 72, 136, 88), MatMulCase(t, form, 2, 19, 21, 35),
				MatMulCase(t, form, 1, 1, 40, 264), MatMulCase(t, form, 1, 16, 24, 1096))
		}
	}
	for _, t := range []backend.DType{backend.F64, backend.I32, backend.I64, backend.U8, backend.U32} {
		cases = append(cases, MatMulCase(t, "nt", 2, 19, 21, 35))
	}
	for _, rows := range []int{1, 11} { // by a weight that a CPU reads from beyond its second-level cache
		cases = append(cases, MatMulCase(backend.F32, "nt", 1, rows, 127, 1061))
	}

	const m, n, k = 24, 40, 32
	for _, t := range []backend.DType{backend.F32, backend.BF16} {
		view := func(name string, change func(*backend.MatMul)) {
			kernel := MatMul(t, "nn", 2, m, n, k)
			change(kernel)
			cases = append(cases, Case{Name: fmt.Sprintf("%v-%s", t, name), Kernel: kernel})
		}
		view("offsets", func(p *backend.MatMul) { p.A.Offset, p.B.Offset, p.C.Offset = 1, 2, 3 })
		view("padded", func(p *backend.MatMul) { p.A, p.C = Strided(t, 1024, k+8, 1), Strided(t, 2048, n+8, 1) })
		view("padded-odd", func(p *backend.MatMul) { p.A, p.B = Strided(t, 1025, k+1, 1), Strided(t, 2047, n+3, 1) })
		view("shared-b", func(p *backend.MatMul) { p.B.Strides[0] = 0 })
		view("broadcast-row", func(p *backend.MatMul) { p.A.Strides[1] = 0 })
		view("broadcast-depth", func(p *backend.MatMul) { p.B.Strides[1] = 0 })
		view("interleaved", func(p *backend.MatMul) { p.A, p.C = Strided(t, 1, 2*k, 2), Strided(t, 1, 2*n, 2) })
		view("reversed", func(p *backend.MatMul) { p.A.Offset, p.A.Strides = 2*m*k-1, []int{-m * k, -k, -1} })
		view("reversed-rows", func(p *backend.MatMul) { p.C.Offset, p.C.Strides[1] = (m-1)*n, -n })
		view("transposed-c", func(p *backend.MatMul) { p.C = Strided(t, m*n, 1, m) })
	}
	return cases
}
