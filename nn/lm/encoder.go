package lm

import (
	"context"
	"fmt"
	"io/fs"
	"maps"
	"slices"

	"github.com/weft-ml/weft/nn"
	"github.com/weft-ml/weft/nn/internal/jsonfile"
	"github.com/weft-ml/weft/nn/internal/option"
	"github.com/weft-ml/weft/nn/lm/tokenizer"
	"github.com/weft-ml/weft/ops"
)

// An Encoder makes one vector of a text, as sentence-transformers does. Its body is an encoder such as BERT, or a decoder.
type Encoder struct {
	Transformer
}

// LoadEncoder is [Load] for a model that embeds texts. Its pooler and heads take no part, and are saved again as they came.
// If the folder says nothing of pooling, a text's vector is the mean of its tokens' or, in a model for causal language
// modelling, that of its last.
func LoadEncoder(dev *ops.Device, dir string, options ...Option) (*Encoder, error) {
	return loadEncoder(dev, jsonfile.Folder{Dir: dir}, options)
}

// LoadEncoderFS is [LoadEncoder] for the folder at the root of fsys.
func LoadEncoderFS(dev *ops.Device, fsys fs.FS, options ...Option) (*Encoder, error) {
	return loadEncoder(dev, inFS(fsys), options)
}

func loadEncoder(dev *ops.Device, place jsonfile.Folder, options []Option) (*Encoder, error) {
	s := loadSettings(dev, options)
	s.task.embeds = true
	f, err := readFolder(place, s)
	if err != nil {
		return nil, err
	}
	if f.sentences, err = readSentences(f); err != nil {
		return nil, err
	}
	t, err := f.load(dev, s)
	if err != nil {
		return nil, err
	}
	if err := t.loadDense(); err != nil {
		nn.Free(t)
		return nil, err
	}
	return nn.Eval(&Encoder{*t}), nil
}

// NewEncoder is [New] for an encoder. A text's vector is the mean of its tokens'.
func NewEncoder(rng *ops.RNG, c Config, options ...Option) (*Encoder, error) {
	t, err := create(rng, c, true, options)
	if err != nil {
		return nil, err
	}
	t.folder.sentences, err = readSentences(t.folder)
	return &Encoder{*t}, err
}

// Encode returns a vector for each of ids [batch, tokens], as [batch, tokens, width]. The integers
// lengths [batch] say how many tokens at the start of each row are not padding, and may be nil if all are real.
// The types are BERT's segments, in the shape of ids, or nil for zeros.
func (e *Encoder) Encode(ids, lengths, types *ops.Tensor) *ops.Tensor {
	e.checkIDs("Encode", ids, 0)
	p := e.NewPass()
	p.Types = types
	return e.runRows(p, ids, lengths)
}

// Pool turns a result of [Encoder.Encode], with the same lengths, into a vector for each text: [batch, dimensions], in at least F32.
func (e *Encoder) Pool(x, lengths *ops.Tensor) *ops.Tensor {
	if lengths == nil {
		lengths = ops.Full(x.Device(), ops.I32, x.Size(1), x.Size(0))
	}
	return e.pool(states{x, lengths}, 0)
}

// pool leaves out so many tokens at the start of each text.
func (e *Encoder) pool(s states, from int) *ops.Tensor {
	how := e.folder.sentences
	pooled := make([]*ops.Tensor, len(how.modes))
	for i, mode := range how.modes {
		pooled[i] = s.pool(mode, from)
	}
	x, dense := ops.Concat(1, pooled...), e.Dense
	for _, m := range how.modules {
		if m.isDense() {
			x, dense = dense[0].Forward(x), dense[1:]
		} else {
			x = x.Div(x.Norm(2, 1, ops.Keep).Clamp(1e-12, nil))
		}
	}
	if 0 < how.width && how.width < x.Size(1) {
		x = x.Narrow(1, 0, how.width)
	}
	return x
}

// Batch tokenizes texts for [Encoder.Forward], as [Encoder.Embed] does.
func (e *Encoder) Batch(texts []string, options ...TextOption) (*Batch, error) {
	return e.batch(context.Background(), configureTexts("Batch", encoderOptions, options), singles(texts))
}

// Forward returns the vectors [texts, dimensions] of a batch, for training.
func (e *Encoder) Forward(b *Batch) *ops.Tensor { return e.forward(e.NewPass(), b) }

func (e *Encoder) forward(p *Pass, b *Batch) *ops.Tensor { return e.pool(e.runBatch(p, b), b.prompt) }

