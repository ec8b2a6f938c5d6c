package ops

import (
	"slices"

	"github.com/weft-ml/weft/backend"
	"github.com/weft-ml/weft/internal/graph"
	"github.com/weft-ml/weft/internal/lazy"
)

// gather picks along an axis. Off that axis, t has index's size or 1. An index out of range gives zero.
func (t *Tensor) gather(name string, axis int, index *Tensor) *Tensor {
	return node(lazy.Op{Name: name, Kind: graph.Gather, DType: t.dtype, Shape: index.shape, Attr: []int{axis}}, func(c chain) *Tensor {
		// Half-precision sums are kept in F32, however often an index repeats.
		x := c.x()
		zeros := x.dev.constant(x.dtype.Compute(), 0, x.shape...)
		return zeros.scatterAdd(name, c.y.attr()[0], c.in[1], c.g.wide()).Cast(x.dtype)
	}, t, index).bounded(t.bounds().Union(graph.Between(0, 0)))
}

// scatterAdd is the transpose of gather: t plus src, sent along an axis by index, which has src's
// shape. An index out of range sends nothing. The type is its own compute type.
func (t *Tensor) scatterAdd(name string, axis int, index, src *Tensor) *Tensor {
	return node(lazy.Op{Name: name, Kind: graph.Scatter, Code: backend.Add, DType: t.dtype, Shape: t.shape, Attr: []int{axis}}, func(c chain) *Tensor {
		if c.i == 0 {
			return c.g
		}
		return c.g.gather(name, c.y.attr()[0], c.in[1])
	}, t, index, src)
}

// scatter is scatterAdd that assigns, in any type.
func (t *Tensor) scatter(name string, axis int, index, src *Tensor) *Tensor {
	return node(lazy.Op{Name: name, Kind: graph.Scatter, DType: t.dtype, Shape: t.shape, Attr: []int{axis}}, func(c chain) *Tensor {
		axis, index := c.y.attr()[0], c.in[1]
		if c.i == 0 {
			return c.g.scatter(name, axis, index, c.g.dev.constant(c.g.dtype, 0, index.shape...))
		}
		return c.g.gather(name, axis, index)
	}, t, index, src).bounded(t.bounds().Union(src.bounds()))
}

// addAt is scatterAdd for any type of number.
func (t *Tensor) addAt(name string, axis int, index, src *Tensor) *Tensor {
	numbers.check(name, t)
	return t.wide().scatterAdd(name, axis, index, src.wide()).Cast(t.dtype)
}

// along returns the indices t laid along one axis of an array that has the given shape otherwise.
func (t *Tensor) along(op string, axis int, shape []int) *Tensor {
	return t.reshape(line(len(shape), axis, t.Numel())).expand(checkShape(op, resized(shape, axis, t.Numel())))
}

// take picks entries of an axis, whose place the axes of index take. One out of range gives zeros.
func (t *Tensor) take(op string, axis int, index *Tensor) *Tensor {
	return t.gather(op, axis, index.along(op, axis, t.shape)).reshape(replaced(t.shape, axis, index.shape...))
}

// vectorIndex checks a vector of indices into an axis of t, and lays it along that axis.
func (t *Tensor) vectorIndex(op string, axis int, index *Tensor) *Tensor {
	if t.beside(op, required(op, index)); len(index.shape) > 1 {
		panic(mistake(op, t, index).because("the index must be a vector"))
	}
	return index.checked(op, t.shape[axis]).along(op, axis, t.shape)
}

// IndexSelect picks the entries of an axis that index names: a vector of I32 or I64, whose elements
// may repeat. One that is out of range is an [ErrIndex] of the evaluation.
func (t *Tensor) IndexSelect(axis int, index *Tensor) *Tensor {
	axis = t.axis("IndexSelect", axis)
	return t.gather("IndexSelect", axis, t.vectorIndex("IndexSelect", axis, index))
}

