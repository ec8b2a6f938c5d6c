package backend

// Attention is Out = softmax(Scale·Q·Kᵀ + Mask)·V for each batch and head. Query head h uses key
// and value head h/(Heads/KVHeads). A query that sees no key gives zeros, and a LogSum of +Inf.
// Q, K, V and Out have one float type.
type Attention struct {
	Batch, Heads, KVHeads int
	Queries, Keys         int
	Dim, ValueDim         int
	Scale                 float64

	// Causal hides key j from query i if j > i + n - Queries, where n is the batch's Length, or
	// Keys without one. The last query thus sees every key, as a cache of keys needs.
	Causal bool

	Q      Operand // [Batch, Heads, Queries, Dim]
	K      Operand // [Batch, KVHeads, Keys, Dim]
	V      Operand // [Batch, KVHeads, Keys, ValueDim]
	Mask   Operand // [Batch, Heads, Queries, Keys], optional: of Q's type and added, or Bool and true where seen
	Length Operand // [Batch] of I32, optional: hides the keys from there on; clamped to [0, Keys]
	Out    Operand // [Batch, Heads, Queries, ValueDim], written
	LogSum Operand // [Batch, Heads, Queries] of Q's compute type, written: log Σ exp of a query's scores
}

// Operands returns those of Q, K, V, Mask, Length, Out and LogSum that are present.
func (k *Attention) Operands() []Operand {
	return present(k.Q, k.K, k.V, k.Mask, k.Length, k.Out, k.LogSum)
}

// AttentionGrad is the gradient of an [Attention], whose Out and LogSum it reads. A query's weights are
// exp(score - LogSum) only as far as LogSum's rounding allows, and a large one has lost the logarithm
// of the sum altogether. They must add up to 1 all the same, so a backend finds the greatest score
// and the sum of such a query again.
type AttentionGrad struct {
	Attention
	DOut       Operand // shaped as Out
	DQ, DK, DV Operand // shaped as Q, K and V; written
}

// Operands returns those of the Attention, then DOut, DQ, DK and DV.
func (k *AttentionGrad) Operands() []Operand {
	return append(k.Attention.Operands(), k.DOut, k.DQ, k.DK, k.DV)
}

// ExtendedAttention is an [Attention] with some of the options that models add to it. With s = Scale·Q·Kᵀ,
//
//	Out = dropout(softmax(SoftCap·tanh(s/SoftCap) + Mask))·V
//
// over the keys that Causal, Length and Ranges all let a query see. LogSum is as without dropout.
type ExtendedAttention struct {
	Attention

	SoftCap float64 // or 0, to leave the scores as they are

	// Ranges is [Batch, Queries, 2] of I32, and optional: a query sees only the keys from its first number up
	// to its second. So it makes sliding windows, and keeps packed sequences apart. The numbers are clamped to
	// [0, Keys]. If either falls from one query to the next, the results are unspecified.
	Ranges Operand

	// Dropout is in [0, 1). Unless it is 0 there are a Seed and a Stream, each one I64. The weight of key j for
	// query i becomes 0 if its 16 random bits are below ⌊65536·Dropout⌋, and is otherwise divided by 1 - Dropout.
	// They are the low half, or if i%16 ≥ 8 the high half, of [Philox] of Seed, Stream and row·2³⁴ + word:
	//
	//	row  = ((batch·Heads + head)·⌈Queries/16⌉ + i/16)·8 + i%8
	//	word = j/16·16 + j%8/2·4 + j%16/8·2 + j%2
	//
	// One block of Philox thus serves the 8 scores of a 16×16 tile that a thread of a tensor core holds.
	Dropout      float64
	Seed, Stream Operand

	// Pages is [Batch, Keys/PageSize] of I32, and optional. With it K and V are [PageCount, KVHeads, PageSize, ...],
	// and key j of a batch is row j%PageSize of page Pages[batch, j/PageSize], clamped to [0, PageCount). A row that Length or
	// Ranges hides from all the queries of a batch may hold anything, even NaN.
	Pages               Operand
	PageCount, PageSize int
}

// Operands returns those of Q, K, V, Mask, Length, Ranges, Seed, Stream, Pages, Out and LogSum that are present.
func (k *ExtendedAttention) Operands() []Operand {
	return present(k.Q, k.K, k.V, k.Mask, k.Length, k.Ranges, k.Seed, k.Stream, k.Pages, k.Out, k.LogSum)
}

// ExtendedAttentionGrad is the [AttentionGrad] of an [ExtendedAttention] that has no Pages.
type ExtendedAttentionGrad struct {
	ExtendedAttention
	DOut       Operand // shaped as Out
	DQ, DK, DV Operand // shaped as Q, K and V; written

	// DMask is [Batch, Heads, Queries, Keys] of Q's compute type, optional and written: the gradient by what is
	// added to each score.
	DMask Operand
}

// Operands returns those of the ExtendedAttention, then DOut, DQ, DK, DV and any DMask.
func (k *ExtendedAttentionGrad) Operands() []Operand {
	return append(k.ExtendedAttention.Operands(), present(k.DOut, k.DQ, k.DK, k.DV, k.DMask)...)
}
