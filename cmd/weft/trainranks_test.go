//go:build linux

package main

import (
	"fmt"
	"math"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/weft-ml/weft/internal/test/testenv"
)

func (r trainRun) underMPI(flags string) (cmd *exec.Cmd, stdout, stderr *strings.Builder) {
	cmd, stdout, stderr = testenv.MPIExec(r, 2, r.args(flags)...), new(strings.Builder), new(strings.Builder)
	cmd.Env, cmd.Stdout, cmd.Stderr = append(cmd.Env, asWeft+"=1"), stdout, stderr
	return cmd, stdout, stderr
}

func lastFigure(t *testing.T, stdout string) float64 {
	loss, err := strconv.ParseFloat(strings.TrimSpace(stdout[strings.LastIndex(stdout, " ")+1:]), 64)
	testenv.Must(t, err)
	return loss
}

func TestTwoRanksTrainAsOne(t *testing.T) {
	text, err := os.ReadFile("train.go")
	testenv.Must(t, err)
	alone, shared := newTrainRun(t), newTrainRun(t)
	alone.text = testenv.File(t, "text", text)
	shared.text = alone.text
	want := lastFigure(t, alone.finish("-steps 40", 0, ""))

	cmd, stdout, stderr := shared.underMPI("-steps 40")
	if err := cmd.Run(); err != nil || strings.Count(stderr.String(), "the weights of all 2 ranks are identical") != 1 {
		t.Fatalf("%v\n%s", err, stderr)
	}
	if got := lastFigure(t, stdout.String()); !(math.Abs(got-want) <= 0.005) {
		t.Errorf("the validation loss is %v, and alone %v", got, want)
	}
}

// lastDescendant follows the last child of each process from pid: from mpiexec to its proxy, and to a rank.
func lastDescendant(pid int) int {
	children, _ := os.ReadFile(fmt.Sprintf("/proc/%d/task/%[1]d/children", pid))
	if ids := strings.Fields(string(children)); len(ids) > 0 {
		child, _ := strconv.Atoi(ids[len(ids)-1])
		return lastDescendant(child)
	}
	return pid
}

func TestARunOutlivesItsRanks(t *testing.T) {
	const recipe = "-batch 3 -context 16 "
	r := newTrainRun(t)
	for _, signal := range []syscall.Signal{syscall.SIGTERM, syscall.SIGKILL} {
		cmd, _, stderr := r.underMPI(recipe + "-save-every 1 -steps 100000")
		testenv.Must(t, cmd.Start())
		ended := make(chan error, 1)
		go func() { ended <- cmd.Wait() }()
		for len(ended) == 0 && !r.replacing() {
			time.Sleep(200 * time.Microsecond)
		}
		rank := lastDescendant(cmd.Process.Pid)
		if rank == cmd.Process.Pid {
			t.Fatalf("found no rank to signal:\n%s", stderr)
		}
		testenv.Must(t, syscall.Kill(rank, signal))
		if err := <-ended; err == nil || signal == syscall.SIGTERM && !strings.Contains(stderr.String(), "and saved to") {
			t.Fatalf("after %v to one rank: %v\n%s", signal, err, stderr)
		}
	}
	got, want := r.finish(recipe+"-steps 30", 0, "resuming from step"), newTrainRun(t).finish(recipe+"-steps 30", 0, "")
	if math.Abs(lastFigure(t, got)-lastFigure(t, want)) > 0.005 {
		t.Errorf("the disturbed run ended with\n%s\ninstead of\n%s", got, want)
	}
}
