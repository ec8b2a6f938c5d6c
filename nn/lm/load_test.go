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

	"github.com/weft-ml/weft/backend/cpu"
	"github.com/weft-ml/weft/encoding/array"
	"github.com/weft-ml/weft/encoding/safetensors"
	"github.com/weft-ml/weft/internal/test/testenv"
	"github.com/weft-ml/weft/nn"
	"github.com/weft-ml/weft/nn/lm"
	"github.com/weft-ml/weft/ops"
)

// files are contents by name. An empty one is removed, and config.json is laid over the one that is there.
type files map[string]string

// changed returns a copy of a tiny model with other files.
func changed(t *testing.T, name string, changes files) string {
	return changedCopy(t, tiny(name), changes)
}

func changedCopy(t *testing.T, original string, changes files) string {
	dir := t.TempDir()
	testenv.Must(t, os.CopyFS(dir, os.DirFS(original)))
	for file, text := range changes {
		path := filepath.Join(dir, file)
		var config map[string]any
		if old, _ := os.ReadFile(path); file == "config.json" && json.Unmarshal(old, &config) == nil && json.Unmarshal([]byte(text), &config) == nil {
			merged, _ := json.Marshal(config)
			text = string(merged)
		}
		if testenv.Must(t, os.RemoveAll(path)); text != "" {
			testenv.Must(t, os.MkdirAll(filepath.Dir(path), 0o777))
			testenv.Must(t, os.WriteFile(path, []byte(text), 0o666))
		}
	}
	return dir
}

func TestRefusesByNameWhatIsNotImplemented(t *testing.T) {
	dev := open(t)
	for _, c := range [][3]string{
		{"llama2", `{"model_type": "mamba"}`, `"mamba"`},
		{"llama2", `{"architectures": ["LlamaForSequenceClassification"]}`, "LlamaForSequenceClassification"},
		{"llama2", `{"rope_scaling": {"type": "mrope", "factor": 4}}`, "mrope"},
		{"llama2", `{"rope_parameters": {"rope_type": "proportional"}}`, "proportional"},
		{"llama2", `{"rope_parameters": {"partial_rotary_factor": 0.5}}`, "partial_rotary_factor"},
		{"llama2", `{"quantization_config": {"bits": 4}}`, "quantization_config"},
		{"llama2", `{"rope_parameters": {"full_attention": {"rope_theta": 500}}}`, "full_attention"},
		{"llama2", `{"rope_scaling": {"type": "linear", "factor": 2, "attention_factor": 3}}`, "attention_factor"},
		{"llama2", `{"sliding_window": 8}`, "sliding_window = 8"},
		{"llama2", `{"attn_logit_softcapping": 50}`, "attn_logit_softcapping"},
		{"llama2", `{"use_sliding_window": true}`, "use_sliding_window"},
		{"llama2", `{"layer_types": ["full_attention", "sliding_attention"]}`, "sliding_attention"},
		{"qwen3", `{"layer_types": ["full_attention", "linear_attention"]}`, "linear_attention"},
		{"gpt2", `{"activation_function": "mish"}`, `activation_function = "mish"`},
		{"gpt2", `{"add_cross_attention": true}`, "add_cross_attention"},
		{"bert", `{"position_embedding_type": "relative_key"}`, "relative_key"},
		{"bert", `{"is_decoder": true}`, "is_decoder"},
	} {
		_, err := lm.Load(dev, changed(t, c[0], files{"config.json": c[1]}))
		if testenv.WantError(t, err, "config.json", c[2]); !errors.Is(err, errors.ErrUnsupported) {
			t.Errorf("%s: %v is not ErrUnsupported", c[1], err)
		}
	}
	for want, dir := range map[string]string{
		"LSTM":                pooledBERT(t, `{"pooling_mode": "mean"}`, "LSTM"),
		"pooling_mode_median": pooledBERT(t, `{"pooling_mode_median": true}`),
		"leaves the folder":   changed(t, "bert", files{"modules.json": strings.Replace(modules, "1_Pooling", "../pooling", 1)}),
	} {
		_, err := lm.LoadEncoder(dev, dir)
		testenv.WantError(t, err, want)
	}
}

