package gemm

import (
	"sync"
	"unsafe"

	"github.com/weft-ml/weft/backend"
	"github.com/weft-ml/weft/backend/cpu/internal/pool"
	"github.com/weft-ml/weft/backend/cpu/internal/simd"
)

// A squareBlock multiplies pairs with AMX, a strip of rows at a time. Edges go by way of copies that are whole squares.
type squareBlock struct {
	squares func(*simd.Squares)
	a, c    simd.Layout

	copyA, copyLast *simd.Call
	merge           [2]*simd.Call // from the sums to C, by whether they are added

	emulator
}

const (
	side, step   = simd.SquareSide, simd.SquareStep
	squaresWidth = 128 // columns whose sums are made at a time
	squaresDepth = 512 // the most pairs that are summed at a time
)

// A squareRoom is where a squareBlock makes its copies. Its size aligns it with a page.
type squareRoom struct {
	a    [side][squaresDepth + step]uint32
	last [step][squaresWidth]uint32
	sums [side][squaresWidth]float32
	emulatorRoom
	call simd.Squares
}

var squareRooms = sync.Pool{New: func() any { return new(squareRoom) }}

// adjacent has the offsets of steps that follow each other.
var adjacent = func() (offsets [squaresDepth/step + 1]int) {
	for i := range offsets {
		offsets[i] = 4 * step * i
	}
	return offsets
}()

// as returns l with another type of the same size.
func as(t backend.DType, l simd.Layout) simd.Layout {
	l.Type = t
	return l
}

func newSquareBlock(set *simd.Set, a simd.Layout, b Panels, c simd.Layout) *squareBlock {
	strip, wide := simd.Dense(backend.F32, squaresDepth+step), simd.Dense(backend.F32, squaresWidth)
	return &squareBlock{
		squares: set.Pairs.Squares, a: a, c: c, emulator: newEmulator(set, strip, b, wide),
		copyA: set.Copy(strip, as(backend.F32, a)), copyLast: set.Copy(wide, as(backend.F32, b.Layout)),
		merge: [2]*simd.Call{set.Copy(c, wide), set.Op(backend.Add, c, c, wide)},
	}
}

// multiply is [Block.Multiply]. Unless the factors are normal, it gives what AMX would if that kept denormals.
func (p *squareBlock) multiply(w *pool.Worker, c, a, b unsafe.Pointer, m, n, k int, add, normal bool) {
	for ; k > squaresDepth; k, add = k-squaresDepth, true {
		p.multiply(w, c, a, b, m, n, squaresDepth, add, normal)
		a, b = p.a.At(a, 0, squaresDepth), p.b.At(b, squaresDepth, 0)
	}
	r := squareRooms.Get().(*squareRoom)
	defer squareRooms.Put(r)
	for i := 0; i < m; i += side {
		rows, s := min(side, m-i), &r.call
		*s = simd.Squares{A: p.a.At(a, i, 0), ARow: 4 * p.a.Row, BRow: 4 * p.b.Row, BPanel: 4 * p.b.Next, LastRow: 4 * squaresWidth, Strips: 1, Steps: k / step, Offsets: &adjacent[0]}
		if rows < side || p.a.Col != 1 || !normal {
			for row := range rows {
				clear(r.a[row][k:pool.RoundUp(k, step)])
			}
			p.copyA.Unary(unsafe.Pointer(&r.a), s.A, rows, k)
			s.A, s.ARow = unsafe.Pointer(&r.a), 4*len(r.a[0])
		}
		for j := 0; j < n; j += squaresWidth {
			corner := p.c.At(c, i, j)
			s.B, s.Columns = p.b.At(b, 0, j), min(squaresWidth, n-j)
			direct := normal && !add && rows == side && s.Columns%side == 0
			if s.C, s.CRow = unsafe.Pointer(&r.sums), 4*squaresWidth; direct {
				s.C, s.CRow = corner, 4*p.c.Row
			}
			if normal {
				p.padLast(r, k)
				takeAhead(w, s)
				p.squares(s)
			} else {
				p.emulate(w, &r.emulatorRoom, s.C, s.A, s.B, adjacent[:], rows, s.Columns, k)
			}
			if add {
				p.merge[1].Binary(corner, corner, s.C, rows, s.Columns)
			} else if !direct {
				p.merge[0].Unary(corner, s.C, rows, s.Columns)
			}
		}
	}
	r.call = simd.Squares{}
}

// takeAhead gives a call its share of what the worker is to fetch.
func takeAhead(w *pool.Worker, s *simd.Squares) {
	if s.Runs = 0; w.Ahead.Pending() && s.Steps > 0 {
		s.Ahead, s.Stride, s.Runs, s.Lines = w.Ahead.Take(simd.SquareLines * s.Strips * s.Steps * pool.Blocks(s.Columns, side))
	}
}

// padLast gives a call its last step, if that is not whole. What follows in B may be no number.
func (p *squareBlock) padLast(r *squareRoom, k int) {
	if rest := k % step; rest > 0 {
		clear(r.last[rest:])
		for j, s := 0, &r.call; j < s.Columns; j += p.b.Width {
			p.copyLast.Unary(unsafe.Pointer(&r.last[0][j]), p.b.At(s.B, k-rest, j), rest, min(p.b.Width, s.Columns-j))
		}
		r.call.Last = unsafe.Pointer(&r.last)
	}
}
