package compile

import (
	"slices"

	"github.com/weft-ml/weft/internal/graph"
)

// On a backend that overlaps independent steps, reusing memory makes a step wait for the last
// reader of that memory. So a small temporary rests for some steps before it is reused. A step that writes a large
// one fills the device, so that little overlaps it, and counts for several.
const (
	maxResting = 8 << 20
	restSteps  = 24
	largeStep  = 8
)

// A CPU overlaps only the brief steps of a repeat. Elsewhere it gains more from memory that is still in its cache.
const maxRestingOnHost = 256 << 10

// rests reports whether memory rests after a step.
func (c *Compiler) rests(s *step, bytes int) bool {
	if c.info.Synchronous && (len(s.within) == 0 || bytes > maxRestingOnHost) {
		return false
	}
	return c.recorder != nil && bytes <= maxResting
}

// A sleeper is memory that rests until so many steps have been counted.
type sleeper struct {
	spot
	until int
}

// A temporary above this size may lie in an output that has yet to be written. A smaller one is better off in memory
// that is still in cache. Tests lower it.
var minBorrowed = 8 << 20

// A lender is an output whose slot holds nothing until a step. Each parameter's previous value is one, so through the
// forward pass and much of the backward one, those hold activations.
type lender struct {
	*array
	until int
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

// findLenders finds the outputs of g that are not also its inputs, and for each temporary the last step of those that may take it over.
func (t *template) findLenders(g *graph.Graph) {
	taken := map[int]bool{}
	for _, n := range g.Nodes {
		if n.Kind == graph.Input {
			taken[n.Attr[0]] = true
		}
	}
	for i, s := range t.steps {
		for _, a := range s.args {
			if slot := a.array.slot; slot >= 0 && !taken[slot] {
				taken[slot], t.lenders = true, append(t.lenders, lender{a.array, i})
			}
		}
	}
	for _, s := range slices.Backward(t.steps) {
		for _, a := range s.args {
			a.array.horizon = max(a.array.horizon, a.array.last)
			for _, old := range a.donors {
				old.horizon = max(old.horizon, a.array.horizon)
			}
		}
	}
}

// place returns the memory of each temporary, and that of each step's scratch.
func (c *Compiler) place(t *template, z *sizes, memory *space, scratch []int) (spots, scratchAt []spot) {
	for _, l := range t.lenders {
		if bytes := z.bytes(l.array); bytes > minBorrowed {
			memory.lent = append(memory.lent, &arena{limit: bytes, number: l.slot, until: l.until})
		}
	}
	alloc := func(bytes, last int) spot {
		if bytes > minBorrowed {
			return memory.borrow(bytes, last)
		}
		return memory.alloc(bytes)
	}
	spots, scratchAt = make([]spot, len(t.arrays)), make([]spot, len(t.steps))
	placed, handedOn := make([]bool, len(t.arrays)), make([]bool, len(t.arrays))
	var resting []sleeper // the first to wake is first
	clock := 0
	release := func(s *step, e spot) {
		if c.rests(s, e.size) {
			resting = append(resting, sleeper{e, clock + restSteps})
		} else {
			e.free()
		}
	}
	for i, s := range t.steps {
		counts := 1
		gives := func(old *array) bool {
			return placed[old.index] && !handedOn[old.index] && (old.users <= 2 || !c.rests(s, z.bytes(old)) || s.isCopy())
		}
		for _, a := range s.args {
			x := a.array
			if x.slot != temporary || placed[x.index] {
				continue
			}
			if j := slices.IndexFunc(a.donors, gives); j >= 0 {
				spots[x.index], handedOn[a.donors[j].index] = spots[a.donors[j].index], true
			} else {
				spots[x.index] = alloc(z.bytes(x), x.horizon)
			}
			if placed[x.index] = true; spots[x.index].size > maxResting {
				counts = largeStep
			}
		}
		if scratch[i] > 0 {
			scratchAt[i] = alloc(scratch[i], i)
			release(s, scratchAt[i])
		}
		for _, a := range s.args {
			if x := a.array; x.slot == temporary && x.last == i && !handedOn[x.index] && !c.Literal {
				release(s, spots[x.index])
				handedOn[x.index] = true
			}
		}
		for clock += counts; len(resting) > 0 && resting[0].until < clock; resting = resting[1:] {
			resting[0].free()
		}
	}
	return spots, scratchAt
}
