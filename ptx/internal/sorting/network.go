package sorting

import (
	"math/bits"

	"github.com/weft-ml/weft/ptx/internal/asm"
)

// networkSlots is the elements that a block puts through the network. It has a thread for every two.
const networkSlots = 256

// shortRows sorts one row in a block, or several, each padded to a power of two.
func (st sorter) shortRows(from, to state) asm.Launch {
	k, run := asm.New(st.Target, "sort_short"), asm.CeilPow2(st.n)
	sharedKeys, sharedOrigins := k.Shared(networkSlots*st.key.Size(), 8), k.Shared(networkSlots*4, 4)
	at := func(slot asm.Value) (key, origin asm.Address) {
		return asm.Shared.At(k.Index(sharedKeys, slot, st.key.Size())), asm.Shared.At(k.Index(sharedOrigins, slot, 4))
	}
	length, shift := k.Size(run), k.Size(bits.TrailingZeros(uint(run)))
	rows, n := k.Param(asm.Int(asm.U64, st.rows)), k.Size(st.n)
	eachSlot := func(work func(slot, row, i, valid asm.Value)) {
		for half := range 2 {
			slot := k.Add(k.Thread(), half*networkSlots/2)
			row := k.Shr(k.MulAdd(k.Convert(asm.U64, k.Block(0)), networkSlots, k.Convert(asm.U64, slot)), shift)
			i := k.And(slot, k.Sub(length, 1))
			work(slot, row, i, k.And(k.Lt(row, rows), k.Lt(i, n)))
		}
	}

	read, write := st.reader(k, from), to.writer(k)
	eachSlot(func(slot, row, i, valid asm.Value) {
		key, origin := at(slot)
		k.Store(key, read(row, i, valid))
		k.Store(origin, i)
	})
	k.Barrier()
	st.network(k, length, at)
	eachSlot(func(slot, row, i, valid asm.Value) {
		_, origin := at(slot)
		k.When(valid, func() { write(row, i, asm.Value{}, k.Load(asm.U32, origin)) })
	})
	return k.Launch(networkSlots/2, asm.CeilDiv(st.rows*run, networkSlots))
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
