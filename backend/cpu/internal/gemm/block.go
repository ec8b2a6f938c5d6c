// Package gemm multiplies matrices. A [Block] multiplies those that are in the cache, tile by tile;
// [Compile] cuts large ones into such blocks and shares them among threads.
package gemm

import (
	"unsafe"

	"github.com/weft-ml/weft/backend"
	"github.com/weft-ml/weft/backend/cpu/internal/pool"
	"github.com/weft-ml/weft/backend/cpu/internal/simd"
)

// Panels is the layout of the right factor of a [Block]: strips of columns, each as wide as a tile.
type Panels struct {
	simd.Layout     // within a panel
	Width       int // columns in a panel
	Next        int // elements from one panel to the next
}

// InPlace returns the panels of a matrix whose columns are adjacent, where it is.
func InPlace(set *simd.Set, b simd.Layout) Panels {
	width := set.TileVectors * set.VectorBytes / b.Type.Size()
	return Panels{b, width, width}
}

// At returns the address of element (i, j), where j is the first column of a panel.
func (p *Panels) At(b unsafe.Pointer, i, j int) unsafe.Pointer {
	return unsafe.Add(b, (j/p.Width*p.Next+i*p.Row)*p.Type.Size())
}

// Element is At for any column.
func (p *Panels) Element(b unsafe.Pointer, i, j int) unsafe.Pointer {
	return p.Layout.At(p.At(b, i, j), 0, j%p.Width)
}

// A Block multiplies matrices of fixed layouts, all F32 or all F64.
type Block struct {
	tiles   *simd.TileTable
	a, c    simd.Layout
	b       Panels
	lanes   int
	padded  bool
	across  simd.Steps // from tile to tile along a strip of C
	down    simd.Steps // from tile to tile down a panel
	toSpare simd.Steps
	merge   [2]*simd.Call // from the spare tile to C, by whether it is added
}

// NewBlock returns a multiplier. The columns of c must be adjacent, and its rows have room for whole
// vectors if it is padded.
func NewBlock(set *simd.Set, a simd.Layout, b Panels, c simd.Layout, padded bool) *Block {
	size := c.Type.Size()
	steps := simd.Steps{ARow: a.Row * size, ACol: a.Col * size, BRow: b.Row * size, CRow: c.Row * size}
	m := &Block{
		tiles: &set.Tiles[c.Type], a: a, b: b, c: c, lanes: set.VectorBytes / size, padded: padded,
		across: steps, down: steps, toSpare: steps,
	}
	m.across.NextB, m.across.NextC = b.Next*size, b.Width*size
	m.down.NextA, m.down.NextC = simd.TileRows*steps.ARow, simd.TileRows*steps.CRow
	m.toSpare.CRow = b.Width * size
	spare := simd.Dense(c.Type, b.Width)
	m.merge = [2]*simd.Call{set.Copy(c, spare), set.Op(backend.Add, c, c, spare)}
	return m
}

// strip returns the rows of the tile that starts the given number of them. The last two tiles share theirs evenly, since
// one of a row or two has too few sums to keep the processor busy.
func strip(rows int) int {
	if rows > simd.TileRows && rows < simd.TileRows+4 {
		return (rows + 1) / 2
	}
	return min(rows, simd.TileRows)
}

// Multiply sets the m×n matrix c to a·b, or adds that to it, and meanwhile fetches what w has listed.
func (p *Block) Multiply(w *pool.Worker, c, a, b unsafe.Pointer, m, n, k int, add bool) {
	adding := 0
	if add {
		adding = 1
	}
	if p.padded {
		n = pool.RoundUp(n, p.lanes)
	}
	// A shallow panel of B stays in the first-level cache while the strips of A go down it. If it is
	// deep, or the strips are few, each strip stays there and goes across the panels.
	j, panels := 0, n/p.b.Width
	if panels > 1 && (m <= 2*simd.TileRows || k > 256) {
		for i := 0; i < m; i += strip(m - i) {
			p.run(w, strip(m-i), p.b.Width/p.lanes, p.c.At(c, i, 0), p.a.At(a, i, 0), b, &p.across, k, panels, adding)
		}
		j = panels * p.b.Width
	}
	for ; j < n; j += p.b.Width {
		columns := min(p.b.Width, n-j)
		c, b, vectors := p.c.At(c, 0, j), p.b.At(b, 0, j), pool.Blocks(columns, p.lanes)
		for i := 0; i < m; {
			rows, count, corner := strip(m-i), 1, p.c.At(c, i, 0)
			if columns%p.lanes == 0 {
				if rows == simd.TileRows { // all but the last two, unless those are whole too
					count = max((m-i)/rows-min((m-i)%rows, 1), 1)
				}
				p.run(w, rows, vectors, corner, p.a.At(a, i, 0), b, &p.down, k, count, adding)
			} else {
				spare := unsafe.Pointer(&w.Spare)
				p.run(w, rows, vectors, spare, p.a.At(a, i, 0), b, &p.toSpare, k, 1, 0)
				if add {
					p.merge[1].Binary(corner, corner, spare, rows, columns)
				} else {
					p.merge[0].Unary(corner, spare, rows, columns)
				}
			}
			i += rows * count
		}
	}
}

// run computes count tiles, which fetch what w has listed for as long as there is any.
func (p *Block) run(w *pool.Worker, rows, vectors int, c, a, b unsafe.Pointer, s *simd.Steps, k, count, add int) {
	const fmasPerLine = 32 // a line in sixteen cycles is about all that memory gives
	tile, most := p.tiles[rows][vectors], 1+k*rows*vectors/fmasPerLine
	for done := 0; done < count; done++ {
		c, a, b := unsafe.Add(c, done*s.NextC), unsafe.Add(a, done*s.NextA), unsafe.Add(b, done*s.NextB)
		if !w.Ahead.Pending() {
			tile(c, a, b, s, k, count-done, add, 0, 0, 0, 0)
			return
		}
		ahead, stride, runs, lines := w.Ahead.Take(min(most, k))
		tile(c, a, b, s, k-runs*lines, 1, add, ahead, stride, runs, lines)
	}
}
