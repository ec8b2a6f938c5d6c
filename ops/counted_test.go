package ops_test

import (
	"errors"
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/weft-ml/weft/internal/test/testenv"
	"github.com/weft-ml/weft/ops"
)

func (h habit) sized(x *ops.Tensor, err error) *ops.Tensor {
	h.Helper()
	h.must(err)
	return x
}

func TestANewCountCompilesNothing(t *testing.T) {
	h := newHabit(t)
	const n = 60
	var plans int
	for count := 2; count < n; count++ {
		data := make([]int32, n)
		for i := range count {
			data[i] = int32(i + 1)
		}
		x, table := h.ints(data...), ops.Ones(h.dev, ops.F32, 2, n)
		values, _, counts, err := x.Unique()
		h.must(err)
		floats, _, _, err := x.Cast(ops.F32).Unique()
		h.must(err)
		boxes := make([]float32, 4*count)
		for i, c := range []struct {
			x    *ops.Tensor
			want int
		}{
			{h.sized(x.Reshape(6, 10).Nonzero()), 2 * count},
			{h.sized(table.MaskedSelect(x.Gt(0))), 2 * count},
			{values, count + 1},
			{floats, count + 1},
			{counts, count + 1},
			{h.sized(x.Bincount(nil, 0)), count + 1},
			{h.sized(table.RepeatInterleaveBy(1, x)), count * (count + 1)},
			{h.sized(ops.FromSlice(h.dev, boxes, count, 4).NMS(h.vector(boxes[:count]...), 0.5)), count},
		} {
			if data, err := ops.ToBytes(c.x); err != nil || len(data) != c.want*c.x.DType().Size() {
				t.Fatalf("result %d has shape %v, want %d elements; %v", i, c.x.Shape(), c.want, err)
			}
		}
		if count == 2 {
			plans = h.dev.Stats().PlanMisses
		}
	}
	if more := h.dev.Stats().PlanMisses - plans; more > 0 {
		t.Errorf("%d more plans were compiled", more)
	}
}

func TestCountsOfAnyMagnitudeShareTheirPlans(t *testing.T) {
	h := newHabit(t)
	rng, plans := ops.NewRNG(h.dev, 1), 0
	for share := 0.03; share < 1; share *= 2.3 {
		x, mask := rng.RandN(ops.F32, 150, 200), rng.Bernoulli(share, 150, 200)
		values, _, _, err := x.Mul(share * 5000).Round().Unique()
		h.must(err)
		h.must(ops.Eval(h.sized(mask.Nonzero()).Add(1), h.sized(x.MaskedSelect(mask)).Exp(), values.Neg()))
		if now := h.dev.Stats().PlanMisses; plans > 0 && now > plans {
			t.Errorf("%d more plans for a share of %v", now-plans, share)
		}
		plans = h.dev.Stats().PlanMisses
	}
}

func TestACountedResultIsAnOrdinaryTensor(t *testing.T) {
	h := newHabit(t)
	w := ops.NewVar(h.vector(1, -2, 3, -4))
	for range 2 {
		x := w.Tensor()
		picked := h.sized(x.MaskedSelect(x.Gt(0)))
		h.descend(w, picked.Square().Sum().Mul(0.25))
	}
	h.equal(w, 0.25, -2, 0.75, -4)
	kept := ops.NewVar(h.sized(w.Tensor().MaskedSelect(w.Tensor().Lt(0))))
	h.equal(kept, -2, -4)
	h.shaped(h.sized(h.vector(0, 0).Nonzero()), 0, 1)
	h.shaped(h.sized(h.ints().Bincount(nil, 0)), 0)
}

