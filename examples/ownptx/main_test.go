package main

import (
	"errors"
	"os/exec"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/weft-ml/weft/backend"
	"github.com/weft-ml/weft/backend/cuda"
	"github.com/weft-ml/weft/conformance"
	"github.com/weft-ml/weft/internal/test/ptxsim"
	"github.com/weft-ml/weft/internal/test/testenv"
	"github.com/weft-ml/weft/ops"
	"github.com/weft-ml/weft/ptx"
)

var target = ptx.Target{Capability: 75, Multiprocessors: 4, SharedBytes: 64 << 10}

// interpreted stands in for a card.
type interpreted struct{ backend.Backend }

func (interpreted) Load(k backend.Kernel, p ptx.Program) (backend.Executable, error) {
	return ptxsim.WithProgram(target, p).Compile(k)
}

func (interpreted) Record([]backend.Step) (backend.Replay, error) { return nil, errors.ErrUnsupported }

// counted counts the programs that are loaded.
type counted struct {
	gpu
	loads *atomic.Int64
}

func (c counted) Load(k backend.Kernel, p ptx.Program) (backend.Executable, error) {
	c.loads.Add(1)
	return c.gpu.Load(k, p)
}

func onBoth(t *testing.T, test func(*testing.T, gpu)) {
	run := func(t *testing.T, b gpu) {
		var loads atomic.Int64
		if test(t, counted{b, &loads}); loads.Load() == 0 {
			t.Error("the hand-written kernel was never used")
		}
	}
	t.Run("interpreter", func(t *testing.T) { run(t, interpreted{ptxsim.New(target)}) })
	t.Run("GPU", func(t *testing.T) {
		if _, err := cuda.Count(); err != nil {
			t.Skip(err)
		}
		b, err := cuda.New(0)
		testenv.Must(t, err)
		run(t, b.(gpu))
	})
}

func TestRun(t *testing.T) {
	onBoth(t, func(t *testing.T, b gpu) {
		var printed strings.Builder
		testenv.Must(t, run(&printed, b))
		if want := "[0 0 0]\n[5 12 21]\n[10 24 42]\n[15 36 63]\n[20 48 84]\n"; printed.String() != want {
			t.Errorf("printed\n%swant\n%s", &printed, want)
		}
	})
}

func TestRule(t *testing.T) {
	onBoth(t, func(t *testing.T, b gpu) {
		dev := ops.NewDevice(ownScan{b})
		defer dev.Close()
		testenv.Must(t, runningSum.Check(dev))
	})
}

func TestConformance(t *testing.T) {
	onBoth(t, func(t *testing.T, b gpu) {
		conformance.Run(t, func() (backend.Backend, error) { return ownScan{b}, nil },
			conformance.Only("^(agreement|views|special)/CumSum$"), conformance.Effort(4))
	})
}

func TestAssembles(t *testing.T) {
	if _, err := exec.LookPath("ptxas"); err != nil {
		t.Skip("no ptxas on PATH")
	}
	out, err := exec.Command("ptxas", "-arch=sm_75", "--warning-as-error", "-o", filepath.Join(t.TempDir(), "scan.cubin"), "scan.ptx").CombinedOutput()
	if err != nil {
		t.Errorf("%v\n%s", err, out)
	}
}
