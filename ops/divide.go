package ops

import (
	"github.com/weft-ml/weft/backend"
	"github.com/weft-ml/weft/internal/graph"
)

// Fmod returns the remainder of t / other that has the sign of t, as Go's % and math.Mod do. For
// integers it is 0 where other is.
func (t *Tensor) Fmod(other Operand) *Tensor {
	return t.binary("Fmod", backend.Rem, numbers, other, func(c chain) *Tensor {
		if c.i == 0 {
			return c.g
		}
		return c.g.wide().Neg().Mul(c.in[0].wide().TruncDiv(c.in[1].wide()))
	})
}

// Remainder returns the remainder of t / other that has the sign of other, as Python's % does. For
// integers it is 0 where other is.
func (t *Tensor) Remainder(other Operand) *Tensor {
	a, b := t.widePair("Remainder", numbers, other)
	rest := a.Fmod(b)
	out := Where(opposed(rest, b), rest.Add(b), rest)
	if b.bounds().Known && b.bounds().Lo > 0 {
		out.bounded(graph.Between(0, int64(b.bounds().Hi)-1))
	}
	return out.Cast(t.dtype)
}

// opposed returns where a remainder is not zero and has the other sign than the divisor b.
func opposed(rest, b *Tensor) *Tensor {
	return rest.Ne(literal(0)).And(rest.Lt(literal(0)).Xor(b.Lt(literal(0))))
}

// TruncDiv returns t / other rounded towards zero, as Go divides integers. For integers it is 0
// where other is.
func (t *Tensor) TruncDiv(other Operand) *Tensor {
	a, b := t.widePair("TruncDiv", numbers, other)
	return a.binary("TruncDiv", backend.Div, numbers, b, nil).Trunc().Cast(t.dtype)
}

// FloorDiv returns t / other rounded down, as Python's // does. For integers it is 0 where other is.
func (t *Tensor) FloorDiv(other Operand) *Tensor {
	a, b := t.widePair("FloorDiv", numbers, other)
	if a.bounds().In(a.dtype).Known && a.bounds().In(a.dtype).Lo >= 0 && b.bounds().Known && b.bounds().Lo > 0 {
		return a.TruncDiv(b).Cast(t.dtype)
	}
	rest := a.Fmod(b)
	borrow := opposed(rest, b).Cast(a.dtype)
	if t.dtype.IsInt() {
		return a.TruncDiv(b).Sub(borrow).Cast(t.dtype)
	}
	// The floor of a rounded quotient can be one too many, as for 1 / 0.1.
	floor, plain := a.Sub(rest).Div(b).Sub(borrow).Round(), a.TruncDiv(b)
	return Where(b.Eq(literal(0)).Or(floor.Eq(literal(0))), plain, floor).Cast(t.dtype)
}
