package lm_test

import (
	"context"
	"errors"
	"iter"
	"math"
	"math/rand/v2"
	"runtime"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/weft-ml/weft/backend/cpu"
	"github.com/weft-ml/weft/internal/test/testenv"
	"github.com/weft-ml/weft/nn"
	"github.com/weft-ml/weft/nn/lm"
	"github.com/weft-ml/weft/nn/lm/tokenizer"
	"github.com/weft-ml/weft/ops"
)

// small returns a random model on the CPU, whose layers each cache 256 bytes for a token, or as GPT-2 768.
func small(t *testing.T, architecture, settings string, options ...ops.DeviceOption) *lm.Model {
	return smallOn(t, ops.NewDevice(cpu.New(), options...), architecture, settings)
}

func smallOn(t *testing.T, dev *ops.Device, architecture, settings string) *lm.Model {
	t.Cleanup(func() { dev.Close() })
	c := lm.Config{Architecture: architecture, Vocab: 28, Context: 2048, Width: 96, Hidden: 80, Layers: 2, Heads: 3, KVHeads: 1, Settings: settings}
	if architecture == "gpt2" {
		c.KVHeads = 3
	}
	m, err := lm.New(ops.NewRNG(dev, 1), c)
	testenv.Must(t, err)
	m.Tokenizer = alphabet
	return nn.Eval(m)
}

func randomTokens(seed uint64, n int) []int {
	random, ids := rand.New(rand.NewPCG(seed, 0)), make([]int, n)
	for i := range ids {
		ids[i] = random.IntN(28)
	}
	return ids
}

func collect(steps iter.Seq2[lm.Step, error]) (all []lm.Step, err error) {
	for step, err := range steps {
		if err != nil {
			return all, err
		}
		all = append(all, step)
	}
	return all, nil
}

// steps samples n tokens with their log-probabilities, which show any change in the bits of the logits.
func steps(t *testing.T, m *lm.Model, prompt []int, n int, options ...lm.GenerateOption) []lm.Step {
	usual := []lm.GenerateOption{lm.MaxTokens(n), lm.StopTokens(), lm.Temperature(1), lm.Seed(1), lm.LogProbs(0)}
	all, err := collect(m.Stream(t.Context(), prompt, append(usual, options...)...))
	if err != nil {
		t.Error(err)
		return []lm.Step{{}}
	}
	return all
}

func sameBits(a, b []lm.Step) bool {
	return slices.EqualFunc(a, b, func(x, y lm.Step) bool { return x.ID == y.ID && x.LogProb == y.LogProb })
}

func ids(steps []lm.Step) (all []int) {
	for _, s := range steps {
		all = append(all, s.ID)
	}
	return all
}

func TestCallersGetWhatTheyWouldAlone(t *testing.T) {
	for name, m := range map[string]*lm.Model{
		"llama": small(t, "llama", ""), "gpt2": small(t, "gpt2", ""),
		"a window":      small(t, "qwen2", `{"use_sliding_window": true, "sliding_window": 40, "max_window_layers": 1}`),
		"little memory": small(t, "llama", "", ops.MemoryLimit(1800<<10)),
	} {
		t.Run(name, func(t *testing.T) {
			common := randomTokens(99, 90)
			prompts, want := [][]int{}, [][]lm.Step{}
			for i, n := range []int{1, 5, 31, 32, 33, 100, 530, 7, 64, 200, 2, 150} {
				prompts = append(prompts, slices.Concat(common[:i%4*30], randomTokens(uint64(i), n)))
				want = append(want, steps(t, m, prompts[i], 3+5*i))
				m.FreeCache()
			}
			alone := m.EngineStats().Steps
			var group sync.WaitGroup
			for i := range 2 * len(prompts) {
				group.Go(func() {
					if i %= len(prompts); !sameBits(steps(t, m, prompts[i], 3+5*i), want[i]) {
						t.Errorf("prompt %d has other logits in company", i)
					}
				})
			}
			group.Wait()
			if s := m.EngineStats(); s.Steps-alone > alone && name != "little memory" || s.Running+s.Waiting+s.HeldBytes > 0 {
				t.Errorf("after %d steps for the prompts alone, all twice over gave %+v", alone, s)
			}
		})
	}
}

