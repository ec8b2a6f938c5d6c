package lm_test

import (
	"context"
	"encoding/json"
	"errors"
	"os"
	"path"
	"path/filepath"
	"reflect"
	"slices"
	"testing"

	"github.com/weft-ml/weft/internal/test/testenv"
	"github.com/weft-ml/weft/nn"
	"github.com/weft-ml/weft/nn/lm"
	"github.com/weft-ml/weft/nn/optim"
	"github.com/weft-ml/weft/ops"
)

// The folders that testdata/t5.py writes.
var t5s = []string{"t5", "t5_gated"}

func (a answers) labels(dev *ops.Device) *ops.Tensor {
	return ops.FromSlice(dev, slices.Concat(a.Texts["labels"]...), 2, len(a.Texts["labels"][0]))
}

func (a answers) given(m *lm.Model) *lm.Model {
	return m.Given(a.ids(m.Device()), ops.FromSlice(m.Device(), a.Lengths))
}

func (a answers) t5Logits(t *testing.T, m *lm.Model) []float64 {
	return values(t, a.given(m).Forward(m.ShiftRight(a.labels(m.Device()))))
}

func wantOutputs(t *testing.T, what string, m *lm.Model, prompts, want [][]int, options ...lm.GenerateOption) {
	t.Helper()
	got := make([][]int, len(prompts))
	for token, err := range m.GenerateTokens(t.Context(), prompts, options...) {
		testenv.Must(t, err)
		got[token.Prompt] = append(got[token.Prompt], token.ID)
	}
	if !slices.EqualFunc(got, want, slices.Equal) {
		t.Errorf("%s: got %v, want %v", what, got, want)
	}
}

func TestT5LogitsAndGradients(t *testing.T) {
	for _, name := range t5s {
		t.Run(name, func(t *testing.T) {
			dev, a := open(t), readAnswers(t, name)
			m, labels := load(t, dev, tiny(name)), a.labels(dev)
			wantNear(t, "logits", a.t5Logits(t, m), a.Output, 1e-4)

			twin, err := lm.New(ops.NewRNG(dev, 1), m.Config())
			testenv.Must(t, err)
			testenv.Must(t, nn.Copy(twin, m))
			wantNear(t, "the logits of a new model of its Config", a.t5Logits(t, twin), a.Output, 1e-4)

			decoder, caches, ids := a.given(m), m.NewCaches(2, 32), m.ShiftRight(labels)
			decoder.Decode(ids.Narrow(1, 0, 19), caches)
			last := slices.Concat(a.Output[19*24:20*24], a.Output[39*24:])
			wantNear(t, "logits with a cache", values(t, decoder.Decode(ids.Narrow(1, 19, 1), caches)), last, 1e-4)

			wantGradients(t, name, &m.Transformer, a.given(m).Loss(ids, labels))
		})
	}
}

func TestLoadsWeightsOfTorchSave(t *testing.T) {
	a := readAnswers(t, "t5")
	m, err := lm.LoadFS(open(t), os.DirFS(tiny("t5_torch")))
	testenv.Must(t, err)
	if wantNear(t, "logits", a.t5Logits(t, m), a.Output, 1e-4); m.Head != nil {
		t.Error("the head is not tied")
	}
}

