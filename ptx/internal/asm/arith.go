package asm

import "math/bits"

// Arithmetic takes its type from the first operand. Floats round to nearest at each instruction,
// which the assembler therefore does not contract.

func (k *Kernel) binary(op string, a, b Value) Value {
	return k.Op(a.Type, op+"."+string(a.Type), a, b)
}

func rounded(op string, t Type) string {
	if t.IsFloat() {
		return op + ".rn"
	}
	return op
}

func constants(a, b Value) (x, y int, ok bool) {
	x, okA := a.Constant()
	y, okB := b.Constant()
	return x, y, okA && okB
}

// Add returns a + b.
func (k *Kernel) Add(a Value, b Arg) Value {
	c := typed(a.Type, b)
	switch x, y, ok := constants(a, c); {
	case ok:
		return Int(a.Type, x+y)
	case a.is(0):
		return k.Copy(c)
	case c.is(0):
		return k.Copy(a)
	}
	return k.binary(rounded("add", a.Type), a, c)
}

// Sub returns a - b.
func (k *Kernel) Sub(a Value, b Arg) Value {
	c := typed(a.Type, b)
	if n, ok := c.Constant(); ok {
		return k.Add(a, -n)
	}
	return k.binary(rounded("sub", a.Type), a, c)
}

// Mul returns a·b, or its low half.
func (k *Kernel) Mul(a Value, b Arg) Value {
	c := typed(a.Type, b)
	switch x, y, ok := constants(a, c); {
	case a.Type.IsFloat():
		return k.binary("mul.rn", a, c)
	case ok || a.is(0) || c.is(0):
		return Int(a.Type, x*y)
	case a.is(1):
		return k.Copy(c)
	case c.is(1):
		return k.Copy(a)
	}
	return k.binary("mul.lo", a, c)
}

// MulAdd returns a·b + c, rounded once.
func (k *Kernel) MulAdd(a Value, b, c Arg) Value {
	t := a.Type
	y, z := typed(t, b), typed(t, c)
	if t.IsFloat() {
		return k.Op(t, "fma.rn."+string(t), a, y, z)
	}
	if _, _, ok := constants(a, y); ok || a.is(0) || a.is(1) || y.is(0) || y.is(1) || z.is(0) {
		return k.Add(k.Mul(a, y), z)
	}
	return k.Op(t, "mad.lo."+string(t), a, y, z)
}

// Div returns a/b, correctly rounded or truncated. See also [Kernel.Divisor].
func (k *Kernel) Div(a Value, b Arg) Value {
	c := typed(a.Type, b)
	if n, ok := powerOfTwo(c); ok {
		return k.Shr(a, n)
	}
	if d, ok := c.Constant(); ok && a.Type == U32 && d > 0 { // the assembler would divide in floats
		if n, ok := a.Constant(); ok {
			return Int(U32, n/d)
		}
		multiplier, shift := reciprocal(U32, d)
		high := k.Op(U32, "mul.hi.u32", a, multiplier)
		return k.Shr(k.Add(k.Shr(k.Sub(a, high), 1), high), shift-1)
	}
	return k.binary(rounded("div", a.Type), a, c)
}

// Rem returns a%b for integers.
func (k *Kernel) Rem(a Value, b Arg) Value {
	c := typed(a.Type, b)
	if n, ok := powerOfTwo(c); ok {
		return k.And(a, 1<<n-1)
	}
	if d, ok := c.Constant(); ok && a.Type == U32 && d > 0 {
		return k.Sub(a, k.Mul(k.Div(a, d), d))
	}
	return k.binary("rem", a, c)
}

func powerOfTwo(v Value) (log int, ok bool) {
	_, ok = v.Constant()
	return bits.TrailingZeros64(v.bits), ok && !v.Type.IsSigned() && bits.OnesCount64(v.bits) == 1
}

// Min returns the lesser of a and b. Of a NaN and a number, that is the number.
func (k *Kernel) Min(a Value, b Arg) Value { return k.binary("min", a, typed(a.Type, b)) }

// Max returns the greater of a and b. Of a NaN and a number, that is the number.
func (k *Kernel) Max(a Value, b Arg) Value { return k.binary("max", a, typed(a.Type, b)) }

// Neg returns -a for a float or a signed integer.
func (k *Kernel) Neg(a Value) Value { return k.Op(a.Type, "neg."+string(a.Type), a) }

// Abs returns |a| for a float or a signed integer.
func (k *Kernel) Abs(a Value) Value { return k.Op(a.Type, "abs."+string(a.Type), a) }

func (k *Kernel) bitwise(op string, a Value, b Arg) Value {
	return k.Op(a.Type, op+"."+a.Type.Bits(), a, typed(a.Type, b))
}

// And returns a & b, of integers or predicates.
func (k *Kernel) And(a Value, b Arg) Value {
	if typed(a.Type, b).is(0) {
		return Int(a.Type, 0)
	}
	return k.bitwise("and", a, b)
}

// Or returns a | b.
func (k *Kernel) Or(a Value, b Arg) Value { return k.bitwise("or", a, b) }

// Xor returns a ^ b.
func (k *Kernel) Xor(a Value, b Arg) Value { return k.bitwise("xor", a, b) }

// Not returns ^a.
func (k *Kernel) Not(a Value) Value { return k.Op(a.Type, "not."+a.Type.Bits(), a) }

// OnesCount returns the number of bits that are set in a U32.
func (k *Kernel) OnesCount(a Value) Value { return k.Op(U32, "popc.b32", a) }

// Both returns the conjunction of predicates, of which any may be the zero Value.
func (k *Kernel) Both(p, q Value) Value {
	switch {
	case !p.Present() || p == q:
		return q
	case !q.Present():
		return p
	}
	return k.And(p, q)
}

