package lm

import (
	"math"
	"strings"

	"github.com/weft-ml/weft/ops"
)

// t5Context bounds an input and an output. Relative positions have no end, but their bias takes heads × tokens² floats.
const t5Context = 8192

func t5() Family {
	return Family{
		Type: "t5", Classes: []string{"T5ForConditionalGeneration", "T5WithLMHeadModel"},
		Defaults: `{"n_positions": 512, "d_kv": 64, "relative_attention_num_buckets": 32, "relative_attention_max_distance": 128, "dropout_rate": 0.1,
			"layer_norm_epsilon": 1e-6, "feed_forward_proj": "relu", "tie_word_embeddings": true, "decoder_start_token_id": 0, "eos_token_id": 1}`,
		Spelling: map[string]string{
			"max_position_embeddings": "n_positions", "hidden_size": "d_model", "intermediate_size": "d_ff", "head_dim": "d_kv",
			"num_hidden_layers": "num_layers", "num_attention_heads": "num_heads", "rms_norm_eps": "layer_norm_epsilon", "attention_dropout": "dropout_rate",
		},
		Build: buildT5,
	}
}

func buildT5(b *Builder) *Transformer {
	b.SetContext(max(b.Context, t5Context))
	b.SaveAs("decoder_start_token_id", b.Int("decoder_start_token_id"))
	b.Tie("encoder.embed_tokens.weight", "shared.weight")
	b.Tie("decoder.embed_tokens.weight", "shared.weight")
	b.Keep("decoder.block.0.layer.1.EncDecAttention.relative_attention_bias.") // The first T5s have one, and never use it.
	encoder, decoder, dropout := b.In("encoder"), b.In("decoder"), b.Dropout("dropout_rate")
	if b.IsSet("num_decoder_layers") {
		decoder = decoder.WithLayers("num_decoder_layers")
	}
	scaled := b.Bool("tie_word_embeddings") // as transformers 4 has it
	if b.IsSet("scale_decoder_outputs") {
		scaled = b.Bool("scale_decoder_outputs")
	}
	t := &Transformer{
		Token: b.Embedding("shared", b.Vocab), Head: b.Head("lm_head", "shared"),
		Source:   encoder.Source("block", func(b *Builder, layer int) Layer { return t5Block(b, layer, false) }),
		Blocks:   decoder.Blocks("block", func(b *Builder, layer int) Layer { return t5Block(b, layer, true) }),
		LastNorm: decoder.RMSNorm("final_layer_norm", b.Width), Dropout: dropout, LastDropout: dropout,
	}
	t.Source.Norm, t.Source.Dropout, t.Source.LastDropout = encoder.RMSNorm("final_layer_norm", b.Width), dropout, dropout
	if b.SaveAs("scale_decoder_outputs", scaled); scaled {
		t.LogitScale = 1 / math.Sqrt(float64(b.Width))
	}
	return t
}

func t5Block(b *Builder, layer int, decodes bool) Layer {
	inner, self, feed := b.Heads*b.HeadDim, b.In("layer.0.SelfAttention"), b.In("layer.1")
	a := &t5Attention{Attention: b.Attention()}
	a.QKV, a.Out, a.Scale = self.Joined([]string{"q", "k", "v"}, b.Width, []int{inner, inner, inner}, false), self.Linear("o", inner, b.Width, false), 1
	if layer == 0 {
		count := b.Size("relative_attention_num_buckets")
		a.Bias, a.buckets = self.Var("relative_attention_bias.weight", count, b.Heads), t5Buckets(b, count, !decodes)
	}
	block := &Block{Norm1: b.RMSNorm("layer.0.layer_norm", b.Width), Attention: a, Dropout: b.Dropout("dropout_rate")}
	if decodes {
		cross, in := b.CrossAttention(), b.In("layer.1.EncDecAttention")
		cross.Q, cross.K, cross.V = in.Linear("q", b.Width, inner, false), in.Linear("k", b.Width, inner, false), in.Linear("v", b.Width, inner, false)
		cross.Out, cross.Scale = in.Linear("o", inner, b.Width, false), 1
		block.CrossNorm, block.Cross, feed = b.RMSNorm("layer.1.layer_norm", b.Width), cross, b.In("layer.2")
	}
	block.Norm2, block.Feed = feed.RMSNorm("layer_norm", b.Width), t5Feed(feed.In("DenseReluDense"))
	return block
}

