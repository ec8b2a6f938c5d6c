package lm

func llama() Family {
	return Family{
		Type: "llama", Classes: []string{"LlamaForCausalLM", "LlamaModel"}, Prefix: "model.",
		Defaults: `{"max_position_embeddings": 2048, "hidden_act": "silu", "rms_norm_eps": 1e-6, "bos_token_id": 1, "eos_token_id": 2}`,
		Build: func(b *Builder) *Transformer {
			return b.Llama(func(b *Builder, _ int) Layer {
				bias := b.Bool("attention_bias")
				return b.LlamaBlock(b.LlamaAttention(bias, bias), b.LlamaFeed(b.Bool("mlp_bias")))
			})
		},
	}
}

// Llama returns a decoder with Llama's embedding, last RMSNorm and head under their names, around the given blocks.
// Most families are this with a few changes.
func (b *Builder) Llama(block func(b *Builder, layer int) Layer) *Transformer {
	return &Transformer{
		Token:  b.Tokens("model.embed_tokens"),
		Head:   b.Head("lm_head", "model.embed_tokens"),
		Blocks: b.Blocks("model.layers", block),
		Norm:   b.RMSNorm("model.norm", b.Width),
	}
}

// LlamaBlock returns a block with Llama's RMSNorm before each of its parts.
func (b *Builder) LlamaBlock(attention, feed Layer) *Block {
	return &Block{
		Norm1: b.RMSNorm("input_layernorm", b.Width), Attention: attention,
		Norm2: b.RMSNorm("post_attention_layernorm", b.Width), Feed: feed,
	}
}

// LlamaAttention returns Llama's self_attn, with rotary positions.
func (b *Builder) LlamaAttention(qkvBias, outBias bool) *Attention {
	a := b.llamaProjections(qkvBias, outBias)
	a.Rotary = b.Rotary(RotaryKeys{})
	return a
}

func (b *Builder) llamaProjections(qkvBias, outBias bool) *Attention {
	a, queries, keys := b.Attention(), b.Heads*b.HeadDim, b.KVHeads*b.HeadDim
	a.QKV = b.In("self_attn").Joined([]string{"q_proj", "k_proj", "v_proj"}, b.Width, []int{queries, keys, keys}, qkvBias)
	a.Out = b.Linear("self_attn.o_proj", queries, b.Width, outBias)
	return a
}

// LlamaFeed returns Llama's mlp, which is gated.
func (b *Builder) LlamaFeed(bias bool) *FeedForward {
	return &FeedForward{
		Up:   b.In("mlp").Joined([]string{"gate_proj", "up_proj"}, b.Width, []int{b.Hidden, b.Hidden}, bias),
		Down: b.Linear("mlp.down_proj", b.Hidden, b.Width, bias), Activation: b.Activation("hidden_act"), Gated: true,
	}
}
