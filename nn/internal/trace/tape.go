package trace

import (
	"slices"

	"github.com/weft-ml/weft/internal/lazy"
	"github.com/weft-ml/weft/ops"
)

// A Tape is a graph that can be built again on other inputs, in far less time than the code that built it took.
// The copies have no gradients.
type Tape struct {
	dev   *ops.Device
	steps []taped
	roots []int32
}

// A taped step is one of: an operation, an input, the read of a Var, or a value.
type taped struct {
	op    lazy.Op
	in    []int32
	input int // from 1
	read  *lazy.Var
	value *ops.Tensor
}

// Record returns the tape of g, or nil if a part of g has been evaluated. The inputs are [Anonymous], and
// some may be nil. All other data, and all Go numbers, are the same in each copy.
func Record(g *Graph, inputs []*ops.Tensor) *Tape {
	t := &Tape{g.Device, make([]taped, len(g.Steps)), g.Roots}
	for i, s := range g.Steps {
		switch n := s.Node; {
		case n.Role == lazy.Data:
			if t.steps[i].input = 1 + slices.IndexFunc(inputs, func(x *ops.Tensor) bool { return x != nil && lazy.Of(x) == n }); t.steps[i].input == 0 {
				t.steps[i].value = Tensor(g.Device, n)
			}
		case n.Role == lazy.Read:
			t.steps[i].read = n.Var()
		case n.Evaluated():
			return nil
		default:
			t.steps[i] = taped{op: n.Op, in: s.In}
		}
	}
	return t
}

// Play returns the roots for inputs of the types and shapes that were recorded, and the Vars as they are now.
func (t *Tape) Play(inputs []*ops.Tensor) []*ops.Tensor {
	e, nodes := lazy.Of(t.dev), make([]*lazy.Node, len(t.steps))
	for i := range t.steps {
		switch s := &t.steps[i]; {
		case s.input > 0:
			nodes[i] = lazy.Of(inputs[s.input-1])
		case s.read != nil:
			nodes[i] = s.read.Read(nil)
		case s.value != nil:
			nodes[i] = lazy.Of(s.value)
		default:
			nodes[i] = e.NewNode(&s.op, nil)
			for _, from := range s.in {
				nodes[i].Take(nodes[from], len(s.in))
			}
		}
	}
	roots := make([]*ops.Tensor, len(t.roots))
	for i, at := range t.roots {
		roots[i] = Tensor(t.dev, nodes[at])
	}
	return roots
}

// Recycle frees the inputs and the results of one Play, which nothing else may have. The next then finds their memory in the cache,
// where the collector would have let it grow cold.
func (t *Tape) Recycle(inputs, results []*ops.Tensor) {
	e := lazy.Of(t.dev)
	for _, x := range inputs {
		e.Recycle(lazy.Of(x), true)
	}
	for i, y := range results {
		if s := &t.steps[t.roots[i]]; s.in != nil && s.op.Role == 0 { // Any other may share its value.
			e.Recycle(lazy.Of(y), true)
		}
	}
}
