package nn

import "github.com/weft-ml/weft/ops"

// An EmbeddingBag is an [Embedding] that gives one vector for each bag of indices.
type EmbeddingBag struct {
	Weight *ops.Var // [count, width]
	Mode   Mode

	mode    ops.BagMode
	padding []ops.BagOption
}

// NewEmbeddingBag returns a table of standard normal numbers, for the sums, means or maxima of bags. It takes [InitStd] and
// [PaddingIndex], whose row is left out of every bag.
func NewEmbeddingBag(rng *ops.RNG, count, width int, mode ops.BagMode, options ...Option) *EmbeddingBag {
	s := configureLayer("NewEmbeddingBag", "InitStd PaddingIndex", settings{}, options, count, width)
	e := &EmbeddingBag{Weight: s.table(rng, count, width), mode: mode}
	for _, row := range s.paddingIndex {
		e.padding = []ops.BagOption{ops.BagPadding(row)}
	}
	return e
}

// Forward maps indices [bags, size] to [bags, width].
func (e *EmbeddingBag) Forward(indices *ops.Tensor) *ops.Tensor { return e.Bags(indices) }

// Bags is Forward with [ops.BagOffsets], for bags of different sizes, or with [ops.BagWeights].
func (e *EmbeddingBag) Bags(indices *ops.Tensor, options ...ops.BagOption) *ops.Tensor {
	options = append(options[:len(options):len(options)], e.padding...)
	return e.Mode.Cast(asIndices(indices).EmbeddingBag(e.Weight, e.mode, options...))
}
