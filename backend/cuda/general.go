package cuda

import (
	"errors"
	"sync"

	"github.com/weft-ml/weft/backend"
	"github.com/weft-ml/weft/internal/kernel/spec"
	"github.com/weft-ml/weft/ptx"
)

// A general runs a kernel at sizes that may not recur. It has one candidate, and is launched from the backlog.
type general struct {
	device *device
	kernel backend.Kernel

	once       sync.Once
	executable *executable
	ours       bool // whether the candidate is; if not, it is an executable like any other
	err        error
}

// CompileGeneral implements [backend.Generalist].
func (d *device) CompileGeneral(kernel backend.Kernel) (backend.Executable, error) {
	if err := errors.Join(d.usable(), spec.Check(kernel)); err != nil {
		return nil, wrap(err)
	}
	g := &general{device: d, kernel: kernel}
	if !ptx.Certain(kernel) && g.generate() != nil { // Otherwise it waits, since the caller may only want to know that it can be.
		return nil, g.err
	}
	return g, nil
}

func (g *general) generate() error {
	g.once.Do(func() {
		d, kernel := g.device, spec.Unwrap(g.kernel)
		program, err := d.generator.General(kernel)
		if g.ours = err == nil; g.ours {
			g.executable, err = d.newExecutable(kernel, []ptx.Program{program}, nil)
		} else { // cuBLASLt may yet take it.
			g.executable, err = d.compile(g.kernel)
		}
		g.err = wrap(err)
	})
	return g.err
}

func (g *general) Scratch() int {
	if g.generate() != nil {
		return 0 // Run reports it.
	}
	return g.executable.Scratch()
}

func (g *general) Run(args []backend.Span) error {
	switch {
	case g.generate() != nil:
		return g.err
	case !g.ours:
		return g.executable.Run(args)
	}
	return wrap(g.device.enter(func() error { return g.executable.post(args) }))
}

// post has the backlog queue e's one candidate.
func (e *executable) post(spans []backend.Span) error {
	d := e.device
	return e.unlessFreed(func() error {
		m := e.candidates[0]
		d.modules.warm()
		if err := m.load(d); err != nil {
			return err
		}
		return e.send(*m, spans, d.backlog.post)
	})
}

func (g *general) Free() {
	if g.once.Do(func() { g.err = wrap(errFreed) }); g.err != nil {
		return
	}
	e := g.executable
	if !g.ours {
		e.Free()
		return
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	_ = e.device.doAhead(func() error { return e.device.disown(e) }) // Its modules stay loaded until the backlog is through.
}
