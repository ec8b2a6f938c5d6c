package operator

import (
	"slices"

	"github.com/weft-ml/weft/ops"
)

var indexing = table{
	"Gather": {"xx", 1, func(a *Attributes) Kernel {
		axis := a.int("axis", 0)
		return func(c *Call) { c.put(c.gather(c.In[0], axisOf(axis, len(c.In[0].Shape())), c.In[1])) }
	}, OnHost},
	"GatherElements": {"xx", 1, func(a *Attributes) Kernel {
		axis := a.int("axis", 0)
		return func(c *Call) { c.give(c.x(0).Gather(axis, fromEnd(c.x(1), c.x(0).Size(axis)))) }
	}, 0},
	"GatherND":        {"xx", 1, gatherND, 0},
	"Scatter":         {"xxx", 1, scatterElements, 0},
	"ScatterElements": {"xxx", 1, scatterElements, 0},
	"ScatterND":       {"xxx", 1, scatterND, 0},
	"TensorScatter":   {"xx|x", 1, tensorScatter, 0},
	"OneHot":          {"xsf", 1, oneHot, 0},
	"ReverseSequence": {"xx", 1, func(a *Attributes) Kernel {
		batch, time := a.int("batch_axis", 1), a.int("time_axis", 0)
		return func(c *Call) {
			x := c.x(0)
			c.give(reverseUpTo(x, axisOf(time, x.Dim()), along(c.x(1).Cast(ops.I64), axisOf(batch, x.Dim()), x.Dim())))
		}
	}, 0},
}

// fromEnd returns indices into n entries with those that are negative counted from the end.
func fromEnd(index tensor, n int) tensor { return ops.Where(index.Lt(0), index.Add(n), index) }

func (c *Call) gather(v *Value, axis int, index *Value) *Value {
	old := v.Shape()
	n, shape := old[axis], slices.Concat(old[:axis], index.Shape(), old[axis+1:])
	if !Carrier(index.Type).IsInt() {
		fail("the indices are %v", index.Type)
	}
	if !index.OnHost() {
		return Of(v.Type, v.Tensor(c.Device()).IndexSelect(axis, fromEnd(index.OnDevice, n).Flatten(0, -1)).Reshape(shape...))
	}
	at := make([]int, len(index.data))
	for i, x := range index.data {
		if x < -int64(n) || x >= int64(n) {
			fail("%w: %d is not in [%d, %d)", ops.ErrIndex, x, -n, n)
		}
		at[i] = (int(x) + n) % n
	}
	switch inner := size(old[axis+1:]); {
	case v.OnHost() && small(shape):
		return tabulate(v.Type, shape, func(i int) int64 { return v.data[(i/inner/len(at)*n+at[i/inner%len(at)])*inner+i%inner] })
	case len(at) == 1 && index.Origin == FromConstants:
		return v.slice(axis, at[0], 1, 1).reshape(shape)
	case len(at) == 1: // A position that moves, as in a loop, is an argument of the plan.
		return Of(v.Type, v.Tensor(c.Device()).NarrowAt(axis, at[0], 1).Reshape(shape...))
	}
	return Of(v.Type, v.Tensor(c.Device()).IndexSelect(axis, ops.FromSlice(c.Device(), at)).Reshape(shape...))
}

// coordinates returns a tensor of indices for each entry of index's last axis, which name axes of x from first on.
func coordinates(x, index tensor, first int) []tensor {
	all := index.Unbind(-1)
	for i, at := range all {
		all[i] = fromEnd(at, x.Size(first+i))
	}
	return all
}

func gatherND(a *Attributes) Kernel {
	batch := a.int("batch_dims", 0)
	return func(c *Call) {
		x, index := c.x(0), c.x(1)
		var at []tensor
		for axis := range axisOf(batch, index.Dim()) {
			at = append(at, positions(index.Select(-1, 0), axis).Cast(index.DType()))
		}
		c.give(x.Index(append(at, coordinates(x, index, len(at))...)...))
	}
}

// reductionOf returns how a scatter combines values, which is 0 if it replaces them.
func reductionOf(a *Attributes) ops.Reduction {
	return map[string]ops.Reduction{
		"add": ops.ReduceSum, "mul": ops.ReduceProd, "max": ops.ReduceMax, "min": ops.ReduceMin,
	}[a.choice("reduction", "none", "add", "mul", "max", "min")]
}

func scatter(x tensor, axis int, index, updates tensor, how ops.Reduction) tensor {
	if how == 0 {
		return x.Scatter(axis, index, updates)
	}
	return x.ScatterReduce(axis, index, updates, how)
}

func scatterElements(a *Attributes) Kernel {
	axis, how := a.int("axis", 0), reductionOf(a)
	return func(c *Call) { c.give(scatter(c.x(0), axis, fromEnd(c.x(1), c.x(0).Size(axis)), c.x(2), how)) }
}

func scatterND(a *Attributes) Kernel {
	how := reductionOf(a)
	return func(c *Call) {
		x, at := c.x(0), coordinates(c.x(0), c.x(1), 0)
		if how == 0 {
			c.give(x.IndexPut(c.x(2), at...))
			return
		}
		shape := x.Shape()
		rows, width := size(shape[:len(at)]), size(shape[len(at):])
		row := ops.Arange(c.Device(), ops.I64, 0, rows, 1).Reshape(shape[:len(at)]...).Index(at...).Flatten(0, -1)
		c.give(x.Reshape(rows, width).IndexReduce(0, row, c.x(2).Reshape(row.Numel(), width), how).Reshape(shape...))
	}
}

func tensorScatter(a *Attributes) Kernel {
	axis, circular := a.int("axis", -2), a.choice("mode", "linear", "circular") == "circular"
	return func(c *Call) {
		cache, update := c.x(0), c.x(1)
		at := positions(update, axisOf(axis, update.Dim()))
		if c.has(2) {
			at = at.Add(along(c.x(2), 0, update.Dim()))
		}
		if circular {
			at = at.Remainder(cache.Size(axis))
		}
		c.give(cache.Scatter(axis, at.Expand(update.Shape()...), update))
	}
}

func oneHot(a *Attributes) Kernel {
	axis := a.int("axis", -1)
	return func(c *Call) {
		depth, values := c.int(1), c.x(2).Reshape(2)
		index := fromEnd(c.x(0).Cast(ops.I64), depth).Unsqueeze(axis)
		classes := along(ops.Arange(c.Device(), ops.I64, 0, depth, 1), axisOf(axis, index.Dim()), index.Dim())
		c.put(Of(c.In[2].Type, ops.Where(index.Eq(classes), values.Select(0, 1), values.Select(0, 0))))
	}
}

// reverseUpTo reverses the first entries of an axis, as many as lengths says, which broadcasts to x.
func reverseUpTo(x tensor, axis int, lengths tensor) tensor {
	at := positions(x, axis)
	return x.Gather(axis, ops.Where(at.Lt(lengths), lengths.Sub(at).Sub(1), at).Expand(x.Shape()...))
}
