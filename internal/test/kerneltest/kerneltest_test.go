package kerneltest

import (
	"strings"
	"testing"

	"github.com/weft-ml/weft/backend"
	"github.com/weft-ml/weft/backend/cpu"
)

// A faulty backend is the reference, with some harm done to the last span after each run.
type faulty struct {
	backend.Backend
	backend.Executable
	harm func(backend.Span) error
}

func (f faulty) Compile(k backend.Kernel) (_ backend.Executable, err error) {
	f.Executable, err = f.Backend.Compile(k)
	return f, err
}

func (f faulty) Run(args []backend.Span) error {
	if err := f.Executable.Run(args); err != nil {
		return err
	}
	return f.harm(args[len(args)-1])
}

func TestCompareFindsFaults(t *testing.T) {
	b := NewLoop(5, -7)
	b.Store(b.Op(backend.ReduceSum, b.Load(backend.F32)), 2, 0)
	c := Case{Kernel: b.Loop}
	if err := Compare(cpu.Reference(), c); err != nil {
		t.Fatal(err)
	}
	for _, fault := range []struct {
		at    int
		bytes []byte
		want  string
	}{
		{8, []byte{0, 0, 0xc0, 0x7f}, "[1 0] is NaN"},
		{1, []byte{0x55}, "1 of 5 elements are wrong"},
		{4, []byte{0}, "stray write"},
		{-1, []byte{0}, "stray write"},
	} {
		harm := func(s backend.Span) error { return s.Buffer.Write(s.Offset+fault.at, fault.bytes) }
		if err := Compare(faulty{Backend: cpu.Reference(), harm: harm}, c); err == nil || !strings.Contains(err.Error(), fault.want) {
			t.Errorf("after % x at byte %d: got %v, want %q", fault.bytes, fault.at, err, fault.want)
		}
	}
}

// The last key of a causal sequence is seen by one query, so its gradient is far smaller than the others.
func TestCompareFindsAFaultInASmallRowOfAGradient(t *testing.T) {
	k := NewAttention(backend.BF16, AttentionShape{1, 1, 1, 200, 200, 16, 16}, true)
	drop := func(dv backend.Span) error {
		return dv.Buffer.Write(dv.Offset+2*(k.DV.Offset+199*k.DV.Strides[2]), make([]byte, 2))
	}
	err := Compare(faulty{Backend: cpu.Reference(), harm: drop}, Case{Kernel: k, Data: map[int]Source{queryOperand: Uniform(-4, 4)}})
	if err == nil || !strings.Contains(err.Error(), "[0 0 199 0] is 0") {
		t.Errorf("got %v", err)
	}
}
