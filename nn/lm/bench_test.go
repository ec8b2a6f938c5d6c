package lm_test

import (
	"strings"
	"testing"

	"github.com/weft-ml/weft/internal/test/testenv"
	"github.com/weft-ml/weft/nn/lm"
	"github.com/weft-ml/weft/ops"
)

// BenchmarkGenerate times whole requests, with their prompts and caches, on models of the sizes of GPT-2 and SmolLM-135M.
func BenchmarkGenerate(b *testing.B) {
	const tokens = 64
	for _, c := range []lm.Config{
		{Architecture: "gpt2", Vocab: 50257, Context: 1024, Width: 768, Layers: 12, Heads: 12},
		{Architecture: "llama", Vocab: 49152, Context: 2048, Width: 576, Hidden: 1536, Layers: 30, Heads: 9, KVHeads: 3},
	} {
		b.Run(c.Architecture, func(b *testing.B) {
			dev := open(b)
			if strings.HasPrefix(dev.String(), "cuda") {
				c.DType = ops.BF16
			}
			m, err := lm.New(ops.NewRNG(dev, 1), c)
			testenv.Must(b, err)
			run := func(name string, prompts [][]int, options ...lm.GenerateOption) {
				b.Run(name, func(b *testing.B) {
					options = append(options, lm.MaxTokens(tokens))
					generate(b, m, prompts, options...)
					for b.Loop() {
						generate(b, m, prompts, options...)
					}
					b.ReportMetric(b.Elapsed().Seconds()*1000/float64(b.N*tokens), "ms/step")
				})
			}
			one := [][]int{counting(20)}
			run("greedy", one)
			run("top-k", one, lm.TopK(40))
			run("temperature", one, lm.Temperature(0.8))
			run("batch", [][]int{counting(20), counting(9), counting(31), counting(5)})
			run("beams", one, lm.Beams(4))
		})
	}
}
