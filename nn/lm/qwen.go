package lm

const qwenDefaults = `"max_position_embeddings": 32768, "hidden_act": "silu", "rms_norm_eps": 1e-6, "sliding_window": 4096, "max_window_layers": 28`

func qwen2() Family {
	return Family{
		Type: "qwen2", Classes: []string{"Qwen2ForCausalLM", "Qwen2Model"}, Prefix: "model.",
		Defaults: `{` + qwenDefaults + `}`,
		Build: func(b *Builder) *Transformer {
			return b.Llama(func(b *Builder, layer int) Layer {
				a := b.LlamaAttention(true, false)
				a.Window = qwenWindow(b, layer)
				return b.LlamaBlock(a, b.LlamaFeed(false))
			})
		},
	}
}

func qwen3() Family {
	return Family{
		Type: "qwen3", Classes: []string{"Qwen3ForCausalLM", "Qwen3Model"}, Prefix: "model.",
		Defaults: `{"head_dim": 128, ` + qwenDefaults + `}`,
		Build: func(b *Builder) *Transformer {
			return b.Llama(func(b *Builder, layer int) Layer {
				a := qwen3Attention(b)
				a.Window = qwenWindow(b, layer)
				return b.LlamaBlock(a, b.LlamaFeed(false))
			})
		},
	}
}

func qwen3Attention(b *Builder) *Attention {
	a := b.LlamaAttention(b.Bool("attention_bias"), b.Bool("attention_bias"))
	a.QNorm, a.KNorm = b.RMSNorm("self_attn.q_norm", b.HeadDim), b.RMSNorm("self_attn.k_norm", b.HeadDim)
	return a
}

func qwenWindow(b *Builder, layer int) int {
	used := b.Bool("use_sliding_window") && b.IsSet("sliding_window")
	if !b.Slides(layer, used && layer >= b.Int("max_window_layers")) {
		return 0
	}
	b.Require(used, "layer_types has %s, which needs use_sliding_window and a sliding_window", slidingAttention)
	return b.Size("sliding_window")
}
