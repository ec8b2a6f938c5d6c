package lm

import (
	"maps"
	"slices"
	"strings"

	"github.com/weft-ml/weft/encoding/gguf"
	"github.com/weft-ml/weft/nn/lm/internal/llamacpp"
)

// A Quantization is one of llama.cpp's choices of a type for each matrix: "q8_0", "q6_k", "q5_k_m", "q4_k_m" or "q4_0".
// The empty one is none.
type Quantization string

// Quantizations returns all that there are.
func Quantizations() (all []Quantization) {
	for _, name := range slices.Sorted(maps.Keys(llamacpp.Recipes)) {
		all = append(all, Quantization(name))
	}
	return all
}

// WithQuantization quantises a model's matrices as it is loaded, or as [Model.SaveGGUF] writes them. One whose rows are no whole
// number of a type's blocks takes the next type that fits.
func WithQuantization(q Quantization) Option {
	return named("WithQuantization", func(s *modelSettings) {
		s.quantization = Quantization(strings.ToLower(string(q)))
		s.Require(q == "" || slices.Contains(Quantizations(), s.quantization), "the quantisation %q must be one of %q", q, Quantizations())
	})
}

func (q Quantization) recipe() llamacpp.Recipe { return llamacpp.Recipes[string(q)] }

// chooser returns what gives a matrix of a model its type, given the one that it would have without q.
func (q Quantization) chooser(model *spec) func(p part, otherwise gguf.Type) gguf.Type {
	isHead := func(s slot) bool { return strings.HasSuffix(s.parts[0].name, "lm_head.weight") }
	outline := llamacpp.Outline{Layers: model.Layers, Experts: model.experts(), Tied: !slices.ContainsFunc(model.slots, isHead)}
	return func(p part, otherwise gguf.Type) gguf.Type {
		if q == "" || !llamacpp.Quantizes(p.name) {
			return otherwise
		}
		return q.recipe().Type(outline, p.name, p.shape[len(p.shape)-1])
	}
}
