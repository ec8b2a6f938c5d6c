package lm

import (
	"cmp"
	"slices"

	"github.com/weft-ml/weft/nn"
	"github.com/weft-ml/weft/nn/internal/option"
	"github.com/weft-ml/weft/nn/lm/tokenizer"
	"github.com/weft-ml/weft/ops"
)

// A Transformer is the layers that a [Family] builds, and what a [Model] and an [Encoder] have in common. Its
// parameters are named for its fields, and get the names of transformers when it is saved.
type Transformer struct {
	Token      *Embedding
	Position   *Embedding // or nil
	TokenType  *Embedding // or nil
	Blocks     []Layer
	Norm       nn.Layer    // after the last block, or in an encoder before the first; or nil
	LastNorm   nn.Layer    // after the last block, and so before any Norm of a decoder; or nil
	Head       *Projection // gives the logits; nil if Token does that too, and in an encoder
	Classifier *ClassHead  // only in a [Classifier]
	Dense      []*Dense    // only in an [Encoder], after pooling
	Source     *Source     // only in an encoder-decoder
	Extra      any         // any other layers of the family, which are loaded, trained and saved with these

	Dropout     float64 // before the first block
	LastDropout float64 // after LastNorm
	LogitScale  float64 // multiplies the logits, unless it is 0
	LogitCap    float64 // then turns each x into LogitCap·tanh(x/LogitCap), unless it is 0
	Mode        nn.Mode

	// FirstPosition is the row of Position for a text's first token. If it is not 0, as in RoBERTa, the row before it is for the token
	// of that id, which is padding and is not counted.
	FirstPosition int
	Bidirectional bool // whether a decoder's tokens see those after them too, when it embeds or classifies

	// Tokenizer is nil if the model is new or its folder has none. All that takes text needs it.
	Tokenizer *tokenizer.Tokenizer `weft:"-"`

	adapted adaptation
	folder  *folder  `weft:"-"`
	rng     *ops.RNG // of dropout
	memory  *memory  `weft:"-"` // nil but in a result of [Model.Given]
}

// Device returns the device of the weights.
func (t *Transformer) Device() *ops.Device { return t.Token.Weight.Device() }

// DType returns the type in which the model computes, which is that of its logits, keys and values.
func (t *Transformer) DType() ops.DType { return cmp.Or(t.Mode.Precision, t.held()) }

// held returns the type that the model was loaded in.
func (t *Transformer) held() ops.DType { return t.Token.Weight.DType() }

// CacheShapes returns what a [Cache] has to hold for each layer.
func (t *Transformer) CacheShapes() []CacheShape { return slices.Clone(t.folder.spec.caches) }

// Run returns the vectors [batch, tokens, width] of ids [batch, tokens]. Those of a decoder are from before its
// Norm, which [Model.Logits] applies. A pass serves for one call.
func (t *Transformer) Run(p *Pass, ids *ops.Tensor) *ops.Tensor {
	x := t.Token.Forward(ids)
	if t.TokenType != nil {
		x = x.Add(t.TokenType.Forward(cmp.Or(p.Types, ops.Zeros(ids.Device(), ops.I32, 1, 1))))
	}
	if t.FirstPosition > 0 && p.Positions == nil {
		counted := ids.Ne(t.FirstPosition - 1).Cast(ops.I32)
		p.Positions = counted.CumSum(1).Cast(ops.I32).Mul(counted).Add(t.FirstPosition - 1)
	}
	switch {
	case t.Position == nil:
	case p.Positions == nil: // A slice has a cheaper gradient than a lookup.
		x = x.Add(t.Position.Weight.Tensor().Narrow(0, 0, ids.Size(1)))
	default:
		x = x.Add(t.Position.Forward(p.Positions))
	}
	if p.Positions == nil {
		p.Positions = countFrom(0, ids)
	}
	if t.folder.family.Encoder {
		x = optional(t.Norm, x)
	}
	return p.Dropout(optional(t.LastNorm, t.runBlocks(p, t.Blocks, p.Dropout(x, t.Dropout))), t.LastDropout)
}

func (t *Transformer) runBlocks(p *Pass, blocks []Layer, x *ops.Tensor) *ops.Tensor {
	for i, b := range blocks {
		if x = b.Forward(p, x); p.pacer.ctx != nil && i+1 < len(blocks) {
			if x = p.pacer.after(t.folder.spec.blockWeights, x); p.pacer.err != nil {
				break
			}
		}
	}
	return x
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
