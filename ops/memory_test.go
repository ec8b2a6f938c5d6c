package ops_test

import (
	"bytes"
	"errors"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/weft-ml/weft/autograd"
	"github.com/weft-ml/weft/backend"
	"github.com/weft-ml/weft/backend/cpu"
	"github.com/weft-ml/weft/encoding/quant"
	"github.com/weft-ml/weft/internal/test/testenv"
	"github.com/weft-ml/weft/ops"
)

func TestEndlessLoopHasBoundedMemory(t *testing.T) {
	h := newHabit(t, ops.HistoryBudget(16<<20))
	n := 1_000_000
	if testing.Short() {
		n = 50_000
	}
	x, before := h.vector(0), liveHeap()
	for range n {
		x = x.Add(1)
		h.must(ops.Eval(x))
	}
	if grown := liveHeap() - before; grown > 32<<20 {
		t.Errorf("the heap grew by %d bytes", grown)
	}
	h.equal(x, float32(n))
}

func TestLargeResultsNeedNoFree(t *testing.T) {
	h := newHabit(t)
	x := ops.FromSlice(h.dev, make([]float32, 4<<20))
	for range 100 {
		x = x.Add(1)
		h.must(ops.Eval(x))
	}
	if peak := h.dev.Stats().Peak; peak > 640<<20 {
		t.Errorf("100 results of 16 MiB took %d MiB at once", peak>>20)
	}
	h.equal(x.Max(), 100)
}

func TestDroppedForwardPassesHaveBoundedMemory(t *testing.T) {
	h := newHabit(t)
	w, before := ops.NewVar(ops.Ones(h.dev, ops.F32, 64, 64)), liveHeap()
	for range 10_000 {
		ops.FromSlice(h.dev, make([]float32, 64*64), 64, 64).MatMul(w).Exp().Sum()
	}
	grown := liveHeap() - before
	if s := h.dev.Stats(); s.Held > 100<<20 || s.InUse > 1<<20 || grown > 110<<20 {
		t.Errorf("after 160 MiB of inputs the heap has grown by %d, and the device has %+v", grown, s)
	}
}

func TestAPackedVarTakesItsOwnSize(t *testing.T) {
	h := newHabit(t)
	const out, in = 65 * backend.Band, 1024
	v, err := ops.NewPackedVar(h.dev, ops.F32, quant.F16, bytes.NewReader(make([]byte, 2*out*in)), []int{out, in})
	h.must(err)
	if extra := h.dev.Stats().InUse - 2*out*in; extra < 0 || extra > 8<<10 {
		t.Errorf("%v takes %d bytes more than its elements", v, extra)
	}
	v.Free()
}

func TestAFreedVarLeavesNoIdleMemoryOnTheCPU(t *testing.T) {
	h := newHabit(t)
	v := ops.NewVar(ops.Zeros(h.dev, ops.F32, 1<<20))
	h.must(v.Assign(v.Tensor().Add(1)))
	before := h.dev.Stats().Held
	if v.Free(); before < 4<<20 || h.dev.Stats().Held > 1<<20 {
		t.Errorf("the device held %d bytes, and now has %+v", before, h.dev.Stats())
	}
}

func TestOutOfMemoryLeavesTheDeviceUsable(t *testing.T) {
	h := newHabit(t, ops.MemoryLimit(8<<20))
	w := ops.NewVar(h.vector(1))
	outer := func(n int) *ops.Tensor { return ops.Ones(h.dev, ops.F32, n).Mul(w) }
	err := ops.Update([]ops.Assignment{{Var: w, Value: w.Tensor().Add(1)}}, outer(4<<20))
	if !errors.Is(err, ops.ErrOutOfMemory) {
		t.Errorf("got %v, want ErrOutOfMemory", err)
	}
	testenv.WantError(t, err, "16.0 MiB asked for", "held", "free of 8.0 MiB")
	for range 20 { // These fit only if the garbage before them is collected.
		h.must(ops.Eval(outer(1 << 19)))
	}
	h.equal(w, 1)
}

