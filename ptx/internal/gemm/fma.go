package gemm

import (
	"fmt"

	"github.com/weft-ml/weft/backend"
	"github.com/weft-ml/weft/internal/kernel/igemm"
	"github.com/weft-ml/weft/ptx/internal/asm"
)

// An fma is the core that multiplies in IEEE F32. A thread has rows × columns sums, and the lanes
// of a warp form a grid of 4 × 8:
//
//	 0  1  4  5  8  9 12 13
//	 2  3  6  7 10 11 14 15
//	16 17 20 21 24 25 28 29
//	18 19 22 23 26 27 30 31
//
// Any four consecutive lanes thus read just two vectors of each factor, which lets shared memory
// serve half a warp in one cycle. In a tile that is only as wide as one thread's sums, the lanes form a column.
type fma struct {
	rows, columns int

	// transpose says that a factor which is contiguous in depth is transposed on its way to shared
	// memory. That takes more copies, and fewer registers.
	transpose bool
}

const quad = 4 // F32 in a vector

func (c fma) String() string {
	return fmt.Sprintf("fma%dx%d", c.rows, c.columns)
}

func (c fma) threads(rows, columns int) int { return rows * columns / (c.rows * c.columns) }

func (fma) lag() int     { return 0 }
func (fma) padding() int { return 4 }

func (c fma) layout(v *igemm.View, lines, step int) layout {
	return newLayout(backend.F32, lines, step, deep(v) && !c.transpose && v.Run(depth) >= quad, false)
}

type fmaSums struct {
	k    *kernel
	a, b fmaSide
	sums []asm.Value

	first asm.Value // the slice's first position in a step
	depth int
}

// An fmaSide is the lines of one factor that a thread multiplies. If the tile's rows are lines,
// lanes take turns with them, and otherwise with vectors of them. Both avoid bank conflicts.
type fmaSide struct {
	warp, lane   asm.Value // the warp's first line, and the lane's place on this side of the grid
	lanes, lines int
}

// line returns line i of the thread as a part that is the same for all i, and a fixed part.
func (s fmaSide) line(k *kernel, l layout, i int) (asm.Value, int) {
	if l.deep {
		return k.Add(s.warp, s.lane), i * s.lanes
	}
	return k.MulAdd(s.lane, quad, s.warp), i/quad*quad*s.lanes + i%quad
}

// read returns the thread's lines at position first+z, and at the next three if it gets them anyway.
func (s fmaSide) read(k *kernel, l layout, first asm.Value, z int) [][]asm.Value {
	if l.deep {
		values := make([][]asm.Value, quad)
		for i := range s.lines {
			line, plus := s.line(k, l, i)
			for j, v := range k.LoadVector(asm.F32, quad, l.at(k, line, first, plus, z)) {
				values[j] = append(values[j], v)
			}
		}
		return values
	}
	var values []asm.Value
	for i := 0; i < s.lines; i += quad {
		line, plus := s.line(k, l, i)
		values = append(values, k.LoadVector(asm.F32, quad, l.at(k, first, line, z, plus))...)
	}
	return [][]asm.Value{values}
}

func (c fma) start(k *kernel, t *tiled, thread, slice asm.Value) sums {
	warp, lane, laneColumns := k.Div(thread, 32), k.Lane(), 8
	row := k.Or(k.And(k.Shr(lane, 1), 1), k.And(k.Shr(lane, 3), 2))
	column := k.Or(k.And(lane, 1), k.And(k.Shr(lane, 1), 6))
	if t.columns == c.columns {
		row, column, laneColumns = lane, asm.Int(asm.U32, 0), 1
	}
	laneRows, across := 32/laneColumns, t.columns/(c.columns*laneColumns)
	return &fmaSums{
		k: k, sums: k.Zeros(asm.F32, c.rows*c.columns),
		a:     fmaSide{k.Mul(k.Div(warp, across), c.rows*laneRows), row, laneRows, c.rows},
		b:     fmaSide{k.Mul(k.Rem(warp, across), c.columns*laneColumns), column, laneColumns, c.columns},
		first: k.Mul(slice, t.step/t.slices), depth: t.step / t.slices,
	}
}

func (s *fmaSums) multiply(a, b layout, meanwhile func()) {
	var x, y [][]asm.Value // by position in depth
	readThrough := func(z int) {
		for len(x) <= min(z, s.depth-1) {
			x = append(x, s.a.read(s.k, a, s.first, len(x))...)
		}
		for len(y) <= min(z, s.depth-1) {
			y = append(y, s.b.read(s.k, b, s.first, len(y))...)
		}
	}
	for z := range s.depth {
		if readThrough(z + 1); z == 0 {
			meanwhile()
		}
		// Going to and fro, each product shares a factor with the one before, which spares a register read.
		for i := range s.a.lines {
			for j := range s.b.lines {
				if i%2 == 1 {
					j = s.b.lines - 1 - j
				}
				s.k.addProduct(s.sums[i*s.b.lines+j], x[z][i], y[z][j])
			}
		}
	}
}

func (s *fmaSums) finish(a, b layout) []piece {
	width := quad
	if b.deep {
		width = 1
	}
	var pieces []piece
	for i := 0; i < len(s.sums); i += width {
		p := piece{sums: s.sums[i : i+width]}
		p.row, p.down = s.a.line(s.k, a, i/s.b.lines)
		p.column, p.right = s.b.line(s.k, b, i%s.b.lines)
		pieces = append(pieces, p)
	}
	return pieces
}
