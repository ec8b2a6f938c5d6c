package loop

import (
	"slices"

	"github.com/weft-ml/weft/backend"
	"github.com/weft-ml/weft/internal/kernel/nest"
	"github.com/weft-ml/weft/ptx/internal/asm"
	"github.com/weft-ml/weft/ptx/internal/body"
)

// The loops of a batch or group norm hold several values for each channel, and compute much at each point. That
// leaves no registers for loads in flight. So in a piped walk each thread keeps its channels, and has a ring of its
// own in shared memory, which cp.async fills some rounds ahead.
//
// Only the end of a large array that has just been written is still in the L2 cache. So a reduction goes through memory
// backward, and leaves there the start, where the map that follows it begins.

const (
	pipeThreads = 256
	pipeBlocks  = 2   // on a multiprocessor
	pipeBytes   = 128 // of a thread's ring
)

// byChannel returns a map as a loop whose rows are the points that share its constants for each channel, if those
// are more to read than its other operands. The channels are its last axis.
func (n shaped) byChannel() (shaped, bool) {
	last := len(n.Axes) - 1
	var constants []backend.Operand
	for i, o := range n.Args {
		if o.Strides[last] != 0 && n.elements(i)*manyPoints <= n.Rows() {
			constants = append(constants, o)
		}
	}
	rows := nest.Nest{Loop: &backend.Loop{Axes: slices.Clone(n.Axes), Args: n.Args, Body: n.Body}, Spans: n.Spans}
	for a := range rows.Axes {
		rows.Axes[a].Reduced = !slices.ContainsFunc(constants, func(o backend.Operand) bool { return o.Strides[a] != 0 })
	}
	return normalised(rows), len(constants) >= 2 && n.fastest() == last && rows.RowStores() == nil
}

// pipeByImage appends the launches of a loop that reduces over images too, though it has constants for each channel of each
// image, as the gradient of a bias before a group norm does. Each image is then a part. It reports whether the loop is such.
func (s *Sequence) pipeByImage(n shaped) bool {
	images := len(n.AxesOf(nest.Kept))
	if len(n.Axes)-images < 2 || n.Passes() > 1 || !slices.ContainsFunc(n.Args, func(o backend.Operand) bool {
		return o.Strides[images] != 0 && !slices.ContainsFunc(o.Strides[images+1:], func(stride int) bool { return stride != 0 })
	}) {
		return false
	}
	split := shaped{n.WithAxes(slices.Concat([]int{images}, n.AxesOf(nest.Kept), n.AxesOf(nest.Reduced)[1:])...)}
	split.Axes[0].Reduced = false
	trial := *s
	first, partials := trial.partial(split, split.denseStrides())
	first = normalised(first.Live())
	t, ok := trial.tilePiped(first)
	// What is stored for each point must not have become a store for each row.
	if ok = ok && len(split.PointStores()) == len(n.PointStores()); ok {
		trial.tiled(first, t)
		trial.combine(n, split.Axes[0].Size, partials)
		*s = trial
	}
	return ok
}

// manyPoints is the least length of a row that repays filling a ring.
const manyPoints = 64

// pipedLoads lists the loads that vary along a row.
func (n shaped) pipedLoads() []int {
	return n.Find(func(in backend.Instr, stage backend.Stage) bool { return in.Op == backend.Load && stage.Varies })
}

