package nn

import "github.com/weft-ml/weft/ops"

// NormFirst puts a transformer's normalisations before its attention and feed-forward parts, instead
// of after each residual sum.
func NormFirst() Option { return named("NormFirst", func(s *settings) { s.normFirst = true }) }

// FinalNorm ends a stack of transformer layers with a LayerNorm.
func FinalNorm() Option { return named("FinalNorm", func(s *settings) { s.finalNorm = true }) }

// WithActivation sets the activation of a transformer's feed-forward part, or of a plain RNN.
func WithActivation(activation Layer) Option {
	return named("WithActivation", func(s *settings) {
		s.Require(activation != nil, "the activation is nil")
		s.activation = activation
	})
}

const (
	transformerOptions = "WithDropout WithActivation NormFirst Epsilon WithoutBias WithRotary"
	decodingOptions    = attendingOptions + " MemoryMask MemoryPaddingMask"
)

func configureTransformer(op, more string, options []Option, sizes ...int) *settings {
	return configureLayer(op, transformerOptions+more, settings{dropout: 0.1, epsilon: 1e-5, activation: ReLU}, options, sizes...)
}

// A TransformerEncoderLayer is self-attention and then a feed-forward network, each with a residual
// connection and a normalisation. The batch is the first axis.
type TransformerEncoderLayer struct {
	SelfAttn         *MultiheadAttention
	Linear1, Linear2 *Linear
	Norm1, Norm2     *LayerNorm
	Activation       Layer
	Dropout          *Dropout
	NormFirst        bool
}

// NewTransformerEncoderLayer returns a layer whose feed-forward network is hidden wide. It takes
// [WithDropout] (0.1), [WithActivation] (ReLU), [NormFirst], [Epsilon] (1e-5), [WithoutBias] and [WithRotary].
func NewTransformerEncoderLayer(rng *ops.RNG, width, heads, hidden int, options ...Option) *TransformerEncoderLayer {
	return configureTransformer("NewTransformerEncoderLayer", "", options, width, heads, hidden).encoderLayer(rng, width, heads, hidden)
}

func (s *settings) encoderLayer(rng *ops.RNG, width, heads, hidden int) *TransformerEncoderLayer {
	return &TransformerEncoderLayer{
		SelfAttn: s.attention(rng, width, heads),
		Linear1:  s.linear(rng, width, hidden), Linear2: s.linear(rng, hidden, width),
		Norm1: s.layerNorm(rng.Device(), width), Norm2: s.layerNorm(rng.Device(), width),
		Activation: s.activation, Dropout: NewDropout(rng, s.dropout), NormFirst: s.normFirst,
	}
}

// Forward is Encode with no options.
func (l *TransformerEncoderLayer) Forward(x *ops.Tensor) *ops.Tensor { return l.Encode(x) }

// Encode transforms x [batch, tokens, width]. It takes the options of [MultiheadAttention.Attend].
func (l *TransformerEncoderLayer) Encode(x *ops.Tensor, options ...Option) *ops.Tensor {
	return (&TransformerEncoder{Layers: []*TransformerEncoderLayer{l}}).Encode(x, options...)
}

// residual returns x + f(x), with the normalisation in its place. The sum keeps the type of x.
func (l *TransformerEncoderLayer) residual(x *ops.Tensor, norm *LayerNorm, f Func) *ops.Tensor {
	if l.NormFirst {
		return x.Add(l.Dropout.Forward(f(norm.Forward(x))).Cast(x.DType()))
	}
	return norm.Forward(x.Add(l.Dropout.Forward(f(x)).Cast(x.DType())))
}

func (l *TransformerEncoderLayer) selfAttend(x *ops.Tensor, m masks, cache *KVCache) *ops.Tensor {
	return l.residual(x, l.Norm1, func(x *ops.Tensor) *ops.Tensor { return l.SelfAttn.attend(x, x, x, m, cache) })
}

func (l *TransformerEncoderLayer) feedForward(x *ops.Tensor) *ops.Tensor {
	return Sequence{l.Linear1, l.Activation, l.Dropout, l.Linear2}.Forward(x)
}

// A TransformerEncoder is a stack of encoder layers. With [Causal] it is a language model's body.
type TransformerEncoder struct {
	Layers []*TransformerEncoderLayer
	Norm   *LayerNorm // or nil
}

// NewTransformerEncoder returns a stack of layers, each with its own first weights. It takes
// [FinalNorm] and the options of [NewTransformerEncoderLayer].
func NewTransformerEncoder(rng *ops.RNG, layers, width, heads, hidden int, options ...Option) *TransformerEncoder {
	s := configureTransformer("NewTransformerEncoder", " FinalNorm", options, layers, width, heads, hidden)
	e := &TransformerEncoder{Norm: s.lastNorm(rng, width)}
	for range layers {
		e.Layers = append(e.Layers, s.encoderLayer(rng, width, heads, hidden))
	}
	return e
}

