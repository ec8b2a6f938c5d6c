package lm_test

import (
	"errors"
	"math"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/weft-ml/weft/internal/test/testenv"
	"github.com/weft-ml/weft/nn"
	"github.com/weft-ml/weft/nn/lm"
	"github.com/weft-ml/weft/nn/optim"
	"github.com/weft-ml/weft/ops"
)

func adapted(t *testing.T, base *lm.Model, dir string) (*lm.Model, []*lm.Adapter) {
	t.Helper()
	view := nn.Eval(base)
	adapters, err := view.LoadLoRA(dir)
	testenv.Must(t, err)
	return view, adapters
}

func TestAdaptersAreThoseOfPEFT(t *testing.T) {
	dev := open(t)
	var args []string
	var outputs [][]float64
	for _, name := range []string{"llama3", "gpt2", "gemma3"} {
		base, a, saved, merged := load(t, dev, tiny(name)), readAnswers(t, "adapters/"+name), t.TempDir(), t.TempDir()
		m, adapters := adapted(t, base, tiny("adapters/"+name))
		wantLogits(t, name, m, a)
		wantLogits(t, name+" without the adapters", base, readAnswers(t, name))
		testenv.Must(t, m.Save(merged))
		wantLogits(t, name+", merged", load(t, dev, merged), a)

		testenv.Must(t, optim.NewAdamW(adapters, 0.1).Minimize(nextTokenLoss(m, a.ids(dev))))
		before := a.Output[0]
		if a.Output = values(t, m.Forward(a.ids(dev))); math.Abs(a.Output[0]-before) < 1e-3 {
			t.Errorf("%s: a step of the adapters left a logit at %v", name, before)
		}
		testenv.Must(t, m.SaveLoRA(saved))
		again, others := adapted(t, base, saved)
		if wantLogits(t, name+", tuned and saved", again, a); nn.NumParameters(others) != nn.NumParameters(adapters) {
			t.Errorf("%s: %d parameters became %d", name, nn.NumParameters(adapters), nn.NumParameters(others))
		}
		args, outputs = append(args, tiny(name), saved), append(outputs, a.Output)
	}
	t.Run("transformers", func(t *testing.T) {
		var theirs [][]float64
		askTransformers(t, &theirs, `
import json, sys, torch, peft, transformers as hf
answers = []
for dir, adapter in zip(sys.argv[1::2], sys.argv[2::2]):
    base = hf.AutoModelForCausalLM.from_pretrained(dir, dtype=torch.float32, attn_implementation="eager")
    ids = torch.tensor(json.load(open(dir + "/answers.json"))["ids"]).view(2, -1)
    answers.append(peft.PeftModel.from_pretrained(base, adapter)(ids).logits.flatten().tolist())
print(json.dumps(answers))`, args...)
		for i, want := range outputs {
			wantNear(t, args[2*i], theirs[i], want, 1e-4)
		}
	})
}

func TestAdaptersBesideAModel(t *testing.T) {
	dev, both := open(t), changed(t, "gpt2", contents(t, tiny("adapters/gpt2")))
	m := load(t, dev, both)
	wantLogits(t, "logits", m, readAnswers(t, "adapters/gpt2"))
	testenv.WantError(t, m.Save(both), "adapter_config.json", "another folder")
	testenv.WantError(t, m.SaveLoRA(changed(t, "gpt2", nil)), "config.json", "another folder")
	testenv.WantError(t, load(t, dev, tiny("gpt2")).SaveLoRA(t.TempDir()), "no adapters")
	_, err := m.LoadLoRAFS(os.DirFS(tiny("adapters/gpt2")))
	testenv.WantError(t, err, "adapters already")
	_, err = lm.Load(dev, tiny("adapters/gpt2"))
	testenv.WantError(t, err, `"gpt2"`, "LoadLoRA")
}

func TestAdapterDropoutIsOnlyInTraining(t *testing.T) {
	dev, a := open(t), readAnswers(t, "adapters/llama3")
	m, _ := adapted(t, load(t, dev, tiny("llama3")), tiny("adapters/llama3"))
	training := nn.Train(m)
	if slices.Equal(values(t, training.Forward(a.ids(dev))), values(t, training.Forward(a.ids(dev)))) {
		t.Error("two passes in training are equal")
	}
	prompts := [][]int{counting(5), counting(9), counting(20)}
	if got, want := generate(t, training, prompts, lm.MaxTokens(20)), generate(t, m, prompts, lm.MaxTokens(20)); !sameTexts(got, want) {
		t.Errorf("generated %v, want %v", got, want)
	}
}

func TestClassifiersSaveTheirHeadsWithTheirAdapters(t *testing.T) {
	dev, dir := open(t), t.TempDir()
	classifier := func(seed uint64) *lm.Classifier {
		c, err := lm.LoadClassifier(dev, tiny("bert"), lm.NewHead("no", "yes"), lm.WithRNG(ops.NewRNG(dev, seed)))
		testenv.Must(t, err)
		return c
	}
	first, second := classifier(1), classifier(2)
	first.AddLoRA(ops.NewRNG(dev, 1), 2, 4)
	testenv.Must(t, first.SaveLoRA(dir))
	_, err := second.LoadLoRA(dir)
	testenv.Must(t, err)
	theirs := nn.Parameters(second)
	for i, p := range nn.Parameters(first) {
		wantNear(t, p.Name, values(t, theirs[i].Var.Tensor()), values(t, p.Var.Tensor()), 0)
	}
}

func TestRefusesBadAdapters(t *testing.T) {
	dev := open(t)
	m := load(t, dev, tiny("llama3"))
	with := func(keys string) string {
		return changed(t, "adapters/llama3", files{"adapter_config.json": `{"peft_type": "LORA", "r": 2, "rank_pattern": {"v_proj": 3}, ` + keys + `}`})
	}
	for _, c := range []struct {
		dir, want   string
		unsupported bool
	}{
		{with(`"use_dora": true`), "use_dora", true},
		{with(`"bias": "all"`), `bias = "all"`, true},
		{with(`"a_new_variant": {"on": 1}`), "a_new_variant", true},
		{with(`"peft_type": "IA3"`), "IA3", true},
		{with(`"init_lora_weights": "pissa"`), "pissa", true},
		{with(`"init_lora_weights": []`), "init_lora_weights", true},
		{with(`"r": 4`), "q_proj.lora_A.weight is f32[2 16], and must be [4 16]", false},
		{with(`"lora_alpha": 0`), "must be positive", false},
		{with(`"alpha_pattern": {"q_proj": 1, "self_attn.q_proj": 2}`), "both match", false},
		{tiny("adapters/gpt2"), "c_attn.lora_A", false},
		{changed(t, "adapters/llama3", files{"adapter_model.safetensors": ""}), "adapter_model.safetensors", false},
		{filepath.Join(t.TempDir(), "none"), "adapter_config.json", false},
	} {
		_, err := m.LoadLoRA(c.dir)
		if testenv.WantError(t, err, c.want); errors.Is(err, errors.ErrUnsupported) != c.unsupported {
			t.Errorf("%v is of the wrong kind", err)
		}
	}
	wantLogits(t, "logits after the errors", m, readAnswers(t, "llama3"))
}
