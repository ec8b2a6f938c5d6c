package spec

import (
	"errors"
	"fmt"

	"github.com/weft-ml/weft/backend"
)

type matMul struct{ *backend.MatMul }

func (k matMul) arrays() []Array {
	return []Array{input(k.A, k.Batch, k.M, k.K), input(k.B, k.Batch, k.K, k.N), output(k.C, k.Batch, k.M, k.N)}
}

func (k matMul) check() error {
	return errors.Join(gemmTypes(k.C, k.A, k.B), need(k.A.DType != backend.Bool, "no matmul of bool"))
}

func (k matMul) describe() string {
	return fmt.Sprintf("matmul %v %d×(%d×%d·%[4]d×%d)", k.A.DType, k.Batch, k.M, k.K, k.N)
}

func (k matMul) run(s Summing, arrays []memory) {
	a, b, c, sum := arrays[0], arrays[1], arrays[2], s.adder(k.C.DType)
	if c.DType.IsFloat() {
		c.setFloats(values(multiply(k, a.floats(), b.floats(), func(dst []total, scale float64, src []float64) {
			for i, x := range src {
				sum.add(&dst[i], scale*x)
			}
		})))
	} else {
		c.setInts(multiply(k, a.ints(), b.ints(), addScaled))
	}
}

func multiply[T, Sum any](k matMul, a, b []T, addScaled func([]Sum, T, []T)) []Sum {
	c := make([]Sum, k.Batch*k.M*k.N)
	for i := range k.Batch * k.M {
		for p := range k.K {
			addScaled(row(c, i, k.N), a[i*k.K+p], row(b, i/k.M*k.K+p, k.N))
		}
	}
	return c
}