func t5Feed(b *Builder) *FeedForward {
	kind := b.Text("feed_forward_proj")
	name, gated := strings.CutPrefix(kind, "gated-")
	if kind == "gated-gelu" {
		name = "gelu_new"
	}
	if b.IsSet("dense_act_fn") { // transformers works these two out, and then believes a file that has them.
		name = b.Text("dense_act_fn")
	}
	if b.IsSet("is_gated_act") {
		gated = b.Bool("is_gated_act")
	}
	activation, ok := activations[name]
	if !ok {
		b.Refuse("feed_forward_proj = %.40q with the activation %.40q", kind, name)
	}
	f := &FeedForward{Down: b.Linear("wo", b.Hidden, b.Width, false), Activation: activation, Gated: gated, Dropout: b.Dropout("dropout_rate")}
	if gated {
		f.Up = b.Joined([]string{"wi_0", "wi_1"}, b.Width, []int{b.Hidden, b.Hidden}, false)
	} else {
		f.Up = b.Linear("wi", b.Width, b.Hidden, false)
	}
	return f
}

// A t5Attention adds to each score a bias for the head and the distance between the tokens.
type t5Attention struct {
	*Attention `weft:",inline"`
	Bias       *ops.Var // [buckets, heads]; the first layer has it for all

	buckets []int32
}

func (a *t5Attention) Forward(p *Pass, x *ops.Tensor) *ops.Tensor {
	q, k, v := a.Project(p, x)
	bias := Once(p, "t5's bias", func() *ops.Tensor { // [heads, queries, keys]
		dev, keys, reach := x.Device(), x.Size(1), len(a.buckets)/2
		if c, ok := p.Cache.(rowCaches); ok {
			keys = c.layers[0].Cap()
		}
		after := ops.Arange(dev, ops.I32, 0, keys, 1).Sub(p.Positions.Cast(ops.I32).Reshape(x.Size(1), 1)).Clamp(-reach, reach)
		byDistance := a.Bias.Tensor().Cast(q.DType().Compute()).IndexSelect(0, ops.FromSlice(dev, a.buckets)).Transpose(0, 1)
		return byDistance.IndexSelect(1, after.Add(reach).Reshape(-1)).Unflatten(1, x.Size(1), keys)
	})
	return a.Out.Forward(a.Attend(p, q, k, v, ops.Mask(bias)).Transpose(1, 2).Flatten(2, 3))
}

// t5Buckets returns the bucket of a key that is from -reach to reach places after its query; those further away share
// the last. In each direction, half of the buckets are for one distance each, and the others grow geometrically.
func t5Buckets(b *Builder, count int, bothWays bool) []int32 {
	if bothWays {
		count /= 2
	}
	exact, reach := count/2, b.within("relative_attention_max_distance", b.Int("relative_attention_max_distance"), 1<<20)
	if exact < 1 || reach <= exact {
		b.Require(false, "relative_attention_num_buckets must be 4 or more, and under twice relative_attention_max_distance")
		return nil
	}
	buckets := make([]int32, 2*reach+1)
	for i := range buckets {
		n, first := max(reach-i, 0), 0
		if bothWays && i > reach {
			n, first = i-reach, count
		}
		if n >= exact { // in PyTorch's precision, since some distances lie right between two buckets
			share := float32(math.Log(float64(float32(n)/float32(exact)))) / float32(math.Log(float64(reach)/float64(exact)))
			n = min(exact+int(share*float32(count-exact)), count-1)
		}
		buckets[i] = int32(first + n)
	}
	return buckets
}
