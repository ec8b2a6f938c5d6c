package cuda

import (
	"slices"
	"testing"
	"time"

	"github.com/weft-ml/weft/ops"
)

// cube returns a sum of 64·(rows·value)²·value, which takes several kernels.
func cube(dev *ops.Device, rows int, value float32) *ops.Tensor {
	x := ops.FromSlice(dev, slices.Repeat([]float32{value}, 8*rows), rows, 8)
	return x.Transpose(0, 1).MatMul(x).MatMul(x.Transpose(0, 1)).Sum()
}

func TestNewSizesKeepTheirOrderWithUploads(t *testing.T) {
	onBoth(t, 8<<20, func(t *testing.T, d *device) {
		dev := ops.NewDevice(d)
		sums := map[int]*ops.Tensor{}
		for rows := 60; rows < 76; rows++ { // Their data is on both sides of maxSmallWrite.
			sums[rows] = cube(dev, rows, float32(1+rows%2))
			check(t, ops.Eval(sums[rows]))
		}
		for rows, sum := range sums {
			check(t, wantAll(sum, float32(64*rows*rows*(1+7*(rows%2)))))
		}
		check(t, dev.Close())
	})
}

// A weight's kernels have the same sizes at every length, and so are those of the first plan.
func TestAStepAtNewSizesWaitsForNoLaunch(t *testing.T) {
	f := newFake(t)
	f.size = 8 << 20
	dev := ops.NewDevice(must(open(0, configure([]Option{f.option})))(t))
	weight := ops.FromSlice(dev, slices.Repeat([]float32{1}, 64), 8, 8)
	step := func(rows int) *ops.Tensor {
		x := ops.FromSlice(dev, slices.Repeat([]float32{1}, 8*rows), rows, 8)
		return x.Transpose(0, 1).MatMul(x).MatMul(weight).Sum()
	}
	for _, rows := range []int{9, 10, 11} {
		check(t, wantAll(step(rows), float32(rows*512)))
	}
	returned := make(chan struct{})
	f.mu.Lock()
	f.fail = func(symbol string) uintptr {
		if symbol == "cuLaunchKernelEx" {
			f.mu.Unlock()
			defer f.mu.Lock()
			select {
			case <-returned:
			case <-time.After(10 * time.Second):
				t.Error("the evaluation waits for a launch")
			}
		}
		return 0
	}
	f.mu.Unlock()
	sum := step(7)
	check(t, ops.Eval(sum))
	close(returned)
	check(t, wantAll(sum, 7*512))
	check(t, dev.Close())
}

func TestALaunchThatFailsInTheBacklogGivesNoResult(t *testing.T) {
	f := newFake(t)
	f.size = 8 << 20
	dev := ops.NewDevice(must(open(0, configure([]Option{f.option})))(t))
	for rows := 2; rows < 5; rows++ {
		check(t, wantAll(cube(dev, rows, 1), float32(64*rows*rows)))
	}
	f.mu.Lock()
	last := f.calls["cuLaunchKernelEx"] + 2
	f.fail = func(symbol string) uintptr {
		if symbol == "cuLaunchKernelEx" && f.calls[symbol] == last {
			return resultUnknown
		}
		return 0
	}
	f.mu.Unlock()

	sum := cube(dev, 5, 1)
	for range 2 {
		_, err := ops.ToSlice[float32](sum)
		wantError(t, err, "earlier work could not be queued")
	}
	wantError(t, dev.Close(), "cuLaunchKernelEx")
	if f.checkReleased(); f.count("cuLaunchKernelEx") != last {
		t.Error("kernels were launched after one that failed")
	}
}
