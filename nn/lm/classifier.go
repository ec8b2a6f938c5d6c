package lm

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"slices"

	"github.com/weft-ml/weft/nn"
	"github.com/weft-ml/weft/nn/internal/jsonfile"
	"github.com/weft-ml/weft/nn/internal/option"
	"github.com/weft-ml/weft/ops"
)

// A Classifier gives labels to texts, to pairs of them or to their tokens. A reranker is one for pairs, with a single label.
type Classifier struct {
	Transformer
}

// LoadClassifier is [Load] for a model whose class ends in ForSequenceClassification or ForTokenClassification. With
// [NewHead] or [NewTokenHead] it takes any encoder, and with the first any decoder.
func LoadClassifier(dev *ops.Device, dir string, options ...Option) (*Classifier, error) {
	return loadClassifier(dev, jsonfile.Folder{Dir: dir}, options)
}

// LoadClassifierFS is [LoadClassifier] for the folder at the root of fsys.
func LoadClassifierFS(dev *ops.Device, fsys fs.FS, options ...Option) (*Classifier, error) {
	return loadClassifier(dev, inFS(fsys), options)
}

func loadClassifier(dev *ops.Device, place jsonfile.Folder, options []Option) (*Classifier, error) {
	s := loadSettings(dev, options, "NewHead", "NewTokenHead", "MultiLabel", "Regression")
	s.Require(s.task.problem == "" || s.task.isNew && !s.task.perToken, "MultiLabel and Regression need NewHead")
	s.task.classifies = true
	f, err := readFolder(place, s)
	if err != nil {
		return nil, err
	}
	for _, name := range []string{modulesName, sentenceName, promptsName, generationName} {
		if s.task.isNew { // They describe what the model did before.
			delete(f.Files, name)
		}
	}
	if f.sentences, err = readSentences(f); err != nil {
		return nil, err
	}
	t, err := f.load(dev, s)
	if err != nil {
		return nil, err
	}
	return nn.Eval(&Classifier{*t}), nil
}

// Labels returns the names of the labels, in the order of their ids.
func (c *Classifier) Labels() []string { return slices.Clone(c.folder.spec.task.labels) }

// PerToken reports whether the labels are for tokens, and not for texts.
func (c *Classifier) PerToken() bool { return c.folder.spec.task.perToken }

// problem returns the problem_type, or what transformers' pipeline takes it for.
func (c *Classifier) problem() string {
	t := c.folder.spec.task
	if len(t.labels) == 1 && t.problem != regression && !t.perToken {
		return multiLabel
	}
	return cmp.Or(t.problem, singleLabel)
}

// Batch tokenizes texts for [Classifier.Forward].
func (c *Classifier) Batch(texts []string, options ...TextOption) (*Batch, error) {
	return c.read(context.Background(), configureTexts("Batch", classifierOptions, options), singles(texts))
}

// BatchPairs is [Classifier.Batch] for pairs.
func (c *Classifier) BatchPairs(pairs []Pair, options ...TextOption) (*Batch, error) {
	return c.read(context.Background(), configureTexts("BatchPairs", classifierOptions, options), paired(pairs))
}

// Forward returns the logits [texts, labels] of a batch, in at least F32. For labels of tokens they are [texts, tokens, labels], with
// as many tokens as the longest text has, and mean nothing beyond a text's end.
func (c *Classifier) Forward(b *Batch) *ops.Tensor { return c.forward(c.NewPass(), b) }

func (c *Classifier) forward(p *Pass, b *Batch) *ops.Tensor {
	s, h := c.runBatch(p, b), c.Classifier
	x := s.x
	switch {
	case c.PerToken():
	case h.skipped != nil:
		last := make([]int32, len(b.Tokens))
		for i, tokens := range b.Tokens {
			for last[i] = int32(len(tokens) - 1); last[i] > 0 && tokens[last[i]].ID == *h.skipped; {
				last[i]--
			}
		}
		x = pick(x, ops.FromSlice(c.Device(), last))
	default:
		x = s.pool(cmp.Or(h.Pooling, firstToken), 0).Cast(x.DType())
	}
	x = h.forward(p, x)
	return x.Cast(x.DType().Compute())
}