func TestT5Generates(t *testing.T) {
	for _, name := range t5s {
		t.Run(name, func(t *testing.T) {
			a := readAnswers(t, name)
			m, greedy := load(t, open(t), tiny(name)), a.Texts["greedy"]
			beams := []lm.GenerateOption{lm.MaxTokens(10), lm.Beams(3), lm.NoRepeatNGram(2)}
			wantOutputs(t, "greedy", m, slices.Repeat(a.Prompts, 12), slices.Repeat(greedy, 12), lm.MaxTokens(24))
			wantOutputs(t, "penalties", m, a.Prompts, a.Texts["penalties"], lm.MaxTokens(24), lm.RepetitionPenalty(1.5), lm.NoRepeatNGram(2))
			wantOutputs(t, "beams", m, a.Prompts, a.Texts["beams"], beams...)

			given := a.given(m)
			wantOutputs(t, "given", given, [][]int{nil, nil}, greedy[:2], lm.MaxTokens(24))
			wantOutputs(t, "given, with beams", given, [][]int{nil, nil}, a.Texts["beams"][:2], beams...)
			starts := [][]int{{0, greedy[0][0]}, append([]int{0}, greedy[1][:3]...)}
			wantOutputs(t, "given, with starts", given, starts, [][]int{greedy[0][1:6], greedy[1][3:8]}, lm.MaxTokens(5))

			// Far beyond the last bucket, one pass over all the tokens agrees with the cache.
			long := []int{0}
			for token, err := range m.GenerateTokens(t.Context(), a.Prompts[1:2], lm.MaxTokens(300), lm.StopTokens()) {
				testenv.Must(t, err)
				long = append(long, token.ID)
			}
			dev := m.Device()
			best, err := ops.ToSlice[int](m.Given(ops.FromSlice(dev, a.Prompts[1], 1, 9), nil).Forward(ops.FromSlice(dev, long[:300], 1, 300)).ArgMax(2))
			if err != nil || !slices.Equal(best, long[1:]) {
				t.Errorf("got %v, and without a cache %v, %v", long[1:], best, err)
			}
		})
	}
}

func TestSuppressedTokens(t *testing.T) {
	for _, name := range []string{"t5", "llama2"} {
		dir, prompts := t.TempDir(), [][]int{{5}}
		testenv.Must(t, os.CopyFS(dir, os.DirFS(tiny(name))))
		var suppressed []int
		for id := range load(t, open(t), dir).Config().Vocab + 1 {
			if id != 7 && id != 8 {
				suppressed = append(suppressed, id)
			}
		}
		for first, other := range map[int]int{7: 8, 8: 7} {
			text, _ := json.Marshal(map[string][]int{"suppress_tokens": suppressed, "begin_suppress_tokens": {other}})
			testenv.Must(t, os.WriteFile(filepath.Join(dir, "generation_config.json"), text, 0o666))
			m := load(t, open(t), dir)
			for _, beams := range []int{1, 2} {
				wantOutputs(t, name, m, prompts, [][]int{{first, other}}, lm.MaxTokens(2), lm.NoRepeatNGram(1), lm.Beams(beams))
			}
			wantOutputs(t, name, m, prompts, [][]int{{first}}, lm.MaxTokens(1))
		}
	}
}

func TestT5LearnsWithLoRAAndIsSaved(t *testing.T) {
	dev, a := open(t), readAnswers(t, "t5_gated")
	m, labels := nn.Train(load(t, dev, tiny("t5_gated"))), a.labels(dev)
	adapters := m.AddLoRA(ops.NewRNG(dev, 1), 4, 4)
	if len(adapters) != 2*4+8 {
		t.Errorf("there are %d adapters", len(adapters))
	}
	loss := func() *ops.Tensor { return a.given(m).Loss(m.ShiftRight(labels), labels) }
	before, opt := values(t, loss())[0], optim.NewAdam(adapters, 0.02)
	for range 40 {
		testenv.Must(t, opt.Minimize(loss()))
	}
	if after := values(t, loss())[0]; after > before/2 {
		t.Errorf("the loss went from %v to %v", before, after)
	}
	dir := t.TempDir()
	testenv.Must(t, m.Save(dir))
	wantNear(t, "logits after saving", a.t5Logits(t, load(t, dev, dir)), a.t5Logits(t, m), 1e-4)

	dir, base := t.TempDir(), load(t, dev, tiny("t5_gated"))
	testenv.Must(t, m.SaveLoRA(dir))
	_, err := base.LoadLoRA(dir)
	testenv.Must(t, err)
	wantNear(t, "logits with the saved adapters", a.t5Logits(t, base), a.t5Logits(t, m), 1e-4)
}

