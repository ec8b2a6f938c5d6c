package ops

import (
	"slices"

	"github.com/weft-ml/weft/backend"
	"github.com/weft-ml/weft/internal/graph"
	"github.com/weft-ml/weft/internal/lazy"
)

// Conv1d is [Tensor.Conv2d] for t [batch, in, length] and weight [out, in/groups, window].
func (t *Tensor) Conv1d(weight, bias Value, options ...WindowOption) *Tensor {
	return t.conv("Conv1d", 1, weight, bias, options)
}

// Conv2d returns the cross-correlation of t [batch, in, height, width], whose batch may be missing,
// with weight [out, in/groups, window height, window width], plus bias [out]. The bias may be nil, and
// may be F32 if the others are F16 or BF16. The options are [Stride], [Padding], [SamePadding],
// [Dilation] and [Groups].
func (t *Tensor) Conv2d(weight, bias Value, options ...WindowOption) *Tensor {
	return t.conv("Conv2d", 2, weight, bias, options)
}

// ConvTranspose1d is [Tensor.ConvTranspose2d] for t [batch, in, length] and weight [in, out/groups, window].
func (t *Tensor) ConvTranspose1d(weight, bias Value, options ...WindowOption) *Tensor {
	return t.convTranspose("ConvTranspose1d", 1, weight, bias, options)
}

// ConvTranspose2d is the transpose of [Tensor.Conv2d], with weight [in, out/groups, window height,
// window width]. The options are [Stride], [Padding], [OutputPadding], [Dilation] and [Groups].
func (t *Tensor) ConvTranspose2d(weight, bias Value, options ...WindowOption) *Tensor {
	return t.convTranspose("ConvTranspose2d", 2, weight, bias, options)
}

// filters returns t and a convolution's weight as planes, and their geometry.
func (t *Tensor) filters(op string, spatial int, weight *Tensor, options []WindowOption, also setting) (x, w *Tensor, g geometry) {
	x = t.planes(op, spatial)
	if sameType(op, t, weight); len(weight.shape) != spatial+2 {
		panic(mistake(op, t, weight).because("the weight must have %d axes", spatial+2))
	}
	g = newGeometry(op, weight.shape[2:], false, options, setStride, setPadding, setDilation, setGroups, also)
	g.checkChannels(op, t, weight, x.shape[1], also == setOutputPadding)
	return x, weight.planes(op, spatial), g
}

// checkChannels panics unless a weight makes g's groups, and takes the given channels of t.
func (g *geometry) checkChannels(op string, t, weight *Tensor, channels int, transposed bool) {
	if weight.shape[0]%g.groups != 0 {
		panic(mistake(op, t, weight).because("%d channels do not make %d groups", weight.shape[0], g.groups))
	}
	checkShape(op, []int{weight.shape[1], g.groups})
	in := weight.shape[1] * g.groups
	if transposed {
		in = weight.shape[0]
	}
	if channels != in {
		panic(mistake(op, t, weight).because("the input has %d channels, but the weight takes %d", channels, in))
	}
}

func (t *Tensor) conv(op string, spatial int, weight, bias Value, options []WindowOption) *Tensor {
	x, w, g := t.filters(op, spatial, required(op, weight), options, setSamePadding)
	for i := range 2 {
		x = g.padSame(op, x, i, 2+i)
	}
	n := g.count(op, x)
	return biased(op, g, backend.ConvY, [3]*Tensor{x, w, nil}, []int{x.shape[0], w.shape[0], n[0], n[1]}, bias).unplanes(t, spatial)
}

func (t *Tensor) convTranspose(op string, spatial int, weight, bias Value, options []WindowOption) *Tensor {
	given := required(op, weight)
	y, w, g := t.filters(op, spatial, given, options, setOutputPadding)
	shape := []int{y.shape[0], w.shape[1] * g.groups, 0, 0}
	for i, n := range y.shape[2:] {
		shape[2+i] = g.spread(op, t, given, i, n)
		y = y.padWith(0, 2+i, 0, g.outPad[i]/g.stride[i]) // for the windows that the output padding makes room for
	}
	return biased(op, g, backend.ConvX, [3]*Tensor{nil, w, y}, shape, bias).unplanes(t, spatial)
}

