package ops

import (
	"reflect"
	"slices"

	"github.com/weft-ml/weft/internal/graph"
	"github.com/weft-ml/weft/internal/lazy"
)

// A formula is the body of an operation that is made of many others. A program builds such an
// operation, and its gradient, as one node each; the body runs only when a plan is compiled. That
// keeps the host ahead of a GPU.
//
// A formula is known by its code, so it must capture nothing. It uses no Go numbers but literals, no
// Var and no check on data: all of these come in as inputs.
type formula func(in []*Tensor, attr []int) *Tensor

// A projection is the formula of in[0]·in[1]ᵀ + in[2], whose gradients over the steps of a sequence can be joined.
type projection formula

// A body is a formula of either type.
type body interface {
	build(in []*Tensor, attr []int) *Tensor
}

func (f formula) build(in []*Tensor, attr []int) *Tensor    { return f(in, attr) }
func (f projection) build(in []*Tensor, attr []int) *Tensor { return f(in, attr) }

// call returns f(in, attr), which has the given type and shape. The inputs have been checked.
func call(name string, f formula, dtype DType, shape, attr []int, in ...*Tensor) *Tensor {
	return callBody(name, f, dtype, shape, attr, in)
}

func callBody(name string, f body, dtype DType, shape, attr []int, in []*Tensor) *Tensor {
	if in[0].dev.nanCheck { // It looks inside gradients.
		return f.build(slices.Clone(in), attr)
	}
	code := uint64(reflect.ValueOf(f).Pointer())
	return node(lazy.Op{Name: name, Kind: graph.Call, DType: dtype, Shape: shape, Attr: attr, Bits: code, Note: f}, derivative, in...)
}

// derivative is the rule of a call. The result is a call too, whose order is one higher: it takes the
// gradient as one more input, and the number of the input that it is by as one more attribute.
func derivative(c chain) *Tensor {
	var buffer [8]*Tensor
	op := c.y.node().Op
	op.DType, op.Shape, op.Attr, op.Order = c.x().dtype, c.x().shape, append(slices.Clip(op.Attr), c.i), op.Order+1
	return node(op, derivative, append(append(buffer[:0], c.in...), c.g)...)
}

// Elementwise is call for Weft's other packages, on the first n of in, and a result like in[0]. A slice would escape to the heap.
func (frontend) Elementwise(name string, f func(in []*Tensor, attr []int) *Tensor, in [8]*Tensor, n int) *Tensor {
	return call(name, f, in[0].dtype, in[0].shape, nil, in[:n]...)
}

func (f frontend) Expand(call *lazy.Node, in []*lazy.Node) *lazy.Node {
	return expand(call.Note.(body), f.tensors(in), call.Attr, call.Order).node()
}

// expand builds the derivative of f of the given order. What a gradient repeats of the forward
// pass, the compiler shares with it again.
func expand(f body, in []*Tensor, attr []int, order uint8) *Tensor {
	if order == 0 {
		return f.build(in, attr)
	}
	last, x := len(in)-1, in[attr[len(attr)-1]]
	if g := Pullback(expand(f, in[:last], attr[:len(attr)-1], order-1), in[last], x)[0]; g != nil {
		return g
	}
	return ZerosLike(x)
}
