package main

import (
	"github.com/weft-ml/weft/nn/lm"
	"github.com/weft-ml/weft/ops"
)

// granite is IBM's Granite 3: a Llama with four multipliers.
var granite = lm.Family{
	Type:    "granite",
	Classes: []string{"GraniteForCausalLM"},
	Prefix:  "model.",
	Defaults: `{"max_position_embeddings": 2048, "hidden_act": "silu", "rms_norm_eps": 1e-6, "bos_token_id": 1, "eos_token_id": 2,
		"embedding_multiplier": 1, "attention_multiplier": 1, "residual_multiplier": 1, "logits_scaling": 1}`,
	Build: func(b *lm.Builder) *lm.Transformer {
		t := b.Llama(block)
		t.Token.Scale, t.LogitScale = b.Float("embedding_multiplier"), 1/b.Float("logits_scaling")
		b.Require(b.Float("embedding_multiplier") > 0 && b.Float("logits_scaling") > 0, "embedding_multiplier and logits_scaling must be positive")
		return t
	},
}

func block(b *lm.Builder, _ int) lm.Layer {
	bias, by := b.Bool("attention_bias"), b.Float("residual_multiplier")
	attention := b.LlamaAttention(bias, bias)
	attention.Scale = b.Float("attention_multiplier")
	return b.LlamaBlock(&scaled{attention, by}, &scaled{b.LlamaFeed(b.Bool("mlp_bias")), by})
}

// scaled multiplies the output of a part of a block.
type scaled struct {
	Part lm.Layer `weft:",inline"`
	By   float64
}

func (s *scaled) Forward(p *lm.Pass, x *ops.Tensor) *ops.Tensor {
	return s.Part.Forward(p, x).Mul(s.By)
}
