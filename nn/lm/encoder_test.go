package lm_test

import (
	"archive/zip"
	"encoding/json"
	"errors"
	"io/fs"
	"maps"
	"math"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/weft-ml/weft/autograd"
	"github.com/weft-ml/weft/encoding/array"
	"github.com/weft-ml/weft/encoding/safetensors"
	"github.com/weft-ml/weft/internal/test/testenv"
	"github.com/weft-ml/weft/nn"
	"github.com/weft-ml/weft/nn/lm"
	"github.com/weft-ml/weft/nn/optim"
	"github.com/weft-ml/weft/ops"
)

// A checkpoint is a folder that testdata/encoders.py has written.
type checkpoint struct {
	fstest.MapFS `json:"-"`

	Texts                   []string
	Output, Queries, Scores [][]float32
	Ranks, Targets          []float32
	Entities                [][]lm.Entity
	Loss                    float64
}

func checkpoints(t *testing.T, pattern string) map[string]checkpoint {
	archive, err := zip.OpenReader("testdata/encoders.zip")
	testenv.Must(t, err)
	defer archive.Close()
	dirs, _ := fs.Glob(archive, pattern)
	all := map[string]checkpoint{}
	for _, dir := range dirs {
		c := checkpoint{MapFS: fstest.MapFS{}}
		for _, file := range archive.File {
			if name, ok := strings.CutPrefix(file.Name, dir+"/"); ok {
				data, err := fs.ReadFile(archive, file.Name)
				testenv.Must(t, err)
				c.MapFS[name] = &fstest.MapFile{Data: data}
			}
		}
		testenv.Must(t, json.Unmarshal(c.MapFS["answers.json"].Data, &c))
		all[dir] = c
	}
	if len(all) == 0 {
		t.Fatalf("no checkpoint is %s", pattern)
	}
	return all
}

func checkpointNamed(t *testing.T, name string) checkpoint { return checkpoints(t, name)[name] }

// with returns c with another file. A JSON object is laid over the one that is there.
func (c checkpoint) with(name, text string) checkpoint {
	var merged map[string]any
	if old := c.MapFS[name]; old != nil && json.Unmarshal(old.Data, &merged) == nil && json.Unmarshal([]byte(text), &merged) == nil {
		data, _ := json.Marshal(merged)
		text = string(data)
	}
	c.MapFS = maps.Clone(c.MapFS)
	c.MapFS[name] = &fstest.MapFile{Data: []byte(text)}
	return c
}

// eachCheckpoint checks each folder as it is, in the spelling of transformers 4, and after check has saved it. The
// gradients are compared only the first time.
func eachCheckpoint(t *testing.T, pattern string, check func(*testing.T, checkpoint, fs.FS) (*lm.Transformer, *ops.Tensor)) {
	for name, c := range checkpoints(t, pattern) {
		t.Run(path.Base(name), func(t *testing.T) {
			older, saved := maps.Clone(c.MapFS), t.TempDir()
			older["config.json"] = older["config4.json"]
			model, _ := check(t, c, older)
			testenv.Must(t, model.Save(saved))
			check(t, c, os.DirFS(saved))
			model, loss := check(t, c, c.MapFS)
			wantNear(t, "the loss", values(t, loss), []float64{c.Loss}, 1e-5)
			c.wantGradients(t, model, loss)
		})
	}
}

func (c checkpoint) wantGradients(t *testing.T, model *lm.Transformer, loss *ops.Tensor) {
	var changes []ops.Assignment
	var wrt []ops.Value
	for _, p := range nn.Parameters(model) {
		wrt = append(wrt, p.Var)
	}
	for i, g := range autograd.Grad(loss, wrt...) {
		changes = append(changes, ops.Assignment{Var: wrt[i].(*ops.Var), Value: g})
	}
	dir := t.TempDir()
	testenv.Must(t, errors.Join(ops.Update(changes), model.Save(dir)))
	got, _, err := safetensors.ReadFile(dir)
	testenv.Must(t, err)
	for _, name := range slices.Collect(maps.Keys(got)) { // An embedder's gradients are named without the prefix.
		if _, rest, _ := strings.Cut(name, "."); got[rest].Shape == nil {
			got[rest] = got[name]
		}
	}
	want, err := safetensors.Parse(c.MapFS["gradients.safetensors"].Data)
	testenv.Must(t, err)
	for _, name := range want.Names() {
		w, _ := want.Array(name)
		a, _ := array.ToSlice[float32](got[name])
		b, _ := array.ToSlice[float32](w)
		wantNear(t, name, a, b, 1e-5*math.Max(1, float64(max(slices.Max(b), -slices.Min(b)))))
	}
}

