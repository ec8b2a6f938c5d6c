package nn

import (
	"slices"

	"github.com/weft-ml/weft/nn/internal/option"
	"github.com/weft-ml/weft/ops"
)

// An Option configures a layer, a loss or a call. Each function's comment names those that it takes,
// and any other panics. Every constructor of a layer with weights also takes [WithDType] and
// [WithoutPrevious].
type Option func(*settings)

type settings struct {
	option.Guard

	dtype      ops.DType
	device     *ops.Device
	varOptions []ops.VarOption
	std, gain  float64
	fanOut     bool

	noBias, noAffine  bool
	epsilon, momentum float64
	paddingIndex      []int // none or one

	window  []ops.WindowOption
	kernel  []int
	groups  int
	layers  int
	dropout float64

	bidirectional, normFirst, finalNorm bool
	activation                          Layer
	rotary                              *Rotary

	lengths     []int
	cacheWindow int
	attending
	losing
}

func configure(op, accepted string, s settings, options []Option) *settings {
	s.Guard = option.Guard{Op: op, Accepted: accepted}
	return option.Apply(s, options)
}

// configureLayer is configure for a layer with weights, whose sizes must all be positive.
func configureLayer(op, accepted string, defaults settings, options []Option, sizes ...int) *settings {
	defaults.dtype = ops.F32
	s := configure(op, accepted+" WithDType WithoutPrevious", defaults, options)
	s.Require(slices.Min(sizes) > 0, "the sizes %v must be positive", sizes)
	return s
}

func named(name string, set func(*settings)) Option { return option.Named(name, set) }

// amount returns the option that sets a field to x, which must be in [0, most].
func amount(name string, x, most float64, field func(*settings) *float64) Option {
	return named(name, func(s *settings) {
		s.Require(x >= 0 && x <= most, "%s is %v, which is not in [0, %v]", name, x, most)
		*field(s) = x
	})
}

// WithDType sets the type of weights, which is otherwise F32. To train in a half type, see [Mixed].
func WithDType(dtype ops.DType) Option {
	return named("WithDType", func(s *settings) {
		s.Require(dtype.IsFloat(), "%v is not a type of floats", dtype)
		s.dtype = dtype
	})
}

// WithoutPrevious has weights keep no previous value, which saves their size in memory. Whatever is
// to be read after a step, such as logits, must then be passed to Minimize.
func WithoutPrevious() Option {
	return named("WithoutPrevious", func(s *settings) { s.varOptions = []ops.VarOption{ops.WithoutPrevious()} })
}

// On names the device of a [Clone].
func On(dev *ops.Device) Option { return named("On", func(s *settings) { s.device = dev }) }

// WithoutBias leaves out a layer's biases.
func WithoutBias() Option { return named("WithoutBias", func(s *settings) { s.noBias = true }) }

// Epsilon sets the small number that keeps a denominator or a logarithm from zero.
func Epsilon(epsilon float64) Option {
	return amount("Epsilon", epsilon, unbounded, func(s *settings) *float64 { return &s.epsilon })
}

// Layers sets how many layers are stacked.
func Layers(n int) Option {
	return named("Layers", func(s *settings) {
		s.Require(n > 0, "Layers needs n > 0, not %d", n)
		s.layers = n
	})
}

// WithDropout sets the probability of the dropout within a layer.
func WithDropout(p float64) Option {
	return amount("WithDropout", p, 1, func(s *settings) *float64 { return &s.dropout })
}
