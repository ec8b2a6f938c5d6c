package wgsl

import (
	"fmt"

	"github.com/weft-ml/weft/backend"
	"github.com/weft-ml/weft/internal/kernel/scalar"
)

// A total is one thread's share of a reduction. A long sum of floats is taken in two levels, so that
// its error does not grow with its length. The greatest and the least of floats are found among their ranks, which are integers.
type total struct {
	*shader
	op             backend.Op
	dtype          backend.DType
	key            string // the library's function that gives a term's rank, if those are combined
	running        string
	settled, steps string // only with two levels
}

func newTotal(s *shader, reduction backend.Instr, long bool) *total {
	t := &total{shader: s, op: reduction.Op.Combiner(), dtype: reduction.Type}
	identity := s.constant(t.dtype, scalar.Identity(reduction.Op, t.dtype))
	if t.dtype == backend.F32 && (t.op == backend.Max || t.op == backend.Min) {
		t.dtype, t.key, identity = backend.I32, fmt.Sprintf("rank_for_%v", t.op), "ranked("+identity+")"
	}
	t.running = s.variable("%s", identity)
	if long && t.op == backend.Add && t.dtype == backend.F32 {
		t.settled, t.steps = s.variable("0u"), s.variable("0u")
	}
	return t
}

func (t *total) combine(a, b string) string { return t.let("%s", apply(t.op, t.dtype, a, b)) }

// include takes in one term, or a vector of them, unless there is a condition and it does not hold.
func (t *total) include(terms value, condition string) {
	if t.key != "" {
		terms = each(func(x ...string) string { return t.let("%s(%s)", t.key, x[0]) }, terms)
	}
	x := terms[0]
	if len(terms) == vector {
		x = t.combine(t.combine(terms[0], terms[1]), t.combine(terms[2], terms[3]))
	}
	if x = t.combine(t.running, x); condition != "" {
		x = fmt.Sprintf("select(%s, %s, %s)", t.running, x, condition)
	}
	t.line("%s = %s", t.running, x)
	if t.settled == "" {
		return
	}
	t.line("%s++", t.steps)
	t.when(t.steps+" % 64u == 0u", func() {
		t.line("%s = %s", t.settled, t.combine(t.settled, t.running))
		t.line("%s = 0u", t.running)
	})
}

func (t *total) result() string {
	if t.settled == "" {
		return t.running
	}
	return t.combine(t.settled, t.running)
}

// finish returns the value of the reduction, given the results of all its threads combined.
func (t *total) finish(x string) string {
	if t.key == "" {
		return x
	}
	return t.let("ranked(%s)", x)
}
