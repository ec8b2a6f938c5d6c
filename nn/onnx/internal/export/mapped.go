package export

import (
	"github.com/weft-ml/weft/backend"
	"github.com/weft-ml/weft/internal/graph"
	"github.com/weft-ml/weft/nn/internal/onnx/wire"
	"github.com/weft-ml/weft/ops"
)

// same has the scalar operations that are one of ONNX's operators.
var same = map[backend.Op]string{
	backend.Neg: "Neg", backend.Abs: "Abs", backend.Floor: "Floor", backend.Ceil: "Ceil", backend.Round: "Round", backend.Sqrt: "Sqrt",
	backend.Exp: "Exp", backend.Log: "Log", backend.Sin: "Sin", backend.Cos: "Cos", backend.Tanh: "Tanh", backend.Sigmoid: "Sigmoid",
	backend.Erf: "Erf", backend.Pow: "Pow", backend.Add: "Add", backend.Sub: "Sub", backend.Mul: "Mul", backend.Div: "Div",
	backend.Min: "Min", backend.Max: "Max", backend.Eq: "Equal", backend.Lt: "Less", backend.Le: "LessOrEqual",
}

var logical = map[backend.Op]string{backend.Not: "Not", backend.And: "And", backend.Or: "Or", backend.Xor: "Xor"}

func (w writer) mapped(n *node, in []string) string {
	x := in[0]
	number := func(x float64) string { return w.scalar(n.typ(), x) }
	switch n.code {
	case backend.Max:
		if zero := n.in[1]; n.dtype.IsFloat() && zero.kind == graph.Const && zero.rank() == 0 && zero.series(func(s sample) int { return int(s.bits) }).is(0) {
			return w.op("Relu", x)
		}
	case backend.Neg:
		if n.dtype == ops.U8 { // ONNX negates only what has a sign.
			return w.op("Sub", number(0), x)
		}
	case backend.Cast:
		return w.cast(x, n.typ())
	case backend.Not, backend.And, backend.Or, backend.Xor:
		if n.dtype == ops.Bool {
			return w.op(logical[n.code], in...)
		}
		return w.op("Bitwise"+logical[n.code], in...)
	case backend.Ne:
		return w.op("Not", w.op("Equal", in...))
	case backend.Select:
		return w.choose(n, in[0], in[1], in[2])
	case backend.FMA:
		return w.op("Add", w.op("Mul", in[0], in[1]), in[2])
	case backend.Rem:
		return w.with("fmod", 1).op("Mod", in...)
	case backend.Trunc:
		return w.op("Mul", w.op("Sign", x), w.op("Floor", w.op("Abs", x)))
	case backend.Rsqrt:
		return w.op("Reciprocal", w.op("Sqrt", x))
	case backend.Expm1: // This keeps its digits near 0.
		return w.op("Mul", w.op("Tanh", w.op("Mul", x, number(0.5))), w.op("Add", w.op("Exp", x), number(1)))
	case backend.Log1p: // Near 0, the logarithm of the rounded sum is corrected by what the rounding changed.
		sum := w.op("Add", x, number(1))
		correction := w.op("Where", w.op("Less", x, number(1)), w.op("Div", x, w.op("Sub", sum, number(1))), number(1))
		return w.op("Where", w.op("Equal", sum, number(1)), x, w.op("Mul", w.op("Log", sum), correction))
	case backend.Shl, backend.Shr: // ONNX shifts only unsigned integers.
		power := w.cast(w.with("direction", "LEFT").op("BitShift", w.element(wire.U64, 1), w.cast(in[1], wire.U64)), wire.I64)
		if x = w.cast(x, wire.I64); n.code == backend.Shl {
			return w.cast(w.op("Mul", x, power), n.typ())
		}
		return w.cast(w.op("Div", w.op("BitwiseAnd", x, w.op("Neg", power)), power), n.typ())
	}
	return w.op(same[n.code], in...)
}

// choose is Where for values like n. ONNX Runtime has none for Bool.
func (w writer) choose(n *node, condition, a, b string) string {
	if n.dtype == ops.Bool {
		return w.op("Or", w.op("And", condition, a), w.op("And", w.op("Not", condition), b))
	}
	return w.op("Where", condition, a, b)
}
