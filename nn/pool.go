package nn

import (
	"slices"

	"github.com/weft-ml/weft/ops"
)

// A Pool is a [Layer] that reduces each window of its input to one number.
type Pool struct {
	name  string
	apply Func
}

// Forward pools x [batch, channels, spatial...], whose batch axis may be missing.
func (p Pool) Forward(x *ops.Tensor) *ops.Tensor { return p.apply(x) }

// String returns the kind of pooling, such as "MaxPool2d".
func (p Pool) String() string { return p.name }

func pool[W any](name, accepted string, spatial, size int, options []Option, window func([]int) W,
	apply func(*ops.Tensor, W, ...ops.WindowOption) *ops.Tensor,
) Pool {
	defaults, accepted := windowed(spatial, size, "CeilMode "+accepted)
	s := configure("New"+name, accepted, defaults, options)
	s.Require(size > 0, "the size %d must be positive", size)
	return Pool{name, func(x *ops.Tensor) *ops.Tensor { return apply(x, window(s.kernel), s.window...) }}
}

func line(sizes []int) int      { return sizes[0] }
func plane(sizes []int) [2]int  { return [2]int(sizes) }
func volume(sizes []int) [3]int { return [3]int(sizes) }

// NewMaxPool1d is [NewMaxPool2d] for [batch, channels, length].
func NewMaxPool1d(size int, options ...Option) Pool {
	return pool("MaxPool1d", "Dilation", 1, size, options, line, (*ops.Tensor).MaxPool1d)
}

// NewMaxPool2d returns the layer that keeps the greatest element of each window. It takes [Stride],
// which is otherwise the size, [Padding], [Dilation], [CeilMode] and [KernelWidth].
func NewMaxPool2d(size int, options ...Option) Pool {
	return pool("MaxPool2d", "Dilation", 2, size, options, plane, (*ops.Tensor).MaxPool2d)
}

// NewMaxPool3d is [NewMaxPool2d] for [batch, channels, depth, height, width]. It also takes [KernelDepth].
func NewMaxPool3d(size int, options ...Option) Pool {
	return pool("MaxPool3d", "Dilation", 3, size, options, volume, (*ops.Tensor).MaxPool3d)
}

// NewAvgPool1d is [NewAvgPool2d] for [batch, channels, length].
func NewAvgPool1d(size int, options ...Option) Pool {
	return pool("AvgPool1d", "ExcludePadding", 1, size, options, line, (*ops.Tensor).AvgPool1d)
}

// NewAvgPool2d is [NewMaxPool2d] for the mean, with [ExcludePadding] in place of Dilation.
func NewAvgPool2d(size int, options ...Option) Pool {
	return pool("AvgPool2d", "ExcludePadding", 2, size, options, plane, (*ops.Tensor).AvgPool2d)
}

// NewAvgPool3d is [NewMaxPool3d] for the mean, with [ExcludePadding] in place of Dilation.
func NewAvgPool3d(size int, options ...Option) Pool {
	return pool("AvgPool3d", "ExcludePadding", 3, size, options, volume, (*ops.Tensor).AvgPool3d)
}

func adaptive(name string, sizes []int, options []Option, apply func(*ops.Tensor, ...int) *ops.Tensor) Pool {
	configure("New"+name, "", settings{}, options).Require(slices.Min(sizes) > 0, "the sizes %v must be positive", sizes)
	return Pool{name, func(x *ops.Tensor) *ops.Tensor { return apply(x, sizes...) }}
}

// NewAdaptiveAvgPool1d returns the layer that averages any length down to the given one.
func NewAdaptiveAvgPool1d(length int, options ...Option) Pool {
	return adaptive("AdaptiveAvgPool1d", []int{length}, options, (*ops.Tensor).AdaptiveAvgPool)
}

// NewAdaptiveAvgPool2d returns the layer that averages any image down to the given size.
func NewAdaptiveAvgPool2d(height, width int, options ...Option) Pool {
	return adaptive("AdaptiveAvgPool2d", []int{height, width}, options, (*ops.Tensor).AdaptiveAvgPool)
}

// NewAdaptiveAvgPool3d returns the layer that averages any volume down to the given size.
func NewAdaptiveAvgPool3d(depth, height, width int, options ...Option) Pool {
	return adaptive("AdaptiveAvgPool3d", []int{depth, height, width}, options, (*ops.Tensor).AdaptiveAvgPool)
}

// NewAdaptiveMaxPool1d is [NewAdaptiveAvgPool1d] for the greatest element.
func NewAdaptiveMaxPool1d(length int, options ...Option) Pool {
	return adaptive("AdaptiveMaxPool1d", []int{length}, options, (*ops.Tensor).AdaptiveMaxPool)
}

// NewAdaptiveMaxPool2d is [NewAdaptiveAvgPool2d] for the greatest element.
func NewAdaptiveMaxPool2d(height, width int, options ...Option) Pool {
	return adaptive("AdaptiveMaxPool2d", []int{height, width}, options, (*ops.Tensor).AdaptiveMaxPool)
}

// NewAdaptiveMaxPool3d is [NewAdaptiveAvgPool3d] for the greatest element.
func NewAdaptiveMaxPool3d(depth, height, width int, options ...Option) Pool {
	return adaptive("AdaptiveMaxPool3d", []int{depth, height, width}, options, (*ops.Tensor).AdaptiveMaxPool)
}
