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
	if weight.shape[0]%g.groups != 0 {
		panic(mistake(op, t, weight).because("%d channels do not make %d groups", weight.shape[0], g.groups))
	}
	checkShape(op, []int{weight.shape[1], g.groups})
	return x, weight.planes(op, spatial), g
}

func (t *Tensor) conv(op string, spatial int, weight, bias Value, options []WindowOption) *Tensor {
	given := required(op, weight)
	x, w, g := t.filters(op, spatial, given, options, setSamePadding)
	if in := w.shape[1] * g.groups; x.shape[1] != in {
		panic(mistake(op, t, given).because("the input has %d channels, but the weight takes %d", x.shape[1], in))
	}
	if g.same {
		if g.stride != [2]int{1, 1} {
			panic(mistake(op, t, given).because("SamePadding needs a stride of 1"))
		}
		for i := range 2 {
			total := g.extent(i) - 1
			g.pad[i], x = total/2, x.padWith(0, 2+i, 0, total%2)
		}
	}
	n := g.count(op, x)
	return g.biased(op, backend.ConvY, [3]*Tensor{x, w, nil}, []int{x.shape[0], w.shape[0], n[0], n[1]}, bias).unplanes(t, spatial)
}

func (t *Tensor) convTranspose(op string, spatial int, weight, bias Value, options []WindowOption) *Tensor {
	given := required(op, weight)
	y, w, g := t.filters(op, spatial, given, options, setOutputPadding)
	if y.shape[1] != w.shape[0] {
		panic(mistake(op, t, given).because("the input has %d channels, but the weight takes %d", y.shape[1], w.shape[0]))
	}
	shape := []int{y.shape[0], w.shape[1] * g.groups, 0, 0}
	for i, n := range y.shape[2:] {
		if g.outPad[i] >= max(g.stride[i], g.dilation[i]) {
			panic(mistake(op, t, given).because("OutputPadding must be less than the stride or the dilation"))
		}
		checkShape(op, []int{n, g.stride[i]})
		if shape[2+i] = (n-1)*g.stride[i] + g.extent(i) + g.outPad[i] - 2*g.pad[i]; n == 0 || shape[2+i] < 1 {
			panic(mistake(op, t, given).because("the output would be empty"))
		}
		y = y.padWith(0, 2+i, 0, g.outPad[i]/g.stride[i]) // for the windows that the output padding makes room for
	}
	return g.biased(op, backend.ConvX, [3]*Tensor{nil, w, y}, shape, bias).unplanes(t, spatial)
}

// biased is convolve for planes, with a bias for each channel, if there is one, added before they are rounded.
func (g geometry) biased(op string, result backend.ConvResult, arrays [3]*Tensor, shape []int, bias Value) *Tensor {
	w := arrays[backend.ConvW]
	b := w.parameter(op, "bias", bias, shape[1:2])
	if b == nil {
		return g.convolve(op, result, arrays, w.dtype, shape)
	}
	return g.convolve(op, result, arrays, w.dtype.Compute(), shape).Add(b.wide().reshape([]int{shape[1], 1, 1})).Cast(w.dtype)
}

// convolve returns one of the arrays X, W and Y of a convolution, of the given type and shape, from the
// other two. Each is the gradient of Σ Y·conv(X, W) by itself, so each one's gradients are the others.
// The type is as for [productIn].
func (g geometry) convolve(op string, result backend.ConvResult, arrays [3]*Tensor, dtype DType, shape []int) *Tensor {
	given := slices.Delete([]backend.ConvResult{backend.ConvX, backend.ConvW, backend.ConvY}, int(result), int(result)+1)
	a, b := arrays[given[0]], arrays[given[1]]
	attr := graph.ConvAttr{Result: result, Groups: g.groups, Stride: g.stride, Pad: g.pad, Dilation: g.dilation}
	conv := lazy.Op{Name: op, Kind: graph.Conv, DType: dtype, Shape: checkShape(op, shape), Attr: attr.Pack()}
	grad := func(c chain) *Tensor {
		var arrays [3]*Tensor
		arrays[result], arrays[given[1-c.i]] = c.g.Cast(c.x().dtype), c.in[1-c.i]
		return g.convolve(op, given[c.i], arrays, c.x().dtype, c.x().shape)
	}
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
