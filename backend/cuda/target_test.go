package cuda

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/weft-ml/weft/backend"
	"github.com/weft-ml/weft/internal/test/kerneltest"
	"github.com/weft-ml/weft/ptx"
)

func firstSource(t *testing.T, d *device, c kerneltest.Case) string {
	return must(ptx.Generate(c.Kernel, d.target))(t)[0].Launches[0].Source
}

// The fake refuses a cluster that is larger than it says.
func TestClustersAreAsLargeAsTheCardAllows(t *testing.T) {
	longRow := kerneltest.Softmax(backend.F32, 1, 1<<15)
	for allowed, want := range map[int]int{0: 0, 1: 0, 2: 2, 7: 4, 8: 8} {
		f := newFake(t)
		f.capability, f.cluster = 90, allowed
		d := f.open()
		d.target.Multiprocessors = 16
		d.generator = ptx.NewGenerator(d.target)
		got := 0
		if _, size, ok := strings.Cut(firstSource(t, d, longRow), ".reqnctapercluster "); ok {
			must(fmt.Sscan(size, &got))(t)
		}
		if got != want {
			t.Errorf("a card that allows clusters of %d gets %d, want %d", allowed, got, want)
		}
		check(t, kerneltest.Compare(d, longRow))
	}
}

// The fake refuses PTX that is newer than its version.
func TestVectorAtomicsNeedCUDA121(t *testing.T) {
	c := kerneltest.ScatterRows(backend.F32, true, 8, 64, 16)
	for version, want := range map[int]bool{12000: false, 12010: true} {
		f := newFake(t)
		f.capability, f.version = 90, version
		d := f.open()
		if got := strings.Contains(firstSource(t, d, c), "red.global.add.v4"); got != want {
			t.Errorf("CUDA %d: vector atomics: %t", version, got)
		}
		check(t, kerneltest.Compare(d, c))
	}
}

func TestGPUAsTuring(t *testing.T) {
	for name, cases := range map[string][]kerneltest.Case{
		"attention": kerneltest.AttentionCases(backend.F16), "matmul": kerneltest.MatMulCases(), "conv": kerneltest.ConvCases(), "linear": linearCases(),
	} {
		cases = slices.DeleteFunc(cases, func(c kerneltest.Case) bool { return c.Kernel.Operands()[0].DType != backend.F16 })
		if len(cases) == 0 {
			t.Errorf("%s has no case in f16", name)
		}
		t.Run(name, func(t *testing.T) { checkAs(t, openGPU(t), 75, 40, cases) })
	}
}

func TestGPUAllowsClusters(t *testing.T) {
	d := openGPU(t)
	t.Logf("%+v", d.target)
	const whole = 100 // multiprocessors, more than any MIG slice has
	if d.target.Capability == 90 && d.target.Multiprocessors > whole && d.target.MaxCluster != 8 {
		t.Errorf("clusters of up to %d blocks, want 8", d.target.MaxCluster)
	}
}
