package linear

import (
	"github.com/weft-ml/weft/backend"
	"github.com/weft-ml/weft/ptx/internal/asm"
	"github.com/weft-ml/weft/ptx/internal/scan"
)

// When rows are sorted, scratch has the row in each slot of each tile, and each tile's expert. Either may be none. The rows
// that have no expert count as those of one after the last.
const none = -1

// rowIn returns the row in a slot of a tile, which is 0 unless it exists.
func (k kernel) rowIn(tile, slot asm.Value) (row, exists asm.Value) {
	row = k.MulAdd(tile, k.Size(k.height), slot)
	if k.sorted {
		row = k.Load(asm.U32, asm.Global.At(k.Index(k.scratchAt(k.slotsAt), row, 4)))
	}
	exists = k.And(k.Lt(row, k.Size(k.Rows)), k.Gt(k.Size(k.height), slot))
	return k.Select(exists, row, 0), exists
}

// expertOf returns that of a tile, and ends the threads of one that is not used.
func (k kernel) expertOf(tile asm.Value) asm.Value {
	if !k.sorted {
		return k.bucket(tile)
	}
	expert := k.Load(asm.U32, asm.Global.At(k.Index(k.scratchAt(k.expertsAt), tile, 4)))
	k.ReturnIf(k.Eq(expert, none))
	return expert
}

// bucket returns the expert of a row.
func (k kernel) bucket(row asm.Value) asm.Value {
	return k.Min(k.Load(asm.U32, asm.Global.At(k.step(k.operand(2), row, 4*k.Expert.Strides[0]))), k.Size(k.Experts))
}

// sort has a block for each expert, which looks at all the rows. An expert's tiles start at the number that the rows before
// it would fill, plus one for each expert before it. That leaves room for all, and needs nothing from another block.
func (p *problem) sort() asm.Launch {
	k := p.start("linear_sort")
	expert, rows, height, zero := k.Block(0), k.Size(p.Rows), k.Divisor(asm.U32, p.height), asm.Int(asm.U32, 0)
	count := func(holds asm.Value) asm.Value { return k.Select(holds, asm.Int(asm.U32, 1), 0) }
	earlier, own, sums := k.Var(zero), k.Var(zero), scan.NewPrefixes(k.Kernel, backend.Add, backend.U32, threads, threads)
	k.For(k.Thread(), rows, threads, func(row asm.Value) {
		bucket := k.bucket(row)
		k.Set(earlier, k.Add(earlier, count(k.Lt(bucket, expert))))
		k.Set(own, k.Add(own, count(k.Eq(bucket, expert))))
	})
	_, before := sums.Of(k.Copy(earlier))
	_, size := sums.Of(k.Copy(own))
	first, _ := k.DivMod(before, height)
	last, _ := k.DivMod(k.Add(before, size), height)
	tiles, first := k.Add(k.Sub(last, first), 1), k.Add(first, expert)

	slots, placed := k.Index(k.scratchAt(p.slotsAt), k.Mul(first, height.Value), 4), k.Var(zero)
	k.For(zero, rows, threads, func(start asm.Value) {
		row := k.Add(start, k.Thread())
		mine := k.And(k.Lt(row, rows), k.Eq(k.bucket(k.Min(row, k.Sub(rows, 1))), expert))
		rank, found := sums.Of(count(mine))
		k.When(mine, func() { k.Store(asm.Global.At(k.Index(slots, k.Add(placed, rank), 4)), row) })
		k.Set(placed, k.Add(placed, found))
	})
	k.For(k.Add(size, k.Thread()), k.Mul(tiles, height.Value), threads, func(slot asm.Value) {
		k.Store(asm.Global.At(k.Index(slots, slot, 4)), asm.Int(asm.U32, none))
	})
	experts := k.scratchAt(p.expertsAt)
	k.For(k.Thread(), tiles, threads, func(tile asm.Value) {
		k.Store(asm.Global.At(k.Index(experts, k.Add(first, tile), 4)), k.Select(k.Lt(k.Mul(tile, height.Value), size), expert, none))
	})
	return k.Launch(threads, p.Experts+1)
}
