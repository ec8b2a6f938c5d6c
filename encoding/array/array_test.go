package array_test

import (
	"fmt"
	"math"
	"slices"
	"testing"

	"github.com/weft-ml/weft/backend"
	"github.com/weft-ml/weft/encoding/array"
	"github.com/weft-ml/weft/internal/test/testenv"
)

func Example() {
	a := array.FromSlice([]int16{1, -2, 3, -4}, 2, 2)
	wide, _ := a.Widen()
	values, _ := array.ToSlice[float32](a)
	_, err := array.ToSlice[uint8](a)
	fmt.Println(a, wide, values)
	fmt.Println(err)
	// Output:
	// i16[2 2] i32[2 2] [1 -2 3 -4]
	// element 1 is -2, which u8 cannot hold
}

func one[T array.Element](v T) array.Array { return array.FromSlice([]T{v}) }

func raw(t array.DType, data ...byte) array.Array {
	return array.Array{DType: t, Shape: []int{1}, Data: data}
}

func TestConvert(t *testing.T) {
	for _, c := range []struct {
		from array.Array
		to   array.DType
		want any // nil: an error
	}{
		{one[int8](-128), array.I64, int64(-128)},
		{one(-129), array.I8, nil},
		{one(128), array.I8, nil},
		{one[uint16](65535), array.I32, int64(65535)},
		{one(65536), array.U16, nil},
		{one(-1), array.U64, nil},
		{one[uint64](1<<63 - 1), array.I64, int64(math.MaxInt64)},
		{one[uint64](1 << 63), array.I64, nil},
		{one(0x1p63), array.U64, uint64(1 << 63)},
		{one(-0x1p63), array.I64, int64(math.MinInt64)},
		{one(0.5), array.I32, nil},
		{one(math.NaN()), array.I32, nil},
		{one(math.Inf(1)), array.I64, nil},
		{one(2), array.Bool, nil},
		{raw(array.Bool, 7), array.U8, int64(1)},
		{one(1e39), array.F32, nil},
		{one(1e39), array.BF16, nil},
		{one(65520.0), array.F16, nil},
		{one(65519.999999), array.F16, 65504.0},
		{one(math.Inf(-1)), array.BF16, math.Inf(-1)},
		{one(1 + 0x1p-8), array.BF16, 1.0},                  // a tie goes to even
		{one(1 + 0x1p-8 + 0x1p-40), array.BF16, 1 + 0x1p-7}, // no double rounding
		{one(-1 - 0x1p-11 - 0x1p-40), array.F16, -1 - 0x1p-10},
		{raw(array.F8E4M3, 0x7e), array.F16, 448.0},
		{raw(array.F8E4M3, 0x81), array.F16, -0x1p-9},
		{raw(array.F8E5M2, 0x7b), array.F16, 57344.0},
		{one(1.0), array.F8E5M2, nil},
	} {
		var got any
		if a, err := c.from.Convert(c.to); err == nil {
			got = a.At(0)
		}
		if got != c.want {
			t.Errorf("%v %v to %v: got %v, want %v", c.from.DType, c.from.At(0), c.to, got, c.want)
		}
	}
}

func TestWidenLosesNothing(t *testing.T) {
	data := make([]byte, 256)
	for i := range data {
		data[i] = byte(i)
	}
	for _, dtype := range []array.DType{array.I8, array.I16, array.U16, array.F8E4M3, array.F8E5M2, array.Bool, array.BF16} {
		a := array.Array{DType: dtype, Shape: []int{256 / dtype.Size()}, Data: data}
		wide, err := a.Widen()
		testenv.Must(t, err)
		if !backend.DType(wide.DType).Valid() || dtype == array.Bool && slices.Max(wide.Data) != 1 {
			t.Errorf("%v widened to %v, which a tensor cannot take", a, wide)
		}
		for i := range a.Len() {
			if got, want := fmt.Sprint(wide.At(i)), fmt.Sprint(a.At(i)); got != want {
				t.Errorf("%v: %s became %s", dtype, want, got)
			}
		}
	}
}

func TestCheck(t *testing.T) {
	for want, a := range map[string]array.Array{
		"not an element type": {},
		"negative":            {DType: array.U8, Shape: []int{-1, -1}, Data: []byte{0}},
		"too large":           {DType: array.F32, Shape: []int{0, 1 << 31, 1 << 31}},
		"limit is 64":         {DType: array.U8, Shape: make([]int, 65)},
		"takes 4 bytes":       {DType: array.F32},
	} {
		testenv.WantError(t, a.Check(), want)
	}
}
