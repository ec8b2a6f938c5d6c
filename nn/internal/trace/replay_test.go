package trace_test

import (
	"errors"
	"runtime"
	"slices"
	"testing"

	"github.com/weft-ml/weft/backend"
	"github.com/weft-ml/weft/backend/cpu"
	"github.com/weft-ml/weft/encoding/array"
	"github.com/weft-ml/weft/internal/test/testenv"
	"github.com/weft-ml/weft/nn/internal/trace"
	"github.com/weft-ml/weft/ops"
)

// queueing is a CPU that passes for a GPU, which tells of bad data only when a result is read.
type queueing struct{ backend.Backend }

func (q queueing) Info() backend.Info {
	info := q.Backend.Info()
	info.Synchronous = false
	return info
}

func open(t *testing.T, b backend.Backend) *ops.Device {
	dev := ops.NewDevice(b)
	t.Cleanup(func() { dev.Close() })
	return dev
}

func record(t *testing.T, x *ops.Tensor, limit int, f func(*ops.Tensor) *ops.Tensor) *trace.Replay {
	t.Helper()
	x = trace.StandIn(x, limit)
	_, r, err := trace.Record([]*ops.Tensor{x}, []*ops.Tensor{f(x)})
	testenv.Must(t, err)
	return r
}

// run returns the result of a replay, which is nil if that does not apply.
func run(r *trace.Replay, x *ops.Tensor) ([]float32, error) {
	results, err := r.Run(x.Device(), []*ops.Tensor{x})
	if results == nil {
		return nil, err
	}
	return ops.ToSlice[float32](results[0])
}

func want(t *testing.T, r *trace.Replay, x *ops.Tensor, values ...float32) {
	t.Helper()
	if got, err := run(r, x); err != nil || !slices.Equal(got, values) {
		t.Errorf("got %v and %v, want %v", got, err, values)
	}
}

func TestAReplayRunsOnlyWhereTheGraphWouldBeTheSame(t *testing.T) {
	dev := open(t, cpu.New())
	ints := func(values ...int) *ops.Tensor { return ops.FromSlice(dev, values) }
	table := ops.NewVar(ops.FromSlice(dev, []float32{10, 20, 30}))
	lookUp := func(x *ops.Tensor) *ops.Tensor { return table.Tensor().IndexSelect(0, x).Add(0.5) }

	r := record(t, ints(0, 0), 3, lookUp)
	want(t, r, ints(2, 1), 30.5, 20.5)
	want(t, r, ints(3, 1))
	want(t, r, ints(-1, 1))
	want(t, r, ints(2))
	want(t, r, ops.FromSlice(dev, []int32{2, 1}))
	want(t, r, ints(2, 1).Maximum(0))
	want(t, r, ints(0, 1), 10.5, 20.5)

	table.Defer(table.Tensor().Neg())
	want(t, r, ints(2, 1))
	testenv.Must(t, table.Err())
	want(t, r, ints(2, 1))

	r = record(t, ints(0, 0), 0, lookUp)
	want(t, r, ints(2, 1), -29.5, -19.5)
	if _, err := run(r, ints(3, 1)); !errors.Is(err, ops.ErrIndex) {
		t.Errorf("an index out of range gave %v", err)
	}
	table.Free()
	want(t, r, ints(2, 1))
}

func TestAReplayWritesAsItsGraphWould(t *testing.T) {
	dev := open(t, cpu.New())
	sum := ops.NewVar(ops.Zeros(dev, ops.F32, 2), ops.WithoutPrevious())
	r := record(t, ops.FromSlice(dev, []int{0}), 0, func(x *ops.Tensor) *ops.Tensor {
		return sum.Defer(sum.Tensor().IndexAdd(0, x, ops.Ones(dev, ops.F32, 1))).Mul(2)
	})
	snapshot := sum.Tensor()
	want(t, r, ops.FromSlice(dev, []int{1}), 2, 2)
	if _, err := run(r, ops.FromSlice(dev, []int{2})); !errors.Is(err, ops.ErrIndex) {
		t.Errorf("an index out of range gave %v", err)
	}
	want(t, r, ops.FromSlice(dev, []int{1}), 2, 4)
	if got, err := ops.ToSlice[float32](snapshot); err != nil || !slices.Equal(got, []float32{1, 0}) {
		t.Errorf("an earlier read gave %v and %v", got, err)
	}
}

func TestWhatCannotBeRepeatedHasNoReplay(t *testing.T) {
	dev := open(t, cpu.New())
	rng, v := ops.NewRNG(dev, 1), ops.NewVar(ops.Zeros(dev, ops.F32, 2))
	for name, f := range map[string]func(*ops.Tensor) *ops.Tensor{
		"random":       func(x *ops.Tensor) *ops.Tensor { return x.Dropout(rng, 0.5) },
		"a kept value": func(x *ops.Tensor) *ops.Tensor { return v.Defer(x) },
		"data in sizes": func(x *ops.Tensor) *ops.Tensor {
			y, _ := x.MaskedSelect(x.Gt(1))
			return y
		},
		"an old read": func(x *ops.Tensor) *ops.Tensor {
			old := v.Tensor()
			testenv.Must(t, v.Assign(old.Add(1)))
			return x.Add(old)
		},
		"data in Go": func(x *ops.Tensor) *ops.Tensor {
			values, _ := ops.ToSlice[float32](x)
			return ops.Full(dev, ops.F32, values[0])
		},
	} {
		if record(t, ops.FromSlice(dev, []float32{1, 2}), 0, f) != nil {
			t.Errorf("one with %s has", name)
		}
	}
}

func TestAReplayKeepsItsHostFunctions(t *testing.T) {
	dev := open(t, cpu.New())
	r := record(t, ops.FromSlice(dev, []float32{1}), 0, func(x *ops.Tensor) *ops.Tensor {
		return ops.Host(ops.HostOp{Name: "Same", Run: func(in []array.Array) ([]array.Array, error) { return in, nil }}, x)[0]
	})
	runtime.GC()
	want(t, r, ops.FromSlice(dev, []float32{7}), 7)
}

func TestAnInputThatFailsLaterFailsItsReplay(t *testing.T) {
	dev := open(t, queueing{cpu.New()})
	queued := func(index int) *ops.Tensor {
		x := ops.FromSlice(dev, []float32{1, 2}).IndexSelect(0, ops.FromSlice(dev, []float32{float32(index)}).Cast(ops.I32))
		testenv.Must(t, ops.Eval(x))
		return x
	}
	double := func(x *ops.Tensor) *ops.Tensor { return x.Mul(2) }
	want(t, record(t, ops.FromSlice(dev, []float32{1}), 0, double), queued(1))

	first := queued(0)
	r := record(t, first, 0, double)
	want(t, r, queued(1), 4)
	if _, err := run(r, queued(2)); !errors.Is(err, ops.ErrIndex) {
		t.Errorf("an input with an index out of range gave %v", err)
	}
	_, err := first.Item()
	testenv.Must(t, err)
	want(t, r, ops.FromSlice(dev, []float32{5}), 10)
}
