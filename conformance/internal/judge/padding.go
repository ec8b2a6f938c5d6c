package judge

import (
	"github.com/weft-ml/weft/backend"
	"github.com/weft-ml/weft/internal/kernel/scalar"
	"github.com/weft-ml/weft/internal/kernel/spec"
)

// spoiledByPadding returns the elements of a convolution's result that may be NaN because a backend
// multiplies a number that is not finite by a zero that the reference skips: one around an image or,
// for the gradient by X, one between the strides.
func spoiledByPadding(conv *backend.Conv, arrays []spec.Array, before memory) map[int]bool {
	window, in, out := conv.Window[0]*conv.Window[1], conv.In/conv.Groups, conv.Out/conv.Groups
	outOfW := func(i int) int { return i / window / in }
	outOfY := func(i int) int { return i / (conv.OutSize[0] * conv.OutSize[1]) % conv.Out }
	factor, channelOfFactor, channelOfResult := backend.ConvW, outOfW, outOfY
	switch conv.Result {
	case backend.ConvW:
		factor, channelOfFactor, channelOfResult = backend.ConvY, outOfY, outOfW
	case backend.ConvX:
		channelOfFactor = func(i int) int { return outOfW(i)/out*in + i/window%in }
		channelOfResult = func(i int) int { return i / (conv.InSize[0] * conv.InSize[1]) % conv.In }
	}

	// A line is a row or a column of one channel of the result.
	type line struct{ channel, axis, at int }
	lines, result := map[line]bool{}, arrays[conv.Result]
	for i, at := range arrays[factor].Elements() {
		if finite(scalar.LoadFloat(arrays[factor].DType, before[factor], at)) {
			continue
		}
		for axis, f := range inPlane(arrays[factor], i) {
			for r := range result.Shape[2+axis] {
				if !paired(conv, axis, r, f) {
					lines[line{channelOfFactor(i), axis, r}] = true
				}
			}
		}
	}
	spoiled := map[int]bool{}
	for i, at := range result.Elements() {
		for axis, r := range inPlane(result, i) {
			if lines[line{channelOfResult(i), axis, r}] {
				spoiled[at] = true
			}
		}
	}
	return spoiled
}

// inPlane returns the row and column of element i of an array of four axes.
func inPlane(a spec.Array, i int) [2]int {
	return [2]int{i / a.Shape[3] % a.Shape[2], i % a.Shape[3]}
}

// paired reports whether, on one axis, position r of the result takes position f of the factor
// together with an element of the third array, and not with a zero.
func paired(conv *backend.Conv, axis, r, f int) bool {
	stride, dilation, pad := conv.Stride[axis], conv.Dilation[axis], conv.Pad[axis]
	switch conv.Result {
	case backend.ConvX:
		start := r + pad - f*dilation
		return start >= 0 && start%stride == 0 && start/stride < conv.OutSize[axis]
	case backend.ConvW:
		r, f = f, r
	}
	x := r*stride + f*dilation - pad
	return 0 <= x && x < conv.InSize[axis]
}
