package operator

import (
	"math"

	"github.com/weft-ml/weft/backend"
	"github.com/weft-ml/weft/internal/kernel/scalar"
	"github.com/weft-ml/weft/nn/internal/onnx/wire"
	"github.com/weft-ml/weft/ops"
)

type tensor = *ops.Tensor

var elementwise = table{
	"Neg": unaryOnHost(backend.Neg, tensor.Neg), "Not": unaryOnHost(backend.Not, tensor.Not), "Sqrt": unaryOnHost(backend.Sqrt, tensor.Sqrt),
	"Floor": unaryOnHost(backend.Floor, tensor.Floor), "Ceil": unaryOnHost(backend.Ceil, tensor.Ceil), "Round": unaryOnHost(backend.Round, tensor.Round),
	"Reciprocal": unary(tensor.Reciprocal), "Exp": unary(tensor.Exp), "Log": unary(tensor.Log), "Erf": unary(tensor.Erf),
	"Sin": unary(tensor.Sin), "Cos": unary(tensor.Cos), "Tan": unary(tensor.Tan),
	"Asin": unary(tensor.Asin), "Acos": unary(tensor.Acos), "Atan": unary(tensor.Atan),
	"Sinh": unary(tensor.Sinh), "Cosh": unary(tensor.Cosh), "Asinh": unary(tensor.Asinh), "Acosh": unary(tensor.Acosh), "Atanh": unary(tensor.Atanh),
	"BitwiseNot": unary(tensor.Not), "IsNaN": unary(tensor.IsNaN),

	"Add": binaryOp(backend.Add, signless(tensor.Add)), "Sub": binaryOp(backend.Sub, signless(tensor.Sub)), "Mul": binaryOp(backend.Mul, signless(tensor.Mul)),
	"Div": binaryOp(backend.Div, divide),
	"And": binaryOp(backend.And, signless(tensor.And)), "BitwiseAnd": binaryOp(backend.And, signless(tensor.And)),
	"Or": binaryOp(backend.Or, signless(tensor.Or)), "BitwiseOr": binaryOp(backend.Or, signless(tensor.Or)),
	"Xor": binaryOp(backend.Xor, signless(tensor.Xor)), "BitwiseXor": binaryOp(backend.Xor, signless(tensor.Xor)),
	"Equal": binaryOp(backend.Eq, signless(tensor.Eq)),
	"Less":  binaryOp(backend.Lt, comparison(tensor.Lt)), "LessOrEqual": binaryOp(backend.Le, comparison(tensor.Le)),
	"Greater": swapped(binaryOp(backend.Lt, comparison(tensor.Lt))), "GreaterOrEqual": swapped(binaryOp(backend.Le, comparison(tensor.Le))),

	"Sum": {"x*", 1, plain(folded(backend.Add, signless(tensor.Add))), OnHost},
	"Max": {"x*", 1, plain(folded(backend.Max, selection(tensor.Maximum))), OnHost},
	"Min": {"x*", 1, plain(folded(backend.Min, selection(tensor.Minimum))), OnHost},
	"Mean": {"x*", 1, plain(func(c *Call) {
		sum := wide(c.x(0))
		for i := 1; i < len(c.In); i++ {
			sum = sum.Add(wide(c.x(i)))
		}
		c.give(sum.Div(len(c.In)).Cast(c.x(0).DType()))
	}), 0},

	"Abs": {"x", 1, plain(func(c *Call) {
		if c.In[0].Type == wire.U64 {
			c.give(c.x(0))
		} else if !c.applyOnHost(backend.Abs) {
			c.give(c.x(0).Abs())
		}
	}), OnHost},
	"Sign": {"x", 1, plain(func(c *Call) {
		if x := c.x(0); c.In[0].Type == wire.U64 {
			c.give(x.Ne(0).Cast(ops.I64))
		} else if x.DType().IsFloat() {
			c.give(ops.Where(x.IsNaN(), x, x.Sign()))
		} else {
			c.give(x.Sign())
		}
	}), 0},
	"IsInf": {"x", 1, func(a *Attributes) Kernel {
		negative, positive := a.bool("detect_negative", true), a.bool("detect_positive", true)
		return func(c *Call) {
			x := c.x(0)
			c.give(x.Eq(math.Inf(-1)).And(negative).Or(x.Eq(math.Inf(1)).And(positive)))
		}
	}, 0},

	"Pow":      {"xx", 1, plain(power), OnHost},
	"Mod":      {"xx", 1, modulo, OnHost},
	"BitShift": {"xx", 1, bitShift, 0},
	"Where":    {"xxx", 1, plain(where), OnHost},
	"Clip":     {"x|ff", 1, clip, 0},
}

