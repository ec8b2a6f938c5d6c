package cuda

import (
	"errors"
	"testing"

	"github.com/weft-ml/weft/backend"
	"github.com/weft-ml/weft/internal/test/kerneltest"
	"github.com/weft-ml/weft/ptx"
)

// checkAs compares the programs that the device would get with fewer multiprocessors, which have the
// tiles of large problems, or with an older capability.
func checkAs(t *testing.T, d *device, capability, multiprocessors int, cases []kerneltest.Case) {
	t.Helper()
	target := d.target
	if target.Capability, target.Multiprocessors = min(capability, target.Capability), multiprocessors; capability == 75 {
		target.SharedBytes = 64 << 10
	}
	for _, c := range cases {
		programs, err := ptx.Generate(c.Kernel, target)
		if !errors.Is(err, errors.ErrUnsupported) {
			check(t, err)
		}
		f := must(kerneltest.NewFixture(c))(t)
		for _, p := range programs {
			if err := f.Compare(withProgram(d, p)); err != nil {
				t.Errorf("%s, %s: %v", c.Name, p.Name, err)
			}
			check(t, d.driver.Fault())
		}
	}
}

func TestGPUAttention(t *testing.T) {
	for _, dtype := range []backend.DType{backend.F32, backend.F16, backend.BF16} {
		t.Run(dtype.String(), func(t *testing.T) {
			cases := append(kerneltest.AttentionCases(dtype), kerneltest.PagedAttentionCases(dtype)...)
			t.Run("own", func(t *testing.T) { checkCandidates(t, openGPU(t), cases) })
			t.Run("large", func(t *testing.T) {
				d := openGPU(t)
				checkAs(t, d, d.target.Capability, 0, cases)
			})
			if dtype != backend.F32 {
				t.Run("sm_80", func(t *testing.T) { checkAs(t, openGPU(t), 80, 0, cases) })
			}
		})
	}
	t.Run("sm_75", func(t *testing.T) { checkAs(t, openGPU(t), 75, 40, kerneltest.AttentionCases(backend.BF16)) })
}

func TestGPUAttentionOfManyHeads(t *testing.T) {
	var cases []kerneltest.Case
	for name, length := range map[string]int{"decoding": 1, "tiled": 17} {
		shape := kerneltest.AttentionShape{Batch: 1<<16 + 1, Heads: 1, KVHeads: 1, Queries: length, Keys: 2, Dim: 8, ValueDim: 8}
		cases = append(cases, kerneltest.Case{Name: name, Kernel: &kerneltest.NewAttention(backend.BF16, shape, false).Attention})
	}
	checkCandidates(t, openGPU(t), cases)
}

// BenchmarkAttention prints the time of each program for the attentions of the workloads and some
// neighbours. It ignores b.N: run it with -benchtime 1x.
func BenchmarkAttention(b *testing.B) {
	d := openGPU(b)
	for _, c := range []struct {
		name                             string
		dtype                            backend.DType
		batch, heads, queries, keys, dim int
	}{
		{"chargpt", backend.F32, 16, 4, 128, 128, 32}, {"f32 1024", backend.F32, 4, 12, 1024, 1024, 64},
		{"gpt2", backend.BF16, 16, 12, 1024, 1024, 64}, {"bf16 2048", backend.BF16, 4, 16, 2048, 2048, 128},
		{"decode", backend.BF16, 1, 12, 1, 256, 64}, {"decode 32768", backend.BF16, 1, 32, 1, 32768, 128},
	} {
		k := kerneltest.NewAttention(c.dtype, kerneltest.AttentionShape{
			Batch: c.batch, Heads: c.heads, KVHeads: c.heads, Queries: c.queries, Keys: c.keys, Dim: c.dim, ValueDim: c.dim,
		}, true)
		cases := []kerneltest.Case{{Name: c.name, Kernel: &k.Attention}}
		if c.queries > 1 {
			cases = append(cases, kerneltest.Case{Name: c.name + " gradient", Kernel: k})
		}
		timeCandidates(b, d, cases)
	}
}

func TestGPUTiledProducts(t *testing.T) {
	d := openGPU(t)
	checkCandidates(t, d, kerneltest.TiledCases())
	checkAs(t, d, d.target.Capability, 2, kerneltest.TiledCases())
}

func TestGPUColumnSums(t *testing.T) {
	d := openGPU(t)
	checkCandidates(t, d, kerneltest.ColumnSumsCases()[:6])
	checkAs(t, d, d.target.Capability, 2, kerneltest.ColumnSumsCases())
}

func TestGPUTiledConvolutions(t *testing.T) {
	d := openGPU(t)
	checkCandidates(t, d, kerneltest.TiledConvCases())
	checkAs(t, d, d.target.Capability, 1, kerneltest.TiledConvCases())
}
