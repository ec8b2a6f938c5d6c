package operator

import (
	"encoding/binary"
	"math"

	"github.com/weft-ml/weft/encoding/array"
	"github.com/weft-ml/weft/internal/kernel/scalar"
	"github.com/weft-ml/weft/nn/internal/onnx/wire"
	"github.com/weft-ml/weft/ops"
)

// An element describes one of ONNX's types. One that tensors lack is carried in a wider one, whose values are
// kept to those of the narrow type. A U64 is carried as the I64 with the same bits.
type element struct {
	carrier ops.DType
	array   array.DType // that holds it in a file
	lo, hi  int64       // the range of an integer of up to 32 bits
	*minifloat
}

// A minifloat is a float of 8 bits or fewer.
type minifloat struct {
	fraction, bias int // the bits of the fraction, and the bias of the exponent
	greatest       float64
	overflow       float64 // what a greater number becomes
	unsignedZero   bool    // whether the bits of -0 are NaN instead
}

var elements = [...]element{
	wire.F32: {carrier: ops.F32, array: array.F32}, wire.F64: {carrier: ops.F64, array: array.F64},
	wire.F16: {carrier: ops.F16, array: array.F16}, wire.BF16: {carrier: ops.BF16, array: array.BF16},
	wire.I64: {carrier: ops.I64, array: array.I64}, wire.U64: {carrier: ops.I64, array: array.U64},

	wire.Bool: {ops.Bool, array.Bool, 0, 1, nil},
	wire.I32:  {ops.I32, array.I32, math.MinInt32, math.MaxInt32, nil},
	wire.I16:  {ops.I32, array.I16, math.MinInt16, math.MaxInt16, nil},
	wire.I8:   {ops.I32, array.I8, math.MinInt8, math.MaxInt8, nil},
	wire.I4:   {ops.I32, array.I8, -8, 7, nil},
	wire.I2:   {ops.I32, array.I8, -2, 1, nil},
	wire.U32:  {ops.U32, array.U32, 0, math.MaxUint32, nil},
	wire.U16:  {ops.I32, array.U16, 0, math.MaxUint16, nil},
	wire.U8:   {ops.U8, array.U8, 0, math.MaxUint8, nil},
	wire.U4:   {ops.U8, array.U8, 0, 15, nil},
	wire.U2:   {ops.U8, array.U8, 0, 3, nil},

	wire.F8E4M3FN:   {ops.F32, array.F32, 0, 0, &minifloat{3, 7, 448, math.NaN(), false}},
	wire.F8E4M3FNUZ: {ops.F32, array.F32, 0, 0, &minifloat{3, 8, 240, math.NaN(), true}},
	wire.F8E5M2:     {ops.F32, array.F32, 0, 0, &minifloat{2, 15, 57344, math.Inf(1), false}},
	wire.F8E5M2FNUZ: {ops.F32, array.F32, 0, 0, &minifloat{2, 16, 57344, math.NaN(), true}},
	wire.F4E2M1:     {ops.F32, array.F32, 0, 0, &minifloat{1, 1, 6, 6, false}},
	wire.F8E8M0:     {ops.F32, array.F32, 0, 0, &minifloat{0, 127, 0x1p127, math.NaN(), false}},
}

var ownTypes = map[ops.DType]wire.Type{
	ops.F32: wire.F32, ops.F64: wire.F64, ops.F16: wire.F16, ops.BF16: wire.BF16,
	ops.I32: wire.I32, ops.I64: wire.I64, ops.U8: wire.U8, ops.U32: wire.U32, ops.Bool: wire.Bool,
}

// Carrier returns the type of the tensors that hold elements of type t, or 0 if t is not supported.
func Carrier(t wire.Type) ops.DType {
	if t < 0 || int(t) >= len(elements) {
		return 0
	}
	return elements[t].carrier
}

// ArrayType returns the type of the arrays that hold elements of the supported type t.
func ArrayType(t wire.Type) array.DType { return elements[t].array }

// TypeOf returns ONNX's name for a type of tensors.
func TypeOf(t ops.DType) wire.Type { return ownTypes[t] }

