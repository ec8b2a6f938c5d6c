package ptx_test

import (
	"slices"
	"strings"
	"testing"

	"github.com/weft-ml/weft/backend"
	"github.com/weft-ml/weft/internal/test/kerneltest"
	"github.com/weft-ml/weft/internal/test/testenv"
	"github.com/weft-ml/weft/ptx"
)

func TestStencils(t *testing.T) {
	t.Parallel()
	isStencil := func(p ptx.Program) bool { return strings.HasPrefix(p.Name, "stencil") }
	checkPrograms(t, smallHopper, kerneltest.StencilCases(), isStencil)
	checkPrograms(t, smallTuring, kerneltest.StencilCases()[:3], isStencil)
}

func TestResidentWeights(t *testing.T) {
	t.Parallel()
	target := smallHopper
	target.Multiprocessors = 1
	isResident := func(p ptx.Program) bool { return strings.Contains(p.Name, "resident") }
	checkPrograms(t, target, kerneltest.NarrowCases(), isResident)
	checkPrograms(t, smallTuring, kerneltest.NarrowCases()[1:2], isResident)
}

// The last batch of an epoch is smaller, and should not wait for a compiler.
func TestAnotherBatchReusesAConvolutionsCode(t *testing.T) {
	t.Parallel()
	for name, s := range map[string][5]int{"depthwise": {384, 384, 384, 14, 3}, "narrow": {24, 144, 1, 56, 1}, "wide": {96, 192, 1, 32, 3}} {
		for _, result := range []backend.ConvResult{backend.ConvY, backend.ConvX} {
			g := ptx.NewGenerator(h100)
			first, err := g.Generate(kerneltest.Grouped(backend.BF16, result, 128, s[0], s[1], s[2], s[3], s[4], 1))
			testenv.Must(t, err)
			later, err := g.General(kerneltest.Grouped(backend.BF16, result, 81, s[0], s[1], s[2], s[3], s[4], 1))
			testenv.Must(t, err)
			if !slices.EqualFunc(first[0].Launches, later.Launches, func(a, b ptx.Launch) bool { return a.Source == b.Source }) {
				t.Errorf("%s, result %d: %s after %s", name, result, later.Name, first[0].Name)
			}
		}
	}
}
