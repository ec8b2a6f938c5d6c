package lm

import "slices"

const qwenDefaults = `"max_position_embeddings": 32768, "hidden_act": "silu", "rms_norm_eps": 1e-6, "sliding_window": 4096, "max_window_layers": 28`

func qwen2() Family {
	return Family{
		Type: "qwen2", Classes: []string{"Qwen2ForCausalLM", "Qwen2Model"}, Prefix: "model.",
		Defaults: `{` + qwenDefaults + `}`,
		Build: func(b *Builder) *Transformer {
			return b.Llama(func(b *Builder, layer int) Layer {
				a := b.LlamaAttention(true, false)
				a.Window = qwenWindow(b, layer)
				return b.LlamaBlock(a, b.LlamaFeed(false))
			})
		},
	}
}

func qwen3() Family {
	return Family{
		Type: "qwen3", Classes: []string{"Qwen3ForCausalLM", "Qwen3Model"}, Prefix: "model.",
		Defaults: `{"head_dim": 128, ` + qwenDefaults + `}`,
		Build: func(b *Builder) *Transformer {
			return b.Llama(func(b *Builder, layer int) Layer {
				a := qwen3Attention(b)
				a.Window = qwenWindow(b, layer)
				return b.LlamaBlock(a, b.LlamaFeed(false))
			})
		},
	}
}

func qwen3Attention(b *Builder) *Attention {
	a := b.LlamaAttention(b.Bool("attention_bias"), b.Bool("attention_bias"))
	a.QNorm, a.KNorm = b.RMSNorm("self_attn.q_norm", b.HeadDim), b.RMSNorm("self_attn.k_norm", b.HeadDim)
	return a
}

func qwenWindow(b *Builder, layer int) int {
	used := b.Bool("use_sliding_window") && b.IsSet("sliding_window")
	if !b.Slides(layer, used && layer >= b.Int("max_window_layers")) {
		return 0
	}
	b.Require(used, "layer_types has %s, which needs use_sliding_window and a sliding_window", slidingAttention)
	return b.Size("sliding_window")
}

func qwen3MoE() Family {
	return Family{
		Type: "qwen3_moe", Classes: []string{"Qwen3MoeForCausalLM", "Qwen3MoeModel"}, Prefix: "model.",
		Defaults: `{"num_key_value_heads": 4, "intermediate_size": 6144, "moe_intermediate_size": 768, "num_experts": 128, "num_experts_per_tok": 8,
			"decoder_sparse_step": 1, "router_aux_loss_coef": 0.001, ` + qwenDefaults + `}`,
		Build: func(b *Builder) *Transformer {
			count := b.Int("num_experts")
			if b.IsSet("num_local_experts") { // as transformers 5 spells it
				count = b.Int("num_local_experts")
				b.SaveAs("num_experts", count)
			}
			return b.Llama(func(b *Builder, layer int) Layer {
				a := qwen3Attention(b)
				if b.Bool("use_sliding_window") && b.IsSet("sliding_window") {
					a.Window = b.Size("sliding_window")
				}
				var dense []int
				if b.Read("mlp_only_layers", &dense); count == 0 || slices.Contains(dense, layer) || (layer+1)%b.Size("decoder_sparse_step") != 0 {
					return b.LlamaBlock(a, b.LlamaFeed(false))
				}
				e := b.In("mlp").Experts(count, b.Size("moe_intermediate_size"), "gate_proj", "up_proj", "down_proj")
				e.SumToOne = b.Bool("norm_topk_prob")
				return b.LlamaBlock(a, e)
			})
		},
	}
}
