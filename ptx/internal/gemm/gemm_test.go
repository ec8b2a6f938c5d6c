package gemm_test

import (
	"flag"
	"slices"
	"strings"
	"testing"

	"github.com/weft-ml/weft/backend"
	"github.com/weft-ml/weft/internal/test/kerneltest"
	"github.com/weft-ml/weft/internal/test/ptxsim"
	"github.com/weft-ml/weft/ptx/internal/asm"
	"github.com/weft-ml/weft/ptx/internal/gemm"
)

// The targets have few multiprocessors, so that small cases take the paths of large ones.
var (
	turing = asm.Target{Capability: 75, Multiprocessors: 1, SharedBytes: 64 << 10}
	ampere = asm.Target{Capability: 80, Multiprocessors: 8, SharedBytes: 163 << 10}
	hopper = asm.Target{Capability: 90, Multiprocessors: 4, SharedBytes: 227 << 10, MaxCluster: 8, CUDA: 12010}
)

var everything = flag.Bool("everything", false, "interpret every candidate of every case, and not a sample")

func compare(t *testing.T, target asm.Target, c kerneltest.Case, programs []asm.Program, err error) {
	t.Helper()
	if err != nil {
		t.Fatalf("%s: %v", c.Name, err)
	}
	f, err := kerneltest.NewFixture(c)
	if err != nil {
		t.Fatalf("%s: %v", c.Name, err)
	}
	for _, p := range programs {
		if err := f.Compare(ptxsim.WithProgram(target, p)); err != nil {
			t.Errorf("%s by %s on sm_%d: %v", c.Name, p.Name, target.Capability, err)
		}
	}
}

func TestCandidates(t *testing.T) {
	t.Parallel()
	for i, c := range slices.Concat(kerneltest.MatMulCases(), kerneltest.FusedCases(), kerneltest.ConvCases()) {
		if !*everything && i%5%2 == 1 {
			continue
		}
		target := []asm.Target{turing, ampere, hopper}[i%3]
		programs, err := gemm.Generate(c.Kernel, target)
		if !*everything && err == nil {
			programs = programs[i/3%len(programs):][:1]
		}
		compare(t, target, c, programs, err)
	}
}

func TestTF32(t *testing.T) {
	t.Parallel()
	target := ampere
	target.TF32 = true
	c := kerneltest.MatMulCase(backend.F32, "nn", 1, 40, 72, 136)
	c.Data = map[int]kerneltest.Source{0: kerneltest.Values(1, -2, 3, 0.5, 7, -1, 4), 1: kerneltest.Values(3, -1, 0.25, 5, 2)}
	c.Exact = true // as these need no more than ten bits
	programs, err := gemm.EveryTile(c.Kernel, target, 0)
	compare(t, target, c, programs, err)
}

func TestThinTile(t *testing.T) {
	t.Parallel()
	for i, c := range []kerneltest.Case{
		kerneltest.ConvCase(backend.F32, backend.ConvX, 2, 3, 12, 27, 5, 2),
		kerneltest.ConvCase(backend.F32, backend.ConvY, 3, 20, 1, 11, 3, 1),
		{Name: "fused", Kernel: kerneltest.Fuse(kerneltest.Conv(backend.F32, backend.ConvY, 3, 8, 4, 10, 3, 1), false, kerneltest.BiasResidual)},
	} {
		target := []asm.Target{hopper, turing, hopper}[i]
		programs, err := gemm.Generate(c.Kernel, target)
		if compare(t, target, c, programs[:1], err); !strings.Contains(programs[0].Name, "128x4x") {
			t.Errorf("%s runs as %s", c.Name, programs[0].Name)
		}
	}
}

// Sizes that are not tuned get the first program.
func TestFastF64ComesFirst(t *testing.T) {
	for _, fast := range []bool{false, true} {
		target := hopper
		target.FastF64 = fast
		programs, err := gemm.Generate(kerneltest.Conv(backend.F32, backend.ConvY, 64, 128, 128, 28, 3, 1), target)
		if err != nil || strings.Contains(programs[0].Name, "f64") != fast {
			t.Errorf("with FastF64 %v, the first program is %s, %v", fast, programs[0].Name, err)
		}
	}
}