func TestRefusesBadFolders(t *testing.T) {
	dev := open(t)
	shards, _ := filepath.Glob(filepath.Join(tiny("llama3"), "model-00002-*"))
	shard := filepath.Base(shards[0])
	const gpt2Sizes = `"model_type": "gpt2", "vocab_size": 40, "n_embd": 16, "n_layer": 2, "n_head": 2`
	for _, c := range []struct {
		name    string
		changes files
		want    string
	}{
		{"gpt2", files{"config.json": ""}, "config.json"},
		{"gpt2", files{"config.json": "{"}, "config.json: unexpected end"},
		{"gpt2", files{"config.json": "{\n\"n_head\": 2,\n}"}, "in line 3"},
		{"gpt2", files{"config.json": "{\x00}\x00"}, "UTF-16"},
		{"gpt2", files{"config.json": "\xff\xfe{\x00}\x00"}, `no "model_type"`},
		{"gpt2", files{"config.json": `{` + gpt2Sizes + `, "layer_norm_epsilon": NaN}`}, "layer_norm_epsilon cannot be NaN"},
		{"gpt2", files{"config.json": `{` + gpt2Sizes + `, "clip_qkv": Infinity}`}, "clip_qkv = Infinity"},
		{"gpt2", files{"config.json": "version https://git-lfs.github.com/spec/v1\n"}, "git lfs pull"},
		{"qwen2", files{"config.json": `{"hidden_size": "16"}`}, "hidden_size cannot be a JSON string"},
		{"llama3", files{"config.json": `{"rope_scaling": {"rope_type": "llama3", "factor": 8, "high_freq_factor": 4}}`}, "low_freq_factor"},
		{"gpt2", files{"config.json": "", "adapter_config.json": "{}"}, "LoadLoRA"},
		{"gpt2", files{"config.json": `{"n_layer": 1000000000}`}, "n_layer is 1000000000"},
		{"gpt2", files{"config.json": `{"n_head": 0}`}, "n_head is 0"},
		{"gpt2", files{"config.json": `{"n_head": 3}`}, "does not divide"},
		{"gpt2", files{"config.json": `{"n_layer": 3}`}, "h.2.ln_1.weight"},
		{"gpt2", files{"config.json": `{"n_layer": 1}`}, "h.1.attn.c_attn.bias"},
		{"gpt2", files{"config.json": `{"vocab_size": 16000000}`}, "wte.weight is f32[40 16], and must be [16000000 16]"},
		{"gpt2", files{"model.safetensors": "", "pytorch_model.bin": "\x80\x02"}, "pytorch_model.bin"},
		{"gpt2", files{"model.safetensors": ""}, "safetensors"},
		{"gpt2", files{"tokenizer.json": "{"}, "tokenizer.json"},
		{"qwen2", files{"config.json": `{"tie_word_embeddings": false}`}, "lm_head.weight"},
		{"qwen2", files{"config.json": `{"num_key_value_heads": 3}`}, "3 heads of keys"},
		{"llama3", files{shard: ""}, shard},
		{"llama3", files{"model.safetensors.index.json": `{"weight_map": {"a": "../other.safetensors"}}`}, "../other.safetensors"},
		{"bert", nil, "LoadEncoder"},
	} {
		_, err := lm.Load(dev, changed(t, c.name, c.changes))
		testenv.WantError(t, err, c.want)
	}
}

func TestReadsSettingsAsEditorsLeaveThem(t *testing.T) {
	marked := files{}
	for _, name := range []string{"config.json", "generation_config.json"} {
		text, err := os.ReadFile(filepath.Join(tiny("gpt2"), name))
		testenv.Must(t, err)
		marked[name] = "\ufeff" + strings.NewReplacer(": 2,\n", ": 2.0,\r\n", "\n", "\r\n").Replace(string(text))
	}
	m, a, saved := load(t, open(t), changed(t, "gpt2", marked)), readAnswers(t, "gpt2"), t.TempDir()
	if got := generate(t, m, a.Prompts, lm.MaxTokens(12)); !sameTexts(got, a.Texts["greedy"]) {
		t.Errorf("got %v, want %v", got, a.Texts["greedy"])
	}
	testenv.Must(t, m.Save(saved))
	if text, err := os.ReadFile(filepath.Join(saved, "generation_config.json")); !json.Valid(text) {
		t.Errorf("saved %q, %v", text, err)
	}
}

func TestTiesOnlyAHeadThatEqualsTheEmbedding(t *testing.T) {
	const token, head = "model.embed_tokens.weight", "lm_head.weight"
	dev := open(t)
	for what, change := range map[string]func(map[string]array.Array){
		"twice":     func(a map[string]array.Array) { a[head] = a[token] },
		"only head": func(a map[string]array.Array) { a[head] = a[token]; delete(a, token) },
		"different": func(a map[string]array.Array) { a[head] = a[token].Clone(); a[head].Data[0]++ },
	} {
		dir := changed(t, "qwen2", nil)
		arrays, _, err := safetensors.ReadFile(dir)
		testenv.Must(t, err)
		change(arrays)
		testenv.Must(t, safetensors.WriteFile(filepath.Join(dir, "model.safetensors"), safetensors.Entries(arrays), nil))
		if m := load(t, dev, dir); (m.Head != nil) != (what == "different") {
			t.Errorf("%s: the head is %v", what, m.Head)
		}
	}
}

