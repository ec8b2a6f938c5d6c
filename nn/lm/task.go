package lm

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/weft-ml/weft/nn"
	"github.com/weft-ml/weft/ops"
)

// A task is what a model is loaded for, which decides the head that it gets. The zero value is to generate.
type task struct {
	embeds, classifies bool

	// These describe a classifier. They come from config.json, unless its head is new.
	isNew    bool
	perToken bool
	labels   []string
	problem  string // config.json's problem_type, or empty
}

// The endings of transformers' classes, and its values of problem_type.
const (
	forTexts  = "ForSequenceClassification"
	forTokens = "ForTokenClassification"

	singleLabel = "single_label_classification"
	multiLabel  = "multi_label_classification"
	regression  = "regression"
)

const maxLabels = 1 << 20

func (t task) generates() bool { return !t.embeds && !t.classifies }

// class returns the name of the family's class that has an ending such as "ForMaskedLM".
func (f *Family) class(ending string) string {
	for _, own := range []string{"Model", "ForCausalLM"} {
		for _, class := range f.Classes {
			if stem, ok := strings.CutSuffix(class, own); ok {
				return strings.TrimSuffix(stem, "LMHead") + ending
			}
		}
	}
	return ending
}

// classes returns those that config.json may name if the model is loaded for a task.
func (f *Family) classes(t task) []string {
	if len(f.Classes) == 0 || t.generates() && !f.Encoder {
		return f.Classes
	}
	return append(slices.Clip(f.Classes), f.class(forTexts), f.class(forTokens), f.class("ForQuestionAnswering"))
}

// A ClassHead turns a vector for each token into the logits of labels. Any of its layers but Out may be nil.
type ClassHead struct {
	Pooling    string // of a text's tokens: "cls" (or empty), "mean" or "lasttoken"
	InDropout  float64
	Dense      *Projection
	Activation nn.Layer
	Norm       nn.Layer
	Dropout    float64
	Out        *Projection // from [Builder.Labels]

	skipped *int // a token that does not count as the last
}

// forward takes [..., width].
func (h *ClassHead) forward(p *Pass, x *ops.Tensor) *ops.Tensor {
	if x = p.Dropout(x, h.InDropout); h.Dense != nil {
		x = h.Dense.Forward(x)
	}
	return h.Out.Forward(p.Dropout(optional(h.Norm, optional(h.Activation, x)), h.Dropout))
}

// Labels returns the last layer of a [ClassHead], which has an output for each label. In a [NewHead] it is never that of the file.
func (b *Builder) Labels(name string, bias bool) *Projection {
	defer func(before func(string) bool) { b.run.fresh = before }(b.run.fresh)
	b.run.fresh = func(string) bool { return b.run.task.isNew }
	return b.Linear(name, b.Width, len(b.run.task.labels), bias)
}

// addHead makes what a family has built fit for the task.
func (b *Builder) addHead(t *Transformer) {
	r, family := b.run, b.run.family
	if r.err != nil {
		return
	}
	r.typed = t.TokenType != nil && b.Int("type_vocab_size") != 1
	if r.task.generates() {
		if t.Bidirectional {
			b.Refuse("generating with use_bidirectional_attention")
		}
		return
	}
	if !family.Encoder {
		b.Keep("score.")
		r.causal = !t.Bidirectional && or(readKey[*bool](b, "is_causal"), true)
		for _, a := range nn.Find[*Attention](t.Blocks) {
			if a.Window > 0 && !r.causal && !t.Bidirectional {
				b.Refuse("is_causal = false with a sliding window")
			}
		}
		if bare := family.class("Model"); bare != "Model" { // The class decides how sentence-transformers pools.
			b.SaveClass(cmp.Or(b.Class(), bare), cmp.Or(b.Class(), bare) == bare)
		}
	}
	if !r.task.classifies {
		return
	}
	if !r.task.isNew {
		b.readLabels()
	}
	if r.err != nil {
		return
	}
	r.fresh = func(name string) bool { return r.task.isNew && r.weights != nil && r.weights.find(name) == "" }
	switch {
	case family.Classifier != nil:
		t.Classifier = family.Classifier(b, r.task.perToken)
	case !family.Encoder && !r.task.perToken && family.class("") != "":
		t.Classifier = &ClassHead{Pooling: lastToken, Out: b.Labels("score", false), skipped: readKey[*int](b, "pad_token_id")}
	}
	switch {
	case t.Classifier == nil:
		b.Refuse("for a %s, a head %s", family.Type, r.task.ending())
	case !slices.Contains([]string{"", firstToken, meanToken, lastToken}, t.Classifier.Pooling):
		b.Refuse("a classifier that pools by %.40q", t.Classifier.Pooling)
	}
	b.saveLabels()
}

