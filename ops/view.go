package ops

import (
	"slices"

	"github.com/weft-ml/weft/internal/graph"
	"github.com/weft-ml/weft/internal/lazy"
)

// view makes a tensor whose elements are among those of t. It copies nothing: whatever uses it
// reads t with other strides.
func (t *Tensor) view(name string, kind graph.Kind, shape []int, grad rule, attr ...int) *Tensor {
	return node(lazy.Op{Name: name, Kind: kind, DType: t.dtype, Shape: shape, Attr: attr}, grad, t).bounded(t.bounds())
}

// Reshape returns t's elements, in the same order, in a new shape. One size may be -1, to be inferred.
func (t *Tensor) Reshape(dims ...int) *Tensor {
	return t.reshape(t.factors("Reshape", t.Numel(), dims))
}

// factors returns a copy of dims, whose product must be n once a -1 among them is inferred.
func (t *Tensor) factors(op string, n int, dims []int) []int {
	shape := slices.Clone(dims)
	if i := slices.Index(shape, -1); i >= 0 {
		shape[i] = 1
		rest := graph.Size(checkShape(op, shape))
		if rest == 0 {
			panic(mistake(op, t).because("-1 could be any size in %v", slices.Clone(dims)))
		}
		shape[i] = n / rest
	}
	if graph.Size(checkShape(op, shape)) != n {
		panic(mistake(op, t).because("shape %v does not have %d elements", slices.Clone(dims), n))
	}
	return shape
}

func (t *Tensor) reshape(shape []int) *Tensor {
	if slices.Equal(shape, t.shape) {
		return t
	}
	return t.view("Reshape", graph.Reshape, shape, func(c chain) *Tensor { return c.g.reshape(c.x().shape) })
}

// Expand broadcasts t to a shape, in which -1 keeps the size that an axis has.
func (t *Tensor) Expand(dims ...int) *Tensor {
	shape := slices.Clone(dims)
	for i, d := range shape {
		if own := i - len(shape) + len(t.shape); d == -1 && own >= 0 {
			shape[i] = t.shape[own]
		}
	}
	if !covers(checkShape("Expand", shape), t.shape) {
		panic(mistake("Expand", t).because("the tensor does not broadcast to %v", shape))
	}
	return t.expand(shape)
}

func (t *Tensor) expand(shape []int) *Tensor {
	if slices.Equal(shape, t.shape) {
		return t
	}
	return t.view("Expand", graph.Expand, shape, passOn)
}

// Permute reorders the axes: axis i of the result is axis axes[i] of t.
func (t *Tensor) Permute(axes ...int) *Tensor {
	order := make([]int, len(axes))
	for i, axis := range axes {
		if order[i] = t.axis("Permute", axis); slices.Contains(order[:i], order[i]) {
			panic(mistake("Permute", t).because("axis %d is given twice", axis))
		}
	}
	if len(order) != len(t.shape) {
		panic(mistake("Permute", t).because("%v does not name every axis", order))
	}
	return t.permute(order)
}

func (t *Tensor) permute(order []int) *Tensor {
	if slices.IsSorted(order) {
		return t
	}
	shape := make([]int, len(order))
	for i, axis := range order {
		shape[i] = t.shape[axis]
	}
	return t.view("Permute", graph.Permute, shape, func(c chain) *Tensor {
		inverse := make([]int, len(c.y.attr()))
		for i, axis := range c.y.attr() {
			inverse[axis] = i
		}
		return c.g.permute(inverse)
	}, order...)
}

// Transpose swaps two axes.
func (t *Tensor) Transpose(a, b int) *Tensor {
	a, b = t.axis("Transpose", a), t.axis("Transpose", b)
	order := inOrder(len(t.shape))
	order[a], order[b] = b, a
	return t.permute(order)
}

// moveAxis takes an axis out and puts it back as axis to.
func (t *Tensor) moveAxis(from, to int) *Tensor {
	if from == to {
		return t
	}
	return t.permute(slices.Insert(slices.Delete(inOrder(len(t.shape)), from, from+1), to, from))
}

// inOrder returns 0, 1, ... n-1.
func inOrder(n int) []int {
	order := make([]int, n)
	for i := range order {
		order[i] = i
	}
	return order
}

// Flatten merges the axes from first to last, both included. Flatten(0, -1) makes a vector of anything.
func (t *Tensor) Flatten(first, last int) *Tensor {
	rank := max(len(t.shape), 1)
	first, last = t.axisOf("Flatten", first, rank), t.axisOf("Flatten", last, rank)
	if first > last {
		panic(mistake("Flatten", t).because("axis %d comes after axis %d", first, last))
	}
	end := min(last+1, len(t.shape))
	return t.reshape(slices.Concat(t.shape[:first], []int{graph.Size(t.shape[first:end])}, t.shape[end:]))
}

// Unflatten splits an axis into several. One size may be -1, to be inferred.
func (t *Tensor) Unflatten(axis int, sizes ...int) *Tensor {
	axis = t.axis("Unflatten", axis)
	return t.reshape(checkShape("Unflatten", replaced(t.shape, axis, t.factors("Unflatten", t.shape[axis], sizes)...)))
}

// Squeeze drops those of the given axes, or of all, that have size 1.
func (t *Tensor) Squeeze(axes ...int) *Tensor {
	named := t.axisSet("Squeeze", axes)
	var shape []int
	for i, d := range t.shape {
		if d != 1 || len(axes) > 0 && !named[i] {
			shape = append(shape, d)
		}
	}
	return t.reshape(shape)
}

// Unsqueeze adds an axis of size 1, which is the given axis of the result.
func (t *Tensor) Unsqueeze(axis int) *Tensor {
	axis = t.axisOf("Unsqueeze", axis, len(t.shape)+1)
	return t.reshape(slices.Concat(t.shape[:axis], []int{1}, t.shape[axis:]))
}

// raised returns t with axes of size 1 in front, to make up the given rank.
func (t *Tensor) raised(rank int) *Tensor {
	if len(t.shape) >= rank {
		return t
	}
	return t.reshape(append(ones(rank-len(t.shape)), t.shape...))
}

// Repeat tiles t, counts[i] times along axis i. With more counts than axes, t gains axes in front.
func (t *Tensor) Repeat(counts ...int) *Tensor {
	if len(counts) < len(t.shape) {
		panic(mistake("Repeat", t).because("%v has fewer counts than there are axes", slices.Clone(counts)))
	}
	var spaced, tiled, shape []int
	for i, d := range t.raised(len(counts)).shape {
		checkCount("Repeat", "a count", counts[i], 0)
		spaced, tiled, shape = append(spaced, 1, d), append(tiled, counts[i], d), append(shape, counts[i]*d)
	}
	return t.reshape(spaced).expand(checkShape("Repeat", tiled)).reshape(shape)
}

// RepeatInterleave repeats each entry of an axis count times, where it stands.
func (t *Tensor) RepeatInterleave(axis, count int) *Tensor {
	axis = t.axis("RepeatInterleave", axis)
	checkCount("RepeatInterleave", "the count", count, 0)
	n := t.shape[axis]
	repeated := checkShape("RepeatInterleave", replaced(t.shape, axis, n, count))
	return t.Unsqueeze(axis + 1).expand(repeated).reshape(resized(t.shape, axis, n*count))
}
