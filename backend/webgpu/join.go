package webgpu

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"github.com/weft-ml/weft/backend"
	"github.com/weft-ml/weft/backend/webgpu/internal/wgsl"
)

// The library puts a barrier between dispatches that share a buffer, and all of a plan's share its arena. So each waits
// for the one before, even if that leaves most of the GPU idle. A replay joins small dispatches that do not depend on each
// other into one.
const (
	window     = 256  // dispatches that are ordered together; it bounds the work of that
	maxJoined  = 6    // dispatches in one
	maxJoining = 4096 // workgroups of one. More fill the GPU, and would lose by another's use of registers.
)

// A launch is a stage on memory that is named later.
type launch struct {
	*stage
	refs []backend.Ref // by span
	step int
}

// conflicts reports whether either launch writes what the other touches.
func (l launch) conflicts(other launch) bool {
	if l.step == other.step && l.Disjoint && other.Disjoint {
		return false
	}
	for _, a := range l.Bindings {
		for _, b := range other.Bindings {
			x, y := l.refs[a.Span], other.refs[b.Span]
			if (a.Written || b.Written) && x.Binding == y.Binding && x.Offset < y.Offset+y.Size && y.Offset < x.Offset+x.Size {
				return true
			}
		}
	}
	return false
}

// levels puts each launch in the first level after all that it has to wait for.
func levels(launches []launch) (all [][]launch) {
	for _, l := range launches {
		level := len(all)
		for level > 0 && !slices.ContainsFunc(all[level-1], l.conflicts) {
			level--
		}
		if level == len(all) {
			all = append(all, nil)
		}
		all[level] = append(all[level], l)
	}
	return all
}

// joined returns one dispatch for launches of a level, and the memory of its spans.
func joined(launches []launch) (_ wgsl.Dispatch, refs []backend.Ref) {
	var all []wgsl.Dispatch
	for _, l := range launches {
		d := l.Dispatch
		d.Bindings = slices.Clone(d.Bindings)
		for i, b := range d.Bindings {
			if !slices.Contains(refs, l.refs[b.Span]) {
				refs = append(refs, l.refs[b.Span])
			}
			d.Bindings[i].Span = slices.Index(refs, l.refs[b.Span])
		}
		all = append(all, d)
	}
	return wgsl.Join(all...), refs
}

// batches divides a level into as few dispatches as the adapter's limits allow, by first fit.
func (d *device) batches(level []launch) (all [][]launch) {
	// Workgroups start in order, and those of which there are few tend to take longest.
	slices.SortStableFunc(level, func(a, b launch) int { return cmp.Compare(a.Groups, b.Groups) })
	for _, l := range level {
		i := slices.IndexFunc(all, func(batch []launch) bool {
			if len(batch) >= maxJoined || max(l.Groups, batch[0].Groups) > maxJoining {
				return false
			}
			both, _ := joined(append(slices.Clip(batch), l))
			return len(both.Bindings) <= int(d.limits.StorageBuffers) && both.Storage() <= int(d.limits.WorkgroupStorage)
		})
		if i < 0 {
			i, all = len(all), append(all, nil)
		}
		all[i] = append(all[i], l)
	}
	return all
}

// share returns the launch for a batch. If that joins several, its stage is among those given, or is added to them.
func share(stages map[string]*stage, batch []launch) launch {
	if len(batch) == 1 {
		return batch[0]
	}
	dispatch, refs := joined(batch)
	var key []byte
	for _, l := range batch {
		key = fmt.Appendf(key, "%p", l.stage)
		for _, b := range l.Bindings {
			key = fmt.Append(key, " ", slices.Index(refs, l.refs[b.Span]), " ")
		}
	}
	if stages[string(key)] == nil {
		stages[string(key)] = newStage(dispatch)
	}
	return launch{stage: stages[string(key)], refs: refs}
}

// join returns fewer launches with the same effect, and the stages that are new in them.
func (d *device) join(launches []launch) (fewer []launch, made []*stage) {
	stages := map[string]*stage{} // The turns of a repeat join the same ones again and again.
	for part := range slices.Chunk(launches, window) {
		for _, level := range levels(part) {
			for _, batch := range d.batches(level) {
				fewer = append(fewer, share(stages, batch))
			}
		}
	}
	return fewer, slices.Collect(maps.Values(stages))
}
