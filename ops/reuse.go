package ops

import (
	"slices"

	"github.com/weft-ml/weft/internal/graph"
	"github.com/weft-ml/weft/internal/lazy"
)

// A weight that is used at each step of a sequence gets a gradient from each: a product aᵀ·b over the few
// rows of one step, which costs more to write and add than to compute. Their sum is one product of
// all the rows. That is several times as fast, and in a half type it is rounded only once.

// minSteps is the fewest such gradients that are worth joining.
const minSteps = 8

// A stepGradient is a gradient that sums over few rows.
type stepGradient struct {
	whole *Tensor
	a, b  *Tensor // [..., m] and [..., n], of which it is aᵀ·b; or for a bias the sum of a, and b is nil
}

// asStep returns the factors of g, if they are known and copying them moves less memory than adding it. Within
// a Scan they need no copy.
func asStep(g *Tensor, scanned bool) (s stepGradient, ok bool) {
	short := func(factor *lazy.Node, weight []int) bool {
		return scanned || graph.Size(factor.Shape[:len(factor.Shape)-1]) < 2*graph.Size(weight)/max(weight[0]+weight[1], 1)
	}
	n := g.node()
	_, projects := n.Note.(projection)
	matMul, byParameter := n.Kind == graph.MatMul && len(g.shape) == 2, projects && n.Order == 1 && n.Attr[0] > 0
	if !matMul && !byParameter || g.dev.nanCheck { // A check for NaN names the step that made it.
		return s, false
	}
	switch in := g.dev.evaluator().Inputs(n); {
	case in == nil:
	case matMul && short(in[1], g.shape):
		return stepGradient{g, g.dev.tensor(in[0]).transposed(), g.dev.tensor(in[1])}, true
	case byParameter && short(in[0], in[1].Shape):
		if s = (stepGradient{whole: g, a: g.dev.tensor(in[len(in)-1])}); n.Attr[0] == 1 { // by the weight
			s.b = g.dev.tensor(in[0])
		}
		return s, true
	}
	return s, false
}

// transposed returns the transpose of a matrix: the very tensor that it is the transpose of, if there is one.
func (t *Tensor) transposed() *Tensor {
	if t.node().Kind == graph.Permute && t.node().Symbolic && t.attr()[0] == 1 {
		return t.inputs()[0]
	}
	return t.Transpose(0, 1)
}

func rowsOf(t *Tensor) int { return graph.Size(t.shape[:len(t.shape)-1]) }

// addSteps returns sum, which may be nil, plus gradients of one shape that came latest first.
func addSteps(sum *Tensor, steps []stepGradient) *Tensor {
	if len(steps) < minSteps || slices.ContainsFunc(steps, func(s stepGradient) bool { return s.a.dtype != steps[0].a.dtype }) {
		for _, s := range steps {
			sum = accumulate(sum, s.whole)
		}
		return sum
	}
	join := func(factor func(stepGradient) *Tensor) *Tensor {
		var matrices []*Tensor
		for _, s := range slices.Backward(steps) {
			matrices = append(matrices, asMatrix(factor(s)))
		}
		return Concat(0, matrices...)
	}
	all := stepGradient{whole: steps[0].whole, a: join(func(s stepGradient) *Tensor { return s.a })}
	if steps[0].b != nil {
		all.b = join(func(s stepGradient) *Tensor { return s.b })
	}
	return accumulate(sum, all.multiply())
}

// multiply computes the gradient from its factors.
func (s stepGradient) multiply() *Tensor {
	if s.b == nil {
		return asMatrix(s.a).Cast(s.whole.dtype).Sum(0)
	}
	return product(asMatrix(s.a).Transpose(0, 1), asMatrix(s.b))
}

func asMatrix(t *Tensor) *Tensor { return t.reshape([]int{rowsOf(t), t.Size(-1)}) }
