package fft

import (
	"github.com/weft-ml/weft/internal/lazy"
	"github.com/weft-ml/weft/ops"
)

// kernels is the part of a device's frontend that has its own transform. Package ops describes it.
type kernels interface {
	Fourier(x *ops.Tensor, n, out, outParts int, inverse bool, plain func(*ops.Tensor, int, int, int, bool) *ops.Tensor) *ops.Tensor
}

// native returns the scaled transform of length n by the device's kernel, or nil if it has none for that. The last axis
// of x has the one or two parts of its numbers. The result has the first out frequencies, in outParts parts.
func (s *settings) native(x *ops.Tensor, n, out, outParts int, inverse bool) *ops.Tensor {
	z := x.Cast(x.DType().Compute()).Transpose(s.axis, -2)
	z = z.Narrow(-2, 0, min(n, z.Size(-2)))
	batch := z.Shape()[:z.Dim()-2]
	if z = lazy.Of(x.Device()).Frontend().(kernels).Fourier(z.Unsqueeze(0).Flatten(0, -3), n, out, outParts, inverse, byMatMuls); z == nil {
		return nil
	}
	return s.scaled(z, n, inverse).Reshape(append(batch, out, outParts)...).Transpose(s.axis, -2).Cast(s.input.DType())
}

// byMatMuls is what the kernel gives for x [batch, numbers, parts].
func byMatMuls(x *ops.Tensor, n, out, outParts int, inverse bool) *ops.Tensor {
	z := fitted(x.Permute(2, 1, 0), n)
	if inverse {
		z = unscaledInverse(z.Pad(0, 0, 0, 0, 0, 0, 2-z.Size(0)))
	} else {
		z = dft(z)
	}
	return z.Narrow(0, 0, outParts).Narrow(1, 0, out).Permute(2, 1, 0)
}
