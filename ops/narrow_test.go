package ops_test

import (
	"errors"
	"slices"
	"testing"

	"github.com/weft-ml/weft/autograd"
	"github.com/weft-ml/weft/backend"
	"github.com/weft-ml/weft/backend/cpu"
	"github.com/weft-ml/weft/internal/test/testenv"
	"github.com/weft-ml/weft/ops"
)

// queued is a CPU that claims to queue its work, as a GPU does.
type queued struct{ backend.Backend }

func (q queued) Info() backend.Info {
	info := q.Backend.Info()
	info.Synchronous = false
	return info
}

func TestTheNarrowCopyOfAWeightFollowsEveryWrite(t *testing.T) {
	const side = 512
	train := func(b backend.Backend) (seen []float32, casts int) {
		dev := ops.NewDevice(b)
		defer dev.Close()
		rng := ops.NewRNG(dev, 1)
		w, x := ops.NewVar(rng.RandN(ops.F32, side, side).Mul(0.02)), rng.RandN(ops.BF16, 2, side)
		testenv.Must(t, ops.Eval(x))
		forward := func() *ops.Tensor { return x.Linear(w.Tensor().Cast(ops.BF16), nil) }
		see := func(y *ops.Tensor) {
			values, err := ops.ToSlice[float32](y.Cast(ops.F32))
			testenv.Must(t, err)
			seen = append(seen, values...)
		}
		step := func(label float32) (*ops.Tensor, error) {
			y := forward()
			loss := y.CrossEntropy(ops.FromSlice(dev, []float32{0, label}, 2).Cast(ops.I64)).Sum()
			if err := ops.Update([]ops.Assignment{{Var: w, Value: w.Tensor().Sub(autograd.Grad(loss, w)[0].Mul(1e-3))}}, loss); err != nil {
				return nil, err
			}
			_, err := loss.Item()
			return y, err
		}
		for _, between := range []func() error{
			func() error { return nil },
			func() error { return w.Assign(w.Tensor().Mul(0.5)) },
			func() error { return nil },
			func() error {
				if _, err := step(side); !errors.Is(err, ops.ErrIndex) {
					t.Errorf("a label out of range gives %v", err)
				}
				return nil
			},
		} {
			y, err := step(1)
			testenv.Must(t, err)
			see(y) // from the previous value
			testenv.Must(t, between())
			see(forward())
		}
		reports, err := dev.Profile(func() error { _, err := step(1); return err })
		testenv.Must(t, err)
		for _, k := range reports[len(reports)-1].Kernels {
			if l, ok := k.Kernel.(*backend.Loop); ok && len(l.Body) == 3 && len(l.Axes) == 1 && l.Axes[0].Size == side*side {
				casts++
			}
		}
		return seen, casts
	}
	want, plain := train(cpu.New())
	if got, casts := train(queued{cpu.New()}); !slices.Equal(got, want) || casts != 0 || plain != 1 {
		t.Errorf("with %d casts a step in place of %d, the results are equal: %v", casts, plain, slices.Equal(got, want))
	}
}
