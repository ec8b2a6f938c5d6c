package ops_test

// Laziness must never change an answer. These tests hold it to the habits of people who are used to
// an eager library. Those that take layers and optimisers are in package nn.

import (
	"errors"
	"fmt"
	"runtime"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/weft-ml/weft"
	"github.com/weft-ml/weft/autograd"
	"github.com/weft-ml/weft/internal/test/testenv"
	"github.com/weft-ml/weft/ops"
)

// A habit is a test with a device of its own: the one that WEFT_DEVICE names, or the best there is.
type habit struct {
	*testing.T
	dev *ops.Device
}

func newHabit(t *testing.T, options ...ops.DeviceOption) habit {
	dev, err := weft.Open("auto", weft.With(options...))
	testenv.Must(t, err)
	t.Cleanup(func() { dev.Close() })
	return habit{t, dev}
}

func (h habit) vector(xs ...float32) *ops.Tensor { return ops.FromSlice(h.dev, xs) }

func (h habit) must(err error) {
	h.Helper()
	testenv.Must(h, err)
}

func (h habit) equal(x ops.Value, want ...float32) {
	h.Helper()
	if got, err := ops.ToSlice[float32](x); err != nil || !slices.Equal(got, want) {
		h.Errorf("got %v, %v; want %v", got, err, want)
	}
}

func (h habit) fails(x ops.Value, kind error, words ...string) {
	h.Helper()
	_, err := ops.ToBytes(x)
	if !errors.Is(err, kind) {
		h.Errorf("got error %v, want %v", err, kind)
	}
	testenv.WantError(h, err, words...)
}

// descend takes a step of gradient descent at rate 1.
func (h habit) descend(w *ops.Var, loss *ops.Tensor, also ...*ops.Tensor) {
	h.Helper()
	h.must(ops.Update([]ops.Assignment{{Var: w, Value: w.Tensor().Sub(autograd.Grad(loss, w)[0])}}, append(also, loss)...))
}

func TestReadingDoesNotCutGradients(t *testing.T) {
	h := newHabit(t)
	w, x := ops.NewVar(h.vector(1, 2)), h.vector(3, 4)
	hidden := x.Mul(w)
	h.equal(hidden, 3, 8)
	loss := hidden.Mul(hidden).Sum()
	h.equal(loss, 73)
	grads := autograd.Grad(loss, w, x, hidden)
	h.equal(grads[0], 18, 64)
	h.equal(grads[1], 6, 32)
	h.equal(grads[2], 6, 16)
}

func TestGradientByAnotherReadOfAVarIsAnError(t *testing.T) {
	h := newHabit(t)
	w, unused := ops.NewVar(h.vector(2)), ops.NewVar(h.vector(5))
	before, used := w.Tensor(), w.Tensor()
	y := used.Square()
	for _, read := range []*ops.Tensor{before, w.Tensor()} {
		testenv.WantError(t, ops.Try(func() { autograd.Grad(y, read) }), "pass the Var itself")
	}
	h.equal(autograd.Grad(y, used)[0], 4)
	h.equal(autograd.Grad(y, unused.Tensor())[0], 0)
}

func TestGradientByNilIsAnError(t *testing.T) {
	y := newHabit(t).vector(2).Square()
	for _, none := range []ops.Value{nil, (*ops.Var)(nil), (*ops.Tensor)(nil)} {
		testenv.WantError(t, ops.Try(func() { autograd.Grad(y, none) }), "not by nil")
	}
}

func TestHistoryWithinTheBudgetIsKeptHoweverDeep(t *testing.T) {
	h := newHabit(t)
	first := h.vector(1)
	x := first
	for range 5000 {
		x = x.Add(first)
		h.must(ops.Eval(x))
	}
	h.equal(autograd.Grad(x, first)[0], 5001)
}

