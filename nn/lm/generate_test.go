package lm_test

import (
	"context"
	"errors"
	"math"
	"os"
	"slices"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/weft-ml/weft/internal/test/testenv"
	"github.com/weft-ml/weft/nn"
	"github.com/weft-ml/weft/nn/lm"
	"github.com/weft-ml/weft/nn/lm/tokenizer"
	"github.com/weft-ml/weft/ops"
)

func TestTellsTheStoryOfTransformers(t *testing.T) {
	want, err := os.ReadFile(testenv.Data(t, "stories260K/expected-greedy-100.txt"))
	testenv.Must(t, err)
	m := load(t, open(t), testenv.Data(t, "stories260K"))
	texts := []string{"Once upon a time", "The little dog saw a big, big ball and", "Once upon a time, there"}
	for p, err := range m.GenerateBatch(t.Context(), slices.Clone(texts), lm.MaxTokens(100)) {
		testenv.Must(t, err)
		texts[p.Prompt] += p.Text
	}
	if texts[0]+"\n" != string(want) || !strings.HasPrefix(texts[2], texts[0]) {
		t.Errorf("got %q, want the first and last to start %q", texts, want)
	}
}

func counting(n int) []int {
	ids := make([]int, n)
	for i := range ids {
		ids[i] = i * i % 37
	}
	return ids
}

// wantGreedy checks a continuation against passes without a cache.
func wantGreedy(t *testing.T, m *lm.Model, prompt, text []int) {
	t.Helper()
	all, context := slices.Concat(prompt, text), m.Config().Context
	for start, next := 0, len(prompt); next < len(all); start = next - (context+1)/2 {
		window := all[start:min(start+context, len(all))]
		chosen, err := ops.ToSlice[int](m.Forward(ops.FromSlice(m.Device(), window, 1, len(window))).ArgMax(-1))
		testenv.Must(t, err)
		for ; next < len(all) && next-start <= context; next++ {
			if all[next] != chosen[next-start-1] {
				t.Fatalf("token %d after a prompt of %d is %d, want %d", next, len(prompt), all[next], chosen[next-start-1])
			}
		}
	}
}

func TestLongTexts(t *testing.T) {
	dev := open(t)
	for _, c := range []struct {
		what, dir string
		lengths   []int
		tokens    int
	}{
		{"past the context", tiny("gpt2"), []int{48, 1, 41}, 70},
		{"prompts of several chunks", changed(t, "llama3", files{"config.json": `{"max_position_embeddings": 2000}`}), []int{3, 513, 600}, 4},
		{"a cache that grows", changed(t, "qwen3", files{"config.json": `{"max_position_embeddings": 4000}`}), []int{1020}, 1040},
	} {
		t.Run(c.what, func(t *testing.T) {
			m, prompts := load(t, dev, c.dir), [][]int{}
			for _, n := range c.lengths {
				prompts = append(prompts, counting(n))
			}
			for i, text := range generate(t, m, prompts, lm.MaxTokens(c.tokens), lm.StopTokens()) {
				if wantGreedy(t, m, prompts[i], text); len(text) != c.tokens {
					t.Errorf("got %d tokens", len(text))
				}
			}
		})
	}
}

func TestDecodeAgreesWithForward(t *testing.T) {
	dev, a := open(t), readAnswers(t, "llama3")
	m, ids := load(t, dev, tiny("llama3")), a.ids(dev)
	caches := m.NewCaches(2, 11)
	for at, n := 0, 4; at < 11; at, n = at+n, 1 {
		wantNear(t, "logits", values(t, m.Decode(ids.NarrowAt(1, at, n), caches)), values(t, m.Forward(ids).NarrowAt(1, at+n-1, 1)), 1e-5)
	}
}

func TestMixedLengthsShareFewPlansAndKeepNoMemory(t *testing.T) {
	dev := open(t)
	m := load(t, dev, tiny("qwen2"))
	for _, n := range []int{1, 7, 20, 23, 4} { // These read a prompt, decode, and copy a page, with one page and with two.
		generate(t, m, [][]int{counting(n)}, lm.MaxTokens(n), lm.StopTokens())
	}
	before := dev.Stats()
	for n := 1; n <= 24; n++ {
		generate(t, m, [][]int{counting(n)}, lm.MaxTokens(n), lm.StopTokens())
	}
	const cache = 2 * 2 * 2 * 256 * 4 * 4
	if after := dev.Stats(); after.PlanMisses > before.PlanMisses+2 || after.InUse > before.InUse+8*cache {
		t.Errorf("went from %+v to %+v", before, after)
	}
}

