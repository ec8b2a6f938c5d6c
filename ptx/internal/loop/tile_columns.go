package loop

import (
	"github.com/weft-ml/weft/backend"
	"github.com/weft-ml/weft/internal/kernel/nest"
	"github.com/weft-ml/weft/ptx/internal/asm"
)

// tileColumns is for memory that runs across rows, and for small windows.
func (s *Sequence) tileColumns(n shaped, small bool) tiling {
	last, length := len(n.AxesOf(nest.Kept))-1, n.Length()
	t := tiling{groups: 128, lanes: 1, keptWidth: 1, rowWidth: 1, steps: 1, cluster: 1, parts: 1}
	size := 4
	if leaders := n.leaders(last); leaders != nil {
		t.keptWidth, size = n.width(last, leaders), n.Args[leaders[0]].DType.Size()
	}
	brief := s.manner.general && n.Rows() <= 4096 && len(n.AxesOf(nest.Reduced)) == 1 // Short rows then share the code of long ones.
	if small && !brief {
		for t.keptWidth > 1 && t.keptWidth*length > 72 {
			t.keptWidth /= 2
		}
		t.walk = window
		return t
	}
	vectors, vectorBytes := n.Rows()/t.keptWidth, t.keptWidth*size
	t.steps = n.loopSteps(t.keptWidth)

	if s.manner.general {
		if brief || length > 2*maxAdditions*t.steps || length > warpSize && vectors < 256*s.Target.Multiprocessors {
			return s.splitColumns(n, t, vectors, vectorBytes)
		}
		if length > warpSize || vectors >= s.Target.Multiprocessors {
			return t
		}
	}

	narrowest := min(max(sectorBytes/vectorBytes, 1), asm.CeilPow2(vectors))
	wanted := max(512*s.Target.Multiprocessors/vectors, length/(t.steps*maxAdditions))
	if holding := asm.CeilDiv(length, min(32/t.keptWidth, 8)); n.Passes() > 1 && holding*narrowest <= 256 {
		// Registers spare all passes but the first their loads.
		t.lanes = asm.CeilPow2(max(holding, min(wanted, length, 256/narrowest)))
		t.groups = max(min(256/t.lanes, asm.CeilPow2(vectors)), warpSize/t.lanes)
		t.steps, t.walk = asm.CeilDiv(length, t.lanes), held
		return t
	}

	// Add lanes until the device is full, then narrow the block while that uses more of it.
	t.lanes = min(asm.CeilPow2(wanted), asm.CeilPow2(asm.CeilDiv(length, t.steps)), 512/narrowest)
	t.groups = max(min(max(256/t.lanes, min(lineBytes/vectorBytes, 512/t.lanes)), asm.CeilPow2(vectors)), 32/t.lanes, narrowest)
	for t.groups > narrowest && t.threads() > 64 && t.blocks(n) < s.Target.Multiprocessors {
		t.groups /= 2
	}
	efficiency := 1.0
	if t.groups < vectors && t.groups*vectorBytes < lineBytes {
		efficiency = 0.6
	}
	if t.rounds(n) > 1 && length > 256 && t.blocks(n) < s.Target.Multiprocessors {
		wide := t
		wide.groups = min(asm.CeilPow2(vectors), 8)
		wide.lanes = 256 / wide.groups
		if c, ok := s.heldByCluster(n, wide, last); ok {
			return c
		}
	}
	if s.worthSplitting(n, t, efficiency) {
		return s.splitColumns(n, t, vectors, vectorBytes)
	}
	if t.lanes == 1 && n.Axes[len(n.Axes)-1].Size%t.steps == 0 {
		t.rowWidth, t.steps = t.steps, 1 // what lies along the row, as a list of indices, is then read in vectors
	}
	if t.rounds(n) == 1 {
		t.walk = held
	}
	return t
}

// splitColumns shares each row among several blocks.
func (s *Sequence) splitColumns(n shaped, t tiling, vectors, vectorBytes int) tiling {
	// Much work at a point comes with many values for each row, which all take registers.
	if varying := n.Find(func(_ backend.Instr, stage backend.Stage) bool { return stage.Varies }); len(varying) > 16 && vectors >= 32 {
		t.keptWidth = min(t.keptWidth, 4)
	}
	t.groups = min(asm.CeilPow2(vectors), max(2*lineBytes/vectorBytes, warpSize), 128)
	t.lanes = 256 / t.groups
	return s.split(n, t)
}

// sliced cuts the last kept axis into pieces of a cache line, outermost, if that lets the part of a
// table that a block gathers from stay in its multiprocessor's cache.
func (s *Sequence) sliced(n shaped) (shaped, bool) {
	last := len(n.AxesOf(nest.Kept)) - 1
	size := n.Axes[last].Size
	for _, i := range n.streams(last) {
		o := n.Args[i]
		piece := lineBytes / o.DType.Size()
		if o.Extent == 0 || o.Extent*lineBytes > s.Target.SharedBytes*2/3 || size%piece != 0 || size == piece ||
			n.UsesCoord(last) || n.Rows()/size*n.Length() < 64*o.Extent ||
			n.Rows() < 4096*s.Target.Multiprocessors {
			continue
		}
		n = n.withOuterAxis(size / piece)
		n.Axes[last+1].Size = piece
		for _, o := range n.Args {
			o.Strides[0] = o.Strides[last+1] * piece
		}
		return n, true
	}
	return n, false
}
