package lm_test

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"sync"
	"testing"

	"github.com/weft-ml/weft/backend"
	"github.com/weft-ml/weft/backend/cpu"
	"github.com/weft-ml/weft/internal/kernel/spec"
	"github.com/weft-ml/weft/internal/test/testenv"
	"github.com/weft-ml/weft/nn"
	"github.com/weft-ml/weft/nn/lm"
	"github.com/weft-ml/weft/ops"
)

// headsOf64 returns a random model whose heads suit a GPU's kernels. Its attention is far from uniform, so a wrong key shows.
func headsOf64(t *testing.T, dev *ops.Device, dtype ops.DType, settings string) *lm.Model {
	c := lm.Config{Architecture: "qwen2", Vocab: 29, Context: 1024, Width: 256, Hidden: 64, Layers: 2, Heads: 4, KVHeads: 2, DType: dtype, Settings: settings}
	m, err := lm.New(ops.NewRNG(dev, 1), c)
	testenv.Must(t, err)
	for _, a := range nn.Find[*lm.Attention](m) {
		a.Scale *= 16
	}
	return nn.Eval(m)
}

// wantForward checks every log-probability of a sampled text against the plain forward pass.
func wantForward(t *testing.T, m *lm.Model, prompt []int, text []lm.Step, tolerance float64) (worst float64) {
	whole := slices.Concat(prompt, ids(text))
	all, vocab := values(t, m.Forward(ops.FromSlice(m.Device(), whole, 1, len(whole))).Cast(ops.F32).LogSoftmax(-1)), m.Config().Vocab
	for i, step := range text {
		if len(step.Top) != vocab {
			t.Fatalf("a step has %d log-probabilities", len(step.Top))
		}
		for _, a := range step.Top {
			worst = max(worst, math.Abs(a.LogProb-all[(len(prompt)-1+i)*vocab+a.ID]))
		}
	}
	if !(worst <= tolerance) {
		t.Errorf("after a prompt of %d tokens, a log-probability is off by %v", len(prompt), worst)
	}
	return worst
}

// notLast keeps the last token of [headsOf64] out of a text.
var notLast = lm.LogitBias(map[int]float64{28: math.Inf(-1)})

func TestConcurrentCallersGetTheLogitsOfForward(t *testing.T) {
	dev := open(t)
	for _, c := range []struct {
		dtype     ops.DType
		settings  string
		tolerance float64
	}{{ops.F32, "", 1e-4}, {ops.BF16, "", 0.03}, {ops.F16, `{"use_sliding_window": true, "sliding_window": 40, "max_window_layers": 1}`, 0.005}} {
		t.Run(c.dtype.String(), func(t *testing.T) {
			m, common := headsOf64(t, dev, c.dtype, c.settings), randomTokens(99, 90)
			lengths := []int{1, 5, 31, 33, 530, 2, 150, 64}
			prompts, texts := make([][]int, len(lengths)), make([][]lm.Step, len(lengths))
			var group sync.WaitGroup
			for i, n := range lengths {
				prompts[i] = slices.Concat(common[:i%4*30], randomTokens(uint64(i), n))
				group.Go(func() { texts[i] = steps(t, m, prompts[i], 5+5*i, lm.LogProbs(29)) })
			}
			group.Wait()
			worst := 0.0
			for i, prompt := range prompts {
				worst = max(worst, wantForward(t, m, prompt, texts[i], c.tolerance))
			}
			if c.dtype == ops.F32 { // Greedy tokens stay on the device from step to step.
				for i, text := range generate(t, m, prompts[:4], lm.MaxTokens(12), lm.StopTokens()) {
					wantGreedy(t, m, prompts[i], text)
				}
			}
			t.Logf("on %v the log-probabilities differ by up to %.2g", dev, worst)
		})
	}
}

// declining is a CPU without some kernels of attention.
type declining struct {
	backend.Backend
	declines func(*backend.ExtendedAttentionGrad) bool
}

func (d declining) Compile(k backend.Kernel) (backend.Executable, error) {
	if a := spec.Extend(k); a != nil && d.declines(a) {
		return nil, fmt.Errorf("attention: %w", errors.ErrUnsupported)
	}
	return d.Backend.Compile(k)
}

