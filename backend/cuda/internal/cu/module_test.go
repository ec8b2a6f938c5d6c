package cu

import (
	"os/exec"
	"path/filepath"
	"regexp"
	"testing"

	"github.com/weft-ml/weft/backend"
	"github.com/weft-ml/weft/internal/test/kerneltest"
	"github.com/weft-ml/weft/internal/test/testenv"
	"github.com/weft-ml/weft/ptx"
)

// Compiled in the wrong way, a warpgroup kernel is still right, but takes over ten times as long.
func TestLargeKernelsLoseNothingInLinking(t *testing.T) {
	ptxas, err := exec.LookPath("ptxas")
	if err != nil {
		t.Skip("no ptxas on PATH")
	}
	product := kerneltest.MatMulCase(backend.BF16, "tn", 1, 2304, 768, 4096)
	update := kerneltest.NewLoop(2304, 768)
	gradient := update.Cast(backend.F32, update.Load(backend.BF16))
	moment, variance := update.Op(backend.Add, gradient, update.Load(backend.F32)), update.Load(backend.F32)
	update.Store(update.Op(backend.Sub, update.Load(backend.F32), update.Op(backend.Div, moment, variance)))
	attention := kerneltest.AttentionShape{Batch: 16, Heads: 12, KVHeads: 12, Queries: 1024, Keys: 1024, Dim: 64, ValueDim: 64}

	loss := regexp.MustCompile(`Performance Loss.*| [1-9]\d* bytes spill`)
	for name, kernel := range map[string]backend.Kernel{
		"product":     kerneltest.MatMulCase(backend.BF16, "nn", 1, 8192, 8192, 8192).Kernel,
		"update":      &backend.Fused{Head: product.Kernel, Tail: update.Loop},
		"convolution": kerneltest.ConvCase(backend.BF16, backend.ConvY, 512, 128, 128, 16, 3, 1).Kernel,
		"attention":   kerneltest.NewAttention(backend.BF16, attention, true),
	} {
		programs, err := ptx.Generate(kernel, ptx.Target{Capability: 90, Multiprocessors: 132, SharedBytes: 227 << 10, MaxCluster: 8, CUDA: 12010})
		testenv.Must(t, err)
		for _, l := range programs[0].Launches {
			args := []string{"-arch=sm_90a", "-v", "-o", filepath.Join(t.TempDir(), "out"), testenv.File(t, "kernel.ptx", l.Source)}
			if linkable(l.Source) {
				args = append(args, "--compile-only")
			}
			if out, err := exec.CommandContext(t.Context(), ptxas, args...).CombinedOutput(); err != nil || loss.Match(out) {
				t.Errorf("%s, %s: %v\n%s", name, l.Entry, err, out)
			}
		}
	}
}
