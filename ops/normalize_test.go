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
