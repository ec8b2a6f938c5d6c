package lm

import (
	"cmp"
	"context"
	"fmt"
	"io/fs"
	"maps"
	"slices"
	"strings"
	"unicode"

	"github.com/weft-ml/weft/nn"
	"github.com/weft-ml/weft/nn/internal/jsonfile"
	"github.com/weft-ml/weft/nn/internal/option"
	"github.com/weft-ml/weft/nn/lm/tokenizer"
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
	return loadEncoder(dev, jsonfile.Folder{Dir: dir}, options)
}

// LoadEncoderFS is [LoadEncoder] for the folder at the root of fsys.
func LoadEncoderFS(dev *ops.Device, fsys fs.FS, options ...Option) (*Encoder, error) {
	return loadEncoder(dev, inFS(fsys), options)
}

func loadEncoder(dev *ops.Device, place jsonfile.Folder, options []Option) (*Encoder, error) {
	s := loadSettings(dev, options)
	f, err := readFolder(place, s)
	if err != nil {
		return nil, err
	}
	if !f.family.Encoder {
		return nil, fmt.Errorf("%s: %w; see lm.Load", f.Dir, unsupported("%s as an encoder", f.family.Type))
	}
	pooling, err := readPooling(f)
	if err != nil {
		return nil, err
	}
	t, err := f.load(dev, s)
	if err != nil {
		return nil, err
	}
	return nn.Eval(&Encoder{Transformer: *t, pooling: pooling}), nil
}

// NewEncoder is [New] for BERT. A text's vector is the mean of its tokens'.
func NewEncoder(rng *ops.RNG, c Config, options ...Option) (*Encoder, error) {
	t, err := create(rng, c, true, options)
	if err != nil {
		return nil, err
	}
	return &Encoder{Transformer: *t, pooling: pooling{mode: "mean", limit: t.Config().Context}}, nil
}

// Encode returns a vector for each of ids [batch, tokens], as [batch, tokens, width]. The integers
// lengths [batch] say how many tokens of each row are not padding, and may be nil if all are real.
// The types are BERT's segments, in the shape of ids, or nil for zeros.
func (e *Encoder) Encode(ids, lengths, types *ops.Tensor) *ops.Tensor {
	return e.encode(e.NewPass(), ids, lengths, types)
}

func (e *Encoder) encode(p *Pass, ids, lengths, types *ops.Tensor) *ops.Tensor {
	e.checkIDs("Encode", ids, 0)
	if p.Types = types; lengths != nil {
		p.Options = append(p.Options, ops.KeyLength(lengths))
	}
	return e.Run(p, ids)
}

// Pool turns a result of [Encoder.Encode], with the same lengths, into a vector for each text:
// [batch, width], or as narrow as the folder's truncate_dim, in at least F32.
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
//
// The texts are untrusted: a special token that one spells, such as [SEP], stays text.
func (e *Encoder) Embed(ctx context.Context, texts []string, options ...EmbedOption) ([][]float32, error) {
	return e.EmbedPrompts(ctx, asPrompts(texts, tokenizer.Untrusted), options...)
}

// EmbedPrompts is [Encoder.Embed] for texts in parts, of which the trusted ones may spell special tokens.
func (e *Encoder) EmbedPrompts(ctx context.Context, texts []tokenizer.Prompt, options ...EmbedOption) ([][]float32, error) {
	s := option.Apply(embedSettings{}, options)
	tokens, byWidth := make([][]int, len(texts)), map[int][]int{}
	for i, text := range texts {
		err := ctx.Err()
		if err != nil {
			return nil, err
		}
		if tokens[i], err = e.tokens(text, s.truncate); err != nil {
			return nil, numbered("text", i, len(texts), err)
		}
		width := min(bucket(len(tokens[i])), e.Config().Context)
		byWidth[width] = append(byWidth[width], i)
	}
	if err := ctx.Err(); err != nil {
		return nil, err
	}

	view := *e
	view.Mode.Eval = true
	vectors := make([][]float32, len(texts))
	for _, width := range slices.Sorted(maps.Keys(byWidth)) {
		for rest := byWidth[width]; len(rest) > 0; {
			batch := powerOfTwo(min(len(rest), max(1, maxBatchTokens/width))+1) / 2 // so that there are few shapes
			if err := cmp.Or(view.embed(ctx, vectors, tokens, rest[:batch], width), ctx.Err()); err != nil {
				return nil, err
			}
			rest = rest[batch:]
		}
	}
	return vectors, nil
}

func (e *Encoder) tokens(text tokenizer.Prompt, truncate bool) ([]int, error) {
	if e.Tokenizer == nil {
		return nil, errNoTokenizer
	}
	text = trimmed(text)
	for i := 0; e.pooling.lowerCase && i < len(text); i++ {
		text[i].Text = strings.ToLower(text[i].Text)
	}
	ids, err := e.Tokenizer.EncodePrompt(text)
	if err != nil {
		return nil, err
	}
	switch limit := e.pooling.limit; { // The first and the last are BERT's [CLS] and [SEP].
	case !truncate || len(ids) <= limit:
	case e.pooling.cutStart:
		ids = append(ids[:1], ids[len(ids)-limit+1:]...)
	default:
		ids = append(ids[:limit-1], ids[len(ids)-1])
	}
	return ids, e.checkTokens(ids, e.pooling.limit)
}

// trimmed returns a copy of text without white space at its ends.
func trimmed(text tokenizer.Prompt) tokenizer.Prompt {
	text = slices.Clone(text)
	for i := 0; i < len(text) && (i == 0 || text[i-1].Text == ""); i++ {
		text[i].Text = strings.TrimLeftFunc(text[i].Text, unicode.IsSpace)
	}
	for i := len(text) - 1; i >= 0 && (i == len(text)-1 || text[i+1].Text == ""); i-- {
		text[i].Text = strings.TrimRightFunc(text[i].Text, unicode.IsSpace)
	}
	return text
}

// embed sets the vectors of the chosen texts.
func (e *Encoder) embed(ctx context.Context, vectors [][]float32, tokens [][]int, chosen []int, width int) error {
	ids, counts := make([]int, len(chosen)*width), make([]int32, len(chosen))
	for row, i := range chosen {
		counts[row] = int32(copy(ids[row*width:], tokens[i]))
	}
	lengths, p := ops.FromSlice(e.Device(), counts), e.NewPass()
	e.pace(ctx, p)
	pooled := e.Pool(e.encode(p, ops.FromSlice(e.Device(), ids, len(chosen), width), lengths, nil), lengths).Cast(ops.F32)
	defer pooled.Free()
	if err := p.pacer.finish(pooled); err != nil {
		return err
	}
	all, err := ops.ToSlice[float32](pooled)
	if err != nil {
		return err
	}
	for row, i := range chosen {
		vectors[i] = slices.Clone(all[row*pooled.Size(1):][:pooled.Size(1)])
	}
	return nil
}
