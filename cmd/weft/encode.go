package main

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"math"
	"regexp"
	"slices"
	"strings"

	"github.com/weft-ml/weft"
	"github.com/weft-ml/weft/nn/lm"
	"github.com/weft-ml/weft/ops"
)

// textFlags are what embed, classify and rerank share.
type textFlags struct {
	model    modelFlags
	lines    lines
	truncate bool
}

func (t *textFlags) declare(flags *flag.FlagSet, purpose string) {
	t.model.declare(flags, purpose)
	flags.BoolVar(&t.truncate, "truncate", false, "cut a text that is too long for the model, instead of stopping there")
	flags.StringVar(&t.lines.encoding, "encoding", "", "the `name` of the encoding of input without a byte-order mark, such as windows-1252 (default UTF-8)")
}

func (t *textFlags) options() []lm.TextOption {
	if t.truncate {
		return []lm.TextOption{lm.Truncate()}
	}
	return nil
}

// withModel checks the input that files name, and loads the model for use.
func withModel[M any](in *invocation, t *textFlags, files []string, load func(*ops.Device, string, ...lm.Option) (M, error), use func(M) error) error {
	if t.model.name == "" {
		return usageError("name a model with -model: a folder, or owner/name on the hub")
	}
	if err := t.lines.open(files); err != nil {
		return err
	}
	dev, err := weft.Open(in.device)
	if err != nil {
		return err
	}
	defer dev.Close()
	dir, err := t.model.folder(in)
	if err != nil {
		return err
	}
	m, err := load(dev, dir, t.model.options()...)
	if err != nil {
		return err
	}
	return use(m)
}

// unescaped are the characters that JSON allows and that could command a terminal.
var unescaped = regexp.MustCompile(`[\x{7f}-\x{9f}]`)

// writeLines writes a line of JSON for each result.
func writeLines[T any](in *invocation, results []T, describe func(i int, result T) any) error {
	var text bytes.Buffer
	e := json.NewEncoder(&text)
	e.SetEscapeHTML(false)
	for i, result := range results {
		if err := e.Encode(describe(i, result)); err != nil {
			return fmt.Errorf("the model's result is not finite: %w", err)
		}
	}
	safe := text.Bytes()
	if bytes.IndexByte(safe, 0x7f) >= 0 || bytes.IndexByte(safe, 0xc2) >= 0 { // The expression is slow over so many digits.
		safe = unescaped.ReplaceAllFunc(safe, func(c []byte) []byte { return fmt.Appendf(nil, `\u%04x`, c[len(c)-1]) })
	}
	_, err := in.stdout.Write(safe)
	return err
}

func embed(flags *flag.FlagSet) func(*invocation) error {
	var t textFlags
	var prompts []lm.TextOption
	t.declare(flags, "that embeds")
	flags.Func("prompt", "put this `text`, such as 'query: ', before each line (default: the model's default prompt)", func(text string) error {
		prompts = append(prompts, lm.WithPrompt(text))
		return nil
	})
	flags.Func("prompt-name", "use the model's prompt of this `name`, such as query", func(name string) error {
		prompts = append(prompts, lm.PromptName(name))
		return nil
	})
	type result struct {
		Line      int       `json:"line"`
		Embedding []float32 `json:"embedding"`
	}
	return func(in *invocation) error {
		if len(prompts) > 1 {
			return usageError("give one -prompt or one -prompt-name")
		}
		return withModel(in, &t, in.args, lm.LoadEncoder, func(e *lm.Encoder) error {
			return t.lines.each(in, func(first int, texts []string) error {
				vectors, err := e.Embed(in.ctx, texts, append(t.options(), prompts...)...)
				return cmp.Or(err, writeLines(in, vectors, func(i int, vector []float32) any { return result{first + i, vector} }))
			})
		})
	}
}

