package operator

import (
	"cmp"

	"github.com/weft-ml/weft/nn/internal/onnx/wire"
	"github.com/weft-ml/weft/ops"
)

var microsoftQuantized = table{
	"com.microsoft.QuantizeLinear":   quantized["QuantizeLinear"],
	"com.microsoft.DequantizeLinear": quantized["DequantizeLinear"],

	"com.microsoft.MatMulNBits":          {"xxf|fxw", 1, matMulNBits, 0},
	"com.microsoft.GatherBlockQuantized": {"xxf|f", 1, gatherBlocks, 0},
	"com.microsoft.DynamicQuantizeLSTM":  {"xxx|wxffwffff", 3, quantizedLSTM, 0},
	"com.microsoft.QGemm":                {"xffxff|xff", 1, quantizedGemm, 0},
	"com.microsoft.MatMulIntegerToFloat": {"xxff|ffw", 1, plain(func(c *Call) {
		scale := ofRows(wide(c.x(2))).Mul(wide(c.x(3)))
		c.giveOwn(plus(c.integerProduct(c.factor(0, 4), c.factor(1, 5), false).Cast(ops.F32).Mul(scale), wide(c.x(6))).Cast(c.x(2).DType()))
	}), 0},
	"com.microsoft.DynamicQuantizeMatMul": {"xxf|fw", 1, plain(func(c *Call) {
		x, scale, zero := quantizeToFit(c.x(0))
		sums := c.integerProduct(factor{Of(wire.U8, x), Of(wire.U8, zero)}, c.factor(1, 3), false)
		c.giveOwn(plus(sums.Cast(ops.F32).Mul(scale.Mul(c.x(2))), c.x(4)))
	}), 0},

	"com.microsoft.QLinearAdd": {"xf|fxffff", 1, plain(func(c *Call) { c.giveQuantized(c.real(0).Add(c.real(3)), 6) }), 0},
	"com.microsoft.QLinearMul": {"xf|fxffff", 1, plain(func(c *Call) { c.giveQuantized(c.real(0).Mul(c.real(3)), 6) }), 0},
	"com.microsoft.QLinearConcat": {"fff*", 1, func(a *Attributes) Kernel {
		a.require("axis")
		axis := a.int("axis", 0)
		return func(c *Call) {
			var parts []tensor
			for i := 2; i < len(c.In); i += 3 {
				parts = append(parts, c.real(i))
			}
			c.giveQuantized(ops.Concat(axis, parts...), 0)
		}
	}, 0},
	"com.microsoft.QLinearSigmoid":           betweenScales(activationOf(functions["Sigmoid"])),
	"com.microsoft.QLinearLeakyRelu":         betweenScales(activationOf(functions["LeakyRelu"])),
	"com.microsoft.QLinearAveragePool":       betweenScales(averagePool),
	"com.microsoft.QLinearGlobalAveragePool": betweenScales(pools["GlobalAveragePool"].Prepare),
	"com.microsoft.QLinearSoftmax": betweenScales(func(a *Attributes) Kernel {
		a.Opset = a.count("opset")
		return alongAxis(tensor.Softmax)(a)
	}),
}

// real returns input i, dequantised by the two that follow it.
func (c *Call) real(i int) tensor { return granularity{}.dequantize(c.x(i), c.x(i+1), c.x(i+2)) }

// giveQuantized gives x in the scale of input i and with the zero point that follows it, or in the first input's type without one.
func (c *Call) giveQuantized(x tensor, i int) {
	t, zero := c.In[0].Type, c.x(i+1)
	if zero != nil {
		t, zero = c.In[i+1].Type, zero.Reshape()
	}
	c.put(quantize(x.Div(c.x(i).Reshape()), zero, t, true))
}

