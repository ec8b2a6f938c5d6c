package main

import (
	"bytes"
	"compress/gzip"
	"fmt"
	"io"
	"math"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/weft-ml/weft/backend/cpu"
	"github.com/weft-ml/weft/internal/test/testenv"
	"github.com/weft-ml/weft/nn/train"
	"github.com/weft-ml/weft/ops"
)

// Under format1 are checkpoints at step 2 of runs of 4 steps on storedText, and the model that two of them tune;
// latin1 and utf16 are of other texts.
// The numbers of the new GPT's were replaced with a pattern, so that it packs small. Users have such files, so
// these must never be written again, and this test must never be eased.
const (
	format1    = "testdata/format1/"
	storedText = "the warp runs along the loom, and the weft across it; a shuttle draws each pick through the shed\n"
)

var storedRuns = []struct {
	name, flags string
	loss        float64 // at the end
}{
	{"new", "", 3.0456},
	{"full", "-model " + format1 + "base -rate 0.03", 2.8820},
	{"lora", "-model " + format1 + "base -rate 0.03 -lora 2", 3.1201},
}

func storedRun(t *testing.T, flags, dir string) []string {
	return append(strings.Fields("-device cpu -batch 2 -context 8 "+flags), "-out", dir, testenv.File(t, "text", strings.Repeat(storedText, 2)))
}

func TestFormat1Resumes(t *testing.T) {
	for _, r := range storedRuns {
		wantResumed(t, r.name, r.loss, storedRun(t, r.flags, unpack(t, r.name))...)
	}
}

// The first release read these texts otherwise than a new run does: they are not UTF-8, spell a special token,
// and have other ids by tokenizer_config.json.
func TestFormat1ReadsItsTextAsItDid(t *testing.T) {
	base := t.TempDir()
	testenv.Must(t, os.CopyFS(base, os.DirFS(format1+"base")))
	source, err := os.ReadFile(filepath.Join(base, "tokenizer.json"))
	testenv.Must(t, err)
	changed := strings.NewReplacer(`"added_tokens": []`, `"added_tokens": [{"id": 22, "content": "<s>", "special": true}]`,
		`"w":22`, `"<s>":22`, `"<unk>"`, `"a"`).Replace(string(source))
	testenv.Must(t, os.WriteFile(filepath.Join(base, "tokenizer.json"), []byte(changed), 0o666))
	testenv.Must(t, os.WriteFile(filepath.Join(base, "tokenizer_config.json"), []byte(`{"split_special_tokens": true}`), 0o666))

	for _, r := range []struct {
		name, text string
		loss       float64
	}{
		{"latin1", strings.Repeat("<s>a caf\xe9 shed ", 20), 3.1066},
		{"utf16", strings.Repeat("a\x00 \x00<\x00s\x00>\x00", 40), 3.0827},
	} {
		args := append(strings.Fields("-device cpu -batch 2 -context 8 -rate 0.03 -lora 1"), "-model", base, "-out", unpack(t, r.name), testenv.File(t, "text", r.text))
		wantResumed(t, r.name, r.loss, append([]string{"-steps", "4"}, args...)...)
		wantWeft(t, 0, "resuming from step 4", "train -steps 5", args...)
	}
}

// unpack returns a folder with a stored checkpoint.
func unpack(t *testing.T, name string) string {
	packed, err := os.ReadFile(format1 + name + ".safetensors.gz")
	testenv.Must(t, err)
	unpacking, err := gzip.NewReader(bytes.NewReader(packed))
	testenv.Must(t, err)
	file, err := io.ReadAll(unpacking)
	testenv.Must(t, err)
	return filepath.Dir(testenv.File(t, checkpointName, file))
}

func wantResumed(t *testing.T, name string, want float64, args ...string) {
	stdout := wantWeft(t, 0, "resuming from step 2", "train", args...)
	var loss float64
	_, err := fmt.Sscanf(stdout[strings.LastIndex(stdout, "validation"):], "validation loss %f", &loss)
	if testenv.Must(t, err); !(math.Abs(loss-want) < 3e-4) {
		t.Errorf("%s ended at a loss of %v, want %v", name, loss, want)
	}
}

// A run that was killed may have left a checkpoint with no model, or with an older one.
func TestGenerateFromAFormat1Checkpoint(t *testing.T) {
	dir := unpack(t, "full")
	const generate = "generate -device cpu -n 7 -temperature 1 -seed 1 -model"
	wantWeft(t, 1, "again with -steps 0", generate, dir, "t")

	testenv.Must(t, os.CopyFS(dir, os.DirFS(format1+"base")))
	got, stale := wantWeft(t, 0, "", generate, dir, "t"), wantWeft(t, 0, "", generate, format1+"base", "t")
	wantWeft(t, 0, "resuming from step 2", "train -steps 0", storedRun(t, storedRuns[1].flags, dir)...)
	if want := wantWeft(t, 0, "", generate, dir, "t"); got != want || got == stale {
		t.Errorf("got %q; the checkpoint gives %q and the older model %q", got, want, stale)
	}
}

func TestOtherFormatsAreRefused(t *testing.T) {
	dev := ops.NewDevice(cpu.Reference())
	defer dev.Close()
	for want, notes := range map[string]map[string]string{"not written by weft train": nil, `format "2"`: {"run_format": "2"}} {
		dir := t.TempDir()
		testenv.Must(t, train.Save(filepath.Join(dir, checkpointName), ops.NewRNG(dev, 1), train.WithNotes(notes)))
		wantWeft(t, 1, want, "train", storedRun(t, "", dir)...)
	}
}