func classify(flags *flag.FlagSet) func(*invocation) error {
	var t textFlags
	t.declare(flags, "that classifies texts or tokens")
	pairs := flags.Bool("pairs", false, "take each line for two texts with a tab between them")
	return func(in *invocation) error {
		return withModel(in, &t, in.args, lm.LoadClassifier, func(c *lm.Classifier) error {
			return t.lines.each(in, func(first int, texts []string) error {
				if c.PerToken() && !*pairs {
					return writeEntities(in, c, first, texts, t.options())
				}
				return writeLabels(in, c, first, texts, *pairs, t.options())
			})
		})
	}
}

func writeLabels(in *invocation, c *lm.Classifier, first int, texts []string, paired bool, options []lm.TextOption) (err error) {
	var predictions []lm.Prediction
	if paired {
		pairs := make([]lm.Pair, len(texts))
		for i, text := range texts {
			if strings.Count(text, "\t") != 1 {
				return &lm.TextError{Index: i, Err: errors.New("with -pairs it must be two texts with one tab between them")}
			}
			pairs[i].First, pairs[i].Second, _ = strings.Cut(text, "\t")
		}
		predictions, err = c.ClassifyPairs(in.ctx, pairs, options...)
	} else {
		predictions, err = c.Classify(in.ctx, texts, options...)
	}
	type result struct {
		Line   int                `json:"line"`
		Label  string             `json:"label"`
		Score  float32            `json:"score"`
		Scores map[string]float32 `json:"scores"`
	}
	labels := c.Labels()
	return cmp.Or(err, writeLines(in, predictions, func(i int, p lm.Prediction) any {
		scores := map[string]float32{}
		for id, label := range labels {
			if other, twice := scores[label]; !twice || p.Scores[id] > other {
				scores[label] = p.Scores[id]
			}
		}
		return result{first + i, p.Label, p.Score, scores}
	}))
}

func writeEntities(in *invocation, c *lm.Classifier, first int, texts []string, options []lm.TextOption) error {
	type entity struct {
		Label string  `json:"label"`
		Score float32 `json:"score"`
		Start int     `json:"start"`
		End   int     `json:"end"`
		Text  string  `json:"text"`
	}
	type result struct {
		Line     int      `json:"line"`
		Entities []entity `json:"entities"`
	}
	found, err := c.Entities(in.ctx, texts, options...)
	return cmp.Or(err, writeLines(in, found, func(i int, entities []lm.Entity) any {
		r := result{first + i, []entity{}}
		for _, e := range entities {
			r.Entities = append(r.Entities, entity{e.Label, e.Score, e.Start, e.End, texts[i][e.Start:e.End]})
		}
		return r
	}))
}

func rerank(flags *flag.FlagSet) func(*invocation) error {
	var t textFlags
	t.declare(flags, "that is a cross-encoder")
	top := math.MaxInt
	countFlag(flags, &top, "top", 1, math.MaxInt, "print only this `number` of the best lines")
	type result struct {
		Line  int     `json:"line"`
		Score float32 `json:"score"`
		Text  string  `json:"text"`
	}
	return func(in *invocation) error {
		if len(in.args) == 0 {
			return usageError(`give a query: weft rerank -model DIR "what is a weft?" documents.txt`)
		}
		return withModel(in, &t, in.args[1:], lm.LoadClassifier, func(c *lm.Classifier) error {
			var best []result
			trim := func() {
				slices.SortFunc(best, func(a, b result) int { return cmp.Or(cmp.Compare(b.Score, a.Score), a.Line-b.Line) })
				best = best[:min(len(best), top)]
			}
			err := t.lines.each(in, func(first int, texts []string) error {
				ranked, err := c.Rerank(in.ctx, in.args[0], texts, t.options()...)
				for _, r := range ranked {
					best = append(best, result{first + r.Index, r.Score, texts[r.Index]})
				}
				if len(best)/2 > top {
					trim()
				}
				return err
			})
			if err != nil {
				return err
			}
			trim()
			return writeLines(in, best, func(_ int, r result) any { return r })
		})
	}
}
