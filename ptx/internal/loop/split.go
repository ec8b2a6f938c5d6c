package loop

import (
	"slices"

	"github.com/weft-ml/weft/backend"
	"github.com/weft-ml/weft/internal/kernel/nest"
)

// reduce appends the launches for a normalised loop that has rows.
func (s *Sequence) reduce(n shaped) {
	switch tiled, t := s.tile(n); {
	case t.parts == 1:
		s.Launch(s.rows(tiled, t))
	case n.Passes() > 1:
		s.peelPass(n)
	default:
		s.reduceInParts(tiled, t)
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
	split := n.withOuterAxis(t.parts)
	first, partials := nest.NewCopier(split.Nest), map[int]nest.Array{}
	for i := range split.Args { // as t numbers them
		first.Operands[i] = first.To.Operand(split.Array(i))
	}
	first.Values(split.PointStores())
	for _, i := range n.Reductions(0) {
		partials[i] = s.Temporary(n.Body[i].Type, split.Rows()).WithStrides(strides...)
		first.To.Store(first.Value(i), partials[i])
	}
	s.Launch(s.rows(shaped{first.To}, t))
	combining := *s
	combining.manner.general = false // The number of parts does not vary.
	combining.Add(n.Combining(t.parts, partials))
	s.program = combining.program
}