// Shl returns a << n for a 32-bit n.
func (k *Kernel) Shl(a Value, n Arg) Value { return k.shift("shl."+a.Type.Bits(), a, typed(U32, n)) }

// Shr returns a >> n for a 32-bit n, keeping the sign of a signed type.
func (k *Kernel) Shr(a Value, n Arg) Value { return k.shift("shr."+string(a.Type), a, typed(U32, n)) }

func (k *Kernel) shift(op string, a, n Value) Value {
	if n.is(0) || a.is(0) {
		return k.Copy(a)
	}
	return k.Op(a.Type, op, a, n)
}

// Compare returns a predicate by the name that PTX has for it, such as "lt" or "nan".
func (k *Kernel) Compare(how string, a Value, b Arg) Value {
	return k.Op(Pred, "setp."+how+"."+string(a.Type), a, typed(a.Type, b))
}

// Eq returns a == b.
func (k *Kernel) Eq(a Value, b Arg) Value { return k.Compare("eq", a, b) }

// Ne returns a != b, which holds if either is NaN.
func (k *Kernel) Ne(a Value, b Arg) Value {
	if a.Type.IsFloat() {
		return k.Compare("neu", a, b)
	}
	return k.Compare("ne", a, b)
}

// Lt returns a < b.
func (k *Kernel) Lt(a Value, b Arg) Value { return k.Compare("lt", a, b) }

// Le returns a ≤ b.
func (k *Kernel) Le(a Value, b Arg) Value { return k.Compare("le", a, b) }

// Gt returns a > b.
func (k *Kernel) Gt(a Value, b Arg) Value { return k.Compare("gt", a, b) }

// Ge returns a ≥ b.
func (k *Kernel) Ge(a Value, b Arg) Value { return k.Compare("ge", a, b) }

// Select returns a if p holds, and otherwise b.
func (k *Kernel) Select(p, a Value, b Arg) Value {
	switch {
	case !p.Present():
		return k.Copy(a)
	case a.Type == Pred:
		return k.Or(k.And(p, a), k.And(k.Not(p), b))
	}
	return k.Op(a.Type, "selp."+string(a.Type), a, typed(a.Type, b), p)
}

// Convert returns the number v as type t. Integers extend by their own sign, or wrap; a float
// rounds to the nearest float, and truncates to an integer, saturating.
func (k *Kernel) Convert(t Type, v Value) Value {
	if n, ok := v.Constant(); ok && !t.IsFloat() {
		return Int(t, n)
	}
	mode := ""
	switch {
	case t.IsFloat() == v.Type.IsFloat() && t.Size() == v.Type.Size():
		return k.Copy(v).As(t)
	case t.IsFloat() && (!v.Type.IsFloat() || t == F32):
		mode = ".rn"
	case !t.IsFloat() && v.Type.IsFloat():
		mode = ".rzi"
	}
	return k.Op(t, "cvt"+mode+"."+string(t)+"."+string(v.Type), k.InRegister(v))
}

// InRegister returns v in a register, for the instructions that take no immediate.
func (k *Kernel) InRegister(v Value) Value {
	if v.reg != "" {
		return v
	}
	return k.Op(v.Type, "mov."+movType(v.Type), v)
}

// Split returns the halves of a value of 32 or 64 bits.
func (k *Kernel) Split(v Value) (lo, hi Value) {
	half, whole := U32, U64
	if v.Type.Size() == 4 {
		half, whole = U16, U32
	}
	v = v.As(whole)
	return k.Convert(half, v), k.Convert(half, k.Shr(v, 8*half.Size()))
}

// Join returns the U32 or U64 that has the given halves.
func (k *Kernel) Join(lo, hi Value) Value {
	t := U64
	if lo.Type.Size() == 2 {
		t = U32
	}
	return k.Op(t, "mov."+t.Bits(), []Value{k.InRegister(lo), k.InRegister(hi)})
}

// A Divisor is a parameter by which a kernel divides with one multiplication.
type Divisor struct {
	Value
	multiplier, shift Value
}

// Divisor passes d > 0 as a parameter of type t, U32 or U64.
func (k *Kernel) Divisor(t Type, d int) Divisor {
	multiplier, shift := reciprocal(t, d)
	return Divisor{k.Param(Int(t, d)), k.Param(multiplier), k.Size(shift)}
}

// reciprocal follows Granlund and Montgomery: with 2^shift ≥ d,
// n/d = (n + n·multiplier/2^width) >> shift.
func reciprocal(t Type, d int) (multiplier Value, shift int) {
	shift = bits.Len64(uint64(d - 1))
	excess := uint64(1)<<shift - uint64(d)
	m, _ := bits.Div64(excess, 0, uint64(d))
	return Bits(t, m>>(64-8*t.Size())+1), shift
}

// DivMod returns n/d and n%d. The top bit of n must be clear.
func (k *Kernel) DivMod(n Value, d Divisor) (quotient, remainder Value) {
	n = typed(d.Type, n)
	quotient = k.Shr(k.Op(d.Type, "mad.hi."+string(d.Type), n, d.multiplier, n), d.shift)
	return quotient, k.Sub(n, k.Mul(quotient, d.Value))
}

// CeilDiv returns a/b rounded up, for the sizes of grids and tiles.
func CeilDiv(a, b int) int { return (a + b - 1) / b }

// CeilPow2 returns the least power of two that is no less than n.
func CeilPow2(n int) int { return 1 << bits.Len(uint(max(n, 1)-1)) }

// FloorPow2 returns the greatest power of two that is no greater than n, or else 1.
func FloorPow2(n int) int { return 1 << (bits.Len(uint(max(n, 1))) - 1) }
