package main

import (
	"context"

	"github.com/weft-ml/weft/internal/training/ranks"
	"github.com/weft-ml/weft/nn"
	"github.com/weft-ml/weft/nn/lm"
	"github.com/weft-ml/weft/nn/lm/tokenizer"
	"github.com/weft-ml/weft/nn/train"
)

// validate returns the mean loss over what is held out.
func (t *trainer) validate() (float64, error) {
	own, err := t.text.validate(t, nn.Eval(t.model))
	if err != nil {
		return 0, err
	}
	parts, err := ranks.Gather(t.dev, train.Scores{train.Loss: own})
	mean := 0.0
	for _, part := range parts {
		mean += part[train.Loss] / float64(len(parts))
	}
	return mean, err
}

// sample returns text drawn from the model.
func (t *trainer) sample(ctx context.Context) (string, error) {
	ids := t.text.opening()
	options := []lm.GenerateOption{lm.MaxTokens(t.sampleTokens - 1), lm.Temperature(0.8), lm.Seed(t.seed)}
	defer t.model.FreeCache()
	for token, err := range t.model.GenerateTokens(ctx, [][]int{ids}, options...) {
		if err != nil {
			return "", err
		}
		if token.ID < t.model.Tokenizer.Size() {
			ids = append(ids, token.ID)
		}
	}
	text, err := t.model.Tokenizer.Decode(ids, tokenizer.SkipSpecial())
	return harmless(text), err
}
