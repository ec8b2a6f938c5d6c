package lm_test

import (
	"cmp"
	"encoding/json"
	"errors"
	"io/fs"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/weft-ml/weft/internal/test/testenv"
	"github.com/weft-ml/weft/nn"
	"github.com/weft-ml/weft/nn/lm"
	"github.com/weft-ml/weft/nn/optim"
	"github.com/weft-ml/weft/ops"
)

// wantPredictions compares those of the scores, ranks and entities that there are.
func (want checkpoint) wantPredictions(t *testing.T, c *lm.Classifier, options ...lm.TextOption) {
	var scores [][]float32
	if want.Ranks != nil {
		ranked, err := c.Rerank(t.Context(), want.Texts[0], want.Texts, options...)
		testenv.Must(t, err)
		got := make([]float32, len(ranked))
		for _, r := range ranked {
			got[r.Index] = r.Score
		}
		if wantNear(t, "ranks", got, want.Ranks, 1e-4); !slices.IsSortedFunc(ranked, func(a, b lm.Ranked) int { return cmp.Compare(b.Score, a.Score) }) {
			t.Errorf("%v are not in order", ranked)
		}
	}
	if c.PerToken() {
		entities, err := c.Entities(t.Context(), want.Texts, options...)
		testenv.Must(t, err)
		wantEntities(t, entities, want.Entities, 1e-4)
		tokens, err := c.ClassifyTokens(t.Context(), want.Texts, options...)
		testenv.Must(t, err)
		for _, p := range slices.Concat(tokens...) {
			scores = append(scores, p.Scores)
		}
	} else {
		predictions, err := c.Classify(t.Context(), want.Texts, options...)
		testenv.Must(t, err)
		for _, p := range predictions {
			if scores = append(scores, p.Scores); p.Score != slices.Max(p.Scores) || p.Label != c.Labels()[slices.Index(p.Scores, p.Score)] {
				t.Errorf("%+v is not the best", p)
			}
		}
	}
	if want.Scores != nil {
		wantRows(t, "scores", scores, want.Scores)
	}
}

func wantEntities(t *testing.T, got, want [][]lm.Entity, tolerance float64) {
	t.Helper()
	same := func(a, b lm.Entity) bool {
		return a.Label == b.Label && a.Start == b.Start && a.End == b.End && math.Abs(float64(a.Score-b.Score)) <= tolerance
	}
	if !slices.EqualFunc(got, want, func(a, b []lm.Entity) bool { return slices.EqualFunc(a, b, same) }) {
		t.Errorf("the entities are %v, want %v", got, want)
	}
}

func (want checkpoint) pairs() (pairs []lm.Pair) {
	for i, text := range want.Texts {
		pairs = append(pairs, lm.Pair{First: text, Second: want.Texts[len(want.Texts)-1-i]})
	}
	return pairs
}

func TestClassifiesAsTransformersDoes(t *testing.T) {
	dev := open(t)
	eachCheckpoint(t, "classify/*", func(t *testing.T, want checkpoint, folder fs.FS) (*lm.Transformer, *ops.Tensor) {
		c, err := lm.LoadClassifierFS(dev, folder)
		testenv.Must(t, err)
		want.wantPredictions(t, c)
		b, err := c.BatchPairs(want.pairs())
		testenv.Must(t, err)
		wantRows(t, "logits", floats(t, c.Forward(b)), want.Output)
		targets := ops.FromSlice(dev, want.Targets)
		if n := len(c.Labels()); len(want.Targets) == n*len(want.Texts) {
			return &c.Transformer, c.Loss(b, targets.Reshape(-1, n))
		}
		return &c.Transformer, c.Loss(b, targets.Cast(ops.I64))
	})
}

func TestTagsAsTransformersDoes(t *testing.T) {
	dev := open(t)
	eachCheckpoint(t, "tag/*", func(t *testing.T, want checkpoint, folder fs.FS) (*lm.Transformer, *ops.Tensor) {
		c, err := lm.LoadClassifierFS(dev, folder)
		testenv.Must(t, err)
		want.wantPredictions(t, c)
		b, err := c.Batch(want.Texts)
		testenv.Must(t, err)
		return &c.Transformer, c.Loss(b, ops.FromSlice(dev, want.Targets).Cast(ops.I64).Reshape(len(want.Texts), -1))
	})
}

// withNewHead trains a model, with its dropout, saves it and returns what loads from there.
func withNewHead(t *testing.T, dev *ops.Device, from checkpoint, dir string, data func(*lm.Classifier) (*lm.Batch, *ops.Tensor), options ...lm.Option) *lm.Classifier {
	c, err := lm.LoadClassifierFS(dev, from, append(options, lm.WithRNG(ops.NewRNG(dev, 1)))...)
	testenv.Must(t, err)
	b, targets := data(c)
	training, opt := nn.Train(c), optim.NewAdamW(c, 0.005)
	for range 150 {
		testenv.Must(t, opt.Minimize(training.Loss(b, targets)))
	}
	testenv.Must(t, c.Save(dir))
	again, err := lm.LoadClassifier(dev, dir)
	testenv.Must(t, err)
	wantRows(t, "the saved model's logits", floats(t, again.Forward(b)), floats(t, c.Forward(b)))
	return again
}

