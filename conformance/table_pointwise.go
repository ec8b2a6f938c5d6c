package conformance

import (
	"github.com/weft-ml/weft/conformance/internal/program"
	"github.com/weft-ml/weft/ops"
)

var creationRows = []row{
	{ops.Zeros, allTypes, moves, func(g *gen) []any { return args(dev, g.dtype, g.shape()) }},
	{ops.Ones, allTypes, moves, func(g *gen) []any { return args(dev, g.dtype, g.shape()) }},
	{ops.Full, allTypes, moves, func(g *gen) []any { return args(dev, g.dtype, g.number(g.dtype, reals), g.shape()) }},
	{ops.ZerosLike, allTypes, moves, unary(reals)},
	{ops.OnesLike, allTypes, moves, unary(reals)},
	{ops.Eye, allTypes, moves, func(g *gen) []any { return args(dev, g.dtype, g.box(2, 0, g.limit)) }},
	{ops.Arange[float64], numberTypes, 0, func(g *gen) []any {
		n, start, step := float64(g.size(0, 40)), float64(g.between(0, 9)), float64(g.between(1, 3))
		if g.dtype.IsFloat() {
			start, step = start-2.25, step*pick(g, 1, 0.25, -0.5, 0.1)
		}
		return args(dev, g.dtype, start, start+step*max(n-0.5, 0), step)
	}},
	{ops.Linspace, floatTypes, 0, func(g *gen) []any {
		return args(dev, g.dtype, float64(g.between(-2, 2)), pick(g, 1, 7.5, -3.3), g.size(0, g.limit))
	}},
	{method.OneHot, indexTypes, moves, func(g *gen) []any {
		classes := g.size(1, 33)
		return args(g.operand(g.dtype, below(classes), g.box(g.between(0, 2), 0, max(g.limit/classes, 1))), classes)
	}},
}

var randomRows = []row{
	{(*ops.RNG).Rand, floatTypes, random | exact | tuned, func(g *gen) []any { return args(g.rng(), g.dtype, g.shape()) }},
	{(*ops.RNG).RandN, floatTypes, random, func(g *gen) []any { return args(g.rng(), g.dtype, g.shape()) }},
	{(*ops.RNG).Normal, floatTypes, random, func(g *gen) []any {
		std := g.tensor(fractions, 0, 3)
		return args(g.rng(), g.operand(g.dtype, bounded, std.Shape), std)
	}},
	{(*ops.RNG).RandInt, indexTypes[1:], random | exact, func(g *gen) []any {
		return args(g.rng(), g.between(-3, 0), pick(g, 1, 10, 1<<20, 1<<40), g.shape())
	}},
	{(*ops.RNG).RandPerm, indexTypes[1:], random | exact, func(g *gen) []any { return args(g.rng(), g.size(0, g.limit)) }},
	{(*ops.RNG).Bernoulli, floatTypes, random, func(g *gen) []any {
		p := g.tensor(fractions, 0, 3)
		return args(g.rng(), pick[any](g, p, g.number(ops.F32, fractions)), p.Shape)
	}},
	{(*ops.RNG).Categorical, floatTypes, random, func(g *gen) []any { return args(g.rng(), g.filled(bounded, 1, 3)) }},
	{method.Dropout, floatTypes, random | tuned, func(g *gen) []any {
		return args(g.tensor(reals, 0, 4), g.rng(), pick(g, 0.5, 0.1, 0.25, 0, 1))
	}},
}

func (g *gen) shape() []int { return g.box(g.between(0, 4), 0, g.limit) }

// rng returns a generator that lasts from round to round, so that each round draws new numbers.
func (g *gen) rng() program.Ref {
	r := g.do(ops.NewRNG, dev, uint64(g.between(0, 99)))
	g.last().Once = true
	return r.Ref
}

func unary(d domain) func(*gen) []any {
	return func(g *gen) []any { return args(g.tensor(d, 0, 4)) }
}

func unaryWith(d domain, parameters ...float64) func(*gen) []any {
	return func(g *gen) []any { return args(g.tensor(d, 0, 4), pick(g, parameters...)) }
}

func binary(left, right domain) func(*gen) []any {
	return func(g *gen) []any {
		x := g.tensor(left, 0, 4)
		return args(x, g.partner(x, right))
	}
}

// division draws a divisor of either sign that is not close to zero.
func division(g *gen) []any { return binary(reals, pick(g, positive, negative))(g) }

// arithmeticRows are the operations that random graphs use most.
var arithmeticRows = []row{
	{method.Add, numberTypes, moves | tuned, binary(reals, reals)},
	{method.Sub, numberTypes, moves, binary(reals, reals)},
	{method.Mul, numberTypes, moves | tuned, binary(reals, reals)},
	{method.Div, floatTypes, moves, division},
	{method.Maximum, numberTypes, anyBits, binary(reals, reals)},
	{ops.Where, allTypes, moves | tuned, func(g *gen) []any {
		x := g.tensor(reals, 0, 4)
		cond, other := g.operand(ops.Bool, reals, g.within(x.Shape)), g.partner(x, reals)
		return pick(g, args(cond, x, other), args(cond, other, x))
	}},
}

