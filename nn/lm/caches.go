package lm

import (
	"github.com/weft-ml/weft/nn"
	"github.com/weft-ml/weft/ops"
)

// A Cache holds the keys and values of the tokens that a model has read.
type Cache interface {
	// Attend adds the keys and values of a pass's tokens to those of a layer, and returns the attention of their queries to what
	// it then holds. All are [batch, heads, tokens, dim]. The layer is an index of [Transformer.CacheShapes], and the options
	// are the layer's and then the pass's.
	Attend(layer int, q, k, v *ops.Tensor, options ...ops.AttentionOption) *ops.Tensor
}

// A CacheShape says what a [Cache] holds of each token for one layer.
type CacheShape struct {
	Heads, Dim int // of the keys, and of the values
	Window     int // if not 0, a token sees only so many, itself included
}

// chunk returns how many tokens a layer's [nn.KVCache] takes in one pass.
func (s CacheShape) chunk() int {
	if s.Window == 0 {
		return maxChunk
	}
	return min(maxChunk, bucket(powerOfTwo(s.Window)))
}

// capacity returns the room that a layer needs for a text of n tokens.
func (s CacheShape) capacity(n int) int {
	if s.Window == 0 {
		return n
	}
	return min(n, s.Window+s.chunk())
}

// NewCaches returns an empty cache for each block, for [Model.Decode]. That of a block with a sliding window has room for
// the window and at most 512 tokens more, however large the capacity.
func (m *Model) NewCaches(batch, capacity int) []*nn.KVCache {
	var caches []*nn.KVCache
	for _, s := range m.folder.spec.caches {
		caches = append(caches, nn.NewKVCache(m.Device(), m.DType(), batch, s.Heads, s.capacity(capacity), s.Dim, nn.CacheWindow(s.Window)))
	}
	return caches
}

// rowCaches are a [Cache] in which each row is one text.
type rowCaches struct {
	layers  []*nn.KVCache
	padding *ops.Tensor // [batch, 1]: the places before each text; or nil
}

func (c rowCaches) Attend(layer int, q, k, v *ops.Tensor, options ...ops.AttentionOption) *ops.Tensor {
	cache := c.layers[layer]
	if c.padding != nil {
		places := ops.Arange(q.Device(), ops.I32, 0, cache.Cap(), 1).Add(cache.Reserve(k.Size(2)))
		options = append(options, ops.Mask(places.Ge(c.padding).Reshape(-1, 1, 1, cache.Cap())))
	}
	return cache.Attend(q, k, v, options...)
}

// KeysDependOnLength reports whether the keys of a text's tokens change with its length when it has n, as they do beyond
// the original context of dynamic and LongRoPE scaling. A cache of such a text is of no use for another that starts alike.
func (t *Transformer) KeysDependOnLength(n int) bool {
	return t.anyRotary(func(p ropeParameters) bool { return (p.Type == dynamicRope || p.Type == longRope) && n > p.Context })
}

// Rereads reports whether a text that has grown to n tokens must be read again into an empty cache. LongRoPE
// needs that once, as the text outgrows the original context.
func (t *Transformer) Rereads(n int) bool {
	return t.anyRotary(func(p ropeParameters) bool { return p.Type == longRope && n == p.Context+1 })
}

func (t *Transformer) anyRotary(is func(ropeParameters) bool) bool {
	for _, r := range t.folder.spec.rotaries {
		if is(r.parameters) {
			return true
		}
	}
	return false
}
