package webgpu

import (
	"testing"

	"github.com/weft-ml/weft/backend"
	"github.com/weft-ml/weft/internal/test/kerneltest"
)

func TestLinear(t *testing.T) {
	d := open(t)
	for i, c := range kerneltest.LinearCases() {
		// Each takes a shader of its own, and a third of them has every type.
		if k := c.Kernel.(*backend.Linear); (k.Rows <= 8*k.Experts || k.Rows <= 32 && k.Experts == 1) && (i%3 == 0 || *more > 1) {
			k.Round = false // It does not, and so is held to the closer bound.
			mustRun(t, d, c)
		}
	}
}
