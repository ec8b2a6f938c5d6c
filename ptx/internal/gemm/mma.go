package gemm

import (
	"fmt"

	"github.com/weft-ml/weft/internal/kernel/igemm"
	"github.com/weft-ml/weft/ptx/internal/asm"
	"github.com/weft-ml/weft/ptx/internal/body"
)

// square is the side of the blocks of halves that tensor cores multiply.
const square = 16

// fragments lists sums that lie as the C of [asm.Kernel.MMA] do, side by side from (top+down, left).
func fragments(k *kernel, sums []asm.Value, top, left asm.Value, down int) []piece {
	row, column := k.Add(top, k.Div(k.Lane(), 4)), k.MulAdd(k.Rem(k.Lane(), 4), 2, left)
	var pieces []piece
	for i := 0; i < len(sums); i += 2 {
		pieces = append(pieces, piece{row, column, down + i/2%2*8, i / 4 * 8, sums[i : i+2]})
	}
	return pieces
}

// An mma is the core that puts halves through the tensor cores. A warp has rows × columns sums.
type mma struct{ rows, columns int }

func (c mma) String() string                { return fmt.Sprintf("mma%dx%d", c.rows, c.columns) }
func (c mma) threads(rows, columns int) int { return 32 * rows * columns / (c.rows * c.columns) }
func (mma) padding() int                    { return 8 }
func (mma) lag() int                        { return 0 }

func (mma) layout(v *igemm.View, lines, step int) layout {
	return newLayout(v.DType, lines, step, deep(v), false)
}

type mmaSums struct {
	mma
	k         *kernel
	top, left asm.Value
	first     asm.Value // the slice's first position in a step
	depth     int
	sums      []asm.Value
}

func (c mma) start(k *kernel, t *tiled, thread, slice asm.Value) sums {
	warp, across := k.Div(thread, 32), t.columns/c.columns
	return &mmaSums{
		mma: c, k: k, top: k.Mul(k.Div(warp, across), c.rows), left: k.Mul(k.Rem(warp, across), c.columns),
		first: k.Mul(slice, t.step/t.slices), depth: t.step / t.slices,
		sums: k.Zeros(asm.F32, c.rows*c.columns/32),
	}
}

// read returns the squares of some lines from the given one on, at position first+z. Each is four
// blocks of 8×8: in the order of an A if linesFirst is set, and otherwise of two B.
func (s *mmaSums) read(l layout, line asm.Value, lines, z int, linesFirst bool) (squares [][]asm.Value) {
	k := s.k
	within, low, high := k.Rem(k.Lane(), 8), k.And(k.Lane(), 8), k.And(k.Shr(k.Lane(), 1), 8)
	if !linesFirst {
		low, high = high, low
	}
	line, position := k.Add(line, low), k.Add(s.first, high)
	for i := 0; i < lines; i += square {
		if l.deep {
			squares = append(squares, k.LoadBlocks(l.at(k, k.Add(line, within), position, i, z), false))
		} else {
			squares = append(squares, k.LoadBlocks(l.at(k, k.Add(position, within), line, z, i), true))
		}
	}
	return squares
}

func (s *mmaSums) multiply(a, b layout, meanwhile func()) {
	x, y := s.read(a, s.top, s.rows, 0, true), s.read(b, s.left, s.columns, 0, false)
	meanwhile()
	for z := square; z <= s.depth; z += square {
		var nextX, nextY [][]asm.Value
		if z < s.depth {
			nextX, nextY = s.read(a, s.top, s.rows, z, true), s.read(b, s.left, s.columns, z, false)
		}
		for i := range x {
			for j := range 2 * len(y) {
				s.k.MMA(body.Halves[a.dtype], s.sums[(i*2*len(y)+j)*4:][:4], x[i], y[j/2][j%2*2:][:2])
			}
		}
		x, y = nextX, nextY
	}
}

func (s *mmaSums) finish(_, _ layout) (pieces []piece) {
	perRow := s.columns / 2
	for i := range s.rows / square {
		pieces = append(pieces, fragments(s.k, s.sums[i*perRow:][:perRow], s.top, s.left, i*square)...)
	}
	return pieces
}
