package ops

import "math"

// signBit returns where t is negative or -0.
func (t *Tensor) signBit() *Tensor { return t.Add(t.Reciprocal()).Lt(literal(0)) }

// Copysign returns |t| with the sign of other. -0 counts as negative, and every NaN as positive.
func (t *Tensor) Copysign(other Operand) *Tensor {
	return t.pairwise("Copysign", other, func(in []*Tensor, _ []int) *Tensor { return in[0].Abs().negatedIf(in[1].signBit()) })
}

// NaNToNum returns t with the given values in place of NaN, +Inf and -Inf. A nil stands for 0, for the greatest
// finite number of t's type, and for the least.
func (t *Tensor) NaNToNum(nan, posInf, negInf Operand) *Tensor {
	if !t.dtype.IsFloat() {
		return t
	}
	most := [...]literal{F32: math.MaxFloat32, F64: math.MaxFloat64, F16: 65504, BF16: 0x1.fep127}[t.dtype]
	out := t.Clamp(-most, most)
	if posInf != nil {
		out = choose("NaNToNum", t.Gt(most), posInf, out)
	}
	if negInf != nil {
		out = choose("NaNToNum", t.Lt(-most), negInf, out)
	}
	if nan == nil {
		nan = literal(0)
	}
	return choose("NaNToNum", t.IsNaN(), nan, out)
}

// IsClose returns, as Bool, where t equals other or |t - other| ≤ atol + rtol·|other|. An infinity is close only to
// itself, and NaN to nothing. PyTorch's usual rtol is 1e-5, and its atol 1e-8.
func (t *Tensor) IsClose(other Operand, rtol, atol float64) *Tensor {
	a, b := t.widePair("IsClose", floats, t.dev.element("IsClose", t.dtype, other))
	if !(rtol >= 0 && atol >= 0) {
		panic(mistake("IsClose", t).because("the tolerances %v and %v are not both at least 0", rtol, atol))
	}
	distance := a.Sub(b).Abs()
	return a.Eq(b).Or(distance.IsFinite().And(distance.Le(b.Abs().Mul(rtol).Add(atol))))
}
