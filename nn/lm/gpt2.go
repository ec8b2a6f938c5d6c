package lm

func gpt2() Family {
	return Family{
		Type: "gpt2", Classes: []string{"GPT2LMHeadModel", "GPT2Model"}, Prefix: "transformer.",
		Defaults: `{"n_positions": 1024, "activation_function": "gelu_new", "layer_norm_epsilon": 1e-5, "tie_word_embeddings": true,
			"scale_attn_weights": true, "embd_pdrop": 0.1, "attn_pdrop": 0.1, "resid_pdrop": 0.1, "bos_token_id": 50256, "eos_token_id": 50256}`,
		Spelling: map[string]string{
			"max_position_embeddings": "n_positions", "hidden_size": "n_embd", "intermediate_size": "n_inner",
			"num_hidden_layers": "n_layer", "num_attention_heads": "n_head",
			"layer_norm_eps": "layer_norm_epsilon", "attention_dropout": "attn_pdrop",
		},
		Build: func(b *Builder) *Transformer {
			b.RequirePlainHeads()
			return &Transformer{
				Token:    b.Embedding("transformer.wte", b.Vocab),
				Head:     b.Head("lm_head", "transformer.wte"),
				Position: b.Embedding("transformer.wpe", b.Context),
				Blocks:   b.Blocks("transformer.h", gpt2Block),
				Norm:     b.LayerNorm("transformer.ln_f", b.Width, true),
				Dropout:  b.Dropout("embd_pdrop"),
			}
		},
	}
}

func gpt2Block(b *Builder, layer int) Layer {
	a := b.Attention()
	a.QKV, a.Out = b.Conv1D("attn.c_attn", b.Width, 3*b.Width), b.Conv1D("attn.c_proj", b.Width, b.Width)
	usual := a.Scale
	if !b.Bool("scale_attn_weights") {
		a.Scale = 1
	}
	if b.Bool("scale_attn_by_inverse_layer_idx") {
		a.Scale /= float64(layer + 1)
	}
	if a.Scale != usual { // The default attention of transformers 4 ignores those two keys.
		b.SaveAs("_attn_implementation", "eager")
	}
	return &Block{
		Norm1: b.LayerNorm("ln_1", b.Width, true), Attention: a,
		Norm2: b.LayerNorm("ln_2", b.Width, true), Feed: &FeedForward{
			Up: b.Conv1D("mlp.c_fc", b.Width, b.Hidden), Down: b.Conv1D("mlp.c_proj", b.Hidden, b.Width),
			Activation: b.Activation("activation_function"),
		},
		Dropout: b.Dropout("resid_pdrop"),
	}
}
