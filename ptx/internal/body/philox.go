package body

import (
	"slices"

	"github.com/weft-ml/weft/ptx/internal/asm"
)

// philox prints Philox at up to four points. Four that ask for the four words of one block, as
// neighbours do, share its evaluation; whether they do is checked at run time.
func (p *Printer) philox(args [][3]element) []element {
	k := p.k
	key, high, first := args[0][0].Value, args[0][1].Value, args[0][2].Value
	if len(args) < 4 || slices.ContainsFunc(args, func(a [3]element) bool { return a[0].Value != key || a[1].Value != high }) {
		results := make([]element, len(args))
		for j, a := range args {
			results[j].Value = philoxWord(k, a[0].Value, a[1].Value, a[2].Value)
		}
		return results
	}
	words, stray := philoxBlock(k, key, high, first), k.And(first, 3)
	for j := 1; j < len(args); j++ {
		stray = k.Or(stray, k.Xor(k.Xor(args[j][2].Value, first), j))
	}
	return p.unless(k.Ne(stray, 0), words[:], args, func(a [3]asm.Value) asm.Value { return philoxWord(k, a[0], a[1], a[2]) })
}

func philoxWord(k *asm.Kernel, key, high, position asm.Value) asm.Value {
	words := philoxBlock(k, key, high, position)
	low := k.Convert(asm.U32, position)
	even := k.Eq(k.And(low, 1), 0)
	return k.Select(k.Eq(k.And(low, 2), 0), k.Select(even, words[0], words[1]), k.Select(even, words[2], words[3]))
}

// philoxBlock returns the block of Philox4x32-10 that has the word at a position.
func philoxBlock(k *asm.Kernel, key, high, position asm.Value) (c [4]asm.Value) {
	c[0], c[1] = k.Split(k.Shr(position.As(asm.U64), 2))
	c[2], c[3] = k.Split(high)
	key0, key1 := k.Split(key)
	return Philox(k, key0, key1, c)
}

// Philox returns the four words of Philox4x32-10 for a key and a counter, each low word first.
func Philox(k *asm.Kernel, key0, key1 asm.Value, c [4]asm.Value) [4]asm.Value {
	for range 10 {
		lo0, hi0 := k.Split(k.Op(asm.U64, "mul.wide.u32", c[0], "0xd2511f53"))
		lo1, hi1 := k.Split(k.Op(asm.U64, "mul.wide.u32", c[2], "0xcd9e8d57"))
		c = [4]asm.Value{k.Xor(k.Xor(hi1, c[1]), key0), lo1, k.Xor(k.Xor(hi0, c[3]), key1), lo0}
		key0, key1 = k.Add(key0, 0x9e3779b9), k.Add(key1, 0xbb67ae85)
	}
	return c
}
