package operator

import (
	"cmp"
	"math"
	"slices"

	"github.com/weft-ml/weft/nn/internal/onnx/wire"
	"github.com/weft-ml/weft/ops"
)

var shapes = table{
	"Identity": {"o", 1, plain(func(c *Call) { c.put(c.In[0]) }), OnHost | View},
	"Size":     {"x", 1, plain(func(c *Call) { c.put(fromInts(wire.I64, nil, size(c.In[0].Shape()))) }), Measures},
	"Shape": {"x", 1, func(a *Attributes) Kernel {
		start, end := a.int("start", 0), a.int("end", math.MaxInt)
		return func(c *Call) {
			shape := c.In[0].Shape()
			first, n := clipRange(start, end, 1, len(shape))
			c.put(fromInts(wire.I64, []int{n}, shape[first:]...))
		}
	}, Measures},

	"Reshape": {"xs", 1, reshape, OnHost | View},
	"Flatten": {"x", 1, func(a *Attributes) Kernel {
		axis := a.int("axis", 1)
		return func(c *Call) {
			shape, axis := c.In[0].Shape(), axis
			if axis != len(shape) {
				axis = axisOf(axis, len(shape))
			}
			c.put(c.In[0].reshape([]int{size(shape[:axis]), size(shape[axis:])}))
		}
	}, OnHost | View},
	"Squeeze":   {"x|s", 1, squeeze, OnHost | View},
	"Unsqueeze": {"x|s", 1, unsqueeze, OnHost | View},
	"Transpose": {"x", 1, func(a *Attributes) Kernel {
		perm := a.ints("perm")
		return func(c *Call) {
			order := perm
			if order == nil {
				order = span(0, len(c.In[0].Shape()))
				slices.Reverse(order)
			}
			c.put(c.In[0].permute(order))
		}
	}, OnHost | View},
	"Expand": {"xs", 1, plain(func(c *Call) {
		c.put(c.In[0].expand(c.Device(), broadcast(c.In[0].Shape(), sizes(c.ints(1)))))
	}), OnHost | View},
	"Tile": {"xs", 1, plain(func(c *Call) { c.give(c.x(0).Repeat(counts("repeats", c.ints(1), c.x(0).Dim())...)) }), View},
	"Concat": {"x*", 1, func(a *Attributes) Kernel {
		a.require("axis")
		axis := a.int("axis", 0)
		return func(c *Call) { c.sameTypes(c.In...); c.put(concat(c.Device(), axis, c.In)) }
	}, OnHost},
	"Split": {"x|s", -1, split, OnHost | View},
	"Slice": {"x|ssss", 1, slice, OnHost | View},
	"Pad":   {"x|sfs", 1, pad, 0},

	"ConstantOfShape": {"s", 1, constantOfShape, OnHost | View},
	"Range":           {"sss", 1, arange, OnHost | View},
	"EyeLike": {"x", 1, func(a *Attributes) Kernel {
		dtype, k := a.dtype("dtype", 0), a.int("k", 0)
		return func(c *Call) {
			x, t := c.x(0), cmp.Or(dtype, c.In[0].Type)
			counts("the shape", x.Shape(), 2)
			c.put(Of(t, positions(x, 1).Sub(positions(x, 0)).Eq(k).Cast(Carrier(t))))
		}
	}, View},
	"Trilu": {"x|s", 1, func(a *Attributes) Kernel {
		f := tensor.Tril
		if a.bool("upper", true) {
			f = tensor.Triu
		}
		return func(c *Call) { c.give(f(c.x(0), c.int(1, 0))) }
	}, 0},
}

// sizes panics if one of a shape's is negative.
func sizes(shape []int) []int {
	if slices.ContainsFunc(shape, func(d int) bool { return d < 0 }) {
		fail("the shape %v has a negative size", shape)
	}
	return shape
}

