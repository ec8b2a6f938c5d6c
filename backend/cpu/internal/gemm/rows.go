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
	set       *simd.Set
	x, w, y   simd.Layout
	k, depth  int
	cached    bool       // whether the weight is small enough to be in the second-level cache
	likeAMX   bool       // whether it sums in that order, for which there must be few rows and whole vectors of columns
	zero, add *simd.Call // of the sums of [Rows.stage]
	packer    *Packer
	block     *Block

	// Local is the bytes of a worker's memory that Multiply needs.
	Local int
}

// NewRows returns a multiplier of x by the k rows and n columns of w. The rows of y have room for RowsWidth columns.
func NewRows(set *simd.Set, y, x, w simd.Layout, k, n, depth int) *Rows {
	packer, sums := NewPacker(set, w, depth, RowsWidth), simd.Dense(backend.F32, stagedWidth)
	return &Rows{
		set: set, x: x, w: w, y: y, k: k, depth: depth, cached: n*k*w.Type.Size() <= CacheBytes(set),
		zero: set.Fill(sums), add: set.Op(backend.Add, y, sums, y),
		packer: packer, block: NewBlock(set, x, packer.Panels, y, true), Local: max(packer.Bytes, stageBytes+4*band*stagedWidth),
	}
}

// Multiply adds x·w, of m rows and n columns, to y, and meanwhile fetches the columns that follow.
func (r *Rows) Multiply(worker *pool.Worker, local, y, x, w unsafe.Pointer, m, n int) {
	done := 0
	switch {
	case r.w.Row != 1 || m > someRows(r.set, r.w.Type):
	case m > len(r.set.TurnedRows[r.w.Type]) && r.set.ResumedTiles[1] != nil:
		done = r.stage(local, y, x, w, m, n)
	default:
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

// someRows returns the most for which a weight is transposed as it is read. Memory is then busy all the time, which it is not
// while a weight is packed.
func someRows(set *simd.Set, t backend.DType) int {
	strip := len(set.TurnedRows[t])
	if strip > 0 && set.ResumedTiles[1] != nil {
		return band
	}
	return 3 * strip
}

// turn multiplies by as many columns as fill whole routines, and returns their number.
func (r *Rows) turn(y, x, w unsafe.Pointer, m, n int) (done int) {
	routines, size, columns := r.set.TurnedRows[r.w.Type], r.w.Type.Size(), r.set.VectorBytes/4
	// A row or two wait for each sum before the next term, unless there are two vectors of them. But memory is a
	// quarter slower when so many rows are read at a time, so that is for where it is not the limit.
	if wide := r.set.WideTurnedRows[r.w.Type]; r.likeAMX {
		routines = r.set.Pairs.TurnedRows[:]
	} else if m <= len(wide) && (r.cached || columns*size < 32) {
		routines, columns = wide, 2*columns
	}
	streams := r.set.TurnedStreams(columns)
	pace, apart := pool.Blocks(simd.Line, pool.Blocks(m, len(routines))), columns/streams*r.w.Col*size
	if streams == 1 {
		apart = pace
	}
	for ; done+columns <= n; done += columns {
		ahead := uintptr(r.w.At(w, 0, done)) + uintptr(columns*r.w.Col*size)
		for at := 0; at < r.k; at += r.depth {
			k := min(r.depth, r.k-at)
			Strips(m, len(routines), func(i, rows int) {
				routines[rows-1](r.y.At(y, i, done), r.x.At(x, i, at), r.w.At(w, at, done), 4*r.y.Row, 4*r.x.Row, r.w.Col*size, k, ahead, apart, pace-(streams-1)*apart)
				ahead += uintptr(k * columns / streams * size * pace / simd.Line)
			})
		}
	}
	return done
}

// The transposed terms of [Rows.stage] stay in the first-level cache.
const (
	stagedWidth, stagedTerms = backend.Band, 256
	stageBytes               = 4 * stagedWidth * stagedTerms
)

// stage is turn for more rows than one routine takes. It transposes some terms at a time, once for all the strips.
func (r *Rows) stage(local, y, x, w unsafe.Pointer, m, n int) (done int) {
	lanes, size, turn, sums := r.set.VectorBytes/4, r.w.Type.Size(), r.set.Turns[r.w.Type], unsafe.Add(local, stageBytes)
	pace := pool.Blocks(stagedWidth*size, pool.Blocks(m, simd.TileRows))
	for ; done+stagedWidth <= n; done += stagedWidth {
		ahead := uintptr(r.w.At(w, 0, done)) + uintptr(stagedWidth*r.w.Col*size)
		for first := 0; first < r.k; first += r.depth {
			r.zero.Unary(sums, simd.Zero(), 1, m*stagedWidth)
			for at, end := first, min(first+r.depth, r.k); at < end; at += stagedTerms {
				k := min(stagedTerms, end-at)
				for j := 0; j < stagedWidth; j += lanes {
					turn(unsafe.Add(local, 4*j), r.w.At(w, at, done+j), 4*stagedWidth, r.w.Col*size, k)
				}
				Strips(m, simd.TileRows, func(i, rows int) {
					r.set.ResumedTiles[rows](unsafe.Add(sums, 4*i*stagedWidth), r.x.At(x, i, at), local, 4*stagedWidth, 4*r.x.Row, 0, k, ahead, pace)
					ahead += uintptr(k * pace)
				})
			}
			r.add.Binary(r.y.At(y, 0, done), sums, r.y.At(y, 0, done), m, stagedWidth)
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
	rows := NewRows(target.Set, y, x, p.b.Layout, p.k, p.n, p.terms)
	rows.likeAMX = p.inSquares(target.Set)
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
