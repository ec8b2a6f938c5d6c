package bench

import (
	"testing"

	"github.com/weft-ml/weft/backend"
	"github.com/weft-ml/weft/ops"
)

// idle is a GPU that does nothing, so that a step costs only what the host spends on it.
type idle struct{}

func (idle) Info() backend.Info                                 { return backend.Info{Name: "idle"} }
func (idle) Alloc(int) (backend.Buffer, error)                  { return idle{}, nil }
func (idle) Compile(backend.Kernel) (backend.Executable, error) { return idle{}, nil }
func (idle) Record([]backend.Step) (backend.Replay, error)      { return idle{}, nil }
func (idle) Close() error                                       { return nil }
func (idle) Write(int, []byte) error                            { return nil }
func (idle) Read(_ int, dst []byte) error                       { clear(dst); return nil }
func (idle) Scratch() int                                       { return 0 }
func (idle) Run([]backend.Span) error                           { return nil }
func (idle) Free()                                              {}

func idleTrial(tb testing.TB, w Workload) *Trial {
	dev := ops.NewDevice(idle{})
	tb.Cleanup(func() { dev.Close() })
	trial, err := w.Prepare(dev)
	if err == nil {
		_, err = trial.timed(len(trial.inputs))
	}
	if err != nil {
		tb.Fatal(err)
	}
	return trial
}

func BenchmarkHost(b *testing.B) {
	for _, w := range Workloads {
		b.Run(w.Name, func(b *testing.B) {
			trial := idleTrial(b, w)
			b.ReportAllocs()
			b.ResetTimer()
			if _, err := trial.timed(b.N); err != nil {
				b.Fatal(err)
			}
		})
	}
}

func TestWarmStepsCompileNothingAndAskForNoMemory(t *testing.T) {
	for _, w := range Workloads {
		trial := idleTrial(t, w)
		warm := trial.dev.Stats()
		if _, err := trial.timed(3 * batches); err != nil {
			t.Fatal(err)
		}
		s := trial.dev.Stats()
		if s.PlanMisses != warm.PlanMisses || s.Allocations != warm.Allocations || s.Evaluations != warm.Evaluations+3*batches {
			t.Errorf("%s went from %+v to %+v", w.Name, warm, s)
		}
		// The first is the peak of torch.compile. The second holds only if activations lie in the weights' previous values.
		if limit, ok := map[string]int{"gpt2": 8644 << 20, "llama": 18000 << 20}[w.Name]; ok && s.Peak > limit {
			t.Errorf("%s peaks at %d MiB", w.Name, s.Peak>>20)
		}
	}
}