func TestUseAfterFreeAndClose(t *testing.T) {
	h := newHabit(t)
	x, w := h.vector(1), ops.NewVar(h.vector(2))
	y, kept := x.Add(1), h.vector(3)
	x.Free()
	x.Free()
	w.Free()
	h.fails(x, ops.ErrFreed)
	h.fails(y, ops.ErrFreed)
	h.fails(w, ops.ErrFreed)
	if err := w.Assign(kept); !errors.Is(err, ops.ErrFreed) {
		t.Errorf("assigning a freed Var gave %v", err)
	}
	pending := ops.NewVar(kept)
	pending.Defer(kept.Neg())
	h.must(h.dev.Close())
	h.fails(kept, ops.ErrClosed)
	h.fails(h.vector(1).Exp(), ops.ErrClosed)
	h.fails(ops.NewVar(kept), ops.ErrClosed)
	h.fails(kept.To(newHabit(t).dev), ops.ErrClosed)
	h.fails(pending, ops.ErrClosed)
	_, explainErr := ops.Explain(h.vector(1, 2).ArgSort(0, ops.Ascending))
	_, profileErr := h.dev.Profile(func() error { return ops.Eval(kept.Neg()) })
	for i, err := range []error{pending.Assign(kept), pending.Err(), explainErr, profileErr, h.dev.Synchronize(), h.dev.Close()} {
		if !errors.Is(err, ops.ErrClosed) {
			t.Errorf("call %d after Close gave %v", i, err)
		}
	}
	kept.Free()
	pending.Free()
	if s := h.dev.Stats(); s.Held != 0 || s.Plans != 0 {
		t.Errorf("Close left %+v", s)
	}
}

// A counting backend knows how many of its executables have not been freed.
type counting struct {
	backend.Backend
	live atomic.Int64
}

type counted struct {
	backend.Executable
	by *counting
}

func (c *counting) Compile(k backend.Kernel) (backend.Executable, error) {
	e, err := c.Backend.Compile(k)
	if err != nil {
		return nil, err
	}
	c.live.Add(1)
	return counted{e, c}, nil
}

func (e counted) Free() {
	e.by.live.Add(-1)
	e.Executable.Free()
}

func TestCachesAreBounded(t *testing.T) {
	b, shapes := &counting{Backend: cpu.New()}, 10_000
	if testing.Short() {
		shapes = 2000
	}
	h, full := habit{t, ops.NewDevice(b)}, 0
	for n := 1; n <= shapes; n++ {
		rows, cols := 1+n%97, 2+n/97
		x := ops.FromSlice(h.dev, make([]float32, rows*cols), rows, cols).Add(1)
		for bits := n; bits > 0; bits /= 2 { // Each n has a graph of its own.
			x = []func(ops.Operand) *ops.Tensor{x.Minimum, x.Maximum}[bits%2](1)
		}
		h.equal(x.Sum(1).Sum(), float32(rows*cols))
		if n == 1500 {
			full = liveHeap() - h.dev.Stats().Held
		}
	}
	grown, s := liveHeap()-full, h.dev.Stats()
	if s.Plans != 256 || s.PlanMisses != shapes || b.live.Load() > 2*256+1024 || s.Held > 320<<20 || grown-s.Held > 8<<20 {
		t.Errorf("there are %d kernels, the heap has grown by %d, and the device has %+v", b.live.Load(), grown, s)
	}
	if h.must(h.dev.Close()); b.live.Load() != 0 {
		t.Errorf("Close left %d kernels", b.live.Load())
	}
}

