package rewrite

import (
	"errors"
	"fmt"
	"math"
	"slices"

	"github.com/weft-ml/weft/backend"
	"github.com/weft-ml/weft/internal/graph"
	"github.com/weft-ml/weft/internal/lazy"
	"github.com/weft-ml/weft/nn/internal/trace"
	"github.com/weft-ml/weft/ops"
)

// A pattern is Go code, whose operations depend on the shapes that it is given. So a match takes two steps. The outline
// for the rule's own inputs is compared loosely, without shapes, which finds the tensors that the arguments could be. Then the
// pattern is traced again for their shapes, and that outline must match exactly.

// An outline is a pattern's operations, for some types and shapes of its arguments.
type outline struct {
	rule      *Rule
	steps     []outlined
	root      int32
	arguments int
}

type outlined struct {
	lazy.Op
	in       []int32
	argument int // from 1, or 0 for an operation
	number   float64
	isNumber bool
}

// outlineOf traces a rule's pattern on arguments like the given ones.
func outlineOf(rule *Rule, like []*ops.Tensor) (*outline, error) {
	in := make([]*ops.Tensor, len(like))
	for i, x := range like {
		in[i] = trace.Placeholder(x.Device(), x.DType(), x.Shape())
	}
	var y *ops.Tensor
	if err := ops.Try(func() { y = rule.Pattern(slices.Clone(in)...) }); err != nil {
		return nil, err
	}
	g := trace.Behind(0, y)
	o := &outline{rule: rule, root: g.Roots[0]}
	for _, s := range g.Steps {
		step := outlined{Op: s.Node.Op, in: s.In}
		step.number, step.isNumber = numberOf(s.Node)
		if step.argument = 1 + slices.IndexFunc(in, func(x *ops.Tensor) bool { return lazy.Of(x) == s.Node }); step.argument > 0 {
			o.arguments++
		} else if s.In == nil && (step.Role != 0 || s.Node.Evaluated()) {
			return nil, errors.New("the pattern uses data or a Var that is not among its arguments")
		}
		o.steps = append(o.steps, step)
	}
	if o.arguments < len(in) || o.steps[o.root].in == nil {
		return nil, errors.New("the pattern must compute something from all its arguments")
	}
	return o, nil
}

// A matcher looks for outlines in a graph.
type matcher struct {
	*trace.Graph
	traced map[string]*outline // by rule and arguments; nil if the pattern does not take them
	bound  []int32             // the step of the graph for each of an outline; all -1 between matches
}

func newMatcher(g *trace.Graph) *matcher { return &matcher{Graph: g, traced: map[string]*outline{}} }

// replace returns the replacement of a step by a rule, or nil. It is built on what present returns for the arguments.
func (m *matcher) replace(o *outline, step int32, present func(int32) *ops.Tensor) (y *ops.Tensor) {
	old := m.Steps[step].Node
	if root := &o.steps[o.root]; !reshapes(root.Kind) && (root.Kind != old.Kind || root.Code != old.Code) {
		return nil
	}
	for len(m.bound) < len(o.steps) {
		m.bound = append(m.bound, -1)
	}
	loose := comparison{m.Steps, o, m.bound, false}
	loose.match(o.root, step, func() bool {
		arguments, in := make([]int32, o.arguments), make([]*ops.Tensor, o.arguments)
		for i, s := range o.steps {
			if s.argument > 0 {
				arguments[s.argument-1], in[s.argument-1] = m.bound[i], present(m.bound[i])
			}
		}
		if m.matchesExactly(o.rule, step, arguments, in) {
			y = o.rule.Replace(in...)
		}
		return y != nil
	})
	if y != nil && (y.DType() != old.DType || !slices.Equal(y.Shape(), old.Shape)) {
		panic(&ops.Error{Op: "Apply", Reason: fmt.Sprintf("the rule %q replaces %v%v by %v%v", o.rule.Name, old.DType, old.Shape, y.DType(), y.Shape())})
	}
	return y
}

