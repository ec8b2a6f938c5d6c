package operator

import (
	"math"

	"github.com/weft-ml/weft/nn/internal/onnx/wire"
	"github.com/weft-ml/weft/ops"
)

var reductions = table{
	"ReduceSum":       reduction(13, anyType(tensor.Sum), func(a, b int64) int64 { return a + b }),
	"ReduceProd":      reduction(18, anyType(tensor.Prod), func(a, b int64) int64 { return a * b }),
	"ReduceMax":       reduction(18, extreme(tensor.Max, -1), func(a, b int64) int64 { return max(a, b) }),
	"ReduceMin":       reduction(18, extreme(tensor.Min, 1), func(a, b int64) int64 { return min(a, b) }),
	"ReduceL1":        reduction(18, anyType(func(x tensor, axes ...int) tensor { return x.Abs().Sum(axes...) }), nil),
	"ReduceSumSquare": reduction(18, anyType(func(x tensor, axes ...int) tensor { return wide(x).Square().Sum(axes...) }), nil),
	"ReduceMean":      reduction(18, inFloats(tensor.Mean), nil),
	"ReduceLogSumExp": reduction(18, inFloats(tensor.LogSumExp), nil),
	"ReduceL2":        reduction(18, inFloats(func(x tensor, axes ...int) tensor { return x.Norm(2, axes...) }), nil),
	"ReduceLogSum":    reduction(18, inFloats(func(x tensor, axes ...int) tensor { return wide(x).Sum(axes...).Log() }), nil),

	"ArgMax":  {"x", 1, argExtreme(tensor.ArgMax), 0},
	"ArgMin":  {"x", 1, argExtreme(tensor.ArgMin), 0},
	"CumSum":  {"xs", 1, cumulative(tensor.CumSum, 0), 0},
	"CumProd": {"xs", 1, cumulative(tensor.CumProd, 1), 0},
	"TopK":    {"x|s", 2, topK, 0},
}

// A reducer reduces the carrier of a tensor of type t along some axes, among which may be [ops.Keep].
type reducer func(t wire.Type, x tensor, axes []int) tensor

func anyType(f func(tensor, ...int) tensor) reducer {
	return func(_ wire.Type, x tensor, axes []int) tensor { return f(x, axes...) }
}

func inFloats(f func(tensor, ...int) tensor) reducer {
	return func(t wire.Type, x tensor, axes []int) tensor {
		if !isFloat(t) {
			x = x.Cast(ops.F64)
		}
		return f(x, axes...)
	}
}

// extreme is for the greatest or the least element. That of none is the end of the type's range with the given sign.
func extreme(f func(tensor, ...int) tensor, sign int) reducer {
	return func(t wire.Type, x tensor, axes []int) tensor {
		if t == wire.Bool {
			x = x.Cast(ops.U8)
		}
		if x.Numel() > 0 {
			return ordered(f(ordered(x, t), axes...), t)
		}
		ends := [2]ops.Operand{elements[t].lo, elements[t].hi}
		if isFloat(t) {
			ends = [2]ops.Operand{math.Inf(-1), math.Inf(1)}
		} else if t.Bits() == 64 {
			ends = [2]ops.Operand{math.MinInt64, math.MaxInt64}
		}
		return ordered(ops.Full(x.Device(), x.DType(), ends[(sign+1)/2], x.Sum(axes...).Shape()...), t)
	}
}

// reduction is for an operator whose axes are an input from the given opset on. The host reduces a vector of I64,
// such as a shape, by onHost if that is not nil.
func reduction(opset int, f reducer, onHost func(a, b int64) int64) Operator {
	o := Operator{inputs: "x|s", Outputs: 1, Prepare: func(a *Attributes) Kernel {
		given, keep, noop := a.movedToInput("axes", opset, 1), a.bool("keepdims", true), a.bool("noop_with_empty_axes", false)
		return func(c *Call) {
			v, axes := c.In[0], given(c)
			if len(axes) == 0 && noop { // Each element is reduced by itself.
				c.give(f(v.Type, c.x(0).Unsqueeze(-1), []int{-1}).Cast(Carrier(v.Type)))
				return
			}
			if axes = axesOf(axes, len(v.Shape())); keep {
				axes = append(axes, ops.Keep)
			}
			if onHost == nil || v.Type != wire.I64 || len(v.shape) != 1 || len(v.data) == 0 {
				c.give(f(v.Type, c.x(0), axes).Cast(Carrier(v.Type)))
				return
			}
			total := v.data[0]
			for _, x := range v.data[1:] {
				total = onHost(total, x)
			}
			c.put(fromInts(v.Type, repeat(1, len(axes)-1), int(total)))
		}
	}}
	if onHost != nil {
		o.Traits = OnHost
	}
	return o
}

func argExtreme(f func(tensor, ...int) tensor) func(*Attributes) Kernel {
	return func(a *Attributes) Kernel {
		axes, last := []int{a.int("axis", 0)}, a.bool("select_last_index", false)
		if a.bool("keepdims", true) {
			axes = append(axes, ops.Keep)
		}
		return func(c *Call) {
			if x := ordered(c.x(0), c.In[0].Type); last {
				c.giveOwn(f(x.Flip(axes[0]), axes...).RSub(x.Size(axes[0]) - 1))
			} else {
				c.giveOwn(f(x, axes...))
			}
		}
	}
}

func cumulative(f func(tensor, int) tensor, identity int) func(*Attributes) Kernel {
	return func(a *Attributes) Kernel {
		exclusive, reverse := a.bool("exclusive", false), a.bool("reverse", false)
		return func(c *Call) {
			x := c.x(0)
			axis := axisOf(c.int(1), x.Dim())
			flip := func(x tensor) tensor {
				if reverse {
					return x.Flip(axis)
				}
				return x
			}
			y := flip(x)
			if exclusive && x.Numel() > 0 {
				y = padAxis(y, identity, axis, 1, -1)
			}
			c.give(flip(f(y, axis)).Cast(x.DType()))
		}
	}
}

func topK(a *Attributes) Kernel {
	axis, order := a.int("axis", -1), ops.Order(a.bool("largest", true))
	a.bool("sorted", true) // If it is not set any order is right, and so is the sorted one.
	var k []int
	if a.Opset < 10 {
		k = []int{a.count("k")}
	}
	return func(c *Call) {
		x := c.x(0)
		at := ordered(x, c.In[0].Type).ArgSort(axis, order).Narrow(axis, 0, c.int(1, k...))
		c.give(x.Gather(axis, at))
		c.giveOwn(at)
	}
}
