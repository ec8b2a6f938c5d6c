package lm

// phi3 is also Phi-3.5, Phi-4 and Phi-4-mini.
func phi3() Family {
	return Family{
		Type: "phi3", Classes: []string{"Phi3ForCausalLM", "Phi3Model"}, Prefix: "model.",
		Defaults: `{"max_position_embeddings": 4096, "original_max_position_embeddings": 4096, "hidden_act": "silu", "rms_norm_eps": 1e-5,
			"bos_token_id": 1, "eos_token_id": 32000, "pad_token_id": 32000}`,
		Build: func(b *Builder) *Transformer {
			b.OwnCode("configuration_phi3", "modeling_phi3")
			return b.Llama(phi3Block)
		},
	}
}

func phi3Block(b *Builder, _ int) Layer {
	a := b.Attention()
	a.QKV = b.Linear("self_attn.qkv_proj", b.Width, (b.Heads+2*b.KVHeads)*b.HeadDim, false)
	a.Out = b.Linear("self_attn.o_proj", b.Heads*b.HeadDim, b.Width, false)
	if a.Rotary = b.Rotary(RotaryKeys{Partial: true}); b.IsSet("sliding_window") {
		a.Window = b.Size("sliding_window")
	}
	block := b.LlamaBlock(a, &FeedForward{
		Up: b.Linear("mlp.gate_up_proj", b.Width, 2*b.Hidden, false), Down: b.Linear("mlp.down_proj", b.Hidden, b.Width, false),
		Activation: b.Activation("hidden_act"), Gated: true,
	})
	block.Dropout = b.Dropout("resid_pdrop")
	return block
}
