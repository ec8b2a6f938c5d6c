package ops_test

import (
	"math"
	"testing"

	"github.com/weft-ml/weft/internal/test/testenv"
	"github.com/weft-ml/weft/ops"
)

func TestMistakesWithPicturesAndBags(t *testing.T) {
	h := newHabit(t)
	zeros := func(shape ...int) *ops.Tensor { return ops.Zeros(h.dev, ops.F32, shape...) }
	volume, picture, w := zeros(1, 2, 4, 4, 4), zeros(1, 2, 4, 4), zeros(2, 2, 3, 3, 3)
	for want, f := range map[string]func(){
		"for all 3 spatial axes":    func() { volume.Conv3d(w, nil, ops.Stride(1, 2)) },
		"the weight takes 4":        func() { volume.Conv3d(w, nil, ops.Groups(2)) },
		"does not fit":              func() { volume.Conv3d(w, nil, ops.Dilation(2, 1, 1)) },
		"OutputPadding must be":     func() { volume.ConvTranspose3d(w, nil, ops.OutputPadding(1, 0, 0)) },
		"more than half":            func() { volume.MaxPool3d([3]int{2, 2, 2}, ops.Padding(2, 0, 0)) },
		"the shape of the values":   func() { picture.MaxUnpool2d(h.ints(0), [2]int{2, 2}) },
		"not a multiple of 2²":      func() { picture.PixelShuffle(2) },
		"multiples of 3":            func() { picture.PixelUnshuffle(3) },
		"[batch, channels·4, 9]":    func() { zeros(1, 4, 8).Fold([2]int{4, 4}, [2]int{2, 2}) },
		"[batch, rows, columns, 2]": func() { picture.GridSample(zeros(1, 2, 2, 3), ops.Bilinear, ops.ZerosPadding, false) },
		"the mode must be":          func() { picture.GridSample(zeros(1, 2, 2, 2), ops.Area, ops.ZerosPadding, false) },
		"[batch, 2, 3]":             func() { zeros(1, 3, 3).AffineGrid(false, 2, 2) },
		"[boxes, 5]":                func() { picture.RoIAlign(zeros(1, 4), [2]int{2, 2}, 1, 2, true) },
		"one for each entry":        func() { picture.PReLU(zeros(3)) },
		"must be vectors":           func() { h.ints(0).EmbeddingBag(zeros(2, 2), ops.BagSum) },
		"only BagSum":               func() { h.ints(0).Unsqueeze(0).EmbeddingBag(zeros(2, 2), ops.BagMax, ops.BagWeights(zeros(1, 1))) },
		"the blank 3":               func() { zeros(1, 2, 3).CTCLoss(h.ints(1).Unsqueeze(0), h.ints(2), h.ints(1), 3) },
	} {
		testenv.WantError(t, ops.Try(f), want)
	}

	bag := func(mode ops.BagMode, offsets ...int32) *ops.Tensor {
		return h.ints(0, 1, 1).EmbeddingBag(zeros(2, 2), mode, ops.BagOffsets(h.ints(offsets...)))
	}
	ctc := func(target, frames, labels int32) *ops.Tensor {
		return zeros(1, 2, 3).CTCLoss(h.ints(target).Unsqueeze(0), h.ints(frames), h.ints(labels), 0)
	}
	for op, results := range map[string][]*ops.Tensor{
		"EmbeddingBag": {bag(ops.BagSum, 1), bag(ops.BagMean, 0, 2, 1), bag(ops.BagMax, 0, 4)},
		"CTCLoss":      {ctc(0, 2, 1), ctc(3, 2, 1), ctc(1, 3, 1), ctc(1, 2, 2), ctc(1, -1, 1)},
		"RoIAlign":     {picture.RoIAlign(h.matrix(5, 1, 0, 0, 2, 2), [2]int{1, 1}, 1, 0, true)},
		"MaxUnpool1d":  {zeros(1, 1).MaxUnpool1d(h.ints(2).Unsqueeze(0), 2)},
	} {
		for _, y := range results {
			h.fails(y, ops.ErrIndex, op)
		}
	}
}

