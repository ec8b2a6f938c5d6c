//go:build unix

package main

import (
	"bytes"
	"context"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/weft-ml/weft/backend/cpu"
	"github.com/weft-ml/weft/internal/files/atomicfile"
	"github.com/weft-ml/weft/internal/test/testenv"
	"github.com/weft-ml/weft/nn/lm"
	"github.com/weft-ml/weft/nn/train"
	"github.com/weft-ml/weft/ops"
)

// With this variable set, the test binary is weft, so that a test can signal it.
const asWeft = "WEFT_TEST_AS_COMMAND"

func init() {
	if os.Getenv(asWeft) != "" {
		os.Exit(run(context.Background(), os.Args[1:], os.Stdout, os.Stderr))
	}
}

// A trainRun is weft train on a small text, with a folder of its own.
type trainRun struct {
	*testing.T
	text, dir string
}

func newTrainRun(t *testing.T) trainRun {
	return trainRun{t, testenv.File(t, "text", strings.Repeat("warp and weft\n", 100)), filepath.Join(t.TempDir(), "out")}
}

func (r trainRun) args(flags string) []string {
	return append(strings.Fields("train -device cpu "+flags), "-out", r.dir, r.text)
}

// finish runs the command, and fails unless it ends with the status and logs want.
func (r trainRun) finish(flags string, status int, want string) (stdout string) {
	r.Helper()
	var out, log strings.Builder
	if got := run(r.Context(), r.args(flags), &out, &log); got != status || !strings.Contains(log.String(), want) {
		r.Fatalf("%s: status %d, want %d and %q\n%s", flags, got, status, want, &log)
	}
	return out.String()
}

// process returns the command as a process, after a line of the shell.
func (r trainRun) process(shell, flags string) (*exec.Cmd, *strings.Builder) {
	cmd := exec.CommandContext(r.Context(), "sh", append([]string{"-c", shell + "\nexec \"$@\"", "sh", os.Args[0]}, r.args(flags)...)...)
	log := new(strings.Builder)
	cmd.Env, cmd.Stderr = append(os.Environ(), asWeft+"=1"), log
	return cmd, log
}

// signalDuringSave starts a long run, and signals it while it is replacing its checkpoint.
func (r trainRun) signalDuringSave(signal os.Signal) (log string) {
	cmd, logged := r.process("", "-steps 1000 -save-every 1")
	testenv.Must(r, cmd.Start())
	ended := make(chan error, 1)
	go func() { ended <- cmd.Wait() }()
	for len(ended) == 0 && !r.replacing() {
		time.Sleep(200 * time.Microsecond)
	}
	testenv.Must(r, cmd.Process.Signal(signal))
	if err := <-ended; err == nil {
		r.Fatal("the run ended as if it were finished")
	}
	return logged.String()
}

// replacing reports whether a checkpoint is being written to replace another.
func (r trainRun) replacing() bool {
	files, _ := filepath.Glob(filepath.Join(r.dir, "*.part"))
	return atomicfile.Exists(filepath.Join(r.dir, checkpointName)) && len(files) > 0
}

func (r trainRun) checkpoint() []byte {
	file, err := os.ReadFile(filepath.Join(r.dir, checkpointName))
	testenv.Must(r, err)
	return file
}

func TestTrainResumesBitForBit(t *testing.T) {
	disturbed, calm := newTrainRun(t), newTrainRun(t)
	if log := disturbed.signalDuringSave(os.Interrupt); !strings.Contains(log, "and saved to") {
		t.Errorf("after Ctrl-C:\n%s", log)
	}

	before := disturbed.checkpoint()
	cmd, log := disturbed.process("ulimit -f 1000", "-steps 1000 -save-every 1") // as a full disk
	if err := cmd.Run(); err == nil || !strings.Contains(log.String(), "writing "+disturbed.dir) || !bytes.Equal(disturbed.checkpoint(), before) {
		t.Errorf("a save that could not finish changed the checkpoint or was not reported: %v\n%s", err, log)
	}

	disturbed.signalDuringSave(os.Kill)
	got, want := disturbed.finish("-steps 6", 0, "resuming from step"), calm.finish("-steps 6", 0, "")
	if got != want || !bytes.Equal(disturbed.checkpoint(), calm.checkpoint()) {
		t.Errorf("the disturbed run ended otherwise, with\n%s\ninstead of\n%s", got, want)
	}
	if files, _ := os.ReadDir(disturbed.dir); len(files) != 5 { // with the model's config, weights and two for its tokenizer
		t.Errorf("the folder holds %v", files)
	}
}

