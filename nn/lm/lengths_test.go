package lm_test

import (
	"math"
	"math/rand/v2"
	"slices"
	"sort"
	"testing"
	"time"

	"github.com/weft-ml/weft/internal/test/testenv"
	"github.com/weft-ml/weft/nn"
	"github.com/weft-ml/weft/nn/lm"
	"github.com/weft-ml/weft/ops"
)

var (
	miniLM   = lm.Config{Architecture: "bert", Vocab: 30522, Context: 512, Width: 384, Hidden: 1536, Layers: 6, Heads: 12}
	bertBase = lm.Config{Architecture: "bert", Vocab: 30522, Context: 512, Width: 768, Hidden: 3072, Layers: 12, Heads: 12}
)

// embedder returns the function that embeds one text of a given length with a random BERT, and 500 lengths in random order.
func embedder(t testing.TB, c lm.Config) (dev *ops.Device, embed func(length int), lengths []int) {
	dev = open(t)
	e, err := lm.NewEncoder(ops.NewRNG(dev, 1), c)
	testenv.Must(t, err)
	e = nn.Eval(e)
	for _, n := range rand.New(rand.NewPCG(1, 2)).Perm(500) {
		lengths = append(lengths, 2+n)
	}
	return dev, func(length int) {
		_, err := ops.ToSlice[float32](e.Pool(e.Encode(ops.FromSlice(dev, make([]int32, length), 1, length), nil, nil), nil))
		testenv.Must(t, err)
	}, lengths
}

func TestNewLengthsCompileNothing(t *testing.T) {
	dev, embed, lengths := embedder(t, miniLM)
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
	b.Run("MiniLM", func(b *testing.B) { benchmarkNewLengths(b, miniLM) })
	b.Run("base", func(b *testing.B) { benchmarkNewLengths(b, bertBase) })
}

func benchmarkNewLengths(b *testing.B, c lm.Config) {
	times, plans := slices.Repeat([][2]float64{{math.Inf(1), math.Inf(1)}}, 500), 0
	for b.Loop() {
		dev, embed, lengths := embedder(b, c)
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
	b.ReportMetric(float64(len(ratios)-sort.SearchFloat64s(ratios, 2)), "over-twice")
}