// A Var is copied for a read that is still waiting. That takes a plan, which must be cached, and must not
// push out the update's own, however many such plans come between finding that and running it.
func TestCopiesOfVarsAreCached(t *testing.T) {
	for _, vars := range []int{3, 300} {
		h := newHabit(t)
		var all []*ops.Var
		for n := range vars {
			all = append(all, ops.NewVar(ops.Zeros(h.dev, ops.F32, 1+n), ops.WithoutPrevious()))
		}
		misses := []int{h.dev.Stats().PlanMisses}
		for step := range 3 {
			var update []ops.Assignment
			var waiting []*ops.Tensor
			for _, v := range all {
				update, waiting = append(update, ops.Assignment{Var: v, Value: v.Tensor().Add(1)}), append(waiting, v.Tensor())
			}
			h.must(ops.Update(update))
			misses = append(misses, h.dev.Stats().PlanMisses)
			h.equal(waiting[1], float32(step), float32(step))
		}
		h.equal(all[0], 3)
		// The plans are the update's, and the copies of one element and of more.
		if s := h.dev.Stats(); s.Plans > 256 || misses[1]-misses[0] != 3 || misses[3] != misses[1] {
			t.Errorf("%d Vars: the plans compiled went %v, with %+v", vars, misses, s)
		}
	}
}

func TestWarmStepsAllocateNoMemory(t *testing.T) {
	h := newHabit(t)
	w, x := ops.NewVar(ops.Zeros(h.dev, ops.F32, 256, 256)), ops.FromSlice(h.dev, make([]float32, 256*256), 256, 256)
	var warm ops.Stats
	for i := range 100 {
		if h.descend(w, x.MatMul(w).Exp().Mean()); i == 2 {
			warm = h.dev.Stats()
		}
	}
	if s := h.dev.Stats(); s.Allocations != warm.Allocations || s.PlanMisses != warm.PlanMisses {
		t.Errorf("went from %+v to %+v", warm, s)
	}
}

func liveHeap() int {
	runtime.GC()
	var m runtime.MemStats
	runtime.ReadMemStats(&m)
	return int(m.HeapAlloc)
}

func TestOldLossesKeepNoHistory(t *testing.T) {
	h := newHabit(t)
	w := ops.NewVar(h.vector(0))
	var losses []*ops.Tensor
	for range 200 {
		loss := ops.FromSlice(h.dev, make([]float32, 1<<16)).Add(w).Mean()
		h.descend(w, loss)
		losses = append(losses, loss)
	}
	runtime.GC()
	if held := h.dev.Stats().InUse; held > 4<<20 {
		t.Errorf("%d bytes are held by 200 losses", held)
	}
	h.equal(losses[7], -7)
	testenv.WantError(t, ops.Try(func() { autograd.Grad(losses[7], w) }), "updated twice")
}

// Results of this size lie outside Go's heap, where a use after their release would end the process.
func TestFreeAndCloseDuringLargeKernels(t *testing.T) {
	goroutines := runtime.NumGoroutine()
	h := newHabit(t)
	var shared atomic.Pointer[ops.Tensor]
	renew := func() *ops.Tensor {
		return shared.Swap(ops.FromSlice(h.dev, slices.Repeat([]float32{1}, 1<<19), 512, 1024))
	}
	renew()
	var reads atomic.Int64
	var wg sync.WaitGroup
	for range 4 {
		wg.Go(func() {
			for ; ; reads.Add(1) {
				x := shared.Load()
				switch got, err := x.MatMul(x.Select(0, 0)).Min().Item(); {
				case errors.Is(err, ops.ErrClosed):
					return
				case !errors.Is(err, ops.ErrFreed) && (err != nil || got != 1024):
					t.Errorf("got %v, %v", got, err)
					return
				}
			}
		})
	}
	for i := 0; (i < 20 || reads.Load() < 50) && !t.Failed(); i++ {
		renew().Free()
	}
	h.must(h.dev.Close())
	wg.Wait()
	for start := time.Now(); runtime.NumGoroutine() > goroutines; time.Sleep(time.Millisecond) {
		if time.Since(start) > 10*time.Second {
			t.Fatalf("%d goroutines outlive the device", runtime.NumGoroutine()-goroutines)
		}
	}
}

