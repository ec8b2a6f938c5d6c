package lm_test

import (
	"encoding/json"
	"errors"
	"maps"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/weft-ml/weft/encoding/array"
	"github.com/weft-ml/weft/encoding/safetensors"
	"github.com/weft-ml/weft/internal/test/testenv"
	"github.com/weft-ml/weft/nn"
	"github.com/weft-ml/weft/nn/lm"
	"github.com/weft-ml/weft/nn/lm/tokenizer"
	"github.com/weft-ml/weft/nn/optim"
	"github.com/weft-ml/weft/ops"
)

var alphabet = tokenizer.Bytes([]byte("\n abcdefghijklmnopqrstuvwxyz"))

// projection returns the first block's of that name.
func projection(m *lm.Model, name string) *lm.Projection {
	return maps.Collect(nn.Find[*lm.Projection](m.Blocks[0]))[name]
}

// tune trains a part of the model, with its dropout, and checks that it learns.
func tune(t *testing.T, m *lm.Model, part any, ids *ops.Tensor) {
	t.Helper()
	before, opt := values(t, nextTokenLoss(nn.Eval(m), ids))[0], optim.NewAdamW(part, 0.01)
	for range 10 {
		testenv.Must(t, opt.Minimize(nextTokenLoss(nn.Train(m), ids)))
	}
	if after := values(t, nextTokenLoss(nn.Eval(m), ids))[0]; !(after < before-0.1) {
		t.Errorf("the loss went from %v to %v", before, after)
	}
}

const readWithTransformers = `
import json, sys, torch, transformers as hf
answers = []
for dir in sys.argv[1:]:
    bert = dir.endswith("bert")
    model, info = (hf.BertForMaskedLM if bert else hf.AutoModelForCausalLM).from_pretrained(dir, output_loading_info=True)
    assert not info["unexpected_keys"] and not info["missing_keys"], info
    inputs = hf.PreTrainedTokenizerFast.from_pretrained(dir)("warp and weft", return_tensors="pt")
    assert "new" not in dir or hf.AutoTokenizer.from_pretrained(dir)("warp and weft").input_ids == inputs.input_ids[0].tolist()
    answers.append((model.bert if bert else model)(**inputs)[0].flatten().tolist())
print(json.dumps(answers))
`

// newTokenizerInfo has the spellings of transformers 5, which version 4 cannot load.
const newTokenizerInfo = `{"tokenizer_class": "TokenizersBackend", "extra_special_tokens": ["z"]}`

func TestSavesInTheOlderSpellings(t *testing.T) {
	dev := open(t)
	for _, c := range [][3]string{
		{"llama2", "config.json", `"rope_scaling":{"factor":2.0,"rope_type":"linear"},"rope_theta":100.0,`},
		{"qwen2", "config.json", `"rope_scaling":null,"rope_theta":10000.0,`},
		{"gpt2", "config.json", `"_attn_implementation":"eager"`},
		{"llama3", "tokenizer_config.json", `{"additional_special_tokens":["z"],"model_input_names":["input_ids","attention_mask"],"tokenizer_class":"PreTrainedTokenizerFast"}`},
	} {
		m, dir := load(t, dev, changed(t, c[0], files{"tokenizer_config.json": newTokenizerInfo})), t.TempDir()
		m.Tokenizer = alphabet
		testenv.Must(t, m.Save(dir))
		text, err := os.ReadFile(filepath.Join(dir, c[1]))
		testenv.Must(t, err)
		if got := strings.Join(strings.Fields(string(text)), ""); !strings.Contains(got, c[2]) || strings.Contains(got, "rope_parameters") {
			t.Errorf("%s of %s is %s, want %s in it", c[1], c[0], got, c[2])
		}
	}
}

