package gemm

import (
	"fmt"

	"github.com/weft-ml/weft/internal/kernel/igemm"
	"github.com/weft-ml/weft/ptx/internal/asm"
	"github.com/weft-ml/weft/ptx/internal/body"
)

// panel is the halves in one row of a swizzled tile, and also the rows of one wgmma.
const panel = 64

// A wgmma is the core for halves on capability 9.0, where TMA cannot feed them to package wgemm or the problem is
// small. A warpgroup has some rows of the tile and all its columns. Steps and columns are whole panels.
type wgmma struct{ rows int }

func (c wgmma) String() string          { return fmt.Sprintf("wgmma%d", c.rows) }
func (c wgmma) threads(rows, _ int) int { return asm.WarpgroupThreads * rows / c.rows }
func (wgmma) lag() int                  { return 1 }
func (wgmma) padding() int              { return 8 }

func (wgmma) layout(v *igemm.View, lines, step int) layout {
	return newLayout(v.DType, lines, step, deep(v), true)
}

// groupSums is the sums of a warpgroup: a result of wgmma for each panel of its rows, from top on.
type groupSums struct {
	k       *kernel
	top     asm.Value
	results [][]asm.Value
}

func (c wgmma) start(k *kernel, t *tiled, _, _ asm.Value) sums {
	s := &groupSums{k: k, top: k.Mul(k.Div(k.Warp(), 4), c.rows)}
	for range c.rows / panel {
		s.results = append(s.results, k.Zeros(asm.F32, t.columns/2))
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
			x, y := a.factor(k, k.Add(s.top, i*panel), z), b.factor(k, asm.Int(asm.U32, 0), z)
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
			p.row, p.down = k.Add(s.top, p.row), p.down+i*panel
			pieces = append(pieces, p)
		}
	}
	return pieces
}
