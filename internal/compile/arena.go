package compile

import (
	"cmp"
	"math"
	"slices"

	"github.com/weft-ml/weft/backend"
)

// On a backend that overlaps independent steps, reusing memory makes a step wait for the last
// reader of that memory. So a small temporary rests for some steps before it is reused.
const (
	maxResting = 8 << 20
	restSteps  = 24
)

// An arena hands out offsets, first come first served, each in the smallest gap that fits.
type arena struct {
	size int
	gaps []extent // by offset, no two adjacent
}

type extent struct{ offset, size int }

func aligned(bytes int) int { return (bytes + backend.Align - 1) &^ (backend.Align - 1) }

// alloc returns an offset, unless the arena would have to grow beyond limit.
func (a *arena) alloc(bytes, limit int) (int, bool) {
	size, best := aligned(bytes), -1
	for i, gap := range a.gaps {
		if gap.size >= size && (best < 0 || gap.size < a.gaps[best].size) {
			best = i
		}
	}
	if best < 0 { // Grow the arena, along with the gap at its end.
		start := a.size
		if best = len(a.gaps); best > 0 && a.gaps[best-1].offset+a.gaps[best-1].size == a.size {
			best, start = best-1, a.gaps[best-1].offset
		}
		if size > limit-start {
			return 0, false
		}
		a.gaps, a.size = append(a.gaps[:best], extent{start, size}), start+size
	}
	gap := &a.gaps[best]
	offset := gap.offset
	if gap.offset, gap.size = offset+size, gap.size-size; gap.size == 0 {
		a.gaps = slices.Delete(a.gaps, best, best+1)
	}
	return offset, true
}

func (a *arena) free(e extent) {
	e.size = aligned(e.size)
	i, _ := slices.BinarySearchFunc(a.gaps, e, func(g, e extent) int { return cmp.Compare(g.offset, e.offset) })
	j := i // The new gap replaces gaps[i:j].
	if j < len(a.gaps) && a.gaps[j].offset == e.offset+e.size {
		e.size += a.gaps[j].size
		j++
	}
	if i > 0 && a.gaps[i-1].offset+a.gaps[i-1].size == e.offset {
		i--
		e = extent{a.gaps[i].offset, a.gaps[i].size + e.size}
	}
	a.gaps = slices.Replace(a.gaps, i, j, e)
}

// A space is as many arenas as it takes for each to fit in a buffer. Its offsets count as if each had
// the full size.
type space struct {
	limit  int
	arenas []arena
}

// newSpace returns a space whose first arena starts with some reserved bytes.
func newSpace(maxBuffer, reserved int) *space {
	return &space{cmp.Or(maxBuffer, math.MaxInt) &^ (backend.Align - 1), []arena{{size: aligned(reserved)}}}
}

// alloc takes at most limit bytes.
func (s *space) alloc(bytes int) int {
	for i := 0; ; i++ {
		if i == len(s.arenas) {
			s.arenas = append(s.arenas, arena{})
		}
		if offset, ok := s.arenas[i].alloc(bytes, s.limit); ok {
			return i*s.limit + offset
		}
	}
}

func (s *space) free(e extent) { s.arenas[e.offset/s.limit].free(extent{e.offset % s.limit, e.size}) }

// ref returns an extent as a part of the binding that has its arena's number.
func (s *space) ref(e extent, written bool) backend.Ref {
	return backend.Ref{Binding: e.offset / s.limit, Offset: e.offset % s.limit, Size: e.size, Written: written}
}

// findLifetimes numbers the temporaries, and finds the last step of each and whose memory it could take over.
func (t *template) findLifetimes(literal bool) {
	for i, s := range t.steps {
		for _, a := range s.args {
			x := a.array
			if x.slot == temporary && x.users == 0 {
				x.index, t.arrays = len(t.arrays), append(t.arrays, x)
			}
			if x.users == 0 || x.last != i {
				x.last, x.users = i, x.users+1
			}
		}
	}
	for i, s := range t.steps {
		for j := s.firstLoopArg(); j < len(s.args) && !literal; j++ {
			dest := &s.args[j]
			if !dest.written || dest.array.slot != temporary || !dest.fills(s.loop) {
				continue
			}
			for _, a := range s.args[s.firstLoopArg():] {
				if old := a.array; !a.written && old.slot == temporary && old.last == i && old.size == dest.array.size && s.canOverwrite(j, old) {
					dest.donors = append(dest.donors, old)
				}
			}
		}
	}
}

// place returns the offset in memory of each temporary, and that of each step's scratch.
func (c *Compiler) place(t *template, z *sizes, memory *space, scratch []int) (offsets, scratchAt []int) {
	offsets, scratchAt = make([]int, len(t.arrays)), make([]int, len(t.steps))
	placed, handedOn := make([]bool, len(t.arrays)), make([]bool, len(t.arrays))
	rests := func(bytes int) bool { return c.recorder != nil && bytes <= maxResting }
	due := make([][]extent, len(t.steps)+restSteps) // what to free after each step
	release := func(i int, e extent) {
		if rests(e.size) {
			i += restSteps
		}
		due[i] = append(due[i], e)
	}
	for i, s := range t.steps {
		gives := func(old *array) bool {
			return placed[old.index] && !handedOn[old.index] && (old.users <= 2 || !rests(z.bytes(old)) || s.isCopy())
		}
		for _, a := range s.args {
			x := a.array
			if x.slot != temporary || placed[x.index] {
				continue
			}
			if j := slices.IndexFunc(a.donors, gives); j >= 0 {
				offsets[x.index], handedOn[a.donors[j].index] = offsets[a.donors[j].index], true
			} else {
				offsets[x.index] = memory.alloc(z.bytes(x))
			}
			placed[x.index] = true
		}
		if scratch[i] > 0 {
			scratchAt[i] = memory.alloc(scratch[i])
			release(i, extent{scratchAt[i], scratch[i]})
		}
		for _, a := range s.args {
			if x := a.array; x.slot == temporary && x.last == i && !handedOn[x.index] && !c.Literal {
				release(i, extent{offsets[x.index], z.bytes(x)})
				handedOn[x.index] = true
			}
		}
		for _, e := range due[i] {
			memory.free(e)
		}
	}
	return offsets, scratchAt
}
