package attention

import "github.com/weft-ml/weft/ptx/internal/asm"

// A scalarEngine multiplies in f32 with FMA, reading four floats at a time from shared memory. The
// lanes of a warp stand in four rows of eight, in an order that lets the hardware serve half a warp
// at once whether lanes share an address by row or by column:
//
//	 0  1  4  5  8  9 12 13      Of the scores, lane (r, c) has rows r, r+4, ... and columns
//	 2  3  6  7 10 11 14 15      c, c+8, ... Of a sum it has the same rows, and columns 4c to 4c+3
//	16 17 20 21 24 25 28 29      of every 32.
//	18 19 22 23 26 27 30 31
type scalarEngine struct {
	*flash
	row, col asm.Value
	exchange asm.Value // where lanes show each other their weights: the block's rows by a step
}

const (
	laneRows, laneCols = 4, 8
	laneColBits        = 0b01101
	floatsPerChunk     = asm.ChunkBytes / 4

	// unrolledFMAs bounds the body of a product's loop. More overflow the instruction cache.
	unrolledFMAs = 256
)

func newScalarEngine(f *flash) scalarEngine {
	lane := f.Lane()
	e := scalarEngine{flash: f}
	e.row = f.Add(f.top, f.Or(f.And(f.Shr(lane, 1), 1), f.And(f.Shr(lane, 3), 2)))
	e.col = f.Or(f.And(lane, 1), f.And(f.Shr(lane, 1), 6))
	e.exchange = f.reserve(f.owned()*e.exchangePitch(), asm.ChunkBytes)
	return e
}

// exchangePitch puts the four rows of lanes eight banks apart.
func (e scalarEngine) exchangePitch() int { return (e.step + laneCols) * 4 }

func (e scalarEngine) tile(rows, cols int) asm.Tile {
	return asm.Tile{Rows: rows, Chunks: e.layout(cols).width / floatsPerChunk}
}

func (e scalarEngine) layout(cols int) layout { return e.spread(cols, floatsPerChunk) }

func (e scalarEngine) spread(cols, run int) layout {
	width := roundUp(cols, laneCols*run)
	return layout{
		row: e.row, rows: spaced(e.rows, laneRows, 1),
		col: e.Mul(e.col, run), cols: spaced(width, laneCols*run, run),
		run: run, width: width, rowLanes: laneColBits,
	}
}

func (e scalarEngine) team() int { return 1 }
func (e scalarEngine) await(int) {}

func (e scalarEngine) store(sum *fragment, to slab, _ asm.Tile) { sum.store(to) }

// along calls body for each chunk of a product's depth, as a fixed distance from a running start.
func (e scalarEngine) along(chunks int, sum *fragment, body func(start asm.Value, further int)) {
	unroll := min(max(unrolledFMAs/(len(sum.rows)*len(sum.cols)*floatsPerChunk), 1), chunks)
	for chunks%unroll != 0 {
		unroll--
	}
	unrolled := func(start asm.Value) {
		for further := range unroll {
			body(start, further)
		}
	}
	if unroll == chunks {
		unrolled(index(0))
	} else {
		e.For(index(0), chunks, unroll, unrolled)
	}
}

func (e scalarEngine) fma(sum, a, b asm.Value) { e.Emit("fma.rn.f32", sum, a, b, sum) }

func (e scalarEngine) chunk(at asm.Address) []asm.Value {
	return e.LoadVector(asm.F32, floatsPerChunk, at)
}

// abridged reports whether the kernel is a sketch, for which the factors of a product stand for its many FMAs.
func (e scalarEngine) abridged(tiles []asm.Tile, size int, fragments ...*fragment) bool {
	if !e.Abridged(tiles, size) {
		return false
	}
	for _, m := range fragments {
		e.Note(m.run, m.width, len(m.rows))
		for _, row := range m.at {
			e.NoteValues(row...)
		}
	}
	return true
}

func (e scalarEngine) cross(own, other asm.Tile, cols int) *fragment {
	x := e.spread(other.Rows, 1).zeros(e.Kernel)
	if e.abridged([]asm.Tile{own, other}, cols, x) {
		return x
	}
	e.along(roundUp(cols, 16)/floatsPerChunk, x, func(start asm.Value, further int) {
		var a, b [][]asm.Value
		for _, down := range x.rows {
			a = append(a, e.chunk(e.Chunk(own, e.row, start, down, further)))
		}
		for _, down := range x.cols {
			b = append(b, e.chunk(e.Chunk(other, e.col, start, down, further)))
		}
		for d := range floatsPerChunk {
			for i := range a {
				for j := range b {
					e.fma(x.at[i][j], a[i][d], b[j][d])
				}
			}
		}
	})
	return x
}

func (e scalarEngine) accumulate(sum, weights *fragment, t asm.Tile) {
	if e.abridged([]asm.Tile{t}, e.exchangePitch(), sum, weights) {
		return
	}
	mine := e.MulAdd(e.row, e.exchangePitch(), e.exchange)
	e.WarpBarrier()
	for i, down := range weights.rows {
		for j, right := range weights.cols {
			e.Store(asm.Shared.At(e.Index(mine, e.col, 4)).Plus(down*e.exchangePitch()+right*4), weights.at[i][j])
		}
	}
	e.WarpBarrier()

	e.along(t.Rows/floatsPerChunk, sum, func(start asm.Value, further int) {
		var a [][]asm.Value
		for _, down := range sum.rows {
			at := asm.Shared.At(e.Index(mine, start, asm.ChunkBytes))
			a = append(a, e.chunk(at.Plus(down*e.exchangePitch()+further*asm.ChunkBytes)))
		}
		for d := range floatsPerChunk {
			var b []asm.Value
			for right := 0; right < t.Chunks; right += laneCols {
				b = append(b, e.chunk(e.Chunk(t, e.Mul(start, floatsPerChunk), e.col, further*floatsPerChunk+d, right))...)
			}
			for i := range a {
				for j := range b {
					e.fma(sum.at[i][j], a[i][d], b[j])
				}
			}
		}
	})
}
