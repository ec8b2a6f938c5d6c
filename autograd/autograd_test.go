package autograd_test

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"testing"

	"github.com/weft-ml/weft"
	"github.com/weft-ml/weft/autograd"
	"github.com/weft-ml/weft/backend/cpu"
	"github.com/weft-ml/weft/internal/test/testenv"
	"github.com/weft-ml/weft/ops"
)

func open(t *testing.T) *ops.Device {
	dev, err := weft.Open("auto")
	testenv.Must(t, err)
	t.Cleanup(func() { dev.Close() })
	return dev
}

func read(t *testing.T, xs ...*ops.Tensor) (all []float64) {
	t.Helper()
	testenv.Must(t, ops.Eval(xs...))
	for _, x := range xs {
		values, err := ops.ToSlice[float64](x)
		testenv.Must(t, err)
		all = append(all, values...)
	}
	return all
}

func wantNear(t *testing.T, got, want []float64) {
	t.Helper()
	if !slices.EqualFunc(got, want, func(a, b float64) bool { return math.Abs(a-b) <= 1e-10*(1+math.Abs(b)) }) {
		t.Errorf("got %v, want %v", got, want)
	}
}

func ExampleGrad_secondOrder() {
	dev := ops.NewDevice(cpu.New())
	defer dev.Close()

	x := ops.FromSlice(dev, []float32{1, 2})
	slope := autograd.Grad(x.Pow(3).Sum(), x)[0]
	fmt.Println(slope, autograd.Grad(slope.Sum(), x)[0])
	// Output: [ 3. 12.] [ 6. 12.]
}

// A straight-through estimator rounds, and has the gradient of doing nothing.
func ExampleCustom() {
	dev := ops.NewDevice(cpu.New())
	defer dev.Close()

	x := ops.FromSlice(dev, []float32{0.4, 1.7})
	y := autograd.Custom("Quantize", x.Round(), func(g *ops.Tensor) []*ops.Tensor { return []*ops.Tensor{g} }, x)
	fmt.Println(y, autograd.Grad(y.Square().Sum(), x)[0])
	// Output: [0. 2.] [0. 4.]
}

func ExampleCheck() {
	dev := ops.NewDevice(cpu.New())
	defer dev.Close()

	cube := func(xs ...*ops.Tensor) *ops.Tensor {
		x := xs[0]
		return autograd.Custom("Cube", x.Pow(3), func(g *ops.Tensor) []*ops.Tensor {
			return []*ops.Tensor{g.Mul(x.Square()).Mul(3)}
		}, x)
	}
	fmt.Println(autograd.Check(cube, []*ops.Tensor{ops.FromSlice(dev, []float64{-1, 0.5, 2})}))
	// Output: <nil>
}

func TestCustomSumsOverBroadcastAndRunsOnce(t *testing.T) {
	dev := open(t)
	x, w := ops.FromSlice(dev, []float64{1, 2, 3}), ops.NewVar(ops.Full(dev, ops.F64, 2))
	scale, unused, calls := w.Tensor(), x.Neg(), 0
	y := autograd.Custom("Scale", x.Mul(scale), func(g *ops.Tensor) []*ops.Tensor {
		calls++
		return []*ops.Tensor{g.Mul(10), g.Mul(x), nil}
	}, x, scale, unused)
	wantNear(t, read(t, autograd.Grad(y.Sum(), x, w, unused)...), []float64{10, 10, 10, 6, 0, 0, 0})
	if calls != 1 {
		t.Errorf("backward ran %d times", calls)
	}
}

func TestCustomRefusesGradientsThatDoNotFit(t *testing.T) {
	x := ops.Ones(open(t), ops.F32, 2, 3)
	for _, grads := range [][]*ops.Tensor{nil, {x, x}, {x.Cast(ops.F64)}, {x.Transpose(0, 1)}, {x.Sum(0)}, {x.Expand(2, 2, 3)}} {
		y := autograd.Custom("Mine", x.Exp(), func(*ops.Tensor) []*ops.Tensor { return grads }, x)
		testenv.WantError(t, ops.Try(func() { autograd.Grad(y.Sum(), x) }), "Mine(", "gradient")
	}
}