func unary(f func(tensor) tensor) Operator {
	return Operator{"x", 1, plain(func(c *Call) { c.give(f(c.x(0))) }), 0}
}

func unaryOnHost(op backend.Op, f func(tensor) tensor) Operator {
	return Operator{"x", 1, plain(func(c *Call) {
		if floatsOnly := op > backend.Not; floatsOnly && !isFloat(c.In[0].Type) || !c.applyOnHost(op) {
			c.give(f(c.x(0)))
		}
	}), OnHost}
}

// A combiner combines the carriers of two tensors of type t.
type combiner func(t wire.Type, a, b tensor) tensor

// signless is for an operation that is the same whether or not the integers have a sign.
func signless(f func(tensor, ops.Operand) tensor) combiner {
	return func(_ wire.Type, a, b tensor) tensor { return f(a, b) }
}

func comparison(f func(tensor, ops.Operand) tensor) combiner {
	return func(t wire.Type, a, b tensor) tensor { return f(ordered(a, t), ordered(b, t)) }
}

func selection(f func(tensor, ops.Operand) tensor) combiner {
	return func(t wire.Type, a, b tensor) tensor { return ordered(comparison(f)(t, a, b), t) }
}

// binaryOp is for an operation that is op on the host. Before opset 7 it broadcasts only if it is told to, and may
// then align the second input at any axis of the first.
func binaryOp(op backend.Op, f combiner) Operator {
	k := folded(op, f)
	return Operator{"xx", 1, func(a *Attributes) Kernel {
		if a.Opset >= 7 || !a.bool("broadcast", false) || !a.has("axis") {
			return k
		}
		axis := a.int("axis", 0)
		return func(c *Call) {
			rank, shape := len(c.In[0].Shape()), c.In[1].Shape()
			c.In[1] = c.In[1].reshape(append(shape, repeat(1, max(rank-axisOf(axis, rank)-len(shape), 0))...))
			k(c)
		}
	}, OnHost}
}

func swapped(o Operator) Operator {
	prepare := o.Prepare
	o.Prepare = func(a *Attributes) Kernel {
		if a.has("axis") {
			a.refuse("the attribute \"axis\"")
		}
		k := prepare(a)
		return func(c *Call) {
			c.In[0], c.In[1] = c.In[1], c.In[0]
			k(c)
		}
	}
	return o
}

// folded combines all the inputs, from left to right.
func folded(op backend.Op, f combiner) Kernel {
	return func(c *Call) {
		t := c.sameTypes(c.In...)
		if len(c.In) > 1 && c.applyOnHost(op) {
			return
		}
		y := c.x(0)
		for i := 1; i < len(c.In); i++ {
			y = f(t, y, c.x(i))
		}
		c.give(y)
	}
}

func (*Call) sameTypes(values ...*Value) wire.Type {
	for _, v := range values {
		if v.Type != values[0].Type {
			fail("the types %v and %v differ", values[0].Type, v.Type)
		}
	}
	return values[0].Type
}

// applyOnHost gives op of the inputs, which have one type, if that is for the host to compute. It rounds as a device does.
func (c *Call) applyOnHost(op backend.Op) bool {
	in := c.aligned()
	if in == nil {
		return false
	}
	from := Carrier(in[0].Type)
	logical := op == backend.Not || op == backend.And || op == backend.Or || op == backend.Xor
	if from != from.Compute() || from == ops.Bool && !logical || from.IsFloat() && logical {
		return false
	}
	to := from
	if backend.Eq <= op && op <= backend.Le {
		to = ops.Bool
	}
	c.put(tabulate(TypeOf(to), in[0].shape, func(i int) int64 {
		x := in[0].bits(from, i)
		if len(in) == 1 {
			x = scalar.Apply(op, to, from, x, 0, 0)
		}
		for _, v := range in[1:] {
			x = scalar.Apply(op, to, from, x, v.bits(from, i), 0)
		}
		return fromBits(to, x)
	}))
	return true
}

