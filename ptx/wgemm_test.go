package ptx_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/weft-ml/weft/internal/test/kerneltest"
	"github.com/weft-ml/weft/ptx"
)

func TestWarpgroupMatMuls(t *testing.T) {
	var names strings.Builder
	for _, multiprocessors := range []int{2, 132} { // wide tiles, and narrow or split ones
		target := ptx.Target{Capability: 90, Multiprocessors: multiprocessors, SharedBytes: 227 << 10, MaxCluster: 8, CUDA: 12010}
		t.Run(fmt.Sprint(multiprocessors), func(t *testing.T) {
			cases := slices.DeleteFunc(kerneltest.TiledCases(), func(c kerneltest.Case) bool {
				return multiprocessors > 2 && c.Kernel.Operands()[0].Strides[1] == 523 // too small to be worth aligning
			})
			checkPrograms(t, target, cases, func(p ptx.Program) bool {
				fmt.Fprintln(&names, p.Name)
				return strings.HasPrefix(p.Name, "wgmma")
			})
		})
	}
	for _, want := range []string{"×256 paired\n", "×224\n", "×192", "×160", "×128", "×96", "×64\n", "×64 split", "paired split"} {
		if !strings.Contains(names.String(), want) {
			t.Errorf("no case reaches a program with %q in its name", want)
		}
	}
}

func TestColumnSums(t *testing.T) {
	t.Parallel()
	for _, multiprocessors := range []int{1, 2} {
		target := smallHopper
		target.Multiprocessors = multiprocessors
		for _, c := range kerneltest.ColumnSumsCases() {
			if _, err := ptx.Generate(c.Kernel, target); err != nil {
				t.Errorf("%s: %v", c.Name, err)
			}
		}
		checkPrograms(t, target, kerneltest.ColumnSumsCases(), func(ptx.Program) bool { return true })
	}
}

func TestWarpgroupConvolutions(t *testing.T) {
	for _, multiprocessors := range []int{1, 132} { // large patches, and small ones or split sums
		target := ptx.Target{Capability: 90, Multiprocessors: multiprocessors, SharedBytes: 227 << 10, MaxCluster: 8, CUDA: 12010}
		t.Run(fmt.Sprint(multiprocessors), func(t *testing.T) {
			checkPrograms(t, target, kerneltest.TiledConvCases(), func(p ptx.Program) bool {
				return slices.ContainsFunc(p.Launches, func(l ptx.Launch) bool { return strings.HasSuffix(l.Entry, "_wgmma") })
			})
		})
	}
}

func TestWarpgroupMatMulsWithoutClusters(t *testing.T) {
	target := ptx.Target{Capability: 90, Multiprocessors: 2, SharedBytes: 227 << 10}
	checkPrograms(t, target, kerneltest.TiledCases()[:4], func(p ptx.Program) bool { return strings.HasPrefix(p.Name, "wgmma") })
}
