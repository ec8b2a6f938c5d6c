package ops

import (
	"github.com/weft-ml/weft/backend"
	"github.com/weft-ml/weft/internal/graph"
	"github.com/weft-ml/weft/internal/kernel/spec"
)

// IntegerProduct returns the C of a [backend.IntegerMatMul] with n columns, or nil if the device declines that. No size is 0.
func (frontend) IntegerProduct(a, b *Tensor, n int) *Tensor {
	shape := checkShape("MatMul", []int{a.shape[0], n})
	if c := kernel("MatMul", spec.IntegerAttr(n), 0, I32, shape, a, b); c != nil {
		return c.field(0, I32, shape)
	}
	return nil
}

// IntegerConv returns the Y of a [backend.IntegerConv], given its other operands, or nil if the device declines that. No size is 0.
func (frontend) IntegerConv(o spec.IntegerConvOptions, in ...*Tensor) *Tensor {
	size, dtype := o.OutSize(in[0].shape, in[1].shape), I32
	shape := checkShape("Conv2d", []int{in[0].shape[0], size[0], size[1], in[3].shape[0]})
	if shape = []int{shape[0] * size[0] * size[1], shape[3]}; len(in) > 4 {
		dtype = U8
	}
	if y := kernel("Conv2d", o.Attr(), 0, dtype, shape, in...); y != nil {
		return y.field(0, dtype, shape)
	}
	return nil
}

// Stored returns t such that it is computed once, into memory, and not again by each of its users.
func (frontend) Stored(t *Tensor) *Tensor {
	return t.view(t.name(), graph.Fence, t.shape, nil).standingFor(t)
}

// integerFormula is that product as a matmul of I32.
func integerFormula(a, b *Tensor, n int) *Tensor {
	columns := b.Permute(1, 3, 0, 2).Reshape(a.shape[1], b.shape[0]*backend.Band).Narrow(1, 0, n).Cast(I32)
	return product(a.Cast(I32), Where(columns.Lt(128), columns, columns.Sub(256)))
}

// integerConvFormula is that convolution in F32, which rounds a sum of more than 2²⁴.
func integerConvFormula(o spec.IntegerConvOptions, in []*Tensor) *Tensor {
	code := func(i int) *Tensor { return in[2].Select(0, i).Cast(F32) }
	x, w, offsets := in[0].Cast(F32).Sub(code(0)).moveAxis(3, 1), in[1], in[3]
	if w.dtype == F32 {
		w = w.moveAxis(2, 0).Unsqueeze(1)
	} else {
		w = w.Permute(3, 2, 4, 0, 1).Flatten(1, 2).Narrow(1, 0, x.shape[1]/o.Groups).Cast(F32)
		w = Where(w.Lt(128), w, w.Sub(256))
		offsets = offsets.Add(w.Sum(1, 2, 3).Cast(I32).Mul(in[2].Select(0, 0)))
	}
	for i := range 2 {
		x = x.padWith(0, 2+i, o.Before[i], o.After[i])
	}
	y := x.Conv2d(w, nil, Stride(o.Stride[:]...), Dilation(o.Dilation[:]...), Groups(o.Groups)).moveAxis(1, 3).Flatten(0, 2).Round().Cast(I32).Add(offsets)
	if len(in) == 4 {
		return y
	}
	return y.Cast(F32).Mul(in[4]).Add(in[5]).Round().Add(code(1)).Clamp(code(2), code(3)).Cast(U8)
}
