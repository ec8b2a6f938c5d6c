package compile

import (
	"cmp"
	"slices"

	"github.com/weft-ml/weft/backend"
)

// A window is the part of an array that a step within repeats uses.
type window struct {
	start, size term   // in bytes, in the first turn; a size of 0 is all of it
	moves       []term // the bytes that it moves by with a turn of each repeat, outermost first
}

// inline puts the steps of each repeat in its place, on its arrays. The repeat itself stays before and after them
// as a bracket, which runs nothing, and has the arena keep those arrays through all turns.
func (c *compilation) inline(steps []*step) []*step {
	all := make([]*step, 0, len(steps))
	for _, s := range steps {
		all = append(all, s)
		r := s.bracket
		if r == nil {
			continue
		}
		for _, inner := range r.steps {
			inner.within = slices.Insert(inner.within, 0, r)
			for i := range inner.args {
				a, p := &inner.args[i], port{}
				if slot := a.array.slot; slot >= 0 {
					p = r.slots[slot]
					a.array, a.window.size = s.args[p.operand].array, cmp.Or(a.window.size, c.inBytes(c.term(a.array.size), a.array.dtype))
				}
				a.window.start, a.window.moves = c.plus(a.window.start, p.start), append([]term{p.move}, a.window.moves...)
			}
		}
		all = append(append(all, r.steps...), &step{bracket: r, args: slices.Clone(s.args)})
		r.steps, r.slots = nil, nil // A template keeps r.
	}
	return all
}

// repeatAs gives s the turns of the step that it is made from.
func (s *Step) repeatAs(from *step, z *sizes) {
	s.Repeats, s.within = 1, from.within
	if s.within == nil {
		return
	}
	for _, r := range s.within {
		s.turns, s.Repeats = append(s.turns, z.value(r.turns)), s.Repeats*z.value(r.turns)
	}
	s.moves = make([][]int, len(from.args))
	for i, a := range from.args {
		for _, move := range a.window.moves {
			s.moves[i] = append(s.moves[i], z.values[move])
		}
	}
}

// arg returns argument i of s in the given turn of each repeat.
func (s *Step) arg(i int, turns []int) backend.Ref {
	r := s.Args[i]
	if i < len(s.moves) { // Scratch stays where it is.
		for depth, turn := range turns {
			r.Offset += turn * s.moves[i][depth]
		}
	}
	return r
}

// at returns s as it is in the given turn of each repeat.
func (s *Step) at(turns []int) backend.Step {
	if len(turns) == 0 {
		return s.Step
	}
	moved := backend.Step{Executable: s.Executable, Args: make([]backend.Ref, len(s.Args))}
	for i := range moved.Args {
		moved.Args[i] = s.arg(i, turns)
	}
	return moved
}

// sequence yields the index of each step as it runs, with the turn of each repeat that it is within.
func (p *Plan) sequence(yield func(step int, turns []int) bool) {
	var turns, firsts []int // of the repeats that are under way
	for i := 0; i < len(p.Steps); {
		within, counts := p.Steps[i].within, p.Steps[i].turns
		for len(turns) < len(within) {
			turns, firsts = append(turns, 0), append(firsts, i)
		}
		if !yield(i, turns) {
			return
		}
		i++
		for depth, r := range slices.Backward(within) {
			if i < len(p.Steps) && slices.Contains(p.Steps[i].within, r) {
				break
			}
			if turns[depth]++; turns[depth] < counts[depth] {
				i = firsts[depth]
				break
			}
			turns, firsts = turns[:depth], firsts[:depth]
		}
	}
}
