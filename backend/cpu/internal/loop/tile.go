package loop

import (
	"math"
	"slices"

	"github.com/weft-ml/weft/backend"
	"github.com/weft-ml/weft/backend/cpu/internal/pool"
	"github.com/weft-ml/weft/internal/kernel/nest"
)

// A tile is the part of the box that one call of a routine covers.
type tile struct {
	row, col   int  // axes
	rows, cols int  // sizes, which are less at the far edges
	anywhere   bool // whether it may start elsewhere than at a multiple of its size
}

// A shape says whether a value varies from row to row of a tile, and from column to column.
type shape uint8

const (
	single  shape = 0
	perCol  shape = 1
	perRow  shape = 2
	full          = perRow | perCol
	flat    shape = 4 // full, and to a routine one long row when the tile has all its columns
	nShapes       = 5
)

func (t tile) shape(varies axisSet) shape { return shape(varies>>t.row&1<<1 | varies>>t.col&1) }

// extent returns the rows and columns of a value.
func (t tile) extent(s shape) (rows, cols int) {
	rows, cols = 1, 1
	if s&perRow != 0 {
		rows = t.rows
	}
	if s&perCol != 0 {
		cols = t.cols
	}
	return rows, cols
}

// side returns the size of the tile on an axis.
func (t tile) side(axis int) int {
	switch axis {
	case t.row:
		return t.rows
	case t.col:
		return t.cols
	default:
		return 1
	}
}

// Sizes of tiles, in elements.
const (
	smallTile = 1024  // when many values are alive at once
	usualTile = 2048  // so that a few values fill the first-level cache
	largeTile = 16384 // when nothing is kept, or a whole row spares a second pass
	tallest   = 256   // rows of a tile that are added one after another
	shortRow  = 64    // up to here, starting a row costs about as much as its work

	manyTiles = 16 // over which it pays to prepare a value for all

	longestRow = 1 << 16 // that stays whole, in the second-level cache
	longPiece  = 4096    // of a longer row that is summed
)

// chooseTile returns the tile that is likely to be fastest, and the cycles it may take.
func (b *box) chooseTile(target pool.Target) (best tile, cycles int) {
	least := math.Inf(1)
	for col := range b.Axes {
		for row := range b.Axes {
			if row == col || b.sumsRows() && col != len(b.Axes)-1 {
				continue
			}
			// Later axes are nearer in memory, so they win unless others are clearly better.
			t := b.fit(row, col)
			if cost := b.cost(target, t); cost < least*1.1 {
				best, least = t, cost
			}
		}
	}
	return best, int(least)
}

// budget returns the elements in a tile on the given axes.
func (b *box) budget(t tile) int {
	kept := 0
	for i, in := range b.Body {
		if t.shape(b.varies[i]) == full && in.Op != backend.Load && in.Op != backend.Store && (in.Op != backend.Gather || !b.onlyStored(i)) {
			kept++
		}
		if sum, ok := b.sumOfRows(t, i); ok {
			kept -= sum.instructions
		}
	}
	switch {
	case kept == 0:
		return largeTile
	case kept > 12 && !b.sumsRows(): // Most of a norm is its careful form, which seldom runs.
		return smallTile
	default:
		return usualTile
	}
}

// fit sizes a tile on the given axes.
func (b *box) fit(row, col int) tile {
	t := tile{row: row, col: col}
	budget, height, width := b.budget(t), b.Axes[row].Size, b.Axes[col].Size
	widest := budget
	switch {
	case b.sumsRows():
		if widest = width; width > longestRow {
			widest = longPiece
		}
	case b.transposes(t):
		budget = min(budget, 2*usualTile)
		widest = budget / min(height, 32)
	case b.reduced.has(col) && width <= longestRow:
		widest = width
	case b.reduced.has(row) && budget == largeTile:
		widest = budget / min(height, 32)
	case b.reduced.has(row), b.sharesWork(t):
		widest = budget / min(height, 4)
	}
	t.cols = min(width, pool.Even(width, widest, 32))
	t.rows = min(height, max(1, budget/t.cols))
	if b.reduced.has(row) {
		t.rows = min(t.rows, tallest)
	}
	t.rows = pool.Even(height, t.rows, 1)
	return t
}