func TestDroppedHistoryIsAnError(t *testing.T) {
	h := newHabit(t, ops.HistoryBudget(256<<10))
	first, w := h.vector(1), ops.NewVar(h.vector(2))
	x := first
	for range 1100 {
		x = x.Add(first)
		h.must(ops.Eval(x))
	}
	testenv.WantError(t, ops.Try(func() { autograd.Grad(x, first) }), "Grad", "history", "HistoryBudget", "Detach")

	// What was dropped is in the way of no other gradient.
	grads := autograd.Grad(x.Mul(w), w, x)
	h.equal(grads[0], 1101)
	h.equal(grads[1], 2)
}

func TestVarIsReadAsItWas(t *testing.T) {
	h := newHabit(t)
	w, x := ops.NewVar(h.vector(1, 2)), h.vector(3, 4)
	w.SetName("weight")
	step := func(also ...*ops.Tensor) { h.descend(w, x.Mul(w).Sum(), also...) }

	soon, late, kept, carried := x.Mul(w), x.Mul(w), x.Mul(w), x.Mul(w)
	h.descend(w, soon.Add(late).Add(kept).Add(carried).Sum().Div(4), kept)
	h.equal(w, -2, -2)
	h.equal(soon, 3, 8)
	carried = carried.Add(1) // Building on a temporary secures it.
	untouched, snapshot := x.Add(w), w.Tensor()
	step()
	step()
	h.equal(w, -8, -10)
	h.equal(kept, 3, 8)
	h.equal(carried, 4, 9)
	h.equal(untouched, 1, 2)
	h.equal(snapshot, -2, -2)
	h.fails(late, ops.ErrStale, `"weight"`, "Minimize")
}

func TestWithoutPreviousIsStaleSooner(t *testing.T) {
	h := newHabit(t)
	w := ops.NewVar(h.vector(1), ops.WithoutPrevious())
	y := w.Tensor().Mul(3)
	h.descend(w, y.Sum())
	h.fails(y, ops.ErrStale)
	snapshot := w.Tensor()
	h.must(w.Assign(h.vector(9)))
	h.equal(snapshot, -2)
}

func TestStateCarriedAcrossSteps(t *testing.T) {
	for _, early := range []bool{false, true} {
		h := newHabit(t)
		w, state := ops.NewVar(h.vector(10)), h.vector(0)
		for range 6 {
			state = state.Add(w)
			loss := state.Sum()
			if early {
				state = state.Detach()
			}
			if h.descend(w, loss); !early {
				state = state.Detach()
			}
		}
		h.equal(state, 10+9+8+7+6+5)
	}
}

func TestTwoUpdatesFromOneForwardPass(t *testing.T) {
	h := newHabit(t)
	w := ops.NewVar(h.vector(3))
	trunk := w.Tensor().Mul(w)
	actor, critic := trunk.Sum(), trunk.Mul(2).Sum()
	h.descend(w, actor)
	before := h.dev.Stats().Evaluations
	h.descend(w, critic)
	if n := h.dev.Stats().Evaluations - before; n != 1 {
		t.Errorf("the second update took %d evaluations", n)
	}
	h.equal(w, 3-6-12)
}

func TestUpdateSeesOnlyOldValues(t *testing.T) {
	h := newHabit(t)
	a, b := ops.NewVar(h.vector(1, 2, 3, 4).Reshape(2, 2)), ops.NewVar(h.vector(5, 6, 7, 8).Reshape(2, 2))
	h.must(ops.Update([]ops.Assignment{{Var: a, Value: b.Tensor()}, {Var: b, Value: a.Tensor().MatMul(a)}}))
	h.must(a.Assign(a.Tensor().Transpose(0, 1)))
	h.equal(a, 5, 7, 6, 8)
	h.equal(b, 7, 10, 15, 22)
}

