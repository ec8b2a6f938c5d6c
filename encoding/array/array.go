// Package array defines the plain array that the file formats beside it read and write: a type, a
// shape and bytes, on no device. Of Weft it imports only backend, for the element types.
//
// In all the formats, the error for a file that stops short matches [io.ErrUnexpectedEOF], and
// that for an array of a type that is not a [DType] matches [errors.ErrUnsupported].
package array

import (
	"encoding/binary"
	"fmt"
	"math"
	"reflect"
	"slices"
)

// MaxRank is the most axes that an array can have.
const MaxRank = 64

// An Array is a block of numbers.
type Array struct {
	DType DType
	Shape []int  // empty for a scalar
	Data  []byte // little-endian elements in row-major order

	// Classes has the name of each number, if the elements are labels whose names are known. Files do not store it.
	Classes []string
}

// Element is a Go type that has a [DType]. An int is an I64.
type Element interface {
	float32 | float64 | int8 | int16 | int32 | int64 | int | uint8 | uint16 | uint32 | uint64 | bool
}

var kinds = [...]DType{
	reflect.Float32: F32, reflect.Float64: F64, reflect.Bool: Bool,
	reflect.Int8: I8, reflect.Int16: I16, reflect.Int32: I32, reflect.Int64: I64, reflect.Int: I64,
	reflect.Uint8: U8, reflect.Uint16: U16, reflect.Uint32: U32, reflect.Uint64: U64,
}

func dtypeOf[T Element]() DType { return kinds[reflect.TypeFor[T]().Kind()] }

// FromSlice returns an array of a copy of values. With no shape it is a vector. It panics if the
// shape does not fit the values.
func FromSlice[T Element](values []T, shape ...int) Array {
	if shape == nil {
		shape = []int{len(values)}
	}
	a := Array{DType: dtypeOf[T](), Shape: slices.Clone(shape)}
	a.Data = make([]byte, len(values)*a.DType.Size())
	if ints, ok := any(values).([]int); ok {
		for i, v := range ints {
			a.setBits(i, uint64(v))
		}
	} else if _, err := binary.Encode(a.Data, binary.LittleEndian, values); err != nil {
		panic(err)
	}
	if err := a.Check(); err != nil {
		panic(fmt.Errorf("array.FromSlice: %w", err))
	}
	return a
}

// ToSlice returns a copy of the elements of a in row-major order, converted as by [Array.Convert].
func ToSlice[T Element](a Array) ([]T, error) {
	a, err := a.Convert(dtypeOf[T]())
	if err != nil {
		return nil, err
	}
	values := make([]T, a.Len())
	if ints, ok := any(values).([]int); ok {
		for i := range ints {
			ints[i] = int(a.bits(i))
		}
		return values, nil
	}
	_, err = binary.Decode(a.Data, binary.LittleEndian, values)
	return values, err
}

// Size returns the bytes in an array of a type and shape, or an error if there can be none such.
func Size(t DType, shape []int) (int, error) {
	if t.Size() == 0 {
		return 0, fmt.Errorf("%v is not an element type", t)
	}
	if len(shape) > MaxRank {
		return 0, fmt.Errorf("the shape has %d axes, and the limit is %d", len(shape), MaxRank)
	}
	size := t.Size()
	for _, n := range shape {
		if n < 0 {
			return 0, fmt.Errorf("the shape %v has a negative length", shape)
		}
		if n > math.MaxInt/size {
			return 0, fmt.Errorf("the shape %v is too large to address", shape)
		}
		size *= max(n, 1) // the strides of an empty array must not overflow either
	}
	if slices.Contains(shape, 0) {
		return 0, nil
	}
	return size, nil
}

// Check returns an error unless the type, the shape and the data agree.
func (a Array) Check() error {
	size, err := Size(a.DType, a.Shape)
	if err == nil && size != len(a.Data) {
		return fmt.Errorf("%v takes %d bytes, not %d", a, size, len(a.Data))
	}
	return err
}

// Len returns the number of elements.
func (a Array) Len() int { return len(a.Data) / max(a.DType.Size(), 1) }

// Clone returns a copy that shares no memory with a.
func (a Array) Clone() Array {
	return Array{a.DType, slices.Clone(a.Shape), slices.Clone(a.Data), slices.Clone(a.Classes)}
}

// String returns the type and shape, such as "f32[2 3]".
func (a Array) String() string { return fmt.Sprint(a.DType) + fmt.Sprint(a.Shape) }
