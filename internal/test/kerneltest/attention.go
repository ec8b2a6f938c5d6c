package kerneltest

import (
	"fmt"
	"math"
	"math/rand/v2"

	"github.com/weft-ml/weft/backend"
	"github.com/weft-ml/weft/internal/kernel/scalar"
	"github.com/weft-ml/weft/internal/kernel/spec"
)

// An AttentionShape gives the sizes of an attention.
type AttentionShape struct{ Batch, Heads, KVHeads, Queries, Keys, Dim, ValueDim int }

// NewAttention returns the gradient, and within it the forward kernel, of an attention without
// masks. Its arrays lie as a transformer has them: [batch, row, head, column], and with Q, K and V,
// or their gradients, side by side in each row.
func NewAttention(t backend.DType, s AttentionShape, causal bool) *backend.AttentionGrad {
	view := func(rows, cols, offset, width int) backend.Operand {
		return backend.Operand{DType: t, Offset: offset, Strides: []int{rows * width, cols, width, 1}}
	}
	keysAt := s.Heads * s.Dim
	valuesAt := keysAt + s.KVHeads*s.Dim
	width := valuesAt + s.KVHeads*s.ValueDim
	k := backend.Attention{
		Batch: s.Batch, Heads: s.Heads, KVHeads: s.KVHeads, Queries: s.Queries, Keys: s.Keys,
		Dim: s.Dim, ValueDim: s.ValueDim, Scale: 1 / math.Sqrt(float64(s.Dim)), Causal: causal,

		Q:      view(s.Queries, s.Dim, 0, width),
		K:      view(s.Keys, s.Dim, keysAt, width),
		V:      view(s.Keys, s.ValueDim, valuesAt, width),
		Out:    view(s.Queries, s.ValueDim, 0, s.Heads*s.ValueDim),
		LogSum: Dense(t.Compute(), s.Batch, s.Heads, s.Queries),
	}
	return &backend.AttentionGrad{Attention: k, DOut: k.Out, DQ: k.Q, DK: k.K, DV: k.V}
}

// The operands of an attention that cases give data to. Length takes the place of an absent Mask.
const queryOperand, keyOperand, valueOperand, maskOperand = 0, 1, 2, 3

// An attentionVariant changes a kernel and its data.
type attentionVariant func(*backend.AttentionGrad, map[int]Source)

// withMask adds a mask of the kernel's own type, or of Bool, that varies along the given axes.
func withMask(boolean bool, data Source, axes ...int) attentionVariant {
	return func(k *backend.AttentionGrad, sources map[int]Source) {
		shape := []int{k.Batch, k.Heads, k.Queries, k.Keys}
		k.Mask = Strided(k.Q.DType, 0, 0, 0, 0)
		if boolean {
			k.Mask.DType = backend.Bool
		}
		stride := 1
		for _, axis := range axes {
			k.Mask.Strides[axis], stride = stride, stride*shape[axis]
		}
		sources[maskOperand] = data
	}
}

// withLengths gives each batch a length, and fills the keys and values beyond it with NaN.
func withLengths(lengths ...float64) attentionVariant {
	return func(k *backend.AttentionGrad, sources map[int]Source) {
		k.Length = Strided(backend.I32, 1)
		if k.Mask.Present() {
			sources[maskOperand+1] = Values(lengths...)
		} else {
			sources[maskOperand] = Values(lengths...)
		}
		for operand, cols := range map[int]int{keyOperand: k.Dim, valueOperand: k.ValueDim} {
			sources[operand] = func(r *rand.Rand, t backend.DType, i int) uint64 {
				if row := i / cols; float64(row%k.Keys) >= lengths[row/k.Keys/k.KVHeads] {
					return scalar.FromFloat(t, math.NaN())
				}
				return Uniform(-1, 1)(r, t, i)
			}
		}
	}
}

// hiding gives a bias, or with the given odds a value that hides the key.
func hiding(odds, hidden float64) Source {
	return func(r *rand.Rand, t backend.DType, i int) uint64 {
		if r.Float64() < odds {
			return scalar.FromFloat(t, hidden)
		}
		return Uniform(-2, 2)(r, t, i)
	}
}

func withScale(scale float64) attentionVariant {
	return func(k *backend.AttentionGrad, _ map[int]Source) { k.Scale = scale }
}

// inComputeType gives the mask the compute type.
func inComputeType(k *backend.AttentionGrad, _ map[int]Source) { k.Mask.DType = k.Q.DType.Compute() }

