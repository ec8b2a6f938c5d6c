package lm

import (
	"context"
	"slices"

	"github.com/weft-ml/weft/nn/internal/option"
	"github.com/weft-ml/weft/nn/lm/tokenizer"
	"github.com/weft-ml/weft/ops"
)

// A Batch is texts or pairs that have been tokenized for [Encoder.Forward] or [Classifier.Forward]. It holds nothing on
// the device, so any goroutine may prepare one. Its texts run end to end, without padding.
type Batch struct {
	Tokens []tokenizer.Encoding // of each text; only a classifier of tokens has their words and offsets

	inputs []input
	prompt int // how many tokens at the start of each text are left out of pooling
}

// longest returns the most tokens in a text.
func (b *Batch) longest() (n int) {
	for _, tokens := range b.Tokens {
		n = max(n, len(tokens))
	}
	return n
}

// padded returns a value for each token, [texts, longest], and fill where there is none.
func (b *Batch) padded(dev *ops.Device, fill int, value func(text, at int) int) *ops.Tensor {
	width := b.longest()
	all := slices.Repeat([]int32{int32(fill)}, len(b.Tokens)*width)
	for text, tokens := range b.Tokens {
		for at := range tokens {
			all[text*width+at] = int32(value(text, at))
		}
	}
	return ops.FromSlice(dev, all, len(b.Tokens), width)
}

// states are the results of the last block for some texts.
type states struct {
	x       *ops.Tensor // [texts, tokens, width], which is meaningless beyond a text's length
	lengths *ops.Tensor // [texts]
}

// runRows is [Transformer.Run] for texts in rows, whose lengths may be nil. Unlike that, it applies a decoder's last norm.
func (t *Transformer) runRows(p *Pass, ids, lengths *ops.Tensor) *ops.Tensor {
	switch {
	case t.folder.spec.causal: // Nothing sees the padding, which comes last.
		p.Options = append(p.Options, ops.Causal())
	case lengths == nil:
	case slices.ContainsFunc(t.folder.spec.caches, func(c CacheShape) bool { return c.Window > 0 }):
		// KeyLength would align the windows at the last key, so each row is a packed sequence.
		offsets := ops.Stack(1, lengths.Mul(0), lengths)
		p.Options = append(p.Options, ops.PackedSequences(offsets, offsets))
	default:
		p.Options = append(p.Options, ops.KeyLength(lengths))
	}
	if lengths != nil {
		p.Lengths = lengths.Unsqueeze(1)
	}
	if t.folder.family.Encoder {
		return t.Run(p, ids)
	}
	return optional(t.Norm, t.Run(p, ids))
}

// runBatch packs the texts into one row, unless they fill rows of their own or the family cannot have that.
func (t *Transformer) runBatch(p *Pass, b *Batch) states {
	option.Require("Forward", len(b.Tokens) > 0, "the batch has no text")
	dev, n := t.Device(), len(b.Tokens)
	lengths, offsets := make([]int32, n), make([]int32, n+1)
	var ids, types, positions, textLengths []int32
	for i, tokens := range b.Tokens {
		option.Require("Forward", 0 < len(tokens) && len(tokens) <= t.folder.spec.Context, "text %d has %d tokens, and the context is %d", i, len(tokens), t.folder.spec.Context)
		lengths[i], offsets[i+1] = int32(len(tokens)), offsets[i]+int32(len(tokens))
		next := t.FirstPosition
		for _, token := range tokens {
			position := token.ID
			if token.ID != t.FirstPosition-1 {
				position, next = next, next+1
			}
			ids, types = append(ids, int32(token.ID)), append(types, int32(token.Type))
			positions, textLengths = append(positions, int32(position)), append(textLengths, lengths[i])
		}
	}
	s, even := states{lengths: ops.FromSlice(dev, lengths)}, len(ids) == n*b.longest()
	place := func(values []int32) *ops.Tensor { return ops.FromSlice(dev, values, 1, len(values)) }
	if even || t.folder.family.Unpacked {
		place = func(values []int32) *ops.Tensor {
			return b.padded(dev, 0, func(text, at int) int { return int(values[int(offsets[text])+at]) })
		}
	}
	if t.folder.givesTypes() {
		p.Types = place(types)
	}
	switch {
	case even:
		s.x = t.runRows(p, place(ids), nil)
	case t.folder.family.Unpacked:
		s.x = t.runRows(p, place(ids), s.lengths)
	default:
		bounds := ops.FromSlice(dev, offsets)
		p.Positions, p.Lengths, p.Options = place(positions), place(textLengths), append(p.Options, ops.PackedSequences(bounds, bounds))
		s.x = b.padded(dev, 0, func(text, at int) int { return int(offsets[text]) + at }).Embedding(t.runRows(p, place(ids), nil).Select(0, 0))
	}
	return s
}

// passTokens is the most tokens that run together, unless one text has more.
func (t *Transformer) passTokens() int {
	if onCUDA(t.Device()) {
		return 16384
	}
	return 2048
}

// infer runs any number of texts, those of like lengths together, without dropout. It returns each one's row of what
// forward makes of them, which is [texts, ...].
func (t *Transformer) infer(ctx context.Context, all *Batch, forward func(*Pass, *Batch) *ops.Tensor) ([][]float32, error) {
	order := make([]int, len(all.Tokens))
	for i := range order {
		order[i] = i
	}
	slices.SortStableFunc(order, func(i, j int) int { return len(all.Tokens[j]) - len(all.Tokens[i]) })
	rows := make([][]float32, len(order))
	for len(order) > 0 && ctx.Err() == nil {
		chosen := order[:min(len(order), max(1, t.passTokens()/len(all.Tokens[order[0]])))]
		b := &Batch{prompt: all.prompt}
		for _, i := range chosen {
			b.Tokens = append(b.Tokens, all.Tokens[i])
		}
		values, err := t.inferBatch(ctx, b, forward)
		if err != nil {
			return nil, err
		}
		size := len(values) / len(chosen)
		for row, i := range chosen {
			rows[i] = slices.Clone(values[row*size:][:size])
		}
		order = order[len(chosen):]
	}
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	return rows, nil
}

func (t *Transformer) inferBatch(ctx context.Context, b *Batch, forward func(*Pass, *Batch) *ops.Tensor) ([]float32, error) {
	p := new(Pass)
	t.pace(ctx, p)
	result := forward(p, b).Cast(ops.F32)
	defer result.Free()
	if err := p.pacer.finish(result); err != nil {
		return nil, err
	}
	return ops.ToSlice[float32](result)
}
