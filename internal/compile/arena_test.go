package compile

import (
	"testing"

	"pgregory.net/rapid"
)

func TestArenaHandsOutDisjointMemoryAndLosesNone(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		limit := rapid.SampledFrom([]int{0, 3100, 10000}).Draw(t, "limit")
		s := newSpace(limit, 0)
		s.lent = []*arena{{limit: 2500, until: 1}, {limit: 5000, until: 2}}
		var held []spot
		for range rapid.IntRange(1, 60).Draw(t, "steps") {
			if i := rapid.IntRange(0, 2*len(held)).Draw(t, "free"); i < len(held) {
				held[i].free()
				held = append(held[:i], held[i+1:]...)
				continue
			}
			last := rapid.IntRange(0, 2).Draw(t, "last")
			e := s.borrow(rapid.IntRange(1, 3000).Draw(t, "size"), last)
			if a := e.arena; e.offset+e.size > a.size || a.size > a.limit || limit > 0 && a.until == 0 && a.size > limit || a.until > 0 && a.until <= last {
				t.Fatalf("%v, up to step %d, is in %+v", e.extent, last, a)
			}
			for _, other := range held {
				if e.arena == other.arena && e.offset < other.offset+other.size && other.offset < e.offset+e.size {
					t.Fatalf("%v meets %v", e.extent, other.extent)
				}
			}
			held = append(held, e)
		}
		for _, e := range held {
			e.free()
		}
		for _, a := range append(s.arenas, s.lent...) {
			if a.size > 0 && (len(a.gaps) != 1 || a.gaps[0] != (extent{0, a.size})) {
				t.Fatalf("an empty arena of %d has the gaps %v", a.size, a.gaps)
			}
		}
	})
}
