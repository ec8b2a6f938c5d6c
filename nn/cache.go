package nn

import (
	"fmt"

	"github.com/weft-ml/weft/nn/internal/option"
	"github.com/weft-ml/weft/ops"
)

// A KVCache holds the keys and values of the tokens that one attention layer has seen, so that
// decoding computes each once. Its length is an argument of the plan, so a new token compiles
// nothing. It belongs to one sequence, or one batch of equal lengths, and to one goroutine at a time.
type KVCache struct {
	Keys, Values *ops.Var `weft:",buffer"` // [batch, heads, capacity, dim]

	length int
}

// NewKVCache returns an empty cache with room for capacity tokens.
func NewKVCache(dev *ops.Device, dtype ops.DType, batch, heads, capacity, dim int, options ...Option) *KVCache {
	configure("NewKVCache", "", settings{}, options).Require(min(batch, heads, capacity, dim) > 0,
		"the sizes %v must be positive", []int{batch, heads, capacity, dim})
	zeros := ops.Zeros(dev, dtype, batch, heads, capacity, dim)
	return &KVCache{Keys: newVar("cached keys", zeros, ops.WithoutPrevious()), Values: newVar("cached values", zeros, ops.WithoutPrevious())}
}

// Len returns the number of tokens held, which is the position of the next.
func (c *KVCache) Len() int { return c.length }

// Cap returns the number of tokens that there is room for.
func (c *KVCache) Cap() int { return c.Keys.Shape()[2] }

// SetLen has the next token go to position n: 0 starts a new sequence, and any n below Len takes
// tokens back, as after an evaluation that failed.
func (c *KVCache) SetLen(n int) {
	option.Require("SetLen", 0 <= n && n <= c.Cap(), "%d is not in [0, %d]", n, c.Cap())
	if c.length = n; n > 0 {
		return
	}
	for _, v := range []*ops.Var{c.Keys, c.Values} {
		if v.Err() != nil { // What it lacks no longer matters.
			_ = v.Assign(ops.ZerosLike(v)) // The next read reports it.
		}
	}
}

// Attend appends the keys and values of new tokens, [batch, heads, tokens, dim], and returns the
// attention of their queries to all that the cache then holds. Several tokens at once usually
// want [ops.Causal]. No gradient flows to the keys and values.
func (c *KVCache) Attend(q, k, v *ops.Tensor, options ...ops.AttentionOption) *ops.Tensor {
	wantDim("KVCache", k, 4, 4, "[batch, heads, tokens, dim]")
	wantSize("KVCache", v, 2, k.Size(2))
	end := c.length + k.Size(2)
	if end > c.Cap() {
		panic(mistake("KVCache", fmt.Sprintf("it holds %d tokens of at most %d, and has no room for %d more", c.length, c.Cap(), k.Size(2)), k))
	}
	keys, values := c.Keys.WriteAt(2, c.length, k), c.Values.WriteAt(2, c.length, v)
	y := q.Attention(keys, values, append([]ops.AttentionOption{ops.KeyLength(end)}, options...)...)
	c.length = end
	return y
}