// Carried reports whether t is carried in another type.
func Carried(t wire.Type) bool { return TypeOf(Carrier(t)) != t }

func isFloat(t wire.Type) bool { return Carrier(t).IsFloat() }

// wrap returns the carrier x with its integers brought into the range of t, as two's complement does.
func wrap(x *ops.Tensor, t wire.Type) *ops.Tensor {
	switch e := &elements[t]; {
	case e.hi == 0 || !Carried(t):
		return x
	case e.lo == 0:
		return x.And(e.hi)
	default:
		return x.Sub(e.lo).And(e.hi - e.lo).Add(e.lo)
	}
}

// wrapInt is wrap on the host.
func wrapInt(x int64, t wire.Type) int64 {
	if e := &elements[t]; e.hi != 0 {
		return (x-e.lo)&(e.hi-e.lo) + e.lo
	}
	return x
}

// ordered returns the carrier x such that it compares as type t does. It is its own inverse.
func ordered(x *ops.Tensor, t wire.Type) *ops.Tensor {
	if t == wire.U64 {
		return x.Xor(math.MinInt64)
	}
	return x
}

// decodeMinifloat returns the number that some bits of type t stand for.
func decodeMinifloat(bits uint64, t wire.Type) float64 {
	f, sign := elements[t].minifloat, uint64(1)<<(t.Bits()-1)
	switch {
	case t == wire.F8E8M0 && bits == 255, f.unsignedZero && bits == sign:
		return math.NaN()
	case t == wire.F8E8M0:
		return math.Ldexp(1, int(bits)-f.bias)
	}
	exponent, fraction := int(bits&^sign>>f.fraction), bits&(1<<f.fraction-1)
	x := math.Ldexp(float64(fraction|uint64(min(exponent, 1))<<f.fraction), max(exponent, 1)-f.bias-f.fraction)
	if x > f.greatest {
		if x = f.overflow; fraction != 0 {
			x = math.NaN()
		}
	}
	if bits&sign != 0 {
		return -x
	}
	return x
}

// unpack returns the n elements of a tensor's raw data, as they are in [Value.data].
func unpack(raw []byte, t wire.Type, n int) []int64 {
	data, width := make([]int64, n), t.Bits()
	for i := range data {
		var word [8]byte
		copy(word[:t.Bytes(1)], raw[i*width/8:])
		bits := binary.LittleEndian.Uint64(word[:]) >> (i * width % 8) & (1<<width - 1)
		switch {
		case elements[t].minifloat != nil:
			data[i] = floatBits(decodeMinifloat(bits, t))
		case isFloat(t):
			data[i] = floatBits(scalar.ToFloat(Carrier(t), bits))
		case t == wire.Bool:
			data[i] = int64(min(bits, 1))
		default:
			data[i] = wrapInt(int64(bits), t)
		}
	}
	return data
}

func floatBits(x float64) int64 { return int64(math.Float64bits(x)) }

// Expand returns the value of the raw data of a tensor of a carried type, which is on the device as U8.
func Expand(raw *ops.Tensor, t wire.Type, shape []int) *Value {
	x := raw.Cast(ops.I32)
	if width := t.Bits(); width < 8 {
		shifts := ops.Arange(raw.Device(), ops.I32, 0, 8, width)
		x = x.Reshape(-1, 1).Shr(shifts).And(1<<width-1).Reshape(-1).Narrow(0, 0, size(shape))
	} else if width > 8 {
		work := Carrier(t)
		x = raw.Cast(work).Reshape(-1, width/8).Shl(ops.Arange(raw.Device(), work, 0, width, 8)).Sum(1).Cast(work)
	}
	if elements[t].minifloat == nil {
		return Of(t, wrap(x.Cast(Carrier(t)), t).Reshape(shape...))
	}
	numbers := make([]float32, 1<<t.Bits())
	for bits := range numbers {
		numbers[bits] = float32(decodeMinifloat(uint64(bits), t))
	}
	return Of(t, ops.FromSlice(raw.Device(), numbers).IndexSelect(0, x.Reshape(-1)).Reshape(shape...))
}
