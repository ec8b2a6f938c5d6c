package ops

import (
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
	scale, attr := t.dev.operand(op, boxes.dtype, spatialScale), []int{size[0], size[1], 0}
	if aligned {
		attr[2] = 1
	}
	most := [2]int{samplingRatio, samplingRatio}
	if samplingRatio == 0 {
		most = mostSamples(boxes, scale, attr, [2]int(t.shape[2:]))
	}
	checkShape(op, []int{boxes.shape[0], size[0], size[1], 2 * most[0], 2 * most[1], t.shape[1]})
	shape := []int{boxes.shape[0], t.shape[1], size[0], size[1]}
	return call(op, roiAlign, t.dtype, shape, append(attr, samplingRatio, most[0], most[1]), t, entry, boxes, scale)
}

// roiAlign takes the pictures, the entries, the boxes and their scale. Its attributes are those of [binsOf], the sampling
// ratio, and for each axis the most samples of a bin.
func roiAlign(in []*Tensor, attr []int) *Tensor {
	x, ratio, most := in[0], attr[3], attr[4:]
	var axes [2]taps
	for i := range axes {
		var f taps
		if b := binsOf(in[2], in[3], attr, i); ratio > 0 {
			f = b.sampled(x.shape[2+i], ratio)
		} else {
			f = b.covered(x.shape[2+i], most[i])
		}
		axes[i] = taps{f.index.Unsqueeze(3 - i), f.weight.Unsqueeze(3 - i)}
	}
	return x.sumPixels("RoIAlign", in[1], axes[:]...).Cast(x.dtype).Permute(0, 3, 1, 2)
}

// bins divide each of some boxes along an axis. The tensors broadcast to [boxes, bins].
type bins struct {
	start, width *Tensor // of a box, and of one of its bins
	number       *Tensor // of a bin
}

// binsOf returns those of an axis, where 0 is down. The attributes are how many there are on each, and 1 if the boxes are aligned.
func binsOf(boxes, scale *Tensor, attr []int, axis int) bins {
	start := boxes.Narrow(1, 2-axis, 1).Mul(scale)
	length := boxes.Narrow(1, 4-axis, 1).Mul(scale).Sub(start)
	if attr[2] == 1 {
		start = start.Sub(literal(0.5))
	} else {
		length = length.Maximum(literal(1))
	}
	return bins{start, length.Div(sized(attr[axis])), boxes.dev.iota(I32, attr[axis])}
}

// over returns b with some leading axes. What follows from it is then computed where it is used, and not stored by a kernel of its own.
func (b bins) over(leading ...int) bins {
	shape := append(leading, b.start.shape[0], b.number.shape[0])
	return bins{b.start.expand(shape), b.width.expand(shape), b.number.expand(shape)}
}

// counting returns the position on one of b's leading axes.
func (b bins) counting(axis int) *Tensor {
	shape := b.start.shape
	return b.start.dev.iota(I32, line(len(shape), axis, shape[axis])...).expand(shape)
}

// edge returns where each bin starts.
func (b bins) edge() *Tensor { return b.start.Add(b.number.Cast(b.start.dtype).Mul(b.width)) }

// sample returns where the one with the given number, of count in each bin, is read on an axis of some pixels; and whether it is read.
func (b bins) sample(pixels int, number, count *Tensor) (at, inside *Tensor) {
	at = b.edge().Add(number.Add(literal(0.5)).Mul(b.width).Div(count))
	return at.Clamp(literal(0), sized(pixels-1)), number.Lt(count).And(at.Ge(literal(-1))).And(at.Le(sized(pixels)))
}

// sampled returns the taps [2·n, boxes, bins] of the mean of n samples of each bin.
func (b bins) sampled(pixels, n int) taps {
	b = b.over(2, n)
	at, inside := b.sample(pixels, b.counting(1).Cast(b.start.dtype), b.start.dev.constant(b.start.dtype, float64(n)))
	near := at.neighbour(b.counting(0), 2)
	index := Where(inside.And(near.Lt(sized(pixels))), near, literal(-1)).Cast(positionType(2 * pixels))
	return taps{index.Flatten(0, 1), near.Sub(at).Abs().RSub(literal(1)).only(inside).Div(literal(n)).Flatten(0, 1)}
}

// covered returns the taps of the mean of a sample for each pixel that a bin spans, of which at most the given number are
// in the picture. Samples are at most a pixel apart and share pixels, so there is a tap for each pixel.
func (b bins) covered(pixels, most int) taps {
	// samples returns the nth of those that may be in the picture, and for each tap its pixel.
	samples := func(b bins, nth Operand) (at, inside, pixel *Tensor) {
		count := b.width.Ceil()
		skipped := b.edge().RSub(literal(-1)).Mul(count).Div(b.width).Sub(literal(1)).Floor() // They lie before the picture.
		skipped = skipped.only(skipped.Gt(literal(0)))
		first, _ := b.sample(pixels, skipped, count)
		at, inside = b.sample(pixels, skipped.Add(nth), count)
		return at, inside, first.Floor().Add(b.counting(0).Cast(first.dtype))
	}
	each, all := b.over(min(most+1, pixels)), b.over(min(most+1, pixels), most)
	at, inside, pixel := samples(all, all.counting(1).Cast(b.start.dtype))
	terms := pixel.Sub(at).Abs().RSub(literal(1)).ReLU().only(inside)
	weight := terms.sum(resized(terms.shape, 1, 1)).reshape(each.start.shape).Div(each.width.Ceil())
	_, _, pixel = samples(each, literal(0))
	used := weight.Gt(literal(0))
	return taps{Where(used, pixel, literal(-1)).Cast(positionType(2 * pixels)), weight.only(used)}
}

// mostSamples returns, for each axis, how many samples of one bin have to be looked at by [bins.covered].
func mostSamples(boxes, scale *Tensor, attr []int, pixels [2]int) (most [2]int) {
	widest := call("RoIAlign", func(in []*Tensor, attr []int) *Tensor {
		var axes [2]*Tensor
		for i := range axes {
			width := binsOf(in[0], in[1], attr, i).width
			axes[i] = width.only(width.Gt(literal(0))).reduce("RoIAlign", backend.ReduceMax, []int{1, 1}, nil).Ceil().Cast(F32)
		}
		return Concat(1, axes[:]...)
	}, F32, []int{1, 2}, attr, boxes, scale)
	// If the boxes cannot be read, the bound holds all the same, and the error is met again by whatever evaluates them.
	widths, err := ToSlice[float32](widest)
	for i := range most {
		if most[i] = 2*pixels[i] + 5; err == nil { // Samples are more than half a pixel apart.
			most[i] = int(min(max(widths[i], 1), float32(most[i])))
		}
	}
	return most
}
