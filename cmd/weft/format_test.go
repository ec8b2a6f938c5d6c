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

// Under format1 are checkpoints at step 2 of runs of 4 steps on storedText, and the model that two of them tune.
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
		packed, err := os.ReadFile(format1 + r.name + ".safetensors.gz")
		testenv.Must(t, err)
		unpacking, err := gzip.NewReader(bytes.NewReader(packed))
		testenv.Must(t, err)
		file, err := io.ReadAll(unpacking)
		testenv.Must(t, err)
		dir := filepath.Dir(testenv.File(t, checkpointName, file))

		stdout := wantWeft(t, 0, "resuming from step 2", "train", storedRun(t, r.flags, dir)...)
		var loss float64
		_, err = fmt.Sscanf(stdout[strings.LastIndex(stdout, "validation"):], "validation loss %f", &loss)
		if testenv.Must(t, err); !(math.Abs(loss-r.loss) < 3e-4) {
			t.Errorf("%s ended at a loss of %v, want %v", r.name, loss, r.loss)
		}
	}
}

// A run that was killed may have left a checkpoint with no model, or with an older one.
func TestGenerateFromAFormat1Checkpoint(t *testing.T) {
	packed, err := os.ReadFile(format1 + "full.safetensors.gz")
	testenv.Must(t, err)
	unpacking, err := gzip.NewReader(bytes.NewReader(packed))
	testenv.Must(t, err)
	file, err := io.ReadAll(unpacking)
	testenv.Must(t, err)
	dir := filepath.Dir(testenv.File(t, checkpointName, file))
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
