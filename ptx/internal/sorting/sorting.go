// Package sorting generates stable sorts of rows. It imports nest, asm, body and loop.
//
// Keys become unsigned integers that have the order wanted. Blocks sort tiles of them in shared
// memory with a bitonic network; in a longer row, runs are then merged in pairs, each element
// finding its rank in the other run by binary search.
package sorting

import (
	"math/bits"

	"github.com/weft-ml/weft/backend"
	"github.com/weft-ml/weft/internal/kernel/nest"
	"github.com/weft-ml/weft/ptx/internal/asm"
	"github.com/weft-ml/weft/ptx/internal/body"
	"github.com/weft-ml/weft/ptx/internal/loop"
)

// The least and the most elements that a block sorts. It has a thread for every two.
const minTile, maxTile = 256, 2048

// Generate returns the program that runs a sort.
func Generate(k *backend.Sort, target asm.Target) ([]asm.Program, error) {
	s := loop.NewSequence("sort", k, target)
	Add(s, k.Rows, k.N, k.Descending, nest.Array{Operand: k.Keys}, nest.Array{Operand: k.Order, Span: 1})
	return s.Programs()
}

// A sorter makes the launches for rows of n.
type sorter struct {
	target  asm.Target
	rows, n int
	key     asm.Type // U32 or U64
}

// A state is rows that are sorted in runs: their keys, unless they are finished, and where each
// came from.
type state struct{ keys, order nest.Array }

// Add appends the launches of a [backend.Sort].
func Add(s *loop.Sequence, rows, n int, descending bool, keys, order nest.Array) {
	st, storage := sorter{s.Target, rows, n, asm.U32}, backend.U32
	if keys.DType.Size() == 8 {
		st.key, storage = asm.U64, backend.I64
	}
	run := min(asm.CeilPow2(n), maxTile)
	var spare [2]state
	next := func(turn, run int) state {
		if run >= n {
			return state{order: order}
		}
		if !spare[turn%2].keys.Present() {
			spare[turn%2] = state{s.Temporary(storage, rows, n), s.Temporary(backend.I64, rows, n)}
		}
		return spare[turn%2]
	}
	to := next(0, run)
	s.Launch(st.tiles(keys, descending, run, to))
	for turn := 1; run < n; turn, run = turn+1, 2*run {
		from := to
		to = next(turn, 2*run)
		s.Launch(st.merge(from, run, to))
	}
}

// matrix returns a function for the addresses of an array's elements.
func matrix(k *asm.Kernel, a nest.Array) func(row, i asm.Value) asm.Address {
	size := a.DType.Size()
	base := body.Pointer(k, a)
	down, along := k.Param(asm.Int(asm.U64, a.Strides[0]*size)), k.Param(asm.Int(asm.U64, a.Strides[1]*size))
	return func(row, i asm.Value) asm.Address {
		return asm.Global.At(k.MulAdd(i, along, k.MulAdd(row, down, base)))
	}
}

// writer returns a function that puts an element in its place.
func (s state) writer(k *asm.Kernel) func(row, i, key, origin asm.Value) {
	order := matrix(k, s.order)
	if !s.keys.Present() {
		return func(row, i, _, origin asm.Value) { k.Store(order(row, i), origin) }
	}
	keys := matrix(k, s.keys)
	return func(row, i, key, origin asm.Value) {
		k.Store(order(row, i), origin)
		k.Store(keys(row, i), key)
	}
}

// unsigned returns a key whose order as an unsigned integer is that of v.
func (st sorter) unsigned(k *asm.Kernel, v asm.Value) asm.Value {
	key, sign := v.As(st.key), asm.Bits(st.key, 1<<(8*st.key.Size()-1))
	switch {
	case v.Type.IsSigned():
		return k.Xor(key, sign)
	case v.Type.IsFloat():
		return k.Select(k.Eq(v, v), k.Select(k.Lt(v, 0), k.Not(key), k.Or(key, sign)), -1)
	default:
		return key
	}
}

