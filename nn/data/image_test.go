package data_test

import (
	"fmt"
	"image"
	"image/color"
	"math"
	"slices"
	"testing"

	"github.com/weft-ml/weft/internal/test/testenv"
	"github.com/weft-ml/weft/nn/data"
	"github.com/weft-ml/weft/ops"
)

func TestImageRoundTrip(t *testing.T) {
	whole := image.NewNRGBA(image.Rect(0, 0, 20, 20))
	for i := range 400 {
		whole.SetNRGBA(i%20, i/20, color.NRGBA{uint8(i), uint8(i / 2), uint8(7 * i), 255})
	}
	part := whole.SubImage(image.Rect(1, 2, 20, 19))
	x := data.FromImage(device(t), part)
	back, err := data.ToImage(x)
	testenv.Must(t, err)
	if !slices.Equal(x.Shape(), []int{3, 17, 19}) {
		t.Fatalf("got shape %v", x.Shape())
	}
	for i := range 17 * 19 {
		if got, want := back.At(i%19, i/19), part.At(i%19+1, i/19+2); got != want {
			t.Fatalf("pixel %d: got %v, want %v", i, got, want)
		}
	}
}

func TestToImageClamps(t *testing.T) {
	img, err := data.ToImage(ops.FromSlice(device(t), []float64{-1, 0.5, 2, math.NaN()}, 2, 2))
	testenv.Must(t, err)
	if got := img.(*image.Gray).Pix; !slices.Equal(got, []byte{0, 128, 255, 0}) {
		t.Errorf("got %v", got)
	}
	img, err = data.ToImage(ops.FromSlice(device(t), []bool{true, false}, 1, 2))
	testenv.Must(t, err)
	if got := show(data.Pixels(img, data.Gray())); got != "u8[1 1 2][255 0]" {
		t.Errorf("a mask came back as %v", got)
	}
}

func TestGridAndNormalize(t *testing.T) {
	dev := device(t)
	grid := data.Grid(ops.FromSlice(dev, []float32{1, 2, 3}, 3, 1, 1, 1), 2)
	got := fmt.Sprint(grid.Shape(), text(t, grid.Slice(1, 2, 8, 3)),
		text(t, data.Normalize(ops.FromSlice(dev, []float32{3, 3}, 1, 2, 1, 1), []float32{1, 2}, []float32{4, 0.5})))
	if got != "[1 8 8]f32[1 2 8][0 0 1 0 0 2 0 0 0 0 3 0 0 0 0 0]f32[1 2 1 1][0.5 2]" {
		t.Errorf("got %s", got)
	}
}

func TestAugmentation(t *testing.T) {
	dev := device(t)
	rng := ops.NewRNG(dev, 1)
	const n = 400
	x := ops.FromSlice(dev, []float32{1, 2, 3, 4, -1, -2, -3, -4}, 1, 2, 2, 2).Expand(n, 2, 2, 2)
	for name, c := range map[string]struct {
		y    *ops.Tensor
		want [][4]float32
	}{
		"flip": {data.RandomFlip(rng, x), [][4]float32{{1, 2, 3, 4}, {2, 1, 4, 3}}},
		"crop": {data.RandomCrop(rng, x, 2, 2, 1), [][4]float32{
			{0, 0, 0, 1}, {0, 0, 1, 2}, {0, 0, 2, 0},
			{0, 1, 0, 3}, {1, 2, 3, 4}, {2, 0, 4, 0},
			{0, 3, 0, 0}, {3, 4, 0, 0}, {4, 0, 0, 0},
		}},
	} {
		values, err := ops.ToSlice[float32](c.y)
		testenv.Must(t, err)
		counts := make([]int, len(c.want))
		for picture := range slices.Chunk(values, 8) {
			k := slices.Index(c.want, [4]float32(picture))
			if k < 0 || !slices.EqualFunc(picture[:4], picture[4:], func(a, b float32) bool { return a == -b }) {
				t.Fatalf("%s: got %v", name, picture)
			}
			counts[k]++
		}
		if slices.Min(counts) < n/len(counts)/2 {
			t.Errorf("%s: the outcomes occur %v times", name, counts)
		}
	}
}
