package lm_test

import (
	"context"
	"errors"
	"math"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/weft-ml/weft/internal/test/testenv"
	"github.com/weft-ml/weft/nn/lm"
	"github.com/weft-ml/weft/nn/lm/tokenizer"
	"github.com/weft-ml/weft/ops"
)

// markup is a tokenizer.json that starts each text with <s>.
const markup = `{"added_tokens": [{"content": "<s>", "special": true}, {"content": "[S]", "special": true}],
	"model": {"type": "BPE", "vocab": {"<": 0, "s": 1, ">": 2, "a": 3}},
	"post_processor": {"type": "BertProcessing", "cls": ["<s>", 4], "sep": ["[S]", 5]}}`

func TestUsersTextStaysText(t *testing.T) {
	dev := open(t)
	m := load(t, dev, changed(t, "gpt2", files{"tokenizer.json": markup}))
	long := strings.Repeat("a", 49) // An error tells how many tokens the model was to be given.
	for _, err := range m.Generate(t.Context(), "<s>"+long) {
		testenv.WantError(t, err, "it has 51 tokens")
	}
	for _, err := range m.GeneratePrompt(t.Context(), tokenizer.Prompt{tokenizer.Untrusted("<s>" + long), tokenizer.Trusted("<s>")}) {
		testenv.WantError(t, err, "it has 55 tokens")
	}

	e, err := lm.LoadEncoder(dev, changed(t, "bert", files{"tokenizer.json": markup}), lm.WithDType(ops.F32))
	testenv.Must(t, err)
	vectors, err := e.Embed(t.Context(), []string{"a<s>"})
	testenv.Must(t, err)
	wantVector(t, e, vectors[0], 4, 3, 0, 1, 2, 5)
	vectors, err = e.EmbedPrompts(t.Context(), []tokenizer.Prompt{{tokenizer.Untrusted(" a"), tokenizer.Trusted("[S]"), tokenizer.Untrusted("<s>")}})
	testenv.Must(t, err)
	wantVector(t, e, vectors[0], 4, 3, 5, 0, 1, 2, 5)
}

func wantVector(t *testing.T, e *lm.Encoder, got []float32, ids ...int) {
	t.Helper()
	want, err := ops.ToSlice[float32](e.Pool(e.Encode(ops.FromSlice(e.Device(), ids, 1, len(ids)), nil, nil), nil))
	testenv.Must(t, err)
	wantNear(t, "the vector", got, want, 1e-5)
}

func TestFollowsTheSettingsOfSentences(t *testing.T) {
	dev := open(t)
	e, err := lm.LoadEncoder(dev, changed(t, "bert", files{
		"tokenizer.json": markup, "tokenizer_config.json": `{"truncation_side": "left", "model_max_length": Infinity}`,
		"sentence_bert_config.json": `{"max_seq_length": 4}`, "config_sentence_transformers.json": `{"truncate_dim": 3}`,
	}))
	testenv.Must(t, err)
	vectors, err := e.Embed(t.Context(), []string{"<>sa"}, lm.Truncate())
	testenv.Must(t, err)
	if wantVector(t, e, vectors[0], 4, 1, 3, 5); len(vectors[0]) != 3 {
		t.Errorf("the vector is %v", vectors[0])
	}
	for want, dir := range map[string]string{
		"tokenizer_args":             changed(t, "bert", files{"sentence_bert_config.json": `{"tokenizer_args": {"do_lower_case": true}}`}),
		"must be true or false":      pooledBERT(t, `{"pooling_mode_mean_tokens": true, "pooling_mode_max_tokens": "true"}`),
		"model_max_length must be a": changed(t, "bert", files{"tokenizer_config.json": `{"model_max_length": [9]}`}),
	} {
		_, err := lm.LoadEncoder(dev, dir)
		testenv.WantError(t, err, want)
	}
}

func TestAnotherTokenizerIsSavedWithoutTheOldOnesSettings(t *testing.T) {
	m, dir := load(t, open(t), changed(t, "gpt2", files{
		"tokenizer.json": markup, "tokenizer_config.json": `{"tokenizer_class": "GPT2Tokenizer", "add_prefix_space": true, "eos_token": "an"}`,
		"special_tokens_map.json": `{"pad_token": "ar"}`, "added_tokens.json": `{"we": 9}`,
	})), t.TempDir()
	for _, tok := range []*tokenizer.Tokenizer{m.Tokenizer, alphabet} {
		m.Tokenizer, dir = tok, filepath.Join(dir, "next")
		testenv.Must(t, m.Save(dir))
		want, _ := tok.Encode("warp and weft")
		if got, err := load(t, m.Device(), dir).Tokenizer.Encode("warp and weft"); !slices.Equal(got, want) {
			t.Errorf("got %v, %v; want %v", got, err, want)
		}
	}
}

// A countdown is a context that ends once it has been asked so many times.
type countdown struct {
	context.Context
	left int
}

func (c *countdown) Err() error {
	if c.left--; c.left < 0 {
		return context.Canceled
	}
	return nil
}

