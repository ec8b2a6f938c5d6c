package ops_test

import (
	"errors"
	"fmt"
	"math"
	"strings"
	"testing"

	"github.com/weft-ml/weft/autograd"
	"github.com/weft-ml/weft/backend"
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

func TestPagedAttentionOfAQueryHasTheSameBitsInAnyCompany(t *testing.T) {
	const pages, size, tokens, heads, dim = 9, 32, 150, 6, 40
	dev := ops.NewDevice(cpu.New())
	defer dev.Close()
	for _, dtype := range []ops.DType{ops.F32, ops.BF16} {
		for _, option := range []ops.AttentionOption{ops.Scale(0.3), ops.SoftCap(2), ops.SlidingWindow(40, 0)} {
			rng := ops.NewRNG(dev, 4)
			q, k, v := rng.RandN(dtype, 1, heads, tokens, dim), rng.RandN(dtype, pages, 2, size, dim), rng.RandN(dtype, pages, 2, size, dim)
			if err := ops.Eval(q, k, v); err != nil {
				t.Fatal(err)
			}
			own := []int32{7, 2, 5, 0, 3}
			attend := func(q *ops.Tensor, table []int32, more ...ops.AttentionOption) *ops.Tensor {
				return q.Attention(k, v, append(more, option, ops.Causal(), ops.PageTable(ops.FromSlice(dev, table, 1, len(table))))...)
			}
			whole := attend(q, own, ops.KeyLength(tokens))
			plain := func(x *ops.Tensor) *ops.Tensor {
				return x.IndexSelect(0, ops.FromSlice(dev, own)).Transpose(0, 1).Flatten(1, 2).Narrow(1, 0, tokens)
			}
			wrong, err := whole.Sub(q.Attention(plain(k), plain(v), option, ops.Causal())).Abs().Max().Item()
			if err != nil || wrong > map[ops.DType]float64{ops.F32: 1e-5, ops.BF16: 2e-2}[dtype] {
				t.Fatalf("%v: the result is off by %v (%v)", dtype, wrong, err)
			}
			for _, part := range [][2]int{{0, 1}, {31, 1}, {32, 1}, {149, 1}, {7, 50}, {100, 37}} {
				first, n := part[0], part[1]
				alone := attend(q.Narrow(2, first, n), own, ops.KeyLength(first+n))
				// Five queries of another text come first, whose 33 keys leave a gap.
				offsets := ops.PackedSequences(ops.FromSlice(dev, []int{0, 5, 5, 5 + n}), ops.FromSlice(dev, []int{0, 33, 2 * size, 2*size + first + n}))
				packed := attend(ops.Concat(2, q.Narrow(2, 9, 5), q.Narrow(2, first, n)), append([]int32{8, 1}, own...), offsets).Narrow(2, 5, n)
				want := whole.Narrow(2, first, n)
				if unlike, err := alone.Ne(want).Or(packed.Ne(want)).Cast(ops.F32).Sum().Item(); err != nil || unlike != 0 {
					t.Errorf("%v, %d queries from %d: %v elements differ (%v)", dtype, n, first, unlike, err)
				}
			}
		}
	}
}

func TestDecomposedAttentionOnAGPUMultipliesHalves(t *testing.T) {
	for _, c := range []struct {
		dtype, factors ops.DType
		keys           int
	}{{ops.BF16, ops.BF16, 40}, {ops.F16, ops.F16, 40}, {ops.F16, ops.F32, 20000}} {
		h := habit{t, ops.NewDevice(queued{choosy{cpu.New(), isAttention}})}
		defer h.dev.Close()
		rng := ops.NewRNG(h.dev, 3)
		q, k, v := rng.RandN(c.dtype, 2, 20, 24), rng.RandN(c.dtype, 1, c.keys, 24), rng.RandN(c.dtype, 1, c.keys, 24)
		all := func(q, k, v *ops.Tensor) []*ops.Tensor {
			y := q.Attention(k, v, ops.Causal())
			return append(autograd.Grad(y.Sum(), q, k, v), y)
		}
		got, want := all(q, k, v), all(q.Cast(ops.F64), k.Cast(ops.F64), v.Cast(ops.F64))
		for _, kernel := range h.explain(got[0], got[1:]...).Kernels {
			if line := kernel.String(); strings.Contains(line, "matmul") && !strings.Contains(line, "matmul "+c.factors.String()) {
				t.Errorf("%v with %d keys has %s", c.dtype, c.keys, line)
			}
		}
		for i := range got {
			h.near(got[i].Cast(ops.F64).Sub(want[i]).Norm(2).Div(want[i].Norm(2)), 0x1p-7, 0)
		}
	}
}

func isAttention(k backend.Kernel) bool { return strings.Contains(fmt.Sprintf("%T", k), "Attention") }
