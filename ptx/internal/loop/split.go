package loop

import (
	"slices"

	"github.com/weft-ml/weft/backend"
	"github.com/weft-ml/weft/internal/kernel/nest"
)

// reduce appends the launches for a normalised loop that has rows.
func (s *Sequence) reduce(n shaped) {
	if s.pipeByImage(n) {
		return
	}
	if tiled, t := s.tile(n); t.parts > 1 && n.Passes() > 1 {
		s.peelPass(n)
	} else {
		s.tiled(tiled, t)
	}
}

// tiled appends the launches of a tiling.
func (s *Sequence) tiled(n shaped, t tiling) {
	if t.parts == 1 {
		s.Launch(s.rows(n, t))
	} else {
		s.reduceInParts(n, t)
	}
}

// peelPass runs the first pass as a loop of its own, which leaves in scratch all that the rest
// needs for each row. The rest thus reads nothing that the first may have overwritten, and it has
// all stores at single points.
func (s *Sequence) peelPass(n shaped) {
	early := func(_ backend.Instr, stage backend.Stage) bool { return !stage.Varies && stage.Pass <= 1 }
	stores := n.Stores()
	first, rest := nest.NewCopier(n.Nest), nest.NewCopier(n.Nest)
	for _, i := range n.frontier(stores, early) {
		switch in := n.Body[i]; in.Op {
		case backend.Const:
		case backend.Store:
			first.Value(i)
			stores = slices.DeleteFunc(stores, func(j int) bool { return j == i })
		default:
			saved := s.Temporary(in.Type, n.Rows()).WithStrides(n.denseStrides()...)
			first.To.Store(first.Value(i), saved)
			rest.Names[i] = rest.To.Load(saved)
		}
	}
	s.Add(first.To)
	s.Add(rest.Values(stores))
}

// reduceInParts runs a loop of one pass in two: each block reduces its part of a row to scratch,
// and then a loop over the parts finishes the reductions and does what follows them.
func (s *Sequence) reduceInParts(n shaped, t tiling) {
	strides := append([]int{n.Rows()}, n.denseStrides()...)
	if t.alongRow { // The parts of a row are adjacent.
		for a := range strides {
			strides[a] *= t.parts
		}
		strides[0] = 1
	}
	first, partials := s.partial(n.withOuterAxis(t.parts), strides)
	s.Launch(s.rows(first, t))
	s.combine(n, t.parts, partials)
}

// partial returns the first half of a loop of one pass whose first axis is its parts, and where that leaves the results
// of its reductions, with the given strides.
func (s *Sequence) partial(split shaped, strides []int) (shaped, map[int]nest.Array) {
	first, partials := nest.NewCopier(split.Nest), map[int]nest.Array{}
	for i := range split.Args { // as a tiling numbers them
		first.Operands[i] = first.To.Operand(split.Array(i))
	}
	first.Values(split.PointStores())
	for _, i := range split.Reductions(0) {
		partials[i] = s.Temporary(split.Body[i].Type, split.Rows()).WithStrides(strides...)
		first.To.Store(first.Value(i), partials[i])
	}
	return shaped{first.To}, partials
}

// combine appends the second half.
func (s *Sequence) combine(n shaped, parts int, partials map[int]nest.Array) {
	combining := *s
	combining.combining, combining.manner.general = true, false // The number of parts does not vary.
	combining.Add(n.Combining(parts, partials))
	s.program = combining.program
}
