package main

import (
	"bytes"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/weft-ml/weft/internal/test/testenv"
	"github.com/weft-ml/weft/nn/lm/tokenizer"
)

func TestGenerateTellsTheStory(t *testing.T) {
	dir := testenv.Data(t, "stories260K")
	want, err := os.ReadFile(filepath.Join(dir, "expected-greedy-100.txt"))
	testenv.Must(t, err)
	if status, stdout, stderr := runWeft(t, "generate", "-model", dir, "-n", "100", "-temperature", "0", "Once upon a time"); status != 0 || stdout != string(want) {
		t.Errorf("got status %d, %q and %q", status, stdout, stderr)
	}
}

// wantWeft runs a command line whose last words are given apart, and fails unless it ends with the status and logs want.
func wantWeft(t *testing.T, status int, want, line string, more ...string) (stdout string) {
	t.Helper()
	got, stdout, stderr := runWeft(t, append(strings.Fields(line), more...)...)
	if got != status || !strings.Contains(stderr, want) || status != 0 && stdout != "" {
		t.Fatalf("%s %q: got status %d, %q and %q; want %d and %q", line, more, got, stdout, stderr, status, want)
	}
	return stdout
}

func TestTrainTuneAndGenerate(t *testing.T) {
	t.Setenv("WEFT_DEVICE", "cpu")
	t.Chdir(t.TempDir())
	first, second := testenv.File(t, "first", strings.Repeat("warp and wéft\n", 100)), testenv.File(t, "second", strings.Repeat("draft\n", 200))
	wantWeft(t, 0, "", "train -steps 40 -context 16 -batch 4 -out base", first)
	if got := wantWeft(t, 0, "", "generate -model base -n 23 warp and"); got != "warp and wéft\nwarp and wéft\nw\n" {
		t.Errorf("the new model wrote %q", got)
	}

	weights := func(dir string) []byte {
		file, err := os.ReadFile(filepath.Join(dir, "model.safetensors"))
		testenv.Must(t, err)
		return file
	}
	base := weights("base")
	for out, flags := range map[string]string{"full": "-rate 1e-3", "lora": "-lora 4 -rate 3e-3"} {
		line := "train -model base -batch 2 " + flags
		wantWeft(t, 0, "", line+" -steps 20 -out "+out, second)
		wantWeft(t, 0, "resuming from step 20", line+" -steps 60 -out "+out, second)
		wantWeft(t, 0, "", line+" -steps 60 -out calm-"+out, second)
		if !bytes.Equal(weights(out), weights("calm-"+out)) {
			t.Errorf("%s: the resumed run ended otherwise", out)
		}
		if got := wantWeft(t, 0, "", "generate -n 12 -model "+out, "dr"); got != "draft\ndraft\ndr\n" {
			t.Errorf("%s: the tuned model wrote %q", out, got)
		}
	}

	wantWeft(t, 1, "-lora 4", "train -model base -batch 2 -rate 3e-3 -out lora", second)
	wantWeft(t, 1, "other weights as -model", "train -model full -batch 2 -rate 3e-3 -lora 4 -out lora", second)
	wantWeft(t, 1, "cannot resume", "train -model base -out base", second)
	wantWeft(t, 1, "try a lower -rate", "train -model base -steps 5 -rate 1e30 -out ruined", second)
	wantWeft(t, 2, "-context of up to 16", "train -model base -context 17", second)
	wantWeft(t, 2, "needs a text", "train -model base")
	wantWeft(t, 2, "-lora needs -model", "train -lora 4", second)
	testenv.Must(t, os.WriteFile(filepath.Join("calm-full", "tokenizer.json"), tokenizer.Bytes([]byte("\n0123456789:;<=>?@ABCDadfrt")).JSON(), 0o666))
	wantWeft(t, 1, "the tokenizer does not fit the model", "train -model calm-full", second)
	testenv.Must(t, os.Remove(filepath.Join("base", checkpointName)))
	if wantWeft(t, 1, "would be overwritten", "train -model base -out base", second); !bytes.Equal(weights("base"), base) {
		t.Error("the pretrained model has changed")
	}

	hub, commit := httptest.NewServer(http.NotFoundHandler()), strings.Repeat("a", 40)
	defer hub.Close()
	for name, value := range map[string]string{"HF_ENDPOINT": hub.URL, "HF_HUB_CACHE": "cache", "HF_HOME": "home", "HF_TOKEN": "", "HF_HUB_OFFLINE": "1"} {
		t.Setenv(name, value)
	}
	testenv.Must(t, os.CopyFS("cache/models--owner--name/snapshots/"+commit, os.DirFS("base")))
	testenv.Must(t, os.Mkdir("cache/models--owner--name/refs", 0o777))
	testenv.Must(t, os.WriteFile("cache/models--owner--name/refs/main", []byte(commit), 0o666))
	if got := wantWeft(t, 0, "", "generate -model owner/name -n 4 warp"); got != "warp and\n" {
		t.Errorf("the model in the hub's cache wrote %q", got)
	}

	wantWeft(t, 1, "17 tokens, and the model's context is 16", "generate -model base", strings.Repeat("a", 17))
	wantWeft(t, 1, "temperature", "generate -model base -temperature -1 a")
	wantWeft(t, 1, "there is no folder base/typo", "generate -model base/typo a")
	wantWeft(t, 1, "missing", "generate -model missing a")
	wantWeft(t, 2, "f32, bf16 or f16", "generate -model base -dtype i8 a")
	wantWeft(t, 2, "name a model and a prompt", "generate -model base")
}

func TestCorpusStaysTextAndSettingsCanBeIgnored(t *testing.T) {
	t.Setenv("WEFT_DEVICE", "cpu")
	t.Chdir(t.TempDir())
	text := testenv.File(t, "text", strings.Repeat("a<s>", 200))
	wantWeft(t, 0, "", "train -steps 1 -context 8 -out base", text)
	// With no room for the new token in the model, the text trains only as long as it stays text.
	testenv.Must(t, os.WriteFile(filepath.Join("base", "tokenizer_config.json"), []byte(`{"eos_token": "<s>"}`), 0o666))
	wantWeft(t, 0, ": 800 tokens", "train -model base -steps 1", text)
	wantWeft(t, 1, "it gives the token 4", "train -model base -steps 1 -special-tokens", text)

	testenv.Must(t, os.WriteFile(filepath.Join("base", "generation_config.json"), []byte(`{"min_length": 3, "no_repeat_ngram_size": 1}`), 0o666))
	wantWeft(t, 1, "-ignore min_length", "generate -model base a")
	wantWeft(t, 0, "", "generate -model base -n 9 -ignore min_length -no-repeat-ngram 0 a")
}

func TestGenerateAnswersWithAnEncoderDecoder(t *testing.T) {
	dir := testenv.Model(t, "google/flan-t5-small")
	if got := wantWeft(t, 0, "", "generate -dtype f32 -model", dir, "Answer the question. What is the capital of Italy?"); got != "rome\n" {
		t.Errorf("got %q", got)
	}
	wantWeft(t, 1, "encoder-decoder", "train -steps 1 -model", dir, testenv.File(t, "text", strings.Repeat("warp and weft\n", 100)))
}
