// Package kerneltest runs single kernels on a backend, to compare them with the reference or to
// time them, and holds the tables of cases that all backends share. Only tests and package
// conformance import it.
package kerneltest

import (
	"errors"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/weft-ml/weft/backend"
	"github.com/weft-ml/weft/backend/cpu"
	"github.com/weft-ml/weft/internal/kernel/spec"
)

// A Case is a kernel and the data to run it on. Operands are numbered as in Kernel.Operands.
type Case struct {
	Name   string
	Kernel backend.Kernel

	// Data replaces the default source of an operand. By default floats are in [-1, 1), Bools are
	// mostly true, and integers are small: where the kernel indexes or takes a length, they cover
	// its range and one more on each side. The Out and LogSum that an AttentionGrad reads are those
	// of its forward pass, and the indices of a Scatter without Add do not meet.
	Data map[int]Source

	// InPlace maps a written operand to the loaded one whose memory it shares.
	InPlace map[int]int

	// ULPs, if not zero, bounds the error of each float in units in its own last place. The default
	// bound suits sums: it grows with their length, and with the size of the other results.
	ULPs float64

	// Exact demands equal floats. Zeros of either sign are equal, and so are all NaNs.
	Exact bool

	wholeScores bool // whether an attention's scores are whole numbers that any order of summing finds
	rounds      bool // whether it meets denormals in an operation that may flush them
}

// General returns a backend that compiles every kernel as b, a Generalist, does those whose sizes vary.
func General(b backend.Backend) backend.Backend { return general{b} }

type general struct{ backend.Backend }

func (g general) Compile(k backend.Kernel) (backend.Executable, error) {
	return g.Backend.(backend.Generalist).CompileGeneral(k)
}

// Run compares each case in a subtest, which is skipped if b declines the kernel.
func Run(t *testing.T, b backend.Backend, cases []Case) {
	t.Helper()
	for _, c := range cases {
		t.Run(c.Name, func(t *testing.T) {
			if err := Compare(b, c); errors.Is(err, errors.ErrUnsupported) {
				t.Skip(err)
			} else if err != nil {
				t.Error(err)
			}
		})
	}
}

// Compare runs a case on b and on the reference, and returns the first difference. Outputs, scratch
// and the gaps in inputs start out poisoned, and every byte that should not change is checked. If b
// declines the kernel, the error wraps [errors.ErrUnsupported].
func Compare(b backend.Backend, c Case) error {
	f, err := NewFixture(c)
	if err != nil {
		return err
	}
	return f.Compare(b)
}

// A Fixture is a case with its data, for running on several backends at the cost of one reference.
type Fixture struct {
	Case
	layout
	before, want   []byte      // all of memory
	gradientBounds [][]float64 // the result of gradientErrors, once it is needed
}

// NewFixture checks a case and makes its data, which is the same each time.
func NewFixture(c Case) (*Fixture, error) {
	if err := spec.Check(c.Kernel); err != nil {
		return nil, fmt.Errorf("malformed case: %s", err.Error()) // not to be taken for a refusal
	}
	f := &Fixture{Case: c, layout: newLayout(c)}
	f.before = poisoned(f.size)
	for i, a := range f.arrays {
		if !a.Written || spec.Accumulates(c.Kernel) {
			fill(f.span(f.before, i), a, c.source(i, f.arrays), uint64(i))
		}
	}
	if k := spec.Extend(spec.Unwrap(c.Kernel)); k != nil && k.DOut.Present() {
		var err error
		if f.before, err = f.execute(cpu.Reference(), spec.Wrap(&k.ExtendedAttention), f.before); err != nil {
			return nil, err
		}
	}
	return f, nil
}

// Result runs the case on b and returns all of its memory.
func (f *Fixture) Result(b backend.Backend) ([]byte, error) { return f.execute(b, f.Kernel, f.before) }

// Operand runs the case on b and returns the span of one operand.
func (f *Fixture) Operand(b backend.Backend, operand int) ([]byte, error) {
	memory, err := f.Result(b)
	if err != nil {
		return nil, err
	}
	return f.span(memory, operand), nil
}

// Compare is as the function [Compare].
func (f *Fixture) Compare(b backend.Backend) error {
	got, err := f.Result(b)
	if err != nil {
		return err
	}
	if f.want == nil {
		if f.want, err = f.Result(cpu.Reference()); err != nil {
			return err
		}
	}
	if err = f.difference(got, f.want); err != nil && f.rounds && b.Info().FlushesDenormals {
		flushed, err := f.flushed()
		if err != nil {
			return err
		}
		return f.difference(got, f.want, flushed)
	}
	return err
}

// flushed returns the reference's result on a device that flushes every denormal.
func (f *Fixture) flushed() ([]byte, error) {
	flush := func(memory []byte, written bool) []byte {
		for i, a := range f.arrays {
			if a.Written == written {
				a.Flush(f.span(memory, i))
			}
		}
		return memory
	}
	after, err := f.execute(cpu.Reference(), f.Kernel, flush(slices.Clone(f.before), false))
	if err != nil {
		return nil, err
	}
	return flush(after, true), nil
}

// Time returns the median time of one run of a case on b, over about the given time in all. It
// checks no result, and repeats its data, so the case may be large.
func Time(b backend.Backend, c Case, budget time.Duration) (time.Duration, error) {
	l := newLayout(c)
	j, err := l.prepare(b, c.Kernel)
	if err != nil {
		return 0, err
	}
	defer j.free()
	for i, a := range l.arrays {
		if err := fillFast(j.spans[i], a.DType, c.source(i, l.arrays), uint64(i)); err != nil {
			return 0, err
		}
	}
	if _, err := j.time(1); err != nil { // the first run may compile or tune
		return 0, err
	}
	var times []time.Duration
	runs := 1
	for start := time.Now(); len(times) < 3 || time.Since(start) < budget; {
		elapsed, err := j.time(runs)
		if err != nil {
			return 0, err
		}
		if elapsed < budget/16 { // too short to hide the wait for the device
			runs *= 2
			continue
		}
		times = append(times, elapsed/time.Duration(runs))
	}
	slices.Sort(times)
	return times[len(times)/2], nil
}
