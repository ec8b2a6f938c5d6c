package lm

import (
	"slices"

	"github.com/weft-ml/weft/nn"
	"github.com/weft-ml/weft/nn/internal/option"
	"github.com/weft-ml/weft/ops"
)

// A Source is the encoder of an encoder-decoder such as T5. It reads the input, and the [CrossAttention] in the
// decoder's blocks attends to its output.
type Source struct {
	Front  nn.Layer // maps an input to [batch, places, width]; if nil, the input is ids, and the decoder's Token does that
	Blocks []Layer
	Norm   nn.Layer // after the last block, or nil

	Dropout, LastDropout float64 // before the first block, and after Norm
	Start                int     // the token from which the decoder starts
}

// WithLayers returns a Builder whose [Builder.Blocks] makes as many as a key says. It is a copy, so that a family may
// also give it other sizes, for an encoder that differs from its decoder.
func (b *Builder) WithLayers(key string) *Builder {
	other := *b
	other.Layers = b.within(key, b.Int(key), maxLayers)
	return &other
}

// Source returns an encoder with the [Builder.Blocks] of that name, and decoder_start_token_id as its Start.
func (b *Builder) Source(name string, block func(b *Builder, layer int) Layer) *Source {
	s := &Source{Blocks: b.Blocks(name, block), Start: b.Int("decoder_start_token_id")}
	b.Require(0 <= s.Start && s.Start < b.Vocab, "decoder_start_token_id is %d, and the tokens are from 0 to %d", s.Start, b.Vocab-1)
	if !b.run.task.generates() {
		b.Refuse("embedding or classifying with an encoder-decoder")
	}
	return s
}

// A CrossAttention is the attention of a decoder's tokens to the output of its [Source].
type CrossAttention struct {
	Q, K, V, Out *Projection

	HeadDim int
	Scale   float64 // of the scores
	Dropout float64 // of the weights of the values

	layer int // of the memory
}

// CrossAttention is [Builder.Attention] for a [CrossAttention], which must lie within the transformer's Blocks.
func (b *Builder) CrossAttention() *CrossAttention {
	a := b.Attention()
	return &CrossAttention{HeadDim: a.HeadDim, Scale: a.Scale, Dropout: a.Dropout}
}

// heads maps x [batch, tokens, width] to [batch, heads, tokens, dim].
func (a *CrossAttention) heads(l *Projection, x *ops.Tensor) *ops.Tensor {
	return l.Forward(x).Unflatten(2, -1, a.HeadDim).Transpose(1, 2)
}

// Forward applies the attention.
func (a *CrossAttention) Forward(p *Pass, x *ops.Tensor) *ops.Tensor {
	m := p.memory
	option.Require("lm", m != nil, "an encoder-decoder needs the input of its encoder: use the model that Given returns")
	q, options := a.heads(a.Q, x), append(m.hide(), ops.Scale(a.Scale))
	if p.drops(q, a.Dropout) {
		options = append(options, ops.AttentionDropout(p.rng, a.Dropout))
	}
	y := q.Attention(m.keys[a.layer].Cast(q.DType()), m.values[a.layer].Cast(q.DType()), options...)
	return a.Out.Forward(y.Transpose(1, 2).Flatten(2, 3))
}

// A memory is what a decoder sees of a batch of inputs.
type memory struct {
	batch        int
	keys, values []*ops.Tensor // [batch, heads, places, dim], for each CrossAttention
	lengths      *ops.Tensor   // [batch], or nil
}

func (m *memory) tensors() []*ops.Tensor { return slices.Concat(m.keys, m.values) }

func (m *memory) free() {
	for _, t := range m.tensors() {
		t.Free()
	}
}

// row returns the memory of one input. That of a batch of one serves every text.
func (m *memory) row(i int) *memory {
	if m.batch == 1 {
		return m
	}
	one := &memory{batch: 1}
	for layer := range m.keys {
		one.keys, one.values = append(one.keys, m.keys[layer].NarrowAt(0, i, 1)), append(one.values, m.values[layer].NarrowAt(0, i, 1))
	}
	if m.lengths != nil {
		one.lengths = m.lengths.NarrowAt(0, i, 1)
	}
	return one
}

// hide returns the options that keep attention from the padding of the inputs.
func (m *memory) hide() []ops.AttentionOption {
	if m.lengths == nil {
		return nil
	}
	return []ops.AttentionOption{ops.KeyLength(m.lengths)}
}

// Given returns the decoder of an encoder-decoder, for a batch of inputs: ids [batch, tokens], or what the family's
// Front takes. If they are padded at the end, lengths [batch] says how many places of each count; otherwise it is nil.
//
// The result shares m's weights, and runs as any other model: Forward, Loss and Decode take the decoder's ids, and the
// prompts of generation are the decoder's first tokens, with its Start for an empty one. Each row or prompt goes with its input,
// or all with the only one. Gradients flow into the encoder, so a step of training calls Given anew:
//
//	loss := m.Given(ids, lengths).Loss(m.ShiftRight(labels), labels)
func (m *Model) Given(input, lengths *ops.Tensor) *Model {
	option.Require("Given", m.Source != nil, "a %s has no encoder", m.folder.family.Type)
	return m.with(m.read(m.NewPass(), input, lengths))
}

func (m *Model) with(seen *memory) *Model {
	given := *m
	given.memory = seen
	return &given
}

// read runs the encoder.
func (m *Model) read(p *Pass, input, lengths *ops.Tensor) *memory {
	s, front := m.Source, m.Source.Front
	if front == nil {
		m.checkIDs("Given", input, 0)
		front = m.Token
	}
	x := front.Forward(input)
	seen := &memory{batch: x.Size(0), lengths: lengths}
	option.Require("Given", lengths == nil || slices.Equal(lengths.Shape(), []int{seen.batch}) && lengths.DType().IsInt(),
		"the lengths must be integers [%d], or nil", seen.batch)
	p.Positions, p.Options = countFrom(0, x), seen.hide()
	x = p.Dropout(optional(s.Norm, m.runBlocks(p, s.Blocks, p.Dropout(x, s.Dropout))), s.LastDropout)
	for _, a := range nn.Find[*CrossAttention](m.Blocks) {
		seen.keys, seen.values = append(seen.keys, a.heads(a.K, x)), append(seen.values, a.heads(a.V, x))
	}
	return seen
}

// ShiftRight returns the ids [batch, tokens] from which the decoder of an encoder-decoder is to predict labels: its Start
// and all labels but the last. Those of -100, which pad a text and do not count, become Start too.
func (m *Model) ShiftRight(labels *ops.Tensor) *ops.Tensor {
	option.Require("ShiftRight", m.Source != nil, "a %s has no encoder", m.folder.family.Type)
	m.checkIDs("ShiftRight", labels, 0)
	return labels.MaskedFill(labels.Eq(-100), m.Source.Start).Narrow(1, 0, labels.Size(1)-1).Pad(m.Source.Start, 1, 0)
}
