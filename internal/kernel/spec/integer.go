package spec

import (
	"errors"
	"fmt"

	"github.com/weft-ml/weft/backend"
)

// IntegerAttr returns the attributes of a node for a [backend.IntegerMatMul] with n columns, whose inputs are A and B.
func IntegerAttr(n int) []int { return []int{integerNode, n} }

// IsInteger reports whether the attributes of a node are from [IntegerAttr] or [IntegerConvOptions.Attr]. Its result is then a matrix.
func IsInteger(attr []int) bool { return attr[0] == integerNode || attr[0] == integerConvNode }

func buildInteger(attr []int, _ uint64, in []Array) backend.Kernel {
	a, n := in[0], attr[0]
	return &backend.IntegerMatMul{M: a.Shape[0], N: n, K: a.Shape[1], A: a.Operand, B: in[1].Operand, C: dense(backend.I32, []int{a.Shape[0], n}, 0, 1)}
}

// DenseBands reports whether the operand B of k is row-major, with no gaps.
func DenseBands(k *backend.IntegerMatMul) bool { return integerMatMul{k}.arrays()[1].dense() }

type integerMatMul struct{ *backend.IntegerMatMul }

func (k integerMatMul) arrays() []Array {
	return []Array{input(k.A, k.M, k.K), input(k.B, (k.N+backend.Band-1)/backend.Band, (k.K+3)/4, backend.Band, 4), output(k.C, k.M, k.N)}
}

func (k integerMatMul) describe() string {
	return fmt.Sprintf("integer matmul %d×%d·%[2]d×%d", k.M, k.K, k.N)
}

func (k integerMatMul) check() error {
	return errors.Join(
		need(k.A.DType == backend.U8 && k.B.DType == backend.U8 && k.C.DType == backend.I32, "no %v product of %v and %v", k.C.DType, k.A.DType, k.B.DType),
		need(k.K%4 == 0, "%d terms are no multiple of 4", k.K))
}

func (k integerMatMul) run(_ Summing, arrays []memory) {
	a, b, c := arrays[0].ints(), arrays[1].ints(), make([]int64, k.M*k.N)
	for i := range c {
		n, sum := i%k.N, int32(0)
		column := b[n/backend.Band*backend.Band*k.K+n%backend.Band*4:]
		for at, x := range row(a, i/k.N, k.K) {
			sum += int32(x) * int32(int8(column[at/4*4*backend.Band+at%4]))
		}
		c[i] = int64(sum)
	}
	arrays[2].setInts(c)
}
