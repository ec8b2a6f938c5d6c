package ops

import (
	"slices"

	"github.com/weft-ml/weft/internal/graph"
)

// taps describe weighted sums of the elements of an axis. The first axis of both tensors runs over the terms
// of one sum, and a negative index is no term.
type taps struct{ index, weight *Tensor }

// neighbours widens the first axis of t, which has size 1, to the whole numbers around each element: count/2 on each side.
func (t *Tensor) neighbours(count int) *Tensor {
	return t.neighbour(t.dev.iota(I32, line(len(t.shape), 0, count)...), count)
}

// neighbour returns, of the count whole numbers around each element of t, the one with the given number.
func (t *Tensor) neighbour(number *Tensor, count int) *Tensor {
	return t.Floor().Add(number.Cast(t.dtype).Sub(literal(count/2 - 1)))
}

// crossed returns the taps of a row-major array of the given sizes, from those of each of its axes, which broadcast but for their
// terms. The result has a first axis for the terms of each. It is so cheap to compute from theirs that it need not be stored.
func crossed(sizes []int, axes ...taps) taps {
	spread := make([]taps, len(axes))
	for i, f := range axes {
		shape := func(t *Tensor) []int { return replaced(t.shape, 0, line(len(axes), i, t.shape[0])...) }
		spread[i] = taps{f.index.reshape(shape(f.index)), f.weight.reshape(shape(f.weight))}
	}
	return multiplied(sizes, spread...)
}

// multiplied is crossed for taps whose terms already lie along different axes.
func multiplied(sizes []int, axes ...taps) (all taps) {
	total := graph.Size(sizes)
	indexType := positionType(len(axes) * total)
	for i, f := range axes {
		at := f.index.Cast(indexType)
		index := Where(at.Lt(literal(0)), sized(-total), at.Mul(sized(graph.Size(sizes[i+1:]))))
		if i == 0 {
			all = taps{index, f.weight}
		} else {
			all = taps{all.index.Add(index), all.weight.Mul(f.weight)}
		}
	}
	return all
}

// sumPixels returns, as [points..., channels] in the compute type, the sums of the pixels of t [batch, channels, spatial axes...] that
// taps [terms, points...] on each spatial axis pick, in the entries of the batch that entry [1, points...] names.
func (t *Tensor) sumPixels(op string, entry *Tensor, axes ...taps) *Tensor {
	one := t.dev.constant(t.dtype.Compute(), 1, ones(len(entry.shape))...)
	f := crossed(replaced(t.shape, 1), slices.Insert(axes, 0, taps{entry, one})...)
	shape := checkShape(op, append(f.index.Shape(), t.shape[1]))
	lists := func(t *Tensor) *Tensor { return t.Flatten(0, len(axes)).Flatten(1, -1).Transpose(0, 1) }
	pixels := t.moveAxis(1, len(t.shape)-1).Flatten(0, -2)
	return sumOfRows(op, pixels, lists(f.index), lists(f.weight)).reshape(shape[len(axes)+1:])
}

// sumInPlanes returns, as [batch, channels, points] in the compute type, the sums that taps [terms on each spatial axis..., batch,
// channels or 1, points] pick in each channel of t [batch, channels, spatial axes...]. Neither pass stores the terms.
func (t *Tensor) sumInPlanes(op string, axes ...taps) *Tensor {
	f, n := multiplied(t.shape[2:], axes...), len(axes)
	shape, x := resized(f.index.shape, n+1, t.shape[1]), t.Flatten(2, -1).raised(n+3)
	terms := x.gather(op, n+2, f.index.expand(shape)).wide().Mul(f.weight)
	return terms.sumTo(shape[n:]).withRule(op, func(c chain) *Tensor {
		x, index, weight := c.in[0], c.in[1].expand(shape), c.in[2]
		if c.i == 0 {
			return ZerosLike(x).wide().scatterAdd(op, n+2, index, c.g.Mul(weight))
		}
		// The terms are gathered in another shape than above, or the compiler would keep those.
		return x.Unsqueeze(0).gather(op, n+3, index.Unsqueeze(0)).reshape(shape).wide().Mul(c.g).sum(weight.shape)
	}, x, f.index, f.weight)
}
