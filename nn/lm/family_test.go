package lm_test

import (
	"encoding/json"
	"errors"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/weft-ml/weft"
	"github.com/weft-ml/weft/encoding/array"
	"github.com/weft-ml/weft/encoding/safetensors"
	"github.com/weft-ml/weft/internal/test/testenv"
	"github.com/weft-ml/weft/nn"
	"github.com/weft-ml/weft/nn/lm"
	"github.com/weft-ml/weft/ops"
)

// The folders that testdata/families.py writes.
var families = []string{"mistral", "gemma2", "gemma3_text", "gemma3", "phi3", "smollm3", "olmo2", "mixtral", "qwen3_moe", "yarn", "dynamic"}

func wantLogits(t *testing.T, what string, m *lm.Model, a answers) {
	t.Helper()
	wantNear(t, what, values(t, m.Forward(a.ids(m.Device()))), a.Output, 1e-4)
}

func TestFamiliesInBothSpellingsAndSavedAgain(t *testing.T) {
	dev := open(t, weft.Deterministic())
	var dirs []string
	var outputs [][]float64
	for _, name := range families {
		older, saved, a := changed(t, name, nil), t.TempDir(), readAnswers(t, name)
		testenv.Must(t, os.Rename(filepath.Join(older, "config4.json"), filepath.Join(older, "config.json")))
		wantLogits(t, name+" in the older spelling", load(t, dev, older), a)

		m := load(t, dev, tiny(name))
		testenv.Must(t, m.Save(saved))
		wantLogits(t, name+", saved", load(t, dev, saved), a)
		if text, _ := os.ReadFile(filepath.Join(saved, "config.json")); strings.Contains(string(text), "rope_parameters") {
			t.Errorf("%s was saved as %s", name, text)
		}
		wantSameFromConfig(t, m)
		dirs, outputs = append(dirs, saved, filepath.Join(tiny(name), "answers.json")), append(outputs, a.Output)
	}
	ministral := `{"model_type": "ministral", "layer_types": ["sliding_attention", "sliding_attention"]}`
	wantLogits(t, "ministral", load(t, dev, changed(t, "mistral", files{"config.json": ministral})), readAnswers(t, "mistral"))
	t.Run("transformers", func(t *testing.T) {
		var theirs [][]float64
		askTransformers(t, &theirs, `
import json, sys, torch, transformers as hf
answers = []
for dir, inputs in zip(sys.argv[1::2], sys.argv[2::2]):
    model = hf.AutoModelForCausalLM.from_pretrained(dir, attn_implementation="eager")
    answers.append(model(torch.tensor(json.load(open(inputs))["ids"]).view(2, -1)).logits.flatten().tolist())
print(json.dumps(answers))`, dirs...)
		for i, name := range families {
			wantNear(t, name, theirs[i], outputs[i], 1e-4)
		}
	})
}

// askTransformers stores the JSON that a script prints.
func askTransformers(t *testing.T, answer any, script string, args ...string) {
	python := os.Getenv("WEFT_TRANSFORMERS")
	if python == "" {
		t.Skip("set WEFT_TRANSFORMERS to a Python that has transformers, PEFT and PyTorch")
	}
	t.Setenv("WEFT_PYTHON", python)
	t.Setenv("HF_HUB_OFFLINE", "1")
	testenv.Must(t, json.Unmarshal([]byte(testenv.Python(t, script, args...)), answer))
}

func TestWindowsKeepTheirCachesSmall(t *testing.T) {
	dev := open(t)
	m := load(t, dev, changed(t, "gemma2", files{"config.json": `{"max_position_embeddings": 2000}`}))
	caches, ids := m.NewCaches(1, 2000), ops.FromSlice(dev, counting(100), 1, 100)
	if window, full := caches[0].Cap(), caches[1].Cap(); window != 5+8 || full != 2000 {
		t.Errorf("the caches hold %d and %d tokens", window, full)
	}
	logits, at := m.Forward(ids), 0
	for _, n := range slices.Concat([]int{3, 40, 9}, slices.Repeat([]int{1}, 30), []int{18}) {
		wantNear(t, "logits", values(t, m.Decode(ids.NarrowAt(1, at, n), caches)), values(t, logits.NarrowAt(1, at+n-1, 1)), 1e-5)
		at += n
	}
	testenv.WantError(t, ops.Try(func() { caches[0].SetLen(50) }), "50 is not in")

	prompts := [][]int{counting(2), counting(45), counting(70)}
	for i, text := range generate(t, m, prompts, lm.MaxTokens(30), lm.StopTokens()) {
		wantGreedy(t, m, prompts[i], text)
	}
	for _, window := range []string{"300", "1100"} { // Their caches first grow, and then slide.
		m = load(t, dev, changed(t, "mistral", files{"config.json": `{"max_position_embeddings": 4000, "sliding_window": ` + window + `}`}))
		wantGreedy(t, m, counting(1000), generate(t, m, [][]int{counting(1000)}, lm.MaxTokens(700), lm.StopTokens())[0])
	}
}

