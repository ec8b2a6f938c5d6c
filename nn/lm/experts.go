package lm

import (
	"fmt"

	"github.com/weft-ml/weft/nn"
	"github.com/weft-ml/weft/ops"
)

const maxExperts = 1 << 10 // in one layer

// Experts are a mixture of gated feed-forward parts, of which a router chooses a few for each token. They run
// as grouped GEMMs that read only the chosen weights.
type Experts struct {
	Router *Projection
	Up     *ops.Var // [experts, 2·hidden, width]: each one's gates, and then what they multiply
	Down   *ops.Var // [experts, width, hidden]
	Mode   nn.Mode

	Activation nn.Layer
	Chosen     int     // for each token
	SumToOne   bool    // whether the probabilities of those are scaled to add up to 1
	Jitter     float64 // in training, the input is multiplied by noise that is so far around 1
	Balance    float64 // the weight in [Model.Loss] of the loss for using the experts unevenly
}

// Experts returns a mixture with the router "gate", num_experts_per_tok and hidden_act. A file has the three named matrices
// of expert i under "experts.i", or those of all as experts.gate_up_proj and experts.down_proj.
func (b *Builder) Experts(count, hidden int, gate, up, down string) *Experts {
	count = b.within("the number of experts", count, maxExperts)
	e := &Experts{
		Router: b.Linear("gate", b.Width, count, false), Activation: b.Activation("hidden_act"),
		Chosen: b.within("num_experts_per_tok", b.Int("num_experts_per_tok"), count),
	}
	if b.Bool("output_router_logits") {
		e.Balance = b.Float("router_aux_loss_coef")
	}
	if b.Has("experts.gate_up_proj") {
		e.Up, e.Down = b.Var("experts.gate_up_proj", count, 2*hidden, b.Width), b.Var("experts.down_proj", count, b.Width, hidden)
	} else {
		e.Up, e.Down = b.declare(stacked(count, hidden, b.Width, gate, up)), b.declare(stacked(count, b.Width, hidden, down))
	}
	return e
}

// stacked returns the slot of each expert's named matrices [rows, columns].
func stacked(experts, rows, columns int, names ...string) slot {
	s, shape := slot{shape: []int{experts, len(names) * rows, columns}}, []int{rows, columns}
	for i := range experts {
		for _, name := range names {
			s.parts = append(s.parts, part{fmt.Sprintf("experts.%d.%s.weight", i, name), shape})
		}
	}
	return s
}

// Forward gives each token the weighted sum of its experts' outputs.
func (e *Experts) Forward(p *Pass, x *ops.Tensor) *ops.Tensor {
	wide := x.DType().Compute()
	rows := x.Flatten(0, 1)
	if p.drops(x, e.Jitter) {
		rows = rows.Mul(p.rng.Rand(wide, rows.Shape()...).Mul(2 * e.Jitter).Add(1 - e.Jitter).Cast(x.DType()))
	}
	chances := e.Router.Forward(rows).Cast(wide).Softmax(1)
	weights, chosen := chances.TopK(1, e.Chosen)
	if e.SumToOne {
		weights = weights.Div(sumOfChoices(p, weights).Unsqueeze(1))
	}
	if e.Balance != 0 {
		p.balance.add(e.Balance, chances, chosen)
	}
	y := e.Mode.Cast(rows).Unsqueeze(1).ExpertLinear(e.Mode.Cast(e.Up), chosen)
	y = gate(e.Activation, y).ExpertLinear(e.Mode.Cast(e.Down), chosen) // [tokens, chosen, width]
	return sumOfChoices(p, y.Cast(wide).Mul(weights.Unsqueeze(2))).Cast(y.DType()).Reshape(x.Shape()...)
}

// sumOfChoices adds up axis 1 of [tokens, chosen, ...].
func sumOfChoices(p *Pass, terms *ops.Tensor) *ops.Tensor {
	if !p.repeatable(terms) {
		return terms.Sum(1)
	}
	sum := terms.Select(1, 0)
	for i := 1; i < terms.Size(1); i++ {
		sum = sum.Add(terms.Select(1, i))
	}
	return sum
}

// A balance gathers the routing of a pass for the Switch Transformer's auxiliary loss, which transformers takes over all layers at once.
type balance struct {
	weight        float64
	uses, chances []*ops.Tensor // [experts] for each layer: the means over its tokens
}

// add takes a layer's chances [tokens, experts] and its choices [tokens, chosen].
func (b *balance) add(weight float64, chances, chosen *ops.Tensor) {
	experts := ops.Arange(chosen.Device(), chosen.DType(), 0, chances.Size(1), 1)
	uses := chosen.Unsqueeze(2).Eq(experts).Cast(chances.DType()).Sum(1)
	b.weight, b.uses, b.chances = weight, append(b.uses, uses.Mean(0)), append(b.chances, chances.Mean(0))
}

// addTo returns loss with the auxiliary one, if there is any.
func (b *balance) addTo(loss *ops.Tensor) *ops.Tensor {
	if b.uses == nil {
		return loss
	}
	products := ops.Stack(0, b.uses...).Mean(0).Mul(ops.Stack(0, b.chances...).Mean(0))
	return loss.Add(products.Sum().Mul(b.weight * float64(products.Numel())).Cast(loss.DType()))
}