func TestDeferredWritesHappenOnceAndInOrder(t *testing.T) {
	h := newHabit(t)
	digits := ops.NewVar(h.vector(0))
	forward := func(digit float32) *ops.Tensor {
		x := h.vector(digit)
		return x.After(digits.Defer(digits.Tensor().Mul(10).Add(x)))
	}
	one, two := forward(1), forward(2)
	forward(3) // never read
	four := forward(4)
	h.equal(four.Add(two), 6)
	h.equal(one, 1)
	h.equal(four, 4)
	h.equal(digits, 1234)
}

func TestFromSliceCopies(t *testing.T) {
	h := newHabit(t)
	data := []float32{1, 2}
	doubled := ops.FromSlice(h.dev, data).Mul(2)
	data[0] = 100
	h.equal(doubled, 2, 4)
}

func TestScalarsAndDataCompileNothing(t *testing.T) {
	h := newHabit(t)
	for i := range 20 {
		h.equal(h.vector(float32(i)).Mul(i).Add(i%2), float32(i*i+i%2))
	}
	if s := h.dev.Stats(); s.PlanMisses != 1 {
		t.Errorf("%d plans were compiled", s.PlanMisses)
	}
}

func TestLoopThatReadsOnlyASummaryDoesNotRepeatItself(t *testing.T) {
	h := newHabit(t)
	state := h.vector(0, 1)
	for i := range 500 {
		state = state.Add(1)
		h.equal(state.Sum(), float32(2*i+3))
	}
	if s := h.dev.Stats(); s.PlanMisses > 4 {
		t.Errorf("the loop took %d plans", s.PlanMisses)
	}
}

func TestLongChainCompilesInLinearWork(t *testing.T) {
	h := newHabit(t)
	allocations := func(n int) float64 {
		x := h.vector(0, 1)
		for range n / 2 {
			x = x.Add(3).Sub(2)
		}
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		h.equal(x, float32(n/2), float32(n/2+1))
		runtime.ReadMemStats(&after)
		return float64(after.TotalAlloc - before.TotalAlloc)
	}
	if short, long := allocations(10_000), allocations(100_000); long > 15*short {
		t.Errorf("ten times the operations allocated %.1f times as much", long/short)
	}
}

func TestLongSequenceIsJoinedAndCutInLinearWork(t *testing.T) {
	h := newHabit(t)
	allocations := func(n int) float64 {
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		x := ops.Arange(h.dev, ops.F32, 0, 64*n, 1).Reshape(n, 64)
		h.must(ops.Eval(x))
		reversed := func(x *ops.Tensor) *ops.Tensor {
			rows := x.Unbind(0)
			slices.Reverse(rows)
			return ops.Stack(0, rows...)
		}
		h.equal(reversed(reversed(x)).Sub(x).Abs().Max(), 0)
		runtime.ReadMemStats(&after)
		return float64(after.TotalAlloc - before.TotalAlloc)
	}
	if short, long := allocations(300), allocations(1200); long > 6*short {
		t.Errorf("four times the steps allocated %.1f times as much", long/short)
	}
}

func TestGradientsOfOneStretchAreAddedBeforeTheyArePadded(t *testing.T) {
	h := newHabit(t)
	x, sum := h.vector(make([]float32, 1<<14)...), ops.Zeros(h.dev, ops.F32)
	for i := range 100 {
		sum = sum.Add(x.Select(0, 1).Mul(i))
	}
	g := autograd.Grad(sum, x)[0]
	report, err := ops.Explain(g)
	if h.must(err); report.Arena > 4*x.Numel() {
		t.Errorf("the gradient takes\n%v", report)
	}
	h.equal(g.Narrow(0, 0, 3), 0, 4950, 0)
}