func TestCheckFindsWrongGradients(t *testing.T) {
	dev := open(t)
	x := ops.FromSlice(dev, []float64{1, 2, 3, 4}, 2, 2)
	identityWith := func(backward func(*ops.Tensor) *ops.Tensor) func(...*ops.Tensor) *ops.Tensor {
		return func(xs ...*ops.Tensor) *ops.Tensor {
			return autograd.Custom("Wrong", xs[1], func(g *ops.Tensor) []*ops.Tensor { return []*ops.Tensor{backward(g)} }, xs[1]).Add(xs[0])
		}
	}
	slightly := identityWith(func(g *ops.Tensor) *ops.Tensor { return g.Mul(ops.Where(x.Eq(3), 1.001, ops.OnesLike(x))) })
	for place, f := range map[string]func(...*ops.Tensor) *ops.Tensor{
		"[1 0]": slightly,
		"[0 1]": identityWith(func(g *ops.Tensor) *ops.Tensor { return g.Transpose(0, 1) }),
		"[1 1]": identityWith(func(g *ops.Tensor) *ops.Tensor { return g.MaskedFill(x.Eq(4), math.NaN()) }),
	} {
		err := autograd.Check(f, []*ops.Tensor{x, x})
		if testenv.WantError(t, err, "input 1", place); !errors.Is(err, autograd.ErrMismatch) {
			t.Errorf("%v is not an ErrMismatch", err)
		}
	}
	testenv.Must(t, autograd.Check(slightly, []*ops.Tensor{x, x}, autograd.Tolerance(0, 0.01), autograd.Step(1e-3)))
	testenv.WantError(t, autograd.Check(slightly, []*ops.Tensor{x, x.Cast(ops.F32)}), "input 1", "need f64")
	testenv.WantError(t, autograd.Check(slightly, []*ops.Tensor{x.Cast(ops.I32)}), "no input")
}

// plainly is Recompute that saves nothing.
func plainly(f func(*ops.Tensor) *ops.Tensor, x *ops.Tensor) *ops.Tensor { return f(x) }

type applier = func(func(*ops.Tensor) *ops.Tensor, *ops.Tensor) *ops.Tensor

func TestRecomputeChangesNoResult(t *testing.T) {
	dev := open(t)
	run := func(apply applier, peek bool) []float64 {
		rng := ops.NewRNG(dev, 1)
		x, outer := rng.RandN(ops.F64, 3, 4), rng.RandN(ops.F64, 4)
		w, calls := ops.NewVar(rng.RandN(ops.F64, 4, 4)), ops.NewVar(ops.Zeros(dev, ops.F64))
		var inner *ops.Tensor
		block := func(x *ops.Tensor) *ops.Tensor {
			inner = apply(func(x *ops.Tensor) *ops.Tensor { return x.LayerNorm(1, outer, nil, 1e-5).Linear(w, nil).GELU() }, x)
			if peek {
				read(t, inner)
			}
			y := inner.Dropout(rng, 0.3).IndexSelect(0, ops.NewVar(ops.FromSlice(dev, []int{2, 0, 0})).Tensor())
			return x.Add(y.Attention(y, inner, ops.Causal())).After(calls.Defer(calls.Tensor().Add(1)))
		}
		loss := apply(block, apply(block, x)).Sin().Sum()
		grads := autograd.Grad(loss, x, w, outer, inner)
		second := autograd.Grad(grads[0].Square().Sum(), x, w, outer)
		return append(read(t, slices.Concat(grads, second, []*ops.Tensor{loss})...), read(t, calls.Tensor())...)
	}
	want := run(plainly, false)
	wantNear(t, run(autograd.Recompute, false), want)
	wantNear(t, run(autograd.Recompute, true), want)
}

func TestRecomputeSavesMemory(t *testing.T) {
	dev := open(t)
	rng := ops.NewRNG(dev, 1)
	up, down := ops.NewVar(rng.RandN(ops.F32, 512, 32)), ops.NewVar(rng.RandN(ops.F32, 32, 512))
	block := func(x *ops.Tensor) *ops.Tensor {
		return x.Linear(up, nil).GELU().Dropout(rng, 0.1).Linear(down, nil).Add(x)
	}
	arena := func(apply applier) int {
		x := rng.RandN(ops.F32, 8192, 32)
		for range 16 {
			x = apply(block, x)
		}
		loss := x.Square().Sum()
		report, err := ops.Explain(loss, autograd.Grad(loss, up, down)...)
		testenv.Must(t, err)
		return report.Arena
	}
	if plain, saving := arena(plainly), arena(autograd.Recompute); saving > plain/6 {
		t.Errorf("16 blocks take %d bytes with Recompute and %d without", saving, plain)
	}
}
