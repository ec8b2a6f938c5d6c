package ptx_test

import (
	"errors"
	"math"
	"math/rand/v2"
	"testing"

	"github.com/weft-ml/weft/backend"
	"github.com/weft-ml/weft/internal/kernel/scalar"
	"github.com/weft-ml/weft/internal/test/kerneltest"
	"github.com/weft-ml/weft/internal/test/ptxsim"
)

// These are the arguments that most often defeat an implementation, package math included. The
// answers are mpmath's.
func TestHardDoubles(t *testing.T) {
	for _, c := range []struct {
		op         backend.Op
		a, b, want float64
	}{
		{backend.Sin, 355.0, 0, -3.014435335948845e-05},
		{backend.Sin, 103993.0, 0, -1.9129335778423752e-05},
		{backend.Sin, 245850922.0, 0, 6.1180653830011166e-09},
		{backend.Sin, 1e+22, 0, -0.8522008497671888},
		{backend.Cos, 5.319372648326541e+255, 0, -4.687165924254628e-19},
		{backend.Cos, -52174.0, 0, 5.507508792203807e-06},
		{backend.Cos, 1.7976931348623157e+308, 0, -0.9999876894265599},
		{backend.Pow, 1.0000001, 7000000000.0, 1.0141969717459648e+304},
		{backend.Pow, 1.4, 2100.5, 8.748607690998166e+306},
		{backend.Pow, 0.71, -2000.25, 3.31503390572585e+297},
		{backend.Pow, -3.0, -641.0, -1.4631057756245283e-306},
		{backend.Pow, 5e-324, 0.3, 1.018908996936868e-97},
	} {
		b := kerneltest.NewLoop()
		args := []int{b.Const(backend.F64, c.a), b.Const(backend.F64, c.b)}
		b.Store(b.Op(c.op, args[:c.op.Arity()]...))
		got := scalar.ToFloat(backend.F64, scalar.Load(backend.F64, result(t, b.Loop)))
		if !(math.Abs(got-c.want) <= 0x1p-51*math.Abs(c.want)) {
			t.Errorf("%v(%v, %v) = %v, want %v", c.op, c.a, c.b, got, c.want)
		}
	}
}

// result runs a loop that has one operand, of at most 8 bytes.
func result(t *testing.T, l *backend.Loop) []byte {
	t.Helper()
	device, out := ptxsim.New(smallHopper), make([]byte, 8)
	e, err := device.Compile(l)
	if err != nil {
		t.Fatal(err)
	}
	buffer, err := device.Alloc(len(out))
	if err != nil {
		t.Fatal(err)
	}
	if err := errors.Join(e.Run([]backend.Span{{Buffer: buffer, Size: len(out)}}), buffer.Read(0, out)); err != nil {
		t.Fatal(err)
	}
	return out
}

// Exp is cheaper where that cannot be seen, which must not extend to a result that is also kept.
func TestExpBesideHalves(t *testing.T) {
	var cases []kerneltest.Case
	for _, op := range []backend.Op{backend.Exp, backend.Sigmoid} {
		for name, kept := range map[string]bool{"hidden": false, "kept": true} {
			b := kerneltest.NewLoop(4000)
			v := b.Op(op, b.Load(backend.F32))
			b.Store(b.Cast(backend.BF16, v))
			ulps := 1.0
			if kept {
				b.Store(v)
				ulps = 4
			}
			for data, source := range map[string]kerneltest.Source{"range": kerneltest.Uniform(-105, 90), "extremes": kerneltest.Extremes} {
				cases = append(cases, kerneltest.Case{
					Name: op.String() + "-" + name + "-" + data, Kernel: b.Loop, ULPs: ulps, Data: map[int]kerneltest.Source{0: source},
				})
			}
		}
	}
	kerneltest.Run(t, ptxsim.New(smallHopper), cases)
}

// One running F32 total of these would be wrong in the third digit.
func TestLongSums(t *testing.T) {
	t.Parallel()
	cases := []kerneltest.Case{kerneltest.RowSum(backend.F32, 1, 1<<20), kerneltest.BiasGrad(backend.F32, 1<<17, 8, false)}
	for i := range cases {
		cases[i].Data, cases[i].ULPs = map[int]kerneltest.Source{0: kerneltest.Values(0.1)}, 32
	}
	kerneltest.Run(t, ptxsim.New(smallTuring), cases)
}

// Quotients that are denormal, huge, or halfway between two denormals take the slow way.
func TestDivisionIsCorrectlyRounded(t *testing.T) {
	anyBits := func(r *rand.Rand, _ backend.DType, _ int) uint64 { return uint64(r.Uint32()) }
	denormal := func(r *rand.Rand, _ backend.DType, _ int) uint64 { return uint64(r.Uint32N(1 << 12)) }
	var cases []kerneltest.Case
	for name, data := range map[string]map[int]kerneltest.Source{
		"any":      {0: anyBits, 1: anyBits},
		"ties":     {0: denormal, 1: kerneltest.Values(2, -6, 10, 14, 22)},
		"extremes": {0: kerneltest.Extremes, 1: kerneltest.Extremes},
	} {
		b := kerneltest.NewLoop(20000)
		b.Store(b.Op(backend.Div, b.Load(backend.F32), b.Load(backend.F32)))
		cases = append(cases, kerneltest.Case{Name: name, Kernel: b.Loop, Data: data})
	}
	kerneltest.Run(t, ptxsim.New(smallHopper), cases)
}
