package lm_test

import (
	"encoding/json"
	"math"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/weft-ml/weft"
	"github.com/weft-ml/weft/autograd"
	"github.com/weft-ml/weft/encoding/array"
	"github.com/weft-ml/weft/encoding/safetensors"
	"github.com/weft-ml/weft/internal/test/testenv"
	"github.com/weft-ml/weft/nn"
	"github.com/weft-ml/weft/nn/lm"
	"github.com/weft-ml/weft/ops"
)

// The folders that testdata/oracle.py writes, but for bert.
var decoders = []string{"gpt2", "llama2", "llama3", "qwen2", "qwen3"}

func open(t testing.TB, options ...weft.Option) *ops.Device {
	dev, err := weft.Open("auto", options...)
	testenv.Must(t, err)
	t.Cleanup(func() { dev.Close() })
	return dev
}

func load(t testing.TB, dev *ops.Device, dir string) *lm.Model {
	t.Helper()
	m, err := lm.Load(dev, dir, lm.WithDType(ops.F32))
	testenv.Must(t, err)
	return m
}

func tiny(name string) string { return filepath.Join("testdata", name) }

// answers are those of transformers.
type answers struct {
	IDs, Lengths []int
	Output       []float64
	Prompts      [][]int
	Texts        map[string][][]int
	Pooled       map[string][]float64
}

func readAnswers(t testing.TB, name string) (a answers) {
	text, err := os.ReadFile(filepath.Join(tiny(name), "answers.json"))
	testenv.Must(t, err)
	testenv.Must(t, json.Unmarshal(text, &a))
	return a
}

func (a answers) ids(dev *ops.Device) *ops.Tensor { return ops.FromSlice(dev, a.IDs, 2, len(a.IDs)/2) }

func values(t testing.TB, x *ops.Tensor) []float64 {
	t.Helper()
	all, err := ops.ToSlice[float64](x)
	testenv.Must(t, err)
	return all
}

func wantNear[T float32 | float64](t testing.TB, what string, got, want []T, tolerance float64) {
	t.Helper()
	if len(got) != len(want) || len(got) == 0 {
		t.Fatalf("%s: got %d values, want %d", what, len(got), len(want))
	}
	for i := range got {
		if !(math.Abs(float64(got[i]-want[i])) <= tolerance) {
			t.Errorf("%s[%d] is %v, want %v", what, i, got[i], want[i])
			return
		}
	}
}

func nextTokenLoss(m *lm.Model, ids *ops.Tensor) *ops.Tensor {
	n := ids.Size(1) - 1
	return m.Loss(ids.Narrow(1, 0, n), ids.Narrow(1, 1, n))
}

// unused matches the weights that have no gradient: BERT's heads, and Gemma 3's eyes.
var unused = regexp.MustCompile(`^(cls|vision_tower|multi_modal_projector)\.`)

// wantGradients replaces the weights with their gradients and saves those, which gives them transformers' names.
func wantGradients(t *testing.T, name string, model *lm.Transformer, loss *ops.Tensor) {
	var changes []ops.Assignment
	var wrt []ops.Value
	for _, p := range nn.Parameters(model) {
		wrt = append(wrt, p.Var)
	}
	for i, g := range autograd.Grad(loss, wrt...) {
		changes = append(changes, ops.Assignment{Var: wrt[i].(*ops.Var), Value: g})
	}
	testenv.Must(t, ops.Update(changes))
	dir := t.TempDir()
	testenv.Must(t, model.Save(dir))
	saved, _, err := safetensors.ReadFile(dir)
	testenv.Must(t, err)
	got := map[string]array.Array{}
	for name, a := range saved {
		if !unused.MatchString(name) {
			got[strings.TrimPrefix(name, "bert.")] = a
		}
	}
	want, _, err := safetensors.ReadFile(filepath.Join(tiny(name), "gradients"))
	testenv.Must(t, err)
	if len(got) != len(want) {
		t.Errorf("saved %d arrays, want %d", len(got), len(want))
	}
	for name, w := range want {
		if !slices.Equal(got[name].Shape, w.Shape) {
			t.Fatalf("%s is %v, want %v", name, got[name], w)
		}
		a, _ := array.ToSlice[float32](got[name])
		b, _ := array.ToSlice[float32](w)
		wantNear(t, name, a, b, 1e-5)
	}
}

func TestLogitsAndGradientsAreThoseOfTransformers(t *testing.T) {
	for _, name := range slices.Concat(decoders, families) {
		t.Run(name, func(t *testing.T) {
			dev, a := open(t), readAnswers(t, name)
			m := load(t, dev, tiny(name))
			wantNear(t, "logits", values(t, m.Forward(a.ids(dev))), a.Output, 1e-4)
			wantGradients(t, name, &m.Transformer, nextTokenLoss(m, a.ids(dev)))
		})
	}
}

