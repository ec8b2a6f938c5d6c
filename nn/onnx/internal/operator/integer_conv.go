package operator

import (
	"math"
	"slices"

	"github.com/weft-ml/weft/internal/kernel/spec"
	"github.com/weft-ml/weft/nn/internal/onnx/wire"
	"github.com/weft-ml/weft/nn/internal/trace"
	"github.com/weft-ml/weft/ops"
)

// This file has the exact convolutions of quantised operators.

// An integerConv is a convolution of codes. Whoever uses it decides whether its sums are needed, or only their codes.
type integerConv struct {
	convolution
	x, w factor
	bias *Value // of I32, or nil

	// These are for the device's kernel, which it may still decline. The weights are nil if it has none.
	options              spec.IntegerConvOptions
	bytes, zero, weights tensor
	columns              tensor // Σ (w - zero) of each output, unless it is depthwise
	symmetric            bool   // whether the kernel's sums need nothing for the weights' zero points
	shape                []int  // of the result, with its channels last
}

// integerConv prepares one. The kernel has one or two spatial axes.
func (c *Call) integerConv(conv convolution, x, w factor, bias *Value) *integerConv {
	k, filters := &integerConv{convolution: conv, x: x, w: w, bias: bias}, w.codes.Shape()
	rank := len(filters)
	if rank != 3 && rank != 4 || !c.multipliesBytes(x, w) {
		return k
	}
	k.bytes, k.zero = c.unsigned(x)
	placed, axes := conv.over(k.bytes, filters[2:]), rank-2
	if conv.groups < 1 || filters[0]%conv.groups != 0 || filters[1]*conv.groups != k.bytes.Size(1) {
		fail("the input has %d channels, but the weight takes %d in each of %d groups", k.bytes.Size(1), filters[1], conv.groups)
	}
	k.options, k.shape = spec.IntegerConvOptions{Groups: conv.groups, Stride: [2]int{1, 1}, Dilation: [2]int{1, 1}}, []int{k.bytes.Size(0)}
	for i := range axes {
		o, at := &k.options, 2-axes+i
		o.Stride[at], o.Dilation[at], o.Before[at], o.After[at] = placed.strides[i], placed.dilations[i], placed.pads[i], placed.pads[axes+i]
		k.shape = append(k.shape, placed.count(i, k.bytes.Size(2+i)))
	}
	k.shape, k.zero, k.bytes = append(k.shape, filters[0]), k.zero.Reshape(), moveAxis(flat(k.bytes), 1, 3)
	if conv.groups > 1 && filters[0] == conv.groups && filters[1] == 1 {
		k.weights, k.symmetric = c.derived("taps", func() tensor { return moveAxis(flat(c.centredFilters(w)).Squeeze(1), 0, 2) }, w.codes, w.zero), true
		return k
	}
	k.symmetric = c.countsFrom(w, w.middle())
	k.weights = c.derived("quads", func() tensor {
		return quads(flat(c.tensor(w.codes)).Cast(ops.I32).Sub(w.middle()).And(math.MaxUint8).Cast(ops.U8))
	}, w.codes).Narrow(3, 0, filters[0])
	k.columns = c.derived("columns", func() tensor { // Codes that were widened for a second time would be kept so.
		const sign = 128
		sums := k.weights.Cast(ops.I32).Xor(sign).Sub(sign).Sum(0, 1, 2, 4).Cast(ops.I32)
		return sums.Sub(c.zeroOf(w).Sub(w.middle()).Mul(size(filters[1:])))
	}, w.codes, w.zero)
	return k
}

// flat gives pictures or filters of one spatial axis a height of 1.
func flat(x tensor) tensor {
	if x.Dim() == 3 {
		return x.Unsqueeze(2)
	}
	return x
}