func TestAnyPrefixIsReused(t *testing.T) {
	m, first := small(t, "llama", ""), randomTokens(1, 100)
	turn := slices.Concat(first, ids(steps(t, m, first, 11)))
	for _, shared := range []int{110, 3, 32, 45, 99} {
		prompt := slices.Concat(turn[:shared], []int{(turn[shared] + 1) % 28, 5})
		warm := steps(t, m, prompt, 4)
		fresh, err := nn.Clone(m)
		testenv.Must(t, err)
		if cold := steps(t, fresh, prompt, 4); warm[0].Usage.Cached != shared || cold[0].Usage.Cached != 0 || !sameBits(warm, cold) {
			t.Errorf("with %d tokens in common, got %v, and without a cache %v", shared, warm, cold)
		}
	}
}

func TestACachedPrefixDiesWithTheWeights(t *testing.T) {
	m, prompt := small(t, "llama", ""), randomTokens(1, 70)
	var adapters []*lm.Adapter
	double := func(v *ops.Var) { testenv.Must(t, v.Assign(v.Tensor().Mul(2).Add(0.01))) }
	for _, c := range []struct {
		what   string
		change func()
	}{
		{"a write", func() { double(projection(m, "qkv").Weight) }},
		{"a deferred write", func() { m.Token.Weight.Defer(m.Token.Weight.Tensor().Mul(2)) }},
		{"another Var", func() { m.Token.Weight = ops.NewVar(m.Token.Weight.Tensor().Neg()) }},
		{"adapters", func() { adapters = m.AddLoRA(ops.NewRNG(m.Device(), 2), 2, 4) }},
		{"a write to an adapter", func() { double(adapters[0].B.Weight) }},
		{"an adapter's scale", func() { adapters[0].Scale = 0 }},
		{"another precision", func() { m = nn.Mixed(m, ops.BF16) }},
	} {
		steps(t, m, prompt, 1)
		if cached := steps(t, nn.Eval(m), prompt, 1)[0].Usage.Cached; cached != len(prompt)-1 {
			t.Errorf("before %s, a view found %d tokens", c.what, cached)
		}
		if c.change(); steps(t, m, prompt, 1)[0].Usage.Cached != 0 {
			t.Errorf("the cache outlived %s", c.what)
		}
	}
}

func TestAStalledCallerHoldsNothing(t *testing.T) {
	m, prompt := small(t, "llama", ""), randomTokens(1, 20)
	want, goroutines := steps(t, m, prompt, 150), runtime.NumGoroutine()
	next, stop := iter.Pull2(m.Stream(t.Context(), prompt, lm.MaxTokens(150), lm.StopTokens(), lm.Temperature(1), lm.Seed(1), lm.LogProbs(0)))
	first, _, _ := next()
	steps(t, m, randomTokens(2, 9), 100)
	if s := m.EngineStats(); s.HeldBytes != 0 || s.Waiting != 1 {
		t.Errorf("beside a stalled caller: %+v", s)
	}
	got := []lm.Step{first}
	for step, _, ok := next(); ok; step, _, ok = next() {
		got = append(got, step)
	}
	if stop(); !sameBits(got, want) {
		t.Error("the stalled caller got another text")
	}

	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	for _, err := range m.Stream(ctx, prompt, lm.StopTokens()) {
		if cancel(); err != nil && !errors.Is(err, context.Canceled) {
			t.Error(err)
		}
	}
	for i := 0; i < 1e6 && runtime.NumGoroutine() > goroutines; i++ {
		runtime.Gosched()
	}
	if s := m.EngineStats(); s.Running+s.Waiting+s.HeldBytes > 0 || runtime.NumGoroutine() > goroutines {
		t.Errorf("a cancelled caller left %+v, and %d goroutines of %d", s, runtime.NumGoroutine(), goroutines)
	}
}

func TestATextThatCannotFitFailsAlone(t *testing.T) {
	m := small(t, "gpt2", "", ops.MemoryLimit(4<<20))
	want := steps(t, m, []int{1, 2}, 40)
	var group sync.WaitGroup
	group.Go(func() {
		if _, err := collect(m.Stream(t.Context(), randomTokens(1, 2000))); !errors.Is(err, ops.ErrOutOfMemory) {
			t.Errorf("got %v", err)
		}
	})
	group.Go(func() {
		if !sameBits(steps(t, m, []int{1, 2}, 40), want) {
			t.Error("the other caller got another text")
		}
	})
	group.Wait()
}

func TestAWindowKeepsTheCacheSmall(t *testing.T) {
	m := small(t, "qwen2", `{"use_sliding_window": true, "sliding_window": 40, "max_window_layers": 0}`)
	prompt := randomTokens(1, 3)
	text := generate(t, m, [][]int{prompt}, lm.MaxTokens(400), lm.StopTokens())[0]
	wantGreedy(t, m, prompt, text)
	if s := m.EngineStats(); s.CacheBytes > 256*512 {
		t.Errorf("400 tokens left %+v", s)
	}
	if cached := steps(t, m, slices.Concat(prompt, text[:390], []int{(text[390] + 1) % 28}), 1)[0].Usage.Cached; cached != 393 {
		t.Errorf("a next turn found %d tokens", cached)
	}
}

