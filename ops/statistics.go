package ops

import (
	"math"
	"slices"

	"github.com/weft-ml/weft/backend"
)

// Var returns the variance along the given axes, or all. It divides by one less than the number of
// elements, unless [Biased] is among the axes.
func (t *Tensor) Var(axes ...int) *Tensor {
	r, freedom := t.sample("Var", axes)
	x := t.wide()
	d, unit := x.deviations("Var", r)
	return d.Square().sum(r.kept).Div(freedom).Div(unit).Div(unit).withRule("Var", func(c chain) *Tensor {
		d, unit := c.x().deviations("Var", r)
		return d.Mul(c.g.Div(freedom / 2)).Div(unit)
	}, x).Cast(t.dtype).reshape(r.shape)
}

// Std returns the square root of [Tensor.Var]. Its gradient is 0 where it is 0.
func (t *Tensor) Std(axes ...int) *Tensor {
	r, freedom := t.sample("Std", axes)
	return t.wide().rootOfSquares("Std", r, freedom, func(x *Tensor) (_, _ *Tensor) { return x.deviations("Std", r) }).Cast(t.dtype).reshape(r.shape)
}

// sample interprets the arguments of Var or Std.
func (t *Tensor) sample(name string, axes []int) (r reduction, freedom sized) {
	floats.check(name, t)
	lost := 1
	if i := slices.Index(axes, Biased); i >= 0 {
		lost, axes = 0, slices.Concat(axes[:i], axes[i+1:])
	}
	r = t.over(name, axes)
	return r, sized(max(r.count-lost, 0))
}

// deviations returns unit·(t - its mean), and that [Tensor.unit].
func (t *Tensor) deviations(name string, r reduction) (d, unit *Tensor) {
	d, unit, _ = t.centered(name, r, literal(0))
	return d.Sub(d.mean(r)), unit
}

// rootOfSquares returns √(Σd² / n), where measure gives d times a [Tensor.unit]. Each d is an element
// of t, or its deviation from their mean.
func (t *Tensor) rootOfSquares(name string, r reduction, n sized, measure func(*Tensor) (d, unit *Tensor)) *Tensor {
	root := func(d *Tensor) *Tensor { return d.Square().sum(r.kept).Div(n).root(name) }
	d, unit := measure(t)
	return root(d).Div(unit).withRule(name, func(c chain) *Tensor {
		d, _ := measure(c.x())
		length := root(d)
		zero := length.Eq(literal(0))
		return d.Div(Where(zero, literal(1), length.Mul(n))).Mul(c.g.except(zero))
	}, t)
}

// root is Sqrt whose gradient at 0 is 0.
func (t *Tensor) root(name string) *Tensor {
	return t.unary(name, backend.Sqrt, floats, func(c chain) *Tensor {
		zero := c.y.Eq(literal(0))
		return c.g.Div(Where(zero, literal(1), c.y.Mul(literal(2)))).except(zero)
	})
}

// Norm returns (Σ|t|ᵖ)^(1/p) along the given axes, or all. For p = ±Inf it is the greatest or least
// magnitude, and for p = 0 the number of elements that are not 0. Its gradient is 0 where it is 0.
func (t *Tensor) Norm(p float64, axes ...int) *Tensor {
	floats.check("Norm", t)
	r, x := t.over("Norm", axes), t.wide()
	var norm *Tensor
	switch p {
	case math.Inf(1):
		return t.Abs().extreme("Norm", backend.ReduceMax, axes)
	case math.Inf(-1):
		return t.Abs().extreme("Norm", backend.ReduceMin, axes)
	case 0:
		norm = x.Ne(literal(0)).Cast(I64).sum(r.kept)
	case 1:
		norm = x.Abs().sum(r.kept)
	case 2:
		norm = x.rootOfSquares("Norm", r, 1, func(x *Tensor) (_, _ *Tensor) {
			unit := x.Abs().peak("Norm", r.kept).unit(literal(0))
			return x.Mul(unit), unit
		})
	default:
		size := x.Abs().peak("Norm", r.kept) // of the element with the greatest power, which becomes 1
		if p < 0 {
			size = x.Abs().trough("Norm", r.kept)
		}
		size = Where(size.Gt(literal(0)).And(size.IsFinite()), size, literal(1))
		norm = x.Abs().Div(size).Pow(p).sum(r.kept).Pow(1/p).Mul(size).withRule("Norm", func(c chain) *Tensor {
			x := c.x()
			zero := x.Eq(literal(0)).Or(c.y.Eq(literal(0)))
			share := Where(zero, literal(1), x.Abs()).Div(Where(zero, literal(1), c.y))
			return c.g.Mul(x.Sign()).Mul(share.Pow(p - 1)).except(zero)
		}, x)
	}
	return norm.Cast(t.dtype).reshape(r.shape)
}
