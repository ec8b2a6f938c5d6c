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
	b       Panels

	copyA, copyLast *simd.Call
	merge           [2]*simd.Call // from the sums to C, by whether they are added

	// These do what AMX does in F32, and so keep denormals.
	splitA, splitB [2]*simd.Call // take the low and the high halves of pairs
	halves         *Block
	accumulate     *simd.Call
}

const (
	side, step   = simd.SquareSide, simd.SquareStep
	squaresWidth = 128 // columns whose sums are made at a time
	squaresDepth = 512 // the most pairs that are summed at a time
)

// A squareRoom is where a squareBlock makes its copies. Its size aligns it with a page.
type squareRoom struct {
	a          [side][squaresDepth + step]uint32
	last       [step][squaresWidth]uint32
	sums, part [side][squaresWidth]float32
	halfA      [side][step]float32
	halfB      [step][squaresWidth]float32
	call       simd.Squares
}

var squareRooms = sync.Pool{New: func() any { return new(squareRoom) }}

func newSquareBlock(set *simd.Set, a simd.Layout, b Panels, c simd.Layout) *squareBlock {
	as := func(t backend.DType, l simd.Layout) simd.Layout { return simd.Layout{Type: t, Row: l.Row, Col: l.Col} }
	strip, wide, narrow := simd.Dense(backend.F32, squaresDepth+step), simd.Dense(backend.F32, squaresWidth), simd.Dense(backend.F32, step)
	split := func(dst, src simd.Layout) [2]*simd.Call {
		dst, src = as(backend.I32, dst), as(backend.I32, src)
		return [2]*simd.Call{set.Op(backend.Shl, dst, src, simd.Layout{Type: backend.I32}), set.Op(backend.And, dst, src, simd.Layout{Type: backend.I32})}
	}
	return &squareBlock{
		squares: set.Pairs.Squares, a: a, b: b, c: c,
		copyA: set.Copy(strip, as(backend.F32, a)), copyLast: set.Copy(wide, as(backend.F32, b.Layout)),
		merge:  [2]*simd.Call{set.Copy(c, wide), set.Op(backend.Add, c, c, wide)},
		splitA: split(narrow, strip), splitB: split(wide, b.Layout),
		halves: NewBlock(set, narrow, InPlace(set, wide), wide, true), accumulate: set.Op(backend.Add, wide, wide, wide),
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
		*s = simd.Squares{A: p.a.At(a, i, 0), ARow: 4 * p.a.Row, BRow: 4 * p.b.Row, BPanel: 4 * p.b.Next, LastRow: 4 * squaresWidth, Steps: k / step}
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
				if s.Runs = 0; w.Ahead.Pending() && s.Steps > 0 {
					s.Ahead, s.Stride, s.Runs, s.Lines = w.Ahead.Take(simd.SquareLines * s.Steps * pool.Blocks(s.Columns, side))
				}
				p.squares(s)
			} else {
				p.emulate(w, r, rows, k)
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

// eachPanel calls f for the panels of B in a call, from the given row on.
func (p *squareBlock) eachPanel(s *simd.Squares, row int, f func(panel unsafe.Pointer, j, columns int)) {
	for j := 0; j < s.Columns; j += p.b.Width {
		f(p.b.At(s.B, row, j), j, min(p.b.Width, s.Columns-j))
	}
}

// padLast gives a call its last step, if that is not whole. What follows in B may be no number.
func (p *squareBlock) padLast(r *squareRoom, k int) {
	if rest := k % step; rest > 0 {
		clear(r.last[rest:])
		p.eachPanel(&r.call, k-rest, func(panel unsafe.Pointer, j, columns int) {
			p.copyLast.Unary(unsafe.Pointer(&r.last[0][j]), panel, rest, columns)
		})
		r.call.Last = unsafe.Pointer(&r.last)
	}
}

// halfOf has the operands by which a shift and a mask make F32 of the halves of a pair.
var halfOf = [2]uint32{16, 0xffff0000}

// emulate makes the sums of a call, in the order of [simd.Squares].
func (p *squareBlock) emulate(w *pool.Worker, r *squareRoom, rows, k int) {
	sums, part, n := unsafe.Pointer(&r.sums), unsafe.Pointer(&r.part), r.call.Columns
	clear(r.sums[:rows])
	for first := 0; first < k; first += step {
		terms := min(step, k-first)
		for half := range halfOf {
			operand := unsafe.Pointer(&halfOf[half])
			p.splitA[half].Binary(unsafe.Pointer(&r.halfA), unsafe.Pointer(&r.a[0][first]), operand, rows, terms)
			p.eachPanel(&r.call, first, func(panel unsafe.Pointer, j, columns int) {
				p.splitB[half].Binary(unsafe.Pointer(&r.halfB[0][j]), panel, operand, terms, columns)
			})
			p.halves.Multiply(w, part, unsafe.Pointer(&r.halfA), unsafe.Pointer(&r.halfB), rows, n, terms, half == 1)
		}
		p.accumulate.Binary(sums, sums, part, rows, n)
	}
}
