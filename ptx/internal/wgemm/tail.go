package wgemm

import (
	"math/bits"
	"slices"

	"github.com/weft-ml/weft/backend"
	"github.com/weft-ml/weft/internal/kernel/nest"
	"github.com/weft-ml/weft/ptx/internal/asm"
	"github.com/weft-ml/weft/ptx/internal/body"
)

// A rowFinder returns the row of the result that is row i of the handover.
type rowFinder func(i asm.Value) (row, exists asm.Value)

// A finishing is how the finishers share the handover. A warp takes a few rows at a turn, and reads each with
// as many lanes as divide it evenly, unless those would be too few to fill a line of the cache.
type finishing struct {
	*pipeline
	result
	body *body.Tail

	tileCols, run, lanes int
	rows                 int       // of a turn
	down, right          asm.Value // where the lane starts
	streams              []stream
}

// A stream is a matrix that the tail loads in whole vectors. The finishers load it a turn ahead.
type stream struct {
	load        int // the instruction
	dtype       backend.DType
	base, pitch asm.Value
}

func (f *finishing) rowsAtOnce() int { return 32 / f.lanes }
func (f *finishing) perRow() int     { return asm.CeilDiv(f.tileCols, f.lanes*f.run) * f.run }

func (g *pipeline) newFinishing(r result) *finishing {
	f := &finishing{pipeline: g, result: r, body: body.NewTail(g.Kernel, r.tail), tileCols: 8 * g.handover.Chunks, run: r.run(r.vector()), lanes: 32}
	for f.tileCols%(f.lanes*f.run) != 0 {
		f.lanes /= 2
	}
	if f.lanes < 8 {
		f.lanes = 1 << bits.Len(uint(f.tileCols/f.run))
	}
	f.rows = f.rowsAtOnce()
	for 2*f.rows/f.rowsAtOnce()*f.perRow() <= min(16*f.run, r.elements()) {
		f.rows *= 2
	}
	f.down, f.right = g.Div(g.Lane(), f.lanes), g.Mul(g.Rem(g.Lane(), f.lanes), f.run)

	const maxWords = 24 // that a thread has registers for
	words := 0
	for i, in := range r.tail.Body {
		if in.Op != backend.Load || f.run == 1 {
			continue
		}
		a, size := r.tail.Array(in.Index), in.Type.Size()
		if a.Strides[0] != 0 && nest.VectorWidth(a.Operand, 1, f.run) == f.run && (size == 2 || size == 4) && f.run*size <= body.VectorBytes {
			words += f.rows / f.rowsAtOnce() * f.perRow() * size / 4
			f.streams = append(f.streams, stream{i, in.Type, body.Pointer(g.Kernel, a), g.Param(asm.Int(asm.U64, a.Strides[0]*size))})
		}
	}
	if words > maxWords {
		f.streams = nil
	}
	return f
}

// applyTail is the finishers' part, given where each job's tile starts and which rows it has.
func (g *pipeline) applyTail(r result, locate func(job asm.Value) (col asm.Value, find rowFinder)) {
	f, n := g.newFinishing(r), g.Size(r.cols())
	warp := g.Sub(g.warp, g.multipliers()+1)
	g.bias.fetch(g.Div(g.Block(0), g.blocks))()
	g.Arrive(g.taken)
	var totals [][]asm.Value
	if g.period > 0 {
		left, _ := locate(g.Block(0))
		totals = f.settle(left, n)
		defer f.addTotals(totals, g.Block(0), left, n)
	}
	g.eachJob(func(job, parity asm.Value) {
		left, find := locate(job)
		t := tileSite{g.Add(left, f.right), g.Min(g.Add(left, f.tileCols), n), find}
		stageBias := g.bias.fetch(g.Add(job, g.Div(g.Blocks(0), g.blocks)))
		if g.period == 0 {
			totals = f.newTotals()
		}
		first := g.Mul(warp, f.rows)
		next := f.fetch(t, first)
		for i, word := range next {
			next[i] = g.Var(word)
		}
		if g.period > 0 {
			f.prefetch(left, n, find)
		}
		g.AwaitPhase(g.handed, parity)
		g.For(first, g.handover.Rows, finishers*f.rows, func(top asm.Value) {
			fetched := make([]asm.Value, len(next))
			for i, word := range next {
				fetched[i] = g.Copy(word)
			}
			later := f.fetch(t, g.Add(top, finishers*f.rows))
			f.turn(t, top, fetched, totals)
			for i, word := range later {
				g.Set(next[i], word)
			}
		})
		if g.period == 0 && r.summing {
			f.addTotals(totals, job, left, n)
		}
		stageBias()
		g.Arrive(g.taken)
	})
}

