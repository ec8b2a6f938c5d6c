package webgpu

import (
	"bytes"
	"errors"
	"flag"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/weft-ml/weft/backend"
	"github.com/weft-ml/weft/conformance"
	"github.com/weft-ml/weft/internal/kernel/scalar"
	"github.com/weft-ml/weft/internal/kernel/spec"
	"github.com/weft-ml/weft/internal/test/kerneltest"
	"github.com/weft-ml/weft/internal/test/testenv"
)

var more = flag.Int("more", 1, "multiply the number of random cases by this `factor`")

// mustRun is kerneltest.Run for kernels that may not be declined.
func mustRun(t *testing.T, b backend.Backend, cases ...kerneltest.Case) {
	for _, c := range cases {
		if err := kerneltest.Compare(b, c); err != nil {
			t.Errorf("%s: %v", c.Name, err)
		}
	}
}

// withoutF64 has I64 take the place of F64, in a loop on whole numbers.
func withoutF64(c kerneltest.Case) kerneltest.Case {
	l := c.Kernel.(*backend.Loop)
	for i := range l.Args {
		if l.Args[i].DType == backend.F64 {
			l.Args[i].DType = backend.I64
		}
	}
	for i := range l.Body {
		if l.Body[i].Type == backend.F64 {
			l.Body[i].Type = backend.I64
		}
	}
	return c
}

func TestRandomLoops(t *testing.T) {
	d := open(t)
	for seed := range uint64(16 * *more) {
		mustRun(t, d, withoutF64(kerneltest.RandomLoop(seed, []int{3000, 200000}[seed%2])))
	}
}

func TestEachLayoutOfAKernel(t *testing.T) {
	const f32 = backend.F32
	mask := kerneltest.NewLoop(1 << 15)
	mask.Store(mask.Op(backend.Not, mask.Load(backend.Bool)))
	mustRun(t, open(t),
		kerneltest.Chain(backend.BF16, 40, 1024), kerneltest.Case{Name: "vectors of bools", Kernel: mask.Loop},
		kerneltest.LayerNorm(f32, 70, 512, true), kerneltest.RowSum(f32, 2, 300001), kerneltest.BiasGrad(f32, 3000, 40, true),
		kerneltest.Softmax(f32, 11, 3500), kerneltest.MaxPool(f32, 5, 14, 36, 2), // rows that stay in registers
		kerneltest.ScatterRows(f32, true, 5000, 3, 4), kerneltest.ScatterRows(backend.I64, true, 20000, 3, 2),
		kerneltest.MatMulCase(f32, "nt", 1, 1, 72, 300), kerneltest.MatMulCase(f32, "tn", 2, 12, 20, 1100),
		kerneltest.ConvCase(f32, backend.ConvX, 2, 32, 40, 6, 3, 2), kerneltest.ConvCase(f32, backend.ConvX, 3, 8, 16, 6, 1, 2), // phases without taps
	)
}

func TestExtremesKeepNaNsOfEitherSign(t *testing.T) {
	d := open(t)
	rareNaN := func(r *rand.Rand, t backend.DType, _ int) uint64 {
		if r.IntN(9000) == 0 {
			return []uint64{0x7fc00000, 0xffc00001}[r.IntN(2)]
		}
		return scalar.FromFloat(t, -r.Float64())
	}
	for _, c := range []struct{ sizes, result []int }{{[]int{40, -4004}, []int{1, 0}}, {[]int{-4001, 40}, []int{0, 1}}} {
		b := kerneltest.NewLoop(c.sizes...)
		x := b.Load(backend.F32)
		b.Store(b.Op(backend.ReduceMax, x), c.result...)
		b.Store(b.Op(backend.ReduceMin, x), c.result...)
		mustRun(t, d, kerneltest.Case{Name: fmt.Sprint(c.sizes), Kernel: b.Loop, Exact: true, Data: map[int]kerneltest.Source{0: rareNaN}})
	}
}

func TestAttention(t *testing.T) {
	d := open(t)
	for i, dtype := range []backend.DType{backend.F32, backend.BF16, backend.F16} {
		for n, c := range kerneltest.AttentionCases(dtype) {
			// Each shader takes a software adapter a while to compile, so without -more each type gets a few cases.
			if spec.Extend(spec.Unwrap(c.Kernel)).Queries >= 16 && (*more > 1 || n%15 == 5*i) {
				t.Run(c.Name, func(t *testing.T) { mustRun(t, d, c) })
			}
		}
	}
}

// A compiler that took floats for real numbers would contract, reassociate or cancel each of these.
func TestEachInstructionRoundsByItself(t *testing.T) {
	const f32 = backend.F32
	b := kerneltest.NewLoop(999)
	x, y, z := b.Load(f32), b.Load(f32), b.Load(f32)
	b.Store(b.Op(backend.Add, b.Op(backend.Mul, x, y), z))
	b.Store(b.Op(backend.Sub, b.Op(backend.Add, x, y), y))
	b.Store(b.Op(backend.Mul, b.Op(backend.Div, x, y), y))
	b.Store(b.Op(backend.Sub, z, z))
	b.Store(b.Op(backend.Mul, z, b.Const(f32, 0)))
	b.Store(b.Op(backend.Ne, z, z))
	special := kerneltest.Values(0.3, math.Inf(1), -0.7, math.NaN())
	mustRun(t, open(t), kerneltest.Case{Name: "identities", Kernel: b.Loop, Exact: true, Data: map[int]kerneltest.Source{2: special}})
}

