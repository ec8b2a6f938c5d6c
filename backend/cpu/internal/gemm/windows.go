package gemm

import (
	"unsafe"

	"github.com/weft-ml/weft/backend/cpu/internal/pool"
	"github.com/weft-ml/weft/backend/cpu/internal/simd"
)

// Windows multiplies with AMX rows of pairs that are read where they lie, and whose steps are at any offsets, as a convolution's are.
type Windows struct {
	squares func(*simd.Squares)
	a, c    simd.Layout
	offsets []int // in bytes
	emulator
}

// NewWindows returns such a multiplier. The rows of a must be readable, and c must have room, for whole squares.
func NewWindows(set *simd.Set, a simd.Layout, offsets []int, b Panels, c simd.Layout) *Windows {
	return &Windows{set.Pairs.Squares, a, c, offsets, newEmulator(set, a, b, c)}
}

// Multiply sets m rows and n columns of c. It is faster if the factors are [simd.Normal], and gives the same bits.
func (p *Windows) Multiply(w *pool.Worker, c, a, b unsafe.Pointer, m, n int, normal bool) {
	r := squareRooms.Get().(*squareRoom)
	defer squareRooms.Put(r)
	if s := &r.call; normal {
		*s = simd.Squares{
			C: c, A: a, B: b, CRow: 4 * p.c.Row, ARow: 4 * p.a.Row, BRow: 4 * p.b.Row, BPanel: 4 * p.b.Next,
			Strips: pool.Blocks(m, side), Columns: n, Steps: len(p.offsets), Offsets: &p.offsets[0],
		}
		takeAhead(w, s)
		p.squares(s)
		*s = simd.Squares{}
		return
	}
	for i := 0; i < m; i += side {
		for j := 0; j < n; j += squaresWidth {
			p.emulate(w, &r.emulatorRoom, p.c.At(c, i, j), p.a.At(a, i, 0), p.b.At(b, 0, j), p.offsets, min(side, m-i), min(squaresWidth, n-j), step*len(p.offsets))
		}
	}
}
