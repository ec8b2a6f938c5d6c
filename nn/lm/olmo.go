package lm

// olmo2 normalises the outputs of a block's parts instead of their inputs.
func olmo2() Family {
	return Family{
		Type: "olmo2", Classes: []string{"Olmo2ForCausalLM", "Olmo2Model"}, Prefix: "model.",
		Defaults: `{"max_position_embeddings": 2048, "hidden_act": "silu", "rms_norm_eps": 1e-5, "pad_token_id": 1, "eos_token_id": 50279}`,
		Build: func(b *Builder) *Transformer {
			return b.Llama(func(b *Builder, _ int) Layer {
				a := b.LlamaAttention(b.Bool("attention_bias"), b.Bool("attention_bias"))
				a.QNorm, a.KNorm = b.RMSNorm("self_attn.q_norm", b.Heads*b.HeadDim), b.RMSNorm("self_attn.k_norm", b.KVHeads*b.HeadDim)
				a.WideNorms = true
				return &Block{
					Attention: a, OutNorm1: b.RMSNorm("post_attention_layernorm", b.Width),
					Feed: b.LlamaFeed(false), OutNorm2: b.RMSNorm("post_feedforward_layernorm", b.Width),
				}
			})
		},
	}
}
