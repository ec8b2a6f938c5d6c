package cuda

// These tests meet faults as a program does, through package ops.

import (
	"errors"
	"fmt"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/weft-ml/weft/autograd"
	"github.com/weft-ml/weft/internal/test/testenv"
	"github.com/weft-ml/weft/ops"
)

// A learner has weights that all start at 1, and grow by exactly 1 with each step.
type learner struct {
	w     *ops.Var
	value float32
}

func newLearner(dev *ops.Device) *learner {
	return &learner{ops.NewVar(ops.Ones(dev, ops.F32, 2, 2)), 1}
}

// step takes a step on a batch of some rows, and checks its loss.
func (l *learner) step(rows int, also ...*ops.Tensor) error {
	x := ops.FromSlice(l.w.Device(), slices.Repeat([]float32{1}, 2*rows), rows, 2)
	loss := x.MatMul(l.w).ReLU().Sum()
	next := l.w.Tensor().Add(autograd.Grad(loss, l.w)[0].Div(rows))
	if err := ops.Update([]ops.Assignment{{Var: l.w, Value: next}}, append(also, loss)...); err != nil {
		return err
	}
	l.value++
	return wantAll(loss, 4*float32(rows)*(l.value-1))
}

func (l *learner) train(steps int) (err error) {
	for i := 0; i < steps && err == nil; i++ {
		err = l.step(2)
	}
	return err
}

func wantAll(x ops.Value, want float32) error {
	got, err := ops.ToSlice[float32](x)
	if err == nil && slices.ContainsFunc(got, func(v float32) bool { return v != want }) {
		return fmt.Errorf("got %v, want %v", got, want)
	}
	return err
}

func TestSmallerBatchFitsAfterOutOfMemory(t *testing.T) {
	onBoth(t, 4<<20, func(t *testing.T, d *device) {
		dev, memory := ops.NewDevice(d), d.Info().Memory
		l := newLearner(dev)
		check(t, l.train(4))
		var free int
		check(t, d.do(func() (err error) { free, err = d.driver.Available(); return err }))
		must(d.Alloc(free / 2))(t) // as another process would

		// The pool knows that the first is too much, and only the driver that the second is.
		for _, bytes := range []int{2 * memory, free / 8 * 5} {
			err := l.step(2, ops.Ones(dev, ops.F32, bytes/4).Mul(l.w.Tensor().Sum()))
			if testenv.WantError(t, err, "asked for", "held", "free"); !errors.Is(err, ops.ErrOutOfMemory) {
				t.Errorf("%v is not ErrOutOfMemory", err)
			}
			check(t, errors.Join(wantAll(l.w, l.value), l.train(2)))
		}
		check(t, dev.Close())
	})
}

// The first and the last call of each function fail as they would on a full card.
func TestTrainingGoesOnAfterAFailedCall(t *testing.T) {
	sound := newFake(t)
	check(t, newLearner(ops.NewDevice(sound.open(DriverOnly()))).train(4))
	for symbol, calls := range sound.calls {
		for _, nth := range slices.Compact([]int{1, calls}) {
			f := newFake(t)
			f.fail = func(s string) uintptr {
				if s == symbol && f.calls[s] == nth {
					return resultOutOfMemory
				}
				return 0
			}
			d, err := open(0, configure([]Option{f.option, DriverOnly()}))
			if err != nil {
				continue
			}
			dev := ops.NewDevice(d)
			l := newLearner(dev)
			if err := l.train(4); err != nil && !errors.Is(err, ops.ErrOutOfMemory) {
				t.Errorf("%v is not ErrOutOfMemory", err)
			}
			f.mu.Lock()
			f.fail = nil
			f.mu.Unlock()
			l.value = 7
			if err := errors.Join(l.w.Assign(ops.Full(dev, ops.F32, 7, 2, 2)), l.train(3), dev.Close()); err != nil {
				t.Error(err)
			}
			if f.checkReleased(); t.Failed() {
				t.Fatalf("with call %d of %s failing", nth, symbol)
			}
		}
	}
}

func TestEveryOperationReportsADeadContext(t *testing.T) {
	f := newFake(t)
	dev := ops.NewDevice(must(open(0, configure([]Option{f.option})))(t))
	l := newLearner(dev)
	check(t, l.train(4))
	f.mu.Lock()
	f.dead = resultIllegalAddress
	f.mu.Unlock()
	for _, err := range []error{
		l.step(2), l.step(3), wantAll(l.w, l.value), newLearner(dev).w.Assign(l.w.Tensor()), dev.Synchronize(), dev.Close(),
	} {
		wantError(t, err, "a fault has killed the CUDA context")
	}
}

// effort returns the first amount for a fake, whose kernels are interpreted, and the second for a GPU.
func effort(d *device, fake, gpu int) int {
	if d.card.Name == "Fake" {
		return fake
	}
	return gpu
}

// Dropped tensors give their memory to other goroutines while kernels that use it may still be queued.
func TestManyLearnersUnderTheCollector(t *testing.T) {
	onBoth(t, 8<<20, func(t *testing.T, d *device) {
		dev := ops.NewDevice(d)
		var steps atomic.Int64
		var group sync.WaitGroup
		for g := range 64 {
			group.Go(func() {
				l := newLearner(dev)
				for i := g; ; i++ {
					if err := l.step(1 << (i % 3)); err != nil {
						if !errors.Is(err, ops.ErrClosed) {
							t.Error(err)
						}
						return
					}
					steps.Add(1)
				}
			})
		}
		for int(steps.Load()) < effort(d, 300, 20_000) && !t.Failed() {
			runtime.GC()
		}
		check(t, dev.Close())
		group.Wait()
	})
}

func TestManyShapesStayWithinTheCaches(t *testing.T) {
	onBoth(t, 8<<20, func(t *testing.T, d *device) {
		dev, shapes := ops.NewDevice(d), effort(d, 1500, 10_000)
		counting := ops.Arange(dev, ops.I32, 0, shapes+1, 1).Cast(ops.F32)
		check(t, ops.Eval(counting))
		for n := 1; n <= shapes; n++ {
			y := counting.Narrow(0, n, 1).Expand(1+n%100, 1+n/100).Add(1)
			check(t, wantAll(y, float32(n+1)))
			y.Free()
		}
		const plans, idleKernels = 256, 1024 // and a plan here has one kernel
		executables := 0
		for child := range d.children {
			if _, ok := child.(*executable); ok {
				executables++
			}
		}
		d.modules.mu.Lock()
		s, idle := dev.Stats(), d.modules.idle.Len()
		if d.modules.mu.Unlock(); s.PlanMisses > 8 || s.Plans > plans || executables > plans+idleKernels || idle > 2*maxIdleModules || s.Held > 320<<20 {
			t.Errorf("there are %d executables and %d idle modules, with %+v", executables, idle, s)
		}
		check(t, dev.Close())
	})
}
