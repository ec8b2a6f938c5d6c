package operator

import (
	"cmp"

	"github.com/weft-ml/weft/nn/internal/onnx/wire"
	"github.com/weft-ml/weft/nn/internal/trace"
	"github.com/weft-ml/weft/ops"
)

var quantized = table{
	"QuantizeLinear":        {"xf|f", 1, quantizeLinear, 0},
	"DequantizeLinear":      {"xf|f", 1, dequantizeLinear, Dequantizes},
	"DynamicQuantizeLinear": {"x", 3, plain(func(c *Call) { c.giveOwn(quantizeToFit(c.x(0))) }), 0},
	"MatMulInteger":         {"xx|ff", 1, plain(func(c *Call) { c.giveOwn(c.integerProduct(c.factor(0, 2), c.factor(1, 3), false)) }), 0},
	"QLinearMatMul": {"xffxffff", 1, plain(func(c *Call) {
		scale := ofRows(wide(c.x(1))).Mul(wide(c.x(4)))
		c.requantize(c.integerProduct(c.factor(0, 2), c.factor(3, 5), false).Cast(ops.F32), scale, 6)
	}), 0},
	"ConvInteger": {"xx|ff", 1, func(a *Attributes) Kernel {
		conv := convolutionOf(a)
		return func(c *Call) { c.giveOwn(c.integerConv(conv, c.factor(0, 2), c.factor(1, 3), nil).sums(c)) }
	}, 0},
	"QLinearConv": {"xffxffff|x", 1, quantizedConv, 0},
}

// A granularity says which elements share a scale and a zero point.
type granularity struct{ axis, block int }

func granularityOf(a *Attributes) granularity {
	return granularity{a.int("axis", 1), a.int("block_size", 0)}
}

// spread returns the scales or the zero points p in a shape that broadcasts to x.
func (g granularity) spread(p, x tensor) tensor {
	switch {
	case p.Numel() == 1:
		return p.Reshape()
	case g.block > 0:
		return p.RepeatInterleave(g.axis, g.block).Narrow(g.axis, 0, x.Size(g.axis))
	}
	return along(p, axisOf(g.axis, x.Dim()), x.Dim())
}

// quantize rounds x, which has been divided by the scale, to type t. The zero point may be nil.
func quantize(x, zero tensor, t wire.Type, saturate bool) *Value {
	e := &elements[t]
	if x = wide(x); e.minifloat == nil {
		x = x.Round()
	}
	if zero != nil {
		x = x.Add(zero.Cast(x.DType()))
	}
	if e.minifloat != nil {
		return Of(t, rounding{saturate: saturate}.round(x, t))
	}
	if e.hi == 0 {
		fail("%v is not a quantised type", t)
	}
	if holdsBytes(t) && x.Device().Info().Synchronous { // All its users read the bytes, and no copy of them in a wider type.
		return ofUnsigned(t, trace.On(x.Device()).Stored(x.Clamp(e.lo, e.hi).Cast(ops.I32).Sub(e.lo).Cast(ops.U8)))
	}
	if x = x.Clamp(e.lo, e.hi); e.carrier == ops.U8 {
		x = x.Cast(ops.I32) // Straight from a float, a CPU goes by way of 64 bits.
	}
	return Of(t, x.Cast(e.carrier))
}

func quantizeLinear(a *Attributes) Kernel {
	g, saturate, to, precision := granularityOf(a), a.bool("saturate", true), a.dtype("output_dtype", 0), a.dtype("precision", 0)
	return func(c *Call) {
		x, t, work := c.x(0), cmp.Or(to, wire.U8), Carrier(cmp.Or(precision, c.In[1].Type))
		var zero tensor
		if c.has(2) {
			zero, t = g.spread(c.x(2), x), c.In[2].Type
		}
		if s := c.In[0].sums; s != nil && work == ops.F32 && c.x(1).Numel() == 1 && (zero == nil || zero.Numel() == 1) && c.positive(c.In[1]) {
			if y := s.codes(c, c.In[1], c.value(2), t); y != nil {
				c.put(y)
				return
			}
		}
		c.put(quantize(x.Cast(work).Div(g.spread(c.x(1).Cast(work), x)), zero, t, saturate))
	}
}

// dequantize returns (x - zero)·scale as F32. The zero point may be nil.
func (g granularity) dequantize(x, scale, zero tensor) tensor {
	y := x.Cast(ops.F32)
	if zero != nil {
		y = y.Sub(g.spread(zero.Cast(ops.F32), x))
	}
	return y.Mul(g.spread(scale.Cast(ops.F32), x))
}

func dequantizeLinear(a *Attributes) Kernel {
	g, to := granularityOf(a), a.dtype("output_dtype", 0)
	return func(c *Call) {
		t := cmp.Or(to, c.In[1].Type)
		c.giveOwn(g.dequantize(c.x(0), c.x(1), c.x(2)).Cast(Carrier(t)))
		c.Out[0].undone, c.Out[0].dequantized = true, c.dequantizedFrom(g, t)
	}
}

// quantizeToFit returns x as U8, with the scale and the zero point that fit its range.
func quantizeToFit(x tensor) (y, scale, zero tensor) {
	if x.Device().Info().Synchronous { // A GELU before it takes a CPU longer than a pass over its result.
		x = trace.On(x.Device()).Stored(x)
	}
	lo, hi := x.Min().Minimum(0), x.Max().Maximum(0)
	scale = ops.Where(hi.Eq(lo), 1, hi.Sub(lo).Div(255))
	zero = lo.Neg().Div(scale).Clamp(0, 255).Round()
	return quantize(x.Div(scale), zero, wire.U8, true).OnDevice, scale, zero.Cast(ops.U8)
}

// requantize gives sums·scale in the scale of input i, and with the zero point that follows it.
func (c *Call) requantize(sums, scale tensor, i int) {
	c.put(quantize(sums.Mul(scale.Div(wide(c.x(i)).Reshape())), c.x(i+1).Reshape(), c.In[i+1].Type, true))
}
