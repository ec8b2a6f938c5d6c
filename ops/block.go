package ops

import (
	"slices"

	"github.com/weft-ml/weft/internal/lazy"
)

// NarrowAt is [Tensor.Narrow] from a start that is an argument of the plan, so that a new one compiles
// nothing. It is a Go int, or an I32 or I64 tensor of one element, and is not counted from the end. A
// tensor that is out of range is an [ErrIndex] of the evaluation.
func (t *Tensor) NarrowAt(axis int, start Operand, length int) *Tensor {
	axis = t.axis("NarrowAt", axis)
	return t.gather("NarrowAt", axis, t.blockIndex(axis, t.blockStart("NarrowAt", axis, start, length), length))
}

// WriteAt replaces the entries of one of v's axes, from start on, with block, which has v's size on the
// other axes. The start is as for [Tensor.NarrowAt]. The write is deferred as by [Var.Defer], and the
// result is all of v's new value. It takes the time of copying the block.
func (v *Var) WriteAt(axis int, start Operand, block *Tensor) *Tensor {
	return v.changeBlock("WriteAt", axis, start, block, false)
}

// AddAt is [Var.WriteAt] that adds the block to what is there.
func (v *Var) AddAt(axis int, start Operand, block *Tensor) *Tensor {
	return v.changeBlock("AddAt", axis, start, block, true)
}

func (v *Var) changeBlock(op string, axis int, start Operand, block *Tensor, add bool) *Tensor {
	like := &Tensor{dev: v.dev, shape: v.shape, dtype: v.dtype} // v is read only once the arguments are known to be good.
	sameType(op, like, required(op, block))
	axis = like.axis(op, axis)
	if len(block.shape) != len(v.shape) || !slices.Equal(resized(block.shape, axis, v.shape[axis]), v.shape) {
		panic(mistake(op, like, block).because("the shapes differ off axis %d", axis))
	}
	if add {
		numbers.check(op, block)
	}
	from := like.blockStart(op, axis, start, block.shape[axis])
	v.editing.Lock()
	defer v.editing.Unlock()
	old := v.Tensor()
	if add {
		block = old.gather(op, axis, old.blockIndex(axis, from, block.shape[axis])).Add(block)
	}
	changed := old.withBlock(op, axis, from, block)
	if !v.writable().KeepsPrevious() {
		return v.write(nil, nil, changed)
	}
	from = from.stopGradient() // The write keeps this one, and not the caller's, for the patch.
	d, at, length := v.dev.draft, from.node(), block.shape[axis]
	return v.write(nil, func(stale, fresh *lazy.Node) *lazy.Node {
		from, source := d.tensor(at), d.tensor(fresh)
		return d.tensor(stale).withBlock(op, axis, from, source.gather(op, axis, source.blockIndex(axis, from, length))).node()
	}, changed, from)
}

// withBlock returns t with block in place of the entries of an axis from start on.
func (t *Tensor) withBlock(op string, axis int, start, block *Tensor) *Tensor {
	return call(op, func(in []*Tensor, attr []int) *Tensor {
		old, from, block, axis := in[0], in[1], in[2], attr[0]
		return old.scatter(old.name(), axis, old.blockIndex(axis, from, block.shape[axis]), block)
	}, t.dtype, t.shape, []int{axis}, t, start, block)
}

// blockIndex returns the indices of length entries of an axis from start, laid along that axis.
func (t *Tensor) blockIndex(axis int, start *Tensor, length int) *Tensor {
	return start.Add(t.dev.iota(start.dtype, length)).along(t.name(), axis, t.shape)
}

// blockStart checks the start of length entries of an axis, and returns it with no axes.
func (t *Tensor) blockStart(op string, axis int, start Operand, length int) *Tensor {
	if length < 0 || length > t.shape[axis] {
		panic(mistake(op, t).because("%d elements are not within axis %d", length, axis))
	}
	from := t.position(op, "start", I64, start, t.shape[axis]-length)
	if from.Numel() != 1 {
		panic(mistake(op, t, from).because("the start must have exactly one element"))
	}
	return from.reshape(nil)
}

// position returns x as indices in [0, most]. A Go number takes the given type and is checked now, and a tensor is
// checked when it is evaluated.
func (t *Tensor) position(op, what string, dtype DType, x Operand, most int) *Tensor {
	at := t.dev.operand(op, dtype, x)
	if t.beside(op, at); isValue(x) {
		return at.checked(op, most+1)
	}
	if at.node().Bits > uint64(most) {
		panic(mistake(op, t).because("the %s %v is not in [0, %d]", what, x, most))
	}
	return at
}