// A prompt that is read in chunks, or beside a longer one, has the rotary frequencies of its own whole length.
func TestScalingsFollowTheLengthOfEachText(t *testing.T) {
	dev, prompts := open(t), [][]int{counting(9), counting(16), counting(17), counting(40)}
	for name, tokens := range map[string]int{"dynamic": 1, "phi3": 8} {
		m := load(t, dev, changed(t, name, files{"config.json": `{"sliding_window": null}`}))
		for i, text := range generate(t, m, prompts, lm.MaxTokens(tokens), lm.StopTokens()) {
			for n, token := range text {
				before := slices.Concat(prompts[i], text[:n])
				if want := values(t, m.Forward(ops.FromSlice(dev, before, 1, len(before))).Select(1, -1).ArgMax(-1).Cast(ops.F32))[0]; token != int(want) {
					t.Errorf("%s: token %d of prompt %d is %d, want %v", name, n, i, token, want)
				}
			}
		}
		if m.KeysDependOnLength(16) || !m.KeysDependOnLength(17) || m.Rereads(17) != (name == "phi3") || m.Config().Context != 48 {
			t.Errorf("%s does not say where its scaling starts and ends", name)
		}
	}
}

func TestExpertsAsOneArray(t *testing.T) {
	dir := changed(t, "mixtral", nil)
	arrays, _, err := safetensors.ReadFile(dir)
	testenv.Must(t, err)
	for _, layer := range []string{"model.layers.0.", "model.layers.1."} {
		take := func(name string) array.Array {
			defer delete(arrays, layer+"block_sparse_moe."+name+".weight")
			return arrays[layer+"block_sparse_moe."+name+".weight"]
		}
		up, down := array.Array{DType: array.BF16, Shape: []int{3, 24, 16}}, array.Array{DType: array.BF16, Shape: []int{3, 16, 12}}
		for _, expert := range []string{"experts.0", "experts.1", "experts.2"} {
			up.Data = slices.Concat(up.Data, take(expert+".w1").Data, take(expert+".w3").Data)
			down.Data = append(down.Data, take(expert+".w2").Data...)
		}
		arrays[layer+"mlp.gate.weight"], arrays[layer+"mlp.experts.gate_up_proj"], arrays[layer+"mlp.experts.down_proj"] = take("gate"), up, down
	}
	testenv.Must(t, safetensors.WriteFile(filepath.Join(dir, "model.safetensors"), safetensors.Entries(arrays), nil))
	wantLogits(t, "logits", load(t, open(t), dir), readAnswers(t, "mixtral"))
}

func TestFamiliesInHalvesAndWithLoRA(t *testing.T) {
	dev := open(t)
	for _, name := range []string{"gemma3_text", "phi3", "olmo2", "qwen3_moe"} {
		a := readAnswers(t, name)
		half, err := lm.Load(dev, tiny(name), lm.WithDType(ops.F16))
		testenv.Must(t, err)
		m := load(t, dev, tiny(name))
		for _, m := range []*lm.Model{half, nn.Mixed(m, ops.F16)} {
			wantNear(t, name, values(t, m.Forward(a.ids(dev))), a.Output, 0.03)
		}
		tune(t, m, m.AddLoRA(ops.NewRNG(dev, 1), 2, 8), a.ids(dev))
	}
}

