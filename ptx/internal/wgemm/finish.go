package wgemm

import (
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
	summing bool           // whether the tail has column sums

	// If the tail has column sums, part returns the address for a job's part of one of them.
	part func(sum int, job, col asm.Value) asm.Value
}

// newResult returns the head of a kernel, and its result if it is fused.
func newResult(kernel backend.Kernel) (backend.Kernel, result) {
	r := result{scratch: len(kernel.Operands())}
	if f, ok := kernel.(*backend.Fused); ok {
		kernel, r.fused, r.tail = f.Head, f, nest.Epilogue(f)
		r.summing = r.tail.ColumnSums() != nil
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

// work returns about how many instructions the tail takes for each element.
func (r result) work() (instructions int) {
	const philox = 16
	for _, in := range r.tail.Body {
		if in.Op == backend.Philox {
			instructions += philox
		} else if in.Op != backend.Const {
			instructions++
		}
	}
	return instructions
}

// elements returns how many a thread of the epilogue has registers for.
func (r result) elements() int {
	matrices := slices.DeleteFunc(r.tail.Loaded(), func(a nest.Array) bool { return slices.Contains(a.Strides, 0) })
	switch {
	case len(matrices) > 2: // as in an optimiser's update
		return 8
	case len(matrices) > 0 || r.work() > 24:
		return 16
	}
	return 32
}

// vector returns how many adjacent columns fill 16 bytes of the widest matrix that the tail moves. With
// more, each access of a warp would use half of every sector.
func (r result) vector() int {
	wide := slices.ContainsFunc(r.tail.Body, func(in backend.Instr) bool {
		return nest.Accesses(in) && in.Type.Size() > 2 && !slices.Contains(r.tail.Args[in.Index].Strides, 0)
	})
	if wide && !r.summing {
		return 4
	}
	return 8
}

func (r result) cols() int { return r.tail.Axes[1].Size }

// handOver rounds a warp's sums into the handover tile, once the finishers are done with the last.
// Square gives the lane's address for the 16 columns from col on.
func (g *pipeline) handOver(sums []asm.Value, parity asm.Value, transpose bool, square func(col int) asm.Address) {
	g.AwaitPhase(g.taken, parity)
	biased := g.bias.adder()
	for col := 0; col < g.width; col += 16 {
		var blocks []asm.Value
		for pair := range slices.Chunk(biased(col, sums[col/2:][:8]), 2) {
			blocks = append(blocks, g.NarrowPair(body.Halves[g.dtype], pair[0], pair[1]))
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
