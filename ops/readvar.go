package ops

import (
	"io"

	"github.com/weft-ml/weft/internal/lazy"
)

// These methods load a model's weights so that each is in memory once.

// ReadVar is [NewVar] of [FromReader] without the copy. The type is a float or U8.
func (frontend) ReadVar(dev *Device, dtype DType, r io.Reader, shape []int) (*Var, error) {
	t, err := dev.toRead(dtype, shape).fill(r)
	if err != nil {
		return nil, err
	}
	return varOf(t)
}

// varOf returns a Var that takes over the memory of a new tensor.
func varOf(t *Tensor) (*Var, error) {
	if err := Eval(t); err != nil {
		return nil, err
	}
	v := &Var{varHandle: lazy.Hold(t.dev.evaluator().NewVarOf(t.node())), dev: t.dev, shape: t.shape, dtype: t.dtype}
	v.variable().Public = v
	return v, nil
}

// ReadFilters is ReadVar for the weight of a convolution or a matmul, which is stored as by TurnFilters until it is written.
func (frontend) ReadFilters(dev *Device, dtype DType, r io.Reader, shape []int) (*Var, error) {
	t, err := dev.toRead(dtype, shape).fill(r)
	if err != nil {
		return nil, err
	}
	turned := frontend{}.TurnFilters(t)
	if turned == t {
		return varOf(t)
	}
	defer dev.evaluator().Recycle(t.node(), false)
	if err := Eval(turned); err != nil {
		return nil, err
	}
	return packedVar(dtype, t.shape, &packing{bands: turned.Detach()}), nil
}

// TurnFilters returns the weight [out, in, window...] of a convolution as [window..., in, out or more], which is how a CPU reads it.
// The weight [in, out] of a matmul only gets the spare columns.
func (frontend) TurnFilters(w *Tensor) *Tensor {
	const vector, crowded = 16, 128 // Rows that are a multiple of that apart share a few sets of the cache.
	last := len(w.shape) - 1
	if last > 1 {
		w = w.moveAxis(1, last).moveAxis(0, last)
	}
	if w.shape[last]%crowded == 0 {
		return w.padWith(0, last, 0, vector)
	}
	return w
}

// UnturnFilters returns the view of a result of TurnFilters that is the weight, of the given shape, again.
func (frontend) UnturnFilters(turned *Tensor, shape []int) *Tensor {
	last := len(shape) - 1
	if last == 1 {
		return turned.Narrow(last, 0, shape[last])
	}
	return turned.Narrow(last, 0, shape[0]).moveAxis(last, 0).moveAxis(last, 1)
}

// IsTurned reports whether w is the read of a Var that is as ReadFilters stored it.
func (frontend) IsTurned(w *Tensor) bool {
	p, _ := w.node().Note.(*packing)
	return p != nil && p.turned()
}

func (p *packing) turned() bool { return p.storage == 0 && p.parts == nil }