func TestRefusesBadConfigsOfFamilies(t *testing.T) {
	for _, c := range []struct {
		name, config, want string
		unsupported        bool
	}{
		{"gemma3_text", `{"use_bidirectional_attention": true}`, "use_bidirectional_attention", true},
		{"gemma3_text", `{"attn_logit_softcapping": 50}`, "attn_logit_softcapping", true},
		{"gemma3_text", `{"rope_parameters": {"rope_theta": 5}}`, "each of the layer_types", false},
		{"gemma3", `{"text_config": 3}`, "text_config cannot be a JSON number", false},
		{"gemma3", `{"quantization_config": {"bits": 4}}`, "quantization_config", true},
		{"gemma2", `{"final_logit_softcapping": 0}`, "final_logit_softcapping is 0", false},
		{"gemma2", `{"layer_types": ["full_attention"]}`, "1 entries for 2 layers", false},
		{"gemma2", `{"hidden_activation": "mish"}`, `hidden_activation = "mish"`, true},
		{"mistral", `{"sliding_window": -4}`, "sliding_window is -4", false},
		{"phi3", `{"partial_rotary_factor": 1, "rope_scaling": {"type": "longrope", "short_factor": [1], "long_factor": [1]}}`, "4 positive numbers", false},
		{"phi3", `{"rope_parameters": {"short_mscale": 1.2}}`, "short_mscale", true},
		{"phi3", `{"rope_parameters": {"partial_rotary_factor": 0.4}}`, "even number", false},
		{"phi3", `{"auto_map": {"AutoModelForCausalLM": "modeling_mine.Mine"}}`, "modeling_mine", true},
		{"yarn", `{"rope_scaling": {"type": "yarn", "factor": -1}}`, "must be positive", false},
		{"yarn", `{"rope_scaling": {"type": "yarn", "factor": 2, "beta_fast": -1}}`, "not finite", false},
		{"olmo2", `{"rope_scaling": {"factor": 2}}`, "no rope_type", false},
		{"smollm3", `{"no_rope_layers": [1]}`, "1 entries for 2 layers", false},
		{"mixtral", `{"num_experts_per_tok": 4}`, "num_experts_per_tok is 4, and must be from 1 to 3", false},
		{"mixtral", `{"num_local_experts": 5000}`, "experts is 5000", false},
		{"olmo2", `{"clip_qkv": 8}`, "clip_qkv", true},
	} {
		_, err := lm.ReadConfig(changed(t, c.name, files{"config.json": c.config}))
		if testenv.WantError(t, err, "config.json", c.want); errors.Is(err, errors.ErrUnsupported) != c.unsupported {
			t.Errorf("%s: %v is of the wrong kind", c.config, err)
		}
	}
	_, err := lm.ReadConfig(changed(t, "phi3", files{"config.json": `{"auto_map": {"AutoConfig": "microsoft/Phi-3--configuration_phi3.Phi3Config"}}`}))
	testenv.Must(t, err)
}

func TestFamiliesOfUsers(t *testing.T) {
	dev, dir := open(t), changed(t, "llama3", files{"config.json": `{"model_type": "mine"}`})
	mine := lm.Families()[slices.IndexFunc(lm.Families(), func(f lm.Family) bool { return f.Type == "llama" })]
	mine.Type = "mine"
	m, err := lm.Load(dev, dir, lm.WithFamily(mine), lm.WithDType(ops.F32))
	testenv.Must(t, err)
	wantLogits(t, "logits", m, readAnswers(t, "llama3"))
	again, err := lm.New(ops.NewRNG(dev, 1), m.Config(), lm.WithFamily(mine))
	testenv.Must(t, err)
	copyState(t, again, m)
	wantLogits(t, "logits of a new model", again, readAnswers(t, "llama3"))

	for want, spoil := range map[string]func(*lm.Builder, *lm.Transformer){
		"no Token or no Blocks":                 func(_ *lm.Builder, t *lm.Transformer) { t.Token = nil },
		"no lm.Attention":                       func(_ *lm.Builder, t *lm.Transformer) { t.Blocks = []lm.Layer{new(lm.FeedForward)} },
		"model.norm.weight, and leaves it out":  func(_ *lm.Builder, t *lm.Transformer) { t.Norm = nil },
		"missing: gate.weight":                  func(b *lm.Builder, t *lm.Transformer) { t.Extra = b.Linear("gate", 2, 2, false) },
		"gate.weight would have the shape [0 2": func(b *lm.Builder, t *lm.Transformer) { t.Extra = b.Linear("gate", 2, b.Int("gates"), false) },
	} {
		bad := mine
		bad.Build = func(b *lm.Builder) *lm.Transformer {
			t := mine.Build(b)
			spoil(b, t)
			return t
		}
		_, err := lm.Load(dev, dir, lm.WithFamily(bad))
		testenv.WantError(t, err, want)
	}
}

func TestLoadsFromAnFS(t *testing.T) {
	dev, fsys := open(t), fstest.MapFS{"tokenizer.json": {Data: alphabet.JSON()}}
	for name, text := range contents(t, tiny("llama3")) {
		fsys[name] = &fstest.MapFile{Data: []byte(text)}
	}
	m, err := lm.LoadFS(dev, fsys, lm.WithDType(ops.F32))
	testenv.Must(t, err)
	if wantLogits(t, "logits", m, readAnswers(t, "llama3")); m.Tokenizer.Size() != alphabet.Size() {
		t.Errorf("the tokenizer has %d tokens", m.Tokenizer.Size())
	}
	delete(fsys, "config.json")
	_, err = lm.LoadFS(dev, fsys)
	testenv.WantError(t, err, "config.json")
}

func TestSaveRefusesToLoseAWeight(t *testing.T) {
	dev := open(t)
	m := load(t, dev, tiny("llama3"))
	m.Head.Bias = ops.NewVar(ops.Full(dev, ops.F32, math.Pi, 40))
	testenv.WantError(t, m.Save(t.TempDir()), "no place for head.bias")
	m.Head = nil
	testenv.WantError(t, m.Save(t.TempDir()), "head.weight", "no longer has")
}
