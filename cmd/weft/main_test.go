package main

import (
	"encoding/json"
	"io"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/weft-ml/weft/backend/cuda"
	"github.com/weft-ml/weft/backend/webgpu"
	"github.com/weft-ml/weft/encoding/safetensors"
	"github.com/weft-ml/weft/internal/test/testenv"
)

func runWeft(t *testing.T, args ...string) (status int, stdout, stderr string) {
	var out, log strings.Builder
	status = run(t.Context(), args, &out, &log)
	return status, out.String(), log.String()
}

func TestBadCommandLines(t *testing.T) {
	missing := filepath.Join(t.TempDir(), "missing.txt")
	empty, short := testenv.File(t, "empty.txt", ""), testenv.File(t, "short.txt", strings.Repeat("x", 1289))
	for _, c := range []struct {
		args   []string
		status int
		want   string
	}{
		{nil, 2, "usage: weft COMMAND"},
		{[]string{"fly"}, 2, `no command "fly"`},
		{[]string{"devices", "cuda"}, 2, `unexpected argument "cuda"`},
		{[]string{"bench", "-device", "tpu"}, 1, `no device is called "tpu"`},
		{[]string{"bench", "mlp", "mpl"}, 2, `no workload "mpl": they are gemm, `},
		{[]string{"bench", "-seconds", "NaN"}, 2, "-seconds must be"},
		{[]string{"train", "-steps", "-1"}, 2, "-steps: it must be a whole number, and at least 0"},
		{[]string{"train", "-batch", "0"}, 2, "-batch: it must be a whole number from 1 to 65536"},
		{[]string{"train", "-rate", "0"}, 2, "-rate: it must be a positive number"},
		{[]string{"train", "-batch", "65536", "-context", "257"}, 2, "-batch times -context"},
		{[]string{"generate", "-n", "many"}, 2, "-n: invalid syntax"},
		{[]string{"train", short, "-steps", "5"}, 2, `flags come before arguments, but "-steps"`},
		{[]string{"train", short, missing}, 1, missing},
		{[]string{"train", short, empty}, 1, empty + ": not text: the file is empty"},
		{[]string{"train", short}, 1, short + ": too short to train on: 1289 bytes, and at least 1290"},
		{[]string{"train", t.TempDir()}, 1, "is a directory"},
	} {
		if status, stdout, stderr := runWeft(t, c.args...); status != c.status || stdout != "" || !strings.Contains(stderr, c.want) {
			t.Errorf("%q: got status %d, %q and %q; want %d and %q", c.args, status, stdout, stderr, c.status, c.want)
		}
	}
}

func TestHelp(t *testing.T) {
	for line, want := range map[string]string{"help": "weft COMMAND", "help help": "weft COMMAND", "help -h": "weft COMMAND", "help train": "-save-every"} {
		if stdout := wantWeft(t, 0, "", line); !strings.Contains(stdout, want) {
			t.Errorf("weft %s printed %q", line, stdout)
		}
	}
}

func TestLostResultsAreAnError(t *testing.T) {
	reader, closed := io.Pipe()
	reader.Close()
	var log strings.Builder
	if status := run(t.Context(), strings.Fields("check -device cpu -processes 1 -run ^views/Add$"), closed, &log); status != 1 || !strings.Contains(log.String(), "closed pipe") {
		t.Errorf("got status %d and %q", status, &log)
	}
}

func TestDevices(t *testing.T) {
	t.Setenv("WEFT_DEVICE", "")
	want := []string{"cuda:0 ", "webgpu:0 ", "cpu ", "reference ", "opens cuda:0"}
	if _, err := cuda.Count(); err != nil {
		want = append(want[:4], "not available: "+err.Error(), "\n  "+err.Error())
		switch adapters, err := webgpu.Adapters(); {
		case err != nil:
			want = append(want, "opens cpu", "\n  "+err.Error())
		case adapters[0].Software:
			want = append(want, "opens cpu", "which is software")
		default:
			want = append(want, "opens webgpu:0")
		}
	}
	status, stdout, _ := runWeft(t, "devices")
	if status != 0 || slices.ContainsFunc(want, func(s string) bool { return !strings.Contains(stdout, s) }) {
		t.Errorf("got status %d and\n%s\nwant all of %q", status, stdout, want)
	}
}