const classifyWithTransformers = `
import json, sys, transformers as hf
answers = []
for dir in sys.argv[1:]:
    model, info = getattr(hf, hf.AutoConfig.from_pretrained(dir).architectures[0]).from_pretrained(dir, output_loading_info=True)
    assert not info["unexpected_keys"] and not info["missing_keys"], info
    answers.append(model(**hf.AutoTokenizer.from_pretrained(dir)("the warp", "and weft", return_tensors="pt")).logits.flatten().tolist())
print(json.dumps(answers))
`

func TestNewHeadsLearnAndAreSaved(t *testing.T) {
	dev, root := open(t), t.TempDir()
	texts, labels := []string{"aaa aaaa", "b bbbb, b", "zzzzzz"}, []string{"up", "across", "other"}
	classes := func(c *lm.Classifier) (*lm.Batch, *ops.Tensor) {
		b, err := c.Batch(texts)
		testenv.Must(t, err)
		return b, ops.FromSlice(dev, []int{0, 1, 2})
	}
	var dirs []string
	var logits [][]float32
	train := func(name string, data func(*lm.Classifier) (*lm.Batch, *ops.Tensor), options ...lm.Option) *lm.Classifier {
		dirs = append(dirs, filepath.Join(root, string(rune('a'+len(dirs)))))
		c := withNewHead(t, dev, checkpointNamed(t, name), dirs[len(dirs)-1], data, options...)
		b, err := c.BatchPairs([]lm.Pair{{First: "the warp", Second: "and weft"}})
		testenv.Must(t, err)
		logits = append(logits, floats(t, c.Forward(b))...)
		return c
	}
	for _, name := range []string{"embed/bert", "tag/roberta", "embed/distilbert", "classify/mpnet", "embed/modernbert", "embed/llama"} {
		got, err := train(name, classes, lm.NewHead(labels...)).Classify(t.Context(), texts)
		if testenv.Must(t, err); !slices.EqualFunc(got, labels, func(p lm.Prediction, label string) bool { return p.Label == label }) {
			t.Errorf("%s has learnt %v", name, got)
		}
	}

	for scale, options := range map[float32][]lm.Option{1: nil, 3: {lm.Regression()}} {
		ranked, err := train("classify/xlm-roberta", func(c *lm.Classifier) (*lm.Batch, *ops.Tensor) {
			b, err := c.BatchPairs([]lm.Pair{{First: "a", Second: texts[0]}, {First: "a", Second: texts[1]}})
			testenv.Must(t, err)
			return b, ops.FromSlice(dev, []float32{0, scale})
		}, append(options, lm.NewHead("relevance"))...).Rerank(t.Context(), "a", texts[:2])
		if testenv.Must(t, err); ranked[0].Index != 1 || math.Abs(float64(ranked[0].Score/scale-1)) > 0.2 {
			t.Errorf("the reranker has learnt %v for 0 and %v", ranked, scale)
		}
	}

	entities := [][]lm.Entity{{{Label: "X", Start: 0, End: 8}}, {{Label: "X", Start: 0, End: 1}, {Label: "X", Start: 2, End: 6}}, nil}
	got, err := train("classify/bert", func(c *lm.Classifier) (*lm.Batch, *ops.Tensor) {
		b, _ := classes(c)
		targets, err := c.Targets(b, entities)
		testenv.Must(t, err)
		return b, targets
	}, lm.NewTokenHead("O", "B-X", "I-X")).Entities(t.Context(), texts)
	testenv.Must(t, err)
	wantEntities(t, got, entities, 1)

	t.Run("transformers reads them", func(t *testing.T) {
		python := os.Getenv("WEFT_TRANSFORMERS")
		if python == "" {
			t.Skip("set WEFT_TRANSFORMERS to a Python that has transformers")
		}
		t.Setenv("WEFT_PYTHON", python)
		var theirs [][]float32
		testenv.Must(t, json.Unmarshal([]byte(testenv.Python(t, classifyWithTransformers, dirs...)), &theirs))
		wantRows(t, "logits", theirs, logits)
	})
}

