package compile

import (
	"slices"

	"github.com/weft-ml/weft/backend"
)

// A template is a graph compiled for all sizes that meet its assumptions. Binding it to sizes gives a [Plan].
// Once it has been bound it does not change, and it holds nothing of the backend's.
type template struct {
	sizes    *sizes // those that it was compiled for
	steps    []*step
	order    []int    // of the steps that have a kernel, in which those are compiled
	arrays   []*array // the temporaries
	lenders  []lender // the one that is written first is first
	scalars  int
	bound    bool            // whether it has been bound, which tells it the steps that are native
	declined []kernelBuilder // the kernels that the passes would rather have used
}

// A kernelBuilder returns a kernel for given sizes.
type kernelBuilder func(*sizes) backend.Kernel

// A compilation is the making of a template.
type compilation struct {
	*Compiler
	*sizes
	declined []kernelBuilder
}

// accepts reports whether the backend itself runs a kernel. If not, the template assumes so.
func (c *compilation) accepts(build kernelBuilder) bool {
	ok := c.kernels.accepts(build(c.sizes))
	if !ok {
		c.declined = append(c.declined, build)
	}
	return ok
}

func (c *Compiler) newTemplate(g *general) *template {
	cc := &compilation{Compiler: c, sizes: g.sizes()}
	steps := cc.wavefront(cc.unfuseDeclined(cc.steps(cc.rotate(simplify(g.Graph, c.Literal)), nil)))
	t := &template{sizes: cc.sizes, steps: steps, order: slowestFirst(steps), scalars: g.Scalars, declined: cc.declined}
	if t.findLifetimes(c.Literal); !c.Literal {
		t.findLenders(g.Graph)
	}
	for _, s := range steps { // This lets the passes' tasks and expressions go.
		for _, a := range s.args {
			a.array.writers, a.array.readers, a.array.old = nil, nil, nil
		}
	}
	return t
}

// slowestFirst orders the steps that have a kernel for compiling side by side. Those that resemble an earlier one, as the layers
// of a model do, come last, since they would only wait for its code. Of the others, those such as attention come first, and then matmuls and convolutions.
func slowestFirst(steps []*step) []int {
	type look struct{ operands, instructions, first, last int }
	var heaviest, heavy, loops, similar []int
	seen := map[look]bool{}
	for i, s := range slices.Backward(steps) {
		if s.bracket != nil {
			continue
		}
		l := look{operands: len(s.args)}
		if len(s.args) > 0 {
			l.first, l.last = s.args[0].array.size, s.args[len(s.args)-1].array.size
		}
		if s.loop != nil {
			l.instructions = len(s.loop.Body)
		}
		switch {
		case seen[l]:
			similar = append(similar, i)
		case s.head != nil && s.matrix == nil:
			heaviest = append(heaviest, i)
		case s.head != nil:
			heavy = append(heavy, i)
		default:
			loops = append(loops, i)
		}
		seen[l] = true
	}
	return slices.Concat(heaviest, heavy, loops, similar)
}

// unfuseDeclined splits each matmul or convolution from its epilogue if the backend will not take them together.
func (c *compilation) unfuseDeclined(steps []*step) (split []*step) {
	for _, s := range steps {
		if s.head != nil && s.loop != nil && !s.sums && !c.accepts(s.kernel) {
			first, tail := s.firstLoopArg(), *s
			tail.head, tail.args = nil, s.args[first:]
			split, s = append(split, &step{head: s.head, args: s.args[:first], within: s.within}), &tail
		}
		split = append(split, s)
	}
	return split
}
