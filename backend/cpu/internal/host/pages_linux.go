package host

import (
	"fmt"
	"runtime"
	"sync"
	"syscall"
	"unsafe"

	"github.com/weft-ml/weft/backend"
	"github.com/weft-ml/weft/backend/cpu/internal/simd"
)

const hugePage = 2 << 20

// newBuffer maps a large buffer from the system. In Go's heap it would let as much garbage again
// gather before a collection, and would be held until one after Free.
func newBuffer(n int) (*Buffer, error) {
	if n < hugePage {
		return &Buffer{data: Aligned(n)}, nil
	}
	mapping, err := syscall.Mmap(-1, 0, n+hugePage+simd.Overread, syscall.PROT_READ|syscall.PROT_WRITE, syscall.MAP_PRIVATE|syscall.MAP_ANONYMOUS)
	if err != nil {
		return nil, fmt.Errorf("cpu: %w: mapping %d bytes: %w", backend.ErrOutOfMemory, n, err)
	}
	b := &Buffer{data: align(mapping, n, hugePage)}
	_ = syscall.Madvise(b.data, syscall.MADV_HUGEPAGE)
	// The addresses stay valid while anyone has the buffer, so that no misuse of it can crash.
	mapped.Add(int64(n))
	b.release = sync.OnceFunc(func() {
		_ = syscall.Madvise(mapping, syscall.MADV_DONTNEED)
		mapped.Add(-int64(n))
	})
	runtime.AddCleanup(b, func(release func()) {
		release()
		_ = syscall.Munmap(mapping)
	}, b.release)
	return b, nil
}

// preferHugePages asks for them around data. They spare address translations, which strided access
// and virtual machines make slow, and they map evenly onto the second-level cache. It is only
// advice, so a refusal does not matter.
func preferHugePages(data []byte) {
	start := uintptr(unsafe.Pointer(&data[0]))
	first, end := start&^(hugePage-1), (start+uintptr(len(data))+hugePage-1)&^(hugePage-1)
	_, _, _ = syscall.Syscall(syscall.SYS_MADVISE, first, end-first, syscall.MADV_HUGEPAGE)
}
