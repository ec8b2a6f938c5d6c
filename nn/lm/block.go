package lm

import (
	"slices"

	"github.com/weft-ml/weft/nn"
	"github.com/weft-ml/weft/nn/internal/trace"
	"github.com/weft-ml/weft/ops"
)

// A Block is the usual [Layer]: attention and then a feed-forward part, each added to its input. Any of its normalisations may be nil.
type Block struct {
	Norm1, Norm2       nn.Layer // of the inputs of the two parts
	Attention, Feed    Layer    `weft:",inline"`
	OutNorm1, OutNorm2 nn.Layer // of their outputs

	Cross     Layer    // a third part between the two, such as a [CrossAttention]; or nil
	CrossNorm nn.Layer // as Norm1

	PostNorm bool    // whether Norm1 and Norm2 come after the sums instead, as in BERT
	Dropout  float64 // of the parts' outputs
}

// Forward applies the block.
func (b *Block) Forward(p *Pass, x *ops.Tensor) *ops.Tensor {
	if x = b.add(p, x, b.Norm1, b.Attention, b.OutNorm1); b.Cross != nil {
		x = b.add(p, x, b.CrossNorm, b.Cross, nil)
	}
	return b.add(p, x, b.Norm2, b.Feed, b.OutNorm2)
}

// add keeps x's type, as the residual sums do under PyTorch's autocast.
func (b *Block) add(p *Pass, x *ops.Tensor, norm nn.Layer, part Layer, outNorm nn.Layer) *ops.Tensor {
	before, after := norm, nn.Layer(nil)
	if b.PostNorm {
		before, after = nil, norm
	}
	y := optional(outNorm, part.Forward(p, optional(before, x)))
	return optional(after, x.Add(p.Dropout(y, b.Dropout).Cast(x.DType())))
}

// optional applies a layer that may be nil.
func optional(layer nn.Layer, x *ops.Tensor) *ops.Tensor {
	if layer == nil {
		return x
	}
	return layer.Forward(x)
}

// An Attention is self-attention. Each one within a transformer's Blocks gets a layer of the [Cache].
type Attention struct {
	QKV          *Projection // gives the queries, then the keys, then the values
	QNorm, KNorm nn.Layer    // of each head, or nil
	Out          *Projection

	Heads, KVHeads, HeadDim int

	WideNorms bool    // whether QNorm and KNorm take all heads as one vector instead
	Rotary    *Rotary `weft:"-"` // or nil
	Scale     float64 // of the scores
	SoftCap   float64 // of the scores, or 0
	Window    int     // if not 0, a token sees only those that are fewer than so many places away
	Dropout   float64 // of the weights of the values

	layer int // of the cache
}

// Forward applies the attention.
func (a *Attention) Forward(p *Pass, x *ops.Tensor) *ops.Tensor {
	q, k, v := a.Project(p, x)
	return a.Out.Run(p, a.Attend(p, q, k, v).Transpose(1, 2).Flatten(2, 3))
}

// Project returns the queries, keys and values of x, normalised and rotated, as [batch, heads, tokens, dim].
func (a *Attention) Project(p *Pass, x *ops.Tensor) (q, k, v *ops.Tensor) {
	heads := a.QKV.Run(p, x).Unflatten(2, -1, a.HeadDim).Transpose(1, 2).SplitSizes(1, a.Heads, a.KVHeads, a.KVHeads)
	q, k, v = a.normalise(p, a.QNorm, heads[0]), a.normalise(p, a.KNorm, heads[1]), heads[2]
	if a.Rotary != nil {
		q, k = a.Rotary.Rotate(p, q), a.Rotary.Rotate(p, k)
	}
	return q, k, v
}

func (a *Attention) normalise(p *Pass, norm nn.Layer, x *ops.Tensor) *ops.Tensor {
	if norm == nil {
		return x
	}
	// Fused with the rotation, a sum is split by heads and halves. A step of one token that has only one such sum is not fused so.
	apart := (a.WideNorms || x.Size(1) == 1) && p.repeatable(x)
	if a.WideNorms {
		x = x.Transpose(1, 2).Flatten(2, 3)
	}
	if x = norm.Forward(x); apart {
		x = trace.On(x.Device()).Stored(x)
	}
	if a.WideNorms {
		x = x.Unflatten(2, -1, a.HeadDim).Transpose(1, 2)
	}
	return x
}

// Attend returns attention [batch, heads, tokens, dim] with a's options, the pass's and these, through the pass's cache if it has one.
// A layer of your own that makes its queries, keys and values in another way holds an Attention and calls this.
func (a *Attention) Attend(p *Pass, q, k, v *ops.Tensor, options ...ops.AttentionOption) *ops.Tensor {
	own := []ops.AttentionOption{ops.Scale(a.Scale), ops.SoftCap(a.SoftCap)}
	if a.Window > 0 {
		own = append(own, ops.SlidingWindow(a.Window-1, a.Window-1))
	}
	if p.drops(q, a.Dropout) {
		own = append(own, ops.AttentionDropout(p.rng, a.Dropout))
	}
	if options = slices.Concat(own, p.Options, options); p.Cache != nil {
		return p.Cache.Attend(a.layer, q, k, v, options...)
	}
	return q.Attention(k, v, options...)
}

// A FeedForward is two projections with an activation between them.
type FeedForward struct {
	Up, Down   *Projection
	Activation nn.Layer
	Gated      bool    // whether Up gives gates, which are activated, and then what they multiply
	Dropout    float64 // before Down
}

// Forward applies the two projections.
func (f *FeedForward) Forward(p *Pass, x *ops.Tensor) *ops.Tensor {
	if x = f.Up.Run(p, x); f.Gated {
		x = gate(f.Activation, x)
	} else {
		x = f.Activation.Forward(x)
	}
	return f.Down.Run(p, p.Dropout(x, f.Dropout))
}

// gate multiplies the activation of the first half of x's last axis by the second.
func gate(activation nn.Layer, x *ops.Tensor) *ops.Tensor {
	half := x.Size(-1) / 2
	return activation.Forward(x.Narrow(-1, 0, half)).Mul(x.Narrow(-1, half, half))
}

// An Embedding is a table whose vectors keep its type under [nn.Mixed], since they start the residual sums.
type Embedding struct {
	nn.Embedding
	Scale float64 // of the vectors, unless it is 0; Logits does without it

	options []ops.IndexOption
}

// Forward maps indices [...] to their vectors [..., width].
func (e *Embedding) Forward(indices *ops.Tensor) *ops.Tensor {
	x := indices.Embedding(e.Weight, e.options...)
	if e.Scale != 0 {
		return x.Mul(e.Scale)
	}
	return x
}
