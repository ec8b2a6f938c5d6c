package lm

import (
	"math"

	"github.com/weft-ml/weft/nn"
	"github.com/weft-ml/weft/ops"
)

// Gemma 3's configs leave out whatever has its default.
const gemmaDefaults = `"hidden_size": 2304, "intermediate_size": 9216, "num_hidden_layers": 26, "num_attention_heads": 8, "num_key_value_heads": 4,
	"head_dim": 256, "query_pre_attn_scalar": 256, "sliding_window": 4096, "hidden_activation": "gelu_pytorch_tanh", "rms_norm_eps": 1e-6,
	"tie_word_embeddings": true, "pad_token_id": 0, "eos_token_id": 1, "bos_token_id": 2`

func gemma2() Family {
	return Family{
		Type: "gemma2", Classes: []string{"Gemma2ForCausalLM", "Gemma2Model"}, Prefix: "model.",
		Defaults: `{"vocab_size": 256000, "max_position_embeddings": 8192, "attn_logit_softcapping": 50, "final_logit_softcapping": 30, ` + gemmaDefaults + `}`,
		Spelling: map[string]string{"hidden_act": "hidden_activation"},
		Fixed:    map[string]string{"use_bidirectional_attention": `false`},
		Build: func(b *Builder) *Transformer {
			return gemma(b, func(b *Builder, layer int, a *Attention) {
				a.Rotary, a.SoftCap = b.Rotary(RotaryKeys{}), b.SoftCap("attn_logit_softcapping")
				if b.Slides(layer, layer%2 == 0) {
					a.Window = b.Size("sliding_window")
				}
			})
		},
	}
}

func gemma3Text() Family {
	f := gemma2()
	f.Type, f.Classes = "gemma3_text", []string{"Gemma3ForCausalLM", "Gemma3TextModel"}
	f.Defaults = `{"vocab_size": 262208, "max_position_embeddings": 131072, "sliding_window_pattern": 6, "rope_theta": 1e6, ` + gemmaDefaults + `}`
	f.Fixed = nil
	f.Build = gemma3Body
	return f
}

// gemma3 is the language model of those that also see pictures.
func gemma3() Family {
	f := gemma3Text()
	f.Type, f.Classes, f.Section = "gemma3", []string{"Gemma3ForConditionalGeneration"}, "text_config"
	f.Build = func(b *Builder) *Transformer {
		b.Keep("vision_tower.")
		b.Keep("multi_modal_projector.")
		return gemma3Body(b.In("language_model"))
	}
	return f
}

func gemma3Body(b *Builder) *Transformer {
	t := gemma(b, gemma3Attention)
	t.Bidirectional = b.Bool("use_bidirectional_attention")
	return t
}

func gemma3Attention(b *Builder, layer int, a *Attention) {
	a.QNorm, a.KNorm = gemmaNorm(b, "self_attn.q_norm", b.HeadDim), gemmaNorm(b, "self_attn.k_norm", b.HeadDim)
	a.Rotary = b.Rotary(RotaryKeys{LayerType: fullAttention})
	local := b.Rotary(RotaryKeys{LayerType: slidingAttention, Theta: "rope_local_base_freq", Unscaled: true})
	if b.Slides(layer, (layer+1)%b.Size("sliding_window_pattern") != 0) {
		a.Window, a.Rotary = b.Size("sliding_window"), local
		if b.Bool("use_bidirectional_attention") { // as in EmbeddingGemma, whose window has half on each side
			a.Window = a.Window/2 + 1
		}
	}
}

// gemma builds what the versions share, and has finish set up each layer's attention.
func gemma(b *Builder, finish func(b *Builder, layer int, a *Attention)) *Transformer {
	t := &Transformer{Token: b.Tokens("model.embed_tokens"), Head: b.Head("lm_head", "model.embed_tokens")}
	t.Token.Scale, t.Norm, t.LogitCap = math.Sqrt(float64(b.Width)), gemmaNorm(b, "model.norm", b.Width), b.SoftCap("final_logit_softcapping")
	t.Blocks = b.Blocks("model.layers", func(b *Builder, layer int) Layer {
		a := b.llamaProjections(b.Bool("attention_bias"), b.Bool("attention_bias"))
		a.Scale = 1 / math.Sqrt(float64(b.Size("query_pre_attn_scalar")))
		finish(b, layer, a)
		norm := func(name string) nn.Layer { return gemmaNorm(b, name+"_layernorm", b.Width) }
		return &Block{
			Norm1: norm("input"), Attention: a, OutNorm1: norm("post_attention"),
			Norm2: norm("pre_feedforward"), Feed: b.LlamaFeed(false), OutNorm2: norm("post_feedforward"),
		}
	})
	return t
}

// An offsetNorm is an RMSNorm whose gains are 1 + Weight.
type offsetNorm struct {
	Weight  *ops.Var
	Epsilon float64
}

func gemmaNorm(b *Builder, name string, width int) nn.Layer {
	return &offsetNorm{b.Var(name+".weight", width), b.epsilon("rms_norm_eps")}
}

func (n *offsetNorm) Forward(x *ops.Tensor) *ops.Tensor {
	return x.RMSNorm(1, n.Weight.Tensor().Cast(x.DType().Compute()).Add(1), n.Epsilon)
}
