package operator

import (
	"math"
	"slices"

	"github.com/weft-ml/weft/ops"
)

// An activation is a function of a tensor and of up to two numbers, which are named for the operator of its name,
// and are alpha and beta to a recurrent one.
type activation struct {
	f        func(x tensor, a, b float64) tensor
	names    []string
	defaults [2]float64
}

func simple(f func(tensor) tensor) activation {
	return activation{f: func(x tensor, _, _ float64) tensor { return f(x) }}
}

var (
	alpha     = []string{"alpha"}
	alphaBeta = []string{"alpha", "beta"}
)

var functions = map[string]activation{
	"Relu": simple(relu), "Tanh": simple(tensor.Tanh), "Sigmoid": simple(tensor.Sigmoid),
	"Softplus": simple(tensor.Softplus), "HardSwish": simple(tensor.Hardswish), "Mish": simple(tensor.Mish),
	"Softsign": simple(func(x tensor) tensor { return x.Div(x.Abs().Add(1)) }),

	"LeakyRelu":       {func(x tensor, a, _ float64) tensor { return x.LeakyReLU(a) }, alpha, [2]float64{0.01}},
	"Elu":             {func(x tensor, a, _ float64) tensor { return x.ELU(a) }, alpha, [2]float64{1}},
	"Celu":            {func(x tensor, a, _ float64) tensor { return ops.Where(x.Gt(0), x, x.Minimum(0).Div(a).Expm1().Mul(a)) }, alpha, [2]float64{1}},
	"Swish":           {func(x tensor, a, _ float64) tensor { return x.Mul(x.Mul(a).Sigmoid()) }, alpha, [2]float64{1}},
	"ThresholdedRelu": {func(x tensor, a, _ float64) tensor { return ops.Where(x.Gt(a), x, 0) }, alpha, [2]float64{1}},
	"HardSigmoid":     {func(x tensor, a, b float64) tensor { return x.Mul(a).Add(b).Clamp(0, 1) }, alphaBeta, [2]float64{0.2, 0.5}},
	"Affine":          {func(x tensor, a, b float64) tensor { return x.Mul(a).Add(b) }, alphaBeta, [2]float64{1, 0}},
	"ScaledTanh":      {func(x tensor, a, b float64) tensor { return x.Mul(b).Tanh().Mul(a) }, alphaBeta, [2]float64{1, 1}},
	"Selu": {
		func(x tensor, a, gamma float64) tensor { return x.ELU(a).Mul(gamma) },
		[]string{"alpha", "gamma"}, [2]float64{1.67326319217681884765625, 1.05070102214813232421875},
	},
	"Shrink": {shrink, []string{"lambd", "bias"}, [2]float64{0.5, 0}},
}

var activations = func() table {
	t := table{
		"Softmax":    {"x", 1, alongAxis(tensor.Softmax), 0},
		"LogSoftmax": {"x", 1, alongAxis(tensor.LogSoftmax), 0},
		"Hardmax": {"x", 1, alongAxis(func(x tensor, axis int) tensor {
			return x.ArgMax(axis, ops.Keep).Eq(positions(x, axis)).Cast(x.DType())
		}), 0},
		"Gelu": {"x", 1, func(a *Attributes) Kernel {
			f := tensor.GELU
			if a.choice("approximate", "none", "tanh") == "tanh" {
				f = tensor.GELUTanh
			}
			return func(c *Call) { c.give(f(c.x(0))) }
		}, 0},
		"PRelu": {"xw", 1, func(a *Attributes) Kernel {
			byChannel := a.Opset < 7
			return func(c *Call) {
				x, slope := c.x(0), c.x(1)
				if byChannel && slope.Dim() == 1 && x.Dim() > 1 {
					slope = along(slope, 1, x.Dim())
				}
				c.give(ops.Where(x.Lt(0), x.Mul(slope), x))
			}
		}, 0},
	}
	for name, f := range functions {
		t[name] = Operator{"x", 1, activationOf(f), 0}
	}
	t["Relu"] = Operator{"x", 1, plain(func(c *Call) {
		c.give(relu(c.x(0)))
		c.clampSums(0, math.Inf(1))
	}), 0}
	return t
}()

func activationOf(f activation) func(*Attributes) Kernel {
	return func(a *Attributes) Kernel {
		p := f.defaults
		for i, name := range f.names {
			p[i] = a.float(name, p[i])
		}
		return func(c *Call) { c.give(f.f(c.x(0), p[0], p[1])) }
	}
}

func relu(x tensor) tensor {
	if x.DType().IsFloat() {
		return x.ReLU()
	}
	return x.Maximum(0)
}

func shrink(x tensor, lambda, bias float64) tensor {
	f := wide(x)
	if !x.DType().IsFloat() {
		f = x.Cast(ops.F64)
	}
	return ops.Where(f.Lt(-lambda), f.Add(bias), ops.Where(f.Gt(lambda), f.Sub(bias), 0)).Cast(x.DType())
}

// alongAxis is for the softmax and its like. Before opset 13 they take all the axes from theirs on as one.
func alongAxis(f func(x tensor, axis int) tensor) func(*Attributes) Kernel {
	return func(a *Attributes) Kernel {
		if a.Opset >= 13 {
			axis := a.int("axis", -1)
			return func(c *Call) { c.give(f(c.x(0), axisOf(axis, c.x(0).Dim()))) }
		}
		axis := a.int("axis", 1)
		return func(c *Call) {
			shape := c.In[0].Shape()
			axis := axisOf(axis, len(shape))
			c.give(f(c.x(0).Reshape(append(slices.Clone(shape[:axis]), size(shape[axis:]))...), axis).Reshape(shape...))
		}
	}
}

// positions returns, as I64, the position on an axis of x, in a shape that broadcasts to x's.
func positions(x tensor, axis int) tensor {
	return along(ops.Arange(x.Device(), ops.I64, 0, x.Size(axis), 1), axis, x.Dim())
}
