package wgsl

import (
	"math"
	"slices"
	"testing"

	"github.com/weft-ml/weft/backend"
	"github.com/weft-ml/weft/internal/test/kerneltest"
	"github.com/weft-ml/weft/internal/test/testenv"
)

// What the shaders compute is tested in package webgpu, on an adapter.

func generate(t *testing.T, k backend.Kernel) *Program {
	t.Helper()
	p, err := Generate(k, false)
	testenv.Must(t, err)
	return p
}

func TestSizesShareAShader(t *testing.T) {
	const f32 = backend.F32
	for _, pair := range [][2]kerneltest.Case{
		{kerneltest.Chain(f32, 7, 3), kerneltest.Chain(f32, 100, 129)},
		{kerneltest.Chain(f32, 64, 1024), kerneltest.Chain(f32, 32768, 4096)},
		{kerneltest.Softmax(f32, 5, 33), kerneltest.Softmax(f32, 20, 1000)},
		{kerneltest.MatMulCase(f32, "nn", 1, 37, 29, 23), kerneltest.MatMulCase(f32, "tt", 3, 21, 99, 65)},
		{kerneltest.MatMulCase(f32, "nt", 1, 2000, 4096, 768), kerneltest.MatMulCase(f32, "nt", 1, 7999, 2048, 3072)},
		{kerneltest.ConvCase(f32, backend.ConvY, 2, 3, 8, 9, 3, 1), kerneltest.ConvCase(f32, backend.ConvY, 1, 5, 16, 12, 5, 2)},
	} {
		if a, b := generate(t, pair[0].Kernel), generate(t, pair[1].Kernel); a.Dispatches[0].Source() != b.Dispatches[0].Source() {
			t.Errorf("%s and %s have different shaders", pair[0].Name, pair[1].Name)
		}
	}
}

func TestLargeKernelsKeepToTheGrid(t *testing.T) {
	const rows, n = 32768, 16000
	for _, c := range []kerneltest.Case{
		kerneltest.Chain(backend.F32, rows, n+1), kerneltest.Softmax(backend.F32, rows*n/100, 100), kerneltest.RowSum(backend.F32, 1, rows*n),
		kerneltest.ScatterRows(backend.F32, true, rows, 5, n), kerneltest.MatMulCase(backend.F32, "nn", 1<<20, 16, 16, 16),
	} {
		for _, d := range generate(t, c.Kernel).Dispatches {
			if grid := d.Grid(); max(grid[0], grid[1]) > MaxGrid || grid[0]*grid[1] < d.Groups {
				t.Errorf("%s has the grid %v for %d workgroups", c.Name, grid, d.Groups)
			}
		}
	}
}

func TestShadersKeepToWorkgroupMemory(t *testing.T) {
	for _, c := range slices.Concat(kerneltest.MatMulCases(), kerneltest.TiledCases(), kerneltest.LoopCases(), kerneltest.AttentionCases(backend.F32)) {
		if p, err := Generate(c.Kernel, false); err == nil {
			if d := Join(p.Dispatches...); d.Storage() > WorkgroupStorage {
				t.Errorf("%s takes %d bytes", c.Name, d.Storage())
			}
		}
	}
}

// WGSL lets the multiplication round either way.
func TestSmallDivisionsAreExact(t *testing.T) {
	for b := 1; b <= maxSmallDividend; b += 1 + b/64 {
		for multiple := maxSmallDividend / b * b; multiple > 0 && multiple > maxSmallDividend-1000*b; multiple -= b {
			for _, a := range []int{multiple - 1, multiple} {
				exact := (float64(a) + 0.5) * float64(math.Float32frombits(uint32(inverse(b))))
				if low, high := int(exact*(1-0x1p-23)), int(exact*(1+0x1p-23)); low != a/b || high != a/b {
					t.Fatalf("%d/%d may be %d or %d", a, b, low, high)
				}
			}
		}
	}
}
