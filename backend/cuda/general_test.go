package cuda

import (
	"slices"
	"testing"

	"github.com/weft-ml/weft/internal/test/kerneltest"
	"github.com/weft-ml/weft/ops"
)

func TestGPUGeneralKernels(t *testing.T) {
	cases := slices.Concat(kerneltest.ResizedCases(256, 17, 129, 500, 64, 3), kerneltest.LoopCases(), kerneltest.LongLoopCases())
	kerneltest.Run(t, kerneltest.General(openGPU(t)), cases)
}

func TestOnlySizesThatRecurAreRecorded(t *testing.T) {
	onBoth(t, 8<<20, func(t *testing.T, d *device) {
		dev := ops.NewDevice(d)
		step := func(rows int) { check(t, wantAll(cube(dev, rows, 1), float32(64*rows*rows))) }
		replays := func() (n int) {
			for child := range d.children {
				if _, ok := child.(*replay); ok {
					n++
				}
			}
			return n
		}
		for range 3 { // The first size is recorded, and so is the second, one run later.
			for rows := 2; rows < 12; rows++ {
				step(rows)
			}
		}
		if n := replays(); n != 2 {
			t.Errorf("%d of 10 sizes are recorded after three runs", n)
		}
		for _, runs := range []int{5, 9 * 9} { // with general kernels, and then with its own
			for range runs {
				step(11)
			}
			if n, plans := replays(), dev.Stats().PlanMisses; n != 3 || plans != 1 {
				t.Errorf("after %d more runs, %d sizes are recorded, and %d plans compiled", runs, n, plans)
			}
		}
		check(t, dev.Close())
	})
}