func TestOneCallersOverflowReachesNoOther(t *testing.T) {
	for name, dev := range map[string]*ops.Device{
		"auto":       open(t),
		"queueing":   ops.NewDevice(queueing{cpu.New()}),
		"padded":     padding(),
		"gathered":   ops.NewDevice(declining{cpu.New(), func(k *backend.ExtendedAttentionGrad) bool { return k.Pages.Present() }}),
		"decomposed": ops.NewDevice(declining{cpu.New(), func(*backend.ExtendedAttentionGrad) bool { return true }}),
	} {
		t.Run(name, func(t *testing.T) {
			defer dev.Close()
			m, common := headsOf64(t, dev, ops.F32, ""), randomTokens(1, 40)
			testenv.Must(t, m.Token.Weight.Assign(m.Token.Weight.Tensor().IndexCopy(0, ops.FromSlice(dev, []int{28}), ops.Full(dev, ops.F32, math.Inf(1), 1, 256))))
			overflow := func(seed uint64) {
				if _, err := collect(m.Stream(t.Context(), slices.Concat(common, []int{28}, randomTokens(seed, 100)))); err == nil {
					t.Error("a text of NaNs got no error")
				}
			}
			sound := func(prompt []int) { wantForward(t, m, prompt, steps(t, m, prompt, 3, lm.LogProbs(29), notLast), 1e-4) }

			overflow(2)
			sound(slices.Concat(common, []int{1, 2, 3})) // in pages that share a chunk with the NaNs, and in a copy of one that has some
			var group sync.WaitGroup
			for i := range uint64(6) { // in the same steps
				group.Go(func() { overflow(10 + i) })
				group.Go(func() { sound(randomTokens(20+i, 9+11*int(i))) })
			}
			group.Wait()
		})
	}
}

// queueing is a CPU that passes for a device which works while the host goes on, as a GPU does.
type queueing struct{ backend.Backend }

func (q queueing) Info() backend.Info {
	info := q.Backend.Info()
	info.Synchronous = false
	return info
}

// autotuning is a CPU that passes for CUDA, whose steps are padded.
type autotuning struct{ queueing }

func (a autotuning) Info() backend.Info {
	info := a.queueing.Info()
	info.Autotunes = true
	return info
}

func padding(options ...ops.DeviceOption) *ops.Device {
	return ops.NewDevice(autotuning{queueing{cpu.New()}}, options...)
}

func TestPaddingChangesNoBitOfAnyText(t *testing.T) {
	for architecture, settings := range map[string]string{"llama": "", "gpt2": "", "mistral": `{"sliding_window": 40}`} {
		t.Run(architecture, func(t *testing.T) {
			plain, padded := smallOn(t, ops.NewDevice(queueing{cpu.New()}), architecture, settings), smallOn(t, padding(), architecture, settings)
			var group sync.WaitGroup
			for i := range 40 {
				prompt := randomTokens(uint64(i), 1+i*i%150+i/39*200) // The last is too long to be rows of the batch.
				want := steps(t, plain, prompt, 3+i)
				group.Go(func() {
					if got := steps(t, padded, prompt, 3+i); !sameBits(got, want) {
						t.Errorf("text %d has other bits: it is %v, and alone %v", i, ids(got), ids(want))
					}
				})
			}
			group.Wait()
		})
	}
}

func TestADeviceDrawsTheTokensThatTheHostWould(t *testing.T) {
	settings := [][]lm.GenerateOption{
		{lm.Temperature(0)}, {lm.Temperature(1)}, {lm.Temperature(0.1)}, {lm.Temperature(1e-30)}, {lm.Temperature(1e30)}, {lm.TopK(1)}, {lm.TopK(5)},
		{lm.TopK(100)}, {lm.TopP(0)}, {lm.TopP(0.4)}, {lm.MinP(0.8)}, {lm.MinP(1)}, {lm.Temperature(0.2), lm.TopK(12), lm.TopP(0.9), lm.MinP(0.2)},
		{lm.Temperature(1), lm.RepetitionPenalty(1.2)},
	}
	text := func(m *lm.Model, i int) []int {
		tokens := 60 - 3*i // So the text that needs the host ends first, and then the others lose their company one by one.
		all, err := collect(m.Stream(t.Context(), randomTokens(uint64(i), 1+i), append(settings[i], lm.Seed(7), lm.MaxTokens(tokens), lm.StopTokens())...))
		if err != nil || len(all) != tokens {
			t.Errorf("text %d has %d tokens and the error %v", i, len(all), err)
		}
		return ids(all)
	}
	host, device := smallOn(t, ops.NewDevice(queueing{cpu.New()}), "llama", ""), smallOn(t, padding(), "llama", "")
	for _, together := range []bool{false, true} {
		var group sync.WaitGroup
		for i := range settings {
			want := text(host, i)
			group.Go(func() {
				if got := text(device, i); !slices.Equal(got, want) {
					t.Errorf("text %d is %v, want %v", i, got, want)
				}
			})
			if !together {
				group.Wait()
			}
		}
		group.Wait()
	}
}