// tiles sorts runs of a power of two. A block takes one, or several short ones. What lies beyond
// the end of a row has the greatest key and a later slot, and so stays at the end.
func (st sorter) tiles(keys nest.Array, descending bool, run int, to state) asm.Launch {
	k, tile := asm.New(st.target, "sort_tiles"), max(run, minTile)
	sharedKeys, sharedSlots := k.Shared(tile*st.key.Size(), 8), k.Shared(tile*4, 4)
	at := func(slot asm.Value) (key, origin asm.Address) {
		return asm.Shared.At(k.Index(sharedKeys, slot, st.key.Size())), asm.Shared.At(k.Index(sharedSlots, slot, 4))
	}
	runs := asm.CeilDiv(st.n, run)
	length, shift, perRow := k.Size(run), k.Size(bits.TrailingZeros(uint(run))), k.Divisor(asm.U64, runs)
	rows, n := k.Param(asm.Int(asm.U64, st.rows)), k.Param(asm.Int(asm.U64, st.n))
	eachSlot := func(work func(slot, row, start, i, valid asm.Value)) {
		for half := range 2 {
			slot := k.Add(k.Thread(), half*tile/2)
			row, number := k.DivMod(k.Shr(k.MulAdd(k.Convert(asm.U64, k.Block(0)), tile, k.Convert(asm.U64, slot)), shift), perRow)
			start := k.Shl(number, shift)
			i := k.Add(start, k.Convert(asm.U64, k.And(slot, k.Sub(length, 1))))
			work(slot, row, start, i, k.And(k.Lt(row, rows), k.Lt(i, n)))
		}
	}

	source := matrix(k, keys)
	eachSlot(func(slot, row, _, i, valid asm.Value) {
		var v asm.Value
		k.When(valid, func() { v = k.Load(body.Type(keys.DType), source(row, i)) })
		if v = st.unsigned(k, v); descending {
			v = k.Not(v)
		}
		key, origin := at(slot)
		k.Store(key, k.Select(valid, v, -1))
		k.Store(origin, k.And(slot, k.Sub(length, 1)))
	})
	k.Barrier()
	st.network(k, length, at)
	write := to.writer(k)
	eachSlot(func(slot, row, start, i, valid asm.Value) {
		key, origin := at(slot)
		k.When(valid, func() {
			write(row, i, k.Load(st.key, key), k.Add(start, k.Convert(asm.U64, k.Load(asm.U32, origin))))
		})
	})
	return k.Launch(tile/2, asm.CeilDiv(st.rows*runs*run, tile))
}

// network sorts the slots in runs of the given length. To merge two sorted halves it compares each
// slot with its mirror image, and then with the slot at a distance that halves down to 1.
func (st sorter) network(k *asm.Kernel, length asm.Value, at func(slot asm.Value) (key, origin asm.Address)) {
	half := k.Var(asm.Int(asm.U32, 1))
	k.While(func() asm.Value { return k.Lt(half, length) }, func() {
		distance, flip := k.Var(half), k.Var(k.MulAdd(half, 2, -1))
		k.Do(func() asm.Value {
			low := k.Add(k.Thread(), k.And(k.Thread(), k.Sub(asm.Int(asm.U32, 0), distance)))
			keyA, originA := at(low)
			keyB, originB := at(k.Xor(low, flip))
			a, b, i, j := k.Load(st.key, keyA), k.Load(st.key, keyB), k.Load(asm.U32, originA), k.Load(asm.U32, originB)
			k.When(k.Or(k.Gt(a, b), k.And(k.Eq(a, b), k.Gt(i, j))), func() {
				k.Store(keyA, b)
				k.Store(keyB, a)
				k.Store(originA, j)
				k.Store(originB, i)
			})
			k.Barrier()
			k.Set(distance, k.Shr(distance, 1))
			k.Set(flip, distance)
			return k.Gt(distance, 0)
		})
		k.Set(half, k.Shl(half, 1))
	})
}

// merge joins sorted runs in pairs. Of equal keys, those of the first run stay first.
func (st sorter) merge(from state, run int, to state) asm.Launch {
	const threads = 256
	k := asm.New(st.target, "sort_merge")
	n, length := k.Divisor(asm.U64, st.n), k.Param(asm.Int(asm.U64, run))
	row, i := k.DivMod(k.MulAdd(k.Convert(asm.U64, k.Block(0)), threads, k.Convert(asm.U64, k.Thread())), n)
	k.ReturnIf(k.Ge(row, k.Param(asm.Int(asm.U64, st.rows))))
	keys := matrix(k, from.keys)
	key, origin := k.Load(st.key, keys(row, i)), k.Load(asm.U64, matrix(k, from.order)(row, i))

	within := k.And(i, k.Sub(length, 1))
	own := k.Sub(i, within)
	other := k.Xor(own, length)
	low, high := k.Var(other), k.Var(k.Min(k.Add(other, length), n.Value))
	k.While(func() asm.Value { return k.Lt(low, high) }, func() {
		middle := k.Shr(k.Add(low, high), 1)
		probe := k.Load(st.key, keys(row, middle))
		precedes := k.Select(k.Lt(other, own), k.Le(probe, key), k.Lt(probe, key))
		k.Set(low, k.Select(precedes, k.Add(middle, 1), low))
		k.Set(high, k.Select(precedes, high, middle))
	})
	to.writer(k)(row, k.Add(k.Add(k.Min(own, other), within), k.Sub(low, other)), key, origin)
	return k.Launch(threads, asm.CeilDiv(st.rows*st.n, threads))
}
