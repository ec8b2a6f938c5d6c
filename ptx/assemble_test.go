package ptx_test

import (
	"errors"
	"flag"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/weft-ml/weft/backend"
	"github.com/weft-ml/weft/internal/test/kerneltest"
	"github.com/weft-ml/weft/ptx"
)

var assembleAll = flag.Bool("assemble-all", false, "assemble every source, optimised, and not only enough to have each instruction")

var architectures = map[string]ptx.Target{
	"sm_75":  {Capability: 75, Multiprocessors: 40, SharedBytes: 64 << 10},
	"sm_80":  {Capability: 80, Multiprocessors: 108, SharedBytes: 163 << 10, TF32: true},
	"sm_89":  {Capability: 89, Multiprocessors: 2, SharedBytes: 99 << 10, Deterministic: true},
	"sm_90a": {Capability: 90, Multiprocessors: 4, SharedBytes: 227 << 10, MaxCluster: 8, CUDA: 12010},
	"sm_120": {Capability: 120, Multiprocessors: 1, SharedBytes: 99 << 10, MaxCluster: 8, CUDA: 12080},
}

// casesToAssemble returns the cases of all kernels, with only one in every few of the many products.
func casesToAssemble(every int) []kerneltest.Case {
	cases := slices.Concat(kerneltest.OpCases(1001), kerneltest.LoopCases(), kerneltest.ScatterCases(), kerneltest.ScanCases(),
		kerneltest.CombiningCases(), kerneltest.SortCases(), kerneltest.ColumnSumsCases())
	products := slices.Concat(kerneltest.MatMulCases(), kerneltest.ConvCases(), kerneltest.FusedCases(), linearCases(),
		kerneltest.AttentionCases(backend.BF16), kerneltest.AttentionCases(backend.F32), kerneltest.AttentionCases(backend.F16)[:every])
	for some := range slices.Chunk(products, every) {
		cases = append(cases, some[0])
	}
	for seed := range 30 {
		cases = append(cases, kerneltest.RandomLoop(uint64(seed), 1<<20))
	}
	return append(cases, kerneltest.PagedAttentionCases(backend.BF16)[2], kerneltest.Softmax(backend.BF16, 65537, 65536), kerneltest.Chain(backend.F32, 1<<22, 777),
		kerneltest.BiasGrad(backend.F32, 1<<24, 256, true), kerneltest.Transpose(backend.U8, 1, 1<<16, 1<<16),
		kerneltest.Scan(backend.F32, 2, 1<<31, false), kerneltest.ScatterRows(backend.F32, true, 1<<22, 1<<22, 1024))
}

// TestAssemble has NVIDIA's assembler check each form of instruction that is generated for each
// architecture.
func TestAssemble(t *testing.T) {
	ptxas, err := exec.LookPath("ptxas")
	if err != nil {
		t.Skip("no ptxas on PATH")
	}
	cases, optimise := casesToAssemble(7), "-O0"
	if *assembleAll {
		cases, optimise = casesToAssemble(1), "-O3"
	}
	for arch, target := range architectures {
		t.Run(arch, func(t *testing.T) {
			t.Parallel()
			file, all := filepath.Join(t.TempDir(), "kernel.ptx"), launches(t, cases, target)
			if !*assembleAll {
				all = cover(all)
			}
			for _, l := range all {
				if err := os.WriteFile(file, []byte(l.Source), 0o600); err != nil {
					t.Fatal(err)
				}
				cmd := exec.CommandContext(t.Context(), ptxas, "-arch="+arch, optimise, "--warning-as-error", "-o", file+".cubin", file)
				if out, err := cmd.CombinedOutput(); err != nil {
					t.Errorf("%s: %v\n%.1000s", l.Entry, err, out)
				}
			}
		})
	}
}

// The manual promises that the driver of CUDA 12.0 will do, which loads PTX up to 8.0. TestAssemble
// checks that the instructions are those of the version that a source names.
func TestEverySourceLoadsOnTheOldestDriver(t *testing.T) {
	t.Parallel()
	cases := slices.Concat(casesToAssemble(7), kerneltest.TiledCases(), kerneltest.TiledConvCases())
	for arch, target := range architectures {
		target.CUDA = 12000
		for _, l := range launches(t, cases, target) {
			var major, minor int
			if _, err := fmt.Sscanf(l.Source, ".version %d.%d", &major, &minor); err != nil || 10*major+minor > 80 {
				t.Errorf("%s: %s has PTX %d.%d (%v)", arch, l.Entry, major, minor, err)
			}
		}
	}
}

// On sm_90 a kernel starts while its inputs are still being written, and ptxas moves ld.global.nc above the wait for them.
func TestEarlyKernelsTakeNothingForReadOnly(t *testing.T) {
	t.Parallel()
	cases := slices.Concat(kerneltest.PagedAttentionCases(backend.BF16)[:1], linearCases()[:4])
	for _, l := range launches(t, cases, architectures["sm_90a"]) {
		if !strings.Contains(l.Source, "griddepcontrol.wait") || strings.Contains(l.Source, "global.nc") {
			t.Errorf("%s may read its inputs too soon", l.Entry)
		}
	}
}

// launches returns one for each source of the cases' programs, the shortest first.
func launches(t *testing.T, cases []kerneltest.Case, target ptx.Target) []ptx.Launch {
	t.Helper()
	var all []ptx.Launch
	seen := map[string]bool{}
	for _, c := range cases {
		programs, err := ptx.Generate(c.Kernel, target)
		if err != nil && !errors.Is(err, errors.ErrUnsupported) {
			t.Errorf("%s: %v", c.Name, err)
		}
		for _, p := range programs {
			for _, l := range p.Launches {
				l.Entry += " of " + p.Name + " for " + c.Name
				if !seen[l.Source] {
					all, seen[l.Source] = append(all, l), true
				}
			}
		}
	}
	slices.SortStableFunc(all, func(a, b ptx.Launch) int { return len(a.Source) - len(b.Source) })
	return all
}

// cover returns a few launches that have, between them, every opcode under every header.
func cover(all []ptx.Launch) []ptx.Launch {
	unseen := make([]map[string]bool, len(all))
	for i, l := range all {
		header, code, _ := strings.Cut(l.Source, ".address_size")
		unseen[i] = map[string]bool{}
		for line := range strings.Lines(code) {
			if line = strings.TrimSpace(line); strings.HasPrefix(line, "@") {
				_, line, _ = strings.Cut(line, " ")
			}
			if opcode, _, ok := strings.Cut(line, " "); ok {
				unseen[i][header+opcode] = true
			}
		}
	}
	var chosen []ptx.Launch
	for {
		best := 0
		for i := range all {
			if len(unseen[i]) > len(unseen[best]) {
				best = i
			}
		}
		if len(unseen[best]) == 0 {
			return chosen
		}
		chosen = append(chosen, all[best])
		for opcode := range maps.Clone(unseen[best]) {
			for _, others := range unseen {
				delete(others, opcode)
			}
		}
	}
}
