package lm

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/weft-ml/weft/nn/internal/option"
	"github.com/weft-ml/weft/nn/lm/tokenizer"
)

// A TextOption says how an [Encoder] or a [Classifier] reads texts. One that does not apply panics.
type TextOption func(*textSettings)

type textSettings struct {
	option.Guard
	truncate bool
	count    *int
	prompt   func(*sentences) (string, error) // nil for the model's default
}

const (
	classifierOptions = "Truncate CountTokens"
	encoderOptions    = classifierOptions + " WithPrompt PromptName AsQuery AsDocument"
)

func configureTexts(op, accepted string, options []TextOption) *textSettings {
	return option.Apply(textSettings{Guard: option.Guard{Op: op, Accepted: accepted}}, options)
}

// Truncate cuts a text that is too long, as sentence-transformers does, instead of refusing it. Of a pair, the longer text is cut first.
func Truncate() TextOption {
	return option.Named("Truncate", func(s *textSettings) { s.truncate = true })
}

// CountTokens adds to total the number of tokens that the model is given.
func CountTokens(total *int) TextOption {
	return option.Named("CountTokens", func(s *textSettings) { s.count = total })
}

// A TextError says which of several texts or pairs a model cannot take.
type TextError struct {
	Index int
	Err   error
}

func (e *TextError) Error() string { return fmt.Sprintf("text %d: %v", e.Index, e.Err) }

// Unwrap returns e.Err.
func (e *TextError) Unwrap() error { return e.Err }

// A Pair is two texts that a model reads together, such as a query and a document.
type Pair struct{ First, Second string }

// An input is a text, or a pair if second is not nil.
type input struct{ first, second tokenizer.Prompt }

func singles(texts []string) []input {
	all := make([]input, len(texts))
	for i, text := range texts {
		all[i].first = tokenizer.Prompt{tokenizer.Untrusted(text)}
	}
	return all
}

func paired(pairs []Pair) []input {
	all := make([]input, len(pairs))
	for i, pair := range pairs {
		all[i] = input{tokenizer.Prompt{tokenizer.Untrusted(pair.First)}, tokenizer.Prompt{tokenizer.Untrusted(pair.Second)}}
	}
	return all
}

// read tokenizes inputs, and checks that the model can take them. Only a classifier of tokens gets offsets.
func (t *Transformer) read(ctx context.Context, s *textSettings, inputs []input) (*Batch, error) {
	if t.Tokenizer == nil {
		return nil, errNoTokenizer
	}
	how := t.folder.sentences
	var options []tokenizer.Option
	if !t.folder.spec.task.perToken {
		options = append(options, tokenizer.WithoutOffsets())
	}
	if s.truncate {
		options = append(options, tokenizer.Truncate(how.limit))
	}
	b := &Batch{Tokens: make([]tokenizer.Encoding, len(inputs)), inputs: inputs}
	for i, in := range inputs {
		err := ctx.Err()
		if err != nil {
			return nil, err
		}
		if in.second == nil {
			b.Tokens[i], err = t.Tokenizer.Tokenize(t.lowered(in.first), options...)
		} else {
			b.Tokens[i], err = t.Tokenizer.TokenizePair(t.lowered(in.first), t.lowered(in.second), options...)
		}
		if err != nil {
			return nil, &TextError{i, err}
		}
	}
	return b, t.admit(s, b)
}

// admit checks the tokens of a batch, and counts them.
func (t *Transformer) admit(s *textSettings, b *Batch) error {
	total := 0
	for i, tokens := range b.Tokens {
		if err := t.checkTokens(tokens.IDs(), t.folder.sentences.limit); err != nil {
			return &TextError{i, err}
		}
		total += len(tokens)
	}
	if s.count != nil {
		*s.count += total
	}
	return nil
}

// lowered applies the do_lower_case of sentence-transformers.
func (t *Transformer) lowered(text tokenizer.Prompt) tokenizer.Prompt {
	if !t.folder.sentences.lowerCase {
		return text
	}
	text = slices.Clone(text)
	for i, part := range text {
		if id, ok := t.Tokenizer.ID(part.Text); !ok || !part.Trusted || !t.Tokenizer.IsControl(id) {
			text[i].Text = strings.ToLower(part.Text)
		}
	}
	return text
}
