package attention

import "github.com/weft-ml/weft/ptx/internal/asm"

// A warpEngine multiplies halves with mma.sync. A warp's rows are one or more bands of 16, and a
// band of a fragment is the C of that instruction side by side. Weights go from one product to the
// next without leaving their registers.
type warpEngine struct{ *flash }

const (
	band           = 16 // the rows and the depth of a product
	halvesPerChunk = asm.ChunkBytes / 2
)

func (e warpEngine) tile(rows, cols int) asm.Tile {
	return asm.Tile{Rows: rows, Chunks: roundUp(cols, band) / halvesPerChunk}
}

func (e warpEngine) layout(cols int) layout {
	width := roundUp(cols, band)
	return layout{
		row: e.Add(e.top, e.Div(e.Lane(), 4)), rows: spaced(e.rows, 8, 1),
		col: e.Mul(e.Rem(e.Lane(), 4), 2), cols: spaced(width, 8, 2),
		run: 2, width: width, rowLanes: 0b11,
	}
}

func (e warpEngine) team() int { return 1 }
func (e warpEngine) await(int) {}

// block returns the C in band b of a fragment that has columns 8n to 8n+7.
func block(m *fragment, b, n int) []asm.Value {
	upper, lower := m.at[2*b][2*n:], m.at[2*b+1][2*n:]
	return []asm.Value{upper[0], upper[1], lower[0], lower[1]}
}

// rounded returns the A in band b of a fragment that has columns 16n to 16n+15.
func (e warpEngine) rounded(m *fragment, b, n int) (a []asm.Value) {
	for _, c := range [][]asm.Value{block(m, b, 2*n), block(m, b, 2*n+1)} {
		a = append(a, e.NarrowPair(e.q.half(), c[0], c[1]), e.NarrowPair(e.q.half(), c[2], c[3]))
	}
	return a
}

// multiply adds to 16 columns of each band of a sum.
func (e warpEngine) multiply(sum *fragment, n int, bands [][]asm.Value, pair [2][]asm.Value) {
	for i, a := range bands {
		for j, b := range pair {
			e.MMA(e.q.half(), block(sum, i, 2*n+j), a, b)
		}
	}
}

func (e warpEngine) cross(own, other asm.Tile, cols int) *fragment {
	x := e.layout(other.Rows).zeros(e.Kernel)
	for depth := range asm.CeilDiv(cols, band) {
		var a [][]asm.Value
		for down := 0; down < e.rows; down += band {
			a = append(a, e.LoadBlocks(e.Square(own, e.top, down, 2*depth), false))
		}
		for n := range other.Rows / band {
			e.multiply(x, n, a, e.LoadB(other, index(0), n*band, 2*depth, true))
		}
	}
	return x
}

func (e warpEngine) accumulate(sum, weights *fragment, t asm.Tile) {
	for depth := range t.Rows / band {
		var a [][]asm.Value
		for b := range e.rows / band {
			a = append(a, e.rounded(weights, b, depth))
		}
		for n := range sum.width / band {
			e.multiply(sum, n, a, e.LoadB(t, index(0), depth*band, 2*n, false))
		}
	}
}

// store goes by way of shared memory, since a thread has only four adjacent bytes of a row.
func (e warpEngine) store(sum *fragment, to slab, spare asm.Tile) {
	if !to.aligned() {
		sum.store(to)
		return
	}
	e.WarpBarrier()
	for i, down := range sum.rows {
		for j := 0; j < len(sum.cols); j += 2 {
			at := e.Chunk(spare, sum.row, index(0), down, j/2)
			at.Base = e.Index(at.Base, sum.col, 2)
			to.store(at, sum.at[i][j:j+2]...)
		}
	}
	e.WarpBarrier()

	const across, rows = 8, 4
	chunk, chunks := e.Rem(e.Lane(), across), to.cols()/halvesPerChunk
	for down := 0; down < e.rows; down += rows {
		row := e.Add(e.Add(e.top, e.Div(e.Lane(), across)), down%8)
		start, exists := to.row(e.Add(row, down/8*8))
		at := asm.Global.At(e.Index(start, chunk, asm.ChunkBytes))
		for right := 0; right < chunks; right += across {
			e.When(e.Both(exists, below(e.Kernel, chunk, across, chunks-right)), func() {
				words := e.LoadVector(asm.U32, 4, e.Chunk(spare, row, chunk, down/8*8, right))
				e.Store(at.Plus(right*asm.ChunkBytes), words...)
			})
		}
	}
}

// A groupEngine multiplies halves with wgmma, which reads the streamed tiles where they lie. Each
// warp has one band, laid out as in a warpEngine.
type groupEngine struct{ warpEngine }

func (e groupEngine) tile(rows, cols int) asm.Tile {
	t := e.warpEngine.tile(rows, cols)
	t.Swizzled = true
	return t
}

func (e groupEngine) team() int        { return asm.WarpgroupThreads / 32 }
func (e groupEngine) await(latest int) { e.AwaitMMAs(latest) }

// blocks returns all the registers of a fragment, in the order of wgmma.
func blocks(m *fragment) (c []asm.Value) {
	for n := range m.width / 8 {
		c = append(c, block(m, 0, n)...)
	}
	return c
}

// cross leaves the owned rows in shared memory. Holding them in registers from step to step is no
// faster, and the assembler of CUDA 13.0 then overwrites them with the weights.
func (e groupEngine) cross(own, other asm.Tile, cols int) *fragment {
	x := e.layout(other.Rows).fill(func() asm.Value { return e.Reg(asm.F32) })
	top := e.Mul(e.Div(e.warp, e.team()), e.team()*band)
	e.BeginMMAs()
	for depth := range asm.CeilDiv(cols, band) {
		a, b := e.FactorAcross(own, top, depth), e.FactorAcross(other, index(0), depth)
		e.GroupMMA(e.q.half(), blocks(x), a, b, e.Truth(depth > 0))
	}
	e.CommitMMAs()
	return x
}

func (e groupEngine) accumulate(sum, weights *fragment, t asm.Tile) {
	a := make([]asm.Factor, t.Rows/band)
	for depth := range a {
		a[depth].Registers = e.rounded(weights, 0, depth)
	}
	e.BeginMMAs()
	for depth, a := range a {
		e.GroupMMA(e.q.half(), blocks(sum), a, e.FactorDown(t, index(0), depth), asm.Value{})
	}
	e.CommitMMAs()
}

func (e groupEngine) store(sum *fragment, to slab, spare asm.Tile) {
	// The products of other warps may still be reading the spare tile.
	e.TeamBarrier(e.Add(e.Div(e.warp, e.team()), 1), asm.WarpgroupThreads)
	e.warpEngine.store(sum, to, spare)
}
