// Package reference runs every kernel in the plainest way that its definition allows.
package reference

import (
	"fmt"
	"runtime"
	"unsafe"

	"github.com/weft-ml/weft/backend"
	"github.com/weft-ml/weft/backend/cpu/internal/host"
	"github.com/weft-ml/weft/internal/kernel/scalar"
	"github.com/weft-ml/weft/internal/kernel/verify"
)

// Backend is the reference backend. It has no state.
type Backend struct {
	run int // see Rounding
}

// Info describes the device.
func (Backend) Info() backend.Info {
	return backend.Info{Name: "reference", Detail: "scalar, with sums in float64", Synchronous: true}
}

// Alloc returns a buffer of the given size.
func (Backend) Alloc(bytes int) (backend.Buffer, error) { return host.Alloc(bytes) }

// Close does nothing.
func (Backend) Close() error { return nil }

// Compile checks the kernel.
func (b Backend) Compile(k backend.Kernel) (backend.Executable, error) {
	if err := verify.Kernel(k); err != nil {
		return nil, fmt.Errorf("reference: %w", err)
	}
	e := &executable{owner: b, kernel: verify.Unwrap(k), arrays: verify.Arrays(k)}
	for _, a := range e.arrays {
		e.sizes = append(e.sizes, a.Bytes())
	}
	return e, nil
}

type executable struct {
	owner  Backend
	kernel backend.Kernel
	arrays []verify.Array
	sizes  []int
}

func (*executable) Scratch() int { return 0 }
func (*executable) Free()        {}

func (e *executable) Run(args []backend.Span) error {
	starts := make([]unsafe.Pointer, len(args))
	if err := host.Resolve(starts, args, e.sizes); err != nil {
		return err
	}
	arrays := make([]array, len(args))
	for i := range arrays {
		arrays[i] = array{e.arrays[i], unsafe.Slice((*byte)(starts[i]), e.sizes[i])}
	}
	e.owner.execute(e.kernel, arrays)
	runtime.KeepAlive(args)
	return nil
}

func (b Backend) execute(kernel backend.Kernel, arrays []array) {
	switch k := kernel.(type) {
	case *backend.Loop:
		b.loop(k, arrays)
	case *backend.MatMul:
		matMul(k, b.adder(k.C.DType), arrays[0], arrays[1], arrays[2])
	case *backend.Conv:
		conv(k, b.adder(k.X.DType), arrays)
	case *backend.Fused:
		head := len(arrays) - len(k.Tail.Args)
		b.execute(k.Head, arrays[:head])
		b.execute(k.Tail, arrays[head:])
	case *backend.Attention:
		newAttention(k, arrays).forward()
	case *backend.AttentionGrad:
		own := len(arrays) - 4
		newAttention(&k.Attention, arrays[:own]).backward(arrays[own], arrays[own+1:])
	case *backend.Scatter:
		scatter(k, b.adder(k.Dst.DType), arrays)
	case *backend.Scan:
		scan(k, b.adder(arrays[0].DType), arrays[0], arrays[1])
	case *backend.Sort:
		sortRows(k, arrays[0], arrays[1])
	}
}

// An array is an operand with its span.
type array struct {
	verify.Array
	memory []byte
}

func (a *array) load(at int) uint64 { return scalar.Load(a.DType, a.memory[at*a.DType.Size():]) }

func (a *array) store(at int, x uint64) { scalar.Store(a.DType, a.memory[at*a.DType.Size():], x) }

// floats returns the array in row-major order.
func (a *array) floats() []float64 { return read(a, scalar.ToFloat) }

// ints returns the array in row-major order.
func (a *array) ints() []int64 { return read(a, scalar.ToInt) }

// setFloats rounds and stores values, which are in row-major order.
func (a *array) setFloats(values []float64) { write(a, values, scalar.FromFloat) }

// setInts wraps and stores values, which are in row-major order.
func (a *array) setInts(values []int64) { write(a, values, scalar.FromInt) }

func read[T any](a *array, decode func(backend.DType, uint64) T) []T {
	values := make([]T, a.Len())
	for i, at := range a.Elements() {
		values[i] = decode(a.DType, a.load(at))
	}
	return values
}

func write[T any](a *array, values []T, encode func(backend.DType, T) uint64) {
	for i, at := range a.Elements() {
		a.store(at, encode(a.DType, values[i]))
	}
}

// next moves point to the following one in row-major order, changing only the given axes. After
// the last it returns false, with those axes back at zero.
func next(point, shape, axes []int) bool {
	for i := len(axes) - 1; i >= 0; i-- {
		axis := axes[i]
		if point[axis]++; point[axis] < shape[axis] {
			return true
		}
		point[axis] = 0
	}
	return false
}
