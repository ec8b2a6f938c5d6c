package nn

import (
	"slices"

	"github.com/weft-ml/weft/ops"
)

func window(name string, o ops.WindowOption) Option {
	return named(name, func(s *settings) { s.window = append(s.window, o) })
}

// Stride is [ops.Stride] for a layer. Like the other sizes, it is one for all spatial axes, or one for each.
func Stride(sizes ...int) Option { return window("Stride", ops.Stride(sizes...)) }

// Padding is [ops.Padding] for a layer.
func Padding(sizes ...int) Option { return window("Padding", ops.Padding(sizes...)) }

// SamePadding is [ops.SamePadding] for a layer.
func SamePadding() Option { return window("SamePadding", ops.SamePadding()) }

// Dilation is [ops.Dilation] for a layer.
func Dilation(sizes ...int) Option { return window("Dilation", ops.Dilation(sizes...)) }

// OutputPadding is [ops.OutputPadding] for a layer.
func OutputPadding(sizes ...int) Option { return window("OutputPadding", ops.OutputPadding(sizes...)) }

// CeilMode is [ops.CeilMode] for a layer.
func CeilMode() Option { return window("CeilMode", ops.CeilMode()) }

// ExcludePadding is [ops.ExcludePadding] for a layer.
func ExcludePadding() Option { return window("ExcludePadding", ops.ExcludePadding()) }

// Groups is [ops.Groups] for a layer.
func Groups(n int) Option {
	return named("Groups", func(s *settings) {
		s.Require(n > 0, "Groups needs n > 0, not %d", n)
		s.groups, s.window = n, append(s.window, ops.Groups(n))
	})
}

// KernelWidth gives the window of a 2-D or 3-D layer a width other than its height.
func KernelWidth(width int) Option {
	return named("KernelWidth", func(s *settings) {
		s.Require(width > 0, "KernelWidth needs a positive width, not %d", width)
		s.kernel[len(s.kernel)-1] = width
	})
}

// KernelDepth gives the window of a 3-D layer a depth other than its height.
func KernelDepth(depth int) Option {
	return named("KernelDepth", func(s *settings) {
		s.Require(depth > 0, "KernelDepth needs a positive depth, not %d", depth)
		s.kernel[0] = depth
	})
}

// windowed returns the settings of a window with the given size on each spatial axis, and the names
// of the options that then apply.
func windowed(spatial, size int, accepted string) (settings, string) {
	accepted += [...]string{1: "", 2: " KernelWidth", 3: " KernelWidth KernelDepth"}[spatial]
	return settings{kernel: slices.Repeat([]int{size}, spatial), groups: 1}, "Stride Padding " + accepted
}

// A Conv is a convolution, or the transpose of one, along one, two or three axes.
type Conv struct {
	Weight *ops.Var // [out, in/groups, window...], or if transposed [in, out/groups, window...]
	Bias   *ops.Var // [out], or nil
	Mode   Mode

	apply   convolution
	options []ops.WindowOption
	hook    *hook
}

type convolution func(x *ops.Tensor, weight, bias ops.Value, options ...ops.WindowOption) *ops.Tensor

// NewConv1d is [NewConv2d] for [batch, in, length].
func NewConv1d(rng *ops.RNG, in, out, kernel int, options ...Option) *Conv {
	return newConv("NewConv1d", 1, false, (*ops.Tensor).Conv1d, rng, in, out, kernel, options)
}

// NewConv2d returns a convolution of [batch, in, height, width]. It takes [Stride], [Padding],
// [SamePadding], [Dilation], [Groups], [KernelWidth], [WithoutBias] and [InitStd].
func NewConv2d(rng *ops.RNG, in, out, kernel int, options ...Option) *Conv {
	return newConv("NewConv2d", 2, false, (*ops.Tensor).Conv2d, rng, in, out, kernel, options)
}

// NewConv3d is [NewConv2d] for [batch, in, depth, height, width]. It also takes [KernelDepth].
func NewConv3d(rng *ops.RNG, in, out, kernel int, options ...Option) *Conv {
	return newConv("NewConv3d", 3, false, (*ops.Tensor).Conv3d, rng, in, out, kernel, options)
}

// NewConvTranspose1d is [NewConvTranspose2d] for [batch, in, length].
func NewConvTranspose1d(rng *ops.RNG, in, out, kernel int, options ...Option) *Conv {
	return newConv("NewConvTranspose1d", 1, true, (*ops.Tensor).ConvTranspose1d, rng, in, out, kernel, options)
}

// NewConvTranspose2d returns the transpose of a convolution. Its options are those of [NewConv2d], with
// [OutputPadding] in place of SamePadding.
func NewConvTranspose2d(rng *ops.RNG, in, out, kernel int, options ...Option) *Conv {
	return newConv("NewConvTranspose2d", 2, true, (*ops.Tensor).ConvTranspose2d, rng, in, out, kernel, options)
}

// NewConvTranspose3d is [NewConvTranspose2d] for [batch, in, depth, height, width]. It also takes [KernelDepth].
func NewConvTranspose3d(rng *ops.RNG, in, out, kernel int, options ...Option) *Conv {
	return newConv("NewConvTranspose3d", 3, true, (*ops.Tensor).ConvTranspose3d, rng, in, out, kernel, options)
}

func newConv(op string, spatial int, transposed bool, apply convolution, rng *ops.RNG, in, out, kernel int, options []Option) *Conv {
	rows, columns, padding := out, in, "SamePadding"
	if transposed {
		rows, columns, padding = in, out, "OutputPadding"
	}
	defaults, accepted := windowed(spatial, kernel, padding+" Dilation Groups WithoutBias InitStd")
	s := configureLayer(op, accepted, defaults, options, in, out, kernel)
	s.Require(in%s.groups == 0 && out%s.groups == 0, "%d and %d channels do not make %d equal groups", in, out, s.groups)
	weight, bias := s.weightAndBias(rng, out, append([]int{rows, columns / s.groups}, s.kernel...)...)
	return &Conv{Weight: weight, Bias: bias, apply: apply, options: s.window}
}

// Forward convolves x, whose batch axis may be missing.
func (c *Conv) Forward(x *ops.Tensor) *ops.Tensor {
	x = c.Mode.Cast(x)
	return c.hook.apply(c.apply(x, c.Mode.Cast(c.Weight), companion(c.Bias, x), c.options...))
}
