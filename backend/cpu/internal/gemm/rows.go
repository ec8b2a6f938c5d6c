package gemm

import (
	"slices"
	"unsafe"

	"github.com/weft-ml/weft/backend"
	"github.com/weft-ml/weft/backend/cpu/internal/pool"
	"github.com/weft-ml/weft/backend/cpu/internal/simd"
)

// Rows that are multiplied by a weight get the same bits however many of them there are: every way to do it sums
// [Depth] terms at a time, in order, and adds up those sums in order.

// Depth returns how many of the k terms of a row in type t are summed at a time: all, or a multiple of 32.
func Depth(set *simd.Set, t backend.DType, k int) int {
	dense := matrix{Layout: simd.Dense(t, 0)}
	terms, _ := matMul{m: band, a: dense, b: dense, c: dense}.deepest(set)
	return min(k, pool.Even(k, terms, 32))
}

// RowsWidth is the most columns that [Rows] computes at a time.
const RowsWidth = 64

// Rows multiplies rows of F32, whose number is known only then, by a weight.
type Rows struct {
	set      *simd.Set
	x, w, y  simd.Layout
	k, depth int
	packer   *Packer
	block    *Block

	// Local is the bytes of a worker's memory that Multiply needs.
	Local int
}

// NewRows returns a multiplier of x by the k rows of w. The rows of y have room for RowsWidth columns.
func NewRows(set *simd.Set, y, x, w simd.Layout, k, depth int) *Rows {
	packer := NewPacker(set, w, depth, RowsWidth)
	return &Rows{set, x, w, y, k, depth, packer, NewBlock(set, x, packer.Panels, y, true), packer.Bytes}
}

// Multiply adds x·w, of m rows and n columns, to y, and meanwhile fetches the columns that follow.
func (r *Rows) Multiply(worker *pool.Worker, local, y, x, w unsafe.Pointer, m, n int) {
	done := 0
	if r.w.Row == 1 && m <= someRows(r.set, r.w.Type) {
		done = r.turn(y, x, w, m, n)
	}
	for at := 0; at < r.k && done < n; at += r.depth {
		k := min(r.depth, r.k-at)
		r.packer.Pack(local, r.w.At(w, at, done), k, n-done)
		if worker.Ahead.Reset(); at+k < r.k {
			worker.Ahead.Add(r.w, w, at+k, done, min(r.depth, r.k-at-k), n-done)
		} else {
			worker.Ahead.Add(r.w, w, 0, n, r.depth, n)
		}
		r.block.Multiply(worker, r.y.At(y, 0, done), r.x.At(x, 0, at), local, m, n-done, k, true)
	}
}

// someRows returns the most for which a weight is transposed again for each strip of them. Memory is then busy all the
// time, which it is not while a weight is packed. But short strips do little else than transpose.
func someRows(set *simd.Set, t backend.DType) int {
	strip := len(set.TurnedRows[t])
	if strip < 2*simd.TileRows {
		return 2 * strip
	}
	return 3 * strip
}

// turn multiplies by as many columns as fill whole routines, and returns their number.
func (r *Rows) turn(y, x, w unsafe.Pointer, m, n int) (done int) {
	routines, size := r.set.TurnedRows[r.w.Type], r.w.Type.Size() // Several strips have three rows or more each, and so equal columns.
	columns, pace := r.set.TurnedColumns(m), pool.Blocks(simd.Line, pool.Blocks(m, len(routines)))
	for ; done+columns <= n; done += columns {
		ahead := uintptr(r.w.At(w, 0, done)) + uintptr(columns*r.w.Col*size)
		for at := 0; at < r.k; at += r.depth {
			k := min(r.depth, r.k-at)
			Strips(m, len(routines), func(i, rows int) {
				routines[rows-1](r.y.At(y, i, done), r.x.At(x, i, at), r.w.At(w, at, done), 4*r.y.Row, 4*r.x.Row, r.w.Col*size, k, ahead, pace)
				ahead += uintptr(k * columns * size * pace / simd.Line)
			})
		}
	}
	return done
}

var minusZero = slices.Repeat([]uint32{1 << 31}, RowsWidth)

// Nothing returns the address of a row of the F32 that changes no bit of what is added to it, -0.
func Nothing() unsafe.Pointer { return unsafe.Pointer(&minusZero[0]) }

// turns reports whether p, rows by a weight, is for [turned].
func (p matMul) turns(set *simd.Set) bool {
	return p.m <= max(len(set.TurnedRows[p.b.Type]), fewRows) || p.m <= someRows(set, p.b.Type) && p.n*p.k*p.b.Type.Size() > CacheBytes(set)
}

// turned multiplies some rows by a weight, reading it once, as it is.
func turned(target pool.Target, p matMul) pool.Plan {
	x, y := simd.Dense(backend.F32, pool.RoundUp(p.k, 16)+16), simd.Dense(backend.F32, RowsWidth)
	rows := NewRows(target.Set, y, x, p.b.Layout, p.k, p.terms)
	var local pool.Space
	xAt, yAt, rowsAt := local.Take(4*p.m*x.Row), local.Take(4*p.m*y.Row), local.Take(rows.Local)
	widen, reset, round := target.Copy(x, p.a.Layout), target.Fill(y), target.Copy(p.c.Layout, y)

	const unit = RowsWidth / 2
	run := func(w *pool.Worker, args pool.Args, first, end int) {
		xs, ys := unsafe.Add(w.Local, xAt), unsafe.Add(w.Local, yAt)
		if w.Memo == 0 {
			widen.Unary(xs, p.a.at(args, 0, 0, 0), p.m, p.k)
			w.Memo = 1
		}
		for j, end := first*unit, min(end*unit, p.n); j < end; j += RowsWidth {
			n := min(RowsWidth, end-j)
			reset.Unary(ys, Nothing(), p.m, RowsWidth)
			rows.Multiply(w, unsafe.Add(w.Local, rowsAt), ys, xs, p.b.at(args, 0, 0, j), p.m, n)
			round.Unary(p.c.at(args, 0, 0, j), ys, p.m, n)
		}
	}
	return pool.Plan{Phases: []pool.Phase{target.Each(pool.Blocks(p.n, unit), p.cycles(target), int(local), run)}}
}

// Strips calls tile for each of the fewest strips of up to most rows that cover m, which are as even as can be.
func Strips(m, most int, tile func(first, rows int)) {
	for count, first := pool.Blocks(m, most), 0; count > 0; count-- {
		rows := pool.Blocks(m-first, count)
		tile(first, rows)
		first += rows
	}
}
