package cpu_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/weft-ml/weft/backend"
	"github.com/weft-ml/weft/backend/cpu"
	kt "github.com/weft-ml/weft/internal/test/kerneltest"
)

// measure reports the median time of a case and, if it has flops, their rate. Run with -benchtime=1x.
func measure(b *testing.B, c kt.Case, flops int) {
	b.Run(c.Name, func(b *testing.B) {
		elapsed, err := kt.Time(cpu.New(), c, 150*time.Millisecond)
		if err != nil {
			b.Fatal(err)
		}
		b.ReportMetric(float64(elapsed), "ns/op")
		if flops > 0 {
			b.ReportMetric(float64(flops)/float64(elapsed), "GFLOP/s")
		}
	})
}

func BenchmarkMatMul(b *testing.B) {
	for _, s := range []struct {
		t              backend.DType
		form           string
		batch, m, n, k int
	}{
		{f32, "nn", 1, 1024, 1024, 1024}, {f32, "nt", 1, 1024, 1024, 1024}, {f32, "tn", 1, 1024, 1024, 1024},
		{f32, "nn", 1, 1001, 1003, 999}, {f32, "nn", 1, 2048, 2048, 2048},
		{backend.F64, "nn", 1, 1024, 1024, 1024}, {backend.BF16, "nt", 1, 1024, 1024, 1024},
		{f32, "nt", 1, 256, 512, 784}, {f32, "nn", 1, 256, 512, 512}, {f32, "tn", 1, 512, 784, 256}, {f32, "nt", 1, 256, 10, 512},
		{f32, "nt", 1, 2048, 512, 128}, {f32, "nt", 1, 2048, 128, 512}, {f32, "nt", 1, 2048, 65, 128},
		{f32, "tn", 1, 512, 128, 2048}, {f32, "tn", 1, 128, 512, 2048}, {f32, "tn", 1, 128, 128, 2048},
		{f32, "nt", 64, 128, 128, 32}, {f32, "nn", 4096, 8, 8, 8}, {f32, "nt", 1, 16, 3072, 768},
		{f32, "nt", 1, 1, 512, 784}, {f32, "nt", 1, 1, 50304, 768}, {f32, "nn", 1, 1, 50304, 768}, {backend.BF16, "nt", 1, 1, 50304, 768},
		{f32, "nt", 1, 16384, 1, 1024}, {f32, "tn", 1, 1, 1024, 16384}, {f32, "nn", 1, 16384, 1024, 1},
	} {
		measure(b, kt.MatMulCase(s.t, s.form, s.batch, s.m, s.n, s.k), 2*s.batch*s.m*s.n*s.k)
	}
	measure(b, kt.Case{Name: "gelu", Kernel: kt.Fuse(kt.MatMul(f32, "nt", 1, 2048, 512, 128), true, kt.BiasGELU)}, 2*2048*512*128)
}

func BenchmarkLoop(b *testing.B) {
	for _, c := range []kt.Case{
		kt.Softmax(f32, 2048, 1024), kt.Softmax(f32, 2048, 65), kt.Softmax(f32, 256, 10),
		kt.LayerNorm(f32, 2048, 1024, false), kt.LayerNorm(f32, 2048, 128, true), kt.LayerNormGrad(f32, 2048, 128),
		kt.Chain(f32, 2048, 1024), kt.GELU(f32, 2048, 512), kt.AdamW(f32, 512*784), kt.Dropout(f32, 1024, 1024, 0),
		kt.RowSum(f32, 1, 1<<21), kt.BiasGrad(f32, 2048, 512, true), kt.BatchNorm(f32, 128, 32, 784),
		kt.Transpose(f32, 1, 1024, 1024), kt.MaxPool(f32, 128, 28, 32, 2),
		kt.SparseAffine(f32, 16384, 32, 768, 512), kt.SparseAffineGrad(16384, 32, 768, 512, false),
	} {
		measure(b, c, 0)
	}
}

func BenchmarkConv(b *testing.B) {
	for _, s := range []struct{ batch, in, out, size int }{{128, 1, 32, 28}, {128, 32, 64, 14}, {16, 64, 64, 32}, {16, 256, 256, 8}} {
		for result := range backend.ConvY + 1 {
			measure(b, kt.ConvCase(f32, result, s.batch, s.in, s.out, s.size, 3, 1), 2*9*s.batch*s.in*s.out*s.size*s.size)
		}
	}
}

func BenchmarkAttention(b *testing.B) {
	for _, s := range []struct{ batch, heads, length, dim int }{{16, 4, 128, 32}, {1, 12, 1024, 64}} {
		k := kt.NewAttention(f32, kt.AttentionShape{
			Batch: s.batch, Heads: s.heads, KVHeads: s.heads, Queries: s.length, Keys: s.length, Dim: s.dim, ValueDim: s.dim,
		}, true)
		product := s.batch * s.heads * s.length * s.length * s.dim // half of one, under a causal mask
		measure(b, kt.Case{Name: fmt.Sprint("forward", s), Kernel: &k.Attention}, 2*product)
		measure(b, kt.Case{Name: fmt.Sprint("backward", s), Kernel: k}, 5*product)
	}
}
