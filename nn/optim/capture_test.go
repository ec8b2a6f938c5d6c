package optim_test

import (
	"testing"

	"github.com/weft-ml/weft/internal/test/testenv"
	"github.com/weft-ml/weft/nn"
	"github.com/weft-ml/weft/nn/internal/oracle"
	"github.com/weft-ml/weft/nn/optim"
	"github.com/weft-ml/weft/ops"
)

// A residual lists the layer that its Func captures.
type residual struct {
	Inner *nn.Linear
	Apply nn.Func
}

//go:noinline
func newResidual(rng *ops.RNG) *residual {
	inner := nn.NewLinear(rng, 2, 2)
	return &residual{inner, func(x *ops.Tensor) *ops.Tensor { return x.Add(inner.Forward(x)) }}
}

func (r *residual) Forward(x *ops.Tensor) *ops.Tensor { return r.Apply.Forward(x) }

type private struct {
	First *nn.Linear
	then  nn.Layer
}

func (p private) Forward(x *ops.Tensor) *ops.Tensor { return p.then.Forward(p.First.Forward(x)) }

func TestALayerThatAFuncCapturesIsAnError(t *testing.T) {
	rng := oracle.RNG(t)
	x, own, hidden := rng.RandN(ops.F32, 3, 2), nn.NewLinear(rng, 2, 2), nn.NewLinear(rng, 2, 2)
	cloned, err := nn.Clone(newResidual(rng))
	testenv.Must(t, err)
	for name, m := range map[string]nn.Layer{
		`"1"`:     nn.Sequential(own, nn.Func(hidden.Forward)),
		`"0"`:     nn.Mixed(nn.Sequential(nn.Func(func(x *ops.Tensor) *ops.Tensor { return nn.Func(hidden.Forward).Forward(x).Tanh() }), own), ops.F16),
		`"then"`:  private{own, nn.Func(hidden.Forward)},
		`"apply"`: cloned,
	} {
		loss := func() *ops.Tensor { return nn.Func(m.Forward).Forward(x).Sum() }
		early, before := loss(), stateOf(t, m)
		testenv.Must(t, ops.Eval(early))
		opt := optim.NewSGD(m, 0.1)
		for _, l := range []*ops.Tensor{early, early, loss()} {
			testenv.WantError(t, opt.Minimize(l), "nn.Func "+name, `"weight"`, "Detach")
		}
		wantState(t, m, before)
	}
}

func TestWhatAFuncMayRead(t *testing.T) {
	rng := oracle.RNG(t)
	x, own, other, teacher := rng.RandN(ops.F32, 3, 2), nn.NewLinear(rng, 2, 2), nn.NewLinear(rng, 2, 2), newResidual(rng)
	constant, order := rng.RandN(ops.F32, 2), ops.NewVar(ops.FromSlice(rng.Device(), []int{1, 0}))
	for name, f := range map[string]nn.Layer{
		"a constant":        nn.Func(func(x *ops.Tensor) *ops.Tensor { return x.Mul(constant) }),
		"indices":           nn.Func(func(x *ops.Tensor) *ops.Tensor { return x.IndexSelect(1, order.Tensor()) }),
		"a detached layer":  nn.Func(func(x *ops.Tensor) *ops.Tensor { return x.Add(other.Forward(x).Detach()) }),
		"the model's layer": nn.Func(own.Forward),
		"the teacher's kin": newResidual(rng),
	} {
		m := nn.Sequential(f, own)
		opt := optim.NewSGD(m, 0.1)
		for range 2 {
			if err := opt.Minimize(nn.MSE(m.Forward(other.Forward(x)), teacher.Forward(x))); err != nil {
				t.Errorf("%s: %v", name, err)
			}
		}
	}
}