func TestSavesWhatWasTuned(t *testing.T) {
	dev, root := open(t), t.TempDir()
	tokens, err := alphabet.Encode("warp and weft")
	testenv.Must(t, err)
	ids, rng := ops.FromSlice(dev, tokens, 1, len(tokens)), ops.NewRNG(dev, 1)
	var dirs []string
	var outputs [][]float64
	save := func(name string, model *lm.Transformer, output *ops.Tensor) string {
		model.Tokenizer = alphabet
		dirs, outputs = append(dirs, filepath.Join(root, name)), append(outputs, values(t, output))
		testenv.Must(t, model.Save(dirs[len(dirs)-1]))
		return dirs[len(dirs)-1]
	}
	check := func(name string, m *lm.Model, part any) {
		tune(t, m, part, ids)
		logits := nn.Eval(m).Forward(ids)
		wantNear(t, name, values(t, load(t, dev, save(name, &m.Transformer, logits)).Forward(ids)), values(t, logits), 1e-4)
	}

	for _, name := range decoders {
		m := load(t, dev, changed(t, name, files{"tokenizer_config.json": newTokenizerInfo}))
		check(name, m, m)
	}
	for _, name := range []string{"gpt2", "llama3"} {
		m := load(t, dev, tiny(name))
		logits, weight := values(t, m.Forward(ids)), values(t, projection(m, "qkv").Weight.Tensor())
		adapters := m.AddLoRA(rng, 2, 6)
		wantNear(t, "logits with new adapters", values(t, m.Forward(ids)), logits, 1e-5)
		check(name+"-lora", m, adapters)
		wantNear(t, "a frozen weight", values(t, projection(m, "qkv").Weight.Tensor()), weight, 0)
	}
	for _, name := range []string{"gpt2", "qwen3"} {
		m, err := lm.New(rng, lm.Config{Architecture: name, Vocab: 28, Context: 16, Width: 16, Layers: 1, Heads: 2})
		testenv.Must(t, err)
		check("new-"+name, m, m)
	}
	e, err := lm.LoadEncoder(dev, pooledBERT(t, `{"pooling_mode": "max"}`), lm.WithDType(ops.F32))
	testenv.Must(t, err)
	x := e.Encode(ids, nil, nil)
	again, err := lm.LoadEncoder(dev, save("bert", &e.Transformer, x))
	testenv.Must(t, err)
	wantNear(t, "pooled", values(t, again.Pool(again.Encode(ids, nil, nil), nil)), values(t, x.Max(1)), 1e-5)

	t.Run("transformers", func(t *testing.T) {
		python := os.Getenv("WEFT_TRANSFORMERS")
		if python == "" {
			t.Skip("set WEFT_TRANSFORMERS to a Python that has transformers and PyTorch")
		}
		t.Setenv("WEFT_PYTHON", python)
		t.Setenv("HF_HUB_OFFLINE", "1")
		var theirs [][]float64
		testenv.Must(t, json.Unmarshal([]byte(testenv.Python(t, readWithTransformers, dirs...)), &theirs))
		for i, dir := range dirs {
			wantNear(t, filepath.Base(dir), theirs[i], outputs[i], 1e-4)
		}
	})
}

func TestSaveKeepsBERTsHeads(t *testing.T) {
	const token, decoder = "bert.embeddings.word_embeddings.weight", "cls.predictions.decoder.weight"
	dev, numbers := open(t), array.FromSlice([]float32{1, 2})
	for _, c := range []struct {
		config, class string
		extra         []string
		kept          bool
	}{
		{`{}`, "BertModel", []string{"pooler.dense.weight", "pooler.dense.bias"}, true},
		{`{}`, "BertForPreTraining", []string{"bert.pooler.dense.bias", "cls.seq_relationship.bias", "cls.predictions.bias"}, true},
		{`{"tie_word_embeddings": false}`, "BertForMaskedLM", []string{decoder}, true},
		{`{}`, "BertModel", []string{decoder}, false},
	} {
		dir, saved := changed(t, "bert", files{"config.json": c.config}), t.TempDir()
		arrays, _, err := safetensors.ReadFile(dir)
		testenv.Must(t, err)
		maps.DeleteFunc(arrays, func(name string, _ array.Array) bool { return strings.HasPrefix(name, "cls.") })
		for _, name := range c.extra {
			if arrays[name] = numbers; name == decoder {
				arrays[name] = arrays[token]
			}
		}
		testenv.Must(t, safetensors.WriteFile(filepath.Join(dir, "model.safetensors"), safetensors.Entries(arrays), nil))
		e, err := lm.LoadEncoder(dev, dir)
		testenv.Must(t, err)
		e, err = nn.Clone(e)
		testenv.Must(t, err)
		testenv.Must(t, e.Save(saved))

		got, _, err := safetensors.ReadFile(saved)
		testenv.Must(t, err)
		for _, name := range c.extra {
			if reflect.DeepEqual(got[name], arrays[name]) != c.kept {
				t.Errorf("%s of %v was saved as %v", name, c.extra, got[name])
			}
		}
		if config, _ := os.ReadFile(filepath.Join(saved, "config.json")); !strings.Contains(string(config), c.class) {
			t.Errorf("with %v, the config does not say %s:\n%s", c.extra, c.class, config)
		}
	}
}

func TestSaveLeavesLinkedWeightsAlone(t *testing.T) {
	dir := t.TempDir()
	if err := os.Symlink(testenv.File(t, "blob", "shared"), filepath.Join(dir, "model.safetensors")); err != nil {
		t.Skip(err)
	}
	testenv.WantError(t, load(t, open(t), tiny("gpt2")).Save(dir), "is a link")
}

