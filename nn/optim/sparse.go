package optim

import (
	"github.com/weft-ml/weft/internal/lazy"
	"github.com/weft-ml/weft/internal/training/master"
	"github.com/weft-ml/weft/ops"
)

// rowAccess is the part of a device's frontend that works on some rows of a table.
type rowAccess interface {
	Rows(g *ops.Tensor, limit int) (index, rows *ops.Tensor)
	TakeRows(t, index *ops.Tensor) *ops.Tensor
	PutRows(v *ops.Var, index, rows *ops.Tensor) *ops.Tensor
}

func withoutMomentum(s *settings) bool { return !s.hasMomentum() }
func withEpsilon(s *settings) bool     { return float32(s.epsilon) > 0 }

// Finding the rows takes a sort, so it pays only if the table has this many for each that is looked up.
const sparseness = 16

// narrow confines the update to the rows that the gradient touches, if they are few and it would leave all others
// as they are. The rule then sees only those rows of the gradient, the weight and the state.
func (u *update) narrow() {
	u.rows = nil
	if u.rests == nil || !u.rests(u.settings) || u.g.Dim() != 2 || u.step.scaler != nil || master.Needs(u.Var) ||
		u.l1 != 0 || u.l2 != 0 || u.decay != 0 || u.lookahead > 0 || u.clamp != nil {
		return
	}
	if index, rows := u.access().Rows(u.g, u.g.Size(0)/sparseness); index != nil {
		u.rows, u.g = index, rows
	}
}

func (u *update) access() rowAccess { return lazy.Of(u.step.dev).Frontend().(rowAccess) }

// part returns what the update concerns of t, which has the parameter's shape.
func (u *update) part(t *ops.Tensor) *ops.Tensor {
	if u.rows == nil {
		return t
	}
	return u.access().TakeRows(t, u.rows)
}

// whole returns the value of v, given that of the part that the update concerns.
func (u *update) whole(v *ops.Var, part *ops.Tensor) *ops.Tensor {
	if u.rows == nil {
		return part
	}
	return u.access().PutRows(v, u.rows, part)
}

// NewSparseAdam returns Adam for embedding tables: a row whose gradient is all zeros keeps its weights and its
// averages, so a step costs only the rows that were looked up. It also takes [Betas] (0.9 and 0.999) and [Epsilon] (1e-8).
func NewSparseAdam(model any, rate float64, options ...Option) *Optimizer {
	defaults := settings{momentum: 0.9, beta2: 0.999, epsilon: 1e-8, rests: func(*settings) bool { return true }}
	return newOptimizer(rule{"NewSparseAdam", "Betas Epsilon", adamSlots, sparseAdam}, model, rate, defaults, options)
}

func sparseAdam(u *update) {
	u.limitGradient()
	zero := u.number("zero", 0)
	touched := u.g.Ne(zero)
	for axis := 1; axis < u.g.Dim(); axis++ {
		touched = touched.Any(axis, ops.Keep)
	}
	average := func(slot string, x *ops.Tensor, beta float64) *ops.Tensor {
		old := u.get(slot)
		return u.set(slot, ops.Where(touched, blend(old, x, u.number(slot, 1-beta)), old))
	}
	m, v := average("exp_avg", u.g, u.momentum), average("exp_avg_sq", u.g.Mul(u.g), u.beta2)
	rate := u.unbiasedRate().Div(u.unbiased("second moment", 1, u.beta2).Sqrt())
	u.change(ops.Where(touched, m.Mul(rate).Div(u.root(v)), zero))
}
