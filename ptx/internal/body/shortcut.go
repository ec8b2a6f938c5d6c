package body

import (
	"math"
	"slices"

	"github.com/weft-ml/weft/backend"
	"github.com/weft-ml/weft/internal/kernel/nest"
	"github.com/weft-ml/weft/internal/kernel/scalar"
)

// WithShortcuts returns n with its instructions taking earlier arguments, where those give the same results. That passes by
// roundings that change nothing, as between the max and the min of a ReLU6, and by limits that cannot change a comparison,
// as in its gradient. With 16-bit data those are a third of the instructions that there is time for.
func WithShortcuts(n nest.Nest) nest.Nest {
	s := shortcuts{body: slices.Clone(n.Body), fit: make([]fit, len(n.Body))}
	for i := range s.body {
		in := &s.body[i]
		for a, arg := range in.Inputs() {
			in.Args[a] = s.unrounded(arg)
		}
		if in.Op == backend.Lt || in.Op == backend.Le {
			s.unlimit(in)
		}
		s.fit[i] = s.fits(i)
	}
	n.Loop = &backend.Loop{Axes: n.Axes, Args: n.Args, Body: s.body}
	return n
}

type shortcuts struct {
	body []backend.Instr
	fit  []fit
}

// A fit has a bit for each 16-bit float that holds an F32 result exactly.
type fit uint32

var halves = [...]backend.DType{backend.F16, backend.BF16}

// constant returns the result of an instruction, if that is a known F32.
func (s *shortcuts) constant(i int) (x float64, ok bool) {
	in := &s.body[i]
	if in.Op != backend.Const || in.Type != backend.F32 || i == nest.Sum { // In an epilogue, that stands for any number.
		return 0, false
	}
	return scalar.ToFloat(in.Type, in.Bits), true
}

func (s *shortcuts) fits(i int) (f fit) {
	switch in := &s.body[i]; in.Op {
	case backend.Min, backend.Max:
		return s.fit[in.Args[0]] & s.fit[in.Args[1]]
	case backend.Select:
		return s.fit[in.Args[1]] & s.fit[in.Args[2]]
	case backend.Cast, backend.Const:
		x, known := s.constant(i)
		for _, half := range halves {
			widened := in.Op == backend.Cast && in.Type == backend.F32 && s.body[in.Args[0]].Type == half
			if widened || known && scalar.ToFloat(half, scalar.FromFloat(half, x)) == x {
				f |= 1 << half
			}
		}
	}
	return f
}

// unrounded returns the instruction that i rounds and widens again, if it has the same result, and otherwise i.
func (s *shortcuts) unrounded(i int) int {
	if in := &s.body[i]; in.Op == backend.Cast && in.Type == backend.F32 {
		if rounding := &s.body[in.Args[0]]; rounding.Op == backend.Cast && s.fit[rounding.Args[0]]&(1<<rounding.Type) != 0 {
			return rounding.Args[0]
		}
	}
	return i
}

// unlimit has a comparison with a constant look at what a min or a max takes, if all that the limit replaces compares as it does.
func (s *shortcuts) unlimit(in *backend.Instr) {
	for side := range 2 {
		c, known := s.constant(in.Args[1-side])
		holds := func(x float64) bool {
			pair := [2]float64{c, c}
			pair[side] = x
			return pair[0] < pair[1] || in.Op == backend.Le && pair[0] == pair[1]
		}
		for known {
			limited := &s.body[in.Args[side]]
			farthest, limits := map[backend.Op]float64{backend.Min: math.Inf(1), backend.Max: math.Inf(-1)}[limited.Op]
			if !limits {
				break
			}
			limit, fixed := s.constant(limited.Args[1])
			if !fixed || math.IsNaN(limit) || holds(limit) != holds(farthest) {
				break
			}
			in.Args[side] = limited.Args[0]
		}
	}
}
