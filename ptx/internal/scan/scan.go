// Package scan generates running sums. It imports nest, asm, body and loop.
//
// A group of threads walks along a row, or along one part of it, and carries the sum so far. Parts
// start from the running sum of the totals of those before, which is a smaller scan.
package scan

import (
	"github.com/weft-ml/weft/backend"
	"github.com/weft-ml/weft/internal/kernel/nest"
	"github.com/weft-ml/weft/ptx/internal/asm"
	"github.com/weft-ml/weft/ptx/internal/body"
	"github.com/weft-ml/weft/ptx/internal/loop"
)

const (
	threads  = 256
	warpSize = 32
	width    = 4 // neighbours that a thread sums by itself

	// maxRounds bounds the additions to one carry, and so its error.
	maxRounds = 64
)

// Generate returns the program that runs a scan.
func Generate(k *backend.Scan, target asm.Target) ([]asm.Program, error) {
	s := loop.NewSequence("scan", k, target)
	add(s, k.Rows, k.N, nest.Array{Operand: k.Src}, nest.Array{Operand: k.Dst, Span: 1})
	return s.Programs()
}

// A shape says how a scan is shared out: each row is cut into parts, and lanes threads get through
// a part in a number of rounds.
type shape struct{ rows, n, parts, lanes, rounds int }

func add(s *loop.Sequence, rows, n int, src, dst nest.Array) {
	sh := shape{rows: rows, n: n, lanes: min(asm.CeilPow2(asm.CeilDiv(n, width)), threads)}
	if src.Strides[0] == 1 && rows >= warpSize {
		sh.lanes = 1 // memory runs across rows, so neighbouring threads had better do that too
	}
	rounds := asm.CeilDiv(n, sh.lanes*width)
	wanted := asm.CeilDiv(1024*s.Target.Multiprocessors, rows*sh.lanes)
	sh.rounds = min(max(asm.CeilDiv(rounds, wanted), 8), rounds, maxRounds)
	sh.parts = asm.CeilDiv(rounds, sh.rounds)
	var totals, carries nest.Array
	if sh.parts > 1 {
		totals, carries = s.Temporary(src.DType, rows, sh.parts), s.Temporary(src.DType, rows, sh.parts)
		s.Launch(sh.kernel(s.Target, "scan_totals", src, nest.Array{}, totals))
		add(s, rows, sh.parts, totals, carries)
	}
	s.Launch(sh.kernel(s.Target, "scan", src, dst, carries))
}

// kernel writes the running sums to dst, starting each part from its predecessor's entry in ofParts.
// Without dst, it writes the total of each part to ofParts.
func (sh shape) kernel(target asm.Target, name string, src, dst, ofParts nest.Array) asm.Launch {
	n := nest.New(sh.rows, sh.n)
	loaded, sum := n.Load(src), n.Op(backend.Const, src.DType)
	var store int
	if dst.Present() {
		store = n.Store(sum, dst)
	}
	k, p := loop.Start(n, target, name)
	t := body.Type(src.DType)

	lane := k.Rem(k.Thread(), sh.lanes)
	groups := p.Box([]int{sh.parts, sh.rows}, 1)
	group := groups.Vector(p.Number(k.Block(0), threads/sh.lanes, k.Div(k.Thread(), sh.lanes)), 0)[0]
	part, row := group[0], group[1]
	row.Valid = part.Valid

	carry := k.Var(asm.Int(t, 0))
	var mine asm.Address
	if ofParts.Present() {
		mine = asm.Global.At(k.Index(body.Pointer(k, ofParts), k.MulAdd(row.Base, p.Size(sh.parts), part.Base), t.Size()))
	}
	if ofParts.Present() && dst.Present() {
		k.When(k.And(row.Valid, k.Gt(part.Base, 0)), func() { k.Set(carry, k.Load(t, mine.Plus(-t.Size()))) })
	}

	length, span := p.Size(sh.n), p.Size(sh.rounds*sh.lanes*width)
	start := k.MulAdd(part.Base, span, k.Convert(p.Index, k.Mul(lane, width)))
	prefixes := NewPrefixes(k, t, sh.lanes, threads)
	k.For(asm.Int(p.Index, 0), span, sh.lanes*width, func(offset asm.Value) {
		at, points := k.Add(start, offset), make([]body.Point, width)
		for j := range points {
			last := j
			if sh.n%width == 0 {
				last = 0 // one test for all, which lets them be one access
			}
			points[j] = body.Point{row, {Base: at, Multiple: width, Plus: j, Valid: k.Lt(k.Add(at, last), length)}}
		}
		b := p.Batch(points)
		b.Compute(loaded)
		sums := []asm.Value{b.Value(loaded, 0)}
		for j := 1; j < width; j++ {
			sums = append(sums, k.Add(sums[j-1], k.Select(points[j][1].Valid, b.Value(loaded, j), 0)))
		}
		before, total := prefixes.Of(k.Select(points[0][1].Valid, sums[width-1], 0))
		if dst.Present() {
			before = k.Add(carry, before)
			for j := range sums {
				sums[j] = k.Add(before, sums[j])
			}
			b.Define(sum, sums)
			b.Compute(store)
		}
		k.Set(carry, k.Add(carry, total))
	})
	if !dst.Present() {
		k.When(k.And(row.Valid, k.Eq(lane, 0)), func() { k.Store(mine, carry) })
	}
	return k.Launch(threads, asm.CeilDiv(sh.rows*sh.parts, threads/sh.lanes))
}

// Prefixes sums a value over groups of neighbouring threads.
type Prefixes struct {
	k      *asm.Kernel
	lanes  int
	totals asm.Value // shared memory for the total of each warp
}

// NewPrefixes prepares for groups of lanes threads, a power of two, in a block of the given size.
func NewPrefixes(k *asm.Kernel, t asm.Type, lanes, threads int) Prefixes {
	p := Prefixes{k: k, lanes: lanes}
	if lanes > warpSize {
		p.totals = k.Shared(threads/warpSize*t.Size(), t.Size())
	}
	return p
}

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
	return k.Add(k.Shuffle(earlier, k.Rem(warp, warps)), before), total
}

func (p Prefixes) inWarp(v asm.Value, lanes int) (before, total asm.Value) {
	if lanes == 1 {
		return asm.Int(v.Type, 0), v
	}
	k := p.k
	lane := k.Rem(k.Thread(), lanes)
	for distance := 1; distance < lanes; distance *= 2 {
		v = k.Select(k.Ge(lane, distance), k.Add(k.ShuffleUp(v, distance), v), v)
	}
	return k.Select(k.Gt(lane, 0), k.ShuffleUp(v, 1), 0), k.Shuffle(v, k.Or(k.Lane(), lanes-1))
}
