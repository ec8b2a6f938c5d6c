package libm

import (
	"math"

	"github.com/weft-ml/weft/ptx/internal/asm"
)

// The nearest F32 and F64 to log 2, and the nearest F32 to its reciprocal.
const (
	ln2Single   = 0x1.62e43p-1
	ln2Double   = 0x1.62e42fefa39efp-1
	log2eSingle = 0x1.715476p0
)

func ln2(x asm.Value) (hi, lo float64) {
	return pick(x, ln2Single, ln2Double), pick(x, math.Ln2-ln2Single, math.Ln2-ln2Double)
}

// exp2 returns 2ˣ for an F32, and zero in place of a denormal.
func exp2(k *asm.Kernel, x asm.Value) asm.Value { return k.Op(asm.F32, "ex2.approx.ftz.f32", x) }

// Exp2 returns 2ˣ for an F32, denormals included.
func Exp2(k *asm.Kernel, x asm.Value) asm.Value {
	tiny := k.Lt(x, -126)
	power := exp2(k, k.Select(tiny, k.Add(x, 64), x))
	return k.Select(tiny, k.Mul(power, 0x1p-64), power)
}

// Exp returns eˣ.
func Exp(k *asm.Kernel, x asm.Value) asm.Value {
	if x.Type == asm.F64 {
		return expDouble(k, x, asm.Value{})
	}
	// eˣ = 2ⁿ·2^(x·log₂e - n), with n about x·log₂e but within ±126, so that 2ⁿ is normal. A
	// saturating instruction does the clamping, and adding 1.5·2²³ the rounding, which leaves the
	// biased n in the low bits.
	const rounder = 3<<22 + 127
	unit := k.Op(asm.F32, "fma.rn.sat.f32", x, asm.Float(asm.F32, math.Log2E/252), asm.Float(asm.F32, 0.5))
	biased := k.MulAdd(unit, 252, rounder-126)
	rest := k.MulAdd(x, log2eSingle, k.Sub(asm.Float(asm.F32, rounder), biased))
	rest = k.MulAdd(x, math.Log2E-log2eSingle, rest)
	return k.Mul(exp2(k, rest), k.Shl(biased.As(asm.U32), 23).As(asm.F32))
}

// RoughExp returns eˣ for an F32 in three instructions, with an error of about |x| more units in the
// last place.
func RoughExp(k *asm.Kernel, x asm.Value) asm.Value {
	root := exp2(k, k.Mul(x, math.Log2E/2)) // which is normal where eˣ is not zero
	return k.Mul(root, root)
}

// expParts returns the S32 n and the small p for which e^(x+tail) = 2ⁿ·(1+p). The tail is optional.
func expParts(k *asm.Kernel, x, tail asm.Value) (n, p asm.Value) {
	n = ToInteger(k, "rni", k.Mul(x, math.Log2E))
	hi, lo := ln2(x)
	r := k.MulAdd(n, -lo, k.MulAdd(n, -hi, x))
	if tail.Present() {
		r = k.Add(r, tail)
	}
	p = series(k, r, pick(x, 6, 12), func(i int) float64 { return 1 / factorial(i+2) })
	return k.Convert(asm.S32, n), k.MulAdd(k.Mul(r, r), p, r)
}

func expDouble(k *asm.Kernel, x, tail asm.Value) asm.Value {
	n, p := expParts(k, k.Min(k.Max(x, -750), 710), tail)
	half := k.Shr(n, 1) // 2ⁿ itself may not be normal
	scale := powerOfTwo(k, asm.F64, half)
	y := k.Mul(k.MulAdd(p, scale, scale), powerOfTwo(k, asm.F64, k.Sub(n, half)))
	return k.Select(k.Eq(x, x), y, x)
}

// Expm1 returns eˣ - 1.
func Expm1(k *asm.Kernel, x asm.Value) asm.Value {
	n, p := expParts(k, k.Min(k.Max(x, -40), pick(x, 89, 710)), asm.Value{})
	half := powerOfTwo(k, x.Type, k.Sub(n, 1)) // 2ⁿ itself may overflow
	y := k.Mul(k.MulAdd(half, p, k.Sub(half, 0.5)), 2)
	return keepZero(k, x, k.Select(k.Eq(n, 0), p, y))
}

