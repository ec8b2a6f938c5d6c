package nn

import (
	"cmp"
	"math"

	"github.com/weft-ml/weft/ops"
)

// attending is the options of one call of an attention layer.
type attending struct {
	self, memory masks
	caches       []*KVCache
}

type masks struct {
	causal        bool
	mask, padding *ops.Tensor
}

// Causal hides from each token those that come after it.
func Causal() Option { return named("Causal", func(s *settings) { s.self.causal = true }) }

// AttnMask takes a tensor [queries, keys] or [batch·heads, queries, keys], or one of four axes that
// broadcasts to [batch, heads, queries, keys]. As in PyTorch's layers, and unlike [ops.Mask], a Bool
// one is true where a key is hidden. Floats are added to the scores.
func AttnMask(mask *ops.Tensor) Option {
	return named("AttnMask", func(s *settings) { s.self.mask = mask })
}

// KeyPaddingMask is [AttnMask] for a tensor [batch, keys].
func KeyPaddingMask(mask *ops.Tensor) Option {
	return named("KeyPaddingMask", func(s *settings) { s.self.padding = mask })
}

// MemoryMask is [AttnMask] for a decoder's attention to its memory.
func MemoryMask(mask *ops.Tensor) Option {
	return named("MemoryMask", func(s *settings) { s.memory.mask = mask })
}

// MemoryPaddingMask is [KeyPaddingMask] for a decoder's attention to its memory.
func MemoryPaddingMask(mask *ops.Tensor) Option {
	return named("MemoryPaddingMask", func(s *settings) { s.memory.padding = mask })
}

// WithCache takes a cache for each layer. The input is then only the new tokens, and masks have a key
// for each place in the cache.
func WithCache(caches ...*KVCache) Option {
	return named("WithCache", func(s *settings) { s.caches = caches })
}

// WithRotary has self-attention turn its queries and keys by their positions.
func WithRotary(r Rotary) Option { return named("WithRotary", func(s *settings) { s.rotary = &r }) }

const attendingOptions = "Causal AttnMask KeyPaddingMask WithCache"

// cache returns the cache of layer i of n, or nil.
func (s *settings) cache(i, n int) *KVCache {
	if len(s.caches) == 0 {
		return nil
	}
	s.Require(len(s.caches) == n, "there are %d caches for %d layers", len(s.caches), n)
	return s.caches[i]
}

// merged returns the masks as one for [ops.Mask], or nil, given the queries [batch, heads, tokens, dim].
func (m masks) merged(q *ops.Tensor) *ops.Tensor {
	additive := func(t *ops.Tensor) *ops.Tensor {
		if t.DType() == ops.Bool {
			t = ops.Where(t, math.Inf(-1), 0)
		}
		return t.Cast(q.DType().Compute())
	}
	a, b := m.mask, m.padding
	if a != nil && a.Dim() == 3 {
		wantSize("AttnMask", a, 0, q.Size(0)*q.Size(1))
		a = a.Unflatten(0, q.Size(0), q.Size(1))
	}
	if b != nil {
		wantDim("KeyPaddingMask", b, 2, 2, "[batch, keys]")
		b = b.Unsqueeze(1).Unsqueeze(1)
	}
	for _, t := range [...]*ops.Tensor{a, b} {
		want("MultiheadAttention", t == nil || t.DType() == ops.Bool || t.DType().IsFloat(), "a mask must be of bools or floats", t)
	}
	switch only := cmp.Or(a, b); {
	case only == nil:
		return nil
	case a != nil && b != nil && a.DType() == ops.Bool && b.DType() == ops.Bool:
		return a.Or(b).Not()
	case a != nil && b != nil:
		return additive(a).Add(additive(b))
	case only.DType() == ops.Bool:
		return only.Not()
	case only.DType() == q.DType():
		return only
	default:
		return additive(only)
	}
}

// A MultiheadAttention layer projects queries, keys and values, lets each head attend, and projects
// the result. The batch is the first axis.
type MultiheadAttention struct {
	InProjWeight *ops.Var // [3·width, width]: those of the queries, the keys and the values
	InProjBias   *ops.Var // [3·width], or nil
	OutProj      *Linear
	Dropout      *Dropout // of the attention weights
	Heads        int
	Rotary       *Rotary // or nil
	Mode         Mode
}

