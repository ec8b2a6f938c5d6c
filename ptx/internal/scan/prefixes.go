package scan

import (
	"github.com/weft-ml/weft/backend"
	"github.com/weft-ml/weft/internal/kernel/scalar"
	"github.com/weft-ml/weft/ptx/internal/asm"
	"github.com/weft-ml/weft/ptx/internal/body"
)

// Prefixes sums, or otherwise combines, a value over groups of neighbouring threads.
type Prefixes struct {
	k        *asm.Kernel
	op       backend.Op
	identity asm.Value
	lanes    int
	totals   asm.Value // shared memory for the total of each warp
}

// NewPrefixes prepares for groups of lanes threads, a power of two, in a block of the given size.
func NewPrefixes(k *asm.Kernel, op backend.Op, t backend.DType, lanes, threads int) Prefixes {
	p := Prefixes{k: k, op: op, identity: asm.Bits(body.Type(t), scalar.Identity(op, t)), lanes: lanes}
	if lanes > warpSize {
		p.totals = k.Shared(threads/warpSize*t.Size(), t.Size())
	}
	return p
}

func (p Prefixes) combine(a, b asm.Value) asm.Value { return body.Binary(p.k, p.op, a, b) }

// Of returns the sum of v over the earlier threads of the group, and over all of them. Every thread
// of the block takes part.
func (p Prefixes) Of(v asm.Value) (before, total asm.Value) {
	k := p.k
	before, total = p.inWarp(v, min(p.lanes, warpSize))
	if p.lanes <= warpSize {
		return before, total
	}
	warp, warps, size := k.Div(k.Thread(), warpSize), p.lanes/warpSize, v.Type.Size()
	k.When(k.Eq(k.Lane(), 0), func() { k.Store(asm.Shared.At(k.Index(p.totals, warp, size)), total) })
	k.Barrier()
	other := k.Add(k.And(warp, -warps), k.Rem(k.Lane(), warps))
	earlier, total := p.inWarp(k.Load(v.Type, asm.Shared.At(k.Index(p.totals, other, size))), warps)
	k.Barrier()
	return p.combine(k.Shuffle(earlier, k.Rem(warp, warps)), before), total
}

func (p Prefixes) inWarp(v asm.Value, lanes int) (before, total asm.Value) {
	if lanes == 1 {
		return p.identity, v
	}
	k := p.k
	lane := k.Rem(k.Thread(), lanes)
	for distance := 1; distance < lanes; distance *= 2 {
		v = k.Select(k.Ge(lane, distance), p.combine(k.ShuffleUp(v, distance), v), v)
	}
	return k.Select(k.Gt(lane, 0), k.ShuffleUp(v, 1), p.identity), k.Shuffle(v, k.Or(k.Lane(), lanes-1))
}
