package main

import (
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"io"
	"math"
	"os"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/weft-ml/weft"
	"github.com/weft-ml/weft/encoding/gguf"
	"github.com/weft-ml/weft/internal/test/testenv"
	"github.com/weft-ml/weft/nn/lm"
	"github.com/weft-ml/weft/ops"
)

// numberAfter returns the one that follows the last of some words in a command's output.
func numberAfter(t *testing.T, words, output string) float64 {
	t.Helper()
	x, err := strconv.ParseFloat(strings.Fields(output[strings.LastIndex(output, words)+len(words):])[0], 64)
	testenv.Must(t, err)
	return x
}

func TestQuantizeRunAndTune(t *testing.T) {
	t.Setenv("WEFT_DEVICE", "cpu")
	t.Chdir(t.TempDir())
	first, second := testenv.File(t, "first", strings.Repeat("warp and wéft\n", 100)), testenv.File(t, "second", strings.Repeat("draft\n", 200))
	wantWeft(t, 0, "", "train -steps 40 -context 16 -batch 4 -out base", first)
	wantWeft(t, 0, "wrote m.gguf", "quantize -type Q4_0 -out m.gguf base")
	if got := wantWeft(t, 0, "", "generate -model m.gguf -n 23 warp and"); got != "warp and wéft\nwarp and wéft\nw\n" {
		t.Errorf("the quantised model wrote %q", got)
	}
	perplexity := func(flags string) float64 {
		return numberAfter(t, "perplexity", wantWeft(t, 0, "", "perplexity -windows 8 "+flags, second))
	}
	file := perplexity("-model m.gguf")
	if plain, loaded := perplexity("-model base"), perplexity("-model base -dtype q4_0"); file != loaded || file == plain || math.Abs(file/plain-1) > 0.2 {
		t.Errorf("the perplexity is %v, from the file %v, and quantised while loading %v", plain, file, loaded)
	}

	const tune = "train -model m.gguf -lora 4 -rate 3e-3 -out tuned -steps "
	before := numberAfter(t, "validation loss", wantWeft(t, 0, "", tune+"0", second))
	after := numberAfter(t, "validation loss", wantWeft(t, 0, "resuming", tune+"40", second))
	wantWeft(t, 0, "", "quantize -type q8_0 -out tuned.gguf tuned")
	for _, model := range []string{"tuned", "tuned.gguf"} {
		if got := wantWeft(t, 0, "", "generate -n 9 -model", model, "dra"); got != "draft\ndraft\n\n" || !(after < before/2) {
			t.Errorf("the loss went from %v to %v, and %s wrote %q", before, after, model, got)
		}
	}
	wantWeft(t, 1, "other weights", strings.Replace(tune, "m.gguf", "base -dtype q8_0", 1)+"50", second)

	wantWeft(t, 1, "is the model itself", "quantize -out m.gguf m.gguf")
	wantWeft(t, 1, "is not a GGUF file", "quantize -out base/model.safetensors base")
	wantWeft(t, 1, "nowhere", "quantize -out nowhere/m.gguf base")
	wantWeft(t, 1, "weft generate: stat base/none.gguf", "generate -model base/none.gguf a")
	wantWeft(t, 2, "one of q4_0, q4_k_m", "quantize -type q3 -out m.gguf base")
	wantWeft(t, 2, "needs -lora", "train -model base -dtype q4_0", second)
	wantWeft(t, 2, "-context of up to 16", "perplexity -model base -context 17", second)
	wantWeft(t, 1, "it has 2 tokens, and a window needs 3", "perplexity -model base", testenv.File(t, "short", "ar"))
}