func TestEveryTile(t *testing.T) {
	t.Parallel()
	for _, dtype := range []backend.DType{backend.F32, backend.BF16} {
		for i, c := range []kerneltest.Case{
			kerneltest.MatMulCase(dtype, "nt", 1, 40, 72, 136),
			kerneltest.MatMulCase(dtype, "tn", 1, 136, 24, 72),
			kerneltest.MatMulCase(dtype, "nn", 2, 19, 21, 70),
			{Name: "conv", Kernel: kerneltest.Fuse(kerneltest.Conv(dtype, backend.ConvY, 2, 8, 16, 5, 3, 1), false, kerneltest.BiasResidual)},
		} {
			programs, err := gemm.EveryTile(c.Kernel, hopper, i)
			if !*everything {
				programs = keep(programs, func(j int, _ asm.Program) bool { return (j/2+i)%2 == 0 })
			}
			compare(t, hopper, c, programs, err)
		}
	}
}

func TestSlimTilesAndClusters(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		kerneltest.Case
		multiprocessors int
		want            string
	}{
		{kerneltest.MatMulCase(backend.F32, "nn", 1, 45, 40, 132), 4, "48x32x32-stages5-slices4-cluster2"},
		{kerneltest.MatMulCase(backend.F32, "nt", 2, 9, 21, 132), 8, "cluster4"},
		{kerneltest.Case{Name: "tail", Kernel: kerneltest.Fuse(kerneltest.MatMul(backend.F32, "nt", 1, 13, 32, 140), false, kerneltest.BiasResidual)}, 4, "16x32x32-stages5-slices4-cluster4"},
	} {
		target := hopper
		target.Multiprocessors = c.multiprocessors
		programs, err := gemm.ForFewRows(c.Kernel, target)
		if !slices.ContainsFunc(programs, func(p asm.Program) bool { return strings.Contains(p.Name, c.want) }) {
			t.Errorf("%s has no program with %s", c.Name, c.want)
		}
		compare(t, target, c.Case, programs, err)
	}
}

func TestLongTailOfParts(t *testing.T) {
	t.Parallel()
	long := func(b kerneltest.Builder, t backend.DType, v int) {
		for range 12 {
			v = b.Op(backend.Add, v, b.Load(t))
		}
		b.Store(v)
	}
	c := kerneltest.Case{Name: "long", Kernel: kerneltest.Fuse(kerneltest.MatMul(backend.F32, "nn", 1, 19, 21, 300), false, long)}
	programs, err := gemm.EveryTile(c.Kernel, hopper, 1)
	programs = keep(programs, func(_ int, p asm.Program) bool {
		return p.Launches[len(p.Launches)-1].Entry == "add_parts"
	})
	if len(programs) == 0 {
		t.Error("no program adds parts")
	}
	compare(t, hopper, c, programs[:min(len(programs), 1)], err)
}

func TestTuringsTensorCores(t *testing.T) {
	t.Parallel()
	for i, c := range []kerneltest.Case{
		kerneltest.MatMulCase(backend.F16, "nt", 1, 40, 72, 136),
		kerneltest.MatMulCase(backend.F16, "tn", 1, 136, 24, 72),
		kerneltest.MatMulCase(backend.F16, "nn", 2, 19, 21, 70),
		{Name: "conv", Kernel: kerneltest.Fuse(kerneltest.Conv(backend.F16, backend.ConvY, 2, 8, 16, 5, 3, 1), false, kerneltest.BiasResidual)},
	} {
		programs, err := gemm.EveryTile(c.Kernel, turing, i)
		programs = keep(programs, func(_ int, p asm.Program) bool { return strings.Contains(p.Name, "mma") })
		if len(programs) != 3 {
			t.Errorf("%s has %d programs on the tensor cores, want one for each of 3 tiles", c.Name, len(programs))
		}
		compare(t, turing, c, programs, err)
	}
}

func keep(programs []asm.Program, wanted func(int, asm.Program) bool) (kept []asm.Program) {
	for i, p := range programs {
		if wanted(i, p) {
			kept = append(kept, p)
		}
	}
	return kept
}

// Sizes are parameters, so that a new batch size or length seldom costs a compilation.
func TestNeighbouringSizesShareTheirSource(t *testing.T) {
	target := asm.Target{Capability: 90, Multiprocessors: 132, SharedBytes: 227 << 10, MaxCluster: 8, CUDA: 12010}
	sources := map[string]bool{}
	for rows := 100; rows < 4000; rows += 37 {
		programs, err := gemm.Generate(kerneltest.MatMul(backend.F32, "nt", 1, rows, 640, 512), target)
		if err != nil {
			t.Fatal(err)
		}
		for _, l := range programs[0].Launches {
			sources[l.Source] = true
		}
	}
	if len(sources) > 16 {
		t.Errorf("a hundred batch sizes need %d sources", len(sources))
	}
}
