package wgemm

import (
	"math/bits"
	"slices"

	"github.com/weft-ml/weft/backend"
	"github.com/weft-ml/weft/internal/kernel/nest"
	"github.com/weft-ml/weft/ptx/internal/asm"
	"github.com/weft-ml/weft/ptx/internal/body"
)

// A result is what becomes of a matrix.
type result struct {
	fused   *backend.Fused // nil if the matrix is only stored
	tail    nest.Nest      // an epilogue
	scratch int            // that span's number
}

// newResult returns the head of a kernel, and its result if it is fused.
func newResult(kernel backend.Kernel) (backend.Kernel, result) {
	r := result{scratch: len(kernel.Operands())}
	if f, ok := kernel.(*backend.Fused); ok {
		kernel, r.fused, r.tail = f.Head, f, nest.Epilogue(f)
	}
	return kernel, r
}

// store gives a result that has no tail the one that stores its matrix.
func (r *result) store(matrix nest.Array, rows, cols int) {
	r.tail = nest.New(rows, cols)
	r.tail.Store(r.tail.Op(backend.Cast, matrix.DType, r.tail.Op(backend.Const, backend.F32)), matrix)
}

// run returns how many adjacent columns a thread of the epilogue takes, of at most the given
// number. If rows are not made of whole runs their accesses cannot be wide, and are best left to
// adjacent lanes.
func (r result) run(most int) int {
	if r.cols()%most == 0 {
		return most
	}
	return 1
}

// costly reports whether the tail has a transcendental function, which keeps the finishers busy.
func (r result) costly() bool {
	return slices.ContainsFunc(r.tail.Body, func(in backend.Instr) bool { return backend.Sqrt <= in.Op && in.Op <= backend.Pow })
}

// elements returns how many a thread of the epilogue has registers for.
func (r result) elements() int {
	matrices := slices.DeleteFunc(r.tail.Loaded(), func(a nest.Array) bool { return slices.Contains(a.Strides, 0) })
	if len(matrices) > 2 { // as in an optimiser's update
		return 16
	}
	return 32
}

func (r result) cols() int { return r.tail.Axes[1].Size }

// handOver rounds a warp's sums into the handover tile, once the finishers are done with the last.
// Square gives the lane's address for the 16 columns from col on.
func (g *pipeline) handOver(sums []asm.Value, parity asm.Value, transpose bool, square func(col int) asm.Address) {
	g.AwaitPhase(g.taken, g.Xor(parity, 1))
	for col := 0; col < g.width; col += 16 {
		var blocks []asm.Value
		for i := col / 2; len(blocks) < 4; i += 2 {
			blocks = append(blocks, g.NarrowPair(body.Halves[g.dtype], sums[i], sums[i+1]))
		}
		g.StoreBlocks(square(col), transpose, blocks...)
	}
	g.Arrive(g.handed)
}

// spill writes a warp's sums to global memory, given the address of a place among its group's.
func (g *pipeline) spill(sums []asm.Value, address func(row, col asm.Value) asm.Value) {
	row, col := g.MulAdd(g.Rem(g.warp, 4), 16, g.Div(g.Lane(), 4)), g.Mul(g.Rem(g.Lane(), 4), 2)
	for lower := range 2 {
		at := asm.Global.At(address(g.Add(row, 8*lower), col))
		for i := 0; i < len(sums); i += 4 {
			g.Store(at.Plus(i*8), sums[i+2*lower:][:2]...)
		}
	}
}

// A rowFinder returns the row of the result that is row i of the handover.
type rowFinder func(i asm.Value) (row, exists asm.Value)

// applyTail is the finishers' part, given where each job's tile starts and which rows it has. A warp
// takes a few rows at a time, and reads each with as many lanes as divide it evenly, unless those
// would be too few to fill a line of the cache.
func (g *pipeline) applyTail(r result, locate func(job asm.Value) (col asm.Value, find rowFinder)) {
	cols, pitch := 8*g.handover.Chunks, g.handover.Pitch()
	run, lanes := r.run(8), 32
	for cols%(lanes*run) != 0 {
		lanes /= 2
	}
	if lanes < 8 {
		lanes = 1 << bits.Len(uint(cols/run))
	}
	rowsAtOnce, perRow := 32/lanes, asm.CeilDiv(cols, lanes*run)*run
	rows := rowsAtOnce
	for 2*rows/rowsAtOnce*perRow <= min(16*run, r.elements()) {
		rows *= 2
	}

	tail, n := body.NewTail(g.Kernel, r.tail), g.Size(r.cols())
	down, right := g.Div(g.Lane(), lanes), g.Mul(g.Rem(g.Lane(), lanes), run)
	g.eachJob(func(job, parity asm.Value) {
		left, find := locate(job)
		col, end := g.Add(left, right), g.Min(g.Add(left, cols), n)
		g.AwaitPhase(g.handed, parity)
		g.For(g.Mul(g.Sub(g.warp, g.multipliers()+1), rows), g.handover.Rows, finishers*rows, func(top asm.Value) {
			top = g.Add(top, down)
			from := asm.Shared.At(g.Index(g.MulAdd(top, pitch, g.handover.Base), g.Min(right, cols-run), 2))
			var elements []body.Element
			for i := 0; i < rows; i += rowsAtOnce {
				row, exists := find(g.Add(top, i))
				for j := 0; j < cols; j += lanes * run {
					e := body.Element{
						Row:    body.Coord{Base: row, Valid: exists},
						Column: body.Coord{Base: col, Multiple: run, Plus: j, Valid: g.Lt(g.Add(col, j), end)},
					}
					for _, e.Value = range body.Load(g.Kernel, g.dtype, run, from.Plus(i*pitch+2*j)) {
						elements = append(elements, e)
						e.Column.Plus++
					}
				}
			}
			tail.Apply(elements)
		})
		g.Arrive(g.taken)
	})
}
