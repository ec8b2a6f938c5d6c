package ops

import (
	"math"

	"github.com/weft-ml/weft/backend"
)

// peak returns the greatest of t, reduced to the shape kept. It is subtracted to keep exponentials
// from overflowing and cancels out of the result, so it has no gradient.
func (t *Tensor) peak(name string, kept []int) *Tensor {
	if t.Numel() == 0 {
		return t.dev.constant(t.dtype, 0, kept...)
	}
	return t.reduce(name, backend.ReduceMax, kept, nil)
}

// Softmax returns eᵗ divided by its sum along an axis.
func (t *Tensor) Softmax(axis int) *Tensor {
	floats.check("Softmax", t)
	kept, x := t.overAxis("Softmax", axis), t.wide()
	e := x.Sub(x.peak("Softmax", kept)).Exp()
	return e.Mul(e.sum(kept).Reciprocal()).Cast(t.dtype).withRule("Softmax", widely(func(g, _, y *Tensor) *Tensor {
		return softmaxGradient(g, y.unlessUnused(g), kept)
	}), t)
}

// overAxis returns t's shape with 1 for one axis.
func (t *Tensor) overAxis(op string, axis int) []int {
	if axis = t.axisOf(op, axis, max(len(t.shape), 1)); len(t.shape) == 0 {
		return nil
	}
	return resized(t.shape, axis, 1)
}

func softmaxGradient(g, y *Tensor, kept []int) *Tensor { return y.Mul(g.Sub(g.Mul(y).sum(kept))) }

// unlessUnused returns the probabilities t with 0 for a NaN that only meets a gradient g of 0. A row that is
// masked out altogether has no softmax, but if nothing is made of it, it must not spoil the gradients.
func (t *Tensor) unlessUnused(g *Tensor) *Tensor { return t.except(t.IsNaN().And(g.Eq(literal(0)))) }

// belowPeak returns t - peak, which is 0 for the greatest elements even if they are infinite.
func (t *Tensor) belowPeak(peak *Tensor) *Tensor {
	return t.Sub(peak).except(t.Eq(peak).And(peak.IsInf()))
}

// softmaxOrZeros is Softmax along the last axis, in a compute type, that gives zeros for a row of -Inf.
func (t *Tensor) softmaxOrZeros(name string) *Tensor {
	kept := t.overAxis(name, -1)
	peak := t.peak(name, kept)
	blind := peak.Eq(literal(math.Inf(-1)))
	e := t.Sub(peak.except(blind)).Exp()
	return e.Mul(e.sum(kept).Reciprocal().except(blind)).withRule(name, func(c chain) *Tensor {
		return softmaxGradient(c.g, c.y, kept)
	}, t)
}

// LogSoftmax returns the logarithm of [Tensor.Softmax], without underflow.
func (t *Tensor) LogSoftmax(axis int) *Tensor {
	floats.check("LogSoftmax", t)
	kept, x := t.overAxis("LogSoftmax", axis), t.wide()
	z := x.Sub(x.peak("LogSoftmax", kept))
	return z.Sub(z.Exp().sum(kept).Log()).Cast(t.dtype).withRule("LogSoftmax", widely(func(g, _, y *Tensor) *Tensor {
		total := g.sum(kept)
		return g.Sub(y.Exp().unlessUnused(total).Mul(total))
	}), t)
}

// LogSumExp returns log Σ eᵗ along the given axes, or all, without overflow. Where all the elements
// are -Inf, so is the result, and their gradient is 0.
func (t *Tensor) LogSumExp(axes ...int) *Tensor {
	floats.check("LogSumExp", t)
	r, x := t.over("LogSumExp", axes), t.wide()
	peak := x.peak("LogSumExp", r.kept)
	peak = peak.except(peak.IsInf())
	return x.Sub(peak).Exp().sum(r.kept).Log().Add(peak).withRule("LogSumExp", func(c chain) *Tensor {
		// The weights are not exp(x - y), since a large y has lost the logarithm in its rounding.
		peak := c.x().peak("LogSumExp", r.kept)
		e := c.x().belowPeak(peak).Exp()
		return e.Mul(c.g.Div(e.sum(r.kept)).except(peak.Eq(literal(math.Inf(-1)))))
	}, x).Cast(t.dtype).reshape(r.shape)
}
