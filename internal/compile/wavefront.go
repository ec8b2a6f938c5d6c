package compile

import (
	"iter"
	"slices"

	"github.com/weft-ml/weft/backend"
	"github.com/weft-ml/weft/internal/graph"
	"github.com/weft-ml/weft/internal/kernel/spec"
)

// The turns of a repeat are short kernels that wait for each other, and leave most of a GPU idle. Where one repeat
// feeds the next, as the layers of an LSTM do, a turn of the second needs only the same turn of the first. But the
// kernels between them, such as the matmul of the second's input, take all turns at once. So those are cut into
// pieces of a few turns each, and a backend that overlaps independent steps runs the repeats as a wavefront:
//
//	first repeat    0000 1111 2222 3333
//	pieces              0    1    2    3
//	second repeat        0000 1111 2222 3333
const (
	pieces        = 8
	minPieceTurns = 4
	maxTurnResult = 1 << 19 // elements; with more, a turn fills the device by itself
)

// A piece is the part of a step that belongs to some turns.
type piece struct {
	index int // in the order of the turns' rows
	later int // how many pieces of the step run after it
	axis  int // of the loop; a matmul is cut between rows
	turns int // of the whole step, and symbolic
}

// following returns how many pieces of the same step run after p, which is nil for a whole step.
func (p *piece) following() int {
	if p == nil {
		return 0
	}
	return p.later
}

// wavefront cuts the steps that lead from one repeat to another.
func (c *compilation) wavefront(steps []*step) (cut []*step) {
	if c.recorder == nil || c.info.Synchronous || c.Literal {
		return steps
	}
	from, to := c.linked(slices.All(steps), true), c.linked(slices.Backward(steps), false)
	for _, s := range steps {
		var parts []*step
		first, second := from[s], to[s]
		if first != nil && second != nil && first.turns == second.turns && first.reverse == second.reverse {
			parts = c.cut(s, first)
		}
		if parts == nil {
			cut = append(cut, s)
			continue
		}
		cut, first.follower = append(cut, parts...), second
	}
	return cut
}

// linked returns, for each step that can be cut, the one repeat that it depends on through other such steps or, if
// the steps come last first, that depends on it.
func (c *compilation) linked(steps iter.Seq2[int, *step], forward bool) map[*step]*repeat {
	links, arrays := map[*step]*repeat{}, map[*array]*repeat{}
	for _, s := range steps {
		if s.within != nil {
			continue
		}
		r := s.bracket
		for _, a := range s.args {
			if r == nil && a.written != forward && arrays[a.array] != nil && c.canCut(s) {
				r, links[s] = arrays[a.array], arrays[a.array]
			}
		}
		for _, a := range s.args {
			if r != nil && a.written == forward && (s.bracket != nil || !forward || len(a.array.writers) == 1) {
				arrays[a.array] = r
			}
		}
	}
	return links
}

// canCut reports whether s is one matmul, or a loop that reduces nothing.
func (c *compilation) canCut(s *step) bool {
	if s.head == nil {
		return !s.sums && len(s.loop.Axes) > 0 && !slices.ContainsFunc(s.loop.Axes, func(a backend.Axis) bool { return a.Reduced })
	}
	_, ok := s.head(c.sizes).(*backend.MatMul)
	return ok && s.matrix != nil && !s.sums
}

// cut returns the pieces of s for the turns of r, or nil.
func (c *compilation) cut(s *step, r *repeat) []*step {
	axis, sizes := 0, s.matrix
	if s.head == nil {
		written := s.args[slices.IndexFunc(s.args, func(a arg) bool { return a.written })]
		axis, sizes = written.order(len(s.loop.Axes))[0], domain(s.loop.Axes).sizes()
	}
	if sizes[axis]%r.turns != 0 || !c.exceeds(r.turns, pieces*minPieceTurns-1) || c.exceeds(graph.Size(sizes)/r.turns, maxTurnResult) {
		return nil
	}
	parts := make([]*step, pieces)
	for i := range parts {
		part := *s
		part.args, part.piece = slices.Clone(s.args), &piece{index: i, later: pieces - 1 - i, axis: axis, turns: r.turns}
		if r.reverse {
			part.piece.index = pieces - 1 - i
		}
		if parts[i] = &part; !c.accepts(part.kernel) {
			return nil
		}
	}
	return parts
}

// narrow turns the new head and loop of a step, of which either may be nil, into those of the piece. It returns the bytes that
// the span of each operand then starts later by.
func (p *piece) narrow(z *sizes, head *backend.MatMul, loop *backend.Loop) (skipped []int) {
	turns := z.value(p.turns)
	span := func(size *int) int {
		at := func(index int) int { return index * turns / pieces * *size / turns }
		first, end := at(p.index), at(p.index+1)
		*size = end - first
		return first
	}
	move := func(o *backend.Operand, elements int) {
		bytes := 0
		if o.Offset += elements; o.IndexStride >= 0 && slices.Min(o.Strides) >= 0 {
			bytes = o.Offset * o.DType.Size() &^ (backend.Align - 1)
		}
		o.Offset, skipped = o.Offset-bytes/o.DType.Size(), append(skipped, bytes)
	}
	if head != nil {
		first := span(&head.M)
		move(&head.A, first*head.A.Strides[1])
		move(&head.B, 0)
		move(&head.C, first*head.C.Strides[1])
	}
	if loop != nil {
		first := span(&loop.Axes[p.axis].Size)
		for i := range loop.Args {
			move(&loop.Args[i], first*loop.Args[i].Strides[p.axis])
		}
		loop.Body = countFrom(loop.Body, p.axis, first)
	}
	return skipped
}

// trim narrows the references of a whole step to what its piece touches, so that the backend sees the pieces as independent.
func (s *step) trim(z *sizes, k backend.Kernel, refs []backend.Ref) {
	_, _, skipped := s.parts(z)
	for i, size := range spec.SpanBytes(spec.Unwrap(k), 0) {
		refs[i].Offset, refs[i].Size = refs[i].Offset+skipped[i], size
	}
}

// countFrom returns a body in which the coordinates on an axis start at first.
func countFrom(body []backend.Instr, axis, first int) []backend.Instr {
	moved, places := make([]backend.Instr, 0, len(body)+2), make([]int, len(body))
	for i, in := range body {
		for j, input := range in.Inputs() {
			in.Args[j] = places[input]
		}
		if moved = append(moved, in); in.Op == backend.Coord && in.Index == axis {
			moved = append(moved,
				backend.Instr{Op: backend.Const, Type: in.Type, Bits: uint64(first)},
				backend.Instr{Op: backend.Add, Type: in.Type, Args: [3]int{len(moved) - 1, len(moved)}})
		}
		places[i] = len(moved) - 1
	}
	return moved
}
