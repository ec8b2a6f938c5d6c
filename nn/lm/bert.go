package lm

import (
	"slices"

	"github.com/weft-ml/weft/nn"
)

const bertDefaults = `"max_position_embeddings": 512, "hidden_act": "gelu", "layer_norm_eps": 1e-12, "tie_word_embeddings": true,
	"hidden_dropout_prob": 0.1, "attention_probs_dropout_prob": 0.1`

func bert() Family {
	return Family{
		Type: "bert", Classes: []string{"BertModel", "BertForMaskedLM", "BertForPreTraining"}, Prefix: "bert.", Encoder: true,
		Defaults: `{"type_vocab_size": 2, "pad_token_id": 0, ` + bertDefaults + `}`,
		Spelling: map[string]string{"attention_dropout": "attention_probs_dropout_prob"},
		Fixed:    map[string]string{"is_decoder": `false`},
		Build: func(b *Builder) *Transformer {
			b.keepHeads("cls.predictions.decoder", "bert.embeddings.word_embeddings", "cls.")
			if b.Has("cls.seq_relationship.") {
				b.SaveClass("BertForPreTraining", false)
			}
			return bertBody(b.In("bert"))
		},
		Classifier: func(b *Builder, perToken bool) *ClassHead {
			h := &ClassHead{Dropout: classifierDropout(b), Out: b.Labels("classifier", true)}
			if !perToken {
				h.Dense, h.Activation = b.Linear("bert.pooler.dense", b.Width, b.Width, true), nn.Tanh
			}
			return h
		},
	}
}

func bertBody(b *Builder) *Transformer {
	b.RequirePlainHeads()
	e := b.In("embeddings")
	return &Transformer{
		Token:     e.Tokens("word_embeddings"),
		Position:  e.Embedding("position_embeddings", b.Context),
		TokenType: e.Embedding("token_type_embeddings", b.Size("type_vocab_size")),
		Norm:      e.LayerNorm("LayerNorm", b.Width, true),
		Dropout:   b.Dropout("hidden_dropout_prob"),
		Blocks: b.Blocks("encoder.layer", func(b *Builder, _ int) Layer {
			a := plainAttention(b, "attention.self.query", "attention.self.key", "attention.self.value", "attention.output.dense")
			return bertBlock(b, a, "attention.output.LayerNorm")
		}),
	}
}

// plainAttention returns attention whose projections have these names, and biases.
func plainAttention(b *Builder, q, k, v, out string) *Attention {
	a, w := b.Attention(), b.Width
	a.QKV, a.Out = b.Joined([]string{q, k, v}, w, []int{w, w, w}, true), b.Linear(out, w, w, true)
	return a
}

// bertBlock takes the attention, and the name of the LayerNorm after it.
func bertBlock(b *Builder, attention Layer, norm string) *Block {
	return &Block{
		Attention: attention, Norm1: b.LayerNorm(norm, b.Width, true),
		Feed: &FeedForward{
			Up: b.Linear("intermediate.dense", b.Width, b.Hidden, true), Down: b.Linear("output.dense", b.Hidden, b.Width, true),
			Activation: b.Activation("hidden_act"),
		},
		Norm2: b.LayerNorm("output.LayerNorm", b.Width, true), PostNorm: true, Dropout: b.Dropout("hidden_dropout_prob"),
	}
}

func classifierDropout(b *Builder) float64 {
	if b.IsSet("classifier_dropout") {
		return b.Dropout("classifier_dropout")
	}
	return b.Dropout("hidden_dropout_prob")
}

// keepHeads keeps an encoder's pooler and heads, and has it saved as the class that they belong to. The weights for
// masked language modelling start with one of masked, and among them the decoder may be tied to the embedding.
func (b *Builder) keepHeads(decoder, embedding string, masked ...string) {
	if b.Bool("tie_word_embeddings") { // A copy of the embedding would go stale in training, and transformers does without it.
		b.Tie(decoder+".weight", embedding+".weight")
	}
	family, tasks := b.run.family, []string{"classifier.", "pre_classifier.", "qa_outputs."}
	for _, start := range slices.Concat(masked, tasks, []string{family.Prefix + "pooler."}) {
		b.Keep(start)
	}
	switch {
	case slices.ContainsFunc(tasks, b.Has) && b.Class() != "":
		b.SaveClass(b.Class(), false)
	case slices.ContainsFunc(masked, b.Has):
		b.SaveClass(family.class("ForMaskedLM"), false)
	default:
		b.SaveClass(family.class("Model"), true)
	}
}
