package autograd

import (
	"fmt"
	"slices"

	"github.com/weft-ml/weft/ops"
)

// VJP returns the vector-Jacobian product vᵀ·∂y/∂x for each x of wrt, given a v of y's shape and type. It is
// [Grad] with PyTorch's grad_outputs.
func VJP(y, v *ops.Tensor, wrt ...ops.Value) []*ops.Tensor {
	grads := ops.Pullback(y, v, wrt...)
	for i, g := range grads {
		if g == nil {
			grads[i] = ops.ZerosLike(wrt[i])
		}
	}
	return grads
}

// JVP returns the Jacobian-vector product Σ ∂y/∂wrt[i]·tangents[i]: how y changes as wrt move along the tangents,
// which have their shapes and types. It differentiates the backward pass, and so costs about two of those.
func JVP(y *ops.Tensor, wrt []ops.Value, tangents []*ops.Tensor) *ops.Tensor {
	if y == nil {
		panic(&ops.Error{Op: "JVP", Reason: "the result is nil"})
	}
	seed := ops.OnesLike(y) // The backward pass is linear in it, so its value does not matter.
	return along("JVP", VJP(y, seed, wrt...), tangents, seed)[0]
}

// HVP returns the product of the Hessian of y, which has one element, with a vector that has a part for each of wrt.
// The Hessian is never formed.
func HVP(y *ops.Tensor, wrt []ops.Value, vector []*ops.Tensor) []*ops.Tensor {
	return along("HVP", Grad(y, wrt...), vector, wrt...)
}

// along returns the sum of VJP(ys[i], vs[i], wrt...), from one backward pass.
func along(op string, ys, vs []*ops.Tensor, wrt ...ops.Value) []*ops.Tensor {
	if len(vs) != len(ys) || len(ys) == 0 {
		panic(&ops.Error{Op: op, Reason: fmt.Sprintf("there are %d vectors for %d tensors to differentiate by", len(vs), len(ys))})
	}
	for i, y := range ys {
		if v := vs[i]; v == nil || v.DType() != y.DType() || !slices.Equal(v.Shape(), y.Shape()) {
			panic(&ops.Error{Op: op, Reason: fmt.Sprintf("vector %d must be %v%v, as is what it goes with", i, y.DType(), y.Shape())})
		}
	}
	root := ops.Zeros(ys[0].Device(), ops.F32)
	return Grad(Custom(op, root, func(*ops.Tensor) []*ops.Tensor { return vs }, ys...), wrt...)
}

// Jacobian returns ∂y/∂x, whose axes are those of y and then those of x. It takes a backward pass for each element of y.
func Jacobian(y *ops.Tensor, x ops.Value) *ops.Tensor {
	if y == nil {
		panic(&ops.Error{Op: "Jacobian", Reason: "the result is nil"})
	}
	n := y.Numel()
	if n == 0 {
		like := VJP(y, y, x)[0]
		return ops.Zeros(y.Device(), like.DType(), append(y.Shape(), like.Shape()...)...)
	}
	positions := ops.Arange(y.Device(), ops.I32, 0, n, 1).Reshape(y.Shape()...)
	rows := make([]*ops.Tensor, n)
	for i := range rows {
		rows[i] = VJP(y, positions.Eq(i).Cast(y.DType()), x)[0]
	}
	return ops.Stack(0, rows...).Reshape(append(y.Shape(), rows[0].Shape()...)...)
}

// Hessian returns the second derivatives of y, which has one element. Its axes are those of x, twice.
func Hessian(y *ops.Tensor, x ops.Value) *ops.Tensor { return Jacobian(Grad(y, x)[0], x) }
