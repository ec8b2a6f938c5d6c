package loop

import (
	"github.com/weft-ml/weft/internal/kernel/nest"
	"github.com/weft-ml/weft/ptx/internal/asm"
	"github.com/weft-ml/weft/ptx/internal/body"
)

// A tiling says how a loop with rows is shared among threads. A block has groups×lanes of them:
// each group works on keptWidth neighbouring rows, and its lanes take turns along those, a vector
// of rowWidth points at a time.
//
//	alongRow: neighbouring threads are     otherwise: neighbouring threads are
//	lanes, and memory runs along the row   groups, and memory runs across rows
//
//	row 0   aaaa bbbb aaaa bbbb            rows      0123 4567
//	row 1   cccc dddd cccc dddd            point 0   aaaa bbbb
//	                                       point 1   cccc dddd
type tiling struct {
	alongRow            bool
	groups, lanes       int // powers of two, unless the walk is piped
	keptWidth, rowWidth int
	steps               int // vectors that a thread handles at once
	cluster             int // blocks that share a row through each other's shared memory
	parts               int // blocks that share a row through scratch, if there is no cluster
	walk                walk
	apart               bool // whether each group has a barrier of its own

	// If peeled lists operands, vectors start where those are aligned, which differs from row to
	// row, and the first few lanes also take one point each from the two ends.
	peeled []int
}

// A walk is a way for a thread to get through its share of a row.
type walk uint8

const (
	streamed walk = iota // in a loop, which loads it anew on each pass
	staged               // likewise, but from a copy in shared memory
	held                 // all at once, keeping it in registers
	piped                // in a loop of one pass, through a ring in shared memory; see pipe.go
	window               // as held, for a whole row whose shape is part of the code
)

const (
	sectorBytes, lineBytes = 32, 128 // the units of the caches

	// maxAdditions bounds what a thread adds to one running total, and so the error of a sum.
	maxAdditions = 256
)

func (t tiling) threads() int { return t.groups * t.lanes }

func (t tiling) blocks(n shaped) int {
	return asm.CeilDiv(n.Rows()/t.keptWidth, t.groups) * t.cluster
}

// stride returns the vectors of a row that all threads together handle at once.
func (t tiling) stride() int { return t.parts * t.cluster * t.lanes * t.steps }

// rounds returns how often a thread goes round its loop in one pass.
func (t tiling) rounds(n shaped) int {
	return asm.CeilDiv(n.Length()/t.rowWidth, t.stride())
}

// stagedBytes returns the size of a block's copy of one operand.
func (t tiling) stagedBytes(n shaped) int {
	return min(t.rounds(n)*t.lanes*t.steps, n.Length()/t.rowWidth) * body.VectorBytes
}

// tile chooses a tiling, and the order of axes that goes with it.
func (s *Sequence) tile(n shaped) (shaped, tiling) {
	fastest, length := n.fastest(), n.Length()
	small := length <= 4 || length <= 32 && len(n.AxesOf(nest.Reduced)) > 1
	if n.Axes[fastest].Reduced && !small {
		n = n.withInnermost(fastest)
		return n, s.tileRows(n)
	}
	if !n.Axes[fastest].Reduced {
		n = n.withInnermost(fastest)
	}
	if t, ok := s.tilePiped(n); ok {
		return n, t
	}
	if sliced, ok := s.sliced(n); ok {
		t := s.tileColumns(sliced, small)
		if t.lanes == 1 {
			t.groups = 1024
		}
		return sliced, t
	}
	return n, s.tileColumns(n, small)
}

// blockSize returns the size of block for a number of threads that need not work together.
func (s *Sequence) blockSize(threads int) int {
	if s.shares(threads, 256) == 0 {
		return 128
	}
	return 256
}

// fitsRegisters reports whether a block can hold its share of rows, with room for two blocks on a
// multiprocessor. One of the operands that lie along the axis is taken to be written.
func (t tiling) fitsRegisters(n shaped, axis int) bool {
	elements := t.steps * t.rowWidth * t.keptWidth
	return t.steps <= 8 && elements*max(len(n.streams(axis))-1, 1)*t.threads() <= 1<<14
}

// maxCluster returns the most blocks that can share a row without scratch.
func (s *Sequence) maxCluster(n shaped, t tiling) int {
	t.cluster = asm.FloorPow2(s.Target.MaxCluster)
	if reductions := len(n.Reductions(nest.AllPasses)); reductions == 0 || reductions*t.tableBytes() > 16<<10 {
		return 1
	}
	return t.cluster
}

// heldByCluster shares each row among the registers of a cluster, if they are enough. That is
// quicker than going through scratch.
func (s *Sequence) heldByCluster(n shaped, t tiling, axis int) (tiling, bool) {
	t.cluster, t.walk = s.maxCluster(n, t), held
	for ; t.cluster > 1 && t.threads() <= 512; t.lanes *= 2 {
		t.steps = asm.CeilDiv(n.Length()/t.rowWidth, t.cluster*t.lanes)
		if t.fitsRegisters(n, axis) {
			return t, true
		}
	}
	return t, false
}

// worthSplitting estimates whether the launches that it takes to share rows among blocks pay.
func (s *Sequence) worthSplitting(n shaped, t tiling, efficiency float64) bool {
	const (
		alone, together = 50, 24 // bytes in a nanosecond for one multiprocessor, with the others idle or not
		launch          = 1500   // nanoseconds
	)
	if len(n.Reductions(nest.AllPasses)) > 0 && t.rounds(n) > 2*maxAdditions {
		return true
	}
	bytes, all, passes := float64(n.traffic()), float64(s.Target.Multiprocessors), float64(n.Passes())
	whole := bytes / min(float64(t.blocks(n))*alone, all*together) / efficiency
	if t.walk == streamed {
		whole *= passes
	}
	return t.rounds(n) > 1 && whole > passes*bytes/(all*together)+(2*passes-1)*launch
}

// split shares each row among enough blocks to fill the device, and to keep sums accurate.
func (s *Sequence) split(n shaped, t tiling) tiling {
	const maxParts = 65535 // the grid's second axis
	t.walk, t.parts = streamed, 1
	rounds := t.rounds(n)
	blocks := 4 * s.Target.Multiprocessors
	if n.traffic() < blocks*(96<<10) { // each would then spend too much of its time starting and ending
		blocks /= 2
	}
	if s.manner.general { // Idle blocks cost less than other code for what adds the parts.
		t.parts = min(max(asm.CeilPow2(2*s.Target.Multiprocessors/t.blocks(n)), asm.CeilDiv(rounds, maxAdditions), 2), maxParts)
		return t
	}
	t.parts = min(max(blocks/t.blocks(n), asm.CeilDiv(rounds, maxAdditions)), rounds, maxParts)
	return t
}
