package operator

import (
	"slices"

	"github.com/weft-ml/weft/internal/kernel/scalar"
	"github.com/weft-ml/weft/nn/internal/onnx/wire"
	"github.com/weft-ml/weft/ops"
)

// This file has the views of a value, wherever it is, and arithmetic on the host.

func strides(shape []int) []int {
	s, n := make([]int, len(shape)), 1
	for i, d := range slices.Backward(shape) {
		s[i], n = n, n*d
	}
	return s
}

// strided returns a copy of a view of a value on the host.
func (v *Value) strided(shape, strides []int, offset int) *Value {
	return tabulate(v.Type, shape, func(i int) int64 {
		at := offset
		for axis, d := range slices.Backward(shape) {
			at, i = at+i%d*strides[axis], i/d
		}
		return v.data[at]
	})
}

// reshape takes a shape with no -1.
func (v *Value) reshape(shape []int) *Value {
	if !v.OnHost() {
		return Of(v.Type, v.OnDevice.Reshape(shape...))
	}
	if size(shape) != len(v.data) || slices.ContainsFunc(shape, func(d int) bool { return d < 0 || len(v.data) > 0 && d > len(v.data) }) {
		fail("the shape %v does not have %d elements", shape, len(v.data))
	}
	return &Value{Type: v.Type, shape: shape, data: v.data}
}

func (v *Value) permute(order []int) *Value {
	if !v.OnHost() {
		return Of(v.Type, v.OnDevice.Permute(order...))
	}
	order = axesOf(counts("perm", order, len(v.shape)), len(v.shape))
	return v.strided(pick(v.shape, order), pick(strides(v.shape), order), 0)
}

func pick(from, indices []int) []int {
	picked := make([]int, len(indices))
	for i, at := range indices {
		picked[i] = from[at]
	}
	return picked
}

// slice returns count entries of an axis, which are all within it.
func (v *Value) slice(axis, start, count, step int) *Value {
	if count == 0 {
		start, step = 0, 1
	}
	if v.OnHost() {
		shape, s := v.Shape(), strides(v.shape)
		offset := start * s[axis]
		shape[axis], s[axis] = count, s[axis]*step
		return v.strided(shape, s, offset)
	}
	x := v.OnDevice
	if step < 0 {
		x, start, step = x.Flip(axis), x.Size(axis)-1-start, -step
	}
	return Of(v.Type, x.Slice(axis, start, start+(count-1)*step+1, step))
}

// expand takes a shape to which v broadcasts.
func (v *Value) expand(dev *ops.Device, shape []int) *Value {
	if !v.OnHost() || !small(shape) {
		return Of(v.Type, v.Tensor(dev).Expand(shape...))
	}
	if slices.Equal(shape, v.shape) {
		return v
	}
	s := append(make([]int, len(shape)-len(v.shape)), strides(v.shape)...)
	for i, d := range v.shape {
		if d == 1 {
			s[len(shape)-len(v.shape)+i] = 0
		}
	}
	return v.strided(shape, s, 0)
}

// broadcast returns the shape to which a and b both broadcast.
func broadcast(a, b []int) []int {
	if len(a) < len(b) {
		a, b = b, a
	}
	shape := slices.Clone(a)
	for i, d := range b {
		switch own := &shape[len(a)-len(b)+i]; {
		case *own == 1:
			*own = d
		case d != 1 && d != *own:
			fail("the shapes %v and %v do not broadcast", a, b)
		}
	}
	return shape
}

// concat joins tensors along an axis.
func concat(dev *ops.Device, axis int, parts []*Value) *Value {
	first := parts[0]
	shape := first.Shape()
	axis = axisOf(axis, len(shape))
	if slices.ContainsFunc(parts, func(v *Value) bool { return !v.OnHost() || v.Type != first.Type || len(v.shape) != len(shape) }) ||
		len(parts)*len(first.data) > Small*Small {
		tensors := make([]*ops.Tensor, len(parts))
		for i, v := range parts {
			tensors[i] = v.Tensor(dev)
		}
		return Of(first.Type, ops.Concat(axis, tensors...))
	}
	joined, outer := &Value{Type: first.Type, shape: shape, data: []int64{}}, size(shape[:axis])
	shape[axis] = 0
	for _, v := range parts {
		if shape[axis] += v.shape[axis]; !slices.Equal(v.shape[:axis], shape[:axis]) || !slices.Equal(v.shape[axis+1:], shape[axis+1:]) {
			fail("the shapes %v and %v differ on another axis than %d", first.shape, v.shape, axis)
		}
	}
	for i := range min(outer, size(shape)) {
		for _, v := range parts {
			n := len(v.data) / outer
			joined.data = append(joined.data, v.data[i*n:][:n]...)
		}
	}
	return joined
}

// stack joins tensors along a new axis.
func stack(dev *ops.Device, axis int, parts []*Value) *Value {
	raised := make([]*Value, len(parts))
	for i, v := range parts {
		shape := v.Shape()
		raised[i] = v.reshape(slices.Insert(shape, axisOf(axis, len(shape)+1), 1))
	}
	return concat(dev, axis, raised)
}

// entry returns one entry of an axis, and drops that axis.
func (v *Value) entry(axis, i int) *Value {
	return v.slice(axis, i, 1, 1).reshape(slices.Delete(v.Shape(), axis, axis+1))
}

// aligned returns the inputs broadcast together, if the result is one for the host, and otherwise nil.
func (c *Call) aligned() []*Value {
	if !c.onHost() {
		return nil
	}
	var shape []int
	for _, v := range c.In {
		if shape = broadcast(shape, v.shape); v.Type != wire.Bool && !computable(v.Type) {
			return nil
		}
	}
	if !small(shape) {
		return nil
	}
	in := make([]*Value, len(c.In))
	for i, v := range c.In {
		in[i] = v.expand(nil, shape)
	}
	return in
}

// computable reports whether the host does arithmetic on a type, which it does on those that tensors have.
func computable(t wire.Type) bool { return !Carried(t) }

// bits returns element i as package scalar has it, in a type that holds it.
func (v *Value) bits(t ops.DType, i int) uint64 {
	if t.IsFloat() {
		return scalar.FromFloat(t, v.floatAt(i))
	}
	return scalar.FromInt(t, v.data[i])
}

// fromBits undoes [Value.bits].
func fromBits(t ops.DType, bits uint64) int64 {
	if t.IsFloat() {
		return floatBits(scalar.ToFloat(t, bits))
	}
	return scalar.ToInt(t, bits)
}