// quads returns filters of bytes as the kernel takes them, perhaps with further outputs that spread the rows over the cache.
func quads(filters tensor) tensor {
	const vector, crowded = 16, 128
	s := filters.Shape()
	turned := padAxis(filters, 0, 1, 0, -s[1]&3).Reshape(s[0], -1, 4, s[2], s[3]).Permute(3, 4, 1, 0, 2)
	if s[0]%crowded == 0 {
		return padAxis(turned, 0, 3, 0, vector)
	}
	return turned
}

func (c *Call) centredFilters(w factor) tensor {
	codes, zero := c.tensor(w.codes), c.tensor(w.zero)
	if zero != nil {
		zero = along(zero, 0, codes.Dim())
	}
	return centred(ops.F32, codes, zero)
}

// offsets returns what the kernel is to add to its sums: the bias, less what the zero point of x has put in them.
func (k *integerConv) offsets(c *Call) tensor {
	return c.derived("offsets", func() tensor {
		offsets := ops.Zeros(c.Device(), ops.I32, k.w.codes.Shape()[0])
		if k.columns != nil {
			offsets = k.columns.Mul(k.zero).Neg()
		}
		return plus(offsets, c.tensor(k.bias))
	}, k.x.zero, k.w.codes, k.w.zero, k.bias)
}

// pictures returns the kernel's result in the shape of the operator's.
func (k *integerConv) pictures(y tensor) tensor {
	return moveAxis(y.Reshape(k.shape...), len(k.shape)-1, 1)
}

// sums returns them as I32. Without a kernel they are a convolution of F32, which rounds a sum of more than 2²⁴.
func (k *integerConv) sums(c *Call) tensor {
	if y := k.exactSums(c); y != nil {
		return k.pictures(y)
	}
	floats := c.derived("centred", func() tensor { return c.centredFilters(k.w) }, k.w.codes, k.w.zero)
	y := k.apply(centred(ops.F32, c.tensor(k.x.codes), c.tensor(k.x.zero)), floats, nil)
	return addBias(y.Round().Cast(ops.I32), c.tensor(k.bias))
}

// exactSums returns nil if the device has no kernel. Zero points are taken from its sums as in [Call.byteProduct].
func (k *integerConv) exactSums(c *Call) tensor {
	if k.weights == nil {
		return nil
	}
	convolve := trace.On(c.Device()).IntegerConv
	codes := c.derived("padding", func() tensor { return k.zero.Expand(4) }, k.x.zero)
	y := convolve(k.options, k.bytes, k.weights, codes, k.offsets(c))
	if y == nil || k.symmetric {
		return y
	}
	filters := k.w.codes.Shape()
	ones := c.derived("ones", func() tensor {
		return quads(flat(ops.Ones(c.Device(), ops.U8, slices.Concat([]int{k.groups}, filters[1:])...)))
	}, k.w.codes)
	totals := convolve(k.options, k.bytes, ones.Narrow(3, 0, k.groups), codes, c.derived("zeros", func() tensor { return ops.Zeros(c.Device(), ops.I32, k.groups) }))
	if totals == nil {
		return nil
	}
	if k.groups > 1 {
		totals = totals.RepeatInterleave(1, filters[0]/k.groups)
	}
	return y.Sub(totals.Mul(c.zeroOf(k.w).Sub(k.w.middle())))
}

// A scaledSums is the value sums·xScale·wScale + bias of a convolution, clamped to some limits.
type scaledSums struct {
	*integerConv
	xScale, wScale *Value
	addend         *Value // a bias of floats, or nil
	limits         []float64
}