func reshape(a *Attributes) Kernel {
	keepsZero := a.bool("allowzero", false)
	return func(c *Call) {
		old, shape := c.In[0].Shape(), c.ints(1)
		for i, d := range shape {
			if d == 0 && !keepsZero {
				shape[i] = old[axisOf(i, len(old))]
			}
		}
		if i := slices.Index(shape, -1); i >= 0 {
			if rest := -size(shape); rest > 0 && size(old)%rest == 0 {
				shape[i] = size(old) / rest
			}
		}
		c.put(c.In[0].reshape(shape))
	}
}

// movedToInput reads a list that is an attribute before the given opset, and an input from then on.
func (a *Attributes) movedToInput(name string, opset, input int) func(*Call) []int {
	if a.Opset >= opset {
		return func(c *Call) []int { return c.ints(input) }
	}
	list := a.ints(name)
	return func(c *Call) []int {
		if c.has(input) {
			fail("before opset %d, %s is an attribute and not an input", opset, name)
		}
		return slices.Clone(list)
	}
}

func squeeze(a *Attributes) Kernel {
	given := a.movedToInput("axes", 13, 1)
	return func(c *Call) {
		old, axes := c.In[0].Shape(), given(c)
		named := axesOf(axes, len(old))
		var shape []int
		for i, d := range old {
			switch dropped := slices.Contains(named, i); {
			case dropped && d != 1 && len(axes) > 0:
				fail("axis %d has size %d", i, d)
			case !dropped || d != 1:
				shape = append(shape, d)
			}
		}
		c.put(c.In[0].reshape(shape))
	}
}

func unsqueeze(a *Attributes) Kernel {
	given := a.movedToInput("axes", 13, 1)
	return func(c *Call) {
		shape, axes := c.In[0].Shape(), given(c)
		if len(axes) > 0 {
			axes = axesOf(axes, len(shape)+len(axes))
		}
		slices.Sort(axes)
		for _, axis := range axes {
			shape = slices.Insert(shape, axis, 1)
		}
		c.put(c.In[0].reshape(shape))
	}
}

func split(a *Attributes) Kernel {
	axis, given, outputs := a.int("axis", 0), a.movedToInput("split", 13, 1), a.int("num_outputs", 0)
	return func(c *Call) {
		shape, parts, n := c.In[0].Shape(), given(c), len(c.Wanted)
		axis := axisOf(axis, len(shape))
		if outputs != 0 && outputs != n {
			fail("num_outputs is %d, but there are %d", outputs, n)
		}
		if len(parts) == 0 {
			parts = repeat(ceilDiv(shape[axis], n), n)
			parts[n-1] = shape[axis] - (n-1)*parts[0]
		}
		c.put(c.In[0].split(axis, counts("split", parts, n))...)
	}
}

func (v *Value) split(axis int, sizes []int) (parts []*Value) {
	start, n := 0, v.Shape()[axis]
	for _, size := range sizes {
		if size < 0 || size > n-start {
			break
		}
		parts, start = append(parts, v.slice(axis, start, size, 1)), start+size
	}
	if start != n || len(parts) < len(sizes) {
		fail("the sizes %v do not add up to %d", sizes, n)
	}
	return parts
}

// clipRange returns the first position and the length of Python's [start:end:step] of n elements.
func clipRange(start, end, step, n int) (first, count int) {
	if start < 0 {
		start += n
	}
	if end < 0 {
		end += n
	}
	if step > 0 {
		start, end = min(max(start, 0), n), min(max(end, 0), n)
		return start, max(ceilDiv(end-start, step), 0)
	}
	start, end = min(max(start, 0), n-1), min(max(end, -1), n-1)
	return start, max(ceilDiv(start-end, -step), 0)
}

func slice(a *Attributes) Kernel {
	givenStarts, givenEnds, givenAxes := a.movedToInput("starts", 10, 1), a.movedToInput("ends", 10, 2), a.movedToInput("axes", 10, 3)
	return func(c *Call) {
		v, shape, starts, axes := c.In[0], c.In[0].Shape(), givenStarts(c), givenAxes(c)
		n := len(starts)
		if len(axes) == 0 {
			axes = span(0, n)
		}
		ends, steps := counts("ends", givenEnds(c), n), counts("steps", c.ints(4, repeat(1, n)...), n)
		for i, axis := range axesOf(counts("axes", axes, n), len(shape))[:n] {
			if steps[i] == 0 {
				fail("a step is 0")
			}
			step := min(max(steps[i], -shape[axis]-1), shape[axis]+1)
			first, count := clipRange(starts[i], ends[i], step, shape[axis])
			v = v.slice(axis, first, count, step)
		}
		c.put(v)
	}
}

