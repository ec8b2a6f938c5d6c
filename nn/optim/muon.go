package optim

import (
	"math"

	"github.com/weft-ml/weft/ops"
)

// NewMuon returns Muon, which orthogonalises the Nesterov momentum of each matrix. A filter counts as
// a matrix with a row for each output. Vectors, and whatever [For] gives [AsAdamW], as is usual for
// embeddings and the last layer, get AdamW's update instead, with betas of 0.9 and 0.95.
//
// It also takes [Momentum] (0.95) and [MatchAdamW]. Its [WeightDecay] is decoupled, and 0.1 unless set.
func NewMuon(model any, rate float64, options ...Option) *Optimizer {
	defaults := settings{momentum: 0.95, beta2: 0.95, epsilon: 1e-8, decoupled: true, decay: 0.1}
	options = append(options[:len(options):len(options)], func(s *settings) {
		s.groups = append(s.groups, group{Vectors, []Option{AsAdamW()}, true})
	})
	state := func(s *settings) []string {
		if s.asAdamW {
			return adamSlots(s)
		}
		return []string{"momentum_buffer"}
	}
	return newOptimizer(rule{muonName, "Momentum MomentumSchedule MatchAdamW AsAdamW", state, muon}, model, rate, defaults, options)
}

const muonName = "NewMuon"

// sums reports whether a parameter's update adds up its elements. Only Muon's does.
func (r rule) sums(s *settings) bool { return r.name == muonName && !s.asAdamW }

func muon(u *update) {
	if u.asAdamW {
		adam(u)
		return
	}
	ahead := blend(u.g, u.set("momentum_buffer", u.toward("momentum_buffer", u.g)), u.inertia())
	matrix := ahead.Flatten(1, -1)
	rows, columns := float64(matrix.Size(0)), float64(matrix.Size(1))
	factor := math.Sqrt(max(1, rows/columns))
	if u.matchAdamW {
		factor = 0.2 * math.Sqrt(max(rows, columns))
	}
	u.descend(orthogonalize(matrix).Cast(u.dtype).Reshape(u.g.Shape()...).Mul(factor))
}

// orthogonalize brings the singular values of a matrix near 1, by five quintic Newton-Schulz
// iterations. They need no more than BF16, but a matrix of F64 stays so.
func orthogonalize(x *ops.Tensor) *ops.Tensor {
	const a, b, c = 3.4445, -4.7750, 2.0315
	if x.Size(0) > x.Size(1) {
		return orthogonalize(x.Transpose(0, 1)).Transpose(0, 1)
	}
	n := normOf([]*ops.Tensor{x})
	if x = x.Mul(n.scale).Div(n.scaled.Maximum(n.scale.Mul(1e-7))); x.DType() != ops.F64 {
		x = x.Cast(ops.BF16)
	}
	for range 5 {
		gram := x.MatMul(x.Transpose(0, 1))
		x = gram.MatMul(gram).Mul(c).Add(gram.Mul(b)).MatMul(x).Add(x.Mul(a))
	}
	return x
}
