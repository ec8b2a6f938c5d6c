package gemm

import (
	"unsafe"

	"github.com/weft-ml/weft/backend/cpu/internal/pool"
	"github.com/weft-ml/weft/backend/cpu/internal/simd"
)

// A Packer copies a matrix of any layout into dense panels of its compute type.
type Packer struct {
	Panels
	// Bytes is the size of the memory that Pack writes to.
	Bytes int

	src        simd.Layout
	lanes      int
	copy, fill *simd.Call
	turn       simd.Turn  // for whole vectors of columns, if they must be transposed and there is a routine
	widen      *simd.Call // into the stage, for halves that must also be transposed
	stage      int        // its offset
}

// Rows of the source that are copied at a time. A few rows across all panels read memory in order;
// to transpose, long runs down a panel do.
const (
	straightRows = 16
	stagedRows   = 128
)

// NewPacker returns a packer for up to k rows and n columns.
func NewPacker(set *simd.Set, src simd.Layout, k, n int) *Packer {
	t := src.Type.Compute()
	lanes := set.VectorBytes / t.Size()
	width := min(set.TileVectors*lanes, pool.RoundUp(n, lanes))
	p := &Packer{Panels: Panels{simd.Dense(t, width), width, k * width}, src: src, lanes: lanes}
	if src.Col != 1 && src.Row == 1 {
		p.turn = set.Turns[src.Type]
	}
	var space pool.Space
	space.Take(pool.Blocks(n, width) * p.Next * t.Size())
	if src.Col != 1 && src.Row == 1 && src.Type != t {
		staged := simd.Dense(t, stagedRows)
		p.widen, p.stage = set.Copy(staged, src.Transposed()), space.Take(width*stagedRows*t.Size())
		src = staged.Transposed()
	}
	p.copy, p.fill, p.Bytes = set.Copy(p.Layout, src), set.Fill(p.Layout), int(space)
	return p
}

// Pack copies k rows and n columns from src to the panels at dst. It clears
// the rest of the last vector, where a stale denormal would be slow.
func (p *Packer) Pack(dst, src unsafe.Pointer, k, n int) {
	step, first := k, 0
	if p.turn != nil {
		for ; first+p.lanes <= n; first += p.lanes {
			p.turn(p.Element(dst, 0, first), p.src.At(src, 0, first), 4*p.Row, p.src.Col*p.src.Type.Size(), k)
		}
	}
	switch {
	case p.widen != nil:
		step = stagedRows
	case p.src.Col == 1 && n > p.Width:
		step = straightRows
	}
	for i := 0; i < k; i += step {
		for j := first; j < n; j += p.Width {
			to, from, rows, columns := p.Element(dst, i, j), p.src.At(src, i, j), min(step, k-i), min(p.Width, n-j)
			if p.widen != nil {
				p.widen.Unary(unsafe.Add(dst, p.stage), from, columns, rows)
				from = unsafe.Add(dst, p.stage)
			}
			if ragged := columns % p.lanes; ragged != 0 {
				p.fill.Unary(p.Layout.At(to, 0, columns-ragged), simd.Zero(), rows, p.lanes)
			}
			p.copy.Unary(to, from, rows, columns)
		}
	}
}
