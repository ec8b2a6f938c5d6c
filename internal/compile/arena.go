package compile

import (
	"cmp"
	"math"
	"slices"

	"github.com/weft-ml/weft/backend"
)

// An arena hands out offsets, first come first served, each in the smallest gap that fits.
type arena struct {
	size, limit int
	gaps        []extent // by offset, no two adjacent

	number int // among the plan's arenas, or if it is lent, its slot
	until  int // the step from which one that is lent is needed, and otherwise 0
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

// A spot is memory in an arena.
type spot struct {
	arena *arena
	extent
}

func (s spot) free() { s.arena.free(s.extent) }

// A space is as many arenas as it takes for each to fit in a buffer, and those that are lent to it.
type space struct {
	limit  int
	arenas []*arena
	lent   []*arena // the one that is needed first is first
}

// newSpace returns a space whose first arena starts with some reserved bytes.
func newSpace(maxBuffer, reserved int) *space {
	limit := cmp.Or(maxBuffer, math.MaxInt) &^ (backend.Align - 1)
	return &space{limit: limit, arenas: []*arena{{size: aligned(reserved), limit: limit}}}
}

// alloc takes at most limit bytes.
func (s *space) alloc(bytes int) spot {
	for i := 0; ; i++ {
		if i == len(s.arenas) {
			s.arenas = append(s.arenas, &arena{limit: s.limit, number: i})
		}
		if offset, ok := s.arenas[i].alloc(bytes, s.limit); ok {
			return spot{s.arenas[i], extent{offset, bytes}}
		}
	}
}

// borrow is alloc for memory that is needed up to a step. Rather than grow, it takes what is lent for long enough.
func (s *space) borrow(bytes, last int) spot {
	for _, a := range s.arenas {
		if offset, ok := a.alloc(bytes, a.size); ok {
			return spot{a, extent{offset, bytes}}
		}
	}
	for _, a := range s.lent {
		if a.until <= last {
			continue
		}
		if offset, ok := a.alloc(bytes, a.limit); ok {
			return spot{a, extent{offset, bytes}}
		}
	}
	return s.alloc(bytes)
}
