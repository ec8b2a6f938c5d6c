package operator

import (
	"slices"

	"github.com/weft-ml/weft/nn/internal/onnx/wire"
	"github.com/weft-ml/weft/ops"
)

var norms = table{
	"BatchNormalization": {"xwwff", 3, batchNorm, 0},
	"LayerNormalization": {"xw|w", 3, layerNorm, 0},
	"RMSNormalization":   {"xw", 1, rmsNorm, 0},
	"GroupNormalization": {"xww", 1, groupNorm, 0},
	"InstanceNormalization": {"xww", 1, func(a *Attributes) Kernel {
		eps := a.float("epsilon", 1e-5)
		return func(c *Call) {
			x := c.x(0)
			y, _, _ := x.Standardize(eps, everywhere(x)...)
			c.give(byChannel(y, c.x(1), c.x(2)).Cast(x.DType()))
		}
	}, 0},
	"MeanVarianceNormalization": {"x", 1, func(a *Attributes) Kernel {
		axes := append(slices.Clone(a.ints("axes", 0, 2, 3)), ops.Keep)
		return func(c *Call) {
			x := wide(c.x(0))
			d := x.Sub(x.Mean(axes...))
			c.give(d.Div(d.Square().Mean(axes...).Sqrt().Add(1e-9)).Cast(c.x(0).DType()))
		}
	}, 0},
	"LpNormalization": {"x", 1, func(a *Attributes) Kernel {
		axis, p := a.int("axis", -1), a.int("p", 2)
		a.check(p == 1 || p == 2, "p is %d", p)
		return func(c *Call) {
			norm := c.x(0).Norm(float64(p), axis, ops.Keep)
			c.give(c.x(0).Div(ops.Where(norm.Eq(0), 1, norm)))
		}
	}, 0},
	"LRN": {"x", 1, func(a *Attributes) Kernel {
		alpha, beta, bias, n := a.float("alpha", 1e-4), a.float("beta", 0.75), a.float("bias", 1), a.count("size")
		return func(c *Call) {
			x := wide(c.x(0))
			squares := padAxis(x.Square(), 0, 1, (n-1)/2, n/2).Unfold(1, n, 1).Sum(-1)
			c.give(x.Mul(squares.Mul(alpha / float64(n)).Add(bias).Pow(-beta)).Cast(c.x(0).DType()))
		}
	}, 0},
}

// byChannel scales and shifts each channel of x.
func byChannel(x, scale, shift tensor) tensor {
	axis := min(1, x.Dim()-1)
	return x.Mul(along(scale.Cast(x.DType()), axis, x.Dim())).Add(along(shift.Cast(x.DType()), axis, x.Dim()))
}

// batchNorm folds its four vectors into a scale and a shift, which the compiler puts in the epilogue of a convolution
// before it. Folding them into the convolution's weights would be no faster.
func batchNorm(a *Attributes) Kernel {
	eps, momentum, training := a.float("epsilon", 1e-5), a.float("momentum", 0.9), a.bool("training_mode", false)
	if a.Opset < 7 {
		training = !a.bool("is_test", false)
	}
	a.only("spatial", 1)
	return func(c *Call) {
		x := wide(c.x(0))
		vector := func(i int) tensor { return c.x(i).Cast(x.DType()) }
		if !training && !c.wants(1) && !c.wants(2) {
			scale := func() tensor { return vector(1).Div(vector(4).Add(eps).Sqrt()) }
			shift := func() tensor { return vector(2).Sub(vector(3).Mul(scale())) }
			c.give(byChannel(x, c.derived("scale", scale, c.In[1:]...), c.derived("shift", shift, c.In[1:]...)).Cast(c.x(0).DType()))
			return
		}
		y, mean, variance := x.Standardize(eps, append([]int{0}, span(2, x.Dim())...)...)
		running := func(i int, now tensor) tensor { return now.Reshape(-1).Lerp(vector(i), momentum).Cast(c.x(i).DType()) }
		c.give(byChannel(y, c.x(1), c.x(2)).Cast(c.x(0).DType()), running(3, mean), running(4, variance))
	}
}

// A lastAxes is a normalisation of the axes from one on, which is computed in at least the stash type.
type lastAxes struct {
	axis  int
	eps   float64
	stash ops.DType
}

func lastAxesOf(a *Attributes) lastAxes {
	return lastAxes{a.int("axis", -1), a.float("epsilon", 1e-5), Carrier(a.dtype("stash_type", wire.F32))}
}

// A normalizer is [ops.Tensor.LayerNorm] or its like.
type normalizer func(x tensor, axes int, weight, bias ops.Value, eps float64) tensor

// apply returns norm of x, scaled and shifted. The weight and the bias, which may be nil, broadcast to x.
func (l lastAxes) apply(x, weight, bias tensor, norm normalizer) tensor {
	shape := x.Shape()[axisOf(l.axis, x.Dim()):]
	fits := func(p tensor) bool { return p == nil || p.DType() == x.DType() && slices.Equal(p.Shape(), shape) }
	if l.stash == ops.F64 {
		x = x.Cast(ops.F64)
	}
	if fits(weight) && fits(bias) {
		return norm(x, len(shape), optional(weight), optional(bias), l.eps)
	}
	y := norm(wide(x), len(shape), nil, nil, l.eps)
	if y = y.Mul(weight.Cast(y.DType())); bias != nil {
		y = y.Add(bias.Cast(y.DType()))
	}
	return y.Cast(weight.DType())
}

// moments returns the mean and the reciprocal of the standard deviation.
func (l lastAxes) moments(x tensor) (mean, inverse tensor) {
	_, mean, variance := x.Standardize(l.eps, span(axisOf(l.axis, x.Dim()), x.Dim())...)
	return mean.Cast(l.stash), variance.Add(l.eps).Rsqrt().Cast(l.stash)
}

func layerNorm(a *Attributes) Kernel {
	l := lastAxesOf(a)
	return func(c *Call) {
		if c.give(l.apply(c.x(0), c.x(1), c.x(2), tensor.LayerNorm)); c.wants(1) || c.wants(2) {
			c.giveOwn(l.moments(c.x(0)))
		}
	}
}

func rms(x tensor, axes int, weight, _ ops.Value, eps float64) tensor {
	return x.RMSNorm(axes, weight, eps)
}

func rmsNorm(a *Attributes) Kernel {
	l := lastAxesOf(a)
	return func(c *Call) { c.give(l.apply(c.x(0), c.x(1), nil, rms)) }
}

func groupNorm(a *Attributes) Kernel {
	eps, groups, byGroup := a.float("epsilon", 1e-5), a.count("num_groups"), a.Opset < 21
	stash := Carrier(a.dtype("stash_type", wire.F32))
	return func(c *Call) {
		x := c.x(0)
		y := x.Unflatten(1, groups, -1)
		if stash == ops.F64 {
			y = y.Cast(stash)
		}
		if y, _, _ = y.Standardize(eps, span(2, y.Dim())...); !byGroup {
			y = y.Flatten(1, 2)
		}
		c.give(byChannel(y, c.x(1), c.x(2)).Reshape(x.Shape()...).Cast(x.DType()))
	}
}
