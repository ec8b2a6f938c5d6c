package wgsl

import (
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
		{kerneltest.MatMulCase(f32, "nn", 1, 37, 29, 23), kerneltest.MatMulCase(f32, "tt", 3, 20, 100, 64)},
		{kerneltest.ConvCase(f32, backend.ConvY, 2, 3, 8, 9, 3, 1), kerneltest.ConvCase(f32, backend.ConvY, 1, 5, 16, 12, 5, 2)},
	} {
		if a, b := generate(t, pair[0].Kernel), generate(t, pair[1].Kernel); a.Dispatches[0].Source != b.Dispatches[0].Source {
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
			groups := int(d.Params[len(d.Params)-1])
			if max(d.Grid[0], d.Grid[1]) > MaxGrid || d.Grid[0]*d.Grid[1] < groups {
				t.Errorf("%s has the grid %v for %d workgroups", c.Name, d.Grid, groups)
			}
		}
	}
}
