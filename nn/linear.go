package nn

import (
	"cmp"

	"github.com/weft-ml/weft/ops"
)

// A Linear layer computes x·Weightᵀ + Bias.
type Linear struct {
	Weight *ops.Var // [out, in]
	Bias   *ops.Var // [out], or nil
	Mode   Mode

	hook *hook
}

// NewLinear returns a Linear layer on rng's device. It takes [WithoutBias] and [InitStd].
func NewLinear(rng *ops.RNG, in, out int, options ...Option) *Linear {
	return configureLayer("NewLinear", "WithoutBias InitStd", settings{}, options, in, out).linear(rng, in, out)
}

func (s *settings) linear(rng *ops.RNG, in, out int) *Linear {
	weight, bias := s.weightAndBias(rng, out, out, in)
	return &Linear{Weight: weight, Bias: bias}
}

// Forward maps x [..., in] to [..., out].
func (l *Linear) Forward(x *ops.Tensor) *ops.Tensor {
	x = l.Mode.Cast(x)
	return l.hook.apply(x.Linear(l.Mode.Cast(l.Weight), companion(l.Bias, x)))
}

// An Embedding is a table with a vector for each index.
type Embedding struct {
	Weight *ops.Var // [count, width]
	Mode   Mode

	options []ops.IndexOption
	hook    *hook
}

// PaddingIndex names the row of an [Embedding] that starts as zeros and gets no gradient.
func PaddingIndex(index int) Option {
	return named("PaddingIndex", func(s *settings) { s.paddingIndex = []int{index} })
}

// NewEmbedding returns a table of standard normal numbers. It takes [InitStd] and [PaddingIndex].
func NewEmbedding(rng *ops.RNG, count, width int, options ...Option) *Embedding {
	s := configureLayer("NewEmbedding", "InitStd PaddingIndex", settings{}, options, count, width)
	e := &Embedding{Weight: s.table(rng, count, width)}
	for _, row := range s.paddingIndex {
		e.options = []ops.IndexOption{ops.IgnoreIndex(row)}
	}
	return e
}

// table returns the weight of an embedding.
func (s *settings) table(rng *ops.RNG, count, width int) *ops.Var {
	table := normal(rng, s.dtype, cmp.Or(s.std, 1), count, width)
	for _, row := range s.paddingIndex {
		s.Require(row >= -count && row < count, "the padding index %d is not among %d rows", row, count)
		table = table.MaskedFill(ops.Arange(rng.Device(), ops.I64, 0, count, 1).Eq((row+count)%count).Unsqueeze(1), 0)
	}
	return s.parameter("weight", table)
}

// Forward maps indices [...] to their vectors [..., width].
func (e *Embedding) Forward(indices *ops.Tensor) *ops.Tensor {
	return e.hook.apply(e.Mode.Cast(asIndices(indices).Embedding(e.Weight, e.options...)))
}

// Logits returns the dot product of x [..., width] with each vector, as [..., count]: the last layer of a
// language model whose weights are tied.
func (e *Embedding) Logits(x *ops.Tensor) *ops.Tensor {
	return e.Mode.Cast(x).Linear(e.Mode.Cast(e.Weight), nil)
}

// asIndices lets bytes serve as indices.
func asIndices(t *ops.Tensor) *ops.Tensor {
	if t.DType() == ops.U8 {
		return t.Cast(ops.I32)
	}
	return t
}
