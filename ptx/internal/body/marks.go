package body

import (
	"slices"

	"github.com/weft-ml/weft/backend"
	"github.com/weft-ml/weft/ptx/internal/asm"
)

// A mark compares a coordinate with a number that is the same all along a row, as a cross-entropy does to find its
// label. It holds at one point of the row at most, and the others need neither the comparison nor what it selects.

// isMark reports whether instruction i is a mark.
func (b *Batch) isMark(i int) bool {
	in := &b.p.loop.Body[i]
	return in.Op == backend.Eq && b.p.loop.Body[in.Args[0]].Op == backend.Coord && b.inherits(in.Args[1]) && len(b.Rows.Points) == 1
}

// AroundMarks has work print the given instructions. If they depend on marks, it does so twice: for the few batches in
// which one holds, and for the others. Only variables carry results out of work.
func (b *Batch) AroundMarks(instrs []int, work func(*Batch)) {
	marks := slices.DeleteFunc(b.missing(instrs), func(i int) bool { return !b.isMark(i) })
	if len(marks) == 0 {
		work(b)
		return
	}
	k := b.p.k
	marked, unmarked := *b, *b
	marked.values, unmarked.values = slices.Clone(b.values), slices.Clone(b.values)
	none := k.Truth(false)
	holds := none
	for _, i := range marks {
		holds = k.Or(holds, b.mayHold(i))
	}
	k.IfElse(holds, func() { work(&marked) }, func() {
		for _, i := range marks {
			unmarked.Define(i, slices.Repeat([]asm.Value{none}, len(b.Points)))
		}
		work(&unmarked)
	})
}

// mayHold returns whether mark i holds at any point, with one comparison for each run of neighbours.
func (b *Batch) mayHold(i int) asm.Value {
	k, in := b.p.k, &b.p.loop.Body[i]
	axis, wanted := b.p.loop.Body[in.Args[0]].Index, b.Value(in.Args[1], 0)
	holds := k.Truth(false)
	for points := b.Points; len(points) > 0; {
		first, run := points[0][axis], 1
		for run < len(points) && points[run][axis].Base == first.Base && points[run][axis].Plus == first.Plus+run {
			run++
		}
		distance := k.Sub(wanted, k.Convert(wanted.Type, b.p.position(first)))
		holds, points = k.Or(holds, k.Lt(distance.As(unsigned(wanted.Type)), run)), points[run:]
	}
	return holds
}
