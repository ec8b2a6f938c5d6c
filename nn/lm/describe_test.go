package lm_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/weft-ml/weft"
	"github.com/weft-ml/weft/encoding/safetensors"
	"github.com/weft-ml/weft/internal/test/testenv"
	"github.com/weft-ml/weft/nn"
	"github.com/weft-ml/weft/nn/lm"
	"github.com/weft-ml/weft/ops"
)

const llama3Scaling = `"rope_parameters": {"rope_type": "llama3", "rope_theta": 10000, "factor": 8, "low_freq_factor": 1,
	"high_freq_factor": 4, "original_max_position_embeddings": 256}`

func upTo(dev *ops.Device, n int) *ops.Tensor {
	return ops.Arange(dev, ops.I32, 1, n+1, 1).Unsqueeze(0)
}

func copyState(t *testing.T, to, from any) {
	t.Helper()
	state, err := nn.StateDict(from)
	testenv.Must(t, err)
	testenv.Must(t, nn.LoadStateDict(to, state))
}

// wantSameFromConfig checks a new model of m's Config, given m's state, and the folder that it saves.
func wantSameFromConfig(t *testing.T, m *lm.Model) {
	t.Helper()
	dev, c, dir := m.Device(), m.Config(), t.TempDir()
	again, err := lm.New(ops.NewRNG(dev, 1), c)
	testenv.Must(t, err)
	copyState(t, again, m)
	if again.Config() != c {
		t.Errorf("%+v became %+v", c, again.Config())
	}
	logits := func(m *lm.Model) []float64 { return values(t, m.Forward(upTo(dev, 16))) }
	wantNear(t, "logits with "+c.Settings, logits(again), logits(m), 0)
	testenv.Must(t, again.Save(dir))
	saved, err := lm.Load(dev, dir, lm.WithDType(m.Token.Weight.DType()))
	testenv.Must(t, err)
	wantNear(t, "saved logits with "+c.Settings, logits(saved), logits(m), 0)
}

func TestConfigMakesTheSameModel(t *testing.T) {
	dev := open(t, weft.Deterministic()) // Autotuning would change the last bits.
	for _, name := range decoders {
		wantSameFromConfig(t, load(t, dev, tiny(name)))
	}
	for _, c := range [][2]string{
		{"llama2", `{"rope_scaling": {"type": "linear", "factor": 4}, "rope_theta": 50}`},
		{"llama2", `{"hidden_act": "relu", "rms_norm_eps": 0.1, "attention_dropout": 0.5}`},
		{"llama2", `{"tie_word_embeddings": true}`}, // but the weights differ
		{"llama3", `{"original_max_position_embeddings": 8, ` + llama3Scaling + `}`},
		{"gpt2", `{"scale_attn_weights": false, "activation_function": "relu", "layer_norm_epsilon": 0}`},
	} {
		wantSameFromConfig(t, load(t, dev, changed(t, c[0], files{"config.json": c[1]})))
	}
	for _, c := range []lm.Config{
		{Architecture: "llama", Width: 10, Heads: 4, Settings: `{"head_dim": 2, "attention_bias": true, "mlp_bias": true}`},
		{Architecture: "qwen3", Width: 8, Heads: 2, Settings: `{"head_dim": 128, "attention_bias": true}`},
		{Architecture: "gpt2", Width: 8, Heads: 2, Settings: `{"tie_word_embeddings":false}`},
	} {
		c.Vocab, c.Context, c.Layers = 20, 16, 1
		m, err := lm.New(ops.NewRNG(dev, 2), c)
		testenv.Must(t, err)
		if wantSameFromConfig(t, m); m.Head == nil {
			t.Errorf("%+v has no head of its own", c)
		}
	}

	halves := t.TempDir()
	testenv.Must(t, load(t, dev, tiny("qwen2")).Save(halves, lm.WithDType(ops.BF16)))
	wantSameFromConfig(t, load(t, dev, halves))
	m, err := lm.Load(dev, tiny("qwen2"), lm.WithDType(ops.BF16))
	testenv.Must(t, err)
	wantSameFromConfig(t, m)

	e, err := lm.LoadEncoder(dev, changed(t, "bert", files{"config.json": `{"hidden_act": "relu", "layer_norm_eps": 0.1}`}))
	testenv.Must(t, err)
	again, err := lm.NewEncoder(ops.NewRNG(dev, 1), e.Config())
	testenv.Must(t, err)
	copyState(t, again, e)
	wantNear(t, "vectors", values(t, again.Encode(upTo(dev, 9), nil, nil)), values(t, e.Encode(upTo(dev, 9), nil, nil)), 0)
}

func TestSettingsOfStories(t *testing.T) {
	dev, stories := open(t, weft.Deterministic()), testenv.Data(t, "stories260K")
	wantSameFromConfig(t, load(t, dev, stories))

	untied := changedCopy(t, stories, files{"config.json": `{"tie_word_embeddings": false, "rope_parameters": {"rope_type": "linear", "factor": 4}}`})
	arrays, _, err := safetensors.ReadFile(untied)
	testenv.Must(t, err)
	arrays["lm_head.weight"] = arrays["model.embed_tokens.weight"]
	testenv.Must(t, safetensors.WriteFile(filepath.Join(untied, "model.safetensors"), safetensors.Entries(arrays), nil))
	wantSameFromConfig(t, load(t, dev, untied))

	m := load(t, dev, changedCopy(t, stories, files{"config.json": `{"original_max_position_embeddings": 32, ` + llama3Scaling + `}`}))
	wantNear(t, "the first logit", values(t, m.Forward(upTo(dev, 64)).Select(1, -1))[:1], []float64{-13.163}, 1e-3)
}

// Each of these means nothing to transformers.
func TestPassesOverWhatTransformersDoes(t *testing.T) {
	dev := open(t)
	for _, c := range [][2]string{
		{"llama2", `"rope_scaling": {}, "scale_attn_weights": false`},
		{"qwen2", `"mlp_bias": true`},
		{"gpt2", `"time_step_limit": [0.0, Infinity], "a": {"b": NaN, "c": -Infinity, "d": "NaN"}`},
	} {
		text, err := os.ReadFile(filepath.Join(tiny(c[0]), "config.json"))
		testenv.Must(t, err)
		m := load(t, dev, changed(t, c[0], files{"config.json": "{" + c[1] + "," + string(text[1:])}))
		a, saved := readAnswers(t, c[0]), t.TempDir()
		wantNear(t, c[1], values(t, m.Forward(a.ids(dev))), a.Output, 1e-4)
		testenv.Must(t, m.Save(saved))
		text, _ = os.ReadFile(filepath.Join(saved, "config.json"))
		if kept := strings.Join(strings.Fields(string(text)), ""); c[0] == "gpt2" && !strings.Contains(kept, `{"b":NaN,"c":-Infinity,"d":"NaN"}`) {
			t.Errorf("saved %s", kept)
		}
		generate(t, load(t, dev, saved), [][]int{{1}}, lm.MaxTokens(1))
	}
}
