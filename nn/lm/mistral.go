package lm

const mistralDefaults = `"max_position_embeddings": 131072, "num_key_value_heads": 8, "hidden_act": "silu", "bos_token_id": 1, "eos_token_id": 2`

func mistral() Family {
	return Family{
		Type: "mistral", Classes: []string{"MistralForCausalLM", "MistralModel"}, Prefix: "model.",
		Defaults: `{"rms_norm_eps": 1e-6, "sliding_window": 4096, ` + mistralDefaults + `}`,
		Build: func(b *Builder) *Transformer {
			return b.Llama(func(b *Builder, layer int) Layer {
				a := b.LlamaAttention(false, false)
				if b.Slides(layer, b.IsSet("sliding_window")) { // Ministral's layers differ.
					a.Window = b.Size("sliding_window")
				}
				return b.LlamaBlock(a, b.LlamaFeed(false))
			})
		},
	}
}

// ministral is what transformers saves a Mistral as, if that has layer_types.
func ministral() Family {
	f := mistral()
	f.Type, f.Classes = "ministral", append([]string{"MinistralForCausalLM", "MinistralModel"}, f.Classes...)
	return f
}

func mixtral() Family {
	return Family{
		Type: "mixtral", Classes: []string{"MixtralForCausalLM", "MixtralModel"}, Prefix: "model.",
		Defaults: `{"rms_norm_eps": 1e-5, "rope_theta": 1e6, "num_local_experts": 8, "num_experts_per_tok": 2, "router_aux_loss_coef": 0.001, ` +
			mistralDefaults + `}`,
		Build: func(b *Builder) *Transformer {
			return b.Llama(func(b *Builder, _ int) Layer {
				a := b.LlamaAttention(false, false)
				if b.IsSet("sliding_window") {
					a.Window = b.Size("sliding_window")
				}
				name := "block_sparse_moe"
				if b.Has("mlp.") { // as transformers 5 has it in memory
					name = "mlp"
				}
				e := b.In("%s", name).Experts(b.Size("num_local_experts"), b.Hidden, "w1", "w3", "w2")
				e.SumToOne, e.Jitter = true, b.Dropout("router_jitter_noise")
				return b.LlamaBlock(a, e)
			})
		},
	}
}
