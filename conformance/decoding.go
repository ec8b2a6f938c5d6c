package conformance

import (
	"fmt"

	"github.com/weft-ml/weft/ops"
)

// fewRows multiplies a few rows by a weight that the same evaluation has just scaled, often enough for that to be replayed. A kernel
// that fetches its weight before the kernels before it have ended would find that of the run before.
func fewRows(m maker) error {
	rows, n, k := []int{3, 1, 8, 7, 2, 4}[m.index%6], m.among(2056, 2100), m.among(2048, 2056)
	a, x := m.signs(k, rows, k)
	b, w := m.signs(k, n, k)
	bias, z := m.signs(1, n)
	want := make([]float32, rows*n)
	for i := range want {
		want[i] = float32(dot(a[i/n*k:][:k], b[i%n*k:][:k]))
	}
	err := ops.Eval(x, w, z)
	for run := 0; run < 5 && err == nil; run++ {
		sign := float32(1 - 2*(run%2))
		y := x.MatMul(w.Mul(float64(sign)).Transpose(0, 1)).Add(z)
		err = expect(fmt.Sprintf("run %d of [%d %d] times [%d %[3]d]ᵀ", run, rows, k, n), y, func(i int) float32 { return sign*want[i] + bias[i%n] })
	}
	return err
}

// oneQuery is the attention of a step of decoding, over a cache that is partly full.
func oneQuery(m maker) error {
	s := [...]struct{ batch, heads, kvHeads, keys, dim int }{
		{1, 4, 4, 256, 64}, {1, 4, 4, 256, 64}, {1, 4, 1, 1100, 64}, {1, 6, 2, 600, 128}, {34, 8, 8, 40, 16}, {2, 3, 1, 700, 80},
	}[m.index%6]
	length := s.keys - m.IntN(s.keys/2)
	var own, finer []*ops.Tensor
	for _, shape := range [][]int{{s.batch, s.heads, 1, s.dim}, {s.batch, s.kvHeads, s.keys, s.dim}, {s.batch, s.kvHeads, s.keys, s.dim}} {
		data, x := m.signs(1, shape...)
		own, finer = append(own, x), append(finer, ops.FromSlice(m.reference, data, shape...))
	}
	attend := func(x []*ops.Tensor) *ops.Tensor { return x[0].Attention(x[1], x[2], ops.KeyLength(length)) }
	return expectNear(fmt.Sprintf("decoding %+v with %d keys", s, length), attend(own), attend(finer), nil)
}
