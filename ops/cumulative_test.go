package ops_test

import (
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/weft-ml/weft/ops"
)

func TestLongScansAgreeWithALoop(t *testing.T) {
	h, r := newHabit(t), rand.New(rand.NewPCG(1, 2))
	const n = 70_001
	xs := make([]float32, n)
	products, sums, best := make([]float64, n), make([]float64, n), make([]float64, n)
	product, sum, at := 1.0, 0.0, 0
	for i := range xs {
		xs[i] = 1 + float32(r.IntN(2001)-1000)/(1<<20)
		if product, sum = product*float64(xs[i]), sum+math.Exp(float64(xs[i])); xs[i] >= xs[at] {
			at = i
		}
		products[i], sums[i], best[i] = product, math.Log(sum), float64(at)
	}
	x := h.vector(xs...)
	_, positions := x.CumMax(0)
	h.near(positions, 0, best...)
	h.near(x.CumProd(0), 1e-4, products...)
	h.near(x.LogCumSumExp(0), 1e-5, sums...)
}

func TestCumProdStaysZeroAfterAZero(t *testing.T) {
	h := newHabit(t)
	x := h.vector(append([]float32{2, 0}, slices.Repeat([]float32{1e10}, 100)...)...)
	h.equal(x.CumProd(0), append([]float32{2}, make([]float32, 101)...)...)
	h.equal(gradOfSum(x.CumProd(0), x), append([]float32{1, float32(math.Inf(1))}, make([]float32, 100)...)...)
}

func TestLogCumSumExpAtALargeOffset(t *testing.T) {
	h := newHabit(t)
	x := h.vector(1e7, 1e7, 1e7)
	h.near(gradOfSum(x.LogCumSumExp(0), x), 1e-6, 1+1./2+1./3, 1./2+1./3, 1./3)
}

func TestQuantileChecksItsShare(t *testing.T) {
	h := newHabit(t)
	x := h.vector(4, 1, 3, 2)
	h.equal(x.Quantile(h.vector(0, 0.5, 1), ops.QuantileLinear), 1, 2.5, 4)
	if _, err := x.Quantile(h.vector(1.5), ops.QuantileLinear).Item(); err == nil {
		t.Error("a q of 1.5 in a tensor was accepted")
	}
	if ops.Try(func() { x.Quantile(-0.1, ops.QuantileLinear) }) == nil {
		t.Error("a q of -0.1 was accepted")
	}
}