// codes returns the value in a scale and with a zero point, which may be nil, from one kernel. It returns nil if there is none.
// With limits, the scale must be positive.
func (s *scaledSums) codes(c *Call, scale, zero *Value, t wire.Type) *Value {
	e, out := &elements[t], s.w.codes.Shape()[0]
	if s.weights == nil || !s.symmetric || !holdsBytes(t) {
		return nil
	}
	unit := func() tensor { return wide(c.tensor(scale)).Reshape() }
	codes := c.derived("codes", func() tensor {
		shift := c.zeroOf(factor{zero: zero}).Reshape()
		limits := []tensor{ops.Full(c.Device(), ops.I32, e.lo), ops.Full(c.Device(), ops.I32, e.hi)}
		for i, limit := range s.limits {
			limits[i] = ops.Full(c.Device(), ops.F32, limit).Div(unit()).Round().Add(shift.Cast(ops.F32)).Clamp(e.lo, e.hi).Cast(ops.I32)
		}
		return ops.Stack(0, s.zero, shift.Sub(e.lo), limits[0].Sub(e.lo), limits[1].Sub(e.lo))
	}, s.x.zero, scale, zero)
	scales := c.derived("scales", func() tensor {
		return wide(c.tensor(s.xScale)).Reshape().Mul(wide(c.tensor(s.wScale))).Div(unit()).Reshape(-1).Expand(out)
	}, s.xScale, s.wScale, scale, s.w.codes)
	biases := c.derived("biases", func() tensor {
		if s.addend == nil {
			return ops.Zeros(c.Device(), ops.F32, out)
		}
		return c.tensor(s.addend).Div(unit())
	}, s.addend, scale, s.w.codes)
	if y := trace.On(c.Device()).IntegerConv(s.options, s.bytes, s.weights, codes, s.offsets(c), scales, biases); y != nil {
		return ofUnsigned(t, s.pictures(y))
	}
	return nil
}

func quantizedConv(a *Attributes) Kernel {
	conv := convolutionOf(a)
	return func(c *Call) {
		s := &scaledSums{integerConv: c.integerConv(conv, c.factor(0, 2), c.factor(3, 5), c.value(8)), xScale: c.In[1], wScale: c.In[4]}
		if y := s.codes(c, c.In[6], c.In[7], c.In[7].Type); y != nil {
			c.put(y)
			return
		}
		y := s.sums(c)
		c.requantize(y.Cast(ops.F32), c.x(1).Reshape().Mul(along(c.x(4), 1, y.Dim())), 6)
	}
}

// scaledConv is [Call.scaledProduct] for a convolution with its bias. It reports whether it gave the output, which remembers its sums.
func (c *Call) scaledConv(conv convolution) bool {
	x, w, scales := c.codesOf(0)
	if scales == nil {
		return false
	}
	s := &scaledSums{xScale: c.In[0].dequantized.scale, wScale: c.In[1].dequantized.scale, addend: c.value(2)}
	var bias *Value
	if c.has(2) && c.inScale(c.In[2].dequantized, scales, s.xScale, s.wScale) {
		bias, s.addend = c.In[2].dequantized.codes, nil
	}
	if s.integerConv = c.integerConv(conv, x, w, bias); s.weights == nil {
		return false
	}
	c.give(addBias(s.sums(c).Cast(ops.F32).Mul(along(scales, 1, c.x(0).Dim())), c.tensor(s.addend)))
	c.Out[0].sums = s
	return true
}

// inScale reports whether a bias is known to be codes of I32 that can be added to sums in the given scales, which follow from others.
func (c *Call) inScale(bias *dequantized, scales tensor, from ...*Value) bool {
	return bias != nil && bias.codes.Type == wire.I32 && c.always("in scale", func() tensor {
		small := c.tensor(bias.codes).Cast(ops.F32).Abs().Lt(1 << 30).All()
		return c.tensor(bias.scale).Eq(scales).All().And(c.zeroOf(bias.factor).Eq(0).All()).And(small)
	}, append(from, bias.codes, bias.scale, bias.zero)...)
}

// clampSums lets the output remember the sums that the first input does, as it is that within some limits.
func (c *Call) clampSums(low, high float64) {
	if s := c.In[0].sums; s != nil && s.limits == nil && low <= high {
		clamped := *s
		clamped.limits = []float64{low, high}
		c.Out[0].sums = &clamped
	}
}
