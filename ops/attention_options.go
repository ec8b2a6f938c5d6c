package ops

// An AttentionOption configures [Tensor.Attention].
type AttentionOption func(*attentionOptions)

type attentionOptions struct {
	causal  bool
	scale   float64
	mask    *Tensor
	length  Operand
	rng     *RNG
	dropout float64
	softCap float64
	window  *[2]int     // keys before and after
	offsets *[2]*Tensor // of the sequences of queries, and of keys
	pages   *Tensor
}

// Causal hides from each query the keys that come after it. The last query is aligned with the last
// key, as a cache of keys needs; PyTorch aligns the first with the first.
func Causal() AttentionOption { return func(o *attentionOptions) { o.causal = true } }

// Mask takes a tensor that broadcasts to [..., heads, queries, keys], or nil. A Bool one is true where
// a query sees a key, and one of floats is added to the scores. Beside F16 or BF16 it may be F32, and is
// not rounded.
func Mask(mask *Tensor) AttentionOption { return func(o *attentionOptions) { o.mask = mask } }

// Scale sets the factor of the scores, which is otherwise 1/√dim.
func Scale(factor float64) AttentionOption { return func(o *attentionOptions) { o.scale = factor } }

// KeyLength has only the first n keys and values count, as if the others were not there. It is a Go
// int, or I32 or I64 that broadcast to the axes before the heads, and is an argument of the plan.
func KeyLength(n Operand) AttentionOption { return func(o *attentionOptions) { o.length = n } }

// AttentionDropout zeroes each weight of a value with probability p, to within 2⁻¹⁶, and divides the others by
// 1 - p. The mask is never stored: the gradient draws it again. A seed gives the same one on every device.
func AttentionDropout(rng *RNG, p float64) AttentionOption {
	return func(o *attentionOptions) { o.rng, o.dropout = rng, p }
}

// SlidingWindow lets a query see only its own key, up to left keys before that and up to right after it, as
// FlashAttention's window_size does. Either may be -1, for no limit. Queries are aligned with keys as for [Causal].
// A model whose sliding_window is n has SlidingWindow(n-1, 0).
func SlidingWindow(left, right int) AttentionOption {
	return func(o *attentionOptions) { o.window = &[2]int{left, right} }
}

// SoftCap turns each scaled score s into limit·tanh(s/limit), before any mask is added. A limit of 0 is none.
func SoftCap(limit float64) AttentionOption { return func(o *attentionOptions) { o.softCap = limit } }

// PackedSequences is for sequences that lie end to end, with no padding: the queries from queryOffsets[s] up to
// queryOffsets[s+1] see only the keys from keyOffsets[s] up to keyOffsets[s+1]. [Causal] and [SlidingWindow] then
// apply within each sequence, and a query that is in none gives zeros.
//
// The offsets are FlashAttention's cu_seqlens_q and cu_seqlens_k: I32 or I64 [..., sequences+1], whose leading
// axes broadcast to those before the heads. One that is out of range, or less than the one before, is an [ErrIndex]
// of the evaluation.
func PackedSequences(queryOffsets, keyOffsets *Tensor) AttentionOption {
	return func(o *attentionOptions) { o.offsets = &[2]*Tensor{queryOffsets, keyOffsets} }
}

// PageTable is for a paged KV cache, in which the key and the value are [pages, groups, page size, dim]. The table,
// FlashAttention's block_table, is I32 or I64 [..., n] and names in order the pages that hold the n·(page size) keys
// of each batch element. [KeyLength] says how many of those count. A page out of range, even beyond that length, is
// an [ErrIndex] of the evaluation. A slot that the length, the window or the packing hides from every query may hold
// anything, even NaN. A nil table is none.
func PageTable(table *Tensor) AttentionOption { return func(o *attentionOptions) { o.pages = table } }
