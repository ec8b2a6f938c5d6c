package lm

import (
	"math/bits"

	"github.com/weft-ml/weft/ops"
)

func mpnet() Family {
	f := bert()
	f.Type, f.Classes, f.Prefix, f.Unpacked = "mpnet", []string{"MPNetModel", "MPNetForMaskedLM"}, "mpnet.", true
	f.Defaults = `{"relative_attention_num_buckets": 32, "pad_token_id": 1, ` + bertDefaults + `}`
	f.Fixed = map[string]string{"relative_attention_num_buckets": `32`}
	f.Build = func(b *Builder) *Transformer {
		const pad = 1 // whatever the config says
		b.RequirePlainHeads()
		b.keepHeads("lm_head.decoder", "mpnet.embeddings.word_embeddings", "lm_head.")
		e := b.In("mpnet.embeddings")
		t := &Transformer{
			Token: e.Embedding("word_embeddings", b.Vocab), Position: e.Embedding("position_embeddings", b.Context),
			Norm: e.LayerNorm("LayerNorm", b.Width, true), Dropout: b.Dropout("hidden_dropout_prob"),
		}
		t.Token.options = []ops.IndexOption{ops.IgnoreIndex(pad)}
		t.Blocks = b.Blocks("mpnet.encoder.layer", func(in *Builder, layer int) Layer {
			a := &mpnetAttention{Attention: plainAttention(in.In("attention.attn"), "q", "k", "v", "o")}
			if layer == 0 {
				a.Bias = b.Var("mpnet.encoder.relative_attention_bias.weight", 32, b.Heads)
			}
			return bertBlock(in, a, "attention.LayerNorm")
		})
		return afterPadding(b, pad, t)
	}
	f.Classifier = func(b *Builder, perToken bool) *ClassHead {
		return robertaHead(b, perToken, b.Dropout("hidden_dropout_prob"))
	}
	return f
}

// An mpnetAttention adds to each score a bias for the head and the distance between the tokens.
type mpnetAttention struct {
	*Attention `weft:",inline"`
	Bias       *ops.Var // [buckets, heads]; the first layer has it for all
}

func (a *mpnetAttention) Forward(p *Pass, x *ops.Tensor) *ops.Tensor {
	q, k, v := a.Project(p, x)
	bias := Once(p, "mpnet's bias", func() *ops.Tensor {
		n := x.Size(1)
		buckets := make([]int32, n*n)
		for i := range buckets {
			buckets[i] = int32(mpnetBucket(i%n - i/n))
		}
		return a.Bias.Tensor().Transpose(0, 1).IndexSelect(1, ops.FromSlice(x.Device(), buckets)).Reshape(-1, n, n).Cast(q.DType().Compute())
	})
	return a.Out.Forward(a.Attend(p, q, k, v, ops.Mask(bias)).Transpose(1, 2).Flatten(2, 3))
}

// mpnetBucket has 16 buckets for keys after the query, and 16 for the others: one for each distance below 8, and then two for each doubling.
func mpnetBucket(after int) int {
	n := max(after, -after)
	if n >= 8 {
		n = min(7+bits.Len(uint(n*n/64)), 15)
	}
	if after > 0 {
		n += 16
	}
	return n
}
