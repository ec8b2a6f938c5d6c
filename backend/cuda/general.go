package cuda

import (
	"errors"
	"sync"

	"github.com/weft-ml/weft/backend"
	"github.com/weft-ml/weft/internal/kernel/spec"
	"github.com/weft-ml/weft/ptx"
)

// CompileGeneral implements [backend.Generalist].
func (d *device) CompileGeneral(kernel backend.Kernel) (backend.Executable, error) {
	if err := errors.Join(d.usable(), spec.Check(kernel)); err != nil {
		return nil, wrap(err)
	}
	if ptx.Certain(kernel) {
		return &deferred{device: d, kernel: kernel}, nil
	}
	return d.general(kernel)
}

func (d *device) general(kernel backend.Kernel) (backend.Executable, error) {
	program, err := d.generator.General(spec.Unwrap(kernel))
	if err != nil { // cuBLASLt may yet take it.
		return d.Compile(kernel)
	}
	e, err := d.newExecutable(spec.Unwrap(kernel), []ptx.Program{program}, nil)
	if err != nil {
		return nil, wrap(err)
	}
	return e, nil
}

// A deferred is generated on its first use, since a caller may only have wanted to know that it can be.
type deferred struct {
	device *device
	kernel backend.Kernel

	once       sync.Once
	executable backend.Executable
	err        error
}

func (e *deferred) generate() error {
	e.once.Do(func() { e.executable, e.err = e.device.general(e.kernel) })
	return e.err
}

func (e *deferred) Scratch() int {
	if e.generate() != nil {
		return 0 // Run reports it.
	}
	return e.executable.Scratch()
}

func (e *deferred) Run(args []backend.Span) error {
	if err := e.generate(); err != nil {
		return err
	}
	return e.executable.Run(args)
}

func (e *deferred) Free() {
	if e.once.Do(func() { e.err = wrap(errFreed) }); e.err == nil {
		e.executable.Free()
	}
}