// tilePiped returns the piped tiling, if that suits a loop whose memory runs along its last kept axis.
func (s *Sequence) tilePiped(n shaped) (t tiling, ok bool) {
	const (
		worthwhile = 8 << 10 // bytes for each multiprocessor
		registers  = 100     // for what a thread holds of each channel
	)
	last, loads := len(n.AxesOf(nest.Kept))-1, n.pipedLoads()
	if s.Target.Capability < 80 || s.manner.general || s.combining || n.Passes() > 1 || len(loads) == 0 || len(loads) > 6 ||
		n.Length() < manyPoints || n.traffic() < worthwhile*s.Target.Multiprocessors || n.fastest() != last ||
		slices.ContainsFunc(n.Body, func(in backend.Instr) bool { return in.Op == backend.Gather }) {
		return t, false
	}
	t = tiling{keptWidth: n.width(last, n.leaders(last)), rowWidth: 1, steps: 1, cluster: 1, walk: piped}
	roots := n.PointStores()
	for _, i := range n.Reductions(0) {
		roots = append(roots, n.Body[i].Args[0])
	}
	fixed := n.frontier(roots, func(_ backend.Instr, stage backend.Stage) bool { return !stage.Varies })
	fixed = slices.DeleteFunc(fixed, n.isScalar)
	if t.keptWidth == maxWidth && t.keptWidth*(len(fixed)+len(n.Reductions(0))+len(loads)+1) > registers {
		t.keptWidth /= 2
	}
	for _, i := range loads {
		o := n.Args[n.Body[i].Index]
		if bytes := t.keptWidth * o.DType.Size(); bytes < 8 || bytes > body.VectorBytes || nest.VectorWidth(o, last, t.keptWidth) < t.keptWidth {
			return t, false
		}
	}

	t.groups = pipeGroups(n.Axes[last].Size/t.keptWidth, n.Rows()/t.keptWidth, body.VectorBytes/(t.keptWidth*n.Body[loads[0]].Type.Size()))
	t.lanes, t.parts = pipeThreads/t.groups, 1
	t.parts = s.pipeParts(n, t)
	return t, t.parts > 1 || t.rounds(n) <= 2*maxAdditions
}

// isScalar reports whether an instruction has the same result at all points.
func (n shaped) isScalar(i int) bool {
	through, _ := n.Trace([]int{i}, func(int) bool { return false })
	return !slices.ContainsFunc(through, func(j int) bool {
		in := n.Body[j]
		return in.Op == backend.Coord || in.Op == backend.Load && n.elements(in.Index) > 1
	})
}

// pipeGroups returns how many vectors of channels a block takes, of which so many make 16 bytes: whole lines of the
// cache if those divide the channels, and otherwise, if it can, all of them or whole sectors.
func pipeGroups(channels, all, perChunk int) int {
	line, sector := lineBytes/body.VectorBytes*perChunk, sectorBytes/body.VectorBytes*perChunk
	switch {
	case channels%(2*line) == 0:
		return 2 * line
	case channels%line == 0:
		return line
	case channels <= 40:
		return channels
	}
	for groups := 40; groups >= line; groups -= sector {
		if channels%groups == 0 {
			return groups
		}
	}
	return min(2*line, asm.CeilPow2(all))
}

// pipeParts returns among how many blocks to share each row, for the least time in whole waves of them.
func (s *Sequence) pipeParts(n shaped, t tiling) int {
	const (
		start, finish = 6, 12 // in rounds: of a block, and of the launch that combines the parts
		mapRounds     = 16
		maxParts      = 65535 // the grid's second axis
	)
	rounds, slots, reduces := t.rounds(n), pipeBlocks*s.Target.Multiprocessors, n.Reductions(0) != nil
	cost := func(parts int) int {
		cost := asm.CeilDiv(parts*t.blocks(n), slots) * (asm.CeilDiv(rounds, parts) + start)
		if parts > 1 && reduces {
			cost += finish
		}
		return cost
	}
	fewest := asm.CeilDiv(rounds, 2*maxAdditions)
	if !reduces { // Parts then cost little, and short ones let the multiprocessors end together.
		fewest = max(fewest, rounds/mapRounds)
	}
	best := fewest
	for more := range 4 {
		waves := asm.CeilDiv(fewest*t.blocks(n), slots) + more
		if parts := min(waves*slots/t.blocks(n), rounds); parts >= fewest && cost(parts) < cost(best) {
			best = parts
		}
	}
	return min(best, maxParts)
}

// A pipe is a thread's ring. A slot has a vector of each load, for each thread.
type pipe struct {
	loads     []int
	start     asm.Value // of the thread's first vector in slot 0
	slotBytes int
	depth     int

	first, end, stride asm.Value // of the thread's points
	backward           bool
}

// chunkBytes returns the room for one vector in a slot.
func (r *rowKernel) chunkBytes() (bytes int) {
	for _, i := range r.pipedLoads() {
		bytes = max(bytes, r.keptWidth*r.Body[i].Type.Size())
	}
	return bytes
}

