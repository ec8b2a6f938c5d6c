package spec

import (
	"encoding/binary"
	"math"
	"reflect"

	"github.com/weft-ml/weft/backend"
)

// AppendKey encodes a kernel, or other plain data, so that no two that differ encode alike.
func AppendKey(key []byte, data any) []byte { return appendValue(key, reflect.ValueOf(&data).Elem()) }

func appendValue(key []byte, v reflect.Value) []byte {
	switch v.Kind() {
	case reflect.Struct:
		for i := range v.NumField() {
			key = appendValue(key, v.Field(i))
		}
	case reflect.Slice, reflect.Array:
		key = binary.AppendUvarint(key, uint64(v.Len()))
		for i := range v.Len() {
			key = appendValue(key, v.Index(i))
		}
	case reflect.Interface:
		key = appendValue(append(key, v.Elem().Type().String()...), v.Elem())
	case reflect.Pointer:
		if l, ok := reflect.TypeAssert[*backend.Loop](v); ok {
			return appendLoop(append(key, 0), l)
		}
		key = appendValue(append(key, 0), v.Elem())
	case reflect.Bool:
		if key = append(key, 0); v.Bool() {
			key[len(key)-1] = 1
		}
	case reflect.Float32, reflect.Float64:
		key = binary.LittleEndian.AppendUint64(key, math.Float64bits(v.Float()))
	case reflect.Int, reflect.Int8, reflect.Int16, reflect.Int32, reflect.Int64:
		key = binary.AppendVarint(key, v.Int())
	default:
		key = binary.AppendUvarint(key, v.Uint())
	}
	return key
}

// appendLoop does without reflection, since most kernels are loops.
func appendLoop(key []byte, l *backend.Loop) []byte {
	ints := func(xs ...int) {
		for _, x := range xs {
			key = binary.AppendVarint(key, int64(x))
		}
	}
	ints(len(l.Axes), len(l.Args), len(l.Body))
	for _, axis := range l.Axes {
		if axis.Reduced {
			axis.Size = -axis.Size
		}
		ints(axis.Size)
	}
	for _, o := range l.Args {
		ints(int(o.DType), o.Offset, o.IndexStride, o.Extent)
		ints(o.Strides...)
	}
	for i := range l.Body {
		in := &l.Body[i]
		key = binary.AppendUvarint(append(key, byte(in.Op), byte(in.Type)), uint64(in.Index)|in.Bits)
		for _, arg := range in.Inputs() {
			key = binary.AppendUvarint(key, uint64(arg))
		}
	}
	return key
}