func wantRows(t *testing.T, what string, got, want [][]float32) {
	t.Helper()
	wantNear(t, what, slices.Concat(got...), slices.Concat(want...), 1e-4)
}

func floats(t *testing.T, x *ops.Tensor) [][]float32 {
	t.Helper()
	all, err := ops.ToSlice[float32](x)
	testenv.Must(t, err)
	return [][]float32{all}
}

func TestEmbedsAsSentenceTransformersDoes(t *testing.T) {
	dev := open(t)
	eachCheckpoint(t, "embed/*", func(t *testing.T, c checkpoint, folder fs.FS) (*lm.Transformer, *ops.Tensor) {
		e, err := lm.LoadEncoderFS(dev, folder)
		testenv.Must(t, err)
		vectors, err := e.Embed(t.Context(), c.Texts)
		testenv.Must(t, err)
		wantRows(t, "vectors", vectors, c.Output)
		vectors, err = e.Embed(t.Context(), c.Texts, lm.AsQuery())
		testenv.Must(t, err)
		wantRows(t, "queries", vectors, c.Queries)

		b, err := e.Batch(c.Texts)
		testenv.Must(t, err)
		x := e.Forward(b).Reshape(-1)
		return &e.Transformer, x.Mul(ops.Arange(dev, ops.F32, 0, x.Numel(), 1).Cos()).Mean()
	})
}

func TestPaddedPackedAndLoneTextsAgree(t *testing.T) {
	dev := open(t)
	for name, c := range checkpoints(t, "embed/*") {
		e, err := lm.LoadEncoderFS(dev, c)
		testenv.Must(t, err)
		b, err := e.Batch(c.Texts, lm.WithPrompt(""))
		testenv.Must(t, err)
		b.Tokens[0][3].ID = 1 // RoBERTa's positions skip padding, wherever it is.
		packed := floats(t, e.Forward(b))

		rows, err := e.Tokenizer.Pad(b.Tokens)
		testenv.Must(t, err)
		lengths := ops.FromSlice(dev, rows.Lengths)
		wantRows(t, name+", padded", floats(t, e.Pool(e.Encode(ops.FromSlice(dev, rows.IDs, len(c.Texts), rows.Width), lengths, nil), lengths)), packed)

		var total int
		alone, err := e.EmbedTokens(t.Context(), [][]int{b.Tokens[0].IDs()}, lm.CountTokens(&total))
		testenv.Must(t, err)
		if wantRows(t, name+", alone", alone, [][]float32{packed[0][:len(alone[0])]}); total != len(b.Tokens[0]) {
			t.Errorf("%s counted %d tokens of %d", name, total, len(b.Tokens[0]))
		}
	}
}

func TestManyTextsKeepTheirOrder(t *testing.T) {
	c := checkpointNamed(t, "embed/roberta")
	e, err := lm.LoadEncoderFS(open(t), c)
	testenv.Must(t, err)
	vectors, err := e.Embed(t.Context(), slices.Repeat(c.Texts, 200))
	testenv.Must(t, err)
	wantRows(t, "vectors", vectors, slices.Repeat(c.Output, 200))
	if vectors, err = e.Embed(t.Context(), nil); len(vectors) > 0 || err != nil {
		t.Errorf("no texts give %v, %v", vectors, err)
	}
	_, err = e.Embed(t.Context(), []string{"a", strings.Repeat("a ", 101)})
	if bad, ok := errors.AsType[*lm.TextError](err); !ok || bad.Index != 1 || !errors.Is(err, lm.ErrTooLong) {
		t.Errorf("103 tokens in a context of 102 give %v", err)
	}
	_, err = e.Embed(t.Context(), []string{strings.Repeat("a ", 101)}, lm.Truncate())
	testenv.Must(t, err)
	_, err = e.Embed(t.Context(), c.Texts, lm.PromptName("query"))
	testenv.WantError(t, err, `no prompt named "query"`)
}

