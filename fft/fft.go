// Package fft has discrete Fourier transforms of tensors, as in torch.fft, and the short-time transform. They
// take any length in O(n log n), run on every device and have gradients.
//
// Complex numbers are a last axis of size 2, the real and the imaginary part, as from torch.view_as_real. That
// axis is not counted by [Axis]. F16 and BF16 are transformed in F32, and rounded once.
//
// A CPU has a kernel for lengths of up to 4,096, except in F64. All else is built of matmuls. Like the operations of [ops], the
// transforms panic with an [*ops.Error] at a mistake.
package fft

import (
	"fmt"
	"math"

	"github.com/weft-ml/weft/ops"
)

// FFT returns the transform of the complex numbers x [..., n, 2]: X[k] = Σ x[j]·exp(-2πi·jk/n). Like the other
// transforms it takes [Length], [Axis] and [WithNorm].
func FFT(x *ops.Tensor, options ...Option) *ops.Tensor {
	return complexTransform("FFT", x, false, options)
}

// IFFT undoes [FFT].
func IFFT(x *ops.Tensor, options ...Option) *ops.Tensor {
	return complexTransform("IFFT", x, true, options)
}

func complexTransform(op string, x *ops.Tensor, inverse bool, options []Option) *ops.Tensor {
	s := configure(op, x, options, setLength, setAxis, setNorm)
	n := s.length(s.complexSize(x))
	if y := s.native(x, n, n, 2, inverse); y != nil {
		return y
	}
	return s.interleaved(s.transform(fitted(s.planar(x), n), inverse))
}

// RFFT is [FFT] for real numbers x [..., n]. It returns the frequencies from 0 to n/2, as [..., n/2+1, 2]; the others are their conjugates.
func RFFT(x *ops.Tensor, options ...Option) *ops.Tensor {
	s := configure("RFFT", x, options, setLength, setAxis, setNorm)
	n := s.length(s.findAxis(x.Shape()))
	if y := s.native(x.Unsqueeze(-1), n, n/2+1, 2, false); y != nil {
		return y
	}
	return s.interleaved(s.transform(fitted(s.signals(x).Unsqueeze(0), n), false).Narrow(1, 0, n/2+1))
}

// IRFFT undoes [RFFT]. Its [Length] is that of the result. For m frequencies it is otherwise 2·(m-1), so an odd one must be given.
func IRFFT(x *ops.Tensor, options ...Option) *ops.Tensor {
	s := configure("IRFFT", x, options, setLength, setAxis, setNorm)
	n := s.length(2 * (s.complexSize(x) - 1))
	// A frequency and its conjugate add the same real part. Those that are their own conjugates have no other.
	k := ops.Arange(x.Device(), ops.I64, 0, n/2+1, 1).Unsqueeze(1)
	own := k.Eq(0).Or(k.Mul(2).Eq(n))
	kept := x.Cast(x.DType().Compute()).Transpose(s.axis, -2).Narrow(-2, 0, min(x.Size(s.axis), n/2+1))
	alone, isImaginary := own.Narrow(0, 0, kept.Size(-2)), ops.Arange(x.Device(), ops.I64, 0, 2, 1).Eq(1)
	kept = ops.Where(alone, ops.Where(isImaginary, 0, kept), kept.Mul(2))
	if y := s.native(kept.Transpose(s.axis, -2), n, n, 1, true); y != nil {
		return y.Squeeze(-1)
	}
	z := fitted(s.planar(x), n/2+1)
	z = ops.Stack(0, ops.Where(own, z.Select(0, 0), z.Select(0, 0).Mul(2)), ops.Where(own, 0, z.Select(0, 1).Mul(2)))
	return s.restored(s.transform(fitted(z, n), true).Select(0, 0))
}

// transform returns the scaled transform of z [1 or 2, n, batch], which is real or complex.
func (s *settings) transform(z *ops.Tensor, inverse bool) *ops.Tensor {
	if inverse {
		return s.scaled(unscaledInverse(z), z.Size(1), true)
	}
	return s.scaled(dft(z), z.Size(1), false)
}

// scaled applies the norm to a transform of length n.
func (s *settings) scaled(z *ops.Tensor, n int, inverse bool) *ops.Tensor {
	switch {
	case s.norm == Ortho:
		return z.Div(math.Sqrt(float64(n)))
	case inverse == (s.norm == Backward):
		return z.Div(float64(n))
	}
	return z
}

// fitted cuts z [parts, length, batch] to n, or pads it with zeros.
func fitted(z *ops.Tensor, n int) *ops.Tensor { return z.Pad(0, 0, 0, 0, n-z.Size(1)) }

// findAxis counts the axis to transform from the start of a shape, and returns its size.
func (s *settings) findAxis(shape []int) int {
	if s.axis < -len(shape) || s.axis >= len(shape) {
		panic(s.mistake("axis %d is out of range for %d axes", s.axis, len(shape)))
	}
	s.axis = (s.axis + len(shape)) % len(shape)
	return shape[s.axis]
}

// complexSize is findAxis for complex numbers.
func (s *settings) complexSize(x *ops.Tensor) int {
	if x.Dim() == 0 || x.Size(-1) != 2 {
		panic(s.mistake("complex numbers must have a last axis of 2"))
	}
	return s.findAxis(x.Shape()[:x.Dim()-1])
}

// signals returns x as [n, batch] in the compute type, with the axis to transform first.
func (s *settings) signals(x *ops.Tensor) *ops.Tensor {
	x = x.Cast(x.DType().Compute()).Transpose(0, s.axis)
	s.batch = x.Shape()[1:]
	return x.Unsqueeze(-1).Flatten(1, -1)
}

// restored undoes signals, for any length.
func (s *settings) restored(x *ops.Tensor) *ops.Tensor {
	return x.Reshape(append([]int{x.Size(0)}, s.batch...)...).Transpose(0, s.axis).Cast(s.input.DType())
}

// planar is signals for complex numbers, which it returns as [2, n, batch].
func (s *settings) planar(x *ops.Tensor) *ops.Tensor {
	return ops.Stack(0, s.signals(x.Select(-1, 0)), s.signals(x.Select(-1, 1)))
}

// interleaved undoes planar.
func (s *settings) interleaved(z *ops.Tensor) *ops.Tensor {
	return ops.Stack(-1, s.restored(z.Select(0, 0)), s.restored(z.Select(0, 1)))
}

func (s *settings) mistake(format string, args ...any) *ops.Error {
	return &ops.Error{Op: s.op, Shapes: [][]int{s.input.Shape()}, DTypes: []ops.DType{s.input.DType()}, Reason: fmt.Sprintf(format, args...)}
}
