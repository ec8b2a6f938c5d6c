package lm

// smolLM3 is a Llama in which some layers have no positions. The earlier SmolLMs are plain Llamas.
func smolLM3() Family {
	return Family{
		Type: "smollm3", Classes: []string{"SmolLM3ForCausalLM", "SmolLM3Model"}, Prefix: "model.",
		Defaults: `{"max_position_embeddings": 32768, "num_key_value_heads": 4, "hidden_act": "silu", "rms_norm_eps": 1e-6, "rope_theta": 2e6,
			"no_rope_layer_interval": 4, "tie_word_embeddings": true, "pad_token_id": 128004, "bos_token_id": 128000, "eos_token_id": 128001}`,
		Build: func(b *Builder) *Transformer {
			var rotary []int // Its name says the opposite.
			b.Read("no_rope_layers", &rotary)
			b.Require(rotary == nil || len(rotary) >= b.Layers, "no_rope_layers has %d entries for %d layers", len(rotary), b.Layers)
			return b.Llama(func(b *Builder, layer int) Layer {
				a := b.LlamaAttention(b.Bool("attention_bias"), b.Bool("attention_bias"))
				if layer < len(rotary) && rotary[layer] == 0 || rotary == nil && (layer+1)%b.Size("no_rope_layer_interval") == 0 {
					a.Rotary = nil
				}
				if b.Slides(layer, b.Bool("use_sliding_window") && b.IsSet("sliding_window") && a.Rotary == nil) {
					a.Window = b.Size("sliding_window")
				}
				return b.LlamaBlock(a, b.LlamaFeed(b.Bool("mlp_bias")))
			})
		},
	}
}
