package models

import (
	"github.com/weft-ml/weft/nn"
	"github.com/weft-ml/weft/ops"
)

// A GPTConfig gives the sizes of a [GPT].
type GPTConfig struct{ Vocab, Context, Width, Heads, Layers int }

// A GPT has the architecture of GPT-2, without dropout. Its last layer is tied to its embedding.
type GPT struct {
	Token, Position *nn.Embedding
	Blocks          []*Block
	Norm            *nn.LayerNorm
	Config          GPTConfig
}

// A Block is one layer of a [GPT].
type Block struct {
	Norm1, Norm2       *nn.LayerNorm
	QKV, Out, Up, Down *nn.Linear
	Heads              int
}

// NewGPT returns a GPT. The options, which go to every layer, are [nn.WithDType] and [nn.WithoutPrevious].
func NewGPT(rng *ops.RNG, c GPTConfig, options ...nn.Option) *GPT {
	embedding := func(count int) *nn.Embedding {
		return nn.NewEmbedding(rng, count, c.Width, append([]nn.Option{nn.InitStd(0.02)}, options...)...)
	}
	norm := func() *nn.LayerNorm { return nn.NewLayerNorm(rng.Device(), c.Width, options...) }
	linear := func(in, out int) *nn.Linear { return nn.NewLinear(rng, in*c.Width, out*c.Width, options...) }
	g := &GPT{Token: embedding(c.Vocab), Position: embedding(c.Context), Norm: norm(), Config: c}
	for range c.Layers {
		g.Blocks = append(g.Blocks, &Block{norm(), norm(), linear(1, 3), linear(1, 1), linear(1, 4), linear(4, 1), c.Heads})
	}
	return g
}

// Forward returns the logits [batch, tokens, vocab] of the token after each of ids [batch, tokens].
func (g *GPT) Forward(ids *ops.Tensor) *ops.Tensor {
	// The residual sums have the type of the weights, as under PyTorch's autocast.
	x := ids.Embedding(g.Token.Weight).Add(g.Position.Weight.Tensor().Narrow(0, 0, ids.Size(1)))
	for _, b := range g.Blocks {
		x = b.forward(x)
	}
	return g.Token.Logits(g.Norm.Forward(x))
}

// Loss returns the mean cross-entropy of the predictions for ids with targets of the same shape.
func (g *GPT) Loss(ids, targets *ops.Tensor) *ops.Tensor {
	return nn.CrossEntropy(g.Forward(ids).Flatten(0, 1), targets.Reshape(-1))
}

func (b *Block) forward(x *ops.Tensor) *ops.Tensor {
	qkv := b.QKV.Forward(b.Norm1.Forward(x)).Unflatten(2, 3, b.Heads, -1).Permute(2, 0, 3, 1, 4).Unbind(0)
	a := qkv[0].Attention(qkv[1], qkv[2], ops.Causal())
	x = x.Add(b.Out.Forward(a.Transpose(1, 2).Flatten(2, 3)).Cast(x.DType()))
	return x.Add(b.Down.Forward(b.Up.Forward(b.Norm2.Forward(x)).GELUTanh()).Cast(x.DType()))
}