func generate(t testing.TB, m *lm.Model, prompts [][]int, options ...lm.GenerateOption) [][]int {
	t.Helper()
	texts := make([][]int, len(prompts))
	for token, err := range m.GenerateTokens(t.Context(), prompts, options...) {
		testenv.Must(t, err)
		texts[token.Prompt] = append(texts[token.Prompt], token.ID)
	}
	return texts
}

func sameTexts(a, b [][]int) bool { return slices.EqualFunc(a, b, slices.Equal) }

func TestGeneratesWhatTransformersDoes(t *testing.T) {
	dev := open(t)
	for _, name := range slices.Concat(decoders, families) {
		m, a := load(t, dev, tiny(name)), readAnswers(t, name)
		for search, options := range map[string][]lm.GenerateOption{
			"greedy":                nil,
			"penalty":               {lm.RepetitionPenalty(1.5)},
			"beams":                 {lm.Beams(3)},
			"beams with stops":      {lm.Beams(4), lm.StopTokens(2, 5, 13, 21), lm.LengthPenalty(2)},
			"short beams":           {lm.Beams(2), lm.StopTokens(7, 8, 9), lm.LengthPenalty(0), lm.RepetitionPenalty(1.2)},
			"no repeats":            {lm.NoRepeatNGram(2)},
			"beams without repeats": {lm.Beams(3), lm.NoRepeatNGram(2)},
		} {
			if a.Texts[search] == nil && slices.Contains(families, name) {
				continue
			}
			if got := generate(t, m, a.Prompts, append(options, lm.MaxTokens(12))...); !sameTexts(got, a.Texts[search]) {
				t.Errorf("%s, %s: got %v, want %v", name, search, got, a.Texts[search])
			}
		}
	}
}

const modules = `[{"path": "", "type": "sentence_transformers.models.Transformer"},
	{"path": "1_Pooling", "type": "sentence_transformers.models.Pooling"}]`

// pooledBERT returns the tiny BERT as sentence-transformers would store it.
func pooledBERT(t *testing.T, pooling string, more ...string) string {
	list := modules
	for _, module := range more {
		list = strings.Replace(list, "]", `, {"type": "sentence_transformers.models.`+module+`"}]`, 1)
	}
	return changed(t, "bert", files{"modules.json": list, "1_Pooling/config.json": pooling})
}

func TestBERTIsThatOfTransformers(t *testing.T) {
	dev, a := open(t), readAnswers(t, "bert")
	ids, lengths := a.ids(dev), ops.FromSlice(dev, a.Lengths)
	for mode, dir := range map[string]string{
		"mean":                 pooledBERT(t, `{"pooling_mode_mean_tokens": true, "pooling_mode_cls_token": false}`, "Normalize"),
		"cls":                  pooledBERT(t, `{"pooling_mode_cls_token": true}`),
		"max":                  pooledBERT(t, `{"pooling_mode": "max"}`),
		"mean_sqrt_len_tokens": pooledBERT(t, `{"pooling_mode_mean_sqrt_len_tokens": true}`),
	} {
		e, err := lm.LoadEncoder(dev, dir, lm.WithDType(ops.F32))
		testenv.Must(t, err)
		x := e.Encode(ids, lengths, ids.Remainder(2))
		pooled := e.Pool(x, lengths)
		wantNear(t, "vectors", values(t, x), a.Output, 1e-4)
		wantNear(t, mode, values(t, pooled), a.Pooled[mode], 1e-4)
		if mode == "mean" {
			wantGradients(t, "bert", &e.Transformer, pooled.Select(0, 0).Mul(pooled.Select(0, 1)).Sum())
		}
	}
}

func TestHalfPrecisionStaysNear(t *testing.T) {
	dev := open(t)
	for _, name := range []string{"gpt2", "qwen3"} {
		a := readAnswers(t, name)
		half, err := lm.Load(dev, tiny(name), lm.WithDType(ops.F16))
		testenv.Must(t, err)
		for _, m := range []*lm.Model{half, nn.Mixed(load(t, dev, tiny(name)), ops.F16)} {
			logits := m.Forward(a.ids(dev))
			wantNear(t, name, values(t, logits), a.Output, 0.03)
			if got := generate(t, m, a.Prompts, lm.MaxTokens(2), lm.StopTokens()); logits.DType() != ops.F16 || len(got[0]) != 2 {
				t.Errorf("%s gave %v logits and the tokens %v", name, logits.DType(), got)
			}
		}
	}
}
