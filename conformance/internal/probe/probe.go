// Package probe wraps a backend so that its faults show. Fresh memory is poisoned, every kernel is
// counted, and under guard a kernel starts with poisoned outputs and may change nothing else.
package probe

import (
	"bytes"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"

	"github.com/weft-ml/weft/backend"
	"github.com/weft-ml/weft/internal/kernel/spec"
)

const (
	poison = 0xff          // a NaN in every float type, and -1 as an index
	margin = backend.Align // guard bytes at each end of a buffer, and on each side of an operand
)

// A Class is a kind of kernel on one type. A Loop counts for each type that its body uses.
type Class struct {
	Kind  string
	DType backend.DType
}

// A Count is how many kernels of a class ran, and how many were declined.
type Count struct{ Ran, Declined int }

// A Probe watches one backend. Unlike a backend it serves one goroutine at a time.
type Probe struct {
	// Guard turns on the checks around each kernel. They wait for the device, and so hide faults
	// of ordering, which need runs without them.
	Guard bool

	Counts  map[Class]Count
	Replays int   // runs of recorded plans
	Refusal error // for the first declined kernel that no backend may decline

	inner     backend.Backend
	compiling sync.Mutex // A plan's kernels are compiled side by side.
}

// New returns a probe of b.
func New(b backend.Backend) *Probe { return &Probe{Counts: map[Class]Count{}, inner: b} }

// Backend returns the watched backend, which is a Recorder if the original is one. Closing it
// leaves the original open, so that it can serve several devices in turn.
func (p *Probe) Backend() backend.Backend {
	if r, ok := p.inner.(backend.Recorder); ok {
		return recorder{watched{p}, r}
	}
	return watched{p}
}

type watched struct{ *Probe }

func (watched) Close() error { return nil }

func (w watched) Flush() error {
	if f, ok := w.inner.(backend.Flusher); ok {
		return f.Flush()
	}
	return nil
}

func (w watched) Info() backend.Info {
	info := w.inner.Info()
	if info.MaxBuffer > 0 {
		info.MaxBuffer -= 2 * margin
	}
	return info
}

func (w watched) Alloc(size int) (backend.Buffer, error) {
	b, err := w.inner.Alloc(size + 2*margin)
	if err != nil {
		return nil, err
	}
	if err := b.Write(0, bytes.Repeat([]byte{poison}, size+2*margin)); err != nil {
		b.Free()
		return nil, err
	}
	return &buffer{b, size}, nil
}

// A buffer is the middle of a larger one.
type buffer struct {
	whole backend.Buffer
	size  int
}

func (b *buffer) Write(offset int, src []byte) error { return b.whole.Write(margin+offset, src) }
func (b *buffer) Read(offset int, dst []byte) error  { return b.whole.Read(margin+offset, dst) }
func (b *buffer) Free()                              { b.whole.Free() }

func unwrap(spans []backend.Span) ([]backend.Span, error) {
	spans = slices.Clone(spans)
	for i, s := range spans {
		b, ok := s.Buffer.(*buffer)
		if !ok {
			continue // the binding of an empty tensor
		}
		if s.Offset < 0 || s.Offset+s.Size > b.size {
			return nil, fmt.Errorf("span %d, %d bytes at %d, is outside its buffer of %d", i, s.Size, s.Offset, b.size)
		}
		spans[i] = backend.Span{Buffer: b.whole, Offset: margin + s.Offset, Size: s.Size}
	}
	return spans, nil
}

func (w watched) Compile(k backend.Kernel) (backend.Executable, error) {
	return w.compile(k, w.inner.Compile)
}

// Generalist is Backend, and a Generalist in place of a Recorder. Other cases are kept from that, since all their
// sizes would count as varying, and so never reach the specialised kernels.
func (p *Probe) Generalist() backend.Backend {
	if g, ok := p.inner.(backend.Generalist); ok {
		return generalist{watched{p}, g}
	}
	return watched{p}
}

type generalist struct {
	watched
	generalist backend.Generalist
}

func (g generalist) CompileGeneral(k backend.Kernel) (backend.Executable, error) {
	return g.compile(k, g.generalist.CompileGeneral)
}