func TestGoroutinesReadWhileOneWrites(t *testing.T) {
	h := newHabit(t)
	w := ops.NewVar(ops.Zeros(h.dev, ops.F32, 8, 8))
	var wg sync.WaitGroup
	for g := range 8 {
		wg.Go(func() {
			last := float32(0)
			for i := range 200 {
				ys, err := ops.ToSlice[float32](ops.FromSlice(h.dev, slices.Repeat([]float32{0.125}, 8*(1+(g+i)%7))).Reshape(-1, 8).MatMul(w))
				if err != nil || slices.Min(ys) != slices.Max(ys) || ys[0] < last {
					t.Errorf("after %v: got %v, %v", last, ys, err)
					return
				}
				last = ys[0]
			}
		})
	}
	for range 500 {
		h.must(w.Assign(w.Tensor().Add(1)))
	}
	wg.Wait()
	h.equal(w.Tensor().Min(), 500)
}

func TestMistakesPanicWhereTheyAreMade(t *testing.T) {
	h, other := newHabit(t), newHabit(t)
	x := h.vector(1, 2, 3)
	for want, mistake := range map[string]func(){
		"Add(f32[3], f32[2]): the shapes do not broadcast": func() { x.Add(h.vector(1, 2)) },
		"Mul(f32[3], i64[3]): the types differ":            func() { x.Mul(ops.FromSlice(h.dev, []int{1, 2, 3})) },
		"the tensors are on different devices":             func() { x.Sub(other.vector(1)) },
		"Update(f32[1])":                                   func() { _ = ops.NewVar(x).Assign(h.vector(1)) },
	} {
		err := ops.Try(mistake)
		if _, typed := errors.AsType[*ops.Error](err); !typed {
			t.Errorf("got %v, want an *ops.Error", err)
		}
		testenv.WantError(t, err, want)
	}
}

func TestBadDataSpoilsOnlyItsOwnEvaluation(t *testing.T) {
	h := newHabit(t)
	w := ops.NewVar(h.vector(1, 2, 3))
	bad := w.Tensor().IndexSelect(0, ops.FromSlice(h.dev, []int{0, 7})).Sum()
	err := ops.Update([]ops.Assignment{{Var: w, Value: w.Tensor().Add(1)}}, bad)
	if err = errors.Join(err, w.Err()); !errors.Is(err, ops.ErrIndex) {
		t.Errorf("got %v, want ErrIndex", err)
	}
	h.fails(bad.Mul(2), ops.ErrIndex, "IndexSelect", "7 is not in [0, 3)")
	h.fails(bad, ops.ErrIndex)
	h.equal(w, 1, 2, 3)
	h.must(w.Assign(w.Tensor().Add(1)))
	h.must(w.Err())
	h.equal(w, 2, 3, 4)
}

func TestVarThatNeverHadAValueIsNotRead(t *testing.T) {
	h := newHabit(t)
	bad := func() *ops.Tensor { return h.vector(1, 2).IndexSelect(0, ops.FromSlice(h.dev, []int{0, 7})) }
	w := ops.NewVar(bad())
	h.fails(w, ops.ErrIndex)
	if err := w.Assign(bad()); !errors.Is(err, ops.ErrIndex) {
		t.Errorf("got %v, want ErrIndex", err)
	}
	h.fails(w, ops.ErrIndex)
	h.must(w.Assign(h.vector(3, 4)))
	h.equal(w, 3, 4)
}

func ExampleExplain() {
	dev, _ := weft.Open("cpu")
	defer dev.Close()
	x := ops.FromSlice(dev, make([]float32, 64*32), 64, 32)
	scores := x.MatMul(x.Transpose(0, 1))
	weights := scores.Sub(scores.Max(1, ops.Keep)).Exp()
	report, _ := ops.Explain(weights.Div(weights.Sum(1, ops.Keep)))
	fmt.Println(report)
	// Output:
	//    0  matmul f32 1×(64×32·32×64)
	//    1  loop 64 64*: load reduce.max sub exp reduce.sum div store
	// 2 kernels, 0 on the fallback, arena 16.0 KiB
}

