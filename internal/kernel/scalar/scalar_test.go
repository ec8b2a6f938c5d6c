package scalar

import (
	"math"
	"testing"

	"github.com/x448/float16"

	b "github.com/weft-ml/weft/backend"
)

// The answers are those of Random123's kat_vectors.
func TestPhilox(t *testing.T) {
	for _, c := range []struct {
		key, low, high uint64
		want           [4]uint32
	}{
		{0, 0, 0, [4]uint32{0x6627e8d5, 0xe169c58d, 0xbc57ac4c, 0x9b00dbd8}},
		{math.MaxUint64, math.MaxUint64, math.MaxUint64, [4]uint32{0x408f276d, 0x41c83b0e, 0xa20bc7c6, 0x6d5451fd}},
		{0x299f31d0a4093822, 0x85a308d3243f6a88, 0x0370734413198a2e, [4]uint32{0xd16cfe09, 0x94fdcceb, 0x5001e420, 0x24126ea1}},
	} {
		if got := Philox(c.key, c.low, c.high); got != c.want {
			t.Errorf("Philox(%#x, %#x, %#x) = %x, want %x", c.key, c.low, c.high, got, c.want)
		}
	}
}

// Every finite half converts back to itself, and the values around each midpoint go the right way.
func TestHalvesRoundOnce(t *testing.T) {
	for dtype, inf := range map[b.DType]uint64{b.F16: 0x7c00, b.BF16: 0x7f80} {
		for x := range inf {
			v, next := ToFloat(dtype, x), ToFloat(dtype, x+1)
			if dtype == b.F16 && v != float64(float16.Frombits(uint16(x)).Float32()) {
				t.Fatalf("f16 %#x widens to %g", x, v)
			}
			if x+1 == inf {
				next = 2*v - ToFloat(dtype, x-1)
			}
			middle := (v + next) / 2
			for in, want := range map[float64]uint64{
				v: x, middle: x + x&1, -middle: x + x&1 | 0x8000,
				math.Nextafter(middle, 0): x, math.Nextafter(middle, next): x + 1,
			} {
				if got := FromFloat(dtype, in); got != want {
					t.Fatalf("%g as %v is %#x, want %#x", in, dtype, got, want)
				}
			}
		}
	}
}

func TestApply(t *testing.T) {
	f := func(v float64) uint64 { return FromFloat(b.F32, v) }
	d := math.Float64bits
	i := func(v int64) uint64 { return FromInt(b.I32, v) }
	nan, inf := math.NaN(), math.Inf(1)
	for _, c := range []struct {
		op            b.Op
		result, arg   b.DType
		x, y, z, want uint64
	}{
		{b.Cast, b.I32, b.F32, f(3e9), 0, 0, math.MaxInt32},
		{b.Cast, b.I32, b.F32, f(-2.9), 0, 0, i(-2)},
		{b.Cast, b.I64, b.F32, f(nan), 0, 0, 0},
		{b.Cast, b.I64, b.F32, f(-inf), 0, 0, 1 << 63},
		{b.Cast, b.U8, b.F32, f(-1), 0, 0, 255},
		{b.Cast, b.Bool, b.F32, f(nan), 0, 0, 1},
		{b.Cast, b.Bool, b.I64, 1 << 40, 0, 0, 1},
		{b.Cast, b.I64, b.I32, i(-1), 0, 0, math.MaxUint64},
		{b.Cast, b.F32, b.I64, 1<<60 + 1<<36 + 1, 0, 0, f(1<<60 + 1<<37)},
		{b.Cast, b.F16, b.F32, f(1e6), 0, 0, 0x7c00},
		{b.Div, b.I32, b.I32, i(-7), 2, 0, i(-3)},
		{b.Div, b.I32, b.I32, 7, 0, 0, 0},
		{b.Div, b.I32, b.I32, 1 << 31, i(-1), 0, 1 << 31},
		{b.Rem, b.I32, b.I32, i(-7), 2, 0, i(-1)},
		{b.Shl, b.I32, b.I32, 1, 32, 0, 0},
		{b.Shr, b.I32, b.I32, i(-8), i(-1), 0, i(-1)},
		{b.Shr, b.U32, b.U32, 1 << 31, 31, 0, 1},
		{b.Lt, b.Bool, b.U32, 1, 1 << 31, 0, 1},
		{b.Le, b.Bool, b.F32, f(nan), f(nan), 0, 0},
		{b.Ne, b.Bool, b.F32, f(nan), f(nan), 0, 1},
		{b.Not, b.Bool, b.Bool, 1, 0, 0, 0},
		{b.Round, b.F32, b.F32, f(2.5), 0, 0, f(2)},
		{b.Sigmoid, b.F64, b.F64, d(-800), 0, 0, 0},
		{b.Select, b.F16, b.Bool, 0, 1, 2, 2},
		// The exact result lies 2⁻⁷⁰ below a tie, too little for a float64 to hold.
		{b.FMA, b.F32, b.F32, f(0x1p-24 + 0x1p-47), f(1 - 0x1p-23), f(1 + 0x1p-23), f(1 + 0x1p-23)},
		{b.Philox, b.U32, b.I64, 0, 0, 2, 0xbc57ac4c},
	} {
		if got := Apply(c.op, c.result, c.arg, c.x, c.y, c.z); got != c.want {
			t.Errorf("%v.%v of %v %#x %#x %#x = %#x, want %#x", c.op, c.result, c.arg, c.x, c.y, c.z, got, c.want)
		}
	}
}