// A tileSite is where a tile lies in the result: the lane's first column, the end of its columns, and its rows.
type tileSite struct {
	col, end asm.Value
	find     rowFinder
}

// eachVector calls visit with the first element of each of the lane's vectors in a turn, and how far that is from the first of all.
func (f *finishing) eachVector(t tileSite, top asm.Value, visit func(e body.Element, down, right int)) {
	for i := 0; i < f.rows; i += f.rowsAtOnce() {
		row, exists := t.find(f.Add(f.Add(top, f.down), i))
		for j := 0; j < f.tileCols; j += f.lanes * f.run {
			visit(body.Element{
				Row:    body.Coord{Base: row, Valid: exists},
				Column: body.Coord{Base: t.col, Multiple: f.run, Plus: j, Valid: f.Lt(f.Add(t.col, j), t.end)},
			}, i, j)
		}
	}
}

// fetch starts to load the streams, one after the other, for a turn that need not exist.
func (f *finishing) fetch(t tileSite, top asm.Value) (words []asm.Value) {
	for _, s := range f.streams {
		f.eachVector(t, top, func(e body.Element, _, right int) {
			at := asm.Global.At(f.Index(f.MulAdd(f.Convert(asm.U64, e.Row.Base), s.pitch, s.base), t.col, s.dtype.Size()))
			f.When(f.Both(f.Both(f.Lt(top, f.handover.Rows), e.Row.Valid), e.Column.Valid), func() {
				words = append(words, body.LoadWords(f.Kernel, s.dtype, f.run, at.Plus(right*s.dtype.Size()))...)
			})
		})
	}
	return words
}

// prefetch asks the L2 cache for the streams of a tile, whose columns go from left to at most end.
func (f *finishing) prefetch(left, end asm.Value, find rowFinder) {
	const piece = 64 // bytes
	f.For(f.finisher(), f.handover.Rows, 32*finishers, func(i asm.Value) {
		row, exists := find(i)
		for _, s := range f.streams {
			size := s.dtype.Size()
			at := asm.Global.At(f.Index(f.MulAdd(f.Convert(asm.U64, row), s.pitch, s.base), left, size))
			for col := 0; col < f.tileCols; col += piece / size {
				f.When(f.Both(exists, f.Lt(f.Add(left, col), end)), func() { f.Emit("prefetch.global.L2", at.Plus(col*size)) })
			}
		}
	})
}

// turn applies the tail to the warp's rows from top on, and adds to the totals of any column sums.
func (f *finishing) turn(t tileSite, top asm.Value, fetched []asm.Value, totals [][]asm.Value) {
	pitch := f.handover.Pitch()
	from := asm.Shared.At(f.Index(f.MulAdd(f.Add(top, f.down), pitch, f.handover.Base), f.Min(f.right, f.tileCols-f.run), 2))
	var elements []body.Element
	var rounded []asm.Value
	f.eachVector(t, top, func(e body.Element, down, right int) {
		words := body.LoadWords(f.Kernel, f.dtype, f.run, from.Plus(down*pitch+2*right))
		rounded = slices.Concat(rounded, words)
		for _, e.Value = range body.Widen(f.Kernel, f.dtype, words) {
			elements = append(elements, e)
			e.Column.Plus++
		}
	})
	var known []body.Known
	if f.run > 1 {
		known = append(known, body.Known{Instr: nest.Rounded, Words: rounded})
	}
	for _, s := range f.streams {
		count := len(elements) * s.dtype.Size() / 4
		known, fetched = append(known, body.Known{Instr: s.load, Words: fetched[:count]}), fetched[count:]
	}
	for sum, terms := range f.body.Apply(elements, known...) {
		for i, term := range terms {
			total := totals[sum][i%f.perRow()]
			f.When(elements[i].Row.Valid, func() { f.Emit("add.rn.f32", total, total, term) })
		}
	}
}

// finisher returns the thread's number among the finishers.
func (g *pipeline) finisher() asm.Value { return g.Sub(g.Thread(), 32*(g.multipliers()+1)) }
