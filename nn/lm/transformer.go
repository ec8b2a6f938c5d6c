package lm

import (
	"cmp"
	"math"

	"github.com/weft-ml/weft/nn"
	"github.com/weft-ml/weft/nn/internal/option"
	"github.com/weft-ml/weft/nn/lm/tokenizer"
	"github.com/weft-ml/weft/ops"
)

// A Transformer is what a [Model] and an [Encoder] have in common. Its parameters have these names for
// every architecture, and get those of transformers when it is saved.
type Transformer struct {
	Token     *nn.Embedding
	Position  *nn.Embedding // nil if positions are rotary
	TokenType *nn.Embedding // only in BERT
	Blocks    []*Block
	Norm      nn.Layer   // after the last block, or in BERT before the first
	Head      *nn.Linear // gives the logits; nil if Token does that too, and in BERT
	Mode      nn.Mode

	// Tokenizer is nil if the model is new or its folder has no tokenizer.json. All that takes text needs it.
	Tokenizer *tokenizer.Tokenizer `weft:"-"`

	folder      *folder
	rng         *ops.RNG // of dropout
	frequencies *ops.Tensor
}

// A Block is one layer of a [Transformer]: attention, and then a feed-forward part.
type Block struct {
	Norm1, Norm2 nn.Layer
	QKV          *Projection // gives the queries, then the keys, then the values
	QNorm, KNorm nn.Layer    // only in Qwen3
	Out          *Projection
	Up           *Projection // in the Llama family, gives the gates and then what they multiply
	Down         *Projection
}

// Device returns the device of the weights.
func (t *Transformer) Device() *ops.Device { return t.Token.Weight.Device() }

// A pass is what the layers share during one run through a transformer.
type pass struct {
	*spec
	rng       *ops.RNG // nil unless there is dropout
	rotation  *rotation
	attention []ops.AttentionOption
	caches    []*nn.KVCache // nil, or one for each layer
	pacer     pacer
}

// newPass starts a pass with dropout, unless the model is in evaluation or there are caches.
func (t *Transformer) newPass(caches []*nn.KVCache, attention ...ops.AttentionOption) *pass {
	p := &pass{spec: t.folder.spec, caches: caches, attention: attention}
	if !t.Mode.Eval && caches == nil && p.file.EmbedDropout+p.file.AttentionDropout+p.file.ResidualDropout > 0 {
		p.rng = t.rng
		option.Require("lm", p.rng.Device() == t.Device(), "a model with dropout trains only on the device that it was loaded on")
		p.attention = append(p.attention, ops.AttentionDropout(p.rng, p.file.AttentionDropout))
	}
	return p
}

// run returns the vectors [batch, tokens, width] of ids, before any last normalisation. They have the type of
// the weights, as the residual sums do under PyTorch's autocast. The positions are [batch or 1, tokens], or
// nil to count from 0.
func (t *Transformer) run(p *pass, ids, positions, types *ops.Tensor) *ops.Tensor {
	x := ids.Embedding(t.Token.Weight, p.embedding...)
	if t.TokenType != nil {
		x = x.Add(types.Embedding(t.TokenType.Weight))
	}
	switch {
	case t.Position == nil:
		p.rotation = t.rotation(cmp.Or(positions, countFrom(0, ids)))
	case positions == nil: // A slice has a cheaper gradient than a lookup.
		x = x.Add(t.Position.Weight.Tensor().Narrow(0, 0, ids.Size(1)))
	default:
		x = x.Add(positions.Embedding(t.Position.Weight))
	}
	if p.encoder {
		x = t.Norm.Forward(x)
	}
	x = p.drop(x, p.file.EmbedDropout)
	for i, b := range t.Blocks {
		if p.encoder {
			x = b.Norm1.Forward(p.add(x, b.attend(p, i, x)))
			x = b.Norm2.Forward(p.add(x, b.feed(p, x)))
		} else {
			x = p.add(x, b.attend(p, i, b.Norm1.Forward(x)))
			x = p.add(x, b.feed(p, b.Norm2.Forward(x)))
		}
		if p.pacer.ctx != nil && i+1 < len(t.Blocks) {
			if x = p.pacer.after(b, x); p.pacer.err != nil {
				break
			}
		}
	}
	return x
}

func (p *pass) drop(x *ops.Tensor, chance float64) *ops.Tensor {
	if p.rng == nil {
		return x
	}
	return x.Dropout(p.rng, chance)
}

func (p *pass) add(x, y *ops.Tensor) *ops.Tensor {
	return x.Add(p.drop(y, p.file.ResidualDropout).Cast(x.DType()))
}

func (b *Block) attend(p *pass, layer int, x *ops.Tensor) *ops.Tensor {
	heads := b.QKV.Forward(x).Unflatten(2, -1, p.file.HeadDim).Transpose(1, 2).SplitSizes(1, p.Heads, p.KVHeads, p.KVHeads)
	q, k, v := heads[0], heads[1], heads[2] // [batch, heads, tokens, dim]
	if b.QNorm != nil {
		q, k = b.QNorm.Forward(q), b.KNorm.Forward(k)
	}
	if p.rotation != nil {
		q, k = p.rotation.turn(q), p.rotation.turn(k)
	}
	options := append([]ops.AttentionOption{ops.Scale(p.scales[layer])}, p.attention...)
	if p.caches == nil {
		x = q.Attention(k, v, options...)
	} else {
		x = p.caches[layer].Attend(q, k, v, options...)
	}
	return b.Out.Forward(x.Transpose(1, 2).Flatten(2, 3))
}

func (b *Block) feed(p *pass, x *ops.Tensor) *ops.Tensor {
	x = b.Up.Forward(x)
	if p.llama {
		return b.Down.Forward(p.activation.Forward(x.Narrow(2, 0, p.Hidden)).Mul(x.Narrow(2, p.Hidden, p.Hidden)))
	}
	return b.Down.Forward(p.activation.Forward(x))
}

func attentionScales(layers, dim int, byDim, byLayer bool) []float64 {
	scales := make([]float64, layers)
	for i := range scales {
		if scales[i] = 1; byDim {
			scales[i] /= math.Sqrt(float64(dim))
		}
		if byLayer {
			scales[i] /= float64(i + 1)
		}
	}
	return scales
}

// checkIDs panics unless ids are [batch, tokens], and fit the context after so many others.
func (t *Transformer) checkIDs(op string, ids *ops.Tensor, before int) {
	option.Require(op, ids.Dim() == 2 && ids.Numel() > 0, "the ids must be [batch, tokens] and not empty, but are %v", ids.Shape())
	n, context := before+ids.Size(1), t.Config().Context
	option.Require(op, n <= context, "%d tokens are more than the context of %d", n, context)
}

// countFrom returns the positions [1, tokens] of ids [batch, tokens].
func countFrom(first int, ids *ops.Tensor) *ops.Tensor {
	return ops.Arange(ids.Device(), ops.I32, 0, ids.Size(1), 1).Add(first).Unsqueeze(0)
}
