package ptx_test

import (
	"strings"
	"testing"

	"github.com/weft-ml/weft/internal/test/kerneltest"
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
