package ops

import (
	"github.com/weft-ml/weft/backend"
	"github.com/weft-ml/weft/internal/graph"
	"github.com/weft-ml/weft/internal/kernel/spec"
	"github.com/weft-ml/weft/internal/lazy"
)

// Fourier returns, for package fft, the Y of a [backend.Fourier] of x. It returns nil if the device declines that or its gradient,
// or the graph is to hold for other sizes. An export gets the same from plain, in other operations.
func (frontend) Fourier(x *Tensor, n, out, outParts int, inverse bool, plain func(x *Tensor, n, out, outParts int, inverse bool) *Tensor) *Tensor {
	const op = "FFT"
	if x.dtype != F32 || x.Numel() == 0 || n > backend.MaxFourier || x.dev.general() {
		return nil
	}
	transform := func(x *Tensor, out, outParts int, inverse bool) *Tensor {
		shape := checkShape(op, []int{x.shape[0], out, outParts})
		decomposed := formula(func(in []*Tensor, _ []int) *Tensor { return plain(in[0], n, out, outParts, inverse) })
		attr := spec.FourierAttr(n, out, outParts, inverse)
		if y := native(lazy.Op{Name: op, Kind: graph.Kernel, DType: F32, Shape: shape, Attr: attr, Note: decomposed}, nil, x); y != nil {
			return y.field(0, F32, shape)
		}
		return nil
	}
	y := transform(x, out, outParts, inverse)
	if y == nil || transform(y, x.shape[1], x.shape[2], !inverse) == nil {
		return nil
	}
	var adjoint func(inverse bool) rule // which is the opposite transform, back to the input's shape
	adjoint = func(inverse bool) rule {
		return func(c chain) *Tensor {
			return transform(c.g, c.x().shape[1], c.x().shape[2], !inverse).withRule(op, adjoint(!inverse), c.g)
		}
	}
	return y.withRule(op, adjoint(inverse), x)
}