// offsetBy makes the scores small whole numbers, plus 2048 times the given offsets, which the queries
// take in runs of 24. A large LogSum has then lost most of its logarithm.
func offsetBy(offsets ...float64) attentionVariant {
	return func(k *backend.AttentionGrad, sources map[int]Source) {
		k.Scale = 1
		withFirst := func(first func(row int) float64) Source {
			return func(r *rand.Rand, t backend.DType, i int) uint64 {
				if i%k.Dim == 0 {
					return scalar.FromFloat(t, first(i/k.Dim))
				}
				return scalar.FromFloat(t, float64(r.IntN(3)-1))
			}
		}
		sources[queryOperand] = withFirst(func(row int) float64 { return offsets[row/24%len(offsets)] })
		sources[keyOperand] = withFirst(func(int) float64 { return 2048 })
	}
}

// oneNaN spoils the second query.
func oneNaN(k *backend.AttentionGrad, sources map[int]Source) {
	sources[queryOperand] = func(r *rand.Rand, t backend.DType, i int) uint64 {
		if i == k.Dim {
			return scalar.FromFloat(t, math.NaN())
		}
		return Uniform(-1, 1)(r, t, i)
	}
}

// misaligned moves the inputs and outputs off every boundary.
func misaligned(k *backend.AttentionGrad, _ map[int]Source) {
	for _, o := range []*backend.Operand{&k.Q, &k.K, &k.V, &k.Out, &k.LogSum, &k.DOut, &k.DQ, &k.DK, &k.DV} {
		o.Offset++
	}
}

// sharedKeys has all batches read the same keys, in reverse order.
func sharedKeys(k *backend.AttentionGrad, _ map[int]Source) {
	k.K = Strided(k.K.DType, 0, k.Keys*k.Dim, -k.Dim, 1)
	k.K.Offset = (k.Keys - 1) * k.Dim
}

// transposedKeys puts the elements of a key far apart.
func transposedKeys(k *backend.AttentionGrad, _ map[int]Source) {
	k.K = Strided(k.K.DType, k.KVHeads*k.Keys*k.Dim, k.Keys*k.Dim, 1, k.Keys)
}