// sharesWork reports whether a third or more of the arithmetic is the same for all rows of t, so that a tile of one row would waste it.
func (b *box) sharesWork(t tile) bool {
	count := func(s shape) int {
		return len(b.where(func(i int) bool {
			return t.shape(b.varies[i]) == s && b.Body[i].Op.Arity() > 0 && b.Body[i].Op != backend.Store
		}))
	}
	return !b.reduced.has(t.col) && 2*count(perCol) >= max(count(full), 1)
}

// transposes reports whether an operand's elements are adjacent down the columns of t.
func (b *box) transposes(t tile) bool {
	return slices.ContainsFunc(b.Args, func(o backend.Operand) bool {
		return o.Strides[t.row] == 1 && o.Strides[t.col] != 0 && o.Strides[t.col] != 1
	})
}

// cost estimates the cycles of the whole loop.
func (b *box) cost(target pool.Target, t tile) float64 {
	const perCall, perLine, perMiss = 30, 4, 40
	var cycles float64
	for i := range b.Body {
		in, varies := &b.Body[i], b.varies[i]
		if in.Op.Combiner() != 0 {
			varies = b.varies[in.Args[0]]
		}
		if varies == 0 {
			continue
		}
		s := t.shape(varies)
		rows, cols := t.extent(s)
		along := t.col
		if s == perRow {
			rows, cols, along = 1, rows, t.row
		}
		if s == full && b.flattens(t, i) {
			rows, cols = 1, rows*cols
		}
		vectors := pool.Blocks(cols*max(4, in.Type.Size()), target.VectorBytes)
		line := perLine + vectors
		switch {
		case in.Op == backend.Gather && b.varies[in.Args[0]].has(along):
			line = 4 * cols
		case nest.Accesses(*in):
			strides := b.Args[in.Index].Strides
			stride := max(strides[along], -strides[along])
			switch {
			case stride > 1 && s == full && strides[t.row] == 1 && min(rows, cols) >= 8:
				if line += cols / 2; in.Op == backend.Store { // it is better to read across lines than to write
					line += cols
				}
			case stride > 1 && s == full && strides[t.row] == 1: // the first row fetches the cache lines for the others
				line += cols * max(min(stride, 16)/2/rows, 1)
			case stride > 1:
				line += cols * min(stride, 16) / 2
			case rows > 1 && strides[t.row] > 4*cols && strides[t.row] > 256:
				line += perMiss
			}
		case in.Op.Arity() > 0 && in.Op.Combiner() == 0 && !target.Vectorised(in.Op, in.Type, b.Body[in.Args[0]].Type):
			line = 8 * cols
		case backend.Sqrt <= in.Op && in.Op <= backend.Erf || in.Op == backend.Philox:
			line += 8 * vectors
		}
		cycles += float64(perCall + rows*line)
	}
	return cycles * float64(b.tiles(t, allAxes))
}

// flattens reports whether instruction i is likely to take a tile as one long row.
func (b *box) flattens(t tile, i int) bool {
	in := &b.Body[i]
	if nest.Accesses(*in) {
		strides := b.Args[in.Index].Strides
		return in.Op != backend.Gather && strides[t.col] == 1 && strides[t.row] == t.cols
	}
	return in.Op.Combiner() == 0 && !slices.ContainsFunc(in.Inputs(), func(arg int) bool { return t.shape(b.varies[arg]) == perRow })
}

// tiles returns how many tiles it takes to cover the given axes.
func (b *box) tiles(t tile, axes axisSet) int {
	n := 1
	for axis, a := range b.Axes {
		if axes.has(axis) {
			n *= pool.Blocks(a.Size, t.side(axis))
		}
	}
	return n
}
