package lm_test

import (
	"fmt"
	"sync"
	"testing"

	"github.com/weft-ml/weft/backend/cpu"
	"github.com/weft-ml/weft/internal/test/testenv"
	"github.com/weft-ml/weft/nn"
	"github.com/weft-ml/weft/nn/lm"
	"github.com/weft-ml/weft/ops"
)

// The compiler fuses a step of one token otherwise than one of many, and rounding activations to 8 bits makes another text of a last bit.
func TestEachFamilyHasTheSameBitsInAnyCompany(t *testing.T) {
	dev := ops.NewDevice(cpu.New())
	defer dev.Close()
	for _, c := range []struct {
		architecture, settings string
		heads                  int
	}{
		{"llama", "", 4}, {"gpt2", "", 4}, {"qwen2", "", 2}, {"phi3", `{"partial_rotary_factor": 0.75}`, 2}, {"olmo2", "", 4}, {"gemma2", "", 2},
		{"qwen3", `{"head_dim": 64}`, 4}, {"qwen3", "", 2}, {"gemma3_text", `{"head_dim": 256}`, 2}, {"mixtral", `{"num_local_experts": 4}`, 4},
		{"qwen3_moe", `{"num_experts": 5, "num_experts_per_tok": 3, "moe_intermediate_size": 32, "norm_topk_prob": true}`, 2},
		{"qwen3_moe", `{"num_experts": 12, "num_experts_per_tok": 8, "moe_intermediate_size": 32, "norm_topk_prob": true}`, 2},
	} {
		config := lm.Config{Architecture: c.architecture, Vocab: 32, Context: 128, Width: 256, Hidden: 64, Layers: 2, Heads: c.heads, Settings: c.settings}
		if config.KVHeads = c.heads / 2; c.architecture == "gpt2" {
			config.KVHeads = 0
		}
		whole, err := lm.New(ops.NewRNG(dev, 1), config)
		testenv.Must(t, err)
		dir := t.TempDir()
		testenv.Must(t, whole.Save(dir))
		rounded, err := lm.Load(dev, dir, lm.WithQuantization("q8_0"))
		testenv.Must(t, err)
		for name, m := range map[string]*lm.Model{"f32": nn.Eval(whole), "q8_0": rounded} {
			t.Run(fmt.Sprint(c.architecture, "/", name), func(t *testing.T) {
				m.Tokenizer = alphabet
				var want [][]lm.Step
				for i := range 6 {
					m.FreeCache()
					want = append(want, steps(t, m, randomTokens(uint64(i%3), 1+4*i), 6))
				}
				m.FreeCache()
				var group sync.WaitGroup
				for i := range 12 {
					group.Go(func() {
						if i %= 6; !sameBits(steps(t, m, randomTokens(uint64(i%3), 1+4*i), 6), want[i]) {
							t.Errorf("prompt %d has other bits in company", i)
						}
					})
				}
				group.Wait()
			})
		}
	}
}
