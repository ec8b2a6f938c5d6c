package ops

import (
	"math"
	"slices"

	"github.com/weft-ml/weft/backend"
)

// RoIAlign is torchvision's roi_align. It cuts boxes out of t [batch, channels, height, width], and returns them as
// [boxes, channels, size[0], size[1]]. Each element is the mean of samplingRatio² bilinear samples of its bin.
//
// A row of boxes is (entry of the batch, x₁, y₁, x₂, y₂), whose coordinates spatialScale turns into pixels of t. If aligned,
// pixels have their centres at halves, as in Detectron2; if not, at whole numbers, and a box is at least one pixel each way. The boxes may be F32 if
// t is F16 or BF16, and get no gradient. An entry that is out of range is an [ErrIndex] of the evaluation.
//
// With a samplingRatio of 0 or less, each bin gets a sample for each pixel that it spans. RoIAlign then waits for the boxes, to
// learn the size of the largest.
func (t *Tensor) RoIAlign(boxes *Tensor, size [2]int, spatialScale float64, samplingRatio int, aligned bool) *Tensor {
	const op = "RoIAlign"
	floats.check(op, t)
	t.parameter(op, "boxes", required(op, boxes), boxes.shape)
	if len(t.shape) != 4 || slices.Contains(t.shape[2:], 0) || len(boxes.shape) != 2 || boxes.shape[1] != 5 {
		panic(mistake(op, t, boxes).because("the input must be [batch, channels, height, width] with some pixels, and the boxes [boxes, 5]"))
	}
	checkSizes(op, "the size", size[:], 2, 1)
	samplingRatio = max(samplingRatio, 0)
	checkShape(op, []int{boxes.shape[0], size[0], size[1], samplingRatio, samplingRatio, 4})

	boxes = boxes.stopGradient().wide()
	entry := boxes.Narrow(1, 0, 1).Cast(I64).checked(op, t.shape[0]).reshape([]int{1, boxes.shape[0], 1, 1})
	corners := boxes.Narrow(1, 1, 4).Mul(spatialScale).Unflatten(1, 2, 2).Flip(2) // [boxes, first or last, y or x]
	start, length := corners.Select(1, 0), corners.Select(1, 1).Sub(corners.Select(1, 0))
	if aligned {
		start = start.Sub(literal(0.5))
	} else {
		length = length.Maximum(literal(1))
	}
	var axes [2]bins
	for i := range axes {
		column := func(t *Tensor) *Tensor { return t.Select(1, i).reshape([]int{1, boxes.shape[0], 1}) }
		axes[i] = bins{column(start), column(length).Div(literal(size[i])), size[i], t.shape[2+i]}
	}
	var f [2]taps
	if samplingRatio > 0 {
		f = [2]taps{axes[0].sampled(samplingRatio), axes[1].sampled(samplingRatio)}
	} else {
		most := mostSamples(axes)
		f = [2]taps{axes[0].covered(op, most[0]), axes[1].covered(op, most[1])}
	}
	for i := range f {
		f[i] = taps{f[i].index.Unsqueeze(3 - i), f[i].weight.Unsqueeze(3 - i)}
	}
	return t.sumPixels(op, entry, f[:]...).Cast(t.dtype).Permute(0, 3, 1, 2)
}

// bins divide each of some boxes along an axis.
type bins struct {
	start, width  *Tensor // of a box, and of one of its bins, as [1, boxes, 1]
	count, pixels int     // in a box, and on the axis
}

// starts returns where each bin starts, as [1, boxes, bins].
func (b bins) starts() *Tensor {
	return b.start.Add(b.start.dev.iota(I64, b.count).Cast(b.start.dtype).Mul(b.width))
}

// sampled returns the taps [2·n, boxes, bins] of the mean of n samples of each bin.
func (b bins) sampled(n int) taps {
	return b.bilinear(b.start.dev.iota(I64, n, 1, 1).Cast(b.start.dtype), b.start.dev.constant(b.start.dtype, float64(n)))
}

// bilinear returns the taps of some samples of each bin, by their numbers, for the mean of count.
func (b bins) bilinear(numbers, count *Tensor) taps {
	at := b.starts().Add(numbers.Add(literal(0.5)).Mul(b.width).Div(count))
	inside := numbers.Lt(count).And(at.Ge(literal(-1))).And(at.Le(literal(b.pixels)))
	at = at.Clamp(literal(0), literal(b.pixels-1)).Unsqueeze(0)
	near := at.neighbours(2)
	index := Where(inside.And(near.Lt(literal(b.pixels))), near, literal(-1)).Cast(positionType(2 * b.pixels))
	return taps{index.Flatten(0, 1), near.Sub(at).Abs().RSub(literal(1)).only(inside).Flatten(0, 1).Div(count.Maximum(literal(1)))}
}

// covered returns the taps of the mean of a sample for each pixel that a bin spans, of which at most the given number are
// in the picture. Neighbouring samples share pixels, so there is a tap for each pixel.
func (b bins) covered(op string, most int) taps {
	d, count := b.start.dev, b.width.Ceil()
	skipped := b.starts().RSub(literal(-1)).Mul(count).Div(b.width).Sub(literal(1)).Floor() // They lie before the picture.
	f := b.bilinear(skipped.only(skipped.Gt(literal(0))).Add(d.iota(I64, most, 1, 1).Cast(count.dtype)), count)

	first := b.starts().Clamp(literal(0), literal(b.pixels-1)).Cast(positionType(2 * b.pixels))
	pixel := first.Add(d.iota(first.dtype, min(most+2, b.pixels), 1, 1))
	terms := f.weight.only(f.index.Eq(pixel.Unsqueeze(1)))
	weight := terms.sum(checkShape(op, resized(terms.shape, 1, 1))).reshape(pixel.shape)
	return taps{Where(weight.Gt(literal(0)), pixel, literal(-1)), weight}
}

// mostSamples returns, for each axis, how many samples of one bin have to be looked at by [bins.covered].
func mostSamples(axes [2]bins) (most [2]int) {
	var widest []*Tensor
	for i, b := range axes {
		most[i] = 2*b.pixels + 5 // Samples are more than half a pixel apart.
		widths := b.width.only(b.width.Gt(literal(0))).Flatten(0, -1).padWith(1, 0, 0, 1)
		widest = append(widest, widths.reduce("RoIAlign", backend.ReduceMax, []int{1}, nil))
	}
	// If the boxes cannot be read, that bound holds all the same, and the error is met again by whatever evaluates them.
	if widths, err := ToSlice[float32](Concat(0, widest...).Ceil().Cast(F32)); err == nil {
		for i, width := range widths {
			most[i] = int(math.Min(float64(width), float64(most[i])))
		}
	}
	return most
}