func TestAKilledRunHasTheModelOfItsCheckpoint(t *testing.T) {
	r := newTrainRun(t)
	r.finish("-steps 1", 0, "")
	first := r.checkpoint()
	cmd, _ := r.process("", "-steps 1000 -save-every 1")
	testenv.Must(t, cmd.Start())
	for now := first; now == nil || bytes.Equal(now, first); now, _ = os.ReadFile(filepath.Join(r.dir, checkpointName)) {
		time.Sleep(time.Millisecond)
	}
	testenv.Must(t, cmd.Process.Kill())
	_ = cmd.Wait()

	dev := ops.NewDevice(cpu.New())
	defer dev.Close()
	m, err := lm.Load(dev, r.dir)
	testenv.Must(t, err)
	got, err := weightsChecksum(m)
	testenv.Must(t, errors.Join(err, train.LoadWeights(filepath.Join(r.dir, checkpointName), m)))
	if want, err := weightsChecksum(m); got != want || err != nil {
		t.Errorf("the model's weights are not the checkpoint's: %v", err)
	}
	killed := r.checkpoint()
	if r.finish("-steps 0", 0, "resuming from step"); !bytes.Equal(r.checkpoint(), killed) {
		t.Error("-steps 0 changed the checkpoint")
	}
}

func TestTrainSparesTheUsersFiles(t *testing.T) {
	base := filepath.Join(t.TempDir(), "base")
	testenv.Must(t, os.CopyFS(base, os.DirFS(format1+"base")))
	testenv.Must(t, os.WriteFile(filepath.Join(base, "generation_config.json"), []byte("{}"), 0o666))
	for name, flags := range map[string]string{"config.json": "", "tokenizer_config.json": "", "generation_config.json": "-model " + base} {
		path := testenv.File(t, name, "mine")
		wantWeft(t, 1, name+" that would be overwritten", "train -steps 1", storedRun(t, flags, filepath.Dir(path))...)
		entries, _ := os.ReadDir(filepath.Dir(path))
		if text, _ := os.ReadFile(path); string(text) != "mine" || len(entries) != 1 {
			t.Errorf("%s holds %q, among %v", name, text, entries)
		}
	}
}

func TestTrainResumesOnlyItsOwnRun(t *testing.T) {
	r := newTrainRun(t)
	want := r.finish("-steps 2", 0, "")
	saved := r.checkpoint()
	r.finish("-steps 1", 1, "past -steps 1")
	r.finish("-steps 3 -seed 2", 1, "-seed 1")
	r.finish("-steps 3 -dtype bf16", 1, "-dtype f32")

	other := checkpoints{dir: r.dir}
	testenv.Must(t, other.claim())
	r.finish("-steps 3", 1, "another run is using")
	other.release()

	r.text = testenv.File(t, "windows", "\ufeff"+strings.Repeat("warp and weft\r\n", 100))
	if got := r.finish("", 0, "resuming from step 2"); got != want {
		t.Errorf("a finished run, started again, printed\n%s", got)
	}
	r.text = testenv.File(t, "other", strings.Repeat("weft and warp\n", 100))
	r.finish("-steps 3", 1, "another text")

	saved[len(saved)/2]++
	testenv.Must(t, os.WriteFile(filepath.Join(r.dir, checkpointName), saved, 0o666))
	if r.finish("-steps 3", 1, "fails its checksum"); !bytes.Equal(r.checkpoint(), saved) {
		t.Error("a damaged checkpoint was overwritten")
	}
}
