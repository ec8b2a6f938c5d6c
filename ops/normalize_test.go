package ops_test

import (
	"slices"
	"strings"
	"testing"

	"github.com/weft-ml/weft/autograd"
	"github.com/weft-ml/weft/backend/cpu"
	"github.com/weft-ml/weft/internal/test/testenv"
	"github.com/weft-ml/weft/ops"
)

// After a convolution a CPU reduces channel by channel. That must give what the rows of a group do, also in two derivatives.
func TestGroupNormAfterAConvolution(t *testing.T) {
	dev := ops.NewDevice(cpu.New())
	defer dev.Close()
	rng := ops.NewRNG(dev, 1)
	x, filters := rng.RandN(ops.F64, 3, 2, 11, 13), rng.RandN(ops.F64, 6, 2, 3, 3)
	weight, bias := rng.RandN(ops.F64, 6), rng.RandN(ops.F64, 6)
	testenv.Must(t, ops.Eval(x, filters, weight, bias))
	derivatives := func(y *ops.Tensor) []*ops.Tensor {
		first := autograd.Grad(y.Sin().Sum(), filters, weight, bias)
		return slices.Concat([]*ops.Tensor{y}, first, autograd.Grad(first[0].Square().Sum(), filters, weight))
	}
	for _, groups := range []int{1, 2, 6} {
		y := x.Conv2d(filters, nil).Tanh().GroupNorm(groups, weight, bias, 0.1)
		got := derivatives(y)
		reports, err := dev.Profile(func() error { return ops.Eval(y) })
		if testenv.Must(t, err); !strings.Contains(reports[0].String(), "loop 3 99* 6:") {
			t.Errorf("no loop reduces the pixels with the channels last:\n%v", reports[0])
		}
		rows, _, _ := x.Conv2d(filters, nil).Tanh().Reshape(3, groups, -1).Standardize(0.1, -1)
		for i, want := range derivatives(rows.Reshape(y.Shape()...).Mul(weight.Reshape(6, 1, 1)).Add(bias.Reshape(6, 1, 1))) {
			if off, err := got[i].Sub(want).Abs().Max().Div(want.Abs().Max()).Item(); err != nil || !(off <= 1e-12) {
				t.Errorf("with %d groups, result %d is off by %v, %v", groups, i, off, err)
			}
		}
	}
}

// Halves have their moments taken in one pass, which must not lose them at an offset that differs from channel to channel.
func TestGroupNormOfHalvesFarFromZero(t *testing.T) {
	dev := ops.NewDevice(cpu.New())
	defer dev.Close()
	rng := ops.NewRNG(dev, 1)
	offsets := ops.FromSlice(dev, []float32{2000, 2003, 1990, -9, 0, 9, 7, 7, 7}, 9, 1, 1)
	spreads := ops.FromSlice(dev, []float32{2, 1, 3, 0.1, 1, 0, 0, 0, 0}, 9, 1, 1)
	x := rng.RandN(ops.F32, 2, 9, 30, 31).Mul(spreads).Add(offsets).Cast(ops.F16)
	testenv.Must(t, ops.Eval(x))
	got := x.Conv2d(ops.Ones(dev, ops.F16, 9, 1, 1, 1), nil, ops.Groups(9)).GroupNorm(3, nil, nil, 1e-5)
	want := x.Cast(ops.F64).GroupNorm(3, nil, nil, 1e-5)
	if off, err := got.Cast(ops.F64).Sub(want).Abs().Div(want.Abs().Add(0.1)).Max().Item(); err != nil || !(off <= 0x1p-10) {
		t.Errorf("off by %v of the result, %v", off, err)
	}
}
