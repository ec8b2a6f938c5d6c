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
	window int // or 0
	start  int // the position of the first token that is held
}

// CacheWindow has a [KVCache] attend causally to a sliding window of n tokens, the query's own included. When it is full it
// forgets the tokens before the window, so a capacity of at least n serves a sequence of any length, and what it has
// beyond n makes that copy rarer. Zero is no window.
func CacheWindow(n int) Option {
	return named("CacheWindow", func(s *settings) {
		s.Require(n >= 0, "the window %d must not be negative", n)
		s.cacheWindow = n
	})
}

// NewKVCache returns an empty cache with room for capacity tokens. It takes [CacheWindow].
func NewKVCache(dev *ops.Device, dtype ops.DType, batch, heads, capacity, dim int, options ...Option) *KVCache {
	s := configure("NewKVCache", "CacheWindow", settings{}, options)
	s.Require(min(batch, heads, capacity, dim) > 0, "the sizes %v must be positive", []int{batch, heads, capacity, dim})
	zeros := ops.Zeros(dev, dtype, batch, heads, capacity, dim)
	return &KVCache{
		Keys: newVar("cached keys", zeros, ops.WithoutPrevious()), Values: newVar("cached values", zeros, ops.WithoutPrevious()),
		window: s.cacheWindow,
	}
}

// Len returns the number of tokens added, which is the position of the next.
func (c *KVCache) Len() int { return c.length }

// Cap returns the number of tokens that there is room for.
func (c *KVCache) Cap() int { return c.Keys.Shape()[2] }

// SetLen has the next token go to position n: 0 starts a new sequence, and any n below Len takes
// tokens back, as after an evaluation that failed. It panics if the window before n has been forgotten.
func (c *KVCache) SetLen(n int) {
	least := 0
	if c.start > 0 && n != 0 {
		least = c.start + c.window - 1
	}
	option.Require("SetLen", least <= n && n <= c.start+c.Cap(), "%d is not in [%d, %d]", n, least, c.start+c.Cap())
	if c.length = n; n > 0 {
		return
	}
	c.start = 0
	for _, v := range []*ops.Var{c.Keys, c.Values} {
		if v.Err() != nil { // What it lacks no longer matters.
			_ = v.Assign(ops.ZerosLike(v)) // The next read reports it.
		}
	}
}

// Reserve makes room for n more tokens, as Attend does by itself, and returns the position of the token in the
// cache's first place. A mask over the places needs that, since a cache with a window moves its tokens.
func (c *KVCache) Reserve(n int) (first int) {
	if forgotten := c.length - c.start - (c.window - 1); c.window > 0 && forgotten > 0 && c.length-c.start+n > c.Cap() {
		places := ops.Arange(c.Keys.Device(), ops.I32, 0, c.Cap(), 1).Add(forgotten).Clamp(0, c.Cap()-1)
		c.Keys.Defer(c.Keys.Tensor().IndexSelect(2, places))
		c.Values.Defer(c.Values.Tensor().IndexSelect(2, places))
		c.start += forgotten
	}
	return c.start
}

// Attend appends the keys and values of new tokens, [batch, heads, tokens, dim], and returns the
// attention of their queries to all that the cache then holds. Several tokens at once usually
// want [ops.Causal]. No gradient flows to the keys and values.
func (c *KVCache) Attend(q, k, v *ops.Tensor, options ...ops.AttentionOption) *ops.Tensor {
	wantDim("KVCache", k, 4, 4, "[batch, heads, tokens, dim]")
	wantSize("KVCache", v, 2, k.Size(2))
	n := k.Size(2)
	held := c.length - c.Reserve(n)
	if room := c.Cap() - held; n > room && c.window > 0 && c.window <= c.Cap() {
		return c.attendInPieces(q, k, v, c.Cap()-(c.window-1), options)
	} else if n > room {
		panic(mistake("KVCache", fmt.Sprintf("it holds %d tokens of at most %d, and has no room for %d more", held, c.Cap(), n), k))
	}
	own := []ops.AttentionOption{ops.KeyLength(held + n)}
	if c.window > 0 {
		own = append(own, ops.Causal(), ops.SlidingWindow(c.window-1, 0))
	}
	y := q.Attention(c.Keys.WriteAt(2, held, k), c.Values.WriteAt(2, held, v), append(own, options...)...)
	c.length += n
	return y
}

// attendInPieces is Attend for more tokens than fit beside a window. Each piece is evaluated before the next overwrites its
// keys. An error stays with the tensors, and their reader gets it.
func (c *KVCache) attendInPieces(q, k, v *ops.Tensor, size int, options []ops.AttentionOption) *ops.Tensor {
	wantSize("KVCache", q, -2, k.Size(2))
	_ = ops.Eval(q, k, v)
	var pieces []*ops.Tensor
	for at := 0; at < k.Size(2); at += size {
		n := min(size, k.Size(2)-at)
		pieces = append(pieces, c.Attend(q.Narrow(-2, at, n), k.Narrow(2, at, n), v.Narrow(2, at, n), options...))
		_ = ops.Eval(pieces[len(pieces)-1])
	}
	return ops.Concat(2, pieces...)
}