func divide(t wire.Type, a, b tensor) tensor {
	switch {
	case isFloat(t):
		return a.Div(b)
	case t != wire.U64:
		return a.TruncDiv(b)
	}
	// Half of a is positive, and twice its quotient is right or one short. So is 0 for a divisor with its top bit set.
	q := ops.Where(b.Lt(0), 0, a.Shr(1).And(math.MaxInt64).TruncDiv(b).Shl(1))
	return q.Add(ordered(a.Sub(q.Mul(b)), t).Ge(ordered(b, t)).Cast(ops.I64))
}

func modulo(a *Attributes) Kernel {
	fmod := a.bool("fmod", false)
	return func(c *Call) {
		t := c.sameTypes(c.In...)
		if in := c.aligned(); in != nil && Carrier(t).IsInt() {
			c.put(tabulate(t, in[0].shape, func(i int) int64 {
				x, y := in[0].data[i], in[1].data[i]
				if y == 0 {
					fail("a division by zero")
				}
				if x %= y; !fmod && x != 0 && x^y < 0 {
					x += y
				}
				return x
			}))
			return
		}
		switch x, y := c.x(0), c.x(1); {
		case t == wire.U64:
			c.give(x.Sub(divide(t, x, y).Mul(y)))
		case fmod:
			c.give(x.Fmod(y))
		default:
			c.give(x.Remainder(y))
		}
	}
}

func power(c *Call) {
	if c.In[0].Type == c.In[1].Type && isFloat(c.In[0].Type) && c.applyOnHost(backend.Pow) {
		return
	}
	x := c.x(0)
	if p, ok := c.In[1].number(); ok && (p == 2 || p == 3) && len(c.In[1].shape) <= x.Dim() {
		c.give(x.Pow(int(p)))
		return
	}
	y, work := c.x(1), x.DType()
	if work.IsInt() && y.DType().IsFloat() {
		work = ops.F64
	} else if work != y.DType() {
		work = work.Compute()
	}
	c.give(x.Cast(work).Pow(y.Cast(work)).Cast(x.DType()))
}

func bitShift(a *Attributes) Kernel {
	a.require("direction")
	left := a.choice("direction", "LEFT", "RIGHT") == "LEFT"
	return func(c *Call) {
		switch x, n := c.x(0), c.x(1); {
		case left:
			c.give(x.Shl(n))
		case c.In[0].Type == wire.U64: // The copies of the sign are cleared.
			kept := ops.Full(c.Device(), ops.I64, -1).Shl(n.RSub(64)).Not()
			c.give(ops.Where(n.Lt(0).Or(n.Ge(64)), 0, x.Shr(n).And(kept)))
		default:
			c.give(x.Shr(n))
		}
	}
}

func where(c *Call) {
	t := c.sameTypes(c.In[1:]...)
	if in := c.aligned(); in != nil && in[0].Type == wire.Bool {
		c.put(tabulate(t, in[0].shape, func(i int) int64 { return in[2-in[0].data[i]].data[i] }))
		return
	}
	c.put(Of(t, ops.Where(c.x(0), c.x(1), c.x(2))))
}

func clip(a *Attributes) Kernel {
	if a.Opset < 11 {
		lo, hi := a.float("min", -math.MaxFloat32), a.float("max", math.MaxFloat32)
		return func(c *Call) {
			c.give(c.x(0).Clamp(lo, hi))
			c.clampSums(lo, hi)
		}
	}
	return func(c *Call) {
		t, x := c.In[0].Type, c.x(0)
		var limits [2]ops.Operand
		numbers := [2]float64{math.Inf(-1), math.Inf(1)}
		for i := range limits {
			if c.has(i + 1) {
				var known bool
				if numbers[i], known = c.In[i+1].number(); !known || c.In[i+1].Origin != FromConstants {
					numbers[i] = math.NaN()
				}
				limits[i] = ordered(c.x(i+1), t).Reshape()
			}
		}
		if c.has(1) || c.has(2) {
			x = ordered(ordered(x, t).Clamp(limits[0], limits[1]), t)
		}
		c.give(x)
		c.clampSums(numbers[0], numbers[1])
	}
}