// AttentionCases returns attentions and their gradients in one float type, at sizes that leave the
// last of several tiles partly filled. Those that only decoding has come without gradients.
func AttentionCases(t backend.DType) []Case {
	const batch, head, query, key = 0, 1, 2, 3
	least := -math.MaxFloat32 * (1 - 0x1p-7)
	if t == backend.F16 {
		least = -65504
	}
	var cases []Case
	add := func(name string, s AttentionShape, causal bool, variants ...attentionVariant) {
		// Scores that spread over a few units make the weights far from uniform.
		k, data := NewAttention(t, s, causal), map[int]Source{queryOperand: Uniform(-4, 4)}
		for _, change := range variants {
			change(k, data)
		}
		name = fmt.Sprintf("%v %s", t, name)
		whole := k.Scale == 1 && k.Dim > 1 // as only offsetBy has it
		cases = append(cases, Case{Name: "attention " + name, Kernel: spec.Wrap(&k.Attention), Data: data})
		if s.Keys < 50*s.Queries {
			cases = append(cases, Case{Name: "attention gradient " + name, Kernel: spec.Wrap(k), Data: data, wholeScores: whole})
		}
	}
	add("of one element", AttentionShape{1, 1, 1, 1, 1, 1, 1}, false)
	add("causal", AttentionShape{1, 1, 1, 233, 233, 32, 32}, true)
	add("in whole tiles", AttentionShape{1, 2, 2, 128, 128, 64, 64}, true)
	add("across", AttentionShape{2, 1, 1, 37, 131, 64, 64}, false)
	add("with fewer queries", AttentionShape{1, 1, 1, 70, 150, 16, 16}, true)
	add("with queries that see nothing", AttentionShape{1, 1, 1, 170, 21, 16, 16}, true)
	add("grouped", AttentionShape{2, 6, 2, 33, 33, 16, 16}, true)
	add("with heads of 128", AttentionShape{1, 1, 1, 70, 70, 128, 128}, true)
	add("with heads of 256", AttentionShape{1, 2, 1, 70, 70, 256, 256}, true)
	add("with heads of 192 and 136", AttentionShape{1, 1, 1, 20, 40, 192, 136}, false)
	add("with wider keys", AttentionShape{1, 2, 1, 35, 67, 80, 24}, false)
	add("with wider values", AttentionShape{1, 1, 1, 67, 35, 8, 104}, false)
	add("with odd heads", AttentionShape{2, 2, 2, 19, 45, 5, 3}, true)
	add("misaligned", AttentionShape{1, 2, 2, 20, 40, 16, 16}, false, misaligned)
	add("with shared keys", AttentionShape{2, 1, 1, 20, 40, 16, 16}, false, sharedKeys)
	add("with transposed keys", AttentionShape{1, 2, 2, 20, 40, 16, 16}, false, transposedKeys)
	add("with a negative scale", AttentionShape{1, 1, 1, 20, 70, 16, 16}, true, withScale(-0.25))
	add("with no scale", AttentionShape{1, 1, 1, 20, 70, 16, 16}, true, withScale(0))
	add("with a NaN", AttentionShape{1, 2, 2, 18, 20, 16, 16}, false, oneNaN)
	add("with lengths", AttentionShape{4, 1, 1, 18, 140, 16, 16}, false, withLengths(-1, 2, 77, 141))
	add("causal with lengths", AttentionShape{3, 1, 1, 40, 140, 16, 16}, true, withLengths(9, 64, 133))
	add("with padding", AttentionShape{2, 2, 2, 20, 70, 16, 16}, true, withMask(true, Uniform(0, 3), key, batch))
	add("with hidden rows", AttentionShape{1, 2, 1, 40, 20, 16, 16}, false, withMask(true, Uniform(0, 2), query, head))
	add("with a bias", AttentionShape{1, 2, 1, 35, 70, 16, 16}, false, withMask(false, hiding(0.3, math.Inf(-1)), key, query, head))
	add("with a finite mask", AttentionShape{1, 1, 1, 20, 70, 16, 16}, false, withMask(false, hiding(0.3, least), query, key))
	add("with a mask in F32", AttentionShape{1, 2, 1, 35, 70, 16, 16}, false, withMask(false, Uniform(-70, -66), key, query), inComputeType)
	add("with an odd mask in F32", AttentionShape{1, 1, 1, 20, 33, 16, 16}, true, withMask(false, hiding(0.3, math.Inf(-1)), key, query), inComputeType)
	add("with large scores", AttentionShape{1, 1, 1, 170, 150, 16, 16}, false, offsetBy(1024, 0, -1024, 0, 0, 0, 0, 0))
	add("with large scores in groups", AttentionShape{1, 2, 1, 70, 70, 16, 16}, true, offsetBy(0, 0, 0, 1024, -3))
	add("with large scores and padding", AttentionShape{2, 1, 1, 30, 70, 16, 16}, true, offsetBy(-1024, 0), withMask(true, Uniform(0, 3), key, batch))
	add("with all keys masked alike", AttentionShape{1, 1, 1, 20, 70, 16, 16}, false, offsetBy(0), withMask(false, Values(0, -0x1p22, 0x1p21), query), inComputeType)

	add("decoding", AttentionShape{1, 2, 2, 1, 256, 64, 64}, true)
	add("decoding from a cache", AttentionShape{3, 1, 1, 1, 300, 32, 32}, true, withLengths(0, 5, 290))
	add("decoding from a long cache", AttentionShape{2, 1, 1, 1, 2100, 16, 16}, true, withLengths(2077, 3))
	add("decoding in groups", AttentionShape{1, 6, 2, 3, 90, 80, 128}, true)
	add("decoding with a mask", AttentionShape{2, 2, 1, 2, 75, 8, 8}, true, withMask(true, Uniform(0, 2), key, head), withLengths(70, 9))
	add("decoding with a bias", AttentionShape{1, 2, 2, 11, 75, 16, 16}, false, withMask(false, hiding(0.3, math.Inf(-1)), key, query))
	add("decoding with heads of 256", AttentionShape{1, 2, 1, 1, 90, 256, 256}, true)
	add("decoding a long cache with heads of 256", AttentionShape{1, 4, 1, 1, 1030, 256, 256}, true)
	add("decoding with a NaN", AttentionShape{1, 1, 1, 3, 200, 16, 16}, false, oneNaN)
	add("decoding a long cache in groups", AttentionShape{2, 10, 2, 1, 1030, 16, 24}, true, withLengths(1027, 70))
	add("decoding a long cache with a bias", AttentionShape{1, 4, 1, 1, 1100, 8, 8}, true, withMask(false, hiding(0.3, math.Inf(-1)), key, head))
	add("continuing a long cache", AttentionShape{2, 2, 1, 19, 1025, 8, 8}, true, withLengths(7, 1000))
	add("attending to a long sequence", AttentionShape{1, 1, 1, 5, 1025, 80, 128}, false, oneNaN)
	return append(cases, extendedCases(t)...)
}