func TestSamplesFollowTheDistribution(t *testing.T) {
	const draws, temperature = 3000, 0.7
	dev := open(t)
	m, prompt := load(t, dev, changed(t, "llama2", files{"generation_config.json": `{"do_sample": true, "temperature": 0.7}`})), []int{1, 7}
	chances := values(t, m.Forward(ops.FromSlice(dev, prompt, 1, 2)).Select(1, -1).Div(temperature).Softmax(-1))
	sorted := slices.Sorted(slices.Values(chances))
	slices.Reverse(sorted)
	for _, c := range []struct {
		option lm.GenerateOption
		kept   int
	}{
		{lm.Seed(1), 40}, {lm.TopK(5), 5}, {lm.TopK(99), 40}, {lm.TopP(0), 1}, {lm.Temperature(0), 1},
		{lm.TopP(sorted[0] + sorted[1] + sorted[2]/2), 3}, {lm.MinP((sorted[3] + sorted[4]) / 2 / sorted[0]), 4},
	} {
		counts, total := make([]float64, len(chances)), 0.0
		for seed := range uint64(draws / 300) {
			for _, text := range generate(t, m, slices.Repeat([][]int{prompt}, 300), lm.MaxTokens(1), lm.StopTokens(), c.option, lm.Seed(seed)) {
				counts[text[0]]++
			}
		}
		for _, p := range sorted[:c.kept] {
			total += p
		}
		for id, p := range chances {
			if p < sorted[c.kept-1] {
				p = 0
			}
			if want := draws * p / total; math.Abs(counts[id]-want) > 4*math.Sqrt(want)+min(want*100, 1) {
				t.Errorf("among the best %d, token %d was drawn %v times, want about %.0f", c.kept, id, counts[id], want)
			}
		}
	}
	sample := func(seed uint64) [][]int {
		return generate(t, m, [][]int{prompt}, lm.MaxTokens(20), lm.StopTokens(), lm.Seed(seed))
	}
	if !sameTexts(sample(1), sample(1)) || sameTexts(sample(1), sample(2)) {
		t.Error("the seed does not decide the text")
	}
}

func TestStreamsWholeCharactersAndStops(t *testing.T) {
	m := load(t, open(t), tiny("gpt2"))
	vocabulary := []byte("a")
	for i := range byte(15) { // 40 tokens with the spare ones
		vocabulary = append(vocabulary, 0x80+i, 0xc2+i)
	}
	m.Tokenizer = tokenizer.Bytes(vocabulary)
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	var last error
	text, pieces := "", 0
	for piece, err := range m.Generate(ctx, "a", lm.Temperature(2), lm.Seed(1), lm.StopTokens(), lm.MaxTokens(math.MaxInt)) {
		if last, text, pieces = err, text+piece, pieces+1; !utf8.ValidString(piece) {
			t.Fatalf("got %q", piece)
		}
		if pieces == 60 {
			cancel()
		}
	}
	if !errors.Is(last, context.Canceled) || pieces != 61 || strings.Trim(text, "a\ufffd") == "" {
		t.Errorf("got %q in %d pieces, and then %v", text, pieces, last)
	}
	for range m.Generate(t.Context(), "a", lm.Temperature(2), lm.StopTokens()) {
		break
	}
}

func TestRefusesBadRequests(t *testing.T) {
	dev := open(t)
	m := load(t, dev, tiny("qwen2"))
	failure := func(m *lm.Model, prompt []int, options ...lm.GenerateOption) (err error) {
		for _, err = range m.GenerateTokens(t.Context(), [][]int{{1}, prompt}, options...) {
			break
		}
		return err
	}
	if err := failure(m, counting(49)); !errors.Is(err, lm.ErrTooLong) {
		t.Errorf("got %v", err)
	}
	one := []int{1}
	broken, err := nn.Clone(m)
	testenv.Must(t, err)
	testenv.Must(t, broken.Token.Weight.Assign(broken.Token.Weight.Tensor().Mul(math.NaN())))
	for _, c := range []struct {
		err  error
		want string
	}{
		{failure(m, counting(49)), "prompt 1: the text is too long: it has 49 tokens, and the model's context is 48"},
		{failure(m, nil), "empty"},
		{failure(m, []int{40}), "from 0 to 39"},
		{failure(m, one, lm.Temperature(math.NaN())), "temperature"},
		{failure(m, one, lm.TopP(1.5)), "top-p"},
		{failure(m, one, lm.MaxTokens(-1)), "negative"},
		{failure(m, one, lm.RepetitionPenalty(0)), "repetition"},
		{failure(m, one, lm.MinP(2)), "min-p"},
		{failure(m, one, lm.LogitBias(map[int]float64{40: 1})), "token 40"},
		{failure(m, one, lm.StopStrings("")), "empty"},
		{failure(m, one, lm.StopStrings("a")), "tokenizer"},
		{failure(m, one, lm.Beams(2), lm.LogProbs(1)), "log-probabilities"},
		{failure(m, one, lm.Beams(1000)), "1000 beams"},
		{failure(m, one, lm.Beams(2), lm.TopK(3)), "with sampling"},
		{failure(broken, one), "not finite"},
		{failure(broken, one, lm.TopK(3)), "not finite"},
		{failure(load(t, dev, changed(t, "qwen2", files{"generation_config.json": `{"typical_p": 0.1}`})), one, lm.TopK(3)), "typical_p = 0.1"},
		{failure(load(t, dev, changed(t, "qwen2", files{"generation_config.json": `{"early_stopping": true}`})), one, lm.Beams(2)), "early_stopping"},
		{failure(load(t, dev, changed(t, "qwen2", files{"generation_config.json": "", "config.json": `{"min_length": 9}`})), one), string(os.PathSeparator) + "config.json: min_length"},
	} {
		testenv.WantError(t, c.err, c.want)
	}
	idle := files{"generation_config.json": `{"typical_p": 0.1, "early_stopping": true}`, "config.json": `{"repetition_penalty": 9}`}
	if a, b := generate(t, load(t, dev, changed(t, "qwen2", idle)), [][]int{one}), generate(t, m, [][]int{one}); !sameTexts(a, b) {
		t.Errorf("settings that do not apply changed %v to %v", b, a)
	}
	for _, err := range m.Generate(t.Context(), "text") {
		testenv.WantError(t, err, "tokenizer.json")
	}
}
