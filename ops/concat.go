package ops

import (
	"cmp"
	"slices"

	"github.com/weft-ml/weft/internal/graph"
	"github.com/weft-ml/weft/internal/lazy"
)

// Concat joins tensors along an axis. They have one type, and one size on every other axis.
func Concat(axis int, parts ...*Tensor) *Tensor {
	checkParts("Concat", parts)
	axis = parts[0].axis("Concat", axis)
	shape := resized(parts[0].shape, axis, 0)
	for _, p := range parts {
		if len(p.shape) != len(shape) || !slices.Equal(p.shape[:axis], shape[:axis]) || !slices.Equal(p.shape[axis+1:], shape[axis+1:]) {
			panic(mistake("Concat", parts[0], p).because("the shapes differ off axis %d", axis))
		}
		shape[axis] += p.shape[axis]
		checkShape("Concat", shape)
	}
	if len(parts) == 1 {
		return parts[0]
	}
	return concat(axis, shape, nil, parts...)
}

// concat joins checked parts, with a note on the node.
func concat(axis int, shape []int, note any, parts ...*Tensor) *Tensor {
	bounds := parts[0].bounds()
	for _, p := range parts {
		bounds = bounds.Union(p.bounds())
	}
	op := lazy.Op{Name: "Concat", Kind: graph.Concat, DType: parts[0].dtype, Shape: shape, Attr: []int{axis}, Note: note}
	return node(op, func(c chain) *Tensor {
		return c.once(func() []*Tensor {
			axis, start, grads := c.y.attr()[0], 0, make([]*Tensor, len(c.in))
			for i, p := range c.in {
				grads[i] = c.g.Narrow(axis, start, p.shape[axis])
				start += p.shape[axis]
			}
			return grads
		})
	}, parts...).bounded(bounds)
}

func checkParts(op string, parts []*Tensor) {
	if len(parts) == 0 {
		panic(mistake(op).because("there are no tensors"))
	}
	for _, p := range parts {
		required(op, p)
	}
	sameType(op, parts...)
}

// Stack joins tensors of one shape and type along a new axis.
func Stack(axis int, parts ...*Tensor) *Tensor {
	checkParts("Stack", parts)
	first := parts[0]
	axis = first.axisOf("Stack", axis, len(first.shape)+1)
	checkShape("Stack", slices.Insert(first.Shape(), axis, len(parts)))
	layers := make([]*Tensor, len(parts))
	for i, p := range parts {
		if !slices.Equal(p.shape, first.shape) {
			panic(mistake("Stack", first, p).because("the shapes differ"))
		}
		layers[i] = p.Unsqueeze(axis)
	}
	return Concat(axis, layers...)
}

// padding is the note on a result of padZeros.
type padding struct{}

// padZeros returns t between zeros. When a tensor was cut into parts, [addParts] joins such
// gradients instead of adding them, which for n parts takes one pass instead of n.
func (t *Tensor) padZeros(axis, before, after int) *Tensor {
	shape := resized(t.shape, axis, before+t.shape[axis]+after)
	return concat(axis, shape, padding{}, t.zerosAlong(axis, before), t, t.zerosAlong(axis, after))
}

func (t *Tensor) zerosAlong(axis, size int) *Tensor {
	return t.dev.constant(t.dtype, 0, resized(t.shape, axis, size)...)
}

// A piece is the gradient of a stretch of an axis.
type piece struct {
	t, padded        *Tensor
	axis, start, end int
}

// asPiece returns what is between the zeros of g, if that is a result of padZeros that is still to be evaluated.
func asPiece(g *Tensor) (p piece, ok bool) {
	if _, ok := g.node().Note.(padding); !ok {
		return p, false
	}
	in, axis := g.inputs(), g.attr()[0]
	if in == nil {
		return p, false
	}
	return piece{in[1], g, axis, in[0].shape[axis], in[0].shape[axis] + in[1].shape[axis]}, true
}

// inputs returns the tensors that t is computed from, or nil if it has been evaluated.
func (t *Tensor) inputs() []*Tensor {
	if in := t.dev.evaluator().Inputs(t.node()); in != nil {
		return t.dev.tensors(in)
	}
	return nil
}

// merged sorts pieces, and adds up those of the same stretch.
func merged(pieces []piece) []piece {
	order := func(p, q piece) int { return cmp.Or(p.axis-q.axis, p.start-q.start, p.end-q.end) }
	slices.SortStableFunc(pieces, order)
	distinct := pieces[:0]
	for _, p := range pieces {
		if last := len(distinct) - 1; last >= 0 && order(distinct[last], p) == 0 {
			distinct[last].t = distinct[last].t.Add(p.t)
		} else {
			distinct = append(distinct, p)
		}
	}
	return distinct
}

// addParts returns sum, which may be nil, plus the padded pieces.
func addParts(sum *Tensor, pieces []piece) *Tensor {
	for pieces = merged(pieces); len(pieces) > 0; {
		whole, axis, end := pieces[0].padded, pieces[0].axis, 0
		var row []*Tensor
		overlapping := pieces[:0]
		for _, p := range pieces {
			if p.axis != axis || p.start < end {
				overlapping = append(overlapping, p)
				continue
			}
			if p.start > end {
				row = append(row, whole.zerosAlong(axis, p.start-end))
			}
			row, end = append(row, p.t), p.end
		}
		if gap := whole.shape[axis] - end; gap > 0 {
			row = append(row, whole.zerosAlong(axis, gap))
		}
		sum, pieces = accumulate(sum, Concat(axis, row...)), overlapping
	}
	return sum
}