func TestLoRAOnHalfWeights(t *testing.T) {
	dev := open(t)
	m, err := lm.Load(dev, tiny("qwen2"), lm.WithDType(ops.BF16))
	testenv.Must(t, err)
	tune(t, m, m.AddLoRA(ops.NewRNG(dev, 1), 4, 8), readAnswers(t, "qwen2").ids(dev))

	dir, p := t.TempDir(), projection(m, "down")
	testenv.Must(t, m.Save(dir, lm.WithDType(ops.F32)))
	want := p.Adapter.B.Weight.Tensor().MatMul(p.Adapter.A.Weight).Mul(2).Add(p.Weight.Tensor().Cast(ops.F32))
	wantNear(t, "the merged weight in F32", values(t, projection(load(t, dev, dir), "down").Weight.Tensor()), values(t, want), 1e-6)
}

func TestDropoutIsOnlyInTraining(t *testing.T) {
	dev, a := open(t), readAnswers(t, "gpt2")
	m := nn.Train(load(t, dev, tiny("gpt2")))
	if slices.Equal(values(t, m.Forward(a.ids(dev))), values(t, m.Forward(a.ids(dev)))) {
		t.Error("two passes in training are equal")
	}
	if got := generate(t, m, a.Prompts, lm.MaxTokens(12)); !sameTexts(got, a.Texts["greedy"]) {
		t.Errorf("generated %v", got)
	}
}

func TestEmbedsTextsAsIfAlone(t *testing.T) {
	embedTexts(t, files{"sentence_bert_config.json": `{"max_seq_length": 20}`, "tokenizer_config.json": `{"model_max_length": 9}`})
	embedTexts(t, files{"tokenizer_config.json": `{"model_max_length": 20}`})
}

// embedTexts takes files that limit a text to 20 tokens.
func embedTexts(t *testing.T, limits files) {
	dev := open(t)
	e, err := lm.LoadEncoder(dev, changed(t, "bert", limits), lm.WithDType(ops.F32))
	testenv.Must(t, err)
	e.Tokenizer = alphabet
	long := strings.Repeat("ab", 15) + "z"
	texts := []string{"warp", "a", "the warp and weft", "and", "shuttle loom", long}
	if _, err := e.Embed(t.Context(), texts); !errors.Is(err, lm.ErrTooLong) {
		t.Errorf("got %v", err)
	}
	vectors, err := nn.Train(e).Embed(t.Context(), texts, lm.Truncate())
	testenv.Must(t, err)
	texts[5] = long[:20]
	for i, text := range texts {
		ids, _ := alphabet.Encode(text)
		want, err := ops.ToSlice[float32](e.Encode(ops.FromSlice(dev, ids, 1, len(ids)), nil, nil).Mean(1))
		testenv.Must(t, err)
		wantNear(t, text, vectors[i], want, 1e-5)
	}
}

func TestOptionsOfTuning(t *testing.T) {
	dev, dir := open(t), t.TempDir()
	m, rng := load(t, dev, tiny("llama3")), ops.NewRNG(dev, 1)
	adapters := m.AddLoRA(rng, 2, 4, lm.Targets("qkv", "down"))
	if len(adapters) != 2*len(m.Blocks) || projection(m, "qkv").Adapter == nil || projection(m, "down").Adapter == nil {
		t.Errorf("%d blocks have %d adapters, or the wrong ones", len(m.Blocks), len(adapters))
	}
	testenv.Must(t, m.Save(dir, lm.WithDType(ops.BF16)))
	again := load(t, dev, dir)
	wantNear(t, "a saved weight", values(t, again.Token.Weight.Tensor()), values(t, m.Token.Weight.Tensor().Cast(ops.BF16).Cast(ops.F32)), 0)
	if got := again.Config().DType; got != ops.BF16 {
		t.Errorf("the saved type is %v", got)
	}
	ids := ops.FromSlice(dev, []int{1, 2, 3}, 1, 3)
	wantNear(t, "the summed loss", values(t, m.Loss(ids, ids, nn.Reduce(nn.Sum))), values(t, m.Loss(ids, ids).Mul(3)), 1e-4)
	testenv.WantError(t, ops.Try(func() { m.AddLoRA(rng, 2, 4, lm.Targets("q_proj")) }), "must be some of")
	if testenv.WantError(t, ops.Try(func() { m.AddLoRA(rng, 2, 4, lm.Targets("out", "down")) }), "already"); projection(m, "out").Adapter != nil {
		t.Error("a call that failed has added an adapter")
	}
	testenv.Must(t, m.Token.Weight.Assign(m.Token.Weight.Tensor().Mul(1e6)))
	testenv.WantError(t, m.Save(dir, lm.WithDType(ops.F16)), "embed_tokens", "too large for f16")
	_, err := lm.New(rng, lm.Config{Architecture: "llama", Vocab: 8, Context: 4, Width: 10, Heads: 4, Layers: 1})
	testenv.WantError(t, err, "does not divide")
	testenv.WantError(t, ops.Try(func() { _ = m.Save(dir, lm.WithRNG(rng)) }), "WithRNG does not apply")
}