func or[T any](given *T, otherwise T) T {
	if given == nil {
		return otherwise
	}
	return *given
}

func (t task) ending() string {
	if t.perToken {
		return forTokens
	}
	return forTexts
}

func (b *Builder) readLabels() {
	t, class := &b.run.task, b.Class()
	t.perToken = strings.HasSuffix(class, forTokens)
	b.Require(strings.HasSuffix(class, t.ending()), "its architecture, %q, is neither %s nor %s; lm.NewHead gives it a head to train",
		class, b.run.family.class(forTexts), b.run.family.class(forTokens))
	if t.problem = b.Text("problem_type"); t.perToken {
		t.problem = singleLabel
	}
	if !slices.Contains([]string{"", singleLabel, multiLabel, regression}, t.problem) {
		b.fail(only(unsupported("problem_type = %.40q", t.problem), singleLabel, multiLabel, regression))
	}
	names := readKey[map[int]string](b, "id2label")
	t.labels = make([]string, b.within("num_labels", cmp.Or(len(names), b.Int("num_labels"), 2), maxLabels))
	for id := range t.labels {
		var named bool
		if t.labels[id], named = names[id]; !named {
			b.Require(len(names) == 0, "id2label has %d labels, and none with the id %d", len(names), id)
			t.labels[id] = fmt.Sprint("LABEL_", id)
		}
	}
}

func (b *Builder) saveLabels() {
	t := b.run.task
	if b.SaveClass(b.run.family.class(t.ending()), false); !t.isNew {
		return
	}
	names, ids := map[int]string{}, map[string]int{}
	for id, name := range t.labels {
		names[id], ids[name] = name, id
	}
	b.SaveAs("id2label", names)
	b.SaveAs("label2id", ids)
	for _, key := range []string{"num_labels", "_num_labels", "problem_type", "sentence_transformers", "sbert_ce_default_activation_function"} {
		b.run.saved[key] = nil
	}
	if t.problem != "" {
		b.SaveAs("problem_type", t.problem)
	}
	if t.problem == regression {
		b.SaveAs("sentence_transformers", map[string]string{"activation_fn": "torch.nn.modules.linear.Identity"})
	}
}

// NewHead has [LoadClassifier] give the model an untrained head that classifies texts or pairs by these labels, in place of any that
// it has. With a single label it gives a score from 0 to 1, as a reranker does. Its weights come from [WithRNG].
func NewHead(labels ...string) Option { return newHead("NewHead", false, labels) }

// NewTokenHead is [NewHead] for labels of tokens, such as "O", "B-PER" and "I-PER".
func NewTokenHead(labels ...string) Option { return newHead("NewTokenHead", true, labels) }

func newHead(name string, perToken bool, labels []string) Option {
	return named(name, func(s *modelSettings) {
		distinct := len(slices.Compact(slices.Sorted(slices.Values(labels))))
		s.Require(distinct == len(labels) && distinct > 0 && distinct <= maxLabels, "there must be from 1 to %d labels, and no two alike", maxLabels)
		s.task.isNew, s.task.perToken, s.task.labels = true, perToken, slices.Clone(labels)
	})
}

// MultiLabel makes the labels of a [NewHead] independent, so that a text may have any number of them.
func MultiLabel() Option {
	return named("MultiLabel", func(s *modelSettings) { s.task.problem = multiLabel })
}

// Regression has a [NewHead] predict any number for each label.
func Regression() Option {
	return named("Regression", func(s *modelSettings) { s.task.problem = regression })
}
