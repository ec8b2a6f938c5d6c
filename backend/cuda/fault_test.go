package cuda

import (
	"errors"
	"testing"

	"github.com/weft-ml/weft/backend"
	"github.com/weft-ml/weft/internal/test/kerneltest"
)

// tour uses every part of a device, and checks what it computes.
func tour(d *device) error {
	inPlace := kerneltest.Fuse(kerneltest.MatMul(backend.F32, "nt", 1, 1, 3, 2), false, kerneltest.BiasResidual)
	err := kerneltest.Compare(replaying{d}, kerneltest.Case{Kernel: inPlace, InPlace: map[int]int{6: 5}})
	return errors.Join(err, exercise(d, 1, 3, 7))
}

// replaying is a device that runs each kernel from a graph that was built for other addresses.
type replaying struct{ *device }

func (r replaying) Compile(k backend.Kernel) (backend.Executable, error) {
	e, err := r.compile(k)
	return replayed{e}, err
}

type replayed struct{ *executable }

func (e replayed) Run(args []backend.Span) error {
	d := e.device
	filler, err := d.Compile(mix())
	if err != nil {
		return err
	}
	defer filler.Free()
	// All spans are parts of one buffer, which is the first binding.
	last := args[len(args)-1]
	size := roundUp(last.Offset+last.Size, backend.Align)
	elsewhere, err := d.Alloc(size + cellBytes)
	if err != nil {
		return err
	}
	defer elsewhere.Free()
	cell := backend.Ref{Binding: 1, Size: cellBytes, Written: true}
	idle, step := backend.Step{Executable: filler, Args: []backend.Ref{cell, cell, cell}}, backend.Step{Executable: e.executable}
	for _, s := range args {
		step.Args = append(step.Args, backend.Ref{Offset: s.Offset, Size: s.Size, Written: true})
	}
	replay, err := d.Record([]backend.Step{idle, step, idle})
	if err != nil {
		return err
	}
	defer replay.Free()
	for _, b := range []backend.Buffer{elsewhere, elsewhere, last.Buffer} {
		if err := replay.Run([]backend.Span{{Buffer: b, Size: size}, {Buffer: elsewhere, Offset: size, Size: cellBytes}}); err != nil {
			return err
		}
	}
	return nil
}

func TestEveryCallFailsInTurn(t *testing.T) {
	sound := newFake(t)
	d := sound.open()
	check(t, errors.Join(tour(d), d.Close()))
	for symbol, calls := range sound.calls {
		for nth := 1; nth <= calls; nth += 1 + nth/3 { // calls that repeat many times are sampled
			f := newFake(t)
			f.size, f.fail = 1<<18, func(s string) uintptr {
				if s == symbol && f.calls[s] == nth {
					return resultUnknown
				}
				return 0
			}
			d, err := open(0, configure([]Option{f.option}))
			if err == nil {
				// A failure may be reported or got round, but must not give a wrong answer or last.
				if err := tour(d); err != nil {
					if wantError(t, err, symbol); t.Failed() {
						t.Fatalf("with call %d of %s failing", nth, symbol)
					}
					check(t, exercise(d, 2, 3, 3))
				}
				// Without its context, Close can release nothing but that, which the driver then clears out.
				if d.Close() != nil && symbol == "cuCtxSetCurrent" {
					continue
				}
			}
			if f.checkReleased(); t.Failed() {
				t.Fatalf("with call %d of %s failing", nth, symbol)
			}
		}
	}
}

func TestDeadContextIsReportedForGood(t *testing.T) {
	f := newFake(t)
	d := must(open(0, configure([]Option{f.option})))(t)
	m, free, err := newModel(d, 1, 3)
	check(t, err)
	check(t, m.run(0))
	f.mu.Lock()
	f.dead = resultIllegalAddress
	f.mu.Unlock()

	readErr := m.compare()
	d.inside.Wait() // for modules that began to load in the background before the fault was known
	before := f.count("cuCtxSetCurrent")
	_, allocErr := d.Alloc(1)
	_, compileErr := d.Compile(mix())
	_, recordErr := d.Record(m.steps)
	errs := []error{readErr, allocErr, compileErr, recordErr, m.write(0, 4), m.run(0), m.compare()}
	if free(); f.count("cuCtxSetCurrent") != before {
		t.Error("the driver was entered after the fault")
	}
	for _, err := range append(errs, d.Close()) {
		wantError(t, err, "a fault has killed the CUDA context")
		wantError(t, err, "CUDA error 700")
	}
}