func TestT5HasDropoutOnlyInTraining(t *testing.T) {
	dev, a := open(t), readAnswers(t, "t5")
	c := lm.Config{Architecture: "t5", Vocab: 24, Context: 16, Width: 8, Heads: 2, Layers: 1, Settings: `{"dropout_rate": 0.5}`}
	m, err := lm.New(ops.NewRNG(dev, 1), c)
	testenv.Must(t, err)
	for view, same := range map[*lm.Model]bool{m: false, nn.Eval(m): true, nn.Mixed(nn.Eval(m), ops.BF16): true} {
		if reflect.DeepEqual(a.t5Logits(t, view), a.t5Logits(t, view)) != same {
			t.Errorf("in the mode %v, two passes being the same is not %v", view.Mode, same)
		}
	}
}

func TestMistakesWithEncoderDecoders(t *testing.T) {
	dev, a := open(t), readAnswers(t, "t5")
	m := load(t, dev, tiny("t5"))
	firstError := func(ctx context.Context, m *lm.Model, prompts ...[]int) error {
		for _, err := range m.GenerateTokens(ctx, prompts) {
			return err
		}
		return nil
	}
	testenv.WantError(t, ops.Try(func() { m.Forward(a.ids(dev)) }), "Given")
	testenv.WantError(t, ops.Try(func() { m.Given(a.ids(dev), a.ids(dev)) }), "lengths must be integers [2]")
	testenv.WantError(t, ops.Try(func() { a.given(load(t, dev, tiny("gpt2"))) }), "no encoder")
	testenv.WantError(t, firstError(t.Context(), m, []int{3}, nil), "prompt 1", "empty")
	testenv.WantError(t, firstError(t.Context(), a.given(m), nil, nil, nil), "3 prompts for 2 inputs")
	if err := firstError(t.Context(), m, make([]int, 8193)); !errors.Is(err, lm.ErrTooLong) {
		t.Errorf("got %v", err)
	}
	ended, cancel := context.WithCancel(t.Context())
	if cancel(); !errors.Is(firstError(ended, m, []int{3}), context.Canceled) {
		t.Error("an ended context does not end generation")
	}
	if _, err := lm.LoadEncoder(dev, tiny("t5")); !errors.Is(err, errors.ErrUnsupported) {
		t.Errorf("got %v", err)
	}
}

func TestRealT5(t *testing.T) {
	for _, name := range []string{"google/flan-t5-small", "google-t5/t5-small"} {
		t.Run(path.Base(name), func(t *testing.T) {
			var want struct {
				Prompts, Texts []string
				Greedy, Beams  [][]int
				Logits         []float64 // of every 2,000th token, for the last prompt
			}
			text, err := os.ReadFile(tiny(path.Base(name) + ".json"))
			testenv.Must(t, err)
			testenv.Must(t, json.Unmarshal(text, &want))
			dev := open(t)
			m := load(t, dev, testenv.Model(t, name))
			prompts, texts := make([][]int, 3), make([]string, 3)
			for i, prompt := range want.Prompts {
				prompts[i], err = m.Tokenizer.Encode(prompt)
				testenv.Must(t, err)
			}
			wantOutputs(t, "greedy", m, prompts, want.Greedy, lm.MaxTokens(24))
			wantOutputs(t, "beams", m, prompts[:1], want.Beams, lm.MaxTokens(24), lm.Beams(4))
			for piece, err := range m.GenerateBatch(t.Context(), want.Prompts[:2], lm.MaxTokens(24)) {
				testenv.Must(t, err)
				texts[piece.Prompt] += piece.Text
			}
			if !slices.Equal(texts[:2], want.Texts[:2]) {
				t.Errorf("got %q, want %q", texts, want.Texts)
			}
			row := func(ids []int) *ops.Tensor { return ops.FromSlice(dev, ids, 1, len(ids)) }
			logits := m.Given(row(prompts[2]), nil).Forward(m.ShiftRight(row(want.Greedy[2])))
			wantNear(t, "logits", values(t, logits.IndexSelect(2, ops.Arange(dev, ops.I32, 0, logits.Size(2), 2000))), want.Logits, 1e-4)
		})
	}
}
