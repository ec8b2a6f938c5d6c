package gemm

import (
	"fmt"

	"github.com/weft-ml/weft/backend"
	"github.com/weft-ml/weft/internal/kernel/igemm"
	"github.com/weft-ml/weft/ptx/internal/asm"
	"github.com/weft-ml/weft/ptx/internal/body"
)

// panel is the halves in one row of a swizzled tile, and also the rows of one wgmma.
const panel = 64

// warpgroups is what the cores for halves on capability 9.0 have in common. Their steps and columns
// are whole panels.
type warpgroups struct{}

func (warpgroups) lag() int     { return 1 }
func (warpgroups) padding() int { return 8 }

func (warpgroups) layout(v *igemm.View, lines, step int) layout {
	return newLayout(v.DType, lines, step, deep(v), true)
}

// groupSums is the sums of a warpgroup, as one or more results of wgmma.
type groupSums struct {
	k       *kernel
	results [][]asm.Value
	factors func(a, b layout, result, z int) (asm.Factor, asm.Factor)

	// place turns a piece of a result into one of the tile.
	place func(result int, p piece) piece
}

func newGroupSums(k *kernel, results, columns int) *groupSums {
	s := &groupSums{k: k}
	for range results {
		s.results = append(s.results, k.zeros(backend.F32, columns/2))
	}
	return s
}

// factor returns the lines of a block from the given one on, at square z of the step.
func (l layout) factor(k *kernel, line asm.Value, z int) asm.Factor {
	if l.deep {
		return k.FactorAcross(l.Tile, line, z)
	}
	return k.FactorDown(l.Tile, k.Div(line, panel), z)
}

func (s *groupSums) multiply(a, b layout, meanwhile func()) {
	k := s.k
	k.BeginMMAs()
	for z := range a.step / square {
		for i, sums := range s.results {
			x, y := s.factors(a, b, i, z)
			k.GroupMMA(body.Halves[a.dtype], sums, x, y, asm.Value{})
		}
	}
	k.CommitMMAs()
	meanwhile()
	k.AwaitMMAs(1)
}

func (s *groupSums) finish(_, _ layout) (pieces []piece) {
	k := s.k
	k.AwaitMMAs(0)
	top := k.Mul(k.Rem(k.Div(k.Thread(), 32), 4), square)
	for i, sums := range s.results {
		for _, p := range fragments(k, sums, top, asm.Int(asm.U32, 0), 0) {
			pieces = append(pieces, s.place(i, p))
		}
	}
	return pieces
}

// A wgmma is the core in which a warpgroup has some rows of the tile and all its columns.
type wgmma struct {
	warpgroups
	rows int
}

func (c wgmma) String() string          { return fmt.Sprintf("wgmma%d", c.rows) }
func (c wgmma) threads(rows, _ int) int { return asm.WarpgroupThreads * rows / c.rows }

func (c wgmma) start(k *kernel, t *tiled, _, _ asm.Value) sums {
	top, zero := k.Mul(k.Div(k.Warp(), 4), c.rows), asm.Int(asm.U32, 0)
	s := newGroupSums(k, c.rows/panel, t.columns)
	s.factors = func(a, b layout, i, z int) (asm.Factor, asm.Factor) {
		return a.factor(k, k.Add(top, i*panel), z), b.factor(k, zero, z)
	}
	s.place = func(i int, p piece) piece {
		p.row, p.down = k.Add(top, p.row), p.down+i*panel
		return p
	}
	return s
}

// A wgmmaTaps is the core for the gradient of a window's weights. Its tile is one panel square for
// each tap, and a warpgroup has a row of taps. Their factors are one block of the image, each from
// a later pixel on, so one instruction takes them as panels that overlap.
type wgmmaTaps struct {
	warpgroups
	window      [2]int
	down, right int // pixels from one tap to the next
}

func (c wgmmaTaps) String() string       { return fmt.Sprintf("wgmma_taps%dx%d", c.window[0], c.window[1]) }
func (c wgmmaTaps) threads(_, _ int) int { return asm.WarpgroupThreads * c.window[0] }

func (c wgmmaTaps) start(k *kernel, _ *tiled, _, _ asm.Value) sums {
	group, zero := k.Div(k.Warp(), 4), asm.Int(asm.U32, 0)
	shift := k.Mul(group, k.Size(c.down*asm.PanelBytes))
	s := newGroupSums(k, 1, c.window[1]*panel)
	s.factors = func(a, b layout, _, z int) (asm.Factor, asm.Factor) {
		b.Base, b.Rows = k.Add(b.Base, shift), c.right
		return a.factor(k, zero, z), b.factor(k, zero, z)
	}
	s.place = func(_ int, p piece) piece {
		p.row, p.down, p.right = k.MulAdd(group, c.window[1]*panel, p.row), p.down+p.right/panel*panel, p.right%panel
		return p
	}
	return s
}
