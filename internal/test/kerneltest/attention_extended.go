package kerneltest

import (
	"fmt"
	"math"
	"math/rand/v2"

	"github.com/weft-ml/weft/backend"
	"github.com/weft-ml/weft/internal/kernel/scalar"
	"github.com/weft-ml/weft/internal/kernel/spec"
)

// An extension changes a kernel and its data. Those that add operands come in the order of the operands.
type extension func(*backend.ExtendedAttentionGrad, map[int]Source)

// lastInput returns the number of the operand before Out.
func lastInput(k *backend.ExtendedAttentionGrad) int { return len(k.ExtendedAttention.Operands()) - 3 }

func plain(variant attentionVariant) extension {
	return func(k *backend.ExtendedAttentionGrad, sources map[int]Source) {
		inner := &backend.AttentionGrad{Attention: k.Attention, DOut: k.DOut, DQ: k.DQ, DK: k.DK, DV: k.DV}
		variant(inner, sources)
		*k = *spec.Extend(inner)
	}
}

func withSoftCap(limit float64) extension {
	return func(k *backend.ExtendedAttentionGrad, _ map[int]Source) { k.SoftCap = limit }
}

func withDropout(p float64) extension {
	return func(k *backend.ExtendedAttentionGrad, sources map[int]Source) {
		k.Dropout, k.Seed, k.Stream = p, Strided(backend.I64), backend.Operand{DType: backend.I64, Offset: 1}
		anyBits := func(r *rand.Rand, _ backend.DType, _ int) uint64 { return r.Uint64() }
		sources[lastInput(k)-1], sources[lastInput(k)] = anyBits, anyBits
	}
}

func withRanges(of func(batch, query int) (first, end int)) extension {
	return func(k *backend.ExtendedAttentionGrad, sources map[int]Source) {
		k.Ranges = Strided(backend.I32, 2*k.Queries, 2, 1)
		sources[lastInput(k)] = func(_ *rand.Rand, t backend.DType, i int) uint64 {
			first, end := of(i/2/k.Queries, i/2%k.Queries)
			return scalar.FromInt(t, int64([2]int{first, end}[i%2]))
		}
	}
}

// withWindow has query i see the keys from i+first up to i+end, and in each further batch 3 keys later.
func withWindow(first, end int) extension {
	return withRanges(func(batch, i int) (int, int) { return i + first + 3*batch, i + end + 3*batch })
}

// withSequences packs sequences that end at the given offsets. Any queries after the last see nothing.
func withSequences(ends ...int) extension {
	return withRanges(func(_, i int) (first, _ int) {
		for _, end := range ends {
			if i < end {
				return first, end
			}
			first = end
		}
		return first, first
	})
}

func withMaskGradient(k *backend.ExtendedAttentionGrad, _ map[int]Source) {
	k.DMask = Dense(k.Q.DType.Compute(), k.Batch, k.Heads, k.Queries, k.Keys)
}

// PagedAttentionCases returns attentions with a page table, which also names pages just out of range.
func PagedAttentionCases(t backend.DType) (cases []Case) {
	const count = 7
	for _, c := range [][3]int{{1, 8, 6}, {20, 8, 6}, {3, 24, 70}} {
		queries, size, pages := c[0], c[1], c[2]
		k := &backend.ExtendedAttention{Attention: NewAttention(t, AttentionShape{2, 4, 2, queries, pages * size, 16, 8}, true).Attention}
		k.Length, k.PageCount, k.PageSize, k.Pages = Strided(backend.I32, 1), count, size, Dense(backend.I32, k.Batch, k.Keys/size)
		k.K, k.V = Dense(t, count, k.KVHeads, size, k.Dim), Dense(t, count, k.KVHeads, size, k.ValueDim)
		data := map[int]Source{queryOperand: Uniform(-4, 4), valueOperand + 1: Values(float64(pages*size-5), 21), valueOperand + 2: Uniform(-1, count+1)}
		cases = append(cases, Case{Name: fmt.Sprintf("paged attention %v of %d queries", t, queries), Kernel: k, Data: data})
	}
	// Decoding by groups of heads, with heads of several sizes, over keys that take one block or many.
	for _, s := range []AttentionShape{{2, 4, 1, 1, 3 * 32, 64, 64}, {2, 9, 1, 1, 20 * 32, 128, 128}, {2, 6, 2, 2, 70 * 32, 40, 72}, {2, 2, 2, 1, 9 * 32, 64, 64}} {
		k := &backend.ExtendedAttention{Attention: NewAttention(t, s, true).Attention}
		k.Length, k.PageCount, k.PageSize, k.Pages = Strided(backend.I32, 1), count, 32, Dense(backend.I32, k.Batch, k.Keys/32)
		k.K, k.V = Dense(t, count, k.KVHeads, 32, k.Dim), Dense(t, count, k.KVHeads, 32, k.ValueDim)
		data := map[int]Source{queryOperand: Uniform(-4, 4), valueOperand + 1: Values(float64(k.Keys-5), 21), valueOperand + 2: Uniform(-1, count+1)}
		cases = append(cases, Case{Name: fmt.Sprintf("paged attention %v of %d heads over %d keys", t, k.Heads, k.Keys), Kernel: k, Data: data})
	}
	return append(cases, staleSlots(t, 1, false), staleSlots(t, 4, true), staleSlots(t, 40, true))
}