// betweenScales is for an operator of one input, which is dequantised, and whose output is quantised.
func betweenScales(prepare func(*Attributes) Kernel) Operator {
	return Operator{"xf|fff", 1, func(a *Attributes) Kernel {
		a.only("channels_last", 0)
		k := prepare(a)
		return func(c *Call) {
			inner := &Call{Env: c.Env, In: []*Value{Of(wire.F32, c.real(0))}}
			k(inner)
			c.giveQuantized(inner.Out[0].OnDevice, 3)
		}
	}, 0}
}

func quantizedGemm(a *Attributes) Kernel {
	alpha, transA, transB := a.float("alpha", 1), a.bool("transA", false), a.bool("transB", false)
	return func(c *Call) {
		x := factor{Of(c.In[0].Type, transposeIf(transA, c.x(0))), c.value(2)}
		y := plus(c.integerProduct(x, c.factor(3, 5), transB), c.x(6)).Cast(ops.F32)
		if scale := c.x(1).Reshape().Mul(c.x(4)).Mul(alpha); c.has(7) {
			c.requantize(y, scale, 7)
		} else {
			c.giveOwn(y.Mul(scale))
		}
	}
}

// quantizedLSTM computes with the dequantised weights. ONNX Runtime also rounds the activations to 8 bits.
func quantizedLSTM(a *Attributes) Kernel {
	k := lstm(a)
	return func(c *Call) {
		for i, name := range []string{"input", "recurrent"} {
			codes, scale, zero := 1+i, 8+2*i, 9+2*i
			perDirection := func(input int) tensor { return c.x(input).Reshape(c.x(codes).Size(0), 1, -1) }
			c.In[codes] = Of(wire.F32, c.derived(name, func() tensor {
				return centred(ops.F32, c.x(codes), perDirection(zero)).Mul(perDirection(scale)).Transpose(1, 2)
			}, c.In[codes], c.In[scale], c.In[zero]))
		}
		k(c)
	}
}

// unpackBits returns the numbers of some bits each that the bytes on x's last axis hold, lowest first.
func unpackBits(x tensor, bits int) tensor {
	if bits == 8 {
		return x
	}
	return x.Cast(ops.I32).Unsqueeze(-1).Shr(ops.Arange(x.Device(), ops.I32, 0, 8, bits)).And(1<<bits-1).Flatten(-2, -1)
}

func bitsOf(a *Attributes) int {
	bits := a.int("bits", 4)
	if bits != 2 && bits != 4 && bits != 8 {
		a.refuse("bits=%d", bits)
	}
	return bits
}

// gatherBlocks dequantises only the rows that it gathers.
func gatherBlocks(a *Attributes) Kernel {
	bits, block, gathered, given := bitsOf(a), a.int("block_size", 128), a.int("gather_axis", 0), a.int("quantize_axis", 1)
	a.check(block > 0, "block_size is %d", block)
	return func(c *Call) {
		rank, bytes := c.x(0).Dim(), c.In[0].Type == wire.U8
		g := granularity{axisOf(given, rank) - rank, block} // Counted from the end, it is the same axis of what is gathered.
		if axisOf(gathered, rank) != 0 || g.axis == -rank || bytes && g.axis != -1 || !Carrier(c.In[0].Type).IsInt() {
			panic(Unsupported("this type, or these axes,"))
		}
		rows := func(i int) tensor { return c.gather(c.In[i], 0, c.In[1]).Tensor(c.Device()) }
		x, scales := rows(0), rows(2)
		var zero tensor
		if c.has(3) {
			zero = rows(3)
		}
		if bytes {
			x = unpackBits(x, bits)
			zero = cmp.Or(zero, ops.Full(c.Device(), ops.U8, map[int]int{2: 0xaa, 4: 0x88, 8: 0x80}[bits], scales.Shape()...))
			zero = unpackBits(zero, bits).Narrow(-1, 0, scales.Size(-1))
		}
		c.giveOwn(g.dequantize(x, scales, zero).Cast(scales.DType()))
	}
}
