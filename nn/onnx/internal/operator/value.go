package operator

import (
	"fmt"
	"math"
	"slices"

	"github.com/weft-ml/weft/internal/kernel/scalar"
	"github.com/weft-ml/weft/nn/internal/onnx/wire"
	"github.com/weft-ml/weft/ops"
)

// Small is the most elements of a result that is computed on the host. A shape has no more.
const Small = 64

// A Value is what flows along an edge of a graph: a tensor on the device or on the host, a sequence, or an
// optional that is empty. An optional that is not is its element.
//
// Shapes, and what is computed from them and from small constants, are on the host. So shape arithmetic is no part of
// a plan, and waits for no device.
type Value struct {
	Type   wire.Type
	Origin Origin

	// OnDevice is the tensor, in the type's carrier, or nil. It may be replaced by another of the same value.
	OnDevice *ops.Tensor

	// Items are those of a sequence, and not nil for one.
	Items []*Value

	undone      bool         // whether it is from a DequantizeLinear, and has not been kept
	dequantized *dequantized // what that was given, or nil
	sums        *scaledSums  // what a convolution of codes made it from, or nil
	unsigned    *ops.Tensor  // its codes less the lowest as U8, or nil

	shape []int
	data  []int64 // on the host, and otherwise nil: integers, or the bits of float64s
}

// An Origin is the most changeable thing that a value depends on.
type Origin uint8

// The origins.
const (
	FromInputs    Origin = iota
	FromWeights          // the same in every run, until the model is trained
	FromConstants        // the same in every run
)

// None returns an empty optional.
func None() *Value { return &Value{} }

// Of returns the value of a tensor in the carrier of t.
func Of(t wire.Type, x *ops.Tensor) *Value { return &Value{Type: t, OnDevice: x} }

// Sequence returns a sequence.
func Sequence(t wire.Type, items []*Value) *Value {
	v := &Value{Type: t, Items: make([]*Value, len(items))}
	for i, item := range items {
		v.Items[i] = item.Bare()
	}
	return v
}

// Bare returns v, which may be nil, without the codes that it was made from. A node keeps what it derives from those, so they must
// not reach one that may get another's value in the next run.
func (v *Value) Bare() *Value {
	if v == nil || v.dequantized == nil && v.sums == nil {
		return v
	}
	bare := *v
	bare.dequantized, bare.sums = nil, nil
	return &bare
}

// FromRaw returns, on the host, the value of a tensor's raw data.
func FromRaw(t wire.Type, shape []int, raw []byte) *Value {
	return &Value{Type: t, shape: shape, data: unpack(raw, t, size(shape))}
}

// fromInts returns integers on the host.
func fromInts(t wire.Type, shape []int, ints ...int) *Value {
	return tabulate(t, shape, func(i int) int64 { return int64(ints[i]) })
}

func tabulate(t wire.Type, shape []int, at func(i int) int64) *Value {
	v := &Value{Type: t, shape: shape, data: make([]int64, size(shape))}
	for i := range v.data {
		v.data[i] = at(i)
	}
	return v
}

func size(shape []int) int {
	n := 1
	for _, d := range shape {
		n *= d
	}
	return n
}

// small reports whether a result of the given shape, which may be any numbers, is one for the host.
func small(shape []int) bool {
	n := 1
	for _, d := range shape {
		if n *= max(d, 1); d < 0 || d > Small || n > Small {
			return false
		}
	}
	return true
}

// OnHost reports whether v is a tensor whose elements the host has.
func (v *Value) OnHost() bool { return v.data != nil }

// IsTensor reports whether v is neither a sequence nor empty.
func (v *Value) IsTensor() bool { return v.OnDevice != nil || v.OnHost() }

// Shape returns that of a tensor. The caller may change it.
func (v *Value) Shape() []int {
	if v.OnHost() {
		return append([]int{}, v.shape...)
	}
	return v.OnDevice.Shape()
}

// String returns the type and the shape.
func (v *Value) String() string {
	switch {
	case v == nil:
		return "none"
	case v.IsTensor():
		return fmt.Sprint(v.Type) + fmt.Sprint(v.Shape())
	case v.Items != nil:
		return fmt.Sprintf("sequence of %d", len(v.Items))
	}
	return "empty optional"
}

// Tensor returns v on a device. Equal elements on the host become a scalar argument of the plan, which is no copy.
func (v *Value) Tensor(dev *ops.Device) *ops.Tensor {
	if v.OnDevice != nil {
		return v.OnDevice
	}
	carrier := Carrier(v.Type)
	if len(v.data) > 0 && slices.Min(v.data) == slices.Max(v.data) {
		return ops.Full(dev, carrier, v.operand(0), v.shape...)
	}
	return ops.FromBytes(dev, carrier, v.Bytes(), v.shape...)
}

// Bytes returns the elements of a value on the host, in its carrier.
func (v *Value) Bytes() []byte {
	carrier := Carrier(v.Type)
	bytes := make([]byte, len(v.data)*carrier.Size())
	for i, x := range v.data {
		bits := scalar.FromInt(carrier, x)
		if carrier.IsFloat() {
			bits = scalar.FromFloat(carrier, v.floatAt(i))
		}
		scalar.Store(carrier, bytes[i*carrier.Size():], bits)
	}
	return bytes
}

// FromBytes undoes [Value.Bytes].
func FromBytes(t wire.Type, shape []int, bytes []byte) *Value {
	v := FromRaw(TypeOf(Carrier(t)), shape, bytes)
	v.Type = t
	return v
}

// Download returns a tensor on the host.
func (v *Value) Download() (*Value, error) {
	bytes, err := ops.ToBytes(v.OnDevice)
	if err != nil {
		return nil, err
	}
	return FromBytes(v.Type, v.Shape(), bytes), nil
}

func (v *Value) operand(i int) ops.Operand {
	if isFloat(v.Type) {
		return v.floatAt(i)
	}
	return v.data[i]
}

func (v *Value) floatAt(i int) float64 {
	switch {
	case isFloat(v.Type):
		return math.Float64frombits(uint64(v.data[i]))
	case v.Type == wire.U64:
		return float64(uint64(v.data[i]))
	}
	return float64(v.data[i])
}

func (v *Value) intAt(i int) int64 {
	if isFloat(v.Type) {
		return int64(v.floatAt(i))
	}
	return v.data[i]
}

// number returns the only element of a value that is on the host, if it is such a one.
func (v *Value) number() (x float64, ok bool) {
	if len(v.data) != 1 {
		return 0, false
	}
	return v.floatAt(0), true
}