func TestDeterministicScattersRepeat(t *testing.T) {
	d, c := open(t, Deterministic()), kerneltest.ScatterRows(backend.F32, true, 20000, 3, 4)
	f, err := kerneltest.NewFixture(c)
	testenv.Must(t, err)
	testenv.Must(t, f.Compare(d))
	first, errFirst := f.Result(d)
	again, errAgain := f.Result(d)
	if testenv.Must(t, errors.Join(errFirst, errAgain)); !bytes.Equal(first, again) {
		t.Error("two runs differ")
	}
}

func TestDeclinesWhatWGSLLacks(t *testing.T) {
	d := open(t)
	inside, huge, unknown := kerneltest.NewLoop(3), kerneltest.NewLoop(-1<<31), kerneltest.NewLoop(3)
	inside.Store(inside.Cast(backend.F32, inside.Cast(backend.F64, inside.Load(backend.F32))))
	huge.Store(huge.Op(backend.ReduceSum, huge.Load(backend.F32, 0)), 0)
	unknown.Loop.Body = []backend.Instr{{Op: backend.ReduceMax + 1}}
	for _, k := range []backend.Kernel{inside.Loop, huge.Loop, unknown.Loop, kerneltest.MatMul(backend.F64, "nn", 1, 9, 9, 9)} {
		if _, err := d.Compile(k); !errors.Is(err, errors.ErrUnsupported) {
			t.Errorf("got %v for %v", err, k)
		}
	}
}

// sloppy makes a device as bad as WGSL allows. It flushes every denormal, and its inexact
// functions are off by two ULPs more, up or down.
func sloppy(c *config) {
	worse := strings.NewReplacer(
		"return bitcast<f32>(a);", "return bitcast<f32>(flush(a));", "return bitcast<u32>(x);", "return flush(bitcast<u32>(x));",
		"fma(vec", "fma(vec", "fma(", "flushing_fma(",
		"return 1.0 / x;", "return blur(1.0 / x);", "return inverseSqrt(x);", "return blur(inverseSqrt(x));")
	c.alter = func(source string) string {
		return worse.Replace(source) + `
			fn flush(a: u32) -> u32 { return select(a, a & 0x80000000u, (a & 0x7f800000u) == 0u); }
			fn flushing_fma(a: f32, b: f32, c: f32) -> f32 { return bitcast<f32>(flush(bitcast<u32>(a * b))) + c; }
			fn blur(x: f32) -> f32 { let a = bitcast<u32>(x); return bitcast<f32>(a + 2u - 4u * (a & 1u)); }`
	}
}

// ordinary mixes extremes with numbers of every size at which some function is hard.
func ordinary(r *rand.Rand, t backend.DType, i int) uint64 {
	v := 2*r.Float64() - 1
	switch r.IntN(6) {
	case 0:
		return scalar.FromFloat(t, 1+math.Ldexp(v, -r.IntN(24)))
	case 1:
		return scalar.FromFloat(t, math.Ldexp(v, r.IntN(40)-28))
	case 2:
		return scalar.FromFloat(t, math.Round(1000*v)*math.Pi/2)
	case 3:
		return scalar.FromFloat(t, 4*v)
	default:
		return kerneltest.Extremes(r, t, i)
	}
}

func TestArithmeticOnTheWorstHardwareThatIsAllowed(t *testing.T) {
	d := open(t, sloppy)
	for _, c := range kerneltest.OpCases(min(20001**more, 1e6)) {
		op, dtype, _ := strings.Cut(c.Name, ".")
		if op == "cast" || !slices.Contains([]string{"f32", "i64"}, dtype) {
			continue
		}
		if dtype == "f32" && op != "fma" {
			c.Data = map[int]kerneltest.Source{0: ordinary, 1: ordinary}
		}
		mustRun(t, d, c)
	}
}

func TestSpecialValuesOnTheWorstHardwareThatIsAllowed(t *testing.T) {
	d := open(t, sloppy)
	conformance.Run(t, func() (backend.Backend, error) { return d, nil }, conformance.Only("^special/"), conformance.Effort(0.04*float64(*more)), conformance.Seed(2))
}

func TestCastsAreExact(t *testing.T) {
	d := open(t, sloppy)
	types := []backend.DType{backend.F32, backend.F16, backend.BF16, backend.I32, backend.I64, backend.U8, backend.U32, backend.Bool}
	for _, from := range types {
		b := kerneltest.NewLoop(5001 * *more)
		x := b.Load(from)
		for _, to := range types {
			b.Store(b.Cast(to, x))
		}
		mustRun(t, d, kerneltest.Case{Name: fmt.Sprint(from), Kernel: b.Loop, Exact: true, Data: map[int]kerneltest.Source{0: kerneltest.Extremes}})
	}
}