func TestRefusesWeightsThatSavingWouldLose(t *testing.T) {
	for _, name := range []string{"pooler.dense.bias", "cls.bias", "score.weight", "a\x1b[31mb"} {
		dir := changed(t, "gpt2", nil)
		arrays, _, err := safetensors.ReadFile(dir)
		testenv.Must(t, err)
		arrays[name] = array.FromSlice([]float32{1})
		testenv.Must(t, safetensors.WriteFile(filepath.Join(dir, "model.safetensors"), safetensors.Entries(arrays), nil))
		_, err = lm.Load(open(t), dir)
		testenv.WantError(t, err, strings.ReplaceAll(name, "\x1b", `\x1b`))
	}
}

func TestLoadingHoldsOneCopy(t *testing.T) {
	m, err := lm.New(ops.NewRNG(open(t), 1), lm.Config{Architecture: "llama", Vocab: 500, Context: 8, Width: 256, Layers: 10, Heads: 4})
	testenv.Must(t, err)
	dir, size := t.TempDir(), 4*nn.NumParameters(m)
	testenv.Must(t, m.Save(dir))

	dev := ops.NewDevice(cpu.New(), ops.MemoryLimit(size*5/4))
	defer dev.Close()
	first := load(t, dev, dir)
	before := dev.Stats().InUse
	if _, err := lm.Load(dev, dir); !errors.Is(err, ops.ErrOutOfMemory) || dev.Stats().InUse > before+size/20 {
		t.Errorf("a second copy gave %v, and took the memory in use from %d to %d", err, before, dev.Stats().InUse)
	}
	ids := []int{1, 2, 3}
	wantNear(t, "logits", values(t, first.Forward(ops.FromSlice(dev, ids, 1, 3))), values(t, m.Forward(ops.FromSlice(m.Device(), ids, 1, 3))), 1e-4)
}

func FuzzConfig(f *testing.F) {
	for _, name := range slices.Concat(decoders, families, []string{"bert"}) {
		text, err := os.ReadFile(filepath.Join(tiny(name), "config.json"))
		testenv.Must(f, err)
		f.Add(text)
	}
	dir := f.TempDir()
	f.Fuzz(func(t *testing.T, text []byte) {
		testenv.Must(t, os.WriteFile(filepath.Join(dir, "config.json"), text, 0o666))
		if c, err := lm.ReadConfig(dir); err == nil && (min(c.Vocab, c.Context, c.Width, c.Hidden, c.Layers, c.KVHeads) < 1 || c.Heads%c.KVHeads != 0) {
			t.Errorf("accepted %+v", c)
		}
	})
}

// Whatever the files beside config.json say, a model gives an error or tokens that it has, and an encoder a vector.
func FuzzSettings(f *testing.F) {
	f.Add(`{"do_sample": true, "top_k": 5, "top_p": 0.9, "temperature": 0.7, "bos_token_id": 1}`, modules, `{"pooling_mode": "max"}`)
	f.Add(`{"num_beams": 2.0, "length_penalty": -1, "eos_token_id": [2, 3], "bos_token_id": [1]}`, modules, `{"pooling_mode_cls_token": true}`)
	f.Add(`{"repetition_penalty": 1.3, "min_p": 0, "max_seq_length": 4, "do_lower_case": true}`, `[{"type": "Normalize"}]`, `{}`)
	dev := open(f)
	f.Fuzz(func(t *testing.T, settings, modules, pooling string) {
		if m, err := lm.Load(dev, changed(t, "gpt2", files{"generation_config.json": settings})); err == nil {
			for _, prompt := range [][]int{{}, {1, 2}} {
				for token, err := range m.GenerateTokens(t.Context(), [][]int{prompt}, lm.MaxTokens(2)) {
					if err == nil && (token.ID < 0 || token.ID >= m.Config().Vocab) {
						t.Errorf("generated the token %d", token.ID)
					}
				}
			}
		}
		dir := changed(t, "bert", files{"sentence_bert_config.json": settings, "modules.json": modules, "1_Pooling/config.json": pooling})
		if e, err := lm.LoadEncoder(dev, dir); err == nil {
			vector := values(t, e.Pool(e.Encode(ops.FromSlice(dev, []int{1, 2}, 1, 2), nil, nil), nil))
			if len(vector) != e.Config().Width || slices.ContainsFunc(vector, math.IsNaN) {
				t.Errorf("embedded as %v", vector)
			}
		}
	})
}
