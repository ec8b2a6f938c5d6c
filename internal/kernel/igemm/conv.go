package igemm

import "github.com/weft-ml/weft/backend"

// The spans of a convolution.
const (
	SpanX = iota
	SpanW
	SpanY
)

// Conv returns the GEMMs that together compute k. Each group is a matrix of their batch.
//
//	result   M          N          K
//	Y        n, p, q    o          r, s, c
//	X        n, h, w    c          r, s, o     one GEMM for each phase of the stride
//	W        o          r, s, c    n, p, q
//
// Channels are the fastest digit of every index, since they are usually adjacent in memory.
func Conv(k *backend.Conv) (all []GEMM) {
	if k.Result == backend.ConvX {
		for row := range min(k.Stride[0], k.InSize[0]) {
			for column := range min(k.Stride[1], k.InSize[1]) {
				all = append(all, inputGradient(k, newPhase(k, 0, row), newPhase(k, 1, column)))
			}
		}
		return all
	}
	in, out := k.In/k.Groups, k.Out/k.Groups
	pixels, patch, filters := Axis{k.Batch, k.OutSize[0], k.OutSize[1]}, Axis{k.Window[0], k.Window[1], in}, Axis{out}
	ws, ys := k.W.Strides, k.Y.Strides

	x := windows(SpanX, k.X, pixels, patch, k.InSize, [2]int{-k.Pad[0], -k.Pad[1]}, k.Stride, k.Dilation)
	w := View{Span: SpanW, DType: k.W.DType, Axes: [2]Axis{filters, patch}, Batch: out * ws[0]}
	w.At = Linear{k.W.Offset, [2][]int{{ws[0]}, {ws[2], ws[3], ws[1]}}}
	y := View{Span: SpanY, DType: k.Y.DType, Axes: [2]Axis{pixels, filters}, Batch: out * ys[1]}
	y.At = Linear{k.Y.Offset, [2][]int{{ys[0], ys[2], ys[3]}, {ys[1]}}}
	if k.Result == backend.ConvW {
		return []GEMM{{Batch: k.Groups, A: y.Transposed(), B: x.Transposed(), C: w}}
	}
	return []GEMM{{Batch: k.Groups, A: x, B: w, C: y, TailRow: Linear{Steps: [2][]int{{pixels[1] * pixels[2], pixels[2], 1}, {0}}}}}
}

// windows returns the im2col matrix, [pixels, patch], of images of the given size. On each of their axes, a pixel's
// tap is at origin + pixel·stride + tap·dilation.
func windows(span int, o backend.Operand, pixels, patch Axis, size, origin, stride, dilation [2]int) View {
	s := o.Strides
	return View{
		Span: span, DType: o.DType, Axes: [2]Axis{pixels, patch}, Batch: patch[2] * s[1],
		At: Linear{
			o.Offset + origin[0]*s[2] + origin[1]*s[3],
			[2][]int{{s[0], stride[0] * s[2], stride[1] * s[3]}, {dilation[0] * s[2], dilation[1] * s[3], s[1]}},
		},
		Bounds: []Bound{
			{Linear{origin[0], [2][]int{{0, stride[0], 0}, {dilation[0], 0, 0}}}, size[0]},
			{Linear{origin[1], [2][]int{{0, 0, stride[1]}, {0, dilation[1], 0}}}, size[1]},
		},
	}
}

// A phase is, on one axis of the image, the inputs first + i·Stride for i < inputs. The same taps
// reach all of them: tap + j·tapStep for j < taps, from output + i - j·outputStep. Taking phases
// apart spares the gradient of a strided convolution the multiplications by taps that miss.
type phase struct {
	first, inputs      int
	tap, tapStep, taps int
	output, outputStep int
}

func newPhase(k *backend.Conv, axis, first int) phase {
	stride, dilation := k.Stride[axis], k.Dilation[axis]
	p := phase{first: first, inputs: (k.InSize[axis] - first + stride - 1) / stride}
	for tap := range k.Window[axis] {
		distance := first + k.Pad[axis] - tap*dilation
		if distance%stride != 0 {
			continue
		}
		switch p.taps++; p.taps {
		case 1:
			p.tap, p.output = tap, distance/stride
		case 2:
			p.tapStep, p.outputStep = tap-p.tap, p.output-distance/stride
		}
	}
	return p
}

// inputGradient returns the GEMM for the inputs of one phase on each axis. Its K is zero if no tap reaches them.
func inputGradient(k *backend.Conv, h, v phase) GEMM {
	in, out := k.In/k.Groups, k.Out/k.Groups
	pixels, patch, channels := Axis{k.Batch, h.inputs, v.inputs}, Axis{h.taps, v.taps, out}, Axis{in}
	xs, ws := k.X.Strides, k.W.Strides

	y := windows(SpanY, k.Y, pixels, patch, k.OutSize, [2]int{h.output, v.output}, [2]int{1, 1}, [2]int{-h.outputStep, -v.outputStep})
	w := View{Span: SpanW, DType: k.W.DType, Axes: [2]Axis{channels, patch}, Batch: out * ws[0]}
	w.At = Linear{k.W.Offset + h.tap*ws[2] + v.tap*ws[3], [2][]int{{ws[1]}, {h.tapStep * ws[2], v.tapStep * ws[3], ws[0]}}}

	// place gives an input's position in an array with the given strides.
	place := func(start, image, row, column, channel int) Linear {
		return Linear{start + h.first*row + v.first*column, [2][]int{{image, k.Stride[0] * row, k.Stride[1] * column}, {channel}}}
	}
	x := View{Span: SpanX, DType: k.X.DType, Axes: [2]Axis{pixels, channels}, Batch: in * xs[1]}
	x.At = place(k.X.Offset, xs[0], xs[2], xs[3], xs[1])
	return GEMM{Batch: k.Groups, A: y, B: w, C: x, TailRow: place(0, k.InSize[0]*k.InSize[1], k.InSize[1], 1, 0)}
}
