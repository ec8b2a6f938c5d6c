package lm

import (
	"github.com/weft-ml/weft/nn"
	"github.com/weft-ml/weft/ops"
)

func distilBERT() Family {
	norm := func(b *Builder, name string) nn.Layer {
		return &nn.LayerNorm{Weight: b.Gain(name+".weight", b.Width), Bias: b.Var(name+".bias", b.Width), Epsilon: 1e-12}
	}
	block := func(b *Builder, _ int) Layer {
		feed := &FeedForward{
			Up: b.Linear("ffn.lin1", b.Width, b.Hidden, true), Down: b.Linear("ffn.lin2", b.Hidden, b.Width, true), Activation: b.Activation("activation"),
		}
		return &Block{
			Attention: plainAttention(b.In("attention"), "q_lin", "k_lin", "v_lin", "out_lin"), Norm1: norm(b, "sa_layer_norm"),
			Feed: &thenDropout{feed, b.Dropout("dropout")}, Norm2: norm(b, "output_layer_norm"), PostNorm: true,
		}
	}
	return Family{
		Type: "distilbert", Classes: []string{"DistilBertModel", "DistilBertForMaskedLM"}, Prefix: "distilbert.", Encoder: true,
		Defaults: `{"max_position_embeddings": 512, "hidden_dim": 3072, "activation": "gelu", "pad_token_id": 0, "tie_word_embeddings": true,
			"dropout": 0.1, "attention_dropout": 0.1, "seq_classif_dropout": 0.2}`,
		Spelling: map[string]string{"hidden_size": "dim", "intermediate_size": "hidden_dim", "num_hidden_layers": "n_layers", "num_attention_heads": "n_heads"},
		Build: func(b *Builder) *Transformer {
			b.RequirePlainHeads()
			b.keepHeads("vocab_projector", "distilbert.embeddings.word_embeddings", "vocab_")
			e := b.In("distilbert.embeddings")
			return &Transformer{
				Token: e.Tokens("word_embeddings"), Position: e.Embedding("position_embeddings", b.Context), Norm: norm(e, "LayerNorm"),
				Dropout: b.Dropout("dropout"), Blocks: b.Blocks("distilbert.transformer.layer", block),
			}
		},
		Classifier: func(b *Builder, perToken bool) *ClassHead {
			if perToken {
				return &ClassHead{Dropout: b.Dropout("dropout"), Out: b.Labels("classifier", true)}
			}
			return &ClassHead{
				Dense: b.Linear("pre_classifier", b.Width, b.Width, true), Activation: nn.ReLU,
				Dropout: b.Dropout("seq_classif_dropout"), Out: b.Labels("classifier", true),
			}
		},
	}
}

// thenDropout is for a block in which only one of the parts has dropout after it.
type thenDropout struct {
	Layer  `weft:",inline"`
	Chance float64
}

func (d *thenDropout) Forward(p *Pass, x *ops.Tensor) *ops.Tensor {
	return p.Dropout(d.Layer.Forward(p, x), d.Chance)
}