func (m *matcher) matchesExactly(rule *Rule, step int32, arguments []int32, in []*ops.Tensor) bool {
	key := fmt.Appendf(nil, "%p", rule)
	for _, x := range in {
		key = graph.AppendInts(append(key, byte(x.DType())), x.Shape())
	}
	o, known := m.traced[string(key)]
	if !known {
		o, _ = outlineOf(rule, in) // A pattern that refuses the arguments is not what the graph has.
		m.traced[string(key)] = o
	}
	if o == nil {
		return false
	}
	bound := slices.Repeat([]int32{-1}, len(o.steps))
	for i, s := range o.steps {
		if s.argument > 0 {
			bound[i] = arguments[s.argument-1]
		}
	}
	return comparison{m.Steps, o, bound, true}.match(o.root, step, func() bool { return true })
}

// reshapes reports whether nodes of a kind come and go with the shapes.
func reshapes(k graph.Kind) bool { return k == graph.Reshape || k == graph.Expand }

// A comparison is one of an outline with a graph.
type comparison struct {
	steps []lazy.Step
	*outline
	bound []int32
	exact bool
}

// match calls found for each way in which step p of the outline is step t of the graph, until that returns true.
func (c comparison) match(p, t int32, found func() bool) bool {
	want, have := &c.outline.steps[p], c.steps[t]
	if want.argument == 0 && !c.exact {
		if reshapes(want.Kind) && (have.In != nil && have.Node.Kind == want.Kind && c.match(want.in[0], have.In[0], found) || c.match(want.in[0], t, found)) {
			return true
		}
	}
	switch {
	case c.bound[p] == t:
		return found()
	case want.argument > 0:
		return c.bound[p] < 0 && c.bind(p, t, found)
	case want.isNumber && !reshapes(have.Node.Kind):
		x, ok := numberOf(have.Node)
		return ok && have.Node.DType == want.DType && (nearly(x, want.number) || !c.exact && want.Kind == graph.Sized) && found()
	case reshapes(have.Node.Kind) && have.In != nil && (want.isNumber || !c.exact && !reshapes(want.Kind)):
		return c.match(p, have.In[0], found)
	case !c.exact && reshapes(want.Kind) || !c.alike(want, have):
		return false
	}
	inputs := func(in ...int32) bool { return c.matchAll(want.in, in, func() bool { return c.bind(p, t, found) }) }
	commutes := want.Kind == graph.Map && (want.Code == backend.Add || want.Code == backend.Mul)
	return inputs(have.In...) || commutes && inputs(have.In[1], have.In[0])
}

func (c comparison) matchAll(p, t []int32, found func() bool) bool {
	if len(p) == 0 {
		return found()
	}
	return c.match(p[0], t[0], func() bool { return c.matchAll(p[1:], t[1:], found) })
}

func (c comparison) bind(p, t int32, found func() bool) bool {
	old := c.bound[p]
	c.bound[p] = t
	ok := found()
	c.bound[p] = old
	return ok
}

// alike compares two operations, without their inputs. The body of a loop or a call on the host is never alike.
func (c comparison) alike(want *outlined, have lazy.Step) bool {
	n := have.Node
	return n.Kind == want.Kind && n.Code == want.Code && n.Role == want.Role && n.Order == want.Order && len(have.In) == len(want.in) &&
		(n.Kind == graph.Call && n.Bits == want.Bits || n.Kind != graph.Call && n.Note == nil) &&
		(!c.exact || n.DType == want.DType && n.Bits == want.Bits && slices.Equal(n.Shape, want.Shape) && slices.Equal(n.Attr, want.Attr))
}

func nearly(x, want float64) bool {
	return x == want || math.IsNaN(x) && math.IsNaN(want) || math.Abs(x-want) <= 1e-6*math.Abs(want) && !math.IsInf(want, 0)
}
