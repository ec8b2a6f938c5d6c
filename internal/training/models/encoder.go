package models

import (
	"github.com/weft-ml/weft/nn"
	"github.com/weft-ml/weft/ops"
)

// An EncoderConfig gives the sizes of an [Encoder], whose heads have 64 elements.
type EncoderConfig struct {
	Vocab, Context, Width, Layers, Classes int
	Dropout                                float64
}

// An Encoder classifies texts, with the layers of BERT and the mean of their vectors.
type Encoder struct {
	Token, Position *nn.Embedding
	Encoder         *nn.TransformerEncoder
	Head            *nn.Linear
}

// NewEncoder returns an Encoder.
func NewEncoder(rng *ops.RNG, c EncoderConfig) *Encoder {
	return &Encoder{
		Token: nn.NewEmbedding(rng, c.Vocab, c.Width), Position: nn.NewEmbedding(rng, c.Context, c.Width),
		Encoder: nn.NewTransformerEncoder(rng, c.Layers, c.Width, c.Width/64, 4*c.Width, nn.WithDropout(c.Dropout), nn.WithActivation(nn.GELU)),
		Head:    nn.NewLinear(rng, c.Width, c.Classes),
	}
}

// Loss returns the mean cross-entropy of the predictions for ids [batch, tokens] with labels [batch].
func (e *Encoder) Loss(ids, labels *ops.Tensor) *ops.Tensor {
	// The residual sums have the type of the weights, as under PyTorch's autocast.
	x := ids.Embedding(e.Token.Weight).Add(e.Position.Weight.Tensor().Narrow(0, 0, ids.Size(1)))
	return nn.CrossEntropy(e.Head.Forward(e.Encoder.Forward(x).Mean(1)), labels)
}
