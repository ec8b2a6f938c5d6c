package lm_test

import (
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/weft-ml/weft/encoding/safetensors"
	"github.com/weft-ml/weft/internal/test/testenv"
	"github.com/weft-ml/weft/nn"
	"github.com/weft-ml/weft/nn/lm"
	"github.com/weft-ml/weft/ops"
)

func contents(t *testing.T, dir string) map[string]string {
	names, err := fs.Glob(os.DirFS(dir), "*")
	testenv.Must(t, err)
	all := map[string]string{}
	for _, name := range names {
		text, _ := os.ReadFile(filepath.Join(dir, name)) // A folder counts as empty.
		all[name] = string(text)
	}
	return all
}

func TestSaveReplacesTheWholeModelAndNothingElse(t *testing.T) {
	dev, dir := open(t), t.TempDir()
	old := load(t, dev, tiny("llama3"))
	old.Tokenizer = alphabet
	testenv.Must(t, old.Save(dir))
	weights := filepath.Join(dir, "model.safetensors")
	arrays, _, err := safetensors.ReadFile(weights)
	testenv.Must(t, err)
	testenv.Must(t, os.Remove(weights))
	testenv.Must(t, safetensors.WriteShards(weights, 1<<12, safetensors.Entries(arrays), nil))
	for _, name := range []string{"generation_config.json", "merges.txt", "README.md", "mine.safetensors", ".model.safetensors.ABCDEFGHIJ.part"} {
		testenv.Must(t, os.WriteFile(filepath.Join(dir, name), []byte("{}"), 0o666))
	}
	before := contents(t, dir)

	m, err := lm.New(ops.NewRNG(dev, 1), lm.Config{Architecture: "gpt2", Vocab: 28, Context: 16, Width: 16, Layers: 1, Heads: 2})
	testenv.Must(t, err)
	testenv.Must(t, m.Norm.(*nn.LayerNorm).Weight.Assign(ops.Full(dev, ops.F32, 1e9, 16)))
	testenv.WantError(t, m.Save(dir, lm.WithDType(ops.F16)), "too large", weights)
	if !maps.Equal(contents(t, dir), before) {
		t.Error("a Save that failed changed the folder")
	}

	testenv.Must(t, m.Save(dir))
	if names := fmt.Sprint(slices.Sorted(maps.Keys(contents(t, dir)))); names != "[README.md config.json mine.safetensors model.safetensors]" {
		t.Errorf("the folder holds %s", names)
	}
	if got := load(t, dev, dir); got.Tokenizer != nil || got.Config().Architecture != "gpt2" {
		t.Errorf("loaded %+v", got.Config())
	}
}

func TestSaveSparesFilesThatAreNoModels(t *testing.T) {
	m := load(t, open(t), tiny("gpt2"))
	dir := filepath.Dir(testenv.File(t, "config.json", `{"port": 80}`))
	testenv.WantError(t, m.Save(dir), "config.json that would be overwritten")

	m.Tokenizer, dir = nil, filepath.Dir(testenv.File(t, "tokenizer.json", "mine"))
	if testenv.Must(t, m.Save(dir)); contents(t, dir)["tokenizer.json"] != "mine" {
		t.Error("the tokenizer is gone")
	}
}
