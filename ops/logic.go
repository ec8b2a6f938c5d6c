package ops

import (
	"math"

	"github.com/weft-ml/weft/backend"
)

// compare applies a comparison to t and other, or with swap to other and t.
func (t *Tensor) compare(name string, op backend.Op, other Operand, swap bool) *Tensor {
	u := t.dev.element(name, t.dtype, other)
	sameType(name, t, u)
	broadcastAll(name, t, u)
	if t.dtype == Bool {
		t, u = t.Cast(I32), u.Cast(I32)
	}
	if swap {
		t, u = u, t
	}
	return mapped(name, op, Bool, nil, t, u)
}

// Eq returns t == other, as Bool.
func (t *Tensor) Eq(other Operand) *Tensor { return t.compare("Eq", backend.Eq, other, false) }

// Ne returns t != other, as Bool.
func (t *Tensor) Ne(other Operand) *Tensor { return t.compare("Ne", backend.Ne, other, false) }

// Lt returns t < other, as Bool.
func (t *Tensor) Lt(other Operand) *Tensor { return t.compare("Lt", backend.Lt, other, false) }

// Le returns t <= other, as Bool.
func (t *Tensor) Le(other Operand) *Tensor { return t.compare("Le", backend.Le, other, false) }

// Gt returns t > other, as Bool.
func (t *Tensor) Gt(other Operand) *Tensor { return t.compare("Gt", backend.Lt, other, true) }

// Ge returns t >= other, as Bool.
func (t *Tensor) Ge(other Operand) *Tensor { return t.compare("Ge", backend.Le, other, true) }

// And returns t && other for Bool, and t & other for integers.
func (t *Tensor) And(other Operand) *Tensor {
	return t.binary("And", backend.And, integers|booleans, other, nil)
}

// Or returns t || other for Bool, and t | other for integers.
func (t *Tensor) Or(other Operand) *Tensor {
	return t.binary("Or", backend.Or, integers|booleans, other, nil)
}

// Xor returns t != other for Bool, and t ^ other for integers.
func (t *Tensor) Xor(other Operand) *Tensor {
	return t.binary("Xor", backend.Xor, integers|booleans, other, nil)
}

// Not returns !t for Bool, and ^t for integers.
func (t *Tensor) Not() *Tensor { return t.unary("Not", backend.Not, integers|booleans, nil) }

// Shl returns t << other, for integers. A count that is negative or too great shifts everything out.
func (t *Tensor) Shl(other Operand) *Tensor {
	return t.binary("Shl", backend.Shl, integers, other, nil)
}

// Shr returns t >> other, which keeps the sign of a signed type. Counts are as for [Tensor.Shl].
func (t *Tensor) Shr(other Operand) *Tensor {
	return t.binary("Shr", backend.Shr, integers, other, nil)
}

// IsNaN returns where t is NaN, as Bool.
func (t *Tensor) IsNaN() *Tensor { return t.Ne(t) }

// IsInf returns where t is +Inf or -Inf, as Bool.
func (t *Tensor) IsInf() *Tensor {
	if !t.dtype.IsFloat() {
		return t.Ne(t)
	}
	return t.Abs().Eq(literal(math.Inf(1)))
}

// IsFinite returns where t is neither infinite nor NaN, as Bool.
func (t *Tensor) IsFinite() *Tensor {
	if !t.dtype.IsFloat() {
		return t.Eq(t)
	}
	return t.Abs().Lt(literal(math.Inf(1)))
}

// Where returns a where the Bool cond is true and b elsewhere. If both are Go numbers, the result
// is F32, and if both are Go bools, Bool.
func Where(cond *Tensor, a, b Operand) *Tensor { return choose("Where", cond, a, b) }

func choose(name string, cond *Tensor, a, b Operand) *Tensor {
	booleans.check(name, required(name, cond))
	dtype := F32
	if (a == true || a == false) && (b == true || b == false) {
		dtype = Bool
	}
	if v, ok := b.(Value); ok {
		t := required(name, v)
		b, dtype = t, t.dtype
	}
	if v, ok := a.(Value); ok {
		t := required(name, v)
		a, dtype = t, t.dtype
	}
	x, y := cond.dev.element(name, dtype, a), cond.dev.element(name, dtype, b)
	sameType(name, x, y)
	out := mapped(name, backend.Select, dtype, func(c chain) *Tensor {
		if c.i == 1 {
			return c.g.only(c.in[0])
		}
		return c.g.except(c.in[0])
	}, cond, x, y)
	return out.bounded(x.bounds().Union(y.bounds()))
}

// only returns t where cond is true, and zero elsewhere.
func (t *Tensor) only(cond *Tensor) *Tensor { return Where(cond, t, literal(0)) }

// except returns zero where cond is true, and t elsewhere.
func (t *Tensor) except(cond *Tensor) *Tensor { return Where(cond, literal(0), t) }

// MaskedFill returns t with value where the Bool mask is true. All three broadcast.
func (t *Tensor) MaskedFill(mask *Tensor, value Operand) *Tensor {
	return choose("MaskedFill", mask, value, t)
}

// Tril returns the matrices in t's last two axes with zeros above a diagonal: 0 is the main one,
// and 1 the one above it.
func (t *Tensor) Tril(diagonal int) *Tensor { return t.only(t.diagonals("Tril").Le(diagonal)) }

// Triu is [Tensor.Tril] with zeros below the diagonal.
func (t *Tensor) Triu(diagonal int) *Tensor { return t.only(t.diagonals("Triu").Ge(diagonal)) }

// diagonals returns the column minus the row, for t's last two axes.
func (t *Tensor) diagonals(op string) *Tensor {
	rows, columns := t.shape[t.axis(op, -2)], t.shape[len(t.shape)-1]
	return t.dev.iota(I64, columns).Sub(t.dev.iota(I64, rows, 1))
}
