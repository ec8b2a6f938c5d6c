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
	dtype        ops.DType
	quantization Quantization
	rng          *ops.RNG
	task         task
	targets      []string
	adapter      string
	families     []Family
}

func configure(op, accepted string, s modelSettings, options []Option) *modelSettings {
	s.Guard = option.Guard{Op: op, Accepted: accepted}
	return option.Apply(s, options)
}

func named(name string, set func(*modelSettings)) Option { return option.Named(name, set) }

// WithDType sets the type in which a loaded model holds and uses its weights, or in which
// [Transformer.Save] writes them. Without it, or given zero, a model is loaded in the file's own type on
// CUDA and in F32 elsewhere, though the CPU stores matrices of 16 bits as they are until they are written. Quantised
// matrices always stay so, and given F32, their layers do not round their inputs to 8 bits.
// To train in a half type, load F32 and use nn.Mixed.
func WithDType(dtype ops.DType) Option {
	return named("WithDType", func(s *modelSettings) {
		s.Require(dtype == 0 || dtype.IsFloat(), "the type must be one of floats, not %v", dtype)
		s.dtype = dtype
	})
}

// WithRNG sets the generator that a loaded model's dropout draws from, so that training can be repeated
// and resumed.
func WithRNG(rng *ops.RNG) Option { return named("WithRNG", func(s *modelSettings) { s.rng = rng }) }

// WithLoRA has a loaded model get the adapters in a folder, as from [Transformer.LoadLoRA]. An empty name is none.
func WithLoRA(dir string) Option {
	return named("WithLoRA", func(s *modelSettings) { s.adapter = dir })
}

// WithFamily adds a family to those of [Families], or takes the place of the one with its Type.
func WithFamily(f Family) Option {
	return named("WithFamily", func(s *modelSettings) {
		s.Require(f.Type != "" && f.Build != nil, "a family needs a Type and a Build")
		s.families = append(s.families, f)
	})
}

// Targets has [Transformer.AddLoRA] adapt only the projections of each block that have these names in the model, such as
// "qkv", "out", "up" and "down".
func Targets(names ...string) Option {
	return named("Targets", func(s *modelSettings) {
		s.Require(len(names) > 0, "there must be a target")
		s.targets = slices.Clone(names)
	})
}
