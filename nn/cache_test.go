package nn_test

import (
	"testing"

	"github.com/weft-ml/weft/backend/cpu"
	"github.com/weft-ml/weft/internal/test/testenv"
	"github.com/weft-ml/weft/nn"
	"github.com/weft-ml/weft/ops"
)

func TestACacheWithAWindowServesAnyLength(t *testing.T) {
	dev := ops.NewDevice(cpu.New())
	defer dev.Close()
	rng := ops.NewRNG(dev, 1)
	q, k, v := rng.RandN(ops.F32, 2, 2, 30, 4), rng.RandN(ops.F32, 2, 1, 30, 4), rng.RandN(ops.F32, 2, 1, 30, 4)
	for _, c := range []struct{ window, capacity int }{{1, 1}, {4, 4}, {4, 9}} {
		want := q.Attention(k, v, ops.SlidingWindow(c.window-1, 0))
		cache := nn.NewKVCache(dev, ops.F32, 2, 1, c.capacity, 4, nn.CacheWindow(c.window))
		for range 2 {
			cache.SetLen(0)
			for _, n := range []int{3, 1, 1, 12, 1, 5, 7} {
				at := cache.Len()
				got := cache.Attend(q.Narrow(2, at, n), k.Narrow(2, at, n), v.Narrow(2, at, n))
				difference, err := got.Sub(want.Narrow(2, at, n)).Abs().Max().Item()
				if testenv.Must(t, err); !(difference < 1e-5) {
					t.Errorf("%+v: %d tokens after %d are off by %v", c, n, at, difference)
				}
			}
		}
	}
	small := nn.NewKVCache(dev, ops.F32, 2, 1, 3, 4, nn.CacheWindow(4))
	testenv.WantError(t, ops.Try(func() { small.Attend(q, k, v) }), "no room")
}