func (s *settings) lastNorm(rng *ops.RNG, width int) *LayerNorm {
	if !s.finalNorm {
		return nil
	}
	return s.layerNorm(rng.Device(), width)
}

func normalizeIf(norm *LayerNorm, x *ops.Tensor) *ops.Tensor {
	if norm == nil {
		return x
	}
	return norm.Forward(x)
}

// NewCaches returns an empty cache for each layer, for [WithCache].
func (e *TransformerEncoder) NewCaches(batch, capacity int) (caches []*KVCache) {
	for _, l := range e.Layers {
		caches = append(caches, l.SelfAttn.NewCache(batch, capacity))
	}
	return caches
}

// Forward is Encode with no options.
func (e *TransformerEncoder) Forward(x *ops.Tensor) *ops.Tensor { return e.Encode(x) }

// Encode transforms x [batch, tokens, width]. It takes the options of [MultiheadAttention.Attend].
func (e *TransformerEncoder) Encode(x *ops.Tensor, options ...Option) *ops.Tensor {
	s := configure("Encode", attendingOptions, settings{}, options)
	for i, l := range e.Layers {
		x = l.residual(l.selfAttend(x, s.self, s.cache(i, len(e.Layers))), l.Norm2, l.feedForward)
	}
	return normalizeIf(e.Norm, x)
}

// A TransformerDecoderLayer is an encoder layer that, between its two parts, also attends to a memory:
// the output of an encoder.
type TransformerDecoderLayer struct {
	Base          TransformerEncoderLayer `weft:",inline"` // Its Norm2 is that of the attention to the memory.
	MultiheadAttn *MultiheadAttention
	Norm3         *LayerNorm
}

// NewTransformerDecoderLayer returns a decoder layer. It takes the options of [NewTransformerEncoderLayer].
func NewTransformerDecoderLayer(rng *ops.RNG, width, heads, hidden int, options ...Option) *TransformerDecoderLayer {
	return configureTransformer("NewTransformerDecoderLayer", "", options, width, heads, hidden).decoderLayer(rng, width, heads, hidden)
}

func (s *settings) decoderLayer(rng *ops.RNG, width, heads, hidden int) *TransformerDecoderLayer {
	l := &TransformerDecoderLayer{*s.encoderLayer(rng, width, heads, hidden), s.attention(rng, width, heads), s.layerNorm(rng.Device(), width)}
	l.MultiheadAttn.Rotary = nil
	return l
}

// Decode is [TransformerDecoder.Decode] for one layer.
func (l *TransformerDecoderLayer) Decode(x, memory *ops.Tensor, options ...Option) *ops.Tensor {
	return (&TransformerDecoder{Layers: []*TransformerDecoderLayer{l}}).Decode(x, memory, options...)
}

// A TransformerDecoder is a stack of decoder layers.
type TransformerDecoder struct {
	Layers []*TransformerDecoderLayer
	Norm   *LayerNorm // or nil
}

// NewTransformerDecoder is [NewTransformerEncoder] for decoder layers.
func NewTransformerDecoder(rng *ops.RNG, layers, width, heads, hidden int, options ...Option) *TransformerDecoder {
	s := configureTransformer("NewTransformerDecoder", " FinalNorm", options, layers, width, heads, hidden)
	d := &TransformerDecoder{Norm: s.lastNorm(rng, width)}
	for range layers {
		d.Layers = append(d.Layers, s.decoderLayer(rng, width, heads, hidden))
	}
	return d
}

// NewCaches returns an empty cache for the self-attention of each layer, for [WithCache].
func (d *TransformerDecoder) NewCaches(batch, capacity int) (caches []*KVCache) {
	for _, l := range d.Layers {
		caches = append(caches, l.Base.SelfAttn.NewCache(batch, capacity))
	}
	return caches
}

// Decode transforms x [batch, tokens, width], given memory [batch, keys, width]. It takes [MemoryMask],
// [MemoryPaddingMask] and the options of [MultiheadAttention.Attend]. As in PyTorch, it is not
// [Causal] unless told.
func (d *TransformerDecoder) Decode(x, memory *ops.Tensor, options ...Option) *ops.Tensor {
	s := configure("Decode", decodingOptions, settings{}, options)
	for i, l := range d.Layers {
		x = l.Base.selfAttend(x, s.self, s.cache(i, len(d.Layers)))
		x = l.Base.residual(x, l.Base.Norm2, func(x *ops.Tensor) *ops.Tensor {
			return l.MultiheadAttn.attend(x, memory, memory, s.memory, nil)
		})
		x = l.Base.residual(x, l.Norm3, l.Base.feedForward)
	}
	return normalizeIf(d.Norm, x)
}