// NewMultiheadAttention returns an attention layer. It takes [WithDropout] (0), [WithoutBias] and [WithRotary].
func NewMultiheadAttention(rng *ops.RNG, width, heads int, options ...Option) *MultiheadAttention {
	s := configureLayer("NewMultiheadAttention", "WithDropout WithoutBias WithRotary", settings{}, options, width, heads)
	return s.attention(rng, width, heads)
}

func (s *settings) attention(rng *ops.RNG, width, heads int) *MultiheadAttention {
	s.Require(width%heads == 0, "a width of %d does not make %d equal heads", width, heads)
	scale := 1 / math.Sqrt(float64(width))
	a := &MultiheadAttention{
		InProjWeight: s.parameter("in_proj_weight", uniform(rng, s.dtype, math.Sqrt(1.5)*scale, 3*width, width)), // Xavier's
		OutProj:      &Linear{Weight: s.parameter("weight", uniform(rng, s.dtype, scale, width, width))},
		Dropout:      NewDropout(rng, s.dropout), Heads: heads, Rotary: s.rotary,
	}
	if !s.noBias {
		a.InProjBias = s.parameter("in_proj_bias", ops.Zeros(rng.Device(), s.dtype, 3*width))
		a.OutProj.Bias = s.parameter("bias", ops.Zeros(rng.Device(), s.dtype, width))
	}
	return a
}

// NewCache returns an empty cache that fits the layer, in its precision.
func (a *MultiheadAttention) NewCache(batch, capacity int) *KVCache {
	w := a.InProjWeight
	return NewKVCache(w.Device(), cmp.Or(a.Mode.Precision, w.DType()), batch, a.Heads, capacity, w.Shape()[1]/a.Heads)
}

// Forward returns the self-attention of x [batch, tokens, width], in which every token sees every other.
func (a *MultiheadAttention) Forward(x *ops.Tensor) *ops.Tensor { return a.Attend(x, x, x) }

// Attend returns, in the shape of query [batch, queries, width], its attention to key and value
// [batch, keys, width]. It takes [Causal], [AttnMask], [KeyPaddingMask] and [WithCache].
func (a *MultiheadAttention) Attend(query, key, value *ops.Tensor, options ...Option) *ops.Tensor {
	s := configure("Attend", attendingOptions, settings{}, options)
	return a.attend(query, key, value, s.self, s.cache(0, 1))
}

func (a *MultiheadAttention) attend(query, key, value *ops.Tensor, m masks, cache *KVCache) *ops.Tensor {
	qkv := a.project(query, key, value)
	q, k, v := qkv[0], qkv[1], qkv[2]
	if a.Rotary != nil {
		start := 0
		if cache != nil {
			start = cache.Len()
		}
		positions := func(t *ops.Tensor) *ops.Tensor { return ops.Arange(t.Device(), ops.I32, 0, t.Size(2), 1).Add(start) }
		q, k = a.Rotary.Rotate(q, positions(q).Add(k.Size(2)-q.Size(2))), a.Rotary.Rotate(k, positions(k))
	}
	options := []ops.AttentionOption{ops.Mask(m.merged(q)), ops.AttentionDropout(a.Dropout.RNG, a.Dropout.chance())}
	if m.causal {
		options = append(options, ops.Causal())
	}
	var y *ops.Tensor
	if cache != nil {
		y = cache.Attend(q, k, v, options...)
	} else {
		y = q.Attention(k, v, options...)
	}
	return a.OutProj.Forward(a.Dropout.mark(y).Transpose(1, 2).Flatten(2, 3))
}

// project returns each input's projection as [batch, heads, tokens, dim]. Neighbours that are the
// same tensor share one matmul.
func (a *MultiheadAttention) project(inputs ...*ops.Tensor) (projected []*ops.Tensor) {
	weight := a.Mode.Cast(a.InProjWeight)
	width := weight.Size(1)
	for from, to := 0, 1; from < len(inputs); from, to = to, to+1 {
		x := inputs[from]
		wantDim("MultiheadAttention", x, 3, 3, "[batch, tokens, width]")
		for to < len(inputs) && inputs[to] == x {
			to++
		}
		var bias ops.Value
		if a.InProjBias != nil {
			bias = companion(a.InProjBias, weight).Tensor().Narrow(0, from*width, (to-from)*width)
		}
		y := a.Mode.Cast(x).Linear(weight.Narrow(0, from*width, (to-from)*width), bias)
		projected = append(projected, y.Unflatten(2, to-from, a.Heads, width/a.Heads).Permute(2, 0, 3, 1, 4).Unbind(0)...)
	}
	return projected
}
