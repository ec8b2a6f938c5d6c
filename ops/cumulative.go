package ops

import (
	"math"

	"github.com/weft-ml/weft/backend"
	"github.com/weft-ml/weft/internal/graph"
	"github.com/weft-ml/weft/internal/kernel/spec"
)

// cumulative calls a formula of t in its compute type, which gets the axis as its first attribute. A tensor
// with no axes counts as a vector.
func (t *Tensor) cumulative(name string, f formula, dtype DType, axis int, attr ...int) *Tensor {
	x := t.wide().raised(1)
	return call(name, f, dtype, x.shape, append([]int{t.axisOf(name, axis, len(x.shape))}, attr...), x)
}

// shifted returns t moved one step forward along an axis, which is not empty, or with a step of -1 backward.
func (t *Tensor) shifted(axis, step int, fill literal) *Tensor {
	return t.Narrow(axis, max(-step, 0), t.shape[axis]-1).padWith(fill, axis, max(step, 0), max(-step, 0))
}

// running returns the scan of an axis by Max, Min or Mul, which has no gradient. A backend's kernel takes rows, and where
// those would have to be copied together first, the decomposition is faster.
func (t *Tensor) running(op backend.Op, axis int) *Tensor {
	if t.Numel() > 0 && graph.Size(t.shape[axis+1:]) == 1 {
		if out := t.stopGradient().reshape(t.shape[:axis+1]).rowKernel(t.name(), spec.ScanAttr(op), t.dtype); out != nil {
			return out.reshape(t.shape)
		}
	}
	m := monoid{func(a, b tuple) tuple { return tuple{a[0].combined(op, b[0])} }, []literal{identity(op, t.dtype)}}
	return m.prefixes(axis, tuple{t.stopGradient()})[0]
}

// CumProd returns the running product along an axis. Bool and integers are multiplied as I64. Factors may be
// multiplied in a tree, so a stretch of them whose own product is beyond the type's range can overflow or underflow
// even if the factors before would make up for it.
func (t *Tensor) CumProd(axis int) *Tensor {
	if !t.dtype.IsFloat() {
		t = t.Cast(I64)
	}
	return t.cumulative("CumProd", func(in []*Tensor, attr []int) *Tensor {
		x, axis := in[0], attr[0]
		if x.Numel() == 0 {
			return x
		} else if !x.dtype.IsFloat() {
			return x.running(backend.Mul, axis)
		}
		// After a zero only the signs of finite factors matter, and their product must not overflow.
		zero, at := x.Eq(literal(0)).firstTrue("CumProd", resized(x.shape, axis, 1))
		tame := Where(at.Gt(zero).And(x.IsFinite()), x.Clamp(literal(-1), literal(1)), x)
		return tame.running(backend.Mul, axis).withRule("CumProd", func(c chain) *Tensor {
			// The gradient is y[i-1]·s[i], where s[i] = g[i] + x[i+1]·s[i+1]. Nothing is divided, so zeros need no care.
			return c.y.shifted(axis, 1, 1).times(recurrence.suffixes(axis, tuple{c.x().shifted(axis, -1, 0), c.g})[1])
		}, x)
	}, t.dtype.Compute(), axis).Cast(t.dtype).reshape(t.shape)
}

// recurrence composes the steps h → a·h + b, given as (a, b).
var recurrence = monoid{func(p, q tuple) tuple { return tuple{q[0].times(p[0]), q[0].times(p[1]).Add(q[1])} }, []literal{1, 0}}

// times returns t·u, where 0 times a number that has overflowed is 0.
func (t *Tensor) times(u *Tensor) *Tensor {
	return t.Mul(u).except(t.Abs().Minimum(u.Abs()).Eq(literal(0)).And(t.Add(u).IsInf()))
}

// CumMax returns the greatest element so far along an axis and, as I64, its position, which takes the gradient.
// That is the last of equals, and a NaN is greater than any number.
func (t *Tensor) CumMax(axis int) (values, indices *Tensor) {
	return t.records("CumMax", axis, backend.Max)
}

// CumMin is [Tensor.CumMax] for the least element. A NaN is less than any number.
func (t *Tensor) CumMin(axis int) (values, indices *Tensor) {
	return t.records("CumMin", axis, backend.Min)
}

func (t *Tensor) records(name string, axis int, op backend.Op) (values, indices *Tensor) {
	numbers.check(name, t)
	values = t.cumulative(name, func(in []*Tensor, attr []int) *Tensor {
		x, axis := in[0], attr[0]
		best, at := x.runningBest(backend.Op(attr[1]), axis)
		return best.withRule(x.name(), func(c chain) *Tensor { return ZerosLike(x).scatterAdd(x.name(), axis, at, c.g) }, x)
	}, t.dtype.Compute(), axis, int(op))
	indices = t.cumulative(name, func(in []*Tensor, attr []int) *Tensor {
		_, at := in[0].runningBest(backend.Op(attr[1]), attr[0])
		return at.Cast(I64)
	}, I64, axis, int(op))
	indices.bounded(graph.Between(0, int64(indices.Size(axis)-1)))
	return values.Cast(t.dtype).reshape(t.shape), indices.reshape(t.shape)
}

// runningBest returns the values and positions of CumMax or CumMin.
func (t *Tensor) runningBest(op backend.Op, axis int) (best, at *Tensor) {
	best, at = t.running(op, axis), t.dev.positions(line(len(t.shape), axis, t.shape[axis])...)
	return best, at.only(t.Eq(best).Or(t.IsNaN())).running(backend.Max, axis)
}

// LogCumSumExp returns the running [Tensor.LogSumExp] along an axis. An element that is -Inf gets a gradient of 0.
func (t *Tensor) LogCumSumExp(axis int) *Tensor {
	floats.check("LogCumSumExp", t)
	return t.cumulative("LogCumSumExp", func(in []*Tensor, attr []int) *Tensor {
		x := in[0]
		// The weights are 1 whatever x is, but through them goes its gradient, as the exponents have none.
		weights := x.dev.constant(x.dtype, 1, x.shape...).withRule("LogCumSumExp", func(c chain) *Tensor {
			return c.g.Mul(c.y).except(c.x().Eq(literal(math.Inf(-1))))
		}, x)
		peak, sum := runningExponentials(attr[0], x.stopGradient(), weights)
		return peak.Add(sum.Log())
	}, t.dtype.Compute(), axis).Cast(t.dtype).reshape(t.shape)
}

// exponentials adds numbers weight·exp(exponent), given as (exponent, weight), keeping the greater exponent.
var exponentials = monoid{func(a, b tuple) tuple {
	rises, ratio := b[0].Gt(a[0]), a[0].minus(b[0]).Abs().Neg().Exp()
	return tuple{a[0].Maximum(b[0]), Where(rises, a[1], b[1]).Mul(ratio).Add(Where(rises, b[1], a[1]))}
}, []literal{literal(math.Inf(-1)), 0}}

// runningExponentials returns the running sum of weights·exp(exponents) as sum·exp(peak), where peak is the
// greatest exponent so far. The exponents are constants.
func runningExponentials(axis int, exponents, weights *Tensor) (peak, sum *Tensor) {
	out := exponentials.prefixes(axis, tuple{exponents, weights})
	peak = out[0].stopGradient()
	return peak, out[1].withRule("LogCumSumExp", func(c chain) *Tensor {
		// The transpose is the same sum from the other end, in which -peak is its own running maximum.
		_, later := runningExponentials(axis, peak.Neg().Flip(axis), c.g.Flip(axis))
		return exponents.minus(peak).Exp().Mul(later.Flip(axis))
	}, weights)
}
