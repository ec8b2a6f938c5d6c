package ops

import (
	"slices"

	"github.com/weft-ml/weft/internal/graph"
)

// A mergedIndex is indices into several axes of a tensor, as one index into those axes merged.
type mergedIndex struct {
	order  []int   // of the tensor's axes, which brings the indexed ones together
	axis   int     // where they then are
	merged []int   // the shape with them as one axis
	index  *Tensor // into that axis
}

func (t *Tensor) subscript(op string, indices []*Tensor) mergedIndex {
	var indexed, whole []int
	var given []*Tensor
	for axis := range t.shape {
		if axis < len(indices) && indices[axis] != nil {
			indexed, given = append(indexed, axis), append(given, indices[axis])
		} else {
			whole = append(whole, axis)
		}
	}
	if len(indices) > len(t.shape) || len(given) == 0 {
		panic(mistake(op, t).because("there must be at least one index that is not nil, and no more than there are axes"))
	}
	broadcastAll(op, given...)
	var s mergedIndex
	size := 1
	for i, axis := range indexed {
		t.beside(op, given[i])
		index := given[i].checked(op, t.shape[axis])
		if size *= t.shape[axis]; i > 0 {
			index = s.index.Cast(I64).Mul(sized(t.shape[axis])).Add(index.Cast(I64))
		}
		s.index = index
	}
	if indexed[len(indexed)-1]-indexed[0] < len(indexed) { // They are neighbours.
		s.axis = indexed[0]
	}
	for _, axis := range whole {
		s.merged = append(s.merged, t.shape[axis])
	}
	s.order, s.merged = slices.Insert(whole, s.axis, indexed...), slices.Insert(s.merged, s.axis, size)
	return s
}

// Index is Python's t[a, b, ...] for tensors of I32 or I64, one for each of the first axes, with nil for a colon.
// The indices broadcast together. Their shape takes the place of the indexed axes if those are neighbours, and
// otherwise comes first. An index out of range is an [ErrIndex] of the evaluation.
func (t *Tensor) Index(indices ...*Tensor) *Tensor {
	s := t.subscript("Index", indices)
	return t.permute(s.order).reshape(s.merged).take("Index", s.axis, s.index)
}

// IndexPut returns t with values at the places that [Tensor.Index] reads, to whose shape they broadcast. Where
// several meet, any one wins.
func (t *Tensor) IndexPut(values Operand, indices ...*Tensor) *Tensor {
	return t.put("IndexPut", (*Tensor).scatter, values, indices)
}

// IndexPutAdd is [Tensor.IndexPut] that adds to t, as PyTorch's does with accumulate.
func (t *Tensor) IndexPutAdd(values Operand, indices ...*Tensor) *Tensor {
	return t.put("IndexPutAdd", (*Tensor).addAt, values, indices)
}

func (t *Tensor) put(op string, send func(t *Tensor, op string, axis int, index, src *Tensor) *Tensor, values Operand, indices []*Tensor) *Tensor {
	s, src := t.subscript(op, indices), t.dev.element(op, t.dtype, values)
	places := checkShape(op, replaced(s.merged, s.axis, s.index.shape...))
	if sameType(op, t, src); !covers(places, src.shape) {
		panic(mistake(op, t, src).because("the values do not broadcast to %v", places))
	}
	moved, index := t.permute(s.order), s.index.along(op, s.axis, s.merged)
	back := make([]int, len(s.order))
	for i, axis := range s.order {
		back[axis] = i
	}
	return send(moved.reshape(s.merged), op, s.axis, index, src.expand(places).reshape(index.shape)).reshape(moved.shape).permute(back)
}

// IndexFill returns t with a single value in the entries of an axis that index names. Indices are as for
// [Tensor.IndexSelect].
func (t *Tensor) IndexFill(axis int, index *Tensor, value Operand) *Tensor {
	const op = "IndexFill"
	axis = t.axis(op, axis)
	fill, named := t.dev.element(op, t.dtype, value), t.dev.constant(I32, 0, t.shape[axis])
	if len(fill.shape) > 0 {
		panic(mistake(op, t, fill).because("the value must have no axes"))
	}
	index = named.vectorIndex(op, 0, index)
	named = named.scatter(op, 0, index, t.dev.constant(I32, 1, index.shape...))
	return choose(op, named.Cast(Bool).reshape(line(len(t.shape), axis, t.shape[axis])), fill, t)
}

// MaskedScatter returns t with the elements of source, in row-major order, where the Bool mask is true. t and the
// mask broadcast. A source with too few elements is an [ErrIndex] of the evaluation.
func (t *Tensor) MaskedScatter(mask, source *Tensor) *Tensor {
	const op = "MaskedScatter"
	booleans.check(op, required(op, mask))
	sameType(op, t, required(op, source))
	shape := broadcastAll(op, t, mask)
	slots := mask.expand(shape).slots()
	if graph.Size(shape) > source.Numel() {
		slots = slots.checked(op, source.Numel(), -1)
	}
	return choose(op, mask, source.Flatten(0, -1).gather(op, 0, slots).reshape(shape), t)
}
