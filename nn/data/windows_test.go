package data_test

import (
	"fmt"
	"math"
	"testing"

	"github.com/weft-ml/weft/encoding/array"
	"github.com/weft-ml/weft/internal/test/testenv"
	"github.com/weft-ml/weft/nn/data"
)

func TestWindows(t *testing.T) {
	x, y := array.FromSlice([]int32{0, 1, 10, 11, 20, 21, 30, 31, 40, 41}, 5, 2), array.FromSlice([]uint8{0, 1, 2, 3, 4})
	set, err := data.Windows(x, y, 2, 2)
	testenv.Must(t, err)
	last := example(t, set, set.Len()-1)
	if got := fmt.Sprint(set.Len(), " ", show(last.X), " ", show(last.Y)); got != "2 i32[2 2][10 11 20 21] u8[2][3 4]" {
		t.Errorf("got %s", got)
	}
	for _, sizes := range [][2]int{{0, 1}, {1, 0}, {4, 2}, {math.MaxInt, math.MaxInt}} {
		_, err := data.Windows(x, y, sizes[0], sizes[1])
		testenv.WantError(t, err, "5 steps have no window")
	}
	_, err = data.Windows(x, array.FromSlice([]uint8{1}), 1, 1)
	testenv.WantError(t, err, "one number of steps")
}