func TestTheCacheGrowsOnceForWhatIsAskedFor(t *testing.T) {
	m, long := small(t, "llama", ""), randomTokens(1, 512)
	generate(t, m, [][]int{long, long, randomTokens(2, 64)}, lm.MaxTokens(33), lm.StopTokens())
	if got, want := m.EngineStats().CacheBytes, (512+64+4*32)*512; got > want {
		t.Errorf("the cache has %d bytes, and the texts need at most %d", got, want)
	}
}

// script is a guide that allows only the given tokens, and then the end.
type script struct{ left []int }

func (s *script) Mask(logits []float32) (bool, error) {
	for id := range logits {
		if len(s.left) == 0 || id != s.left[0] {
			logits[id] = float32(math.Inf(-1))
		}
	}
	return len(s.left) == 0, nil
}

func (s *script) Add(int) (bool, error) {
	s.left = s.left[1:]
	return false, nil
}

func TestStopStringsAndReasons(t *testing.T) {
	m := small(t, "llama", "")
	text, _ := alphabet.Encode("warp and weft and wool")
	guide := lm.WithGuide(func(*tokenizer.Tokenizer) lm.Guide { return &script{text} })
	for _, c := range []struct {
		option lm.GenerateOption
		want   string
		finish lm.Finish
		tokens int
	}{
		{lm.Seed(1), "warp and weft and wool", lm.Stopped, 23},
		{lm.StopStrings("and wo", "zz"), "warp and weft ", lm.Matched, 20},
		{lm.StopStrings("eft", "and weft"), "warp ", lm.Matched, 13},
		{lm.StopStrings("wooly"), "warp and weft and wool", lm.Stopped, 23},
		{lm.MaxTokens(6), "warp a", lm.Exhausted, 6},
		{lm.MaxTokens(0), "", lm.Exhausted, 0},
	} {
		all, err := collect(m.Stream(t.Context(), []int{3, 4}, guide, lm.StopTokens(0), c.option))
		testenv.Must(t, err)
		var got strings.Builder
		for _, step := range all {
			got.WriteString(step.Text)
		}
		if last := all[len(all)-1]; got.String() != c.want || last.Finish != c.finish || last.Usage.Generated != c.tokens || last.Usage.Prompt != 2 {
			t.Errorf("got %q and %+v, want %+v", &got, last, c)
		}
	}
	if all := steps(t, m, randomTokens(1, 2045), 100); len(all) != 3 || all[2].Finish != lm.Exhausted {
		t.Errorf("at the end of the context: %+v", all)
	}
	_, err := collect(m.Stream(t.Context(), []int{3}, lm.WithGuide(func(*tokenizer.Tokenizer) lm.Guide { return (*script)(nil) })))
	testenv.WantError(t, err, "nil pointer")
}

func TestPenaltiesBiasAndLogProbsFollowTheirFormulas(t *testing.T) {
	const presence, frequency = 0.3, 0.05
	dev := open(t)
	m, prompt, bias := load(t, dev, tiny("llama3")), []int{1, 7, 7}, map[int]float64{7: 1.5, 2: math.Inf(-1)}
	all := steps(t, m, prompt, 20, lm.Temperature(0), lm.LogProbs(2), lm.PresencePenalty(presence), lm.FrequencyPenalty(frequency), lm.LogitBias(bias))
	whole := slices.Concat(prompt, ids(all))
	rows := slices.Collect(slices.Chunk(values(t, m.Forward(ops.FromSlice(dev, whole, 1, len(whole))).LogSoftmax(-1)), 40))
	counts := make([]float64, 40)
	for i, step := range all {
		row := rows[len(prompt)-1+i]
		sorted := slices.Sorted(slices.Values(row))
		wantNear(t, "log-probabilities", []float64{step.LogProb, step.Top[0].LogProb, step.Top[1].LogProb, row[step.Top[1].ID]},
			[]float64{row[step.ID], sorted[39], sorted[38], sorted[38]}, 1e-4)
		for id := range row {
			row[id] += bias[id] - presence*min(counts[id], 1) - frequency*counts[id]
		}
		if counts[step.ID]++; row[step.ID] < slices.Max(row)-1e-4 {
			t.Errorf("token %d is %d, want %d", i, step.ID, slices.Index(row, slices.Max(row)))
		}
	}
}
