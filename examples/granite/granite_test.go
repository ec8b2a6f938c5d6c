package main

import (
	"encoding/json"
	"errors"
	"math"
	"os"
	"slices"
	"testing"

	"github.com/weft-ml/weft"
	"github.com/weft-ml/weft/internal/test/testenv"
	"github.com/weft-ml/weft/nn/lm"
	"github.com/weft-ml/weft/nn/optim"
	"github.com/weft-ml/weft/ops"
)

const tiny = "../../nn/lm/testdata/granite" // which families.py writes beside it

func wantLogits(t *testing.T, m *lm.Model, ids *ops.Tensor, want []float64) {
	t.Helper()
	got, err := ops.ToSlice[float64](m.Forward(ids))
	testenv.Must(t, err)
	if !slices.EqualFunc(got, want, func(a, b float64) bool { return math.Abs(a-b) <= 1e-4 }) {
		t.Errorf("the logits start %v, want %v", got[:4], want[:4])
	}
}

func TestGraniteLoadsGeneratesTrainsAndSaves(t *testing.T) {
	var theirs struct {
		IDs     []int
		Output  []float64
		Prompts [][]int
		Texts   struct{ Greedy [][]int }
	}
	text, err := os.ReadFile(tiny + "/answers.json")
	testenv.Must(t, errors.Join(err, json.Unmarshal(text, &theirs)))
	dev, err := weft.Open("auto")
	testenv.Must(t, err)
	defer dev.Close()
	ids := ops.FromSlice(dev, theirs.IDs, 2, len(theirs.IDs)/2)

	m, err := lm.LoadFS(dev, os.DirFS(tiny), lm.WithFamily(granite), lm.WithDType(ops.F32))
	testenv.Must(t, err)
	wantLogits(t, m, ids, theirs.Output)
	texts := make([][]int, len(theirs.Prompts))
	for token, err := range m.GenerateTokens(t.Context(), theirs.Prompts, lm.MaxTokens(12)) {
		testenv.Must(t, err)
		texts[token.Prompt] = append(texts[token.Prompt], token.ID)
	}
	if !slices.EqualFunc(texts, theirs.Texts.Greedy, slices.Equal) {
		t.Errorf("generated %v, want %v", texts, theirs.Texts.Greedy)
	}

	opt := optim.NewAdamW(m.AddLoRA(ops.NewRNG(dev, 1), 2, 4), 0.1)
	testenv.Must(t, opt.Minimize(m.Loss(ids, ids)))
	tuned, err := ops.ToSlice[float64](m.Forward(ids))
	if testenv.Must(t, err); math.Abs(tuned[0]-theirs.Output[0]) < 1e-3 {
		t.Error("training changed nothing")
	}
	dir := t.TempDir()
	testenv.Must(t, m.Save(dir))
	again, err := lm.Load(dev, dir, lm.WithFamily(granite))
	testenv.Must(t, err)
	wantLogits(t, again, ids, tuned)

	if _, err := lm.Load(dev, dir); !errors.Is(err, errors.ErrUnsupported) {
		t.Errorf("without the family, Load gave %v", err)
	}
}