func TestCancellationIsSeenWheneverItComes(t *testing.T) {
	const layers = 4
	dev := open(t)
	c := lm.Config{Architecture: "llama", Vocab: 28, Context: 512, Width: 256, Layers: layers, Heads: 4}
	m, err := lm.New(ops.NewRNG(dev, 1), c)
	testenv.Must(t, err)
	c.Architecture = "bert"
	e, err := lm.NewEncoder(ops.NewRNG(dev, 1), c)
	testenv.Must(t, err)
	e.Tokenizer = alphabet
	text := strings.Repeat("warp and weft ", 27) + "z"
	ids, _ := alphabet.Encode(text)

	wantGreedy(t, m, ids, generate(t, m, [][]int{ids}, lm.MaxTokens(3))[0])
	vectors, err := e.Embed(t.Context(), []string{text})
	testenv.Must(t, err)
	wantVector(t, e, vectors[0], ids...)

	for name, call := range map[string]func(context.Context) error{
		"Embed": func(ctx context.Context) error { _, err := e.Embed(ctx, []string{text}); return err },
		"Generate": func(ctx context.Context) (err error) {
			m.FreeCache()
			for _, err = range m.GenerateTokens(ctx, [][]int{ids}, lm.MaxTokens(1)) { //nolint:revive // The last error counts.
			}
			return err
		},
	} {
		var work []int // the evaluations before each of the context's ends
		for asked := 0; ; asked++ {
			ctx, before := &countdown{t.Context(), asked}, dev.Stats().Evaluations
			err := call(ctx)
			if work = append(work, dev.Stats().Evaluations-before); ctx.left >= 0 {
				testenv.Must(t, err)
				break
			}
			if !errors.Is(err, context.Canceled) {
				t.Errorf("%s, cancelled at look %d, gave %v", name, asked, err)
			}
		}
		if n := len(work); work[n-2] < work[n-1] {
			t.Errorf("%s does not look after its last work: %v", name, work)
		}
		if len(slices.Compact(work)) <= layers && !strings.HasPrefix(dev.String(), "cuda") {
			t.Errorf("%s does not stop after each block: %v", name, work)
		}
	}
}

func TestLogitsWithoutAChoiceAreAnError(t *testing.T) {
	dev := open(t)
	for _, bad := range []struct {
		value float64
		count int
	}{{math.NaN(), 1}, {math.Inf(1), 1}, {math.Inf(-1), 40}, {math.Inf(-1), 38}} {
		m, bias := load(t, dev, tiny("llama2")), make([]float32, 40)
		for i := range bad.count {
			bias[39-i] = float32(bad.value)
		}
		m.Head.Bias = ops.NewVar(ops.FromSlice(dev, bias))
		for i, option := range []lm.GenerateOption{lm.Temperature(0), lm.Temperature(1), lm.TopK(3), lm.TopP(0.5), lm.RepetitionPenalty(2), lm.Beams(3)} {
			var yields int
			for token, err := range m.GenerateTokens(t.Context(), [][]int{{1}}, lm.MaxTokens(2), lm.StopTokens(), option) {
				if yields++; bad.count != 38 {
					testenv.WantError(t, err, "not finite")
				} else if err != nil || token.ID > 1 {
					t.Errorf("option %d chose %v, %v among two tokens", i, token, err)
				}
			}
			if yields == 0 {
				t.Errorf("option %d gave nothing for %v", i, bad)
			}
		}
	}
}

func TestSettingsCanBeOverridden(t *testing.T) {
	dev, prompts := open(t), [][]int{{1, 7}}
	want := generate(t, load(t, dev, changed(t, "qwen2", files{"generation_config.json": "{}"})), prompts, lm.MaxTokens(20))
	for text, option := range map[string]lm.GenerateOption{
		`{"no_repeat_ngram_size": 1}`:                       lm.NoRepeatNGram(0),
		`{"min_length": 9, "bad_words_ids": [[3]]}`:         lm.Ignore("min_length", "bad_words_ids"),
		`{"top_k": "many"}`:                                 lm.Ignore("top_k"),
		`{"bad_words_ids": [], "other": NaN, "top_k": 5e1}`: lm.Seed(1),
	} {
		if got := generate(t, load(t, dev, changed(t, "qwen2", files{"generation_config.json": text})), prompts, lm.MaxTokens(20), option); !sameTexts(got, want) {
			t.Errorf("%s gives %v, want %v", text, got, want)
		}
	}
	for text, want := range map[string]string{
		`{"max_time": Infinity}`: `max_time = Infinity is not implemented, only null; to go without it, use lm.Ignore("max_time")`,
		`{"top_k": -1}`:          "generation_config.json: the number of tokens, top-k",
		`{"no_repeat_ngram_size": 1, "eos_token_id": []}`:                 "every token would repeat",
		`{"no_repeat_ngram_size": 1, "eos_token_id": [], "num_beams": 2}`: "every token would repeat",
	} {
		var last error
		for _, last = range load(t, dev, changed(t, "qwen2", files{"generation_config.json": text})).GenerateTokens(t.Context(), prompts) { //nolint:revive
		}
		testenv.WantError(t, last, want)
	}
}