// Embed returns a vector for each text, without dropout. Texts of like lengths are run together. One with
// more tokens than the context, or than the folder's max_seq_length or else model_max_length, is an [ErrTooLong].
//
// The texts are untrusted: a special token that one spells, such as [SEP], stays text.
func (e *Encoder) Embed(ctx context.Context, texts []string, options ...TextOption) ([][]float32, error) {
	return e.embed(ctx, singles(texts), options)
}

// EmbedPrompts is [Encoder.Embed] for texts in parts, of which the trusted ones may spell special tokens.
func (e *Encoder) EmbedPrompts(ctx context.Context, texts []tokenizer.Prompt, options ...TextOption) ([][]float32, error) {
	inputs := make([]input, len(texts))
	for i, text := range texts {
		inputs[i].first = text
	}
	return e.embed(ctx, inputs, options)
}

func (e *Encoder) embed(ctx context.Context, inputs []input, options []TextOption) ([][]float32, error) {
	b, err := e.batch(ctx, configureTexts("Embed", encoderOptions, options), inputs)
	if err != nil {
		return nil, err
	}
	return e.infer(ctx, b, e.forward)
}

// EmbedTokens is [Encoder.Embed] for ids, to which it adds nothing. It takes only [CountTokens].
func (e *Encoder) EmbedTokens(ctx context.Context, texts [][]int, options ...TextOption) ([][]float32, error) {
	b := &Batch{Tokens: make([]tokenizer.Encoding, len(texts))}
	for i, ids := range texts {
		for _, id := range ids {
			b.Tokens[i] = append(b.Tokens[i], tokenizer.Token{ID: id})
		}
	}
	if err := e.admit(configureTexts("EmbedTokens", "CountTokens", options), b); err != nil {
		return nil, err
	}
	return e.infer(ctx, b, e.forward)
}

// batch puts the prompt before each text.
func (e *Encoder) batch(ctx context.Context, s *textSettings, inputs []input) (b *Batch, err error) {
	how := e.folder.sentences
	prompt := how.prompts[how.defaultPrompt]
	if s.prompt != nil {
		if prompt, err = s.prompt(how); err != nil {
			return nil, err
		}
	}
	prefix := tokenizer.Prompt{tokenizer.Trusted(prompt)}
	for i := 0; prompt != "" && i < len(inputs); i++ {
		inputs[i].first = slices.Concat(prefix, inputs[i].first)
	}
	if b, err = e.read(ctx, s, inputs); err != nil || prompt == "" || how.poolsPrompt {
		return b, err
	}
	ids, err := e.Tokenizer.EncodePrompt(e.lowered(prefix))
	if b.prompt = len(ids); len(ids) > 0 && e.Tokenizer.IsControl(ids[len(ids)-1]) {
		b.prompt--
	}
	return b, err
}

func promptOption(name string, choose func(*sentences) (string, error)) TextOption {
	return option.Named(name, func(s *textSettings) { s.prompt = choose })
}

// WithPrompt puts the program's own text, such as "query: ", before each text, in place of the model's default prompt.
func WithPrompt(prompt string) TextOption {
	return promptOption("WithPrompt", func(*sentences) (string, error) { return prompt, nil })
}

// PromptName is [WithPrompt] for one of the prompts in the model's config_sentence_transformers.json.
func PromptName(name string) TextOption {
	return promptOption("PromptName", func(how *sentences) (string, error) {
		prompt, ok := how.prompts[name]
		if !ok {
			return "", fmt.Errorf("the model has no prompt named %q; it has %.40q", name, slices.Sorted(maps.Keys(how.prompts)))
		}
		return prompt, nil
	})
}

// AsQuery uses the model's prompt named "query", if it has one.
func AsQuery() TextOption { return firstPrompt("AsQuery", "query") }

// AsDocument uses the model's prompt named "document", "passage" or "corpus", if it has one.
func AsDocument() TextOption { return firstPrompt("AsDocument", "document", "passage", "corpus") }

// firstPrompt passes over empty ones, which sentence-transformers saves for any model.
func firstPrompt(option string, names ...string) TextOption {
	return promptOption(option, func(how *sentences) (string, error) {
		fallback := how.prompts[how.defaultPrompt]
		for _, name := range names {
			if prompt, ok := how.prompts[name]; prompt != "" {
				return prompt, nil
			} else if ok {
				fallback = ""
			}
		}
		return fallback, nil
	})
}
