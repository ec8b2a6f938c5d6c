// Package host is the memory of the CPU backends, and the way from a span to its bytes.
package host

import (
	"errors"
	"fmt"
	"runtime"
	"sync/atomic"
	"unsafe"

	"github.com/weft-ml/weft/backend"
	"github.com/weft-ml/weft/backend/cpu/internal/simd"
)

// A Buffer is a [backend.Buffer]. Its bytes may be outside Go's heap, so whoever uses them must keep
// the Buffer itself alive.
type Buffer struct {
	data    []byte
	freed   atomic.Bool
	release func() // returns the memory to the system, unless that is left to the collector
}

// Alloc returns a buffer that starts at a multiple of [backend.Align].
func Alloc(bytes int) (backend.Buffer, error) {
	if bytes <= 0 {
		return nil, fmt.Errorf("cpu: cannot allocate %d bytes", bytes)
	}
	if err := admit(bytes); err != nil {
		return nil, err
	}
	b, err := newBuffer(bytes)
	if err != nil {
		return nil, err
	}
	return b, nil
}

// Aligned returns n zero bytes that start at a multiple of [backend.Align], and that vector routines
// may read past.
func Aligned(n int) []byte {
	data := make([]byte, n+backend.Align+simd.Overread)
	if n >= 256<<10 {
		preferHugePages(data)
	}
	return align(data, n, backend.Align)
}

// align returns the first n bytes of data that start at a multiple of step.
func align(data []byte, n int, step uintptr) []byte {
	skip := int(-uintptr(unsafe.Pointer(&data[0])) % step)
	return data[skip : skip+n : skip+n]
}

func (b *Buffer) slice(offset, size int) ([]byte, error) {
	if b.freed.Load() {
		return nil, errors.New("cpu: the buffer has been freed")
	}
	if offset < 0 || size < 0 || size > len(b.data)-offset {
		return nil, fmt.Errorf("cpu: %d bytes at %d are outside a buffer of %d", size, offset, len(b.data))
	}
	return b.data[offset : offset+size : offset+size], nil
}

// Write copies src to the given byte offset.
func (b *Buffer) Write(offset int, src []byte) error {
	dst, err := b.slice(offset, len(src))
	copy(dst, src)
	runtime.KeepAlive(b)
	return err
}

// Read copies from the given byte offset to dst.
func (b *Buffer) Read(offset int, dst []byte) error {
	src, err := b.slice(offset, len(dst))
	copy(dst, src)
	runtime.KeepAlive(b)
	return err
}

// Free makes any further use of the buffer an error.
func (b *Buffer) Free() {
	if !b.freed.Swap(true) && b.release != nil {
		b.release()
	}
}

// Resolve sets starts[i] to the address of args[i], which must have at least sizes[i] bytes.
// The caller must keep args alive while it uses them.
func Resolve(starts []unsafe.Pointer, args []backend.Span, sizes []int) error {
	if len(args) != len(sizes) {
		return fmt.Errorf("cpu: %d spans for a kernel that takes %d", len(args), len(sizes))
	}
	for i, span := range args {
		b, ok := span.Buffer.(*Buffer)
		switch {
		case !ok:
			return fmt.Errorf("cpu: span %d is in a %T, not in this device's memory", i, span.Buffer)
		case span.Offset%backend.Align != 0:
			return fmt.Errorf("cpu: span %d starts at %d, no multiple of %d", i, span.Offset, backend.Align)
		case span.Size < sizes[i]:
			return fmt.Errorf("cpu: span %d has %d bytes and its operand needs %d", i, span.Size, sizes[i])
		}
		bytes, err := b.slice(span.Offset, span.Size)
		if err != nil {
			return fmt.Errorf("%w, as span %d", err, i)
		}
		starts[i] = unsafe.Pointer(unsafe.SliceData(bytes))
	}
	return nil
}