func TestEmptyBatchesOfPictures(t *testing.T) {
	h := newHabit(t)
	zeros := func(shape ...int) *ops.Tensor { return ops.Zeros(h.dev, ops.F32, shape...) }
	volume, picture := zeros(0, 4, 4, 4, 4), zeros(0, 4, 4, 4)
	values, indices := picture.MaxPool2dWithIndices([2]int{2, 2})
	h.shaped(gradOfSum(volume.Conv3d(zeros(3, 4, 2, 2, 2), nil), volume), 0, 4, 4, 4, 4)
	h.shaped(volume.AvgPool3d([3]int{2, 2, 2}), 0, 4, 2, 2, 2)
	h.shaped(values.MaxUnpool2d(indices, [2]int{2, 2}), 0, 4, 4, 4)
	h.shaped(picture.PixelShuffle(2), 0, 1, 8, 8)
	h.shaped(picture.Interpolate(ops.BicubicAntialiased, 3, 5), 0, 4, 3, 5)
	h.shaped(picture.GridSample(zeros(0, 2, 3).AffineGrid(true, 2, 3), ops.Bicubic, ops.BorderPadding, true), 0, 4, 2, 3)
	h.shaped(zeros(1, 4, 4, 4).RoIAlign(zeros(0, 5), [2]int{2, 3}, 1, 0, false), 0, 4, 2, 3)
	for _, mode := range []ops.BagMode{ops.BagSum, ops.BagMean, ops.BagMax} {
		h.equal(h.ints().EmbeddingBag(h.matrix(1, 5), mode, ops.BagOffsets(h.ints(0, 0))), 0, 0)
		h.shaped(h.ints().EmbeddingBag(h.matrix(1, 5), mode, ops.BagOffsets(h.ints())), 0, 1)
	}
}

func TestSamplesFarOutside(t *testing.T) {
	h, inf := newHabit(t), float32(math.Inf(1))
	x, grid := h.vector(1, 2).Reshape(1, 1, 1, 2), h.vector(-inf, 0, 1e30, 0, inf-inf, 0).Reshape(1, 1, 3, 2)
	for _, mode := range []ops.Interpolation{ops.Nearest, ops.Bilinear, ops.Bicubic} {
		h.near(x.GridSample(grid, mode, ops.ZerosPadding, false), 1e-6, 0, 0, math.NaN())
		h.near(x.GridSample(grid, mode, ops.BorderPadding, false), 1e-6, 1, 2, math.NaN())
	}
	// Of the 2000 samples along the box, those at -0.5, 0.5 and 1.5 are in the picture.
	h.near(x.RoIAlign(h.matrix(5, 0, -1000, 0, 1000, 1), [2]int{1, 1}, 1, 0, false).Mul(2000), 1e-4, 1+1.5+2)
}

func TestCTCIgnoresPaddingAndImpossibleTargets(t *testing.T) {
	h, half, nan := newHabit(t), float32(-math.Ln2), float32(math.NaN())
	x := h.vector(half, half, half, half, nan, nan).Reshape(1, 3, 2).Repeat(2, 1, 1)
	losses := x.CTCLoss(h.ints(1, -7, 1, 1).Reshape(2, 2), h.ints(2, 2), h.ints(1, 2), 0)
	h.near(losses, 1e-6, -math.Log(0.75), math.Inf(1))
	h.near(gradOfSum(losses, x).Mul(-3), 1e-6, 1, 2, 1, 2, 0, 0, 0, 0, 0, 0, 0, 0)
}

// The gradients are 257 - 256, and BF16 does not hold 257.
func TestHalfGradientsOfVolumesAndBagsAreRoundedOnce(t *testing.T) {
	h := newHabit(t)
	x := ops.Ones(h.dev, ops.BF16, 1, 1, 1, 1)
	w := h.vector(256, -256, 1, 0).Cast(ops.BF16).Reshape(2, 1, 2, 1, 1)
	h.near(gradOfSum(x.Conv3d(w, nil, ops.Padding(1, 0, 0)), x), 0, 1)

	table, factors := x.Reshape(1, 1), h.vector(257, -256)
	h.near(gradOfSum(h.ints(0, 0).EmbeddingBag(table, ops.BagSum, ops.BagOffsets(h.ints(0, 1)), ops.BagWeights(factors)), table), 0, 1)
}
