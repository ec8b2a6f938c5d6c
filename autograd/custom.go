package autograd

import "github.com/weft-ml/weft/ops"

// Custom returns y, which was computed from inputs, with a gradient of the caller's own. Nothing flows
// back through the operations that made y, so a parameter that is to be trained must be among the
// inputs. Errors call the operation by name.
//
// Given the gradient g by y, backward returns one for each input: of that input's type and shape, or
// of y's shape, to be summed where the input was broadcast, or nil for none. If it builds them from g,
// the inputs and Custom's result, they have the right gradients themselves.
func Custom(name string, y *ops.Tensor, backward func(g *ops.Tensor) []*ops.Tensor, inputs ...*ops.Tensor) *ops.Tensor {
	return ops.WithGradient(name, y, backward, inputs...)
}

// Recompute returns f(x), but trades time for memory: the backward pass computes the tensors within f
// again, instead of keeping them from the forward pass. This is also known as checkpointing.
//
// f is called once, and may use other tensors and Vars besides x. Values and gradients are those of
// f(x) alone: random numbers and the reads of Vars repeat, and writes to Vars do not.
func Recompute(f func(*ops.Tensor) *ops.Tensor, x *ops.Tensor) *ops.Tensor {
	return ops.Recompute(f, x)
}
