// Package rewrite replaces parts of a graph by others that compute the same, such as a chain of small operations
// by one kernel. A [Rule] is two ordinary tensor functions, and a [Pass] applies rules to the graph behind some
// tensors before they are evaluated. Package onnx applies the [Standard] rules to each model.
//
// Of Weft's public packages it imports only ops.
package rewrite

import (
	"slices"
	"sync"

	"github.com/weft-ml/weft/internal/graph"
	"github.com/weft-ml/weft/internal/kernel/scalar"
	"github.com/weft-ml/weft/internal/lazy"
	"github.com/weft-ml/weft/nn/internal/trace"
	"github.com/weft-ml/weft/ops"
)

// A Rule says that wherever a graph computes Pattern of some tensors, it may compute Replace of them instead.
type Rule struct {
	Name string

	// Inputs returns random arguments that the rule applies to, with F32 for floats. They show a pass which operations
	// to look for; the rule then applies to any shapes and any float type that Pattern takes.
	Inputs func(rng *ops.RNG) []*ops.Tensor

	// Pattern builds the operations to look for. It uses all its arguments, and no other tensors or Vars. A Go number in it
	// matches one that is equal to six digits, and the operands of an Add or a Mul match in either order.
	Pattern func(in ...*ops.Tensor) *ops.Tensor

	// Replace builds a tensor of the same type, shape and value, or returns nil to leave the graph as it is.
	// Gradients are those of its operations.
	Replace func(in ...*ops.Tensor) *ops.Tensor
}

// Number returns the Go number that fills t, if t was made from one: by [ops.Full], as an operand, or as a constant
// of an ONNX file. It is how Replace gets an argument such as an epsilon.
func Number(t *ops.Tensor) (x float64, ok bool) { return numberOf(source(t)) }

// source returns the node that t is, in another shape.
func source(t *ops.Tensor) *lazy.Node {
	for n := lazy.Of(t); ; {
		in := lazy.Of(t.Device()).Inputs(n)
		if !reshapes(n.Kind) || in == nil {
			return n
		}
		n = in[0]
	}
}

func numberOf(n *lazy.Node) (x float64, ok bool) {
	switch n.Kind {
	case graph.Scalar, graph.Sized:
		return scalar.ToFloat(n.DType.Compute(), n.Bits), true
	case graph.Const:
		return scalar.ToFloat(n.DType, n.Bits), true
	}
	return 0, false
}

// A Pass applies rules. Goroutines may share one.
type Pass struct {
	rules    []Rule
	outlines sync.Map // of the rules, by target
}

// A target is what a pattern's operations may depend on, beside the shapes.
type target struct {
	device string
	dtype  ops.DType
}

// NewPass returns a pass that tries the rules in order.
func NewPass(rules ...Rule) *Pass { return &Pass{rules: slices.Clone(rules)} }

// Apply returns tensors of the same values as the given ones, which are on one device, with the rules applied to all
// that has yet to be evaluated. Where matches overlap, the one that ends last wins, and of those the first rule.
// What a rule builds is not searched again.
//
// Gradients of the results flow to Vars and to evaluated tensors, but not to those of the old graph that were replaced or
// built again. To take one by an input that has yet to be evaluated, use [Pass.Since].
func (p *Pass) Apply(tensors ...*ops.Tensor) []*ops.Tensor { return p.applySince(0, tensors) }

// Since returns an Apply that leaves alone all that has been built on the device so far.
func (p *Pass) Since(dev *ops.Device) func(tensors ...*ops.Tensor) []*ops.Tensor {
	since := trace.Now(dev)
	return func(tensors ...*ops.Tensor) []*ops.Tensor { return p.applySince(since, tensors) }
}

func (p *Pass) applySince(since trace.Time, tensors []*ops.Tensor) []*ops.Tensor {
	if len(tensors) == 0 || len(p.rules) == 0 {
		return slices.Clone(tensors)
	}
	g := trace.Behind(since, tensors...)
	changed := make([]*ops.Tensor, len(g.Steps)) // nil where a step stays as it is
	present := func(step int32) *ops.Tensor {
		if changed[step] != nil {
			return changed[step]
		}
		return trace.Tensor(g.Device, g.Steps[step].Node)
	}
	m, outlines := newMatcher(g), map[ops.DType][]*outline{}
	for i, s := range g.Steps {
		if s.In == nil {
			continue
		}
		if outlines[s.Node.DType] == nil {
			outlines[s.Node.DType] = p.outlinesFor(g.Device, s.Node.DType)
		}
		for _, o := range outlines[s.Node.DType] {
			if changed[i] = m.replace(o, int32(i), present); changed[i] != nil {
				break
			}
		}
		if changed[i] == nil && slices.ContainsFunc(s.In, func(from int32) bool { return changed[from] != nil }) {
			in := make([]*lazy.Node, len(s.In))
			for j, from := range s.In {
				in[j] = lazy.Of(present(from))
			}
			changed[i] = trace.Copy(g.Device, s, in)
		}
	}
	results := slices.Clone(tensors)
	for i, root := range g.Roots {
		if changed[root] != nil {
			results[i] = changed[root]
		}
	}
	return results
}

// outlinesFor returns those of the rules that have a result of the given type.
func (p *Pass) outlinesFor(dev *ops.Device, dtype ops.DType) []*outline {
	key := target{dev.String(), dtype}
	if known, ok := p.outlines.Load(key); ok {
		return known.([]*outline)
	}
	outlines := []*outline{}
	for i := range p.rules {
		rule := &p.rules[i]
		in := rule.Inputs(ops.NewRNG(dev, 0))
		for j, x := range in {
			if x.DType() == ops.F32 && dtype.IsFloat() {
				in[j] = x.Cast(dtype)
			}
		}
		if o, err := outlineOf(rule, in); err == nil && o.steps[o.root].DType == dtype {
			outlines = append(outlines, o)
		}
	}
	p.outlines.Store(key, outlines)
	return outlines
}
