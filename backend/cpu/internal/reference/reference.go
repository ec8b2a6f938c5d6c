// Package reference is the backend that runs every kernel as package spec defines it.
package reference

import (
	"fmt"
	"runtime"
	"unsafe"

	"github.com/weft-ml/weft/backend"
	"github.com/weft-ml/weft/backend/cpu/internal/host"
	"github.com/weft-ml/weft/internal/kernel/spec"
)

// Backend is the reference backend. It has no state.
type Backend struct{}

// Info describes the device.
func (Backend) Info() backend.Info {
	return backend.Info{Name: "reference", Detail: "scalar, with sums in float64", Synchronous: true}
}

// Alloc returns a buffer of the given size.
func (Backend) Alloc(bytes int) (backend.Buffer, error) { return host.Alloc(bytes) }

// Close does nothing.
func (Backend) Close() error { return nil }

// Compile checks the kernel.
func (Backend) Compile(k backend.Kernel) (backend.Executable, error) {
	if err := spec.Check(k); err != nil {
		return nil, fmt.Errorf("reference: %w", err)
	}
	return &executable{k, spec.SpanBytes(k, 0)}, nil
}

type executable struct {
	kernel backend.Kernel
	sizes  []int
}

func (*executable) Scratch() int { return 0 }
func (*executable) Free()        {}

func (e *executable) Run(args []backend.Span) error {
	starts := make([]unsafe.Pointer, len(args))
	if err := host.Resolve(starts, args, e.sizes); err != nil {
		return err
	}
	spans := make([][]byte, len(args))
	for i, start := range starts {
		spans[i] = unsafe.Slice((*byte)(start), e.sizes[i])
	}
	spec.Run(e.kernel, 0, spans)
	runtime.KeepAlive(args)
	return nil
}
