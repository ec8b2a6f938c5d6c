package lm_test

import (
	"math"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/weft-ml/weft"
	"github.com/weft-ml/weft/internal/test/testenv"
	"github.com/weft-ml/weft/nn/lm"
	"github.com/weft-ml/weft/ops"
)

// embedder returns the function that embeds one text of a given length with a real BERT, and 500 lengths in random order.
func embedder(t testing.TB) (dev *ops.Device, embed func(length int), lengths []int) {
	dev, err := weft.Open("auto")
	testenv.Must(t, err)
	t.Cleanup(func() { dev.Close() })
	e, err := lm.LoadEncoder(dev, testenv.Model(t, "sentence-transformers/all-MiniLM-L6-v2"))
	testenv.Must(t, err)
	for _, n := range rand.New(rand.NewPCG(1, 2)).Perm(500) {
		lengths = append(lengths, 2+n)
	}
	return dev, func(length int) {
		_, err := ops.ToSlice[float32](e.Pool(e.Encode(ops.FromSlice(dev, make([]int32, length), 1, length), nil, nil), nil))
		testenv.Must(t, err)
	}, lengths
}

func TestNewLengthsCompileNothing(t *testing.T) {
	dev, embed, lengths := embedder(t)
	before := dev.Stats().PlanMisses
	for _, n := range append(lengths[:5:5], 2, 3, 4, 12, 16, 32, 33, 384) { // Some equal the model's own sizes.
		embed(n)
	}
	if plans := dev.Stats().PlanMisses - before; plans > 2 {
		t.Errorf("that took %d plans", plans)
	}
}

// BenchmarkNewLengths reports the plans for 500 lengths, and how the time of the first call at a length compares
// with that of the next, from the sixth length on. Each time is the least of all iterations, which have a device each.
func BenchmarkNewLengths(b *testing.B) {
	times, plans := slices.Repeat([][2]float64{{math.Inf(1), math.Inf(1)}}, 500), 0
	for b.Loop() {
		dev, embed, lengths := embedder(b)
		before := dev.Stats().PlanMisses
		for i, n := range lengths {
			for call := range 2 {
				start := time.Now()
				embed(n)
				times[i][call] = min(times[i][call], time.Since(start).Seconds())
			}
		}
		plans = dev.Stats().PlanMisses - before
	}
	var ratios []float64
	for _, t := range times[5:] {
		ratios = append(ratios, t[0]/t[1])
	}
	slices.Sort(ratios)
	b.ReportMetric(float64(plans), "plans")
	b.ReportMetric(ratios[len(ratios)/2], "median-ratio")
	b.ReportMetric(ratios[len(ratios)-1], "worst-ratio")
}
