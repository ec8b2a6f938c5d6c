package ops_test

import (
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/weft-ml/weft/backend/cpu"
	"github.com/weft-ml/weft/internal/test/testenv"
	"github.com/weft-ml/weft/ops"
)

// A large window is taken a side at a time, which must not show among equals or in the padding.
func TestLargeWindowsPickTheFirstOfEquals(t *testing.T) {
	dev, r := ops.NewDevice(cpu.New()), rand.New(rand.NewPCG(1, 2))
	defer dev.Close()
	const height, width = 14, 17
	for range 20 {
		window, stride, dilation := [2]int{4 + r.IntN(3), 5 + r.IntN(3)}, [2]int{1 + r.IntN(3), 1 + r.IntN(3)}, 1+r.IntN(2)
		pad, plane := [2]int{r.IntN(3), r.IntN(3)}, make([]float64, height*width)
		for i := range plane {
			plane[i] = math.Log(float64(r.IntN(12) * r.IntN(2)))
		}
		x := ops.FromSlice(dev, plane, 1, height, width)
		y := x.MaxPool2d(window, ops.Stride(stride[:]...), ops.Padding(pad[:]...), ops.Dilation(dilation), ops.CeilMode())
		want, wantGrad := make([]float64, y.Numel()), make([]float64, len(plane))
		for i := range want {
			best := -1
			for tap := range window[0] * window[1] {
				row, column := i/y.Size(2)*stride[0]+tap/window[1]*dilation-pad[0], i%y.Size(2)*stride[1]+tap%window[1]*dilation-pad[1]
				if at := row*width + column; min(row, column) >= 0 && row < height && column < width && (best < 0 || plane[at] > plane[best]) {
					best = at
				}
			}
			want[i] = plane[best]
			wantGrad[best]++
		}
		got, err := ops.ToSlice[float64](ops.Concat(0, y.Reshape(-1), gradOfSum(y, x).Reshape(-1)))
		if testenv.Must(t, err); !slices.Equal(got, slices.Concat(want, wantGrad)) {
			t.Errorf("window %v, stride %v, padding %v, dilation %d: got\n%v\nwant\n%v %v", window, stride, pad, dilation, got, want, wantGrad)
		}
	}
}
