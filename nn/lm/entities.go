package lm

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/weft-ml/weft/nn/lm/tokenizer"
	"github.com/weft-ml/weft/ops"
)

// A TokenPrediction is the label of one token of a text, which came from text[Start:End].
type TokenPrediction struct {
	tokenizer.Token
	Prediction
}

var errNotPerToken = errors.New("the model classifies texts, and not tokens")

// ClassifyTokens returns the label of each token of each text, without the template's tokens. The scores are probabilities.
func (c *Classifier) ClassifyTokens(ctx context.Context, texts []string, options ...TextOption) ([][]TokenPrediction, error) {
	if !c.PerToken() {
		return nil, errNotPerToken
	}
	b, err := c.read(ctx, configureTexts("ClassifyTokens", classifierOptions, options), singles(texts))
	if err != nil {
		return nil, err
	}
	rows, err := c.infer(ctx, b, func(p *Pass, b *Batch) *ops.Tensor { return c.forward(p, b).Softmax(-1) })
	if err != nil {
		return nil, err
	}
	all, labels := make([][]TokenPrediction, len(rows)), len(c.folder.spec.task.labels)
	for i, scores := range rows {
		for at, token := range b.Tokens[i] {
			if token.Text == 0 {
				all[i] = append(all[i], TokenPrediction{token, c.predict(slices.Clip(scores[at*labels:][:labels]))})
			}
		}
	}
	return all, nil
}

// An Entity is a part of a text, text[Start:End], with a label such as "PER".
type Entity struct {
	Label      string
	Start, End int
	Score      float32 // the mean of its words'
}

// outside is the label of what is in no entity.
const outside = "O"

// A tag is a label taken apart. B-PER begins an entity of the kind PER, and I-PER or a bare PER goes on with one.
// E- and L- end one, and S- and U- are a whole one.
type tag struct {
	kind         string
	begins, ends bool
}

func parseTag(label string) tag {
	if prefix, kind, ok := strings.Cut(label, "-"); ok && len(prefix) == 1 && strings.Contains("BIELSU", prefix) {
		return tag{kind, strings.Contains("BSU", prefix), strings.Contains("ELSU", prefix)}
	}
	return tag{kind: label}
}

// Entities returns those of each text, in order. A word has the label of its first token, and neighbouring words of one kind are
// joined unless their labels' prefixes part them, as with the aggregation strategy "first" of transformers.
func (c *Classifier) Entities(ctx context.Context, texts []string, options ...TextOption) ([][]Entity, error) {
	predictions, err := c.ClassifyTokens(ctx, texts, options...)
	if err != nil {
		return nil, err
	}
	all := make([][]Entity, len(texts))
	for i, text := range texts {
		tokens := make(tokenizer.Encoding, len(predictions[i]))
		for at, p := range predictions[i] {
			tokens[at] = p.Token
		}
		before, joined := tag{ends: true}, 0
		for _, w := range words(text, tokens) {
			p := predictions[i][w.first]
			now := parseTag(p.Label)
			switch {
			case p.Label == outside:
			case now.begins || before.ends || now.kind != before.kind:
				all[i], joined = append(all[i], Entity{now.kind, w.start, w.end, p.Score}), 1
			default:
				e := &all[i][len(all[i])-1]
				joined++
				e.End, e.Score = w.end, e.Score+(p.Score-e.Score)/float32(joined)
			}
			before = now
			before.ends = now.ends || p.Label == outside
		}
	}
	return all, nil
}

// A word is text[start:end], without white space around it, and starts with the token first.
type word struct{ first, start, end int }