func pad(a *Attributes) Kernel {
	mode, given, value := a.choice("mode", "constant", "reflect", "edge", "wrap"), a.movedToInput("pads", 11, 1), 0.0
	if a.Opset < 11 {
		value = a.float("value", 0)
	}
	return func(c *Call) {
		x, fill := c.x(0), ops.Operand(value)
		if c.has(2) && c.x(2).Numel() > 0 {
			fill = c.x(2).Reshape()
		}
		axes := axesOf(c.ints(3), x.Dim())
		pads := counts("pads", given(c), 2*len(axes))
		for i, axis := range axes {
			if before, after := pads[i], pads[len(axes)+i]; mode == "constant" || before <= 0 && after <= 0 {
				x = padAxis(x, fill, axis, before, after)
			} else {
				x = extend(padAxis(x, 0, axis, min(before, 0), min(after, 0)), mode, axis, max(before, 0), max(after, 0))
			}
		}
		c.give(x)
	}
}

// padAxis pads one axis with a value, or cuts it where an amount is negative.
func padAxis(x tensor, fill ops.Operand, axis, before, after int) tensor {
	if before == 0 && after == 0 {
		return x
	}
	return x.Pad(fill, append(make([]int, 2*(x.Dim()-1-axis)), before, after)...)
}

// extend pads one axis with its own elements.
func extend(x tensor, mode string, axis, before, after int) tensor {
	n := x.Size(axis)
	if n == 0 {
		fail("an empty axis has nothing to pad with")
	}
	at := ops.Arange(x.Device(), ops.I64, -before, n+after, 1)
	switch {
	case mode == "wrap":
		at = at.Remainder(n)
	case mode == "edge" || n == 1:
		at = at.Clamp(0, n-1)
	case max(before, after) < n:
		return x.PadReflect(append(make([]int, 2*(x.Dim()-1-axis)), before, after)...)
	default:
		at = at.Remainder(2 * (n - 1)).Sub(n - 1).Abs().RSub(n - 1)
	}
	return x.IndexSelect(axis, at)
}

func constantOfShape(a *Attributes) Kernel {
	fill := fromInts(wire.F32, nil, 0)
	if given := a.take("value", wire.KindTensor); given != nil {
		if t := given.Tensor; Carrier(t.Type) == 0 || t.Len() != 1 {
			a.refuse("a value of %v%v", t.Type, t.Shape)
		} else {
			raw, err := t.Bytes()
			a.check(err == nil, "%w", err)
			fill = FromRaw(t.Type, nil, raw)
		}
	}
	return func(c *Call) { c.put(fill.expand(c.Device(), sizes(c.ints(0)))) }
}

func arange(a *Attributes) Kernel {
	a.dtype("stash_type", wire.F32) // Halves are counted in F32, which is all that it can ask for.
	return func(c *Call) {
		t := c.sameTypes(c.In...)
		if isFloat(t) {
			start, end, step := c.float(0), c.float(1), c.float(2)
			n := math.Max(math.Ceil((end-start)/step), 0)
			if !(n < 1<<53) {
				fail("steps of %v do not lead from %v to %v", step, start, end)
			}
			c.give(ops.Arange(c.Device(), Carrier(t).Compute(), 0, int(n), 1).Mul(step).Add(start).Cast(Carrier(t)))
			return
		}
		start, end, step := c.int(0), c.int(1), c.int(2)
		if step > 0 && end < start || step < 0 && end > start {
			end = start
		}
		x := ops.Arange(c.Device(), Carrier(t), start, end, step)
		v := Of(t, x)
		if small(x.Shape()) { // It is in both places, so that the plan is the same for any length.
			v = tabulate(t, x.Shape(), func(i int) int64 { return int64(start + i*step) })
			v.OnDevice = x
		}
		c.put(v)
	}
}
