package ops_test

import (
	"errors"
	"math"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/weft-ml/weft/internal/kernel/scalar"
	"github.com/weft-ml/weft/ops"
)

func TestRandIsPhiloxOfSeedStreamAndPosition(t *testing.T) {
	h := newHabit(t)
	state := ops.RNGState{Seed: 1<<63 + 5, Stream: 1<<32 + 9}
	rng := ops.NewRNG(h.dev, 0)
	rng.SetState(state)
	var want []float32
	for i := range uint64(6) {
		want = append(want, float32(scalar.Philox(state.Seed, i/4, state.Stream)[i%4]>>8)*0x1p-24)
	}
	h.equal(rng.Rand(ops.F32, 2, 3), want...)
	if state.Stream++; rng.State() != state {
		t.Errorf("the state is %v, want %v", rng.State(), state)
	}
}

func TestDistributions(t *testing.T) {
	h := newHabit(t)
	const n = 20_000
	rng := ops.NewRNG(h.dev, 3)
	// shares checks how often each of events, [n, kinds], happens, to within five standard errors.
	shares := func(events *ops.Tensor, want ...float64) {
		t.Helper()
		for i, got := range h.floats(events.Cast(ops.F32).Mean(0)) {
			if p := want[i]; !(math.Abs(got-p) <= 5*math.Sqrt(p*(1-p)/n)) {
				t.Errorf("event %d has share %v, want %v", i, got, p)
			}
		}
	}
	for _, dtype := range []ops.DType{ops.F32, ops.F64, ops.F16, ops.BF16} {
		shares(rng.Rand(dtype, n, 1).Lt(h.vector(0, 0.125, 0.75, 1).Cast(dtype)), 0, 0.125, 0.75, 1)
		shares(rng.RandN(dtype, n, 1).Lt(h.vector(-7, -2, 0, 1, 7).Cast(dtype)), 0, 0.02275, 0.5, 0.84134, 1)
	}
	shares(rng.RandInt(-1, 2, n).Add(1).OneHot(4), 1./3, 1./3, 1./3, 0)
	shares(rng.RandInt(0, 1<<40, n, 1).Lt(1<<38), 0.25)
	shares(rng.Bernoulli(h.vector(0, 0.3, 1), n, 3), 0, 0.3, 1)
	shares(rng.Categorical(h.vector(0.1, 0, 0.2, 0.7).Log().Expand(n, 4)).OneHot(4), 0.1, 0, 0.2, 0.7)
	shares(rng.Categorical(ops.Full(h.dev, ops.F32, 1e9, n, 2)).OneHot(2), 0.5, 0.5)
	shares(ops.Ones(h.dev, ops.F32, n, 1).Dropout(rng, 0.75).Eq(h.vector(0, 4)), 0.75, 0.25)

	order := rng.RandPerm(n)
	shares(order.Narrow(0, 1, n-1).Lt(order.Narrow(0, 0, n-1)).Unsqueeze(1), 0.5)
	sorted, _ := order.Sort(0, ops.Ascending)
	h.near(sorted.Eq(ops.Arange(h.dev, ops.I64, 0, n, 1)).All(), 0, 1)
}

func TestGoroutinesTakeStreamsOfTheirOwn(t *testing.T) {
	h := newHabit(t)
	rng, draws := ops.NewRNG(h.dev, 1), make([]*ops.Tensor, 32)
	var group sync.WaitGroup
	for i := range draws {
		group.Go(func() { draws[i] = rng.Rand(ops.F64) })
	}
	group.Wait()
	values := h.floats(ops.Stack(0, draws...))
	if slices.Sort(values); len(slices.Compact(values)) != len(draws) {
		t.Error("two goroutines drew the same number")
	}
}

func TestInfiniteLogitsShareTheProbability(t *testing.T) {
	h, inf := newHabit(t), float32(math.Inf(1))
	drawn := ops.NewRNG(h.dev, 1).Categorical(h.vector(inf, 50, inf, -inf).Expand(4000, 4))
	h.near(drawn.OneHot(4).Cast(ops.F32).Mean(0), 0.03, 0.5, 0, 0.5, 0)
}

func TestAFlawedDistributionWritesNoVar(t *testing.T) {
	h := newHabit(t)
	rng := ops.NewRNG(h.dev, 1)
	v := ops.NewVar(h.vector(7))
	drawn := rng.Categorical(h.matrix(3, 1, float32(math.NaN()), 2))
	if err := v.Assign(drawn.Cast(ops.F32)); !errors.Is(err, ops.ErrDistribution) || !strings.Contains(err.Error(), "Categorical") {
		t.Errorf("the error is %v", err)
	}
	h.near(v.Tensor(), 0, 7)
}