// staleSlots has NaNs and infinities in the slots that no query sees: those beyond a length, or between two packed sequences and after them.
func staleSlots(t backend.DType, queries int, packed bool) Case {
	const size, pages, end, second, secondEnd = 16, 5, 21, 32, 71
	k := &backend.ExtendedAttentionGrad{}
	k.Attention = NewAttention(t, AttentionShape{1, 4, 2, queries, pages * size, 16, 16}, false).Attention
	k.K, k.V = Dense(t, pages, k.KVHeads, size, k.Dim), Dense(t, pages, k.KVHeads, size, k.ValueDim)
	rows := func(r *rand.Rand, t backend.DType, i int) uint64 {
		if key := i/(k.KVHeads*size*k.Dim)*size + i/k.Dim%size; key < end || packed && second <= key && key < secondEnd {
			return Uniform(-1, 1)(r, t, i)
		}
		return Values(math.NaN(), math.Inf(1), math.Inf(-1))(r, t, i)
	}
	data := map[int]Source{valueOperand - 1: rows, valueOperand: rows, valueOperand + 1: Values(end), valueOperand + 2: Values(0, 1, 2, 3, 4)}
	if packed {
		withRanges(func(_, i int) (int, int) {
			if i < queries/2 {
				return 0, end
			}
			return second, secondEnd
		})(k, data)
	} else {
		k.Length = Strided(backend.I32, 1)
	}
	k.PageCount, k.PageSize, k.Pages = pages, size, Dense(backend.I32, 1, pages)
	return Case{Name: fmt.Sprintf("paged attention %v of %d queries beside stale slots", t, queries), Kernel: &k.ExtendedAttention, Data: data}
}

// extendedCases is [AttentionCases] for the options of [backend.ExtendedAttention].
func extendedCases(t backend.DType) (cases []Case) {
	const batch, head, query, key = 0, 1, 2, 3
	add := func(name string, s AttentionShape, causal bool, extensions ...extension) {
		k, data := spec.Extend(NewAttention(t, s, causal)), map[int]Source{queryOperand: Uniform(-4, 4)}
		for _, change := range extensions {
			change(k, data)
		}
		name = fmt.Sprintf("%v %s", t, name)
		cases = append(cases, Case{Name: "extended attention " + name, Kernel: spec.Wrap(&k.ExtendedAttention), Data: data})
		if s.Keys < 50*s.Queries {
			whole := k.Scale == 1 // as only offsetBy has it
			cases = append(cases, Case{Name: "extended attention gradient " + name, Kernel: spec.Wrap(k), Data: data, wholeScores: whole})
		}
	}
	bias := plain(withMask(false, hiding(0.2, math.Inf(-1)), key, query, head))
	add("with dropout", AttentionShape{2, 2, 2, 70, 83, 16, 16}, false, withDropout(0.1))
	add("with causal dropout in groups", AttentionShape{1, 4, 2, 137, 137, 64, 64}, true, withDropout(0.5))
	add("with dropout and padding", AttentionShape{2, 1, 1, 21, 70, 128, 128}, false, plain(withMask(true, Uniform(0, 3), key, batch)), withDropout(0.25))
	add("with dropout of large scores", AttentionShape{1, 1, 1, 70, 70, 16, 16}, false, plain(offsetBy(1024, 0)), withDropout(0.25))
	add("with a causal window", AttentionShape{2, 1, 1, 290, 290, 16, 16}, true, withWindow(-40, 1))
	add("with a window on both sides", AttentionShape{1, 2, 1, 200, 330, 32, 32}, false, withWindow(-10, 190))
	add("with a window beyond the lengths", AttentionShape{2, 1, 1, 150, 210, 16, 16}, false, plain(withLengths(205, 90)), withWindow(65, 70))
	add("packed", AttentionShape{1, 2, 2, 300, 300, 16, 16}, false, withSequences(1, 64, 64, 70, 230, 280))
	add("packed and short, in groups with a bias", AttentionShape{2, 2, 1, 110, 110, 16, 16}, false, bias, withSequences(9, 34, 35, 61, 100, 110))
	add("packed and causal with dropout", AttentionShape{1, 1, 1, 270, 270, 16, 16}, true, withSequences(130, 131, 270), withDropout(0.25))
	add("with a soft cap", AttentionShape{1, 2, 1, 70, 70, 32, 32}, true, withSoftCap(1.5))
	add("with a wide soft cap and a bias", AttentionShape{1, 1, 1, 35, 70, 16, 16}, false, bias, plain(withScale(-0.25)), withSoftCap(50))
	add("by a bias", AttentionShape{2, 2, 1, 140, 135, 16, 16}, true, bias, withMaskGradient)
	add("with everything", AttentionShape{2, 2, 1, 100, 170, 16, 24}, true,
		bias, plain(withLengths(170, 120)), withWindow(20, 60), withDropout(0.1), withSoftCap(2), withMaskGradient)
	add("with everything in heads of 256", AttentionShape{1, 1, 1, 70, 70, 256, 256}, true,
		bias, withWindow(-30, 1), withDropout(0.1), withSoftCap(2), withMaskGradient)

	add("decoding with dropout", AttentionShape{2, 4, 2, 1, 90, 16, 16}, true, withDropout(0.5))
	add("decoding in a window", AttentionShape{2, 2, 1, 3, 2100, 16, 16}, true, plain(withLengths(2100, 2000)), withWindow(1900, 2098), withSoftCap(2))
	add("decoding in a window in groups", AttentionShape{2, 8, 2, 1, 1100, 16, 16}, true, withWindow(700, 1090), withSoftCap(2))
	add("decoding in a window alone", AttentionShape{1, 1, 1, 1, 5000, 16, 16}, true, withWindow(4200, 4990))
	return cases
}
