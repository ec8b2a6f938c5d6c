// Package autograd takes gradients of tensors.
//
// A gradient is built from ordinary operations and is as lazy as any other tensor, so the forward
// and backward passes compile into one plan, and a gradient has gradients of its own. Nothing needs
// marking beforehand: any tensor or Var of floats can be differentiated by.
//
// Of Weft's public packages it imports only ops.
package autograd

import "github.com/weft-ml/weft/ops"

// Grad returns the gradient of y, which has one element, by each of wrt. It is zero for one on which
// y does not depend.
//
// Reading y, or anything behind it, does not get in the way. But an evaluated tensor keeps its
// history only within the bounds that [ops.Pullback] states. If a gradient would need more, Grad
// panics with an [*ops.Error] that says why.
func Grad(y *ops.Tensor, wrt ...ops.Value) []*ops.Tensor {
	if y == nil {
		panic(&ops.Error{Op: "Grad", Reason: "the result is nil"})
	}
	if y.Numel() != 1 {
		panic(&ops.Error{
			Op: "Grad", Shapes: [][]int{y.Shape()}, DTypes: []ops.DType{y.DType()},
			Reason: "the result must have exactly one element; Sum it first",
		})
	}
	return VJP(y, ops.OnesLike(y), wrt...)
}
