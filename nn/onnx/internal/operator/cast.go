package operator

import (
	"math"

	"github.com/weft-ml/weft/backend"
	"github.com/weft-ml/weft/encoding/array"
	"github.com/weft-ml/weft/internal/kernel/scalar"
	"github.com/weft-ml/weft/nn/internal/onnx/wire"
	"github.com/weft-ml/weft/ops"
)

var casts = table{
	"Cast": {"x", 1, func(a *Attributes) Kernel {
		a.require("to")
		to, r := a.dtype("to", wire.F32), roundingOf(a)
		return func(c *Call) { c.put(r.cast(c.Device(), c.In[0], to)) }
	}, OnHost},
	"CastLike": {"xx", 1, func(a *Attributes) Kernel {
		r := roundingOf(a)
		return func(c *Call) { c.put(r.cast(c.Device(), c.In[0], c.In[1].Type)) }
	}, OnHost},
	"BitCast": {"x", 1, bitCast, 0},
}

// A rounding says how a number becomes a minifloat.
type rounding struct {
	saturate bool
	mode     string // for F8E8M0
}

func roundingOf(a *Attributes) rounding {
	return rounding{a.bool("saturate", true), a.choice("round_mode", "up", "down", "nearest")}
}

// Narrow returns the value of type t that the carrier x rounds or wraps to.
func Narrow(t wire.Type, x *ops.Tensor) *Value {
	if elements[t].minifloat != nil {
		return Of(t, rounding{mode: "nearest"}.round(x, t))
	}
	return Of(t, wrap(x, t))
}

func (r rounding) cast(dev *ops.Device, v *Value, to wire.Type) *Value {
	from, carrier := Carrier(v.Type), Carrier(to)
	switch {
	case v.Type == to:
		return v
	case v.OnHost() && v.Type != wire.U64 && computable(to):
		return tabulate(to, v.shape, func(i int) int64 {
			return fromBits(carrier, scalar.Apply(backend.Cast, carrier, from, v.bits(from, i), 0, 0))
		})
	}
	x := v.Tensor(dev)
	switch {
	case v.Type == wire.U64 && isFloat(to): // The lowest bit is kept, so that half of it rounds the same way.
		x = ops.Where(x.Lt(0), x.Shr(1).And(math.MaxInt64).Or(x.And(1)).Cast(carrier).Mul(2), x.Cast(carrier))
	case to == wire.U64 && from.IsFloat():
		x = wide(x)
		x = ops.Where(x.Ge(0x1p63), x.Sub(0x1p63).Cast(ops.I64).Xor(math.MinInt64), x.Cast(ops.I64))
	}
	if elements[to].minifloat != nil {
		return Of(to, r.round(x, to))
	}
	return Of(to, wrap(x.Cast(carrier), to))
}

// round returns, as F32, the nearest numbers of the minifloat t, and of two the even one.
func (r rounding) round(x tensor, t wire.Type) tensor {
	if x.DType() != ops.F64 {
		x = x.Cast(ops.F32)
	}
	f := elements[t].minifloat
	if t == wire.F8E8M0 {
		return r.roundToPower(x.Abs()).Cast(ops.F32)
	}
	if r.saturate {
		x = x.Clamp(-f.greatest, f.greatest)
	}
	unit := powerBelow(x.Abs(), 1-f.bias, f.bias+1).Mul(math.Ldexp(1, -f.fraction))
	y := x.Div(unit).Round().Mul(unit)
	y = ops.Where(y.Abs().Gt(f.greatest), y.Sign().Mul(f.overflow), y)
	if f.unsignedZero {
		y = ops.Where(y.Eq(0), 0, y)
	} else if t == wire.F4E2M1 { // It has no NaN.
		y = ops.Where(y.IsNaN(), math.Copysign(0, -1), y)
	}
	return y.Cast(ops.F32)
}

func (r rounding) roundToPower(x tensor) tensor {
	y := powerBelow(x, -127, 127)
	switch r.mode {
	case "up":
		y = ops.Where(x.Gt(y), y.Mul(2), y)
	case "nearest":
		y = ops.Where(x.Ge(y.Mul(1.5)), y.Mul(2), y)
	}
	if r.saturate {
		y = y.Minimum(0x1p127)
	}
	return ops.Where(x.IsFinite().And(y.Le(0x1p127)), y, math.NaN())
}

// powerBelow returns the greatest power of two that is at most x, with an exponent from lo to hi.
func powerBelow(x tensor, lo, hi int) tensor {
	var list []float32
	for e := lo; e <= hi; e++ {
		list = append(list, float32(math.Ldexp(1, e)))
	}
	powers := ops.FromSlice(x.Device(), list).Cast(x.DType())
	return powers.Index(x.Bucketize(powers.Narrow(0, 1, hi-lo), ops.Right))
}

// bitCast is a step on the host, since no kernel reads one type as another.
func bitCast(a *Attributes) Kernel {
	a.require("to")
	to := a.dtype("to", wire.F32)
	return func(c *Call) {
		from := c.In[0].Type
		whole := func(t wire.Type) bool { return ArrayType(t).Size()*8 == t.Bits() }
		if from.Bits() != to.Bits() || !whole(from) || !whole(to) {
			panic(Unsupported("a cast of the bits of " + from.String() + " to " + to.String()))
		}
		c.put(Of(to, ops.Host(ops.HostOp{
			Name:    "BitCast",
			Results: func(in []tensor) []tensor { return []tensor{ops.Zeros(c.Device(), Carrier(to), in[0].Shape()...)} },
			Run: func(in []array.Array) ([]array.Array, error) {
				x, err := ToArray(from, in[0].Shape, in[0].Data)
				if err != nil {
					return nil, err
				}
				return []array.Array{{DType: array.DType(Carrier(to)), Shape: x.Shape, Data: FromRaw(to, x.Shape, x.Data).Bytes()}}, nil
			},
		}, c.x(0))[0]))
	}
}

// ToArray returns elements of type t, given in its carrier, as an array of the type that holds them in a file.
func ToArray(t wire.Type, shape []int, carried []byte) (array.Array, error) {
	a := array.Array{DType: array.DType(Carrier(t)), Shape: shape, Data: carried}
	if t == wire.U64 {
		a.DType = array.U64
	}
	return a.Convert(ArrayType(t))
}
