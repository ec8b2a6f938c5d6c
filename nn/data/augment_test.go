package data_test

import (
	"math"
	"slices"
	"testing"

	"github.com/weft-ml/weft/nn/data"
	"github.com/weft-ml/weft/nn/internal/oracle"
	"github.com/weft-ml/weft/ops"
)

func TestResizedCropAgainstPyTorch(t *testing.T) {
	rng := oracle.RNG(t)
	x, want := oracle.Part(t, rng.Device(), "resized crop", "in")["0"], oracle.Part(t, rng.Device(), "resized crop", "out")
	// No square has all the area, so the crop is that in the middle.
	square := []data.CropOption{data.CropScale(1, 1), data.CropRatio(1, 1)}
	oracle.Near(t, "a smaller crop", data.RandomResizedCrop(rng, x, 3, 4, square...), want["0"], 1e-5)
	oracle.Near(t, "a larger crop", data.RandomResizedCrop(rng, x, 9, 16, square...), want["1"], 1e-5)
}

func TestResizedCropsCoverTheirRanges(t *testing.T) {
	const n, size = 500, 40
	rng := oracle.RNG(t)
	ramp := ops.Arange(rng.Device(), ops.F32, 0, size, 1)
	x := ops.Stack(0, ramp.Unsqueeze(1).Expand(size, size), ramp.Expand(size, size)).Expand(n, 2, size, size)
	y := data.RandomResizedCrop(rng, x, size, size, data.CropScale(0.2, 0.4), data.CropRatio(1, 2))
	first, last := y.Min(2, 3), y.Max(2, 3)
	sides := last.Sub(first).Add(1).Unbind(1)
	ends := func(x *ops.Tensor) *ops.Tensor { return ops.Stack(0, x.Min(), x.Max()) }
	oracle.Is(t, "the least and greatest area", ends(sides[0].Mul(sides[1]).Div(size*size)), 0.015, 0.2, 0.4)
	oracle.Is(t, "the least and greatest ratio", ends(sides[1].Div(sides[0])), 0.04, 1, 2)
	oracle.Is(t, "the first and last pixel", ends(y), 1e-5, 0, size-1)
	oracle.Is(t, "the mean centre", first.Add(last).Mean(0).Div(2), 0.04, 19.5, 19.5)
}

func TestColorJitter(t *testing.T) {
	const n = 1000
	rng := oracle.RNG(t)
	x := ops.FromSlice(rng.Device(), []float32{0.6, 0.3, 0.4, 0.3, 0.2, 0.3}, 3, 1, 2).Expand(n, 3, 1, 2)
	const gray = 0.2989*0.6 + 0.587*0.4 + 0.114*0.2
	red := func(y *ops.Tensor) *ops.Tensor {
		y = y.Reshape(n, 6).Select(1, 0)
		return ops.Stack(0, y.Min(), y.Max())
	}
	oracle.Near(t, "no change", data.ColorJitter(rng, x, 0, 0, 0, 0), x, 0)
	oracle.Is(t, "brightness", red(data.ColorJitter(rng, x, 0.9, 0, 0, 0)), 0.005, 0.06, 1)
	oracle.Is(t, "contrast", red(data.ColorJitter(rng, x, 0, 1, 0, 0)), 0.005, (gray+0.3)/2, 1.2-(gray+0.3)/2)
	oracle.Is(t, "saturation", red(data.ColorJitter(rng, x, 0, 0, 1, 0)), 0.005, gray, 1.2-gray)
	// An orange of 30° goes as far as red and yellow, and gray stays.
	turned := data.ColorJitter(rng, x, 0, 0, 0, 1.0/12)
	oracle.Is(t, "the least with hue", turned.Min(0), 0.005, 0.6, 0.3, 0.2, 0.3, 0.2, 0.3)
	oracle.Is(t, "the greatest with hue", turned.Max(0), 0.005, 0.6, 0.3, 0.6, 0.3, 0.2, 0.3)
	noise := rng.Rand(ops.F32, 8, 3, 4, 4)
	oracle.Near(t, "tiny changes", data.ColorJitter(rng, noise, 1e-6, 1e-6, 1e-6, 1e-6), noise, 2e-5)
}

func TestMixedLabelsHaveTheSharesOfThePictures(t *testing.T) {
	rng := oracle.RNG(t)
	labels := ops.FromSlice(rng.Device(), []int32{0, 1, 2})
	x := labels.OneHot(3).Cast(ops.F32).Reshape(3, 3, 1, 1).Expand(3, 3, 9, 14)
	var shares []float64
	for range 20 {
		y, targets := data.CutMix(rng, x, labels, 3, 1)
		oracle.Near(t, "CutMix's labels", targets, y.Mean(2, 3), 1e-6)
		shares = append(shares, oracle.Values(t, targets)[0])
	}
	if slices.Min(shares) > 0.7 || slices.Max(shares) < 0.8 {
		t.Errorf("CutMix kept %v", shares)
	}
	for _, alpha := range []float64{0.2, 4} {
		const draws = 600
		variance := 0.0
		for range draws {
			y, targets := data.MixUp(rng, x, labels, 3, alpha)
			both := oracle.Values(t, ops.Stack(0, targets, y.Mean(2, 3)).Select(1, 0))
			if math.Abs(both[0]-both[3]) > 1e-5 || math.Abs(both[0]+both[2]-1) > 1e-6 {
				t.Fatalf("MixUp's first label and picture are %v", both)
			}
			variance += (both[0] - 0.5) * (both[0] - 0.5) / draws
		}
		if want := 1 / (8*alpha + 4); math.Abs(variance/want-1) > 0.15 {
			t.Errorf("with an alpha of %v the share has a variance of %v, want %v", alpha, variance, want)
		}
	}
}