func TestIdentity(t *testing.T) {
	for _, dtype := range []b.DType{b.F32, b.F64, b.I32, b.I64, b.U32} {
		for op := b.ReduceSum; op <= b.ReduceMax; op++ {
			for _, v := range []float64{math.Inf(-1), -1, 0, 3, math.Inf(1)} {
				x := FromFloat(dtype, v)
				if got := Apply(op.Combiner(), dtype, dtype, Identity(op, dtype), x, 0); got != x {
					t.Errorf("%v.%v of %#x alone is %#x", op, dtype, x, got)
				}
			}
		}
	}
}

// Package math misses most of these by far more. The answers were computed to 200 bits.
func TestHardArguments(t *testing.T) {
	for _, c := range []struct {
		op         b.Op
		x, y, want float64
	}{
		{b.Sin, 3.141592653589793, 0, 1.2246467991473532e-16},
		{b.Sin, 355, 0, -3.014435335948845e-05},
		{b.Sin, 245850922, 0, 6.1180653830011166e-09},
		{b.Sin, -100000000.5, 0, -0.6433740719829194},
		{b.Cos, 1.5707963267948966, 0, 6.123233995736766e-17},
		{b.Cos, 122925461, 0, -3.0590326915005583e-09},
		{b.Pow, 0.999, 100000, 3.5385276883431275e-44},
		{b.Pow, 1.4, 2000.5, 2.133709910091454e+292},
		{b.Pow, -0.71, -1001, -7.769497516552442e+148},
		{b.Pow, 1e-310, 0.3, 1.000000000000007e-93},
		{b.Pow, 10, 308, 1e+308},
		{b.Pow, 1.0000000000009095, 1e14, 3.153937115994601e+39},
		{b.Exp, 709.7, 0, 1.6549840276802644e+308},
		{b.Log, 1e-310, 0, -713.8013788281542},
	} {
		if got := Float(c.op, c.x, c.y); !(math.Abs(got-c.want) <= 2*ULP(b.F64, c.want)) {
			t.Errorf("%v(%v, %v) = %v, want %v", c.op, c.x, c.y, got, c.want)
		}
	}
	for x := -9.0; x <= 9; x++ {
		for y, want := 0.0, 1.0; math.Abs(want) < 1<<53 && y < 60; y, want = y+1, want*x {
			if got := Float(b.Pow, x, y); got != want {
				t.Errorf("%v to the power %v = %v, want exactly %v", x, y, got, want)
			}
		}
	}
}
