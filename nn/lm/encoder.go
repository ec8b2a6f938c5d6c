package lm

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/weft-ml/weft/nn"
	"github.com/weft-ml/weft/ops"
)

const maxBatchTokens = 4096 // in one pass of Embed, unless one text has more

// An Encoder is BERT, with the pooling by which sentence-transformers makes one vector of a text.
type Encoder struct {
	Transformer

	pooling pooling
}

// LoadEncoder is [Load] for BERT. Its pooler and the heads that it was pretrained with take no part,
// and are saved again as they came. If the folder says nothing of pooling, a text's vector is the
// mean of its tokens'.
func LoadEncoder(dev *ops.Device, dir string, options ...Option) (*Encoder, error) {
	f, err := readFolder(dir)
	if err != nil {
		return nil, err
	}
	if !f.spec.encoder {
		return nil, fmt.Errorf("%s: %w; see lm.Load", dir, unsupported("%s as an encoder", f.spec.Architecture))
	}
	e := new(Encoder)
	if e.pooling, err = readPooling(f); err != nil {
		return nil, err
	}
	if err := e.load(dev, f, options); err != nil {
		return nil, err
	}
	return nn.Eval(e), nil
}

// Encode returns a vector for each of ids [batch, tokens], as [batch, tokens, width]. The integers
// lengths [batch] say how many tokens of each row are not padding, and may be nil if all are real.
// The types are BERT's segments, in the shape of ids, or nil for zeros.
func (e *Encoder) Encode(ids, lengths, types *ops.Tensor) *ops.Tensor {
	e.checkIDs("Encode", ids, 0)
	if types == nil {
		types = ops.Zeros(ids.Device(), ops.I32, 1, 1)
	}
	p := e.newPass(nil)
	if lengths != nil {
		p.attention = append(p.attention, ops.KeyLength(lengths))
	}
	return e.run(p, ids, nil, types)
}

// Pool turns a result of [Encoder.Encode], with the same lengths, into a vector for each text:
// [batch, width], in at least F32.
func (e *Encoder) Pool(x, lengths *ops.Tensor) *ops.Tensor {
	if lengths == nil {
		lengths = ops.Full(x.Device(), ops.I32, x.Size(1), x.Size(0))
	}
	return e.pooling.apply(x.Cast(x.DType().Compute()), lengths)
}

// An EmbedOption configures [Encoder.Embed].
type EmbedOption func(*embedSettings)

type embedSettings struct{ truncate bool }

// Truncate cuts a text that is too long, as sentence-transformers does, instead of refusing it.
func Truncate() EmbedOption { return func(s *embedSettings) { s.truncate = true } }

// Embed returns a vector for each text, without dropout. Texts of like lengths are run together. One with
// more tokens than the context, or than the folder's max_seq_length or else model_max_length, is an [ErrTooLong].
func (e *Encoder) Embed(ctx context.Context, texts []string, options ...EmbedOption) ([][]float32, error) {
	var s embedSettings
	for _, set := range options {
		set(&s)
	}
	tokens, byWidth := make([][]int, len(texts)), map[int][]int{}
	for i, text := range texts {
		var err error
		if tokens[i], err = e.tokens(text, s.truncate); err != nil {
			return nil, numbered("text", i, len(texts), err)
		}
		width := min(bucket(len(tokens[i])), e.Config().Context)
		byWidth[width] = append(byWidth[width], i)
	}

	view := *e
	view.Mode.Eval = true
	vectors := make([][]float32, len(texts))
	for _, width := range slices.Sorted(maps.Keys(byWidth)) {
		for rest := byWidth[width]; len(rest) > 0; {
			if err := ctx.Err(); err != nil {
				return nil, err
			}
			batch := powerOfTwo(min(len(rest), max(1, maxBatchTokens/width))+1) / 2 // so that there are few shapes
			if err := view.embed(vectors, tokens, rest[:batch], width); err != nil {
				return nil, err
			}
			rest = rest[batch:]
		}
	}
	return vectors, nil
}

func (e *Encoder) tokens(text string, truncate bool) ([]int, error) {
	if e.Tokenizer == nil {
		return nil, errNoTokenizer
	}
	if e.pooling.lowerCase {
		text = strings.ToLower(text)
	}
	ids, err := e.Tokenizer.Encode(strings.TrimSpace(text))
	if err != nil {
		return nil, err
	}
	if limit := e.pooling.limit; truncate && len(ids) > limit {
		ids = append(ids[:limit-1], ids[len(ids)-1]) // The last is BERT's separator.
	}
	return ids, e.checkTokens(ids, e.pooling.limit)
}

// embed sets the vectors of the chosen texts.
func (e *Encoder) embed(vectors [][]float32, tokens [][]int, chosen []int, width int) error {
	ids, counts := make([]int, len(chosen)*width), make([]int32, len(chosen))
	for row, i := range chosen {
		counts[row] = int32(copy(ids[row*width:], tokens[i]))
	}
	lengths := ops.FromSlice(e.Device(), counts)
	pooled := e.Pool(e.Encode(ops.FromSlice(e.Device(), ids, len(chosen), width), lengths, nil), lengths).Cast(ops.F32)
	defer pooled.Free()
	all, err := ops.ToSlice[float32](pooled)
	if err != nil {
		return err
	}
	for row, i := range chosen {
		vectors[i] = slices.Clone(all[row*pooled.Size(1):][:pooled.Size(1)])
	}
	return nil
}
