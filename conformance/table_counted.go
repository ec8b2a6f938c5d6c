package conformance

import "github.com/weft-ml/weft/ops"

// The shapes of a program are fixed before its data is. So an operation whose size depends on data is called through
// a function of its name, which pads each result to the most that it can be, and follows it with its true size.

var countedRows = []row{
	{nonzero, allTypes, moves, unary(nearOne)},
	{maskedSelect, allTypes, moves, func(g *gen) []any {
		x := g.tensor(reals, 0, 4)
		return args(x, g.operand(ops.Bool, reals, g.within(x.Shape)))
	}},
	{unique, allTypes, anyBits | opaque, func(g *gen) []any {
		if g.oneIn(2) {
			return unary(reals)(g)
		}
		x := g.filled(pick(g, fractions, below(2)), 1, 2)
		return args(x, g.between(0, len(x.Shape)-1))
	}},
	{bincount, numberTypes, 0, func(g *gen) []any {
		x := g.tensor(reals, 1, 1)
		return args(g.index(g.between(1, mostBins), x.Shape...), pick[any](g, x, x, nil), g.between(0, 8))
	}},
	{repeatInterleaveBy, allTypes, moves, func(g *gen) []any {
		x := g.tensor(reals, 1, 4)
		axis, _ := g.axis(x)
		return args(x, axis, g.index(mostRepeats+1, g.within(x.Shape[axis:axis+1])...))
	}},
	{nms, floatTypes, 0, func(g *gen) []any { return append(detections(g), overlap(g)) }},
	{batchedNMS, floatTypes, 0, func(g *gen) []any {
		list := detections(g)
		return append(list, g.index(3, list[1].(tensor).Shape...), overlap(g))
	}},
}

const mostBins, mostRepeats = 20, 3

func overlap(g *gen) float64 { return pick(g, 0.5, 0.3, 0.1, 0) }

// detections draws boxes and their scores.
func detections(g *gen) []any {
	scores := g.tensor(bounded, 1, 1)
	n := scores.Shape[0]
	return args(g.do(ops.Concat, 1, g.like(bounded, n, 2), g.like(domain{lo: 1.5, hi: 4, strict: true}, n, 2)), scores)
}

// An unsized is the outcome of a call whose size depends on data.
type unsized struct {
	x   *ops.Tensor
	err error
}

func padded(x *ops.Tensor, err error) unsized { return unsized{x, err} }

// to pads an axis of the result to a size.
func (p unsized) to(axis, size int) ([]*ops.Tensor, error) {
	if p.err != nil {
		return make([]*ops.Tensor, 2), p.err
	}
	x := p.x
	rest := ops.Zeros(x.Device(), x.DType(), with(x.Shape(), axis, size-x.Size(axis))...)
	return []*ops.Tensor{ops.Concat(axis, x, rest), ops.Full(x.Device(), ops.I64, x.Size(axis))}, nil
}

func nonzero(x *ops.Tensor) ([]*ops.Tensor, error) { return padded(x.Nonzero()).to(0, x.Numel()) }

func maskedSelect(x, mask *ops.Tensor) ([]*ops.Tensor, error) {
	return padded(x.MaskedSelect(mask)).to(0, x.Numel())
}

func unique(x *ops.Tensor, axis ...int) ([]*ops.Tensor, error) {
	values, inverse, counts, err := x.Unique(axis...)
	if err != nil {
		return make([]*ops.Tensor, 5), err
	}
	first, _ := padded(values, nil).to(append(axis, 0)[0], inverse.Numel())
	last, _ := padded(counts, nil).to(0, inverse.Numel())
	return append(append(first, inverse), last...), nil
}

func bincount(x, weights *ops.Tensor, minLength int) ([]*ops.Tensor, error) {
	return padded(x.Bincount(weights, minLength)).to(0, mostBins)
}

func repeatInterleaveBy(x *ops.Tensor, axis int, counts *ops.Tensor) ([]*ops.Tensor, error) {
	return padded(x.RepeatInterleaveBy(axis, counts)).to(axis, mostRepeats*x.Size(axis))
}

func nms(boxes, scores *ops.Tensor, iou float64) ([]*ops.Tensor, error) {
	return padded(boxes.NMS(scores, iou)).to(0, scores.Numel())
}

func batchedNMS(boxes, scores, classes *ops.Tensor, iou float64) ([]*ops.Tensor, error) {
	return padded(boxes.BatchedNMS(scores, classes, iou)).to(0, scores.Numel())
}
