package lm

import (
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/weft-ml/weft/internal/test/testenv"
)

func TestWeightIsExp(t *testing.T) {
	for x := 0.0; x > negligible; x -= 0.0013 {
		if got := weight(x); math.Abs(got/math.Exp(x)-1) > 1e-9 {
			t.Fatalf("exp(%v) is %v, want %v", x, got, math.Exp(x))
		}
	}
	if weight(0) != 1 || weight(math.Nextafter(negligible, 0)) == 0 || weight(math.Inf(-1)) != 0 {
		t.Error("the ends are wrong")
	}
}

func TestHighestFindsANaNAnywhere(t *testing.T) {
	for at := range 3 {
		row := []float32{1, 2, 2}
		if id, _ := highest(row); id != 1 {
			t.Errorf("the first of the highest is %d", id)
		}
		if row[at] = float32(math.NaN()); new(settings).penalise(row, nil) != notFinite {
			t.Errorf("%v passes for finite", row)
		}
	}
}

// BenchmarkSample times the choice of one token among Llama 3's, of which a few are likely.
func BenchmarkSample(b *testing.B) {
	random, logits := rand.New(rand.NewPCG(1, 1)), make([]float32, 128256)
	for id := range logits {
		if logits[id] = float32(2.5 * random.NormFloat64()); id%9973 == 0 {
			logits[id] += 15
		}
	}
	for name, option := range map[string]GenerateOption{"temperature": Temperature(1), "top-p": TopP(0.9), "top-k": TopK(40), "min-p": MinP(0.05), "logprobs": LogProbs(5)} {
		b.Run(name, func(b *testing.B) {
			s := defaultSettings()
			testenv.Must(b, s.apply([]GenerateOption{option}))
			sampler, row := s.newSampler(0, nil), slices.Clone(logits)
			for b.Loop() {
				copy(row, logits)
				_, err := sampler.next(row, nil)
				testenv.Must(b, err)
			}
		})
	}
}
