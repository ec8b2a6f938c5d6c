package conformance

import "github.com/weft-ml/weft/ops"

var (
	insideOne = domain{lo: -0.99, hi: 0.99}
	aboveOne  = domain{lo: 1.25, hi: 30}
	chances   = domain{lo: 0.01, hi: 0.99}
)

// gamma draws arguments on both sides of the reflection and of Stirling's series. Coarse ones would meet poles.
func gamma(g *gen) []any {
	if g.data == coarse || g.subject != nil {
		return unary(pick(g, positive, aboveOne))(g)
	}
	return unary(pick(g, reals, positive, wide))(g)
}

var specialRows = []row{
	{method.Tan, floatTypes, anyBits, unary(nearOne)},
	{method.Asin, floatTypes, anyBits, unary(insideOne)},
	{method.Acos, floatTypes, anyBits, unary(insideOne)},
	{method.Atan, floatTypes, anyBits, activation},
	{method.Atan2, floatTypes, anyBits, binary(reals, reals)},
	{method.Hypot, floatTypes, anyBits, binary(reals, reals)},
	{method.Sinh, floatTypes, anyBits, unary(reals)},
	{method.Cosh, floatTypes, anyBits, unary(reals)},
	{method.Asinh, floatTypes, anyBits, activation},
	{method.Acosh, floatTypes, anyBits, unary(aboveOne)},
	{method.Atanh, floatTypes, anyBits, unary(insideOne)},
	{method.Log2, floatTypes, anyBits, unary(positive)},
	{method.Log10, floatTypes, anyBits, unary(positive)},
	{method.Exp2, floatTypes, anyBits, unary(reals)},
	{method.LogAddExp, floatTypes, anyBits, binary(reals, wide)},
	{method.XLogY, floatTypes, anyBits, binary(reals, positive)},
	{method.Logit, floatTypes, anyBits, unaryWith(chances, 0, 0, 0x1p-10, 0.25)},
	{method.Lgamma, floatTypes, anyBits, gamma},
	{method.Digamma, floatTypes, anyBits, gamma},
	{method.Erfc, floatTypes, anyBits, activation},
	{method.Erfinv, floatTypes, anyBits, unary(insideOne)},
	{method.Copysign, floatTypes, moves, binary(reals, reals)},
	{method.NaNToNum, floatTypes, moves, func(g *gen) []any {
		value := func() any { return pick(g, nil, g.number(ops.F32, bounded)) }
		return args(g.tensor(reals, 0, 4), value(), value(), value())
	}},
	{method.IsClose, floatTypes, anyBits, func(g *gen) []any {
		return append(binary(reals, reals)(g), pick(g, 1e-5, 0.3, 0), pick(g, 1e-8, 0.7))
	}},
}
