package lm_test

import (
	"encoding/json"
	"errors"
	"os"
	"slices"
	"testing"

	"github.com/weft-ml/weft/internal/test/testenv"
	"github.com/weft-ml/weft/nn/lm"
	"github.com/weft-ml/weft/ops"
)

func TestRealDecoders(t *testing.T) {
	var all map[string]struct { // from testdata/decoders.py
		Prompt, Greedy string
		IDs            []int
		Stride         int
		Logits         []float64
	}
	text, err := os.ReadFile(tiny("decoders.json"))
	testenv.Must(t, errors.Join(err, json.Unmarshal(text, &all)))
	for name, want := range all {
		t.Run(name, func(t *testing.T) {
			dir, dev := testenv.Model(t, name), open(t)
			m := load(t, dev, dir)
			if ids, err := m.Tokenizer.Encode(want.Prompt); !slices.Equal(ids, want.IDs) {
				t.Errorf("the ids are %v (%v), want %v", ids, err, want.IDs)
			}
			logits := m.Forward(ops.FromSlice(dev, want.IDs, 1, len(want.IDs)))
			got := values(t, logits.IndexSelect(2, ops.Arange(dev, ops.I32, 0, m.Config().Vocab, want.Stride)))
			largest := values(t, ops.FromSlice(dev, want.Logits).Abs().Max())[0]
			t.Logf("logits of up to %.0f differ by up to %.2g", largest, values(t, ops.FromSlice(dev, got).Sub(ops.FromSlice(dev, want.Logits)).Abs().Max())[0])
			tolerance := 1e-4
			if largest > 100 { // As GPT-2's are. Transformers' own are then more than 1e-4 from those that it gives in F64.
				tolerance = 5e-6 * largest
			}
			wantNear(t, "logits", got, want.Logits, tolerance)
			greedy := ""
			for piece, err := range m.Generate(t.Context(), want.Prompt, lm.MaxTokens(40), lm.Temperature(0)) {
				testenv.Must(t, err)
				greedy += piece
			}
			if greedy != want.Greedy {
				t.Errorf("generated %q, want %q", greedy, want.Greedy)
			}
		})
	}
}
