package ptx_test

import (
	"errors"
	"flag"
	"strings"
	"testing"

	"github.com/weft-ml/weft/backend"
	"github.com/weft-ml/weft/internal/test/kerneltest"
	"github.com/weft-ml/weft/internal/test/ptxsim"
	"github.com/weft-ml/weft/ptx"
)

var randomLoops = flag.Int("loops", 200, "how many random loops to try")

// Devices with so few multiprocessors that small kernels count as large.
var (
	smallHopper = ptx.Target{Capability: 90, Multiprocessors: 4, SharedBytes: 227 << 10, MaxCluster: 8, CUDA: 12010}
	smallTuring = ptx.Target{Capability: 75, Multiprocessors: 1, SharedBytes: 64 << 10}
)

func TestOps(t *testing.T) {
	t.Parallel()
	t.Run("sm_90", func(t *testing.T) { kerneltest.Run(t, ptxsim.New(smallHopper), kerneltest.OpCases(2051)) })
	t.Run("sm_75", func(t *testing.T) { kerneltest.Run(t, ptxsim.New(smallTuring), kerneltest.OpCases(255)) })
}

func TestLoops(t *testing.T) {
	t.Parallel()
	kerneltest.Run(t, ptxsim.New(smallHopper), kerneltest.LoopCases())
}

func TestLoopsOverChannels(t *testing.T) {
	t.Parallel()
	target := smallHopper
	target.Multiprocessors = 2
	checkPrograms(t, target, kerneltest.ChannelCases(3), func(p ptx.Program) bool { return strings.Contains(p.Launches[0].Source, "cp.async") })
}

func TestMannersOfLongLoops(t *testing.T) {
	t.Parallel()
	target := smallHopper
	target.Multiprocessors = 1
	for _, name := range []string{"loop-thick", "loop-late", "loop-thick-late"} {
		checkPrograms(t, target, kerneltest.LongLoopCases(), func(p ptx.Program) bool { return p.Name == name })
	}
}

func TestRandomLoops(t *testing.T) {
	t.Parallel()
	targets := []ptx.Target{smallHopper, smallTuring, {Capability: 80, Multiprocessors: 108, SharedBytes: 163 << 10}}
	for seed := range *randomLoops {
		c := kerneltest.RandomLoop(uint64(seed), 1<<(8+seed%10))
		if err := kerneltest.Compare(ptxsim.New(targets[seed%len(targets)]), c); err != nil {
			t.Errorf("%s: %v, in %v", c.Name, err, c.Kernel)
		}
	}
}

func TestScatter(t *testing.T) {
	t.Parallel()
	deterministic := smallHopper
	deterministic.Deterministic = true
	narrow := smallHopper
	narrow.Multiprocessors = 1
	for name, target := range map[string]ptx.Target{"sm_90": narrow, "sm_75": smallTuring, "deterministic": deterministic} {
		t.Run(name, func(t *testing.T) { kerneltest.Run(t, ptxsim.New(target), kerneltest.ScatterCases()) })
	}
}

func TestScan(t *testing.T) {
	kerneltest.Run(t, ptxsim.New(smallHopper), kerneltest.ScanCases())
}

func TestCombining(t *testing.T) {
	t.Parallel()
	t.Run("sm_90", func(t *testing.T) { kerneltest.Run(t, ptxsim.New(smallHopper), kerneltest.CombiningCases()) })
	t.Run("sm_75", func(t *testing.T) { kerneltest.Run(t, ptxsim.New(smallTuring), kerneltest.CombiningCases()) })
}

func TestSort(t *testing.T) {
	t.Parallel()
	kerneltest.Run(t, ptxsim.New(smallTuring), kerneltest.SortCases())
}

func TestNeighbouringSizesShareSource(t *testing.T) {
	for _, pair := range [][2]kerneltest.Case{
		{kerneltest.Chain(backend.F32, 256, 512), kerneltest.Chain(backend.F32, 200, 640)},
		{kerneltest.Softmax(backend.F32, 32768, 4096), kerneltest.Softmax(backend.F32, 20000, 4000)},
		{kerneltest.LayerNorm(backend.BF16, 16384, 768, true), kerneltest.LayerNorm(backend.BF16, 12432, 640, true)},
		{kerneltest.CrossEntropy(backend.BF16, 16384, 50257), kerneltest.CrossEntropy(backend.BF16, 777, 50001)},
		{kerneltest.BiasGrad(backend.BF16, 16384, 3072, true), kerneltest.BiasGrad(backend.BF16, 12432, 2560, true)},
		{kerneltest.SparseAffineGrad(16384, 32, 768, 512, false), kerneltest.SparseAffineGrad(10000, 30, 700, 640, false)},
		{kerneltest.Sort(backend.F32, 5, 10, true), kerneltest.Sort(backend.F32, 900, 200, true)},
	} {
		var sources [2]string
		for i, c := range pair {
			programs, err := ptx.Generate(c.Kernel, h100)
			if err != nil {
				t.Fatal(err)
			}
			sources[i] = programs[0].Launches[0].Source
		}
		if sources[0] != sources[1] {
			t.Errorf("%s and %s have different sources", pair[0].Name, pair[1].Name)
		}
	}
}

func TestUnknownOpIsDeclined(t *testing.T) {
	b := kerneltest.NewLoop(4)
	b.Store(b.Op(backend.ReduceMax+1, b.Load(backend.F32)))
	if _, err := ptx.Generate(b.Loop, smallHopper); !errors.Is(err, errors.ErrUnsupported) {
		t.Errorf("got %v, want a refusal", err)
	}
}

// Constants beyond the room for parameters become part of the source.
func TestManyConstantsAndReductions(t *testing.T) {
	t.Parallel()
	for name, sizes := range map[string][]int{"rows": {3, -300}, "columns": {-300, 12}} {
		b := kerneltest.NewLoop(sizes...)
		x, total := b.Load(backend.I64), b.Const(backend.I64, 0)
		for i := range 600 {
			v := b.Op(backend.Xor, x, b.Const(backend.I64, float64(i)))
			if i%4 == 0 {
				v = b.Op(backend.ReduceSum, v)
			}
			total = b.Op(backend.Add, total, v)
		}
		b.Store(total)
		kerneltest.Run(t, ptxsim.New(smallHopper), []kerneltest.Case{{Name: name, Kernel: b.Loop}})
	}
}
