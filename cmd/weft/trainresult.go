package main

import (
	"context"
	"slices"

	"github.com/weft-ml/weft/internal/training/ranks"
	"github.com/weft-ml/weft/nn"
	"github.com/weft-ml/weft/nn/lm"
	"github.com/weft-ml/weft/nn/lm/tokenizer"
	"github.com/weft-ml/weft/nn/train"
)

// validate returns the mean loss over the held-out text, or if that is long, over windows spread
// evenly through it.
func (t *trainer) validate() (float64, error) {
	whole := (t.text.heldOut.len() - 1) / t.context
	starts := make([]int, min(whole, t.validationWindows))
	for i := range starts {
		starts[i] = i * whole / len(starts) * t.context
	}
	from, to, weight := ranks.Share(t.dev, len(starts))
	model, sum := nn.Eval(t.model), 0.0
	for batch := range slices.Chunk(starts[from:to], (t.batch-1)/t.dev.Ranks()+1) {
		loss, err := model.Loss(t.text.heldOut.windows(t.dev, batch, t.context)).Item()
		if err != nil {
			return 0, err
		}
		sum += loss * float64(len(batch))
	}
	parts, err := ranks.Gather(t.dev, train.Scores{train.Loss: sum / float64(to-from) * weight})
	mean := 0.0
	for _, part := range parts {
		mean += part[train.Loss] / float64(len(parts))
	}
	return mean, err
}

// sample returns text drawn from the model.
func (t *trainer) sample(ctx context.Context) (string, error) {
	ids := []int{t.text.train.at(0)}
	options := []lm.GenerateOption{lm.MaxTokens(t.sampleTokens - 1), lm.Temperature(0.8), lm.Seed(t.seed)}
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
