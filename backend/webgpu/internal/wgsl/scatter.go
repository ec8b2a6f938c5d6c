package wgsl

import (
	"fmt"

	"github.com/weft-ml/weft/backend"
	"github.com/weft-ml/weft/internal/kernel/nest"
)

// turnsPerDispatch bounds how long a thread of an ordered scatter runs, as drivers stop long shaders.
const turnsPerDispatch = 1 << 14

// scatter appends the dispatches for k. Where points that meet could tear an element, or a sum of
// floats has to repeat, one thread takes them all in order. Otherwise each point has its own.
func (g *generator) scatter(k *backend.Scatter, deterministic bool) error {
	t := k.Dst.DType
	ordered := t.Size() != 4 || k.Add && t == backend.F32 && deterministic
	n := nest.New(k.Shape...)
	index, value := n.Load(nest.Array{Operand: k.Index}), n.Load(nest.Array{Operand: k.Src, Span: 1})
	if k.Scale.Present() {
		value = n.Op(backend.Mul, t, value, n.Load(nest.Array{Operand: k.Scale, Span: 2}))
	}
	n.Operand(nest.Array{Operand: k.Dst, Span: len(n.Args)})
	for axis, stride := range k.Dst.Strides {
		n.Axes[axis].Reduced = ordered && stride == 0
	}
	if err := vet(n); err != nil {
		return err
	}
	n = n.KeptFirst().Merged()
	n = n.Padded(2 - len(n.AxesOf(nest.Kept)))

	dst, rows, turns := n.Array(len(n.Args)-1), n.Rows(), n.Length()
	for first := 0; first < turns; first += turnsPerDispatch {
		s := &shader{}
		row := s.let("group * %s + thread", literal(Threads))
		s.when(row+" < "+s.param(rows), func() {
			p := newPoint(s, n, nil).enter(row, n.Sizes(nest.Kept))
			s.count(s.param(first), s.param(min(first+turnsPerDispatch, turns)), "1u", func(turn string) {
				p := p.enter(turn, n.Sizes(nest.Reduced))
				within, at := s.indexed(dst, p.address(dst), k.Index.DType, p.value(index)[0])
				x := p.value(value)[0]
				s.when(within, func() {
					switch {
					case !k.Add:
						s.store(dst, at, x)
					case ordered:
						s.store(dst, at, apply(backend.Add, t, s.load(dst, at), x))
					default:
						s.addAtomically(dst, at, x)
					}
				})
			})
		})
		g.Dispatches = append(g.Dispatches, s.dispatch(ceilDiv(rows, Threads)))
	}
	return nil
}

// addAtomically adds x to an element of 32 bits.
//
// WGSL has no atomic addition of floats. A thread takes the element, leaving -0, and puts back the
// sum; if that displaces another thread's sum, it adds that too. Unlike a loop of compare-and-swap,
// this does not slow down with the square of the number of threads that meet.
func (s *shader) addAtomically(a nest.Array, at, x string) {
	element := fmt.Sprintf("&%s[%s]", s.writing(a.Span, "atomic<u32>"), at)
	if a.DType != backend.F32 {
		s.line("atomicAdd(%s, %s)", element, x)
		return
	}
	held := s.variable("%s", x)
	s.block("while "+held+" != SIGN", func() {
		s.line("%s = atomicExchange(%s, add_f32(%[1]s, atomicExchange(%[2]s, SIGN)))", held, element)
	})
}
