package dist

import (
	"github.com/weft-ml/weft/backend"
	"github.com/weft-ml/weft/internal/training/ranks"
	"github.com/weft-ml/weft/ops"
)

// A ReduceOp is how [AllReduce] combines the ranks' elements.
type ReduceOp int

// The reductions. Max and Min are unspecified where there is a NaN.
const (
	Sum  ReduceOp = iota
	Mean          // of floats
	Max
	Min
)

// AllReduce combines each element of x over the ranks, and returns the same result on all. F16 and
// BF16 are combined in F32.
//
// Unlike an operation of package ops, a collective is evaluated at once, since all ranks must take part.
// As with [ops.Eval], a GPU only queues it. Its tensors have one shape and type on all ranks. If any
// rank cannot evaluate its own, the others get an [ops.ErrPeer], at the latest when they read the result.
// No gradient passes through it.
func AllReduce(x ops.Value, how ReduceOp) (*ops.Tensor, error) {
	t := x.Tensor()
	if how < Sum || how > Min || how == Mean && !t.DType().IsFloat() {
		panic(&ops.Error{
			Op: "AllReduce", Shapes: [][]int{t.Shape()}, DTypes: []ops.DType{t.DType()},
			Reason: "the reduction must be Sum, Max, Min or, for floats, Mean",
		})
	}
	if how != Mean {
		return ranks.Exchange([...]backend.Exchange{Sum: backend.AllSum, Max: backend.AllMax, Min: backend.AllMin}[how], 0, t)
	}
	round := t.Device().NewRound(0)
	mean := round.Exchange(backend.AllSum, 0, t.Cast(t.DType().Compute())).Div(t.Device().Ranks()).Cast(t.DType())
	if err := round.Update(nil, mean); err != nil {
		return nil, err
	}
	return mean, nil
}

// Broadcast returns, on every rank, the x of rank root. It is a collective, as [AllReduce] is.
func Broadcast(x ops.Value, root int) (*ops.Tensor, error) {
	return ranks.Exchange(backend.Broadcast, root, x.Tensor())
}

// AllGather returns the x of all ranks, stacked in order along a new first axis. It is a collective, as
// [AllReduce] is.
func AllGather(x ops.Value) (*ops.Tensor, error) {
	return ranks.Exchange(backend.AllGather, 0, x.Tensor())
}

// Barrier returns once every rank has called it, and all that they had evaluated is done.
func Barrier(dev *ops.Device) error {
	_, err := ranks.Max(dev, 0)
	return err
}