func TestBenchPrintsJSON(t *testing.T) {
	status, stdout, stderr := runWeft(t, "bench", "-json", "-seconds", "0.01", "-profile", "softmax", "mlp")
	lines := strings.Split(strings.TrimSpace(stdout), "\n")
	if status != 0 || len(lines) != 2 || !strings.Contains(stderr, "reduce.max") {
		t.Fatalf("got status %d, %q and %q", status, stdout, stderr)
	}
	var row map[string]any
	testenv.Must(t, json.Unmarshal([]byte(lines[1]), &row))
	for _, key := range []string{"ms", "first_step_s", "peak_mib"} {
		if x, _ := row[key].(float64); x <= 0 || row["workload"] != "mlp" || row["device"] == nil {
			t.Errorf("%s: got %v", key, row)
		}
	}
}

func TestBenchSavesSteps(t *testing.T) {
	dir := t.TempDir()
	if status, _, stderr := runWeft(t, "bench", "-save-steps", dir, "mlp"); status != 0 {
		t.Fatal(stderr)
	}
	f, err := safetensors.Open(filepath.Join(dir, "mlp.safetensors"))
	testenv.Must(t, err)
	defer f.Close()
	for _, name := range []string{"weights.net.4.bias", "inputs.3.1", "losses"} {
		if !slices.Contains(f.Names(), name) {
			t.Errorf("%s is not among %q", name, f.Names())
		}
	}
}

func validationLoss(t *testing.T, args ...string) float64 {
	status, stdout, stderr := runWeft(t, append([]string{"train"}, args...)...)
	last := regexp.MustCompile(`(?s).{100,}\nvalidation loss (\d\.\d{4})\n$`).FindStringSubmatch(stdout)
	if status != 0 || last == nil || !strings.Contains(stderr, "tokens/s") {
		t.Fatalf("got status %d, %q and %q", status, stdout, stderr)
	}
	loss, err := strconv.ParseFloat(last[1], 64)
	testenv.Must(t, err)
	return loss
}

func TestTrainsOnShakespeare(t *testing.T) {
	if testing.Short() {
		t.Skip("300 steps are not short")
	}
	if loss := validationLoss(t, "-steps", "300", testenv.Data(t, "tinyshakespeare.txt")); loss > 2.52 {
		t.Errorf("the validation loss is %v, and PyTorch's 2.45 to 2.47", loss)
	}
}

func TestTrainInOtherEncodings(t *testing.T) {
	latin1 := testenv.File(t, "latin1", "\n"+strings.Repeat("caf\xe9 ", 20))
	wantWeft(t, 1, "latin1: line 2 has bytes that do not decode", "train -device cpu -steps 0 -context 8", latin1)
	wantWeft(t, 0, "121 bytes, 7 distinct", "train -device cpu -steps 0 -context 8 -encoding windows-1252", latin1)
	wantWeft(t, 0, "101 bytes, 6 distinct", "train -device cpu -steps 0 -context 8 -encoding bytes", latin1)
}

func TestReadsGoSource(t *testing.T) {
	c, err := readCorpus(nil, reading{}, trainContext)
	testenv.Must(t, err)
	text := make([]byte, 1<<16)
	for i := range text {
		text[i] = c.vocabulary[c.heldOut.at(i)]
	}
	if n := c.train.len() + c.heldOut.len(); n < maxGoSource || c.heldOut.len() != n/10 || !strings.Contains(string(text), "\nfunc ") {
		t.Errorf("got %d and %d tokens, of which the held-out start %q", c.train.len(), c.heldOut.len(), text[:200])
	}
}
