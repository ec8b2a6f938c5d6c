package conformance

import (
	"github.com/weft-ml/weft/autograd"
	"github.com/weft-ml/weft/ops"
)

// These take a result and what it came from, so each row differentiates [coupled].
var jacobianRows = []row{
	{vjp, lapackTypes, 0, pointAndVector},
	{jvp, lapackTypes, 0, pointAndVector},
	{hvp, lapackTypes, 0, pointAndVector},
	{jacobian, lapackTypes, 0, point},
	{hessian, lapackTypes, 0, point},
}

func point(g *gen) []any { return args(g.like(bounded, g.box(g.between(1, 2), 1, 6)...)) }

func pointAndVector(g *gen) []any {
	x := point(g)[0].(tensor)
	return args(x, g.like(bounded, x.Shape...))
}

// coupled is a function whose Jacobian is neither diagonal nor symmetric.
func coupled(x *ops.Tensor) *ops.Tensor { return x.CumSum(-1).Sin().Mul(x) }

func vjp(x, v *ops.Tensor) *ops.Tensor { return autograd.VJP(coupled(x), v, x)[0] }

func jvp(x, v *ops.Tensor) *ops.Tensor {
	return autograd.JVP(coupled(x), []ops.Value{x}, []*ops.Tensor{v})
}

func hvp(x, v *ops.Tensor) *ops.Tensor {
	return autograd.HVP(coupled(x).Sum(), []ops.Value{x}, []*ops.Tensor{v})[0]
}

func jacobian(x *ops.Tensor) *ops.Tensor { return autograd.Jacobian(coupled(x), x) }
func hessian(x *ops.Tensor) *ops.Tensor  { return autograd.Hessian(coupled(x).Sum(), x) }
