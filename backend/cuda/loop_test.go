package cuda

import (
	"slices"
	"testing"

	"github.com/weft-ml/weft/backend"
	"github.com/weft-ml/weft/internal/test/kerneltest"
)

func TestLoopOps(t *testing.T) { kerneltest.Run(t, openGPU(t), kerneltest.OpCases(20011)) }

func TestLoops(t *testing.T) { kerneltest.Run(t, openGPU(t), kerneltest.LoopCases()) }

func TestGPUMannersOfLongLoops(t *testing.T) {
	d := openGPU(t)
	checkAs(t, d, d.target.Capability, 1, slices.Concat(kerneltest.LongLoopCases(), kerneltest.LoopCases()))
}

func TestRandomLoops(t *testing.T) {
	var cases []kerneltest.Case
	for seed := range 100 {
		cases = append(cases, kerneltest.RandomLoop(uint64(seed), 1<<(10+seed%10)))
	}
	kerneltest.Run(t, openGPU(t), cases)
}

func TestScatterScanSort(t *testing.T) {
	large := []kerneltest.Case{
		kerneltest.SparseAffineGrad(2100, 32, 768, 256, true), kerneltest.Scan(backend.I64, 1, 1<<21+1, false),
		kerneltest.Sort(backend.F32, 3, 50257, true),
	}
	kerneltest.Run(t, openGPU(t), slices.Concat(kerneltest.ScatterCases(), kerneltest.ScanCases(), kerneltest.CombiningCases(), kerneltest.SortCases(), large))
	kerneltest.Run(t, openGPU(t, Deterministic()), kerneltest.ScatterCases())
}