// Each goroutine trains a Var of its own, meets bad data of its own, and is cut short by Close, while
// the collector runs without pause.
func TestManyGoroutinesUntilClose(t *testing.T) {
	h := newHabit(t)
	var steps atomic.Int64
	var wg sync.WaitGroup
	for g := range 64 {
		wg.Go(func() {
			n := 1 + g%5
			w := ops.NewVar(ops.Zeros(h.dev, ops.F32, n))
			for want := float32(0); ; steps.Add(1) {
				index := slices.Repeat([]int{n - 1}, 3)
				bad := steps.Load()%7 == 0
				if bad {
					index[1] = n + g
				}
				loss := w.Tensor().IndexSelect(0, ops.FromSlice(h.dev, index)).Sum()
				err := ops.Update([]ops.Assignment{{Var: w, Value: w.Tensor().Sub(autograd.Grad(loss, w)[0])}}, loss)
				got, readErr := ops.ToSlice[float32](loss)
				switch err = errors.Join(err, readErr); {
				case errors.Is(err, ops.ErrClosed):
					return
				case bad != errors.Is(err, ops.ErrIndex) || !bad && (err != nil || got[0] != want):
					t.Errorf("goroutine %d, with index %v: got %v, %v; want %v", g, index, got, err, want)
					return
				case !bad:
					want -= 9
				}
			}
		})
	}
	for steps.Load() < 3000 && !t.Failed() {
		runtime.GC()
	}
	h.must(h.dev.Close())
	wg.Wait()
}

func TestALowLimitHasRoomForSmallTensorsOfAllSizes(t *testing.T) {
	h := newHabit(t, ops.MemoryLimit(100_000))
	var all []*ops.Tensor
	for n := 1; n <= 4096; n *= 2 {
		all = append(all, h.vector(slices.Repeat([]float32{1}, n)...).Sum())
	}
	h.equal(ops.Stack(0, all...).Sum(), 8191)
}

// A slow backend is a GPU whose reads wait until they are let through.
type slow struct {
	backend.Backend
	reading, proceed chan struct{}
}

type slowBuffer struct {
	backend.Buffer
	of slow
}

type slowExecutable struct{ backend.Executable }

func (slow) Info() backend.Info { return backend.Info{Name: "slow"} }

func (s slow) Alloc(bytes int) (backend.Buffer, error) {
	b, err := s.Backend.Alloc(bytes)
	return slowBuffer{b, s}, err
}

func (s slow) Compile(k backend.Kernel) (backend.Executable, error) {
	e, err := s.Backend.Compile(k)
	return slowExecutable{e}, err
}

func (e slowExecutable) Run(args []backend.Span) error {
	args = slices.Clone(args)
	for i, a := range args {
		args[i].Buffer = a.Buffer.(slowBuffer).Buffer
	}
	return e.Executable.Run(args)
}

func (b slowBuffer) Read(offset int, dst []byte) error {
	b.of.reading <- struct{}{}
	<-b.of.proceed
	return b.Buffer.Read(offset, dst)
}

func TestAReadHoldsNobodyUp(t *testing.T) {
	gpu := slow{cpu.New(), make(chan struct{}, 2), make(chan struct{})}
	h := habit{t, ops.NewDevice(gpu)}
	defer h.dev.Close()
	x, w := h.vector(1, 2).Add(1), ops.NewVar(h.vector(0, 0))
	var reader sync.WaitGroup
	reader.Go(func() { h.equal(x, 2, 3) })
	<-gpu.reading
	x.Free() // What is being read is not handed out again.
	for range 10 {
		h.must(ops.Update([]ops.Assignment{{Var: w, Value: w.Tensor().Add(1)}}, h.vector(7, 7).Neg()))
	}
	close(gpu.proceed)
	reader.Wait()
	h.equal(w, 10, 10)
}
