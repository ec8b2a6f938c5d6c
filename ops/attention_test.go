package ops_test

import (
	"errors"
	"math"
	"testing"

	"github.com/weft-ml/weft/autograd"
	"github.com/weft-ml/weft/backend/cpu"
	"github.com/weft-ml/weft/ops"
)

// droppedWeights returns the weights, after dropout, of queries that see all keys alike.
func droppedWeights(dev *ops.Device, rng *ops.RNG, p float64, queries, keys int) *ops.Tensor {
	q, k := ops.Zeros(dev, ops.F32, 2, 3, queries, 4), ops.Zeros(dev, ops.F32, keys, 4)
	return q.Attention(k, ops.Eye(dev, ops.F32, keys, keys), ops.AttentionDropout(rng, p)).Mul(keys)
}

func TestAttentionDropoutHasOneMaskInKernelsAndDecomposition(t *testing.T) {
	native, plain := newHabit(t), newChoosy(t, isHeavy)
	weights := func(h habit) *ops.Tensor { return droppedWeights(h.dev, ops.NewRNG(h.dev, 1<<40+5), 0.3, 37, 41) }
	plain.near(weights(plain), 1e-5, native.floats(weights(native))...)
}

func TestAttentionDropoutIsFair(t *testing.T) {
	const p, side = 0.1, 128
	h := newHabit(t)
	rng := ops.NewRNG(h.dev, 1)
	weights := droppedWeights(h.dev, rng, p, side, side)
	h.near(weights.Max(), 1e-5, 1/(1-p))

	// Each of these has a mean of 0 and a standard deviation of 1, unless masks are biased or repeat.
	standard := func(w *ops.Tensor) *ops.Tensor { return w.Eq(0).Cast(ops.F32).Sub(p).Div(math.Sqrt(p * (1 - p))) }
	z := standard(weights)
	samples := []*ops.Tensor{z, z.Mul(standard(droppedWeights(h.dev, rng, p, side, side)))}
	for axis, distances := range [][]int{{1}, {1}, {1, 8, 16}, {1, 2, 8, 16}} {
		for _, d := range distances {
			n := z.Size(axis) - d
			samples = append(samples, z.Narrow(axis, 0, n).Mul(z.Narrow(axis, d, n)))
		}
	}
	for _, s := range samples {
		h.near(s.Mean(), 4.5/math.Sqrt(float64(s.Numel())), 0)
	}
}

func TestPackedSequencesAreAsEachAlone(t *testing.T) {
	h := newHabit(t)
	rng, ends := ops.NewRNG(h.dev, 2), []int{0, 70, 70, 71, 200}
	x, offsets := rng.RandN(ops.F64, 2, 200, 8), ops.FromSlice(h.dev, ends)
	attend := func(x *ops.Tensor, more ...ops.AttentionOption) *ops.Tensor {
		return x.Attention(x.Sin(), x, append(more, ops.SlidingWindow(80, 3))...)
	}
	var alone []*ops.Tensor
	for i, end := range ends[1:] {
		alone = append(alone, attend(x.Narrow(1, ends[i], end-ends[i])))
	}
	withGradient := func(y *ops.Tensor) *ops.Tensor { return ops.Concat(0, y, autograd.Grad(y.Sin().Sum(), x)[0]) }
	h.near(withGradient(attend(x, ops.PackedSequences(offsets, offsets))), 1e-12, h.floats(withGradient(ops.Concat(1, alone...)))...)
}

func TestAttentionChecksOffsetsAndPages(t *testing.T) {
	h := newHabit(t)
	x := ops.Ones(h.dev, ops.F32, 2, 1, 4, 3)
	for name, option := range map[string]ops.AttentionOption{
		"falling offsets":     ops.PackedSequences(h.ints(0, 3, 2), h.ints(0, 2, 4)),
		"an offset too large": ops.PackedSequences(h.ints(0, 2, 4), h.ints(0, 2, 5)),
		"a page too large":    ops.PageTable(h.ints(0, 2)),
	} {
		if _, err := ops.ToSlice[float32](x.Attention(x, x, option)); !errors.Is(err, ops.ErrIndex) {
			t.Errorf("%s: got %v, want an ErrIndex", name, err)
		}
	}
}

func TestAttentionWithOptionsStoresNoScores(t *testing.T) {
	const tokens = 1024
	dev := ops.NewDevice(cpu.New())
	defer dev.Close()
	rng, offsets := ops.NewRNG(dev, 3), ops.FromSlice(dev, []int{0, 300, tokens})
	x := rng.RandN(ops.F32, tokens, 8)
	y := x.Attention(x, x, ops.AttentionDropout(rng, 0.1), ops.SoftCap(30), ops.SlidingWindow(99, 0), ops.PackedSequences(offsets, offsets))
	if err := ops.Eval(autograd.Grad(y.Sum(), x)[0]); err != nil {
		t.Fatal(err)
	}
	if peak := dev.Stats().Peak; peak >= tokens*tokens {
		t.Errorf("%d bytes are enough for one for each score", peak)
	}
}