// fillPipe reserves the ring, and starts the copies to all slots but the last.
func (r *rowKernel) fillPipe() {
	k, p := r.k, &r.pipe
	k.MinBlocks, p.loads, p.stride = pipeBlocks, r.pipedLoads(), r.p.Size(r.stride())
	p.first, p.end, p.backward = r.first, r.along.Count, r.Reductions(0) != nil
	if !p.backward && r.parts > 1 { // Such blocks come in waves, so each takes points that lie together.
		share := r.p.Size(r.rounds(r.shaped) * r.lanes)
		start := k.Mul(k.Convert(r.p.Index, k.Block(1)), share)
		p.first, p.end, p.stride = k.Add(start, k.Convert(r.p.Index, r.lane)), k.Min(k.Add(start, share), p.end), asm.Int(r.p.Index, r.lanes)
	}
	p.slotBytes = len(p.loads) * r.threads() * r.chunkBytes()
	p.depth = min(max(pipeBytes/(len(p.loads)*r.chunkBytes()), 2), 12)
	p.start = k.Index(k.Shared(p.depth*p.slotBytes, body.VectorBytes), k.Thread(), r.chunkBytes())
	for slot := range p.depth - 1 {
		r.request(k.MulAdd(p.stride, slot, p.first), k.Add(p.start, slot*p.slotBytes))
	}
}

// pipedBatch returns point i of the thread's rows, which must exist.
func (r *rowKernel) pipedBatch(i asm.Value) *body.Batch {
	if r.pipe.backward {
		i = r.k.Sub(r.k.Sub(r.along.Count, 1), i)
	}
	return r.batch([]body.Point{r.along.Point(i)})
}

// request starts to copy point i, if there is one, to a slot.
func (r *rowKernel) request(i, slot asm.Value) {
	k, b := r.k, r.pipedBatch(i)
	for j, load := range r.pipe.loads {
		from := b.Places(r.Body[load].Index, -1, false)[0]
		k.When(k.Both(k.Lt(i, r.pipe.end), from.Valid), func() {
			k.CopyAsync(r.inSlot(slot, j), from.Address, r.keptWidth*r.Body[load].Type.Size(), asm.Value{}, false)
		})
	}
	k.CommitCopies()
}

func (r *rowKernel) inSlot(slot asm.Value, load int) asm.Address {
	return asm.Shared.At(slot).Plus(load * r.threads() * r.chunkBytes())
}

// drainPipe prints the loop over the thread's points, which computes roots and adds to the totals of reductions.
func (r *rowKernel) drainPipe(roots, reductions []int, totals [][]asm.Value) {
	k, p := r.k, &r.pipe
	end := k.Add(p.start, p.depth*p.slotBytes)
	slot, free := k.Var(p.start), k.Var(k.Sub(end, p.slotBytes))
	ahead := k.Mul(p.stride, p.depth-1)
	var exists asm.Value
	for _, c := range r.rows.Points[0] {
		exists = k.Both(exists, c.Valid)
	}
	k.For(p.first, k.Select(exists, p.end, 0), p.stride, func(i asm.Value) {
		r.request(k.Add(i, ahead), k.Copy(free))
		k.AwaitCopies(p.depth - 1)
		b, current := r.pipedBatch(i), k.Copy(slot)
		for j, load := range p.loads {
			places := make([]body.Place, r.keptWidth)
			for row := range places {
				places[row] = body.Place{Address: r.inSlot(current, j).Plus(row * r.Body[load].Type.Size()), Align: r.chunkBytes()}
			}
			b.Load(load, places)
		}
		next := k.Add(current, p.slotBytes)
		k.Set(free, current)
		k.Set(slot, k.Select(k.Eq(next, end), p.start, next))

		b.Compute(roots...)
		for j, i := range reductions {
			in := r.Body[i]
			for row, total := range totals[j] {
				if term := r.Body[in.Args[0]]; in.Op == backend.ReduceSum && term.Op == backend.Mul {
					k.Set(total, k.MulAdd(b.Value(term.Args[0], row), b.Value(term.Args[1], row), total))
				} else {
					k.Set(total, r.combine(in, total, b.Value(in.Args[0], row)))
				}
			}
		}
	})
}