// A counter is a layer that counts its calls.
type counter struct{ calls *int }

func (c counter) Forward(x *ops.Tensor) *ops.Tensor {
	*c.calls++
	return x
}

func TestOnlyStepsOfWeftsOwnLayersAreReplayed(t *testing.T) {
	const tokens = 100
	allocations := func(m *lm.Model) float64 {
		return testing.AllocsPerRun(1, func() { generate(t, m, [][]int{{1}}, lm.MaxTokens(tokens), lm.StopTokens()) })
	}
	m, calls := small(t, "llama", ""), 0
	replayed := allocations(m)
	for _, own := range []nn.Layer{counter{&calls}, nn.Func(counter{&calls}.Forward)} {
		m.LastNorm, calls = own, 0
		if built := allocations(m); calls != 2*tokens || built < 2*replayed {
			t.Errorf("a %T was called %d times in two runs, and a run has %v allocations where it had %v", own, calls, built, replayed)
		}
	}
}

func TestGreedyStepsThatAreBuiltAheadGiveTheSameTokens(t *testing.T) {
	c := lm.Config{Architecture: "llama", Vocab: 28, Context: 160, Width: 96, Hidden: 80, Layers: 2, Heads: 3, KVHeads: 1}
	texts := func(dev *ops.Device, together bool) [][]lm.Step {
		defer dev.Close()
		m, err := lm.New(ops.NewRNG(dev, 1), c)
		testenv.Must(t, err)
		all := make([][]lm.Step, 24)
		var group sync.WaitGroup
		for i := range all {
			options := []lm.GenerateOption{lm.MaxTokens(1 + 9*i), lm.StopTokens([]int{i}[:i%2]...)}
			if i%12 == 5 {
				options = append(options, lm.Temperature(1), lm.Seed(1))
			}
			group.Go(func() {
				for token, err := range m.GenerateTokens(t.Context(), [][]int{randomTokens(uint64(i/2), 1+5*i)}, options...) {
					if all[i] = append(all[i], lm.Step{ID: token.ID}); err != nil {
						t.Error(err)
					}
				}
			})
			if !together {
				group.Wait()
			}
		}
		group.Wait()
		if s := m.EngineStats(); s.Running+s.Waiting+s.HeldBytes > 0 {
			t.Errorf("the texts left %+v", s)
		}
		return all
	}
	want := texts(ops.NewDevice(cpu.New()), true)
	for name, got := range map[string][][]lm.Step{
		"alone":            texts(ops.NewDevice(queueing{cpu.New()}), false),
		"together":         texts(ops.NewDevice(queueing{cpu.New()}), true),
		"padded":           texts(padding(), true),
		"padded, in less":  texts(padding(ops.MemoryLimit(1500<<10)), true),
		"in little memory": texts(ops.NewDevice(queueing{cpu.New()}, ops.MemoryLimit(1200<<10)), true),
	} {
		for i := range want {
			if !sameBits(got[i], want[i]) {
				t.Errorf("%s, text %d is %v, want %v", name, i, ids(got[i]), ids(want[i]))
			}
		}
	}
}

func TestACallerMayLeaveOrStallWithATokenInFlight(t *testing.T) {
	m, prompt := smallOn(t, ops.NewDevice(queueing{cpu.New()}), "llama", ""), randomTokens(1, 20)
	want := generate(t, small(t, "llama", ""), [][]int{prompt}, lm.MaxTokens(150), lm.StopTokens())[0]
	for _, leaveAt := range []int{1, 13, 150} {
		var got []int
		for step, err := range m.Stream(t.Context(), prompt, lm.MaxTokens(150), lm.StopTokens()) {
			testenv.Must(t, err)
			if got = append(got, step.ID); len(got) == leaveAt {
				break
			} else if len(got) == 20 { // The text gives up its pages meanwhile.
				generate(t, m, [][]int{{1}}, lm.MaxTokens(100), lm.StopTokens())
			}
		}
		if s := m.EngineStats(); !slices.Equal(got, want[:leaveAt]) || s.Running+s.Waiting+s.HeldBytes > 0 {
			t.Errorf("leaving after %d tokens gave %v and %+v, want %v", leaveAt, got, s, want[:leaveAt])
		}
	}
}
