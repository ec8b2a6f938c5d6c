package gemm

import (
	"unsafe"

	"github.com/weft-ml/weft/backend"
	"github.com/weft-ml/weft/backend/cpu/internal/pool"
	"github.com/weft-ml/weft/backend/cpu/internal/simd"
)

// An emulator does in F32 what [simd.Squares] does, in the same order, and so keeps denormals.
type emulator struct {
	b                 Panels
	splitA, splitB    [2]*simd.Call // take the low and the high halves of pairs
	halves            *Block
	reset, accumulate *simd.Call
}

type emulatorRoom struct {
	part  [side][squaresWidth]float32
	halfA [side][step]float32
	halfB [step][squaresWidth]float32
}

func newEmulator(set *simd.Set, a simd.Layout, b Panels, c simd.Layout) emulator {
	wide, narrow := simd.Dense(backend.F32, squaresWidth), simd.Dense(backend.F32, step)
	split := func(dst, src simd.Layout) [2]*simd.Call {
		dst, src, one := as(backend.I32, dst), as(backend.I32, src), simd.Layout{Type: backend.I32}
		return [2]*simd.Call{set.Op(backend.Shl, dst, src, one), set.Op(backend.And, dst, src, one)}
	}
	return emulator{
		b: b, splitA: split(narrow, a), splitB: split(wide, b.Layout),
		halves: NewBlock(set, narrow, InPlace(set, wide), wide, true), reset: set.Fill(c), accumulate: set.Op(backend.Add, c, c, wide),
	}
}

// halfOf has the operands by which a shift and a mask make F32 of the halves of a pair.
var halfOf = [2]uint32{16, 0xffff0000}

// emulate sets up to side rows and squaresWidth columns of c to the sums of k pairs, whose steps are at the given offsets in a.
func (e *emulator) emulate(w *pool.Worker, r *emulatorRoom, c, a, b unsafe.Pointer, offsets []int, m, n, k int) {
	part := unsafe.Pointer(&r.part)
	e.reset.Unary(c, simd.Zero(), m, n)
	for first := 0; first < k; first += step {
		terms := min(step, k-first)
		for half := range halfOf {
			operand := unsafe.Pointer(&halfOf[half])
			e.splitA[half].Binary(unsafe.Pointer(&r.halfA), unsafe.Add(a, offsets[first/step]), operand, m, terms)
			for j := 0; j < n; j += e.b.Width {
				e.splitB[half].Binary(unsafe.Pointer(&r.halfB[0][j]), e.b.At(b, first, j), operand, terms, min(e.b.Width, n-j))
			}
			e.halves.Multiply(w, part, unsafe.Pointer(&r.halfA), unsafe.Pointer(&r.halfB), m, n, terms, half == 1)
		}
		e.accumulate.Binary(c, c, part, m, n)
	}
}
