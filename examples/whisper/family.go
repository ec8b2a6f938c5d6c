package main

import (
	"github.com/weft-ml/weft/nn"
	"github.com/weft-ml/weft/nn/lm"
	"github.com/weft-ml/weft/ops"
)

// whisper is all that package lm needs to load, run, train and save these models.
var whisper = lm.Family{
	Type: "whisper", Classes: []string{"WhisperForConditionalGeneration"}, Prefix: "model.",
	Defaults: `{"max_target_positions": 448, "max_source_positions": 1500, "num_mel_bins": 80, "activation_function": "gelu",
		"layer_norm_eps": 1e-5, "tie_word_embeddings": true, "decoder_start_token_id": 50257, "eos_token_id": 50256}`,
	Spelling: map[string]string{
		"max_position_embeddings": "max_target_positions", "hidden_size": "d_model", "intermediate_size": "decoder_ffn_dim",
		"num_hidden_layers": "decoder_layers", "num_attention_heads": "decoder_attention_heads",
	},
	Fixed: map[string]string{"scale_embedding": `false`},
	Build: func(b *lm.Builder) *lm.Transformer {
		decoder := b.In("model.decoder").WithLayers("decoder_layers")
		return &lm.Transformer{
			Token:    decoder.Tokens("embed_tokens"),
			Head:     b.Head("proj_out", "model.decoder.embed_tokens"),
			Position: decoder.Embedding("embed_positions", b.Context),
			Blocks:   decoder.Blocks("layers", decoderBlock),
			Norm:     decoder.LayerNorm("layer_norm", b.Width, true),
			Dropout:  b.Dropout("dropout"),
			Source:   encoder(b.In("model.encoder").WithLayers("encoder_layers")),
		}
	},
}

func encoder(b *lm.Builder) *lm.Source {
	b.Heads, b.Hidden = b.Size("encoder_attention_heads"), b.Size("encoder_ffn_dim")
	b.KVHeads, b.HeadDim = b.Heads, b.Width/b.Heads
	s := b.Source("layers", func(b *lm.Builder, _ int) lm.Layer { return block(b) })
	s.Front = &front{
		Weight1: b.Var("conv1.weight", b.Width, b.Size("num_mel_bins"), 3), Bias1: b.Var("conv1.bias", b.Width),
		Weight2: b.Var("conv2.weight", b.Width, b.Width, 3), Bias2: b.Var("conv2.bias", b.Width),
		Positions: b.Var("embed_positions.weight", b.Size("max_source_positions"), b.Width),
	}
	s.Norm, s.Dropout = b.LayerNorm("layer_norm", b.Width, true), b.Dropout("dropout")
	return s
}

// A front maps a spectrogram [batch, bins, frames] to a vector for every two frames.
type front struct {
	Weight1, Bias1, Weight2, Bias2 *ops.Var
	Positions                      *ops.Var `weft:",buffer"` // sinusoids
}

func (f *front) Forward(x *ops.Tensor) *ops.Tensor {
	x = x.Cast(f.Weight1.DType()).Conv1d(f.Weight1, f.Bias1, ops.Padding(1)).GELU()
	return x.Conv1d(f.Weight2, f.Bias2, ops.Padding(1), ops.Stride(2)).GELU().Transpose(1, 2).Add(f.Positions)
}

func block(b *lm.Builder) *lm.Block {
	b.RequirePlainHeads()
	self := &selfAttention{Attention: b.Attention()}
	self.Q, self.K, self.V, self.Out = projections(b.In("self_attn"))
	return &lm.Block{
		Norm1: b.LayerNorm("self_attn_layer_norm", b.Width, true), Attention: self,
		Norm2: b.LayerNorm("final_layer_norm", b.Width, true), Feed: &lm.FeedForward{
			Up: b.Linear("fc1", b.Width, b.Hidden, true), Down: b.Linear("fc2", b.Hidden, b.Width, true),
			Activation: b.Activation("activation_function"), Dropout: b.Dropout("activation_dropout"),
		},
		Dropout: b.Dropout("dropout"),
	}
}

func decoderBlock(b *lm.Builder, _ int) lm.Layer {
	layer, cross := block(b), b.CrossAttention()
	cross.Q, cross.K, cross.V, cross.Out = projections(b.In("encoder_attn"))
	layer.CrossNorm, layer.Cross = b.LayerNorm("encoder_attn_layer_norm", b.Width, true), cross
	return layer
}

func projections(b *lm.Builder) (q, k, v, out *lm.Projection) {
	linear := func(name string, bias bool) *lm.Projection { return b.Linear(name, b.Width, b.Width, bias) }
	return linear("q_proj", true), linear("k_proj", false), linear("v_proj", true), linear("out_proj", true)
}

// A selfAttention keeps its three projections apart, since that of the keys has no bias.
type selfAttention struct {
	*lm.Attention
	Q, K, V *lm.Projection
}

func (a *selfAttention) Forward(p *lm.Pass, x *ops.Tensor) *ops.Tensor {
	heads := func(l nn.Layer) *ops.Tensor { return l.Forward(x).Unflatten(2, a.Heads, a.HeadDim).Transpose(1, 2) }
	return a.Out.Forward(a.Attend(p, heads(a.Q), heads(a.K), heads(a.V)).Transpose(1, 2).Flatten(2, 3))
}
