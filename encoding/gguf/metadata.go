package gguf

import (
	"encoding/binary"
	"fmt"
	"reflect"
	"slices"
)

// Metadata is a file's values by key. A value is a bool, a string, an integer or a float of a stated size, such as
// a uint32, or a slice of one of those. An array of arrays is an []any.
type Metadata map[string]any

// Int returns the value of a key, and whether that is an integer, of any size, that an int holds.
func (m Metadata) Int(key string) (int, bool) {
	switch v := reflect.ValueOf(m[key]); {
	case v.CanInt():
		return int(v.Int()), int64(int(v.Int())) == v.Int()
	case v.CanUint():
		return int(v.Uint()), int(v.Uint()) >= 0 && uint64(int(v.Uint())) == v.Uint()
	}
	return 0, false
}

// The codes of the values that have no fixed size.
const (
	stringCode = 8
	arrayCode  = 9
)

// valueTypes has the Go type of each code.
var valueTypes = []reflect.Type{
	reflect.TypeFor[uint8](), reflect.TypeFor[int8](), reflect.TypeFor[uint16](), reflect.TypeFor[int16](),
	reflect.TypeFor[uint32](), reflect.TypeFor[int32](), reflect.TypeFor[float32](), reflect.TypeFor[bool](),
	stringCode: reflect.TypeFor[string](), arrayCode: reflect.TypeFor[any](),
	reflect.TypeFor[uint64](), reflect.TypeFor[int64](), reflect.TypeFor[float64](),
}

// maxDepth limits arrays within arrays.
const maxDepth = 8

// value reads a value whose code has been read.
func (d *decoder) value(code uint32, depth int) any {
	switch {
	case code == stringCode:
		return d.string()
	case code == arrayCode:
		return d.array(depth + 1)
	case !d.known(code):
		return nil
	}
	v := reflect.New(valueTypes[code])
	d.fixed(v.Interface())
	return v.Elem().Interface()
}

func (d *decoder) known(code uint32) bool {
	if code >= uint32(len(valueTypes)) {
		d.fail(fmt.Errorf("corrupt: there is no type of value %d", code))
	}
	return d.err == nil
}

func (d *decoder) array(depth int) any {
	if depth > maxDepth {
		d.fail(fmt.Errorf("its arrays are nested over %d deep", maxDepth))
	}
	switch code := d.uint32(); {
	case !d.known(code):
		return nil
	case code == stringCode:
		return repeat(d, d.count("strings", 8), d.string)
	case code == arrayCode:
		return repeat(d, d.count("arrays", 12), func() any { return d.array(depth + 1) })
	default:
		n := d.count("numbers", int64(valueTypes[code].Size()))
		values := reflect.MakeSlice(reflect.SliceOf(valueTypes[code]), n, n).Interface()
		d.fixed(values)
		return values
	}
}

// repeat reads n items. Its memory grows with those that are really there.
func repeat[T any](d *decoder, n int, read func() T) []T {
	items := []T{}
	for len(items) < n && d.err == nil {
		items = append(items, read())
	}
	return items
}

// codeOf returns the code of a value.
func codeOf(value any) (uint32, error) {
	t, code := reflect.TypeOf(value), arrayCode
	if t == nil || t.Kind() != reflect.Slice {
		code = slices.Index(valueTypes, t)
	} else if !slices.Contains(valueTypes, t.Elem()) {
		code = -1
	}
	if code < 0 {
		return 0, fmt.Errorf("a file cannot hold a %T", value)
	}
	return uint32(code), nil
}

// appendValue appends a value without its code, which it has.
func appendValue(b []byte, value any, depth int) (_ []byte, err error) {
	if v := reflect.ValueOf(value); v.Kind() == reflect.Slice {
		if depth++; depth > maxDepth {
			return nil, fmt.Errorf("its arrays are nested over %d deep", maxDepth)
		}
		b = order.AppendUint32(b, uint32(slices.Index(valueTypes, v.Type().Elem())))
		b = order.AppendUint64(b, uint64(v.Len()))
	}
	switch value := value.(type) {
	case string:
		return appendString(b, value), nil
	case []string:
		for _, s := range value {
			b = appendString(b, s)
		}
		return b, nil
	case []any:
		for _, inner := range value {
			if code, _ := codeOf(inner); code != arrayCode {
				return nil, fmt.Errorf("an []any holds only arrays, not a %T", inner)
			}
			if b, err = appendValue(b, inner, depth); err != nil {
				return nil, err
			}
		}
		return b, nil
	}
	return binary.Append(b, order, value)
}

func appendString(b []byte, s string) []byte {
	return append(order.AppendUint64(b, uint64(len(s))), s...)
}
