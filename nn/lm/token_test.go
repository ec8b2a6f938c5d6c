package lm

import (
	"bytes"
	"flag"
	"fmt"
	"io"
	"math"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/weft-ml/weft"
	"github.com/weft-ml/weft/encoding/gguf"
	"github.com/weft-ml/weft/internal/test/testenv"
	"github.com/weft-ml/weft/nn"
	"github.com/weft-ml/weft/nn/internal/jsonfile"
	"github.com/weft-ml/weft/ops"
)

var cachedTokens = flag.Int("cached", 2000, "the tokens before those that BenchmarkToken times")

func llamaOf(width, hidden, layers int, tied bool) Config {
	return Config{
		Architecture: "llama", Vocab: 128256, Context: 8192, Width: width, Hidden: hidden, Layers: layers, Heads: 32, KVHeads: 8,
		DType: ops.BF16, Settings: fmt.Sprintf(`{"tie_word_embeddings": %t}`, tied),
	}
}

var llamas = []struct {
	name string
	Config
	Quantization
}{
	{"1B-bf16", llamaOf(2048, 8192, 16, true), ""}, {"1B-Q4_K_M", llamaOf(2048, 8192, 16, true), "q4_k_m"},
	{"8B-bf16", llamaOf(4096, 14336, 32, false), ""}, {"8B-Q4_K_M", llamaOf(4096, 14336, 32, false), "q4_k_m"},
}

// BenchmarkToken times greedy tokens at the shapes of Llama 3, with random weights, and is meant for a GPU. GB/s counts the weights
// and the keys and values that a token has to read, and MiB-needed is all the weights and the text's cache.
func BenchmarkToken(b *testing.B) {
	const tokens = 100
	for _, c := range llamas {
		b.Run(c.name, func(b *testing.B) {
			dev, err := weft.Open("auto")
			testenv.Must(b, err)
			defer dev.Close()
			m, prompt := randomModel(b, dev, c.Config, c.Quantization), make([]int, *cachedTokens)
			for i := range prompt {
				prompt[i] = 7919 * i % c.Vocab
			}
			round := func() time.Duration {
				var first time.Time
				for _, err := range m.GenerateTokens(b.Context(), [][]int{prompt}, MaxTokens(1+tokens), StopTokens(), Temperature(0)) {
					if testenv.Must(b, err); first.IsZero() {
						first = time.Now()
					}
				}
				return time.Since(first)
			}
			round()
			var total time.Duration
			for b.Loop() {
				total += round()
			}

			weights, each := 0, total.Seconds()/float64(b.N*tokens)
			for _, v := range nn.Find[*ops.Var](m) {
				weights += storedBytes(v)
			}
			perToken, read := 2*c.Layers*c.KVHeads*c.Width/c.Heads*c.DType.Size(), weights
			if m.Head != nil {
				read -= storedBytes(m.Token.Weight)
			}
			b.ReportMetric(1000*each, "ms/token")
			b.ReportMetric(float64(read+perToken*(len(prompt)+tokens/2))/each/1e9, "GB/s")
			b.ReportMetric(float64(weights+perToken*(len(prompt)+tokens))/(1<<20), "MiB-needed")
			b.ReportMetric(float64(dev.Stats().Peak)/(1<<20), "MiB-peak")
		})
	}
}

// BenchmarkBatchSizes gives the median time of a step for batches of short texts, at the sizes between which the kernels change.
// worst is the most that a token costs in any batch, over its cost in a smaller one.
func BenchmarkBatchSizes(b *testing.B) {
	for _, c := range llamas {
		b.Run(c.name, func(b *testing.B) {
			dev, err := weft.Open("auto")
			testenv.Must(b, err)
			defer dev.Close()
			m := randomModel(b, dev, c.Config, c.Quantization)
			for b.Loop() {
				worst, cheapest := 0.0, math.Inf(1)
				for _, n := range []int{1, 2, 3, 4, 5, 8, 9, 16, 17, 32, 33, 64} {
					ms := 1000 * medianStep(b, m, n, 1, 48).Seconds()
					worst, cheapest = max(worst, ms/float64(n)/cheapest), min(cheapest, ms/float64(n))
					b.ReportMetric(ms, fmt.Sprintf("ms/step-of-%02d", n))
				}
				b.ReportMetric(worst, "worst")
			}
		})
	}
}

// medianStep returns the time between the tokens of each of so many texts, whose prompts have a given length.
func medianStep(b *testing.B, m *Model, texts, length, tokens int) time.Duration {
	prompts := make([][]int, texts)
	for i := range prompts {
		prompts[i] = slices.Repeat([]int{i}, length)
	}
	var steps []time.Duration
	made, last := 0, time.Now()
	for _, err := range m.GenerateTokens(b.Context(), prompts, MaxTokens(tokens), StopTokens(), Temperature(0)) {
		testenv.Must(b, err)
		if made++; made%texts == 0 {
			steps, last = append(steps, time.Since(last)), time.Now()
		}
	}
	slices.Sort(steps)
	return steps[len(steps)/2]
}

func storedBytes(v *ops.Var) (n int) {
	for _, part := range v.Parts() {
		if part.Storage() == 0 {
			return v.Numel() * v.DType().Size()
		}
		n += part.Storage().Bytes(part.Numel())
	}
	return n
}

// randomModel is [New] with the types of a quantisation. The first matrix of each type and shape repeats 16 random rows, and the
// device makes copies of it for the others.
func randomModel(b *testing.B, dev *ops.Device, c Config, q Quantization) *Model {
	rng := ops.NewRNG(dev, 1)
	family := llama()
	text, err := c.text(&family)
	testenv.Must(b, err)
	f := &folder{Folder: jsonfile.Folder{Files: map[string][]byte{configName: text}}, family: &family}
	_, err = f.build(&build{keys: keys{untrained: true}})
	testenv.Must(b, err)

	choose, made := q.chooser(f.spec), map[string]*ops.Var{}
	matrix := func(t gguf.Type, rows, columns int) *ops.Var {
		key := fmt.Sprint(t, rows, columns)
		if made[key] != nil {
			return made[key].Clone(dev, c.DType)
		}
		values, readers := make([]float32, 16*columns), make([]io.Reader, rows/16)
		for i := range values {
			values[i] = float32(0.02 * rand.NormFloat64())
		}
		blocks, err := gguf.Quantize(t, values)
		testenv.Must(b, err)
		for i := range readers {
			readers[i] = bytes.NewReader(blocks)
		}
		made[key], err = ops.NewPackedVar(dev, c.DType, t.Storage(), io.MultiReader(readers...), []int{rows, columns})
		testenv.Must(b, err)
		return made[key]
	}
	t, err := f.build(&build{keys: keys{untrained: true}, dev: dev, newVar: func(s slot) (*ops.Var, error) {
		if q == "" || !s.isMatrix() {
			return untrained(rng, c.DType, s), nil
		}
		var runs []*ops.Var
		rows := 0
		for i, p := range s.parts {
			if rows += p.shape[0]; i+1 == len(s.parts) || choose(s.parts[i+1], 0) != choose(p, 0) {
				runs, rows = append(runs, matrix(choose(p, 0), rows, p.shape[1])), 0
			}
		}
		return ops.JoinPacked(runs...), nil
	}})
	testenv.Must(b, err)
	return nn.Eval(&Model{Transformer: *t})
}
