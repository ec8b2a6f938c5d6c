package ops_test

import (
	"math"
	"testing"

	"gonum.org/v1/gonum/mathext"

	"github.com/weft-ml/weft/internal/kernel/scalar"
	"github.com/weft-ml/weft/ops"
)

// sweep returns numbers of every size that a type holds, crowded around those where formulas change or cancel.
func sweep(dtype ops.DType) []float64 {
	xs := []float64{0, math.Inf(1), math.NaN(), 88.9, 89.4}
	reach := 126.0
	if dtype == ops.F64 {
		reach = 1022
	}
	for e := -reach; e < reach+2; e += reach / 301 {
		xs = append(xs, math.Exp2(e))
	}
	for x := 0.0; x < 30; x += 0.0173 {
		xs = append(xs, x)
	}
	for e := 0.0; e < 53; e += 0.37 {
		xs = append(xs, 1-math.Exp2(-e), 1+math.Exp2(-e), 0.5+math.Exp2(-e), 2-math.Exp2(-e))
	}
	for _, x := range xs {
		xs = append(xs, -x)
	}
	return xs
}

// erfinv improves on Go's, which loses digits near 0 and ±1, by Newton's method.
func erfinv(x float64) float64 {
	a := math.Abs(x)
	y := math.Erfinv(a)
	for i := 0; i < 2 && a < 1; i++ {
		miss := math.Erf(y) - a
		if a > 0.5 {
			miss = 1 - a - math.Erfc(y)
		}
		y -= miss * math.SqrtPi / 2 * math.Exp(y*y)
	}
	return math.Copysign(y, x)
}

func TestSpecialFunctionsKeepTheirDigits(t *testing.T) {
	h := newHabit(t)
	type method = *ops.Tensor
	lgamma := func(x float64) float64 { y, _ := math.Lgamma(math.Max(x, -math.MaxFloat64)); return y }
	root := func(x float64) float64 { return math.Sqrt((1 - x) * (1 + x)) }
	for _, c := range []struct {
		name  string
		f     func(method) method
		want  func(float64) float64
		floor float64 // the least magnitude by which an error is measured, where terms cancel around a zero
		in64  bool    // whether want is accurate enough to judge F64
	}{
		{"Tan", method.Tan, math.Tan, 0, false},
		{"Asin", method.Asin, func(x float64) float64 { return math.Atan2(x, root(x)) }, 0, true},
		{"Acos", method.Acos, func(x float64) float64 { return math.Atan2(root(x), x) }, 0, true},
		{"Atan", method.Atan, math.Atan, 0, true},
		{"Atan2", func(x method) method { return x.Atan2(-3) }, func(x float64) float64 { return math.Atan2(x, -3) }, 0, true},
		{"Hypot", func(x method) method { return x.Hypot(x.Mul(0.5)) }, func(x float64) float64 { return math.Hypot(x, x/2) }, 0, true},
		{"Sinh", method.Sinh, math.Sinh, 0, true},
		{"Cosh", method.Cosh, math.Cosh, 0, true},
		{"Asinh", method.Asinh, math.Asinh, 0, true},
		{"Acosh", method.Acosh, math.Acosh, 0, true},
		{"Atanh", method.Atanh, math.Atanh, 0, true},
		{"Log2", method.Log2, func(x float64) float64 { return math.Log(x) * math.Log2E }, 0, true},
		{"Log10", method.Log10, func(x float64) float64 { return math.Log(x) * math.Log10E }, 0, true},
		{"Exp2", method.Exp2, math.Exp2, 0, true},
		{"Logit", func(x method) method { return x.Logit(0) }, func(x float64) float64 {
			if x > 0.25 {
				return 2 * math.Atanh(2*x-1)
			}
			return math.Log(x) - math.Log1p(-x)
		}, 0, true},
		{"Erfc", method.Erfc, math.Erfc, 0, true},
		{"Erfinv", method.Erfinv, erfinv, 0, true},
		{"Lgamma", func(x method) method { return x.Abs().Lgamma() }, func(x float64) float64 { return lgamma(math.Abs(x)) }, 0, false},
		{"Lgamma, reflected", method.Lgamma, lgamma, 4, true},
		{"Digamma", func(x method) method { return x.Abs().Digamma() }, func(x float64) float64 { return mathext.Digamma(math.Abs(x)) }, 1, false},
	} {
		for _, dtype := range []ops.DType{ops.F32, ops.F64, ops.F16, ops.BF16} {
			if dtype == ops.F64 && !c.in64 {
				continue
			}
			x := ops.FromSlice(h.dev, sweep(dtype)).Cast(dtype)
			xs, limit := h.floats(x), map[ops.DType]float64{ops.F32: 8, ops.F64: 8, ops.F16: 1, ops.BF16: 1}[dtype]
			for i, got := range h.floats(c.f(x)) {
				want := scalar.ToFloat(dtype, scalar.FromFloat(dtype, c.want(xs[i])))
				if h.dev.Info().FlushesDenormals && min(math.Abs(want), math.Abs(xs[i])) < 0x1p-120 {
					continue
				}
				ulps := math.Abs(got-want) / scalar.ULP(dtype, max(math.Abs(want), c.floor))
				if got != want && !(ulps <= limit) && math.IsNaN(got) != math.IsNaN(want) || ulps > limit {
					t.Errorf("%s(%v) in %v is %v, want %v: %.3g ULPs", c.name, xs[i], dtype, got, want, ulps)
					break
				}
			}
		}
	}
}

func TestPowersAndTheirLogarithmsAreExact(t *testing.T) {
	h := newHabit(t)
	var exponents, twos []float32
	for e := -126; e < 128; e++ {
		exponents, twos = append(exponents, float32(e)), append(twos, float32(math.Ldexp(1, e)))
	}
	h.equal(h.vector(exponents...).Exp2(), twos...)
	h.equal(h.vector(twos...).Log2(), exponents...)
	h.equal(h.vector(1<<16-1, 1<<16+1).Log2().Floor(), 15, 16)
	h.equal(h.vector(1e-3, 1, 10, 100, 1e3, 1e4, 1e5, 1e6, 1e7, 1e8, 1e9, 1e10).Log10(), -3, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10)
	h.equal(h.vector(3, 5, 0x3p100).Hypot(h.vector(4, 12, 0x4p100)), 5, 13, 0x5p100)
	h.equal(h.vector(1, 2).Lgamma(), 0, 0)
	h.equal(h.vector(0).Erfc(), 1)
}

func TestMaskedTermsLeaveGradientsFinite(t *testing.T) {
	h := newHabit(t)
	masked := float32(math.Inf(-1))
	x := h.vector(masked, masked, 0, masked, 0)
	h.near(x.LogCumSumExp(0), 1e-6, math.Inf(-1), math.Inf(-1), 0, 0, math.Ln2)
	h.near(gradOfSum(x.LogCumSumExp(0), x), 1e-6, 0, 0, 2.5, 0, 0.5)
	h.equal(gradOfSum(x.LogAddExp(h.vector(masked, 0, masked, masked, 0)), x), 0, 0, 1, 0, 0.5)
	zero := h.vector(0)
	h.equal(gradOfSum(zero.XLogY(zero).Add(zero.Hypot(zero)).Add(zero.Atan2(zero)), zero), 0)
}
