// Package schema holds what a language model writes to a JSON Schema, by masking the tokens that would break it. [Fill]
// makes a Go value of that.
//
// A keyword that cannot be enforced is an error that matches [errors.ErrUnsupported]. So a text that ends by itself is valid.
package schema

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/weft-ml/weft/nn/internal/jsonfile"
	"github.com/weft-ml/weft/nn/lm"
	"github.com/weft-ml/weft/nn/lm/internal/grammar"
	"github.com/weft-ml/weft/nn/lm/tokenizer"
)

// ErrUnfinished is the error for a value that was cut short, as by [lm.MaxTokens].
var ErrUnfinished = errors.New("the model's JSON was cut short")

// A Schema is a compiled JSON Schema. It is safe for concurrent use.
type Schema struct {
	text []byte
	rule *grammar.Rule
}

// Parse compiles a JSON Schema of at most 1 MiB.
func Parse(text []byte) (*Schema, error) {
	text = jsonfile.Text(text)
	rule, err := grammar.FromSchema(text)
	if err != nil {
		return nil, err
	}
	return &Schema{text, grammar.Sequence(grammar.Space, rule)}, nil
}

// JSON returns the schema as text, as a prompt may want to show it.
func (s *Schema) JSON() json.RawMessage { return slices.Clone(s.text) }

// Guide returns a guide for one text. Pass the method to [lm.WithGuide].
func (s *Schema) Guide(tok *tokenizer.Tokenizer) lm.Guide { return grammar.NewGuide(s.rule, tok) }

// Fill has a model continue a prompt with a value of type T, as [For] describes it. Without [lm.MaxTokens], the value may fill
// the context. The model does not see the schema, so the prompt should say what is wanted. Package chat has Fill for messages.
func Fill[T any](ctx context.Context, model *lm.Model, prompt tokenizer.Prompt, options ...lm.GenerateOption) (value T, err error) {
	s, err := For[T]()
	if err != nil {
		return value, err
	}
	if model.Tokenizer == nil {
		return value, errors.New("the model has no tokenizer")
	}
	ids, err := model.Tokenizer.EncodePrompt(prompt)
	if err != nil {
		return value, err
	}
	var text strings.Builder
	var last lm.Step
	for last, err = range model.Stream(ctx, ids, slices.Concat([]lm.GenerateOption{lm.MaxTokens(math.MaxInt), lm.WithGuide(s.Guide)}, options)...) {
		text.WriteString(last.Text)
	}
	switch {
	case err != nil:
		return value, err
	case last.Finish != lm.Guided && last.Finish != lm.Stopped:
		return value, fmt.Errorf("%w after %d tokens", ErrUnfinished, last.Usage.Generated)
	}
	err = json.Unmarshal([]byte(text.String()), &value)
	return value, err
}