// words returns those of the tokenizer. As SentencePiece's end only at spaces, it also parts tokens at
// punctuation, and in scripts that have no spaces.
func words(text string, tokens tokenizer.Encoding) (all []word) {
	for at, token := range tokens {
		switch last := len(all) - 1; {
		case token.Text != 0:
		case last < 0 || token.Word != tokens[at-1].Word || token.Start >= all[last].end && parts(text[all[last].start:token.Start], text[token.Start:]):
			all = append(all, word{at, token.Start, token.End})
		default:
			all[last].end = max(all[last].end, token.End)
		}
	}
	for i, w := range all {
		inner := strings.TrimLeftFunc(text[w.start:w.end], unicode.IsSpace)
		all[i].start = w.end - len(inner)
		all[i].end = all[i].start + len(strings.TrimRightFunc(inner, unicode.IsSpace))
	}
	return slices.DeleteFunc(all, func(w word) bool { return w.start == w.end })
}

func parts(before, after string) bool {
	a, _ := utf8.DecodeLastRuneInString(before)
	b, _ := utf8.DecodeRuneInString(after)
	alone := func(r rune) bool {
		return unicode.In(r, unicode.P, unicode.S, unicode.Han, unicode.Hiragana, unicode.Katakana, unicode.Thai, unicode.Lao, unicode.Khmer, unicode.Myanmar)
	}
	return strings.TrimSpace(before) != "" && (alone(a) || alone(b))
}

// Targets returns the labels [texts, tokens] for [Classifier.Loss] that make these the entities of a batch's texts. The first
// token of each word gets B- or I- and the kind of the entity that the word overlaps (or E-, L-, S- or U-, if the model has those,
// or else the bare kind), or O. Other tokens get -100. Entities must not overlap.
func (c *Classifier) Targets(b *Batch, entities [][]Entity) (*ops.Tensor, error) {
	if !c.PerToken() {
		return nil, errNotPerToken
	}
	if len(entities) != len(b.Tokens) || len(b.inputs) != len(b.Tokens) {
		return nil, fmt.Errorf("there are %d lists of entities for %d texts", len(entities), len(b.inputs))
	}
	targets := make([][]int, len(entities))
	for i := range targets {
		var err error
		if targets[i], err = c.targets(b.inputs[i].first.String(), b.Tokens[i], entities[i]); err != nil {
			return nil, &TextError{i, err}
		}
	}
	return b.padded(c.Device(), ignored, func(text, at int) int { return targets[text][at] }), nil
}

// ignored is the target that does not count.
const ignored = -100

func (c *Classifier) targets(text string, tokens tokenizer.Encoding, entities []Entity) ([]int, error) {
	entities = slices.SortedFunc(slices.Values(entities), func(a, b Entity) int { return a.Start - b.Start })
	for i, e := range entities {
		if e.Start < 0 || e.End <= e.Start || e.End > len(text) || i > 0 && e.Start < entities[i-1].End {
			return nil, fmt.Errorf("the entity from byte %d to %d is empty, overlaps another, or is not within the text's %d bytes", e.Start, e.End, len(text))
		}
	}
	all := words(text, tokens)
	within := make([]int, len(all)) // the entity of each word, or -1
	for i, w := range all {
		within[i] = slices.IndexFunc(entities, func(e Entity) bool { return e.Start < w.end && w.start < e.End })
	}
	targets := slices.Repeat([]int{ignored}, len(tokens))
	for i, w := range all {
		choices := []string{outside}
		if e := within[i]; e >= 0 {
			choices = spellings(entities[e].Label, i == 0 || within[i-1] != e, i+1 == len(all) || within[i+1] != e)
		}
		labels := c.folder.spec.task.labels
		chosen := slices.IndexFunc(choices, func(label string) bool { return slices.Contains(labels, label) })
		if chosen < 0 {
			return nil, fmt.Errorf("the model has none of the labels %q", choices)
		}
		targets[w.first] = slices.Index(labels, choices[chosen])
	}
	return targets, nil
}

// spellings returns the labels that a word of an entity may have, the most telling first.
func spellings(kind string, first, last bool) (labels []string) {
	prefixes := map[[2]bool]string{{true, true}: "SUBI", {true, false}: "BI", {false, true}: "ELI", {false, false}: "I"}
	for _, prefix := range prefixes[[2]bool{first, last}] {
		labels = append(labels, string(prefix)+"-"+kind)
	}
	return append(labels, kind)
}
