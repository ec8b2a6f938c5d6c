package body

import (
	"github.com/weft-ml/weft/backend"
	"github.com/weft-ml/weft/ptx/internal/asm"
)

// Halves has the 16-bit floats.
var Halves = map[backend.DType]asm.Half{backend.F16: asm.F16, backend.BF16: asm.BF16}

// LoadWords returns n adjacent elements of type t, aligned to their whole size, as they are in memory. It does
// not wait for them, as a conversion would.
func LoadWords(k *asm.Kernel, t backend.DType, n int, from asm.Address) []asm.Value {
	word, count := transfer(t, n)
	return k.LoadVector(word, count, from)
}

// Widen returns the elements in words from [LoadWords], with 16-bit floats as F32.
func Widen(k *asm.Kernel, t backend.DType, words []asm.Value) (values []asm.Value) {
	half, ok := Halves[t]
	if !ok {
		return words
	}
	for _, word := range words {
		if word.Type == asm.U16 {
			values = append(values, k.Widen(half, word))
			continue
		}
		first, second := k.WidenPair(half, word)
		values = append(values, first, second)
	}
	return values
}

// Load is [LoadWords] and then [Widen].
func Load(k *asm.Kernel, t backend.DType, n int, from asm.Address) []asm.Value {
	return Widen(k, t, LoadWords(k, t, n, from))
}

// Store rounds values to type t and writes them side by side. Bytes go one at a time.
func Store(k *asm.Kernel, t backend.DType, to asm.Address, values ...asm.Value) {
	switch {
	case t.Size() >= 4:
		k.Store(to, values...)
	case t == backend.U8:
		for i, v := range values {
			k.Write("st.global", asm.U8, to.Plus(i), v)
		}
	case len(values) == 1:
		k.Store(to, k.Narrow(Halves[t], values[0]))
	default:
		pairs := make([]asm.Value, len(values)/2)
		for i := range pairs {
			pairs[i] = k.NarrowPair(Halves[t], values[2*i], values[2*i+1])
		}
		k.Store(to, pairs...)
	}
}