func TestBadDataIsAnErrorThatNamesTheOperation(t *testing.T) {
	h := newHabit(t)
	x, beyond := h.matrix(2, 1, 2, 3, 4), h.ints(0, 2)
	h.fails(x.Index(h.ints(0), beyond), ops.ErrIndex, "Index", "2 is not in [0, 2)")
	h.fails(x.IndexPut(0, nil, beyond), ops.ErrIndex, "IndexPut")
	h.fails(x.IndexFill(0, beyond, 0), ops.ErrIndex, "IndexFill")
	h.fails(x.IndexReduce(0, beyond, x, ops.ReduceMax), ops.ErrIndex, "IndexReduce")
	h.fails(x.ScatterReduce(0, beyond.Unsqueeze(1).Expand(2, 2), x, ops.ReduceProd), ops.ErrIndex, "ScatterReduce")
	h.fails(x.MaskedScatter(x.Gt(1), h.vector(7, 8)), ops.ErrIndex, "MaskedScatter")
	_, err := ops.ToBytes(h.vector(1, float32(math.Inf(1))).Histc(4, 0, 0))
	testenv.WantError(t, err, "Histc", "no finite range")
	_, err = h.ints(1, -1).Bincount(nil, 0)
	testenv.WantError(t, err, "Bincount", "-1")
	_, err = x.RepeatInterleaveBy(0, h.ints(3, -1))
	testenv.WantError(t, err, "RepeatInterleaveBy", "negative")
	_, err = x.RepeatInterleaveBy(0, ops.FromSlice(h.dev, []int{math.MaxInt64, math.MaxInt64}))
	testenv.WantError(t, err, "RepeatInterleaveBy", "counts")
	if _, err = x.IndexSelect(0, beyond).Nonzero(); !errors.Is(err, ops.ErrIndex) {
		t.Errorf("Nonzero of a tensor that failed gave %v", err)
	}
}

func TestIndexReduceWithUnevenRuns(t *testing.T) {
	h, r := newHabit(t), rand.New(rand.NewPCG(3, 4))
	const nodes, edges = 300, 20_000
	index, src := make([]int32, edges), make([]float32, edges)
	most, signs := slices.Repeat([]float32{-1}, nodes), slices.Repeat([]float32{1}, nodes)
	for i := range index {
		index[i], src[i] = int32(math.Pow(r.Float64(), 8)*nodes), r.Float32()-0.5
		most[index[i]], signs[index[i]] = max(most[index[i]], src[i]), signs[index[i]]*float32(math.Copysign(1, float64(src[i])))
	}
	ones := ops.Ones(h.dev, ops.F32, nodes)
	h.equal(ones.Neg().IndexReduce(0, h.ints(index...), h.vector(src...), ops.ReduceMax), most...)
	h.equal(ones.IndexReduce(0, h.ints(index...), h.vector(src...).Sign(), ops.ReduceProd), signs...)
}

func TestAnElementThatIsLeftOutTakesNoShareOfATie(t *testing.T) {
	h := newHabit(t)
	src := h.vector(0, 0)
	h.equal(gradOfSum(h.vector(0).IndexReduce(0, h.ints(0, 0), src, ops.ReduceMax|ops.WithoutSelf), src), 0.5, 0.5)
}

func TestNMSOverSeveralTurns(t *testing.T) {
	h, r := newHabit(t), rand.New(rand.NewPCG(5, 6))
	var corners, scores, want []float32
	var kept [][4]float32
	for i := range 2000 {
		x, y := float32(r.IntN(400)), float32(r.IntN(400))
		box := [4]float32{x, y, x + 16, y + 16}
		corners, scores = append(corners, box[:]...), append(scores, float32(-i))
		if !slices.ContainsFunc(kept, func(k [4]float32) bool {
			shared := max(min(k[2], box[2])-max(k[0], x), 0) * max(min(k[3], box[3])-max(k[1], y), 0)
			return shared/(512-shared) > 0.3
		}) {
			kept, want = append(kept, box), append(want, float32(i))
		}
	}
	h.equal(h.sized(h.matrix(4, corners...).NMS(h.vector(scores...), 0.3)).Cast(ops.F32), want...)
}
