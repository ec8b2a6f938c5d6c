package fft

import (
	"math"

	"github.com/weft-ml/weft/ops"
)

// HopLength sets the distance between the frames of an [STFT], which is otherwise a quarter of their size.
func HopLength(n int) Option { return Option{setHop, func(s *settings) { s.hops = []int{n} }} }

// Window gives the vector that multiplies each frame of an [STFT], such as a [HannWindow]. One that is shorter than
// a frame is centred in it. It has the type of the signal, or for F16 and BF16 may be F32.
func Window(w *ops.Tensor) Option { return Option{setWindow, func(s *settings) { s.window = w }} }

// WithoutCentering has frame t of an [STFT] start at t·hop. It is otherwise centred there, in a signal that is padded with its mirror image.
func WithoutCentering() Option {
	return Option{setUncentered, func(s *settings) { s.uncentered = true }}
}

// ZeroPadding has an [STFT] pad with zeros, as PyTorch's pad_mode="constant" does.
func ZeroPadding() Option { return Option{setZeroPadding, func(s *settings) { s.zeroPadding = true }} }

// TwoSided has an [STFT] return all the frequencies, and not only those up to half the sampling rate.
func TwoSided() Option { return Option{setTwoSided, func(s *settings) { s.twoSided = true }} }

// STFT returns the transforms of the frames of n samples of real signals x [..., samples], as [..., n/2+1, frames, 2]. It takes
// [HopLength], [Window], [WithoutCentering], [ZeroPadding], [TwoSided] and [WithNorm]. With [Ortho] it divides by √n.
func STFT(x *ops.Tensor, n int, options ...Option) *ops.Tensor {
	s := configure("STFT", x, options, setHop, setWindow, setUncentered, setZeroPadding, setTwoSided, setNorm)
	n = s.length(n)
	frames := s.padded(x.Cast(x.DType().Compute()), n).Unfold(-1, n, s.size("the hop length", s.hops, n/4))
	if w := s.window; w != nil {
		if w.Dim() != 1 || w.Size(0) < 1 || w.Size(0) > n || w.DType() != x.DType() && w.DType() != frames.DType() {
			panic(s.mistake("the window is %v%v, but must be a vector of the signal's type with 1 to %d elements", w.DType(), w.Shape(), n))
		}
		spare := n - w.Size(0)
		frames = frames.Mul(w.Cast(frames.DType()).Pad(0, spare/2, spare-spare/2))
	}
	frames, s.axis = frames.Transpose(-1, -2), frames.Dim()-2
	frequencies := n/2 + 1
	if s.twoSided {
		frequencies = n
	}
	if y := s.native(frames.Unsqueeze(-1), n, frequencies, 2, false); y != nil {
		return y
	}
	return s.interleaved(s.transform(s.signals(frames).Unsqueeze(0), false).Narrow(1, 0, frequencies))
}

// padded returns the signals x with the room that frames of n samples need around them.
func (s *settings) padded(x *ops.Tensor, n int) *ops.Tensor {
	least, margin := n/2+1, n/2
	switch {
	case s.uncentered:
		least, margin = n, 0
	case s.zeroPadding:
		least = n % 2
	}
	if x.Dim() == 0 || x.Size(-1) < least {
		panic(s.mistake("frames of %d need a signal of at least %d samples", n, least))
	}
	if s.zeroPadding {
		return x.Pad(0, margin, margin)
	}
	return x.PadReflect(margin, margin)
}

// HannWindow returns sin²(π·j/n) for j from 0 to n-1, which is PyTorch's default, the periodic window. One of a single element is 1.
func HannWindow(dev *ops.Device, dtype ops.DType, n int) *ops.Tensor {
	if !dtype.IsFloat() || n < 0 {
		panic(&ops.Error{Op: "HannWindow", Reason: "the type must be of floats, and the size must not be negative"})
	}
	if n <= 1 {
		return ops.Ones(dev, dtype, n)
	}
	j := ops.Arange(dev, ops.I64, 0, n, 1)
	return j.Minimum(j.RSub(n)).Cast(dtype.Compute()).Mul(math.Pi / float64(n)).Sin().Square().Cast(dtype)
}
