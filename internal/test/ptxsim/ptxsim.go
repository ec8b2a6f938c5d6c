// Package ptxsim interprets the PTX that package ptx generates, so that its kernels can be tested
// where there is no GPU. It catches regressions early, and never stands in for a run on a card:
// its approximate instructions are exact, and it runs one warp at a time.
//
// It reports accesses that are misaligned or outside their span, shuffles that lanes are missing
// from, races on shared memory, and deadlock. Registers and shared memory start out poisoned.
//
// The instruction set is a table, to which each file adds with [define]. Only tests import it.
package ptxsim

import (
	"fmt"
	"slices"
	"sync"

	"github.com/weft-ml/weft/backend"
	"github.com/weft-ml/weft/internal/kernel/spec"
	"github.com/weft-ml/weft/ptx"
)

// New returns a backend that runs the first program that package ptx generates for the target.
func New(target ptx.Target) backend.Backend {
	g := ptx.NewGenerator(target)
	return generalist{&device{target: target, generate: g.Generate}, g}
}

type generalist struct {
	*device
	generator *ptx.Generator
}

func (g generalist) CompileGeneral(k backend.Kernel) (backend.Executable, error) {
	return g.compile(k, func(k backend.Kernel) ([]ptx.Program, error) {
		program, err := g.generator.General(k)
		return []ptx.Program{program}, err
	})
}

// WithProgram returns a backend that runs p for whatever kernel it is given.
func WithProgram(target ptx.Target, p ptx.Program) backend.Backend {
	return &device{target: target, generate: func(backend.Kernel) ([]ptx.Program, error) {
		return []ptx.Program{p}, nil
	}}
}

type device struct {
	target   ptx.Target
	generate func(backend.Kernel) ([]ptx.Program, error)

	mu sync.Mutex // makes one queue of all work
}

func (d *device) Info() backend.Info {
	return backend.Info{Name: "ptxsim", Detail: fmt.Sprintf("interpreted PTX for sm_%d", d.target.Capability)}
}

func (d *device) Close() error { return nil }

func (d *device) Alloc(bytes int) (backend.Buffer, error) {
	return &buffer{d, slices.Repeat([]byte{poison}, bytes)}, nil
}

func (d *device) Compile(k backend.Kernel) (backend.Executable, error) {
	return d.compile(k, d.generate)
}

func (d *device) compile(k backend.Kernel, generate func(backend.Kernel) ([]ptx.Program, error)) (backend.Executable, error) {
	if err := spec.Check(k); err != nil {
		return nil, err
	}
	programs, err := generate(k)
	if err != nil {
		return nil, err
	}
	e := &executable{device: d, program: programs[0]}
	for _, l := range e.program.Launches {
		f, err := parse(l.Source)
		if err != nil {
			return nil, fmt.Errorf("ptxsim: %s: %w", l.Entry, err)
		}
		e.functions = append(e.functions, f)
	}
	return e, nil
}

type buffer struct {
	device *device
	bytes  []byte
}

func (b *buffer) Write(offset int, src []byte) error {
	return b.access(offset, len(src), func(part []byte) { copy(part, src) })
}

func (b *buffer) Read(offset int, dst []byte) error {
	return b.access(offset, len(dst), func(part []byte) { copy(dst, part) })
}

func (b *buffer) access(offset, n int, use func([]byte)) error {
	b.device.mu.Lock()
	defer b.device.mu.Unlock()
	if offset < 0 || n > len(b.bytes)-offset {
		return fmt.Errorf("ptxsim: %d bytes at %d of a buffer of %d", n, offset, len(b.bytes))
	}
	use(b.bytes[offset:][:n])
	return nil
}

func (b *buffer) Free() {}

type executable struct {
	device    *device
	program   ptx.Program
	functions []*function
}

func (e *executable) Scratch() int { return e.program.Scratch }

func (e *executable) Free() {}

func (e *executable) Run(args []backend.Span) error {
	e.device.mu.Lock()
	defer e.device.mu.Unlock()
	spans := make([][]byte, len(args))
	for i, span := range args {
		b, ok := span.Buffer.(*buffer)
		if !ok || span.Offset%backend.Align != 0 || span.Offset+span.Size > len(b.bytes) {
			return fmt.Errorf("ptxsim: span %d is not an aligned part of one of its buffers", i)
		}
		spans[i] = b.bytes[span.Offset:][:span.Size]
	}
	for i, l := range e.program.Launches {
		g := &grid{function: e.functions[i], launch: l, spans: spans}
		if err := g.run(e.device.target); err != nil {
			return fmt.Errorf("ptxsim: %s: %w", l.Entry, err)
		}
	}
	return nil
}