func TestGradientByWayOfAnotherDeviceIsAnError(t *testing.T) {
	h, other := newHabit(t), newHabit(t)
	x, w := h.vector(1), ops.NewVar(h.vector(2))
	back := x.To(other.dev).Mul(3).To(h.dev)
	testenv.WantError(t, ops.Try(func() { autograd.Grad(back, x) }), "do not cross")
	h.equal(autograd.Grad(back.Mul(w), w)[0], 3)
}

// A policy's rollout: only the action is read, and its log-probability is needed many updates later.
func TestDetachKeepsWhatIsBuiltOnATemporary(t *testing.T) {
	h := newHabit(t)
	w := ops.NewVar(h.vector(1, 2))
	logits := h.vector(3, 4).Mul(w)
	h.equal(logits.Max(), 8)
	kept := logits.Neg().Detach()
	for range 3 {
		h.descend(w, w.Tensor().Sum())
	}
	h.equal(kept, -3, -8)
}

func TestErrOfAVarWithNoValue(t *testing.T) {
	h := newHabit(t)
	freed := h.vector(1)
	freed.Free()
	v := ops.NewVar(freed)
	testenv.WantError(t, v.Err(), "after Free")
	h.must(v.Assign(h.vector(2)))
	h.must(v.Err())
	v.Free()
	testenv.WantError(t, v.Err(), "after Free")
}

func TestDetachBeforeAStepIsKeptByIt(t *testing.T) {
	h := newHabit(t)
	w := ops.NewVar(h.vector(1, 2), ops.WithoutPrevious())
	var log []*ops.Tensor
	before := h.dev.Stats().Evaluations
	for range 3 {
		term := h.vector(1, 1).Mul(w).Sum()
		log = append(log, term.Detach(), term.Detach().Neg())
		h.descend(w, term.Add(1))
	}
	if n := h.dev.Stats().Evaluations - before; n != 3 {
		t.Errorf("3 steps took %d evaluations", n)
	}
	h.equal(ops.Stack(0, log...), 3, -3, 1, -1, -1, 1)
}

func TestAStepThatFailsSpoilsOnlyWhatIsDetachedFromTheBadData(t *testing.T) {
	h := newHabit(t)
	w := ops.NewVar(h.vector(1, 2))
	state := w.Tensor().Mul(3)
	picked := state.IndexSelect(0, ops.FromSlice(h.dev, []int{0, 2}))
	good, bad := state.Detach(), picked.Detach()
	_ = w.Assign(picked) // A GPU reports the error later.
	h.equal(good, 3, 6)
	h.fails(bad, ops.ErrIndex)
}

func TestGoroutinesChangeBlocksOfOneVar(t *testing.T) {
	h := newHabit(t)
	counts := ops.NewVar(h.vector(0, 0))
	var wg sync.WaitGroup
	for g := range 8 {
		wg.Go(func() {
			for range 50 {
				counts.AddAt(0, g%2, h.vector(1))
			}
		})
	}
	wg.Wait()
	h.equal(counts, 200, 200)
}

func TestWritingARowCostsTheRow(t *testing.T) {
	h := newHabit(t)
	table := ops.NewVar(ops.Zeros(h.dev, ops.F32, 1000, 2))
	write := func(i int) error {
		table.WriteAt(0, i%3, ops.Full(h.dev, ops.F32, i, 1, 2))
		return table.Err()
	}
	h.must(write(0)) // The first copies the whole, to have a previous value.
	for i := 1; i < 8; i++ {
		previous := table.Tensor().Narrow(0, 0, 3).Narrow(1, 0, 1).Neg()
		want, err := ops.ToSlice[float32](previous.Neg())
		h.must(err)
		reports, err := h.dev.Profile(func() error { return write(i) })
		h.must(err)
		if text := fmt.Sprint(reports); strings.Contains(text, "loop 1000") || strings.Contains(text, "loop 2000") {
			t.Errorf("a row is written by\n%s", text)
		}
		h.equal(previous.Neg(), want...)
	}
	h.equal(table.Tensor().Narrow(0, 0, 4), 6, 6, 7, 7, 5, 5, 0, 0)
}