// Loss returns the mean loss that goes with the model's scores:
//
//   - for one label of several, the cross-entropy with integer targets [texts], or [texts, tokens] as [Classifier.Targets]
//     makes them; a target of -100 does not count
//   - for [MultiLabel] or a single label, the binary cross-entropy with targets [texts, labels] from 0 to 1
//   - for [Regression], the squared error with targets [texts, labels]
//
// With a single label the targets may also be [texts]. The options are those of that loss in package nn.
func (c *Classifier) Loss(b *Batch, targets *ops.Tensor, options ...nn.Option) *ops.Tensor {
	logits := c.Forward(b)
	switch {
	case c.PerToken():
		option.Require("Loss", slices.Equal(targets.Shape(), logits.Shape()[:2]), "the targets must be %v, but are %v", logits.Shape()[:2], targets.Shape())
		return nn.CrossEntropy(logits.Flatten(0, 1), targets.Reshape(-1), options...)
	case c.problem() == singleLabel:
		return nn.CrossEntropy(logits, targets, options...)
	case targets.Dim() == 1:
		targets = targets.Unsqueeze(1)
	}
	if c.problem() == regression {
		return nn.MSE(logits, targets.Cast(logits.DType()), options...)
	}
	return nn.BCEWithLogits(logits, targets.Cast(logits.DType()), options...)
}

// A Prediction is what a [Classifier] makes of a text, a pair or a token.
type Prediction struct {
	Label  string // that has the highest score
	Score  float32
	Scores []float32 // of all the labels, by id
}

// Classify returns the labels of texts, which are untrusted and may be too long, as for [Encoder.Embed]. The scores are those of
// transformers' pipeline: the softmax of the logits, their sigmoid for [MultiLabel] or a single label, and themselves for [Regression].
func (c *Classifier) Classify(ctx context.Context, texts []string, options ...TextOption) ([]Prediction, error) {
	return c.classify(ctx, configureTexts("Classify", classifierOptions, options), singles(texts), c.scoring())
}

// ClassifyPairs is [Classifier.Classify] for pairs, such as a premise and a hypothesis.
func (c *Classifier) ClassifyPairs(ctx context.Context, pairs []Pair, options ...TextOption) ([]Prediction, error) {
	return c.classify(ctx, configureTexts("ClassifyPairs", classifierOptions, options), paired(pairs), c.scoring())
}

func (c *Classifier) scoring() nn.Activation {
	return map[string]nn.Activation{singleLabel: nn.Softmax, multiLabel: nn.Sigmoid, regression: nn.Identity}[c.problem()]
}

func (c *Classifier) classify(ctx context.Context, s *textSettings, inputs []input, score nn.Activation) ([]Prediction, error) {
	if c.PerToken() {
		return nil, errors.New("the model classifies tokens, and not texts or pairs")
	}
	b, err := c.read(ctx, s, inputs)
	if err != nil {
		return nil, err
	}
	rows, err := c.infer(ctx, b, func(p *Pass, b *Batch) *ops.Tensor { return score.Forward(c.forward(p, b)) })
	if err != nil {
		return nil, err
	}
	all := make([]Prediction, len(rows))
	for i, scores := range rows {
		all[i] = c.predict(scores)
	}
	return all, nil
}

func (c *Classifier) predict(scores []float32) Prediction {
	best := 0
	for id, score := range scores {
		if score > scores[best] {
			best = id
		}
	}
	return Prediction{c.folder.spec.task.labels[best], scores[best], scores}
}

// A Ranked is a document's place in the list that was given, and how well it fits the query.
type Ranked struct {
	Index int
	Score float32
}

// Rerank scores each document against a query, and returns the best first. The model must have a single label. The scores are
// those of sentence-transformers' CrossEncoder: the sigmoid of the logit, unless the folder names another activation.
func (c *Classifier) Rerank(ctx context.Context, query string, documents []string, options ...TextOption) ([]Ranked, error) {
	score, err := c.rankScoring()
	if err != nil {
		return nil, err
	}
	pairs := make([]Pair, len(documents))
	for i, document := range documents {
		pairs[i] = Pair{query, document}
	}
	predictions, err := c.classify(ctx, configureTexts("Rerank", classifierOptions, options), paired(pairs), score)
	if err != nil {
		return nil, err
	}
	ranked := make([]Ranked, len(predictions))
	for i, p := range predictions {
		ranked[i] = Ranked{i, p.Score}
	}
	slices.SortStableFunc(ranked, func(a, b Ranked) int { return cmp.Compare(b.Score, a.Score) })
	return ranked, nil
}

func (c *Classifier) rankScoring() (nn.Activation, error) {
	t := c.folder.spec.task
	if len(t.labels) != 1 {
		return 0, fmt.Errorf("a reranker has one label, and this model has %d", len(t.labels))
	}
	if t.isNew {
		return c.scoring(), nil
	}
	var config struct {
		Older string `json:"sbert_ce_default_activation_function"`
		Newer struct {
			Activation string `json:"activation_fn"`
		} `json:"sentence_transformers"`
	}
	if err := c.folder.Decode(configName, &config); err != nil {
		return 0, err
	}
	return torchActivation(cmp.Or(c.folder.sentences.activation, config.Newer.Activation, config.Older, "torch.nn.Sigmoid"))
}
