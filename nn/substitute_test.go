package nn_test

import (
	"strings"
	"testing"

	"github.com/weft-ml/weft/autograd"
	"github.com/weft-ml/weft/internal/test/testenv"
	"github.com/weft-ml/weft/nn"
	"github.com/weft-ml/weft/nn/internal/oracle"
	"github.com/weft-ml/weft/nn/optim"
	"github.com/weft-ml/weft/ops"
)

// The loss is w⁴, as the weight is used twice. An inner step takes w to w' = w - 0.4w³, so the
// outer gradient is 4w'³·(1 - 1.2w²).
func TestAGradientGoesThroughAnInnerStep(t *testing.T) {
	rng := oracle.RNG(t)
	x := ops.Ones(rng.Device(), ops.F32, 1, 1)
	model := nn.Sequential(&nn.Linear{Weight: ops.NewVar(x.Mul(0.5))}, &nn.Linear{})
	weight := model[0].(*nn.Linear).Weight
	model[1].(*nn.Linear).Weight = weight
	loss := func(m nn.Sequence) *ops.Tensor { return m.Forward(x).Square().Sum() }

	adapted := nn.Substitute(model, nn.State{"1.weight": weight.Tensor().Sub(autograd.Grad(loss(model), weight)[0].Mul(0.1))})
	const inner = 0.45
	oracle.Is(t, "the gradient by the view's parameter", autograd.Grad(loss(adapted), nn.Parameters(adapted)[0].Var)[0], 1e-6, 4*inner*inner*inner)
	testenv.Must(t, optim.NewSGD(model, 1).Minimize(loss(adapted)))
	oracle.Is(t, "the weight", weight, 1e-6, 0.5-4*inner*inner*inner*0.7)

	for says, f := range map[string]func(){
		"has no Var":        func() { nn.Substitute(model, nn.State{"0.bias": x}) },
		"of shape [1 1]":    func() { nn.Substitute(model, nn.State{"0.weight": x.Reshape(1)}) },
		"is tied":           func() { nn.Substitute(model, nn.State{"0.weight": x, "1.weight": x.Neg()}) },
		"cannot be changed": func() { optim.NewSGD(adapted, 1) },
	} {
		if err := ops.Try(f); err == nil || !strings.Contains(err.Error(), says) {
			t.Errorf("got %v, want %q", err, says)
		}
	}
}
