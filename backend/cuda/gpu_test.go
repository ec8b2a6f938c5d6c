package cuda

import (
	"errors"
	"fmt"
	"math"
	"strings"
	"testing"
	"time"

	"github.com/weft-ml/weft/backend"
	"github.com/weft-ml/weft/backend/cuda/internal/cu"
	"github.com/weft-ml/weft/internal/test/kerneltest"
	"github.com/weft-ml/weft/ptx"
)

// openGPU returns the first real GPU, or skips the test.
func openGPU(t testing.TB, options ...Option) *device {
	t.Helper()
	if _, err := Count(); err != nil {
		t.Skip(err)
	}
	return openDevice(t, options...)
}

func openDevice(t testing.TB, options ...Option) *device {
	t.Helper()
	d := must(open(0, configure(options)))(t)
	t.Cleanup(func() {
		if err := d.Close(); err != nil && !errors.Is(err, errClosed) {
			t.Error(err)
		}
	})
	return d
}

// must ends the test on an error: must(f())(t).
func must[T any](v T, err error) func(testing.TB) T {
	return func(t testing.TB) T {
		t.Helper()
		check(t, err)
		return v
	}
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// compileWith is a device with another Compile.
type compileWith struct {
	*device
	compile func(backend.Kernel) (backend.Executable, error)
}

func (b compileWith) Compile(k backend.Kernel) (backend.Executable, error) { return b.compile(k) }

// withProgram returns a backend that runs any kernel as the given program.
func withProgram(d *device, p ptx.Program) backend.Backend {
	return compileWith{d, func(k backend.Kernel) (backend.Executable, error) {
		return d.newExecutable(k, []ptx.Program{p}, nil)
	}}
}

// tuning returns a backend that times the candidates at a kernel's first run.
func tuning(d *device) backend.Backend {
	return compileWith{d, func(k backend.Kernel) (backend.Executable, error) {
		e, err := d.compile(k)
		if err == nil {
			e.runs = tuneAfter
		}
		return e, err
	}}
}

// compileAll returns an executable with all its candidates loaded, cuBLASLt's included.
func compileAll(d *device, k backend.Kernel) (*executable, error) {
	e, err := d.compile(k)
	if err != nil {
		return nil, err
	}
	e.class = class(time.Now().UnixNano()) // of which nothing is known
	return e, d.enter(e.prepare)
}

// checkCandidates compares each candidate for each case with the reference, and then the device's own choice.
func checkCandidates(t *testing.T, d *device, cases []kerneltest.Case) {
	t.Helper()
	for _, c := range cases {
		all, err := compileAll(d, c.Kernel)
		if errors.Is(err, errors.ErrUnsupported) {
			t.Logf("%s: declined", c.Name)
			continue
		}
		check(t, err)
		f := must(kerneltest.NewFixture(c))(t)
		for i, m := range all.candidates {
			err := f.Compare(compileWith{d, func(k backend.Kernel) (backend.Executable, error) {
				e, err := compileAll(d, k)
				if err != nil {
					return nil, err
				}
				e.chosen = e.candidates[i]
				return e, e.keep(e.chosen)
			}})
			if err != nil {
				t.Errorf("%s, %s: %v", c.Name, m.name, err)
			}
			check(t, d.driver.Fault())
		}
		if err := f.Compare(tuning(d)); err != nil {
			t.Errorf("%s: %v", c.Name, err)
		}
		all.Free()
	}
}

// timeCandidates prints a line for each case with the time of each candidate, as one of many in a
// graph, and so without the host's cost of launching it.
func timeCandidates(t testing.TB, d *device, cases []kerneltest.Case) {
	t.Helper()
	for _, c := range cases {
		printTimes(t, d, c, func(k backend.Kernel) (*executable, error) { return compileAll(d, k) })
	}
}

func printTimes(t testing.TB, d *device, c kerneltest.Case, compile func(backend.Kernel) (*executable, error)) {
	t.Helper()
	_, err := kerneltest.Time(compileWith{d, func(k backend.Kernel) (backend.Executable, error) {
		e, err := compile(k)
		return stopwatch{e, c.Name}, err
	}}, c, 0)
	if !errors.Is(err, errTimed) {
		t.Errorf("%s: %v", c.Name, err)
	}
}

var errTimed = errors.New("timed")

// A stopwatch times all candidates on the spans of its first run, which then fails with errTimed.
type stopwatch struct {
	*executable
	name string
}

func (s stopwatch) Run(spans []backend.Span) error {
	d := s.device
	return d.do(func() (err error) {
		var args []cu.Address
		if args, err = s.locate(spans); err != nil {
			return err
		}
		if err := d.uploads.flush(d); err != nil {
			return err
		}
		var line strings.Builder
		for _, m := range s.candidates {
			each, _, err := d.tuner.time(d, m, args, math.MaxInt64)
			if err != nil {
				return fmt.Errorf("%s: %w", m.name, err)
			}
			fmt.Fprintf(&line, "  %s %.2f", m.name, float64(each)/float64(time.Microsecond))
		}
		fmt.Printf("%-32s µs:%s\n", s.name, &line)
		return errTimed
	})
}
