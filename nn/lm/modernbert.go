package lm

import "slices"

func modernBERT() Family {
	return Family{
		Type: "modernbert", Classes: []string{"ModernBertModel", "ModernBertForMaskedLM"}, Prefix: "model.", Encoder: true,
		Defaults: `{"max_position_embeddings": 8192, "intermediate_size": 1152, "hidden_activation": "gelu", "norm_eps": 1e-5, "pad_token_id": 50283,
			"tie_word_embeddings": true, "local_attention": 128, "global_attn_every_n_layers": 3, "global_rope_theta": 160000, "local_rope_theta": 10000,
			"classifier_pooling": "cls", "classifier_activation": "gelu"}`,
		Spelling: map[string]string{"layer_norm_eps": "norm_eps"},
		Build: func(b *Builder) *Transformer {
			b.RequirePlainHeads()
			b.keepHeads("decoder", "model.embeddings.tok_embeddings", "decoder.", "head.")
			b.Text("position_embedding_type") // Configs have it, and positions are rotary whatever it says.
			saveGlobalPeriod(b)
			return &Transformer{
				Token: b.Tokens("model.embeddings.tok_embeddings"), Norm: b.LayerNorm("model.embeddings.norm", b.Width, b.Bool("norm_bias")),
				Dropout: b.Dropout("embedding_dropout"), Blocks: b.Blocks("model.layers", modernBlock),
				LastNorm: b.LayerNorm("model.final_norm", b.Width, b.Bool("norm_bias")),
			}
		},
		Classifier: func(b *Builder, _ bool) *ClassHead {
			return &ClassHead{
				Pooling: b.Text("classifier_pooling"),
				Dense:   b.Linear("head.dense", b.Width, b.Width, b.Bool("classifier_bias")), Activation: b.Activation("classifier_activation"),
				Norm: b.LayerNorm("head.norm", b.Width, b.Bool("norm_bias")), Dropout: b.Dropout("classifier_dropout"), Out: b.Labels("classifier", true),
			}
		},
	}
}

func modernSlides(b *Builder, layer int) bool {
	return b.Slides(layer, layer%b.Size("global_attn_every_n_layers") != 0)
}

// saveGlobalPeriod says for transformers 4 what layer_types says, if that can be.
func saveGlobalPeriod(b *Builder) {
	global := make([]bool, b.Layers)
	for i := range global {
		global[i] = !modernSlides(b, i)
	}
	if period := slices.Index(append(global[1:], true), true) + 1; b.IsSet("layer_types") {
		b.SaveAs("global_attn_every_n_layers", period)
	}
}

func modernBlock(b *Builder, layer int) Layer {
	a, w, keys := b.Attention(), b.Width, RotaryKeys{LayerType: fullAttention, Theta: "global_rope_theta"}
	if modernSlides(b, layer) {
		a.Window, keys.LayerType = b.Size("local_attention")/2+1, slidingAttention
		if readKey[*float64](b, "local_rope_theta") != nil || b.IsSet("rope_parameters") {
			keys.Theta = "local_rope_theta"
		}
	}
	a.QKV, a.Out, a.Rotary = b.Linear("attn.Wqkv", w, 3*w, b.Bool("attention_bias")), b.Linear("attn.Wo", w, w, b.Bool("attention_bias")), b.Rotary(keys)
	block := &Block{
		Attention: &thenDropout{a, a.Dropout}, Norm2: b.LayerNorm("mlp_norm", w, b.Bool("norm_bias")),
		Feed: &FeedForward{
			Up: b.Linear("mlp.Wi", w, 2*b.Hidden, b.Bool("mlp_bias")), Down: b.Linear("mlp.Wo", b.Hidden, w, b.Bool("mlp_bias")),
			Activation: b.Activation("hidden_activation"), Gated: true, Dropout: b.Dropout("mlp_dropout"),
		},
	}
	if layer > 0 { // The embedding's norm serves the first.
		block.Norm1 = b.LayerNorm("attn_norm", w, b.Bool("norm_bias"))
	}
	return block
}
