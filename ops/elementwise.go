package ops

import (
	"github.com/weft-ml/weft/backend"
	"github.com/weft-ml/weft/internal/graph"
	"github.com/weft-ml/weft/internal/kernel/scalar"
	"github.com/weft-ml/weft/internal/lazy"
)

// mapped applies op to the broadcast inputs.
func mapped(name string, op backend.Op, dtype DType, grad rule, in ...*Tensor) *Tensor {
	t := node(lazy.Op{Name: name, Kind: graph.Map, Code: op, DType: dtype, Shape: broadcastAll(name, in...)}, grad, in...)
	if indices.has(dtype) && len(in) == 2 {
		t.bounded(graph.Combine(op, in[0].bounds(), in[1].bounds()))
	}
	return t
}

func (t *Tensor) unary(name string, op backend.Op, types domain, grad rule) *Tensor {
	types.check(name, t)
	return mapped(name, op, t.dtype, grad, t)
}

// partner checks t's type and returns other as a tensor of the same.
func (t *Tensor) partner(name string, types domain, other Operand) *Tensor {
	types.check(name, t)
	u := t.dev.operand(name, t.dtype, other)
	sameType(name, t, u)
	return u
}

func (t *Tensor) binary(name string, op backend.Op, types domain, other Operand, grad rule) *Tensor {
	return mapped(name, op, t.dtype, grad, t, t.partner(name, types, other))
}

// wide returns t in the type that arithmetic on it is done in. An operation of several steps widens
// its arguments and casts its result back, so that it rounds to F16 or BF16 only once.
func (t *Tensor) wide() *Tensor { return t.Cast(t.dtype.Compute()) }

// widePartner is partner in the compute type, whose precision a Go number keeps.
func (t *Tensor) widePartner(name string, types domain, other Operand) *Tensor {
	if t.dtype.IsFloat() && !isValue(other) {
		types.check(name, t)
		return t.dev.operand(name, t.dtype.Compute(), other)
	}
	return t.partner(name, types, other).wide()
}

// widePair returns t and other, which broadcast, in the compute type.
func (t *Tensor) widePair(name string, types domain, other Operand) (a, b *Tensor) {
	b = t.widePartner(name, types, other)
	broadcastAll(name, t, b)
	return t.wide(), b
}

// widely makes a rule of a formula in the compute type. It is given the gradient of the result, the
// input and the result.
func widely(f func(g, x, y *Tensor) *Tensor) rule {
	return func(c chain) *Tensor { return f(c.g.wide(), c.x().wide(), c.y.wide()).Cast(c.x().dtype) }
}

// passOn is the rule of an operation whose derivative is 1.
func passOn(c chain) *Tensor { return c.g }

// Cast converts t to another type. Floats round to nearest even; a float becomes an integer by
// truncation, and anything becomes a Bool by comparison with zero.
func (t *Tensor) Cast(dtype DType) *Tensor {
	if dtype == t.dtype {
		return t
	}
	checkType("Cast", dtype)
	if t.node().Kind == graph.Scalar && indices.has(t.dtype) && indices.has(dtype) { // This spares a kernel.
		return t.dev.operand("Cast", dtype, scalar.ToInt(dtype, convert(dtype, t.dtype, t.node().Bits)))
	}
	out := mapped("Cast", backend.Cast, dtype, func(c chain) *Tensor { return c.g.Cast(c.x().dtype) }, t)
	if indices.has(dtype) {
		out.bounded(t.bounds().In(t.dtype))
	}
	return out
}

// Neg returns -t.
func (t *Tensor) Neg() *Tensor {
	return t.unary("Neg", backend.Neg, numbers, func(c chain) *Tensor { return c.g.Neg() })
}

// Add returns t + other.
func (t *Tensor) Add(other Operand) *Tensor {
	return t.binary("Add", backend.Add, numbers, other, passOn)
}

// Sub returns t - other.
func (t *Tensor) Sub(other Operand) *Tensor {
	return t.binary("Sub", backend.Sub, numbers, other, func(c chain) *Tensor {
		if c.i == 0 {
			return c.g
		}
		return c.g.Neg()
	})
}

// RSub returns other - t.
func (t *Tensor) RSub(other Operand) *Tensor {
	u := t.partner("RSub", numbers, other)
	broadcastAll("RSub", t, u)
	return u.Sub(t)
}

// Mul returns t · other, element by element.
func (t *Tensor) Mul(other Operand) *Tensor {
	return t.binary("Mul", backend.Mul, numbers, other, func(c chain) *Tensor { return c.term(c.g).Mul(c.term(c.in[1-c.i])) })
}

// Div returns t / other, for floats. Integers have [Tensor.FloorDiv] and [Tensor.TruncDiv].
func (t *Tensor) Div(other Operand) *Tensor {
	return t.binary("Div", backend.Div, floats, other, func(c chain) *Tensor {
		if c.i == 0 {
			return c.term(c.g).Div(c.term(c.in[1]))
		}
		divisor, quotient := c.x().wide(), c.y
		if divisor.dtype != quotient.dtype { // The result has been rounded.
			quotient = c.in[0].wide().Div(divisor)
		}
		return c.g.wide().Neg().Mul(quotient.Div(divisor))
	})
}

// Reciprocal returns 1 / t.
func (t *Tensor) Reciprocal() *Tensor {
	floats.check("Reciprocal", t)
	return t.dev.constant(t.dtype, 1).Div(t)
}

// Lerp returns t + weight·(end - t), which is exactly end where weight is 1.
func (t *Tensor) Lerp(end, weight Operand) *Tensor {
	from, to := t.widePair("Lerp", floats, end)
	w := t.widePartner("Lerp", floats, weight)
	broadcastAll("Lerp", t, to, w)
	near := w.Abs().Lt(literal(0.5))
	return Where(near, from, to).Add(to.Sub(from).Mul(Where(near, w, w.Sub(literal(1))))).Cast(t.dtype)
}
