package models

import (
	"github.com/weft-ml/weft/nn"
	"github.com/weft-ml/weft/ops"
)

// A LlamaConfig gives the sizes of a [Llama].
type LlamaConfig struct{ Vocab, Width, Hidden, Heads, KeyHeads, Layers int }

// A Llama has RMSNorm, rotary positions, grouped-query attention, SwiGLU, and a last layer of its own.
type Llama struct {
	Token  *nn.Embedding
	Blocks []*LlamaBlock
	Norm   *nn.RMSNorm
	Head   *nn.Linear
}

// A LlamaBlock is one layer of a [Llama].
type LlamaBlock struct {
	Norm1, Norm2                 *nn.RMSNorm
	Q, K, V, Out, Gate, Up, Down *nn.Linear
	HeadSize                     int
}

// NewLlama returns a Llama.
func NewLlama(rng *ops.RNG, c LlamaConfig) *Llama {
	norm := func() *nn.RMSNorm { return nn.NewRMSNorm(rng.Device(), c.Width, nn.Epsilon(1e-5)) }
	linear := func(in, out int) *nn.Linear { return nn.NewLinear(rng, in, out, nn.WithoutBias()) }
	m, size := &Llama{Token: nn.NewEmbedding(rng, c.Vocab, c.Width, nn.InitStd(0.02)), Norm: norm(), Head: linear(c.Width, c.Vocab)}, c.Width/c.Heads
	for range c.Layers {
		m.Blocks = append(m.Blocks, &LlamaBlock{
			Norm1: norm(), Norm2: norm(), HeadSize: size,
			Q: linear(c.Width, c.Width), K: linear(c.Width, c.KeyHeads*size), V: linear(c.Width, c.KeyHeads*size), Out: linear(c.Width, c.Width),
			Gate: linear(c.Width, c.Hidden), Up: linear(c.Width, c.Hidden), Down: linear(c.Hidden, c.Width),
		})
	}
	return m
}

// Loss returns the mean cross-entropy of the predictions for ids [batch, tokens] with targets of the same shape.
func (m *Llama) Loss(ids, targets *ops.Tensor) *ops.Tensor {
	// The residual sums have the type of the weights, as under PyTorch's autocast.
	x, positions := ids.Embedding(m.Token.Weight), ops.Arange(ids.Device(), ops.I32, 0, ids.Size(1), 1)
	for _, b := range m.Blocks {
		x = b.forward(x, positions)
	}
	return nn.CrossEntropy(m.Head.Forward(m.Norm.Forward(x)).Flatten(0, 1), targets.Reshape(-1))
}

func (b *LlamaBlock) forward(x, positions *ops.Tensor) *ops.Tensor {
	h, rotary := b.Norm1.Forward(x), nn.Rotary{Base: 10000}
	heads := func(l *nn.Linear) *ops.Tensor { return l.Forward(h).Unflatten(2, -1, b.HeadSize).Transpose(1, 2) }
	a := rotary.Rotate(heads(b.Q), positions).Attention(rotary.Rotate(heads(b.K), positions), heads(b.V), ops.Causal())
	x = x.Add(b.Out.Forward(a.Transpose(1, 2).Flatten(2, 3)).Cast(x.DType()))
	h = b.Norm2.Forward(x)
	return x.Add(b.Down.Forward(b.Gate.Forward(h).SiLU().Mul(b.Up.Forward(h))).Cast(x.DType()))
}