func TestPerplexityScoresTheLaterHalfOfEachWindow(t *testing.T) {
	dir := testenv.Data(t, "stories260K")
	text := strings.Repeat("Once upon a time, there was a cat.\n", 80)
	dev, err := weft.Open("auto")
	testenv.Must(t, err)
	defer dev.Close()
	m, err := lm.Load(dev, dir)
	testenv.Must(t, err)
	ids, err := m.Tokenizer.Encode(text)
	testenv.Must(t, err)
	ids[20] = ids[0] // which is <s>
	targets := slices.Clone(ids[1:41])
	for i := range targets {
		if i%20 < 10 || i%20 == 19 {
			targets[i] = -100
		}
	}
	loss, err := m.Loss(ops.FromSlice(dev, ids[:40], 2, 20), ops.FromSlice(dev, targets, 2, 20)).Item()
	testenv.Must(t, err)
	output := wantWeft(t, 0, "", "perplexity -context 20 -windows 2 -model", dir, testenv.File(t, "text", text))
	if got := numberAfter(t, "perplexity", output); math.Abs(got/math.Exp(loss)-1) > 1e-4 || numberAfter(t, "over", output) != 18 {
		t.Errorf("got %q, want %v", output, math.Exp(loss))
	}
}

// The answers are those of llama-quantize, and of llama.cpp on its file.
func TestRealModelIsQuantizedAndScoredAsInLlamaCpp(t *testing.T) {
	dir, text := testenv.Model(t, "HuggingFaceTB/SmolLM2-135M-Instruct"), testenv.Data(t, "tinyshakespeare.txt")
	path := testenv.File(t, "model.gguf", "")
	wantWeft(t, 0, "", "quantize -type q4_0 -out", path, dir)
	f, err := gguf.Open(path)
	testenv.Must(t, err)
	defer f.Close()
	hash, tensors := sha256.New(), f.Tensors()
	slices.SortFunc(tensors, func(a, b gguf.Tensor) int { return strings.Compare(a.Name, b.Name) })
	for _, tensor := range tensors {
		data, err := f.Data(tensor.Name)
		testenv.Must(t, err)
		_, err = io.Copy(hash, io.MultiReader(strings.NewReader(tensor.Name), data))
		testenv.Must(t, err)
	}
	if got := hex.EncodeToString(hash.Sum(nil)); got != "f45980f0b83b012da1801da09f2bdd7017177d00558c44f8e84e86ec2669fcb4" {
		t.Errorf("the tensors have the hash %s", got)
	}
	if got := numberAfter(t, "perplexity", wantWeft(t, 0, "", "perplexity -device cpu -windows 8 -model", path, text)); math.Abs(got/40.892-1) > 0.01 {
		t.Errorf("the perplexity is %v, want 40.892", got)
	}
}

func TestInspectGGUF(t *testing.T) {
	values := make([]float32, 64)
	values[1] = -8
	data, err := gguf.Quantize(gguf.Q4_0, values)
	testenv.Must(t, err)
	path := testenv.File(t, "model", "")
	testenv.Must(t, gguf.WriteFile(path, []gguf.Entry{
		{Tensor: gguf.Tensor{Name: "w", Type: gguf.Q4_0, Shape: []int{2, 32}}, Data: func() ([]byte, error) { return data, nil }},
		{Tensor: gguf.Tensor{Name: "odd", Type: 16, Shape: []int{256}}, Data: func() ([]byte, error) { return make([]byte, 66), nil }},
	}, gguf.Metadata{"name\x1b": "a\x1b[2J", "list": make([]uint8, 9), "nan": float32(math.NaN())}))
	table := strings.Join(strings.Fields(wantWeft(t, 0, "iq2_xxs", "inspect", path)), " ")
	for _, want := range []string{`"a\x1b[2J"`, "list [0 0 0 0 0 0 …] (9)", "w q4_0 [2 32] -8 0 -0.125", "odd iq2_xxs [256]"} {
		if !strings.Contains(table, want) || strings.Contains(table, "\x1b") {
			t.Errorf("%q lacks %q", table, want)
		}
	}
	lines := strings.Split(wantWeft(t, 0, "", "inspect -json", path), "\n")
	var s summary
	if err := json.Unmarshal([]byte(lines[1]), &s); err != nil || s.DType != "q4_0" || s.Head[1] != -8.0 || !strings.Contains(lines[0], `"nan":"NaN"`) {
		t.Errorf("got %q, %v", lines, err)
	}
	testenv.Must(t, os.Truncate(path, 100))
	wantWeft(t, 1, "truncated", "inspect", path)
}
