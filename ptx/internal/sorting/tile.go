package sorting

import (
	"github.com/weft-ml/weft/backend"
	"github.com/weft-ml/weft/ptx/internal/asm"
	"github.com/weft-ml/weft/ptx/internal/scan"
)

const (
	digitBits = 8
	digits    = 1 << digitBits

	threads  = digits // so that each keeps the books for one digit
	warpSize = 32
	warps    = threads / warpSize
	maxItems = 16 // for one thread, with which shared memory stays under 64 KiB
)

// A tile is the part of a row that one block holds in its registers. A warp's slots are adjacent:
//
//	| warp 0                               | warp 1
//	| item 0          | item 1          |… | item 0          |…
//	| lane 0, 1, … 31 | lane 0, 1, … 31 |… | lane 0, 1, … 31 |…
type tile struct {
	sorter
	k     *asm.Kernel
	items int

	tiles               asm.Divisor // in a row
	row, number, length asm.Value   // the row as U64, the tile's number in it, and its length
}

func (st sorter) newTile(name string, items int) *tile {
	k := asm.New(st.Target, name)
	k.MinBlocks = min(128/(items*st.key.Size()), 4) // Left to itself, the assembler takes a few registers too many for that.
	t := &tile{sorter: st, k: k, items: items, tiles: k.Divisor(asm.U32, asm.CeilDiv(st.n, threads*items)), length: k.Size(st.n)}
	t.row, t.number = k.DivMod(k.Block(0), t.tiles)
	t.row = k.Convert(asm.U64, t.row)
	return t
}

func (t *tile) launch() asm.Launch {
	return t.k.Launch(threads, t.rows*asm.CeilDiv(t.n, threads*t.items))
}

func (t *tile) warp() asm.Value { return t.k.Div(t.k.Thread(), warpSize) }

// slot returns the place of one of the thread's items in the tile.
func (t *tile) slot(item int) asm.Value {
	return t.k.Add(t.k.MulAdd(t.warp(), warpSize*t.items, t.k.Lane()), warpSize*item)
}

// position returns its place in the row.
func (t *tile) position(item int) asm.Value {
	return t.k.Add(t.k.MulAdd(t.number, threads*t.items, t.slot(0)), warpSize*item)
}

func (t *tile) valid(item int) asm.Value { return t.k.Lt(t.position(item), t.length) }

func (t *tile) load(from state) (keys, origins []asm.Value) {
	k, read := t.k, t.reader(t.k, from)
	for i := range t.items {
		keys, origins = append(keys, read(t.row, t.position(i), t.valid(i))), append(origins, t.position(i))
	}
	if from.origins.Present() {
		at := matrix(k, from.origins)
		for i := range origins {
			k.When(t.valid(i), func() { origins[i] = k.Load(asm.U32, at(t.row, t.position(i))) })
		}
	}
	return keys, origins
}

func word(k *asm.Kernel, shared, i asm.Value) asm.Address {
	return asm.Shared.At(k.Index(shared, i, 4))
}

func digitOf(k *asm.Kernel, key, shift asm.Value) asm.Value {
	return k.And(k.Convert(asm.U32, k.Shr(key, shift)), digits-1)
}

// reorderer reserves shared memory, and returns a function that puts the tile in the stable order of one digit. That
// gives the thread's new items, and the first slot of the digit that has the thread's number.
func (t *tile) reorderer() func(keys, origins []asm.Value, shift asm.Value) (_, _ []asm.Value, start asm.Value) {
	k, size := t.k, t.key.Size()
	prefixes := scan.NewPrefixes(k, backend.Add, backend.U32, threads, threads)
	counters := k.Shared(4*warps*digits, 4) // [warps, digits]
	sharedKeys, sharedOrigins := k.Shared(threads*t.items*size, size), k.Shared(threads*t.items*4, 4)
	return func(keys, origins []asm.Value, shift asm.Value) (sortedKeys, sortedOrigins []asm.Value, start asm.Value) {
		own := k.Index(counters, t.warp(), 4*digits)
		for i := range digits / warpSize {
			k.Store(word(k, own, k.Lane()).Plus(4*warpSize*i), asm.Int(asm.U32, 0))
		}
		ranks := make([]asm.Value, len(keys))
		for i, key := range keys {
			ranks[i] = rankInWarp(k, own, digitOf(k, key, shift))
		}
		k.Barrier()

		// Each count becomes the slot of that warp's first key with that digit.
		column, sums := word(k, counters, k.Thread()), []asm.Value{asm.Int(asm.U32, 0)}
		for w := range warps {
			sums = append(sums, k.Add(sums[w], k.Load(asm.U32, column.Plus(4*digits*w))))
		}
		start, _ = prefixes.Of(sums[warps])
		for w := range warps {
			k.Store(column.Plus(4*digits*w), k.Add(start, sums[w]))
		}
		k.Barrier()

		for i, key := range keys {
			slot := k.Add(k.Load(asm.U32, word(k, own, digitOf(k, key, shift))), ranks[i])
			k.Store(asm.Shared.At(k.Index(sharedKeys, slot, size)), key)
			k.Store(word(k, sharedOrigins, slot), origins[i])
		}
		k.Barrier()
		for i := range keys {
			sortedKeys = append(sortedKeys, k.Load(t.key, asm.Shared.At(k.Index(sharedKeys, t.slot(0), size)).Plus(warpSize*size*i)))
			sortedOrigins = append(sortedOrigins, k.Load(asm.U32, word(k, sharedOrigins, t.slot(0)).Plus(warpSize*4*i)))
		}
		return sortedKeys, sortedOrigins, start
	}
}

// rankInWarp returns how often the warp has met a digit before, in earlier calls or earlier lanes, and counts it.
func rankInWarp(k *asm.Kernel, counters, digit asm.Value) asm.Value {
	peers := asm.Int(asm.U32, -1) // the lanes with the same digit
	for bit := range digitBits {
		set := k.Ne(k.And(digit, 1<<bit), 0)
		ballot := k.Ballot(set)
		peers = k.And(k.Select(set, ballot, k.Not(ballot)), peers)
	}
	ahead := k.OnesCount(k.And(peers, k.Sub(k.Shl(asm.Int(asm.U32, 1), k.Lane()), 1)))
	counter := word(k, counters, digit)
	k.WarpBarrier()
	before := k.Load(asm.U32, counter)
	k.WarpBarrier()
	k.When(k.Eq(ahead, 0), func() { k.Store(counter, k.Add(before, k.OnesCount(peers))) })
	return k.Add(before, ahead)
}
