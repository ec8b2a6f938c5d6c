package ops

import (
	"math"
	"reflect"

	"github.com/weft-ml/weft/backend"
	"github.com/weft-ml/weft/internal/graph"
	"github.com/weft-ml/weft/internal/kernel/scalar"
	"github.com/weft-ml/weft/internal/lazy"
)

// An Operand is a [*Tensor], a [*Var], or a Go number or bool. A Go value takes the type of the
// tensor that it meets, and for an integer type must be a whole number in its range. It is an
// argument of the compiled plan, so a new value compiles nothing.
type Operand any

// A literal is an Operand that is part of an operation's formula, and so of the compiled plan.
type literal float64

// A sized is a literal that follows from sizes, such as the count of a mean. A plan takes it as it does those.
type sized float64

// operand returns x as a tensor. A Go value takes the given type.
func (d *Device) operand(op string, dtype DType, x Operand) *Tensor {
	switch x := x.(type) {
	case *Tensor:
		return required(op, x)
	case literal:
		return d.constant(dtype, float64(x))
	case sized:
		return d.sized(dtype, float64(x))
	case Value: // Last, as a test for an interface is the slowest.
		return required(op, x)
	}
	// Beside F16 or BF16 a number keeps the precision of the F32 in which the arithmetic is done.
	held := dtype.Compute()
	var bits uint64
	switch v := reflect.ValueOf(x); {
	case v.CanFloat():
		bits = floatBits(op, dtype, v.Float())
	case v.CanInt():
		bits = intBits(op, dtype, v.Int())
	case v.CanUint() && v.Uint() <= math.MaxInt64:
		bits = intBits(op, dtype, int64(v.Uint()))
	case v.CanUint():
		bits = floatBits(op, dtype, float64(v.Uint()))
	case v.Kind() == reflect.Bool:
		if v.Bool() {
			bits = scalar.FromInt(held, 1)
		}
	default:
		panic(mistake(op).because("an operand must be a tensor, a Var or a number, not %v", reflect.TypeOf(x)))
	}
	t := d.source(lazy.Op{Name: op, Kind: graph.Scalar, DType: dtype, Bits: bits})
	if dtype.IsInt() {
		t.bounded(graph.Between(scalar.ToInt(held, bits), scalar.ToInt(held, bits)))
	}
	return t
}

// element is operand for a Go value that stands for an element, to be stored or compared, and so is
// rounded to dtype itself.
func (d *Device) element(op string, dtype DType, x Operand) *Tensor {
	t := d.operand(op, dtype, x)
	if held := dtype.Compute(); held != dtype && t.node().Kind == graph.Scalar && !isValue(x) {
		t.node().Bits = convert(held, dtype, convert(dtype, held, t.node().Bits))
	}
	return t
}

func isValue(x Operand) bool {
	_, ok := x.(Value)
	return ok
}

// optional returns x's tensor, or nil if x is nil or holds a nil pointer.
func optional(x Value) *Tensor {
	if v, ok := x.(*Var); x == nil || ok && v == nil {
		return nil
	}
	return x.Tensor()
}

// required returns x's tensor, and panics if there is none.
func required(op string, x Value) *Tensor {
	t := optional(x)
	if t == nil {
		panic(mistake(op).because("an operand is nil"))
	}
	return t
}

func floatBits(op string, dtype DType, x float64) uint64 {
	if dtype.IsFloat() {
		return scalar.FromFloat(dtype.Compute(), x)
	}
	if x != math.Trunc(x) || x < -(1<<63) || x >= 1<<63 {
		panic(mistake(op).because("%v is not a value of type %v; Cast the tensor first", x, dtype))
	}
	return intBits(op, dtype, int64(x))
}

func intBits(op string, dtype DType, x int64) uint64 {
	if !dtype.IsFloat() && scalar.ToInt(dtype, scalar.FromInt(dtype, x)) != x {
		panic(mistake(op).because("%d is not a value of type %v; Cast the tensor first", x, dtype))
	}
	return scalar.FromInt(dtype.Compute(), x)
}

// constant returns a tensor of the given shape that is x throughout. It keeps shape.
func (d *Device) constant(dtype DType, x float64, shape ...int) *Tensor {
	bits := scalar.FromFloat(dtype, x)
	t := d.source(lazy.Op{Name: "Constant", Kind: graph.Const, DType: dtype, Shape: shape, Bits: bits})
	if dtype.IsInt() {
		t.bounded(graph.Between(scalar.ToInt(dtype, bits), scalar.ToInt(dtype, bits)))
	}
	return t
}

// sized returns x as a tensor.
func (d *Device) sized(dtype DType, x float64) *Tensor {
	bits := scalar.FromFloat(dtype.Compute(), x)
	t := d.source(lazy.Op{Name: "Constant", Kind: graph.Sized, DType: dtype, Bits: bits})
	if dtype.IsInt() {
		t.bounded(graph.Between(scalar.ToInt(dtype.Compute(), bits), scalar.ToInt(dtype.Compute(), bits)))
	}
	return t
}

// iota returns a tensor whose elements are their own row-major positions. It keeps shape.
func (d *Device) iota(dtype DType, shape ...int) *Tensor {
	t := d.source(lazy.Op{Name: "Iota", Kind: graph.Iota, DType: dtype, Shape: shape})
	return t.bounded(graph.Between(0, int64(graph.Size(shape))-1))
}

// positions is iota in the type that [positionType] chooses.
func (d *Device) positions(shape ...int) *Tensor {
	return d.iota(positionType(graph.Size(shape)), shape...)
}

// positionType returns I32, which is faster, or I64 if that is needed to count to n.
func positionType(n int) DType {
	if n > math.MaxInt32 {
		return I64
	}
	return I32
}

func convert(to, from DType, bits uint64) uint64 {
	return scalar.Apply(backend.Cast, to, from, bits, 0, 0)
}

// number returns the Go number that t was made from.
func (t *Tensor) number() float64 { return scalar.ToFloat(t.dtype.Compute(), t.node().Bits) }
