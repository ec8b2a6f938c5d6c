package compile

import (
	"slices"

	"github.com/weft-ml/weft/internal/graph"
)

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
		i += s.piece.following() // Pieces take over memory as the whole would.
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
	used := recycler{Compiler: c, held: map[*repeat][]spot{}}
	for i, s := range t.steps {
		used.start(t.steps, i)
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
		if last := i + s.piece.following(); scratch[i] > 0 && scratchAt[i].size == 0 { // Pieces share theirs.
			shared := alloc(slices.Max(scratch[i:last+1]), last)
			for j := i; j <= last; j++ {
				scratchAt[j] = shared
			}
		}
		if scratchAt[i].size > 0 && s.piece.following() == 0 {
			used.release(s, scratchAt[i])
		}
		for _, a := range s.args {
			if x := a.array; x.slot == temporary && x.last == i && !handedOn[x.index] && !c.Literal {
				used.release(s, spots[x.index])
				handedOn[x.index] = true
			}
		}
		used.count(counts)
	}
	return spots, scratchAt
}
