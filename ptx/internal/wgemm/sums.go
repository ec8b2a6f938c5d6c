package wgemm

import (
	"github.com/weft-ml/weft/backend"
	"github.com/weft-ml/weft/internal/kernel/nest"
	"github.com/weft-ml/weft/ptx/internal/asm"
	"github.com/weft-ml/weft/ptx/internal/body"
	"github.com/weft-ml/weft/ptx/internal/loop"
)

// A tail may also sum its columns. Each finisher keeps totals for its own, and they go to scratch as one part of the sums:
// after each tile of a matmul, and after all the tiles of a block in a convolution, which have the same channels. A second
// launch adds the parts.

// maxSums is how many column sums the finishers have registers for. A block with a shortcut has two batch norms, which need three.
const maxSums = 3

// newTotals returns zeros for each of the lane's columns in each column sum.
func (f *finishing) newTotals() (totals [][]asm.Value) {
	for range f.tail.ColumnSums() {
		totals = append(totals, f.Zeros(asm.F32, f.perRow()))
	}
	return totals
}

// settle is newTotals for a block whose tiles all go from column left to at most end. It also computes, once,
// what the tail needs for each of the lane's columns.
func (f *finishing) settle(left, end asm.Value) (totals [][]asm.Value) {
	col := f.Add(left, f.right)
	row := make([]body.Element, f.run)
	for i := range row {
		row[i].Column = body.Coord{Base: col, Multiple: f.run, Plus: i, Valid: f.Lt(col, end)}
	}
	f.body.Hold(row)
	return f.newTotals()
}

// addTotals stores a job's part of the column sums, for a tile that goes from left to at most end. The lanes that share a row have
// a line of totals, and the lines are added by way of the handover.
func (f *finishing) addTotals(totals [][]asm.Value, job, left, end asm.Value) {
	const barrier, threads = 1, 32 * finishers
	g, cols, lines := f.pipeline, f.tileCols, finishers*f.rowsAtOnce()
	mine := asm.Shared.At(g.Index(g.handover.Base, g.MulAdd(g.Div(g.finisher(), f.lanes), cols, f.right), 4))
	for sum, values := range totals {
		g.TeamBarrier(barrier, threads)
		for i := 0; i < len(values); i += 4 {
			g.Store(mine.Plus(4*i), values[i:i+4]...)
		}
		g.TeamBarrier(barrier, threads)
		g.For(g.finisher(), cols, threads, func(col asm.Value) {
			top := asm.Shared.At(g.Index(g.handover.Base, col, 4))
			total := g.Load(asm.F32, top)
			for i := 1; i < lines; i++ {
				total = g.Add(total, g.Load(asm.F32, top.Plus(4*i*cols)))
			}
			at := f.part(sum, job, g.Add(left, col))
			g.When(g.Lt(g.Add(left, col), end), func() { g.Store(asm.Global.At(at), total) })
		})
	}
}

// partAt returns an address among the parts of the column sums, which start at an offset in scratch and are [sums, count, columns].
func (r result) partAt(k *asm.Kernel, offset int, line, col asm.Value) asm.Value {
	return k.Index(k.MulAdd(k.Convert(asm.U64, line), k.Param(asm.Int(asm.U64, 4*r.cols())), k.Pointer(r.scratch, offset)), col, 4)
}

// addParts returns a program with room for the parts of the column sums after the rest of its scratch, and the launch that adds them.
func (r result) addParts(program asm.Program, count int, target asm.Target) asm.Program {
	parts := nest.Array{Operand: backend.Operand{DType: backend.F32, Offset: program.Scratch / 4}, Span: r.scratch}
	program.Scratch += len(r.tail.ColumnSums()) * count * r.cols() * 4
	s := loop.Continue(program, r.fused, target)
	s.AddParts(r.tail, parts, count)
	return s.Program()
}