// A convolver is the geometry of a convolution, on planes or on volumes.
type convolver interface {
	convolve(op string, result backend.ConvResult, arrays [3]*Tensor, dtype DType, shape []int) *Tensor
}

// biased is convolve with a bias for each channel, if there is one, added before they are rounded.
func biased(op string, g convolver, result backend.ConvResult, arrays [3]*Tensor, shape []int, bias Value) *Tensor {
	w := arrays[backend.ConvW]
	b := w.parameter(op, "bias", bias, shape[1:2])
	if b == nil {
		return g.convolve(op, result, arrays, w.dtype, shape)
	}
	return g.convolve(op, result, arrays, w.dtype.Compute(), shape).Add(b.wide().reshape(line(len(shape)-1, 0, shape[1]))).Cast(w.dtype)
}

// convolveFrom returns the two arrays of a convolution that give the third, and the rule of its gradients by them.
func convolveFrom(op string, g convolver, result backend.ConvResult) ([]backend.ConvResult, rule) {
	given := slices.Delete([]backend.ConvResult{backend.ConvX, backend.ConvW, backend.ConvY}, int(result), int(result)+1)
	return given, func(c chain) *Tensor {
		var arrays [3]*Tensor
		arrays[result], arrays[given[1-c.i]] = c.g.Cast(c.x().dtype), c.in[1-c.i]
		return g.convolve(op, given[c.i], arrays, c.x().dtype, c.x().shape)
	}
}

// convolve returns one of the arrays X, W and Y of a convolution, of the given type and shape, from the
// other two. Each is the gradient of Σ Y·conv(X, W) by itself, so each one's gradients are the others.
// The type is as for [productIn].
func (g geometry) convolve(op string, result backend.ConvResult, arrays [3]*Tensor, dtype DType, shape []int) *Tensor {
	given, grad := convolveFrom(op, g, result)
	a, b := arrays[given[0]], arrays[given[1]]
	attr := graph.ConvAttr{Result: result, Groups: g.groups, Stride: g.stride, Pad: g.pad, Dilation: g.dilation}
	conv := lazy.Op{Name: op, Kind: graph.Conv, DType: dtype, Shape: checkShape(op, shape), Attr: attr.Pack()}
	if a.Numel() > 0 && b.Numel() > 0 && graph.Size(shape) > 0 {
		if out := native(conv, grad, a, b); out != nil {
			return out
		}
	}
	if dtype != a.dtype { // Arrays in F32 give the same sums.
		arrays[given[0]], arrays[given[1]] = a.wide(), b.wide()
		return g.convolve(op, result, arrays, dtype, shape)
	}
	switch result {
	case backend.ConvY:
		return g.convolveByProduct(op, a, b)
	case backend.ConvW:
		w := a.dev.constant(a.dtype, 0, shape...)
		return Pullback(g.convolveByProduct(op, a, w), b, w)[0]
	default: // The shares of the windows that overlap are added before they are rounded.
		x := a.dev.constant(a.dtype.Compute(), 0, shape...)
		return Pullback(g.convolveByProduct(op, x, a.wide()), b.wide(), x)[0].Cast(a.dtype)
	}
}

// convolveByProduct is a convolution as a product of the weights with a matrix of all windows.
func (g geometry) convolveByProduct(op string, x, w *Tensor) *Tensor {
	batch, out, in, n := x.shape[0], w.shape[0], w.shape[1], g.count(op, x)
	depth := g.size[0] * g.size[1] * in
	patches := g.windows(op, x, n).reshape([]int{batch, g.groups, in, n[0], g.size[0], n[1], g.size[1]}).
		Permute(1, 0, 3, 5, 4, 6, 2).reshape([]int{g.groups, batch * n[0] * n[1], depth})
	filters := w.Permute(0, 2, 3, 1).reshape([]int{g.groups, out / g.groups, depth}).Transpose(1, 2)
	checkShape(op, []int{batch, out, n[0], n[1]})
	return product(patches, filters).Transpose(0, 1).reshape([]int{batch, n[0], n[1], out}).Permute(0, 3, 1, 2)
}
