package cuda

import (
	"math/big"
	"slices"

	"github.com/weft-ml/weft/backend"
)

// hazardWindow bounds the work of ordering a long plan: every so many steps, one step waits for
// all before it, and all later ones for it.
const hazardWindow = 2048

// hazards finds which steps must wait for which, from the memory that they touch.
type hazards struct {
	base   int        // the first step of the window
	before []*big.Int // for each step of the window, the set of all that end before it starts
	reads  map[int][]touch
	writes map[int][]touch // by binding; none is covered by a later write
}

type touch struct {
	backend.Ref
	step int // within the window
}

func overlaps(a, b backend.Ref) bool { return a.Offset < b.Offset+b.Size && b.Offset < a.Offset+a.Size }

func covers(a, b backend.Ref) bool {
	return a.Binding == b.Binding && a.Offset <= b.Offset && b.Offset+b.Size <= a.Offset+a.Size
}

// add takes the next step and returns the fewest earlier ones that it must wait for.
func (h *hazards) add(refs []backend.Ref) []int {
	step := len(h.before)
	if step == hazardWindow {
		all := make([]int, step)
		for i := range all {
			all[i] = i
		}
		after, _ := h.reduce(all)
		*h = hazards{base: h.base + step, before: []*big.Int{new(big.Int)}}
		return after
	}
	if h.reads == nil {
		h.reads, h.writes = map[int][]touch{}, map[int][]touch{}
	}
	var conflicts []int
	if h.base > 0 {
		conflicts = append(conflicts, 0)
	}
	find := func(touches []touch, ref backend.Ref) {
		for _, t := range touches {
			if overlaps(t.Ref, ref) {
				conflicts = append(conflicts, t.step)
			}
		}
	}
	for _, ref := range refs {
		if find(h.writes[ref.Binding], ref); ref.Written {
			find(h.reads[ref.Binding], ref)
		}
	}
	for _, ref := range refs {
		b := ref.Binding
		if !ref.Written {
			h.reads[b] = append(h.reads[b], touch{ref, step})
			continue
		}
		covered := func(t touch) bool { return covers(ref, t.Ref) }
		h.reads[b] = slices.DeleteFunc(h.reads[b], covered)
		h.writes[b] = append(slices.DeleteFunc(h.writes[b], covered), touch{ref, step})
	}
	after, before := h.reduce(conflicts)
	h.before = append(h.before, before)
	return after
}

// reduce drops the steps that others of the list wait for, and also returns all that are waited for.
func (h *hazards) reduce(steps []int) (after []int, before *big.Int) {
	before = new(big.Int)
	slices.Sort(steps)
	for _, step := range slices.Backward(steps) {
		if before.Bit(step) == 0 {
			after = append(after, h.base+step)
			before.SetBit(before.Or(before, h.before[step]), step, 1)
		}
	}
	return after, before
}

// rootLead is how many steps before its turn one that waits for nothing may start.
const rootLead = 12

// deferRoots takes, for each step, the earlier ones that it waits for. The driver starts all that wait for none before it gets to
// the first that matters, and a model has one or two for each layer, such as the casts of its weights. So each is made to wait for
// a step some way before it, unless that would lengthen the longest chain.
func deferRoots(waits [][]int) {
	above, below := make([]int, len(waits)), make([]int, len(waits)) // the steps in the longest chains before each and after it
	for i, earlier := range slices.Backward(waits) {
		for _, j := range earlier {
			below[j] = max(below[j], below[i]+1)
		}
	}
	longest := slices.Max(below)
	for i := range waits {
		if j := i - rootLead; len(waits[i]) == 0 && j >= 0 && above[j]+below[i] < longest {
			waits[i] = []int{j}
		}
		for _, j := range waits[i] {
			above[i] = max(above[i], above[j]+1)
		}
	}
}