// Sigmoid returns 1/(1 + e⁻ˣ).
func Sigmoid(k *asm.Kernel, x asm.Value) asm.Value {
	e := Exp(k, k.Neg(k.Abs(x)))
	upper := reciprocal(k, k.Add(e, 1))
	return k.Select(k.Lt(x, 0), k.Mul(e, upper), upper)
}

// RoughSigmoid is Sigmoid of an F32 in five instructions, with an error of about |x| + 16 more units in the last place.
func RoughSigmoid(k *asm.Kernel, x asm.Value) asm.Value {
	const shift = 24 // keeps the reciprocal normal where the result is a denormal
	scaled := k.Add(exp2(k, k.MulAdd(x, -math.Log2E, -shift)), 1.0/(1<<shift))
	return k.Mul(reciprocal(k, scaled), 1.0/(1<<shift))
}

// Tanh returns the hyperbolic tangent of x.
func Tanh(k *asm.Kernel, x asm.Value) asm.Value {
	a := k.Abs(x)
	if x.Type == asm.F64 {
		e := Expm1(k, k.Mul(k.Min(a, 20), 2))
		return keepZero(k, x, withSignOf(k, k.Div(e, k.Add(e, 2)), x))
	}
	// Near zero, a minimax fit of tanh(x)/x - 1 in x².
	z := k.Mul(a, a)
	near := k.MulAdd(k.Mul(z, polynomial(k, z, -0.333329469, 0.133207247, -0.0526718125, 0.0164375789)), a, a)
	far := k.MulAdd(reciprocal(k, k.Add(exp2(k, k.Mul(a, 2*math.Log2E)), 1)), -2, 1)
	return withSignOf(k, k.Select(k.Lt(a, 0.55), near, far), x)
}

// Erf returns the error function of x.
func Erf(k *asm.Kernel, x asm.Value) asm.Value {
	if x.Type == asm.F64 {
		return erfDouble(k, x)
	}
	// Minimax fits of erf(x)/x - 1 in x² up to 0.75, and of log₂ erfc(x) from there to 4.
	a := k.Abs(x)
	near := k.MulAdd(a, polynomial(k, k.Mul(a, a),
		0.128379166, -0.3761262, 0.112833768, -0.0268346239, 0.00511434581, -0.000674951356), a)
	far := k.Sub(asm.Float(asm.F32, 1), exp2(k, polynomial(k, k.Min(a, 4),
		-3.08830895e-05, -1.62798548, -0.917325497, -0.151720807, 0.0329633802, -0.00462502148, 0.00030755013)))
	return withSignOf(k, k.Select(k.Ge(a, 0.75), far, near), x)
}

func erfDouble(k *asm.Kernel, x asm.Value) asm.Value {
	a := k.Min(k.Abs(x), 6)
	z := k.Neg(k.Mul(a, a))
	near := k.MulAdd(a, series(k, z, 19, func(i int) float64 {
		if i == 0 {
			return 2/math.SqrtPi - 1
		}
		return 2 / math.SqrtPi / (factorial(i) * float64(2*i+1))
	}), a)
	// A Chebyshev fit of erfc(x)·exp(x²) in (x-3)/(x+3), from 1 to 6.
	scaled := polynomial(k, k.Div(k.Sub(a, 3), k.Add(a, 3)),
		0.17900115118138996, -0.3262335600430372, 0.24560380171233487, -0.15011593650077898,
		0.07166583719747308, -0.024392499318915004, 0.004269136356961225, 0.0007077464666941425,
		-0.0005970624964924544, 4.525434558991009e-05, 6.406279226046039e-05, -1.2845780030775907e-05,
		-8.00978093907608e-06, 2.0135111426447427e-06, 1.2755818949624478e-06, 3.381355142042904e-09)
	far := k.MulAdd(k.Neg(scaled), Exp(k, z), 1)
	return keepZero(k, x, withSignOf(k, k.Select(k.Lt(a, 1), near, far), x))
}
