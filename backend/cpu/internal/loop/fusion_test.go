package loop

import (
	"slices"
	"testing"

	"github.com/weft-ml/weft/backend"
	"github.com/weft-ml/weft/backend/cpu/internal/pool"
	"github.com/weft-ml/weft/backend/cpu/internal/reference"
	"github.com/weft-ml/weft/backend/cpu/internal/simd"
	"github.com/weft-ml/weft/internal/kernel/nest"
	"github.com/weft-ml/weft/nn"
	"github.com/weft-ml/weft/ops"
)

// What the routines compute is tested in package cpu.

// counting is the reference, and counts the fused routines in the usual path of each loop.
type counting struct {
	reference.Backend
	target pool.Target
	fused  *int
	calls  *[]call // if set, gets those of the last loop
}

func (c counting) Compile(k backend.Kernel) (backend.Executable, error) {
	b, t, _ := prepare(c.target, nest.Of(k.(*backend.Loop), 0))
	p := newProgram(c.target, b, t, 1)
	calls := p.last
	if p.shortcut != nil {
		calls = slices.Concat(p.shortcut.test, p.shortcut.calls)
	}
	for _, pass := range p.passes {
		calls = slices.Concat(calls, pass.each)
	}
	if c.calls != nil {
		*c.calls = calls
	}
	*c.fused += len(slices.DeleteFunc(slices.Clone(calls), func(c call) bool { return c.fused == nil }))
	return c.Backend.Compile(k)
}

func TestEachNormalisationHasAFusedRoutine(t *testing.T) {
	c := counting{target: pool.Target{Set: simd.New(simd.Available()[0]), Threads: 1}, fused: new(int)}
	if c.target.Fusions == nil {
		t.Skip("needs assembly")
	}
	c.target.Chains = nil
	dev := ops.NewDevice(c)
	defer dev.Close()
	x, w := ops.NewRNG(dev, 1).Rand(ops.F32, 5, 30, 96), ops.NewRNG(dev, 2).Rand(ops.F32, 96)
	group := nn.NewGroupNorm(dev, 5, 30)
	if err := ops.Eval(x, w); err != nil {
		t.Fatal(err)
	}
	for name, y := range map[string]*ops.Tensor{
		"LayerNorm": x.LayerNorm(1, w, w, 1e-5), "LayerNorm without a bias": x.LayerNorm(1, w, nil, 1e-5),
		"LayerNorm without weights": x.LayerNorm(1, nil, nil, 1e-5), "RMSNorm": x.RMSNorm(1, w, 1e-5), "GroupNorm": group.Forward(x),
	} {
		want := 2 // the variance and the result
		if *c.fused = 0; name == "RMSNorm" {
			want = 1
		}
		if err := ops.Eval(y); err != nil || *c.fused != want {
			t.Errorf("%s has %d fused routines, want %d (%v)", name, *c.fused, want, err)
		}
	}
}

func TestActivationsAndPolynomialsHaveFusedRoutines(t *testing.T) {
	c := counting{target: pool.Target{Set: simd.New(simd.Available()[0]), Threads: 1}, fused: new(int)}
	if c.target.Fusions == nil {
		t.Skip("needs assembly")
	}
	c.target.Chains = nil
	dev := ops.NewDevice(c)
	defer dev.Close()
	x := ops.FromSlice(dev, make([]float32, 300))
	for name, y := range map[string]*ops.Tensor{
		"Hardswish": x.Hardswish(), "Hardsigmoid": x.Hardsigmoid(), "NaNToNum": x.NaNToNum(nil, nil, nil), "Clamp": x.Clamp(1, 2), "Atan": x.Atan(),
		"NaNSum": x.NaNSum(),
	} {
		*c.fused = 0
		if err := ops.Eval(y); err != nil || *c.fused == 0 {
			t.Errorf("%s has no fused routine (%v)", name, err)
		}
	}
}

func TestElementwiseWorkIsOneChain(t *testing.T) {
	c := counting{target: pool.Target{Set: simd.New(simd.Available()[0]), Threads: 1}, fused: new(int), calls: new([]call)}
	if c.target.Chains == nil {
		t.Skip("needs AVX-512 and Linux")
	}
	dev := ops.NewDevice(c)
	defer dev.Close()
	x := ops.FromSlice(dev, make([]float32, 300))
	for name, y := range map[string]*ops.Tensor{"GELU": x.GELU(), "SiLU in BF16": x.SiLU().Cast(ops.BF16), "Atan": x.Atan(), "Hardswish": x.Hardswish()} {
		if err := ops.Eval(y); err != nil || len(*c.calls) != 1 || (*c.calls)[0].chain == nil {
			t.Errorf("%s takes %d calls, want one of a chain (%v)", name, len(*c.calls), err)
		}
	}
}
