package lm

import (
	"slices"

	"github.com/weft-ml/weft/nn/internal/option"
	"github.com/weft-ml/weft/ops"
)

// An Option configures the loading, adapting or saving of a model. One that does not apply panics.
type Option func(*modelSettings)

type modelSettings struct {
	option.Guard
	dtype   ops.DType
	rng     *ops.RNG
	targets []string
}

func configure(op, accepted string, s modelSettings, options []Option) *modelSettings {
	s.Guard = option.Guard{Op: op, Accepted: accepted}
	return option.Apply(s, options)
}

func named(name string, set func(*modelSettings)) Option { return option.Named(name, set) }

// WithDType sets the type in which a loaded model holds and uses its weights, or in which
// [Transformer.Save] writes them. Without it, or given zero, a model is loaded in the file's own type on
// CUDA and in F32 elsewhere. To train in a half type, load F32 and use nn.Mixed.
func WithDType(dtype ops.DType) Option {
	return named("WithDType", func(s *modelSettings) {
		s.Require(dtype == 0 || dtype.IsFloat(), "the type must be one of floats, not %v", dtype)
		s.dtype = dtype
	})
}

// WithRNG sets the generator that a loaded model's dropout draws from, so that training can be repeated
// and resumed.
func WithRNG(rng *ops.RNG) Option { return named("WithRNG", func(s *modelSettings) { s.rng = rng }) }

// Targets has [Transformer.AddLoRA] adapt only the named projections of each block: any of "qkv", "out",
// "up" and "down".
func Targets(names ...string) Option {
	return named("Targets", func(s *modelSettings) {
		unknown := func(name string) bool { return !slices.Contains(projectionNames, name) }
		s.Require(len(names) > 0 && !slices.ContainsFunc(names, unknown), "the targets %q must be some of %q", names, projectionNames)
		s.targets = names
	})
}
