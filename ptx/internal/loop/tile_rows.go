package loop

import (
	"slices"

	"github.com/weft-ml/weft/backend"
	"github.com/weft-ml/weft/internal/kernel/nest"
	"github.com/weft-ml/weft/ptx/internal/asm"
	"github.com/weft-ml/weft/ptx/internal/body"
)

// tileRows is for memory that runs along rows.
func (s *Sequence) tileRows(n shaped) tiling {
	last, length, rows := len(n.Axes)-1, n.Length(), n.Rows()
	t := tiling{alongRow: true, keptWidth: 1, rowWidth: n.width(last, n.leaders(last)), cluster: 1, parts: 1}
	if full := n.fullWidth(last); t.rowWidth < full && len(n.AxesOf(nest.Reduced)) == 1 && length >= 32*full {
		if t.peeled = n.inPhase(last, full); t.peeled != nil {
			t.rowWidth = full
		}
	}
	vectors, passes := length/t.rowWidth, n.Passes()
	most := 4 // steps at once
	if t.rowWidth == 1 {
		most = 8
	}

	// A thread takes several vectors when there are enough to keep all threads busy, or when that
	// spares a short row the barriers. It takes fewer if it has to hold them, except in rows so short
	// or ragged that the work for each row is what counts.
	share, limit := most, 256
	if short := vectors <= warpSize || vectors <= most*warpSize && (t.rowWidth == 1 || t.peeled != nil); passes > 1 && !short {
		if limit = 512; !s.manner.thick {
			share /= 2
		}
	}
	if rows < s.Target.Multiprocessors {
		limit = 1024
	} else if vectors <= share*warpSize {
		limit = warpSize
	}
	share = min(asm.FloorPow2(s.shares(rows*vectors, 512)), share)
	t.lanes = min(max(asm.CeilPow2(asm.CeilDiv(vectors, share)), min(asm.CeilPow2(vectors), max(4/t.rowWidth, 2))), limit)
	if t.peeled != nil {
		t.lanes = max(t.lanes, 2*t.rowWidth)
	}
	t.groups = max(s.blockSize(rows*t.lanes)/t.lanes, 1)
	if t.lanes > warpSize {
		t.groups = max(128/t.lanes, 1)
	}
	t.steps, t.walk = asm.CeilDiv(vectors, t.lanes), held
	if t.steps > most && (passes == 1 || !t.fitsRegisters(n, last)) {
		t.steps, t.walk = n.loopSteps(t.rowWidth), streamed
	}

	shared := t
	shared.groups, shared.lanes, shared.steps = 1, 256, n.loopSteps(t.rowWidth)
	if t.walk == streamed && 4*rows < s.Target.Multiprocessors {
		if c, ok := s.heldByCluster(n, shared, last); ok {
			return c
		}
	}
	if s.worthSplitting(n, t, 1) {
		return s.split(n, shared)
	}
	if loads := len(n.stageable(t)); t.walk == streamed && passes > 1 && loads > 0 {
		// Two blocks must fit on a multiprocessor, so that one computes while the other loads.
		c := t
		for c.walk, c.steps = staged, 2; c.cluster <= s.maxCluster(n, c); c.cluster *= 2 {
			if loads*c.stagedBytes(n)+len(n.Reductions(nest.AllPasses))*c.tableBytes()+2*rowSlotBytes <= s.Target.SharedBytes/2 {
				return c
			}
		}
	}
	return t
}

// inPhase lists the operands that lie along an axis and are equally far from alignment in each
// row, provided that all leaders do.
func (n shaped) inPhase(axis, width int) []int {
	leaders := n.leaders(axis)
	if leaders == nil {
		return nil
	}
	first := n.Args[leaders[0]]
	var list []int
	for i, o := range n.Args {
		same := o.Strides[axis] == 1 && o.Extent == 0 && (o.Offset-first.Offset)%width == 0
		for a, stride := range o.Strides {
			same = same && (stride-first.Strides[a])%width == 0
		}
		if same {
			list = append(list, i)
		} else if slices.Contains(leaders, i) {
			return nil
		}
	}
	return list
}

// stageable lists the loads that read each element once, in whole aligned vectors.
func (n shaped) stageable(t tiling) []int {
	last := len(n.Axes) - 1
	return n.Find(func(in backend.Instr, _ backend.Stage) bool {
		return in.Op == backend.Load && slices.Contains(n.streams(last), in.Index) &&
			t.rowWidth*in.Type.Size() == body.VectorBytes &&
			(slices.Contains(t.peeled, in.Index) || t.peeled == nil && n.width(last, []int{in.Index}) == t.rowWidth)
	})
}