func TestAnEmbedderTrainsWithItsDenseModules(t *testing.T) {
	dev, c, dir := open(t), checkpointNamed(t, "embed/bert"), t.TempDir()
	e, err := lm.LoadEncoderFS(dev, c, lm.WithRNG(ops.NewRNG(dev, 1)))
	testenv.Must(t, err)
	b, err := e.Batch(c.Texts)
	testenv.Must(t, err)
	before, opt := values(t, e.Dense[1].Linear.Weight.Tensor()), optim.NewAdamW(e, 0.01)
	testenv.Must(t, errors.Join(opt.Minimize(nn.Mixed(nn.Train(e), ops.BF16).Forward(b).Sum()), e.Save(dir)))
	again, err := lm.LoadEncoder(dev, dir)
	testenv.Must(t, err)
	wantRows(t, "the saved model's vectors", floats(t, again.Forward(b)), floats(t, e.Forward(b)))
	if slices.Equal(before, values(t, again.Dense[1].Linear.Weight.Tensor())) {
		t.Error("the Dense module has not changed")
	}
}

func TestRefusesBadModules(t *testing.T) {
	dev, c := open(t), checkpointNamed(t, "embed/bert")
	for _, bad := range [][3]string{
		{"2_Dense/config.json", `{"in_features": 8}`, "in_features is 8, and the vectors have 24"},
		{"2_Dense/config.json", `{"out_features": 7}`, "linear.weight is f32[6 24], and must be [7 24]"},
		{"2_Dense/config.json", `{"bias": false}`, "linear.bias"},
		{"2_Dense/config.json", `{"use_residual": true}`, "use_residual = true is not implemented"},
		{"2_Dense/config.json", `{"activation_function": "mine.Tanh"}`, `"mine.Tanh" is not implemented`},
		{"3_Normalize/config.json", `{"module_input_name": "token_embeddings"}`, "module_input_name"},
		{"2_Dense/model.safetensors", "", "2_Dense"},
		{"config_sentence_transformers.json", `{"default_prompt_name": "odd"}`, `"odd" is not among its prompts`},
		{"sentence_bert_config.json", `{"modality_config": {"message": {}}}`, "chat template"},
		{"modules.json", `[{"type": "Dense", "path": "2_Dense"}]`, `the module "Dense" is not implemented`},
	} {
		_, err := lm.LoadEncoderFS(dev, c.with(bad[0], bad[1]))
		testenv.WantError(t, err, bad[2])
	}
}

func TestRealEncoders(t *testing.T) {
	text, err := os.ReadFile(filepath.Join("testdata", "real_encoders.json"))
	testenv.Must(t, err)
	var all struct {
		Texts  []string
		Models map[string]checkpoint
	}
	testenv.Must(t, json.Unmarshal(text, &all))
	for name, want := range all.Models {
		t.Run(name, func(t *testing.T) {
			dir, dev := testenv.Model(t, name), open(t)
			if want.Texts = all.Texts; want.Output == nil {
				c, err := lm.LoadClassifier(dev, dir)
				testenv.Must(t, err)
				want.wantPredictions(t, c, lm.Truncate())
				return
			}
			e, err := lm.LoadEncoder(dev, dir)
			testenv.Must(t, err)
			vectors, err := e.Embed(t.Context(), all.Texts, lm.Truncate())
			testenv.Must(t, err)
			var sample []float32
			for part := range slices.Chunk(slices.Concat(vectors...), 8) {
				sample = append(sample, part[0])
			}
			wantRows(t, "vectors", [][]float32{sample}, want.Output)
		})
	}
}
