package lm

import (
	"math"

	"github.com/weft-ml/weft/nn"
	"github.com/weft-ml/weft/ops"
)

// Linear returns the layer whose weight [out, in] and bias are name.weight and name.bias.
func (b *Builder) Linear(name string, in, out int, bias bool) *Projection {
	return b.Joined([]string{name}, in, []int{out}, bias)
}

// Joined returns one layer that gives the outputs of several, one after another, which saves kernels.
func (b *Builder) Joined(names []string, in int, outs []int, bias bool) *Projection {
	p := new(Projection)
	if p.Weight = b.declare(joined(names, ".weight", outs, in)); bias {
		p.Bias = b.declare(joined(names, ".bias", outs))
	}
	return p
}

// Conv1D is [Builder.Linear] for transformers' layer of that name, which has a bias and stores its weight as [in, out].
func (b *Builder) Conv1D(name string, in, out int) *Projection {
	s := single(name+".weight", out, in)
	s.transposed = true
	return &Projection{Linear: nn.Linear{Weight: b.declare(s), Bias: b.Var(name+".bias", out)}}
}

// Embedding returns the table name.weight, of so many vectors of the model's width.
func (b *Builder) Embedding(name string, count int) *Embedding {
	return &Embedding{Embedding: nn.Embedding{Weight: b.Var(name+".weight", count, b.Width)}}
}

// Tokens returns the [Builder.Embedding] of the vocabulary, in which the row of pad_token_id gets no gradient.
func (b *Builder) Tokens(name string) *Embedding {
	e := b.Embedding(name, b.Vocab)
	var id *int
	if b.Read("pad_token_id", &id); id != nil && -b.Vocab <= *id && *id < b.Vocab {
		e.options = []ops.IndexOption{ops.IgnoreIndex((*id + b.Vocab) % b.Vocab)}
	}
	return e
}

// Head returns the layer that gives the logits. It is nil if tie_word_embeddings has the named embedding do that,
// unless the file has a head that differs, and if the model is not loaded to generate.
func (b *Builder) Head(name, embedding string) *Projection {
	const key = "tie_word_embeddings"
	tied := b.Bool(key) && b.Tie(name+".weight", embedding+".weight")
	b.run.given.Set(key, tied)
	if b.SaveAs(key, b.Bool(key)); tied {
		return nil
	}
	if !b.run.task.generates() {
		b.Keep(name + ".")
		return nil
	}
	return b.Linear(name, b.Width, b.Vocab, false)
}

// RMSNorm returns the layer with the gains name.weight and the epsilon rms_norm_eps.
func (b *Builder) RMSNorm(name string, width int) nn.Layer {
	return &nn.RMSNorm{Weight: b.Gain(name+".weight", width), Epsilon: b.epsilon("rms_norm_eps")}
}

// LayerNorm returns the layer with name.weight, name.bias and the epsilon layer_norm_eps.
func (b *Builder) LayerNorm(name string, width int, bias bool) nn.Layer {
	n := &nn.LayerNorm{Weight: b.Gain(name+".weight", width), Epsilon: b.epsilon("layer_norm_eps")}
	if bias {
		n.Bias = b.Var(name+".bias", width)
	}
	return n
}

func (b *Builder) epsilon(key string) float64 {
	e := b.Float(key)
	b.Require(e >= 0, "%s is negative", b.run.family.spell(key))
	return e
}

// Attention returns attention with the config's heads, its attention_dropout and the usual scale. The family gives it its projections.
func (b *Builder) Attention() *Attention {
	return &Attention{
		Heads: b.Heads, KVHeads: b.KVHeads, HeadDim: b.HeadDim,
		Scale: 1 / math.Sqrt(float64(b.HeadDim)), Dropout: b.Dropout("attention_dropout"),
	}
}

// Blocks calls block for each of the model's layers, with a Builder that is [Builder.In] name and the layer's number.
func (b *Builder) Blocks(name string, block func(b *Builder, layer int) Layer) []Layer {
	all := make([]Layer, b.Layers)
	for i := range all {
		all[i] = block(b.In("%s.%d", name, i), i)
	}
	return all
}
