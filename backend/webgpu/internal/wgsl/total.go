package wgsl

import (
	"fmt"

	"github.com/weft-ml/weft/backend"
	"github.com/weft-ml/weft/internal/kernel/scalar"
)

// A total is one thread's share of a reduction. A long sum of floats is taken in two levels, so that
// its error does not grow with its length.
type total struct {
	*shader
	op             backend.Op
	dtype          backend.DType
	running        string
	settled, steps string // only with two levels
}

func newTotal(s *shader, reduction backend.Instr, long bool) *total {
	t := &total{shader: s, op: reduction.Op.Combiner(), dtype: reduction.Type}
	t.running = s.variable("%s", s.constant(t.dtype, scalar.Identity(reduction.Op, t.dtype)))
	if long && t.op == backend.Add && t.dtype == backend.F32 {
		t.settled, t.steps = s.variable("0u"), s.variable("0u")
	}
	return t
}

func (t *total) combine(a, b string) string { return t.let("%s", apply(t.op, t.dtype, a, b)) }

// include takes in one term, or a vector of them, unless there is a condition and it does not hold.
func (t *total) include(terms value, condition string) {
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
