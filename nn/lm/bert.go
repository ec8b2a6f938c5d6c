package lm

func bert() Family {
	return Family{
		Type: "bert", Classes: []string{"BertModel", "BertForMaskedLM", "BertForPreTraining"}, Prefix: "bert.", Encoder: true,
		Defaults: `{"max_position_embeddings": 512, "hidden_act": "gelu", "layer_norm_eps": 1e-12, "type_vocab_size": 2, "tie_word_embeddings": true,
			"pad_token_id": 0, "hidden_dropout_prob": 0.1, "attention_probs_dropout_prob": 0.1}`,
		Spelling: map[string]string{"attention_dropout": "attention_probs_dropout_prob"},
		Fixed:    map[string]string{"is_decoder": `false`},
		Build: func(b *Builder) *Transformer {
			b.RequirePlainHeads()
			keepBERTsHeads(b)
			e := b.In("bert.embeddings")
			return &Transformer{
				Token:     e.Tokens("word_embeddings"),
				Position:  e.Embedding("position_embeddings", b.Context),
				TokenType: e.Embedding("token_type_embeddings", b.Size("type_vocab_size")),
				Norm:      e.LayerNorm("LayerNorm", b.Width, true),
				Blocks:    b.Blocks("bert.encoder.layer", bertBlock),
				Dropout:   b.Dropout("hidden_dropout_prob"),
			}
		},
	}
}

func bertBlock(b *Builder, _ int) Layer {
	a, w := b.Attention(), b.Width
	a.QKV = b.In("attention.self").Joined([]string{"query", "key", "value"}, w, []int{w, w, w}, true)
	a.Out = b.Linear("attention.output.dense", w, w, true)
	return &Block{
		Attention: a, Norm1: b.LayerNorm("attention.output.LayerNorm", w, true),
		Feed: &FeedForward{
			Up: b.Linear("intermediate.dense", w, b.Hidden, true), Down: b.Linear("output.dense", b.Hidden, w, true),
			Activation: b.Activation("hidden_act"),
		},
		Norm2: b.LayerNorm("output.LayerNorm", w, true), PostNorm: true, Dropout: b.Dropout("hidden_dropout_prob"),
	}
}

// keepBERTsHeads keeps the pooler, and the heads that BERT was pretrained with.
func keepBERTsHeads(b *Builder) {
	if b.Bool("tie_word_embeddings") { // A copy of the embedding would go stale in training, and transformers does without it.
		b.Tie("cls.predictions.decoder.weight", "bert.embeddings.word_embeddings.weight")
	}
	b.Keep("bert.pooler.")
	b.Keep("cls.")
	switch {
	case b.Has("cls.seq_relationship."):
		b.SaveClass("BertForPreTraining", false)
	case b.Has("cls."):
		b.SaveClass("BertForMaskedLM", false)
	default:
		b.SaveClass("BertModel", true)
	}
}