func (w watched) compile(k backend.Kernel, compile func(backend.Kernel) (backend.Executable, error)) (backend.Executable, error) {
	w.compiling.Lock()
	defer w.compiling.Unlock()
	if err := spec.Check(k); err != nil {
		return nil, fmt.Errorf("the compiler made a malformed kernel: %s\n%v", err.Error(), k)
	}
	if l, ok := k.(*backend.Loop); ok && w.Info().MaxOperands > 0 && len(l.Args) > w.Info().MaxOperands {
		return nil, fmt.Errorf("the compiler made a loop with more than %d operands:\n%v", w.Info().MaxOperands, l)
	}
	classes := Classes(k)
	e, err := compile(k)
	if errors.Is(err, errors.ErrUnsupported) {
		w.Count(classes, Count{Declined: 1})
		if w.Refusal == nil && !slices.ContainsFunc(classes, optional) {
			w.Refusal = fmt.Errorf("%w\n%v", err, k)
		}
	}
	if err != nil {
		return nil, err
	}
	arrays := spec.Arrays(k)
	if n := e.Scratch(); n > 0 {
		scratch := backend.Operand{DType: backend.U8, Strides: []int{1}}
		arrays = append(arrays, spec.Array{Operand: scratch, Shape: []int{n}, Written: true})
	}
	return &executable{e, w.Probe, spec.Inner(k), arrays, classes}, nil
}

// optional reports whether a backend may lack a class. All have loops on Bool and 32-bit types.
func optional(c Class) bool {
	return c.Kind != "Loop" || c.DType != backend.Bool && c.DType.Size() != 4
}

// Classes returns the classes for which a kernel counts.
func Classes(k backend.Kernel) []Class {
	kind := strings.TrimPrefix(fmt.Sprintf("%T", k), "*backend.")
	switch k := k.(type) {
	case *backend.Loop:
		var classes []Class
		for _, in := range k.Body {
			if c := (Class{kind, in.Type}); !slices.Contains(classes, c) {
				classes = append(classes, c)
			}
		}
		return classes
	case *backend.SparseMatMul:
		return []Class{{kind, k.C.DType}}
	case *backend.Combining:
		return []Class{{kind, Classes(k.Kernel)[0].DType}}
	case *backend.Scatter:
		return []Class{{kind, k.Dst.DType}}
	default:
		return []Class{{kind, k.Operands()[0].DType}}
	}
}

// Count adds n to the count of each class.
func (p *Probe) Count(classes []Class, n Count) {
	for _, class := range classes {
		c := p.Counts[class]
		p.Counts[class] = Count{c.Ran + n.Ran, c.Declined + n.Declined}
	}
}

type executable struct {
	backend.Executable
	probe   *Probe
	kernel  backend.Kernel
	arrays  []spec.Array // its operands, and then its scratch
	classes []Class
}

func (e *executable) Run(args []backend.Span) error {
	args, err := unwrap(args)
	if err != nil {
		return err
	}
	if err := checkOverlap(e.kernel, e.arrays, args); err != nil {
		return err
	}
	e.probe.Count(e.classes, Count{Ran: 1})
	if e.probe.Guard {
		return e.guarded(args)
	}
	return e.Executable.Run(args)
}

type recorder struct {
	watched
	recorder backend.Recorder
}

func (r recorder) Record(steps []backend.Step) (backend.Replay, error) {
	steps = slices.Clone(steps)
	for i := range steps {
		e := steps[i].Executable.(*executable)
		for j, a := range e.arrays {
			if a.Written && !steps[i].Args[j].Written {
				return nil, fmt.Errorf("the compiler did not mark operand %d as written in %T %v", j, e.kernel, e.kernel)
			}
		}
		steps[i].Executable = e.Executable
	}
	inner, err := r.recorder.Record(steps)
	if err != nil {
		return nil, err
	}
	return replay{inner, r.Probe}, nil
}

type replay struct {
	backend.Replay
	probe *Probe
}

func (r replay) Run(bindings []backend.Span) error {
	bindings, err := unwrap(bindings)
	if err != nil {
		return err
	}
	r.probe.Replays++
	return r.Replay.Run(bindings)
}
