package rewrite_test

import (
	"fmt"
	"math"
	"testing"

	"github.com/weft-ml/weft/autograd"
	"github.com/weft-ml/weft/backend/cpu"
	"github.com/weft-ml/weft/internal/test/testenv"
	"github.com/weft-ml/weft/nn/rewrite"
	"github.com/weft-ml/weft/ops"
)

type tensor = *ops.Tensor

func device(t *testing.T) *ops.Device {
	dev := ops.NewDevice(cpu.New())
	t.Cleanup(func() { dev.Close() })
	return dev
}

func one(rng *ops.RNG) []tensor { return []tensor{rng.RandN(ops.F32, 4, 6)} }

func rule(pattern, replace func(x tensor) tensor) rewrite.Rule {
	return rewrite.Rule{
		Name: "test", Inputs: one,
		Pattern: func(in ...tensor) tensor { return pattern(in[0]) },
		Replace: func(in ...tensor) tensor { return replace(in[0]) },
	}
}

func TestStandardRules(t *testing.T) {
	dev := device(t)
	for _, r := range rewrite.Standard() {
		if err := r.Check(dev); err != nil {
			t.Error(err)
		}
	}
}

func TestCheckFindsMistakes(t *testing.T) {
	dev := device(t)
	w := ops.NewVar(ops.Ones(dev, ops.F32, 6))
	for want, r := range map[string]rewrite.Rule{
		"by the replacement":   rule(tensor.GELU, tensor.GELUTanh),
		"replaces f32[4 6] by": rule(tensor.Exp, func(x tensor) tensor { return x.Sum() }),
		"does not apply":       rule(tensor.Exp, func(tensor) tensor { return nil }),
		"a Var":                rule(func(x tensor) tensor { return x.Mul(w) }, tensor.Exp),
		"inner sizes":          rule(func(x tensor) tensor { return x.MatMul(x) }, tensor.Exp),
		"no finite value":      rule(func(x tensor) tensor { return x.Add(math.NaN()) }, tensor.Exp),
	} {
		testenv.WantError(t, r.Check(dev), `rule "test"`, want)
	}
}

func TestWhatMatches(t *testing.T) {
	dev := device(t)
	pattern := func(x tensor) tensor { return x.Mul(x.Sum(-1, ops.Keep).Add(3).Sin()) }
	pass, rng := rewrite.NewPass(rule(pattern, func(x tensor) tensor { return ops.ZerosLike(x) })), ops.NewRNG(dev, 1)
	x, y := rng.RandN(ops.F32, 5, 5), rng.RandN(ops.F32, 5, 5)
	for name, c := range map[string]struct {
		t       tensor
		matches bool
	}{
		"other sizes":      {pattern(x), true},
		"another rank":     {pattern(rng.RandN(ops.F32, 2, 1, 3)), true},
		"another type":     {pattern(x.Cast(ops.F16)), true},
		"swapped operands": {ops.Full(dev, ops.F32, 3, 1).Add(x.Sum(1, ops.Keep)).Sin().Mul(x), true},
		"within a graph":   {pattern(x.Exp()).Transpose(0, 1).Tanh(), true},
		"another number":   {x.Mul(x.Sum(-1, ops.Keep).Add(3.001).Sin()), false},
		"another axis":     {x.Mul(x.Sum(0, ops.Keep).Add(3).Sin()), false},
		"a dropped axis":   {x.Mul(x.Sum(-1).Add(3).Sin()), false},
		"two tensors":      {y.Mul(x.Sum(-1, ops.Keep).Add(3).Sin()), false},
	} {
		size, err := pass.Apply(c.t)[0].Abs().Sum().Item()
		if testenv.Must(t, err); (size == 0) != c.matches {
			t.Errorf("%s: the result has size %v", name, size)
		}
	}
}

func TestGradientsPassWhatIsRebuilt(t *testing.T) {
	dev := device(t)
	w := ops.NewVar(ops.NewRNG(dev, 1).RandN(ops.F32, 6, 6))
	loss := func() tensor {
		return w.Tensor().Mul(w.Tensor().Tanh()).Exp().Log().Softmax(0).MatMul(w).Square().Sum()
	}
	pass := rewrite.NewPass(rule(func(x tensor) tensor { return x.Exp().Log() }, func(x tensor) tensor { return x }))
	old := loss()
	rewritten := pass.Apply(old)[0]
	difference, err := autograd.Grad(rewritten, w)[0].Sub(autograd.Grad(loss(), w)[0]).Abs().Max().Item()
	if err != nil || difference > 1e-4 || rewritten == old {
		t.Errorf("the gradients differ by %v (%v), or nothing was rewritten", difference, err)
	}
}

func Example() {
	dev := ops.NewDevice(cpu.New())
	defer dev.Close()
	rule := rewrite.Rule{
		Name:    "softplus",
		Inputs:  func(rng *ops.RNG) []*ops.Tensor { return []*ops.Tensor{rng.RandN(ops.F32, 100)} },
		Pattern: func(in ...*ops.Tensor) *ops.Tensor { return in[0].Exp().Add(1).Log() },
		Replace: func(in ...*ops.Tensor) *ops.Tensor { return in[0].Softplus() },
	}
	fmt.Println(rule.Check(dev))
	y := ops.FromSlice(dev, []float32{1000}).Exp().Add(1).Log()
	fmt.Println(rewrite.NewPass(rule).Apply(y)[0].Item())
	// Output:
	// <nil>
	// 1000 <nil>
}