// IndexAdd returns t with entry i of src's axis added to entry index[i]. Indices are as for
// [Tensor.IndexSelect].
func (t *Tensor) IndexAdd(axis int, index, src *Tensor) *Tensor {
	axis, index = t.entries("IndexAdd", axis, index, src)
	return t.addAt("IndexAdd", axis, index, src)
}

// IndexCopy is [Tensor.IndexAdd] that replaces the entries. Where an index repeats, any one wins.
func (t *Tensor) IndexCopy(axis int, index, src *Tensor) *Tensor {
	axis, index = t.entries("IndexCopy", axis, index, src)
	return t.scatter("IndexCopy", axis, index, src)
}

func (t *Tensor) entries(op string, axis int, index, src *Tensor) (int, *Tensor) {
	axis = t.axis(op, axis)
	sameType(op, t, required(op, src))
	spread := t.vectorIndex(op, axis, index)
	if !slices.Equal(src.shape, spread.shape) {
		panic(mistake(op, t, index, src).because("the source must have shape %v", spread.shape))
	}
	return axis, spread
}

// pointIndex checks indices into an axis of t, one for each point of a corner of t.
func (t *Tensor) pointIndex(op string, axis int, index *Tensor) *Tensor {
	t.beside(op, required(op, index))
	if len(index.shape) != len(t.shape) || !fitsIn(resized(index.shape, axis, 0), t.shape) {
		panic(mistake(op, t, index).because("the index must have as many axes as the tensor, and be no larger off axis %d", axis))
	}
	return index.checked(op, t.shape[axis])
}

// fitsIn reports whether a has b's rank and is nowhere larger.
func fitsIn(a, b []int) bool { return slices.EqualFunc(a, b, func(x, y int) bool { return x <= y }) }

// corner returns the first elements of each axis, which make up the given shape.
func (t *Tensor) corner(shape []int) *Tensor {
	for axis, d := range shape {
		t = t.Narrow(axis, 0, d)
	}
	return t
}

// Gather picks one element for each of index, which is I32 or I64 and has t's number of axes. For
// axis 1 of three,
//
//	out[i, j, k] = t[i, index[i, j, k], k]
//
// An index out of range is an [ErrIndex] of the evaluation.
func (t *Tensor) Gather(axis int, index *Tensor) *Tensor {
	axis = t.axis("Gather", axis)
	index = t.pointIndex("Gather", axis, index)
	return t.corner(resized(index.shape, axis, t.shape[axis])).gather("Gather", axis, index)
}

// Scatter is the inverse of [Tensor.Gather]. It returns t with, for axis 1 of three,
//
//	out[i, index[i, j, k], k] = src[i, j, k]
//
// src is a single value, or at least as large as index. Where several meet, any one wins.
func (t *Tensor) Scatter(axis int, index *Tensor, src Operand) *Tensor {
	axis, index, values := t.points("Scatter", axis, index, src)
	return t.scatter("Scatter", axis, index, values)
}

// ScatterAdd is [Tensor.Scatter] that adds to t.
func (t *Tensor) ScatterAdd(axis int, index *Tensor, src Operand) *Tensor {
	axis, index, values := t.points("ScatterAdd", axis, index, src)
	return t.addAt("ScatterAdd", axis, index, values)
}

// points checks the arguments of a scatter, and gives index and src the shape of t off the axis.
func (t *Tensor) points(op string, axis int, index *Tensor, src Operand) (int, *Tensor, *Tensor) {
	axis = t.axis(op, axis)
	index = t.pointIndex(op, axis, index)
	values := t.dev.element(op, t.dtype, src)
	if sameType(op, t, values); len(values.shape) == 0 {
		values = values.expand(index.shape)
	}
	if !fitsIn(index.shape, values.shape) {
		panic(mistake(op, t, index, values).because("the source must be at least as large as the index"))
	}
	values = values.corner(index.shape)
	for i, d := range checkShape(op, resized(t.shape, axis, index.shape[axis])) {
		short := d - index.shape[i]
		index, values = index.padWith(literal(-1), i, 0, short), values.padWith(literal(0), i, 0, short)
	}
	return axis, index, values
}