func TestAHeadTrainsBesideAdapters(t *testing.T) {
	dev, from, dir := open(t), checkpointNamed(t, "embed/mpnet"), t.TempDir()
	rng := ops.NewRNG(dev, 1)
	c, err := lm.LoadClassifierFS(dev, from, lm.NewHead("a", "b"), lm.MultiLabel(), lm.WithRNG(rng))
	testenv.Must(t, err)
	b, err := c.Batch(from.Texts)
	testenv.Must(t, err)
	targets, opt := ops.Ones(dev, ops.F32, len(from.Texts), 2), optim.NewAdamW([]any{c.AddLoRA(rng, 2, 4), c.Classifier}, 0.1)
	for range 20 {
		testenv.Must(t, opt.Minimize(c.Loss(b, targets)))
	}
	testenv.Must(t, c.Save(dir))
	again, err := lm.LoadClassifier(dev, dir)
	testenv.Must(t, err)
	wantRows(t, "the saved model's logits", floats(t, again.Forward(b)), floats(t, c.Forward(b)))
	if got, err := again.Classify(t.Context(), from.Texts[:1]); err != nil || slices.Min(got[0].Scores) < 0.9 {
		t.Errorf("it has learnt %v, %v, and not both labels", got, err)
	}
}

func TestTargetsOfTokens(t *testing.T) {
	// Words end only at spaces here, as SentencePiece's do.
	from := checkpointNamed(t, "tag/bert").with("tokenizer.json", `{"pre_tokenizer": {"type": "Metaspace", "replacement": "▁"}, "added_tokens": [],
		"model": {"type": "Unigram", "vocab": [["[CLS]", 0], ["[PAD]", 0], ["[SEP]", 0], ["[UNK]", 0], ["▁", 0], ["▁a", 0], ["b", 0], [",", 0], ["中", 0]]}}`)
	c, err := lm.LoadClassifierFS(open(t), from, lm.NewTokenHead("O", "B-X", "I-X", "E-X", "S-X", "Y"))
	testenv.Must(t, err)
	b, err := c.Batch([]string{"ab a a, b中"})
	testenv.Must(t, err)
	targets, err := c.Targets(b, [][]lm.Entity{{{Label: "Y", Start: 9, End: 12}, {Label: "X", Start: 0, End: 6}, {Label: "X", Start: 8, End: 9}}})
	testenv.Must(t, err)
	wantNear(t, "[CLS] ▁a b ▁a ▁a , ▁ b 中 [SEP]", values(t, targets), []float64{-100, 1, -100, 2, 3, 0, 4, -100, 5, -100}, 0)
	for want, entities := range map[string][]lm.Entity{
		"none of the labels": {{Label: "Z", End: 1}},
		"overlaps":           {{Label: "X", End: 2}, {Label: "X", Start: 1, End: 3}},
		"the text's 12":      {{Label: "X", End: 13}},
	} {
		_, err := c.Targets(b, [][]lm.Entity{entities})
		testenv.WantError(t, err, want)
	}
}

func TestClassifiersRefuseWhatTheyAreNot(t *testing.T) {
	dev, three := open(t), checkpointNamed(t, "classify/roberta")
	for want, folder := range map[string]checkpoint{
		"lm.NewHead gives it a head":         checkpointNamed(t, "embed/roberta"),
		"none with the id 3":                 three.with("config.json", `{"id2label": {"0": "a", "1": "b", "2": "c", "4": "d"}}`),
		"out_proj.weight is f32[3 8]":        three.with("config.json", `{"id2label": {"0": "a"}}`),
		`problem_type = "odd" is not`:        three.with("config.json", `{"problem_type": "odd"}`),
		`pools by "max" is not`:              checkpointNamed(t, "classify/modernbert").with("config.json", `{"classifier_pooling": "max"}`),
		"head ForTokenClassification is not": checkpointNamed(t, "classify/qwen3").with("config.json", `{"architectures": ["Qwen3ForTokenClassification"]}`),
	} {
		_, err := lm.LoadClassifierFS(dev, folder)
		testenv.WantError(t, err, want)
	}
	c, err := lm.LoadClassifierFS(dev, three)
	testenv.Must(t, err)
	_, err = c.Rerank(t.Context(), "a", three.Texts)
	testenv.WantError(t, err, "a reranker has one label")
	_, err = c.Entities(t.Context(), three.Texts)
	testenv.WantError(t, err, "not tokens")
	long := []lm.Pair{{First: "a", Second: strings.Repeat("b ", 200)}}
	if _, err = c.ClassifyPairs(t.Context(), long); !errors.Is(err, lm.ErrTooLong) {
		t.Errorf("a long pair gives %v", err)
	}
	_, err = c.ClassifyPairs(t.Context(), long, lm.Truncate())
	testenv.Must(t, err)
	testenv.WantError(t, ops.Try(func() { _, _ = c.Batch(nil, lm.AsQuery()) }), "AsQuery does not apply")
	testenv.WantError(t, ops.Try(func() { _, _ = lm.LoadClassifierFS(dev, three, lm.NewHead("a", "a")) }), "no two alike")
}
