package lm

import (
	"github.com/weft-ml/weft/nn/internal/option"
	"github.com/weft-ml/weft/ops"
)

// A Layer is a block of a [Transformer], or a part of one. It maps x [batch, tokens, width] to the same shape.
type Layer interface {
	Forward(p *Pass, x *ops.Tensor) *ops.Tensor
}

// A Pass is what the layers share during one [Transformer.Run]. It says how the tokens are arranged into texts, so
// that no family has to know: a row may be one text, or pieces of many that are packed together.
type Pass struct {
	Positions *ops.Tensor // integers [batch or 1, tokens]; if nil, Run counts from 0
	Lengths   *ops.Tensor // integers [batch or 1, tokens or 1], of each token's whole text so far; if nil, it ends with the row
	Types     *ops.Tensor // BERT's segments, in the shape of the ids; if nil, zeros

	Options []ops.AttentionOption // of each attention, such as [ops.Causal]
	Cache   Cache                 // or nil

	rng     *ops.RNG // nil in evaluation
	once    map[any]any
	memory  *memory // or nil
	pacer   pacer
	balance balance
}

// NewPass starts a pass whose attention has these options. It has dropout, unless the model is in evaluation or the pass gets a Cache.
func (t *Transformer) NewPass(options ...ops.AttentionOption) *Pass {
	p := &Pass{Options: options, memory: t.memory}
	if !t.Mode.Eval {
		p.rng = t.rng
	}
	return p
}

// repeatable reports whether the bits of a token's results must not depend on the other tokens of the pass, which is so in generation on a CPU.
// Only a sum along a whole, contiguous last axis has one order for any number of rows.
func (p *Pass) repeatable(x *ops.Tensor) bool { return p.Cache != nil && x.Device().Info().Synchronous }

// drops reports whether the pass has a dropout of x with this probability.
func (p *Pass) drops(x *ops.Tensor, chance float64) bool {
	if p.rng == nil || p.Cache != nil || chance == 0 {
		return false
	}
	option.Require("lm", p.rng.Device() == x.Device(), "a model with dropout trains only on the device that it was loaded on")
	return true
}

// Dropout returns x with dropout, if the pass has that.
func (p *Pass) Dropout(x *ops.Tensor, chance float64) *ops.Tensor {
	if !p.drops(x, chance) {
		return x
	}
	return x.Dropout(p.rng, chance)
}

// Once returns what compute gave when the pass first had this key. It is for what layers share, such as the angles of rotary positions.
func Once[T any](p *Pass, key any, compute func() T) T {
	if p.once == nil {
		p.once = map[any]any{}
	}
	if _, ok := p.once[key]; !ok {
		p.once[key] = compute()
	}
	return p.once[key].(T)
}