var pointwiseRows = []row{
	{method.Cast, allTypes, moves | tuned, func(g *gen) []any { return args(g.tensor(wide, 0, 4), pick(g, allTypes...)) }},
	{method.Detach, allTypes, moves | opaque, unary(reals)},
	{method.RSub, numberTypes, moves, binary(reals, reals)},
	{method.Minimum, numberTypes, anyBits, binary(reals, reals)},
	{method.Pow, numberTypes, anyBits, func(g *gen) []any {
		if g.oneIn(2) {
			return args(g.tensor(reals, 0, 4), g.between(0, 4))
		}
		return binary(positive, moderate)(g)
	}},
	{method.Remainder, numberTypes, anyBits, division},
	{method.Fmod, numberTypes, moves, division},
	{method.FloorDiv, numberTypes, anyBits, division},
	{method.TruncDiv, numberTypes, moves, division},
	{method.Clamp, numberTypes, anyBits, func(g *gen) []any {
		x := g.tensor(reals, 0, 4)
		lo, hi := g.number(x.DType, moderate), g.number(x.DType, positive)
		if g.oneIn(2) {
			lo, hi = g.like(moderate, g.within(x.Shape)...), g.like(positive, g.within(x.Shape)...)
		}
		return pick(g, args(x, lo, hi), args(x, lo, hi), args(x, nil, hi), args(x, lo, nil))
	}},
	{method.Lerp, floatTypes, 0, func(g *gen) []any {
		x := g.tensor(reals, 0, 4)
		return args(x, g.like(reals, g.within(x.Shape)...), g.partner(x, fractions))
	}},
	{method.MaskedFill, allTypes, moves, func(g *gen) []any {
		x := g.tensor(reals, 0, 4)
		return args(x, g.beside(x, ops.Bool, reals), g.number(x.DType, reals))
	}},
	{method.Neg, numberTypes, moves, unary(reals)},
	{method.Abs, numberTypes, moves, unary(reals)},
	{method.Sign, numberTypes, anyBits, unary(reals)},
	{method.Floor, numberTypes, moves, unary(reals)},
	{method.Ceil, numberTypes, moves, unary(reals)},
	{method.Round, numberTypes, moves, unary(reals)},
	{method.Trunc, numberTypes, moves, unary(reals)},
	{method.Square, numberTypes, moves, unary(reals)},
	{method.Reciprocal, floatTypes, moves, unary(positive)},
	{method.Sqrt, floatTypes, moves, unary(positive)},
	{method.Rsqrt, floatTypes, anyBits, unary(positive)},
	{method.Exp, floatTypes, anyBits | tuned, unary(moderate)},
	{method.Expm1, floatTypes, anyBits, unary(moderate)},
	{method.Log, floatTypes, anyBits, unary(positive)},
	{method.Log1p, floatTypes, anyBits, unary(positive)},
	{method.Sin, floatTypes, anyBits, unary(wide)},
	{method.Cos, floatTypes, anyBits, unary(wide)},
	{method.Tanh, floatTypes, anyBits, unary(reals)},
	{method.Erf, floatTypes, anyBits, unary(reals)},
}

var logicRows = []row{
	{method.Eq, allTypes, moves, binary(reals, reals)},
	{method.Ne, allTypes, moves, binary(reals, reals)},
	{method.Lt, allTypes, moves, binary(reals, reals)},
	{method.Le, allTypes, moves, binary(reals, reals)},
	{method.Gt, allTypes, moves, binary(reals, reals)},
	{method.Ge, allTypes, moves, binary(reals, reals)},
	{method.And, bitTypes, moves, binary(wide, wide)},
	{method.Or, bitTypes, moves, binary(wide, wide)},
	{method.Xor, bitTypes, moves, binary(wide, wide)},
	{method.Not, bitTypes, moves, unary(wide)},
	{method.Shl, integerTypes, moves, binary(wide, positive)},
	{method.Shr, integerTypes, moves, binary(wide, positive)},
	{method.IsNaN, allTypes, moves, unary(reals)},
	{method.IsInf, allTypes, moves, unary(reals)},
	{method.IsFinite, allTypes, moves, unary(reals)},
}

// activation draws arguments both around zero and far out in the tails.
func activation(g *gen) []any { return unary(pick(g, reals, reals, wide))(g) }

var activationRows = []row{
	{method.ReLU, numberTypes, anyBits, activation},
	{method.SquaredReLU, floatTypes, anyBits, activation},
	{method.LeakyReLU, floatTypes, anyBits, unaryWith(reals, 0.01, 0.25, 2)},
	{method.ClippedReLU, floatTypes, anyBits, unaryWith(reals, 1, 2.5)},
	{method.SquaredClippedReLU, floatTypes, anyBits, unaryWith(reals, 1, 2.5)},
	{method.ELU, floatTypes, anyBits, unaryWith(reals, 1, 0.5)},
	{method.Sigmoid, floatTypes, anyBits, activation},
	{method.LogSigmoid, floatTypes, anyBits, activation},
	{method.Softplus, floatTypes, anyBits, activation},
	{method.GELU, floatTypes, anyBits | tuned, activation},
	{method.GELUTanh, floatTypes, anyBits, activation},
	{method.SiLU, floatTypes, anyBits, activation},
	{method.Mish, floatTypes, anyBits, activation},
}
