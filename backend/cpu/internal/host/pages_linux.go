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

const (
	hugePage    = 2 << 20
	leastMapped = 64 << 10 // of a buffer
	sharedSize  = 8 * hugePage
)

// newBuffer maps any but a small buffer from the system. In Go's heap it would let as much garbage again
// gather before a collection, and would be held until one after Free.
func newBuffer(n int) (*Buffer, error) {
	if n < leastMapped {
		return &Buffer{data: Aligned(n)}, nil
	}
	page := syscall.Getpagesize()
	m, pages, err := takePages((n + page - 1) / page * page)
	if err != nil {
		return nil, fmt.Errorf("cpu: %w: mapping %d bytes: %w", backend.ErrOutOfMemory, n, err)
	}
	// The addresses stay valid while anyone has the buffer, so that no misuse of it can crash.
	mapped.Add(int64(n))
	b := &Buffer{data: pages[:n:n], release: sync.OnceFunc(func() {
		_ = syscall.Madvise(pages, syscall.MADV_DONTNEED)
		mapped.Add(-int64(n))
		runtime.KeepAlive(m)
	})}
	runtime.AddCleanup(b, func(release func()) { release() }, b.release)
	return b, nil
}

// A mapping is addresses that are each given out once, and are unmapped when no buffer has any.
type mapping struct{ rest []byte }

func newMapping(n int) (*mapping, error) {
	all, err := syscall.Mmap(-1, 0, n+hugePage+simd.Overread, syscall.PROT_READ|syscall.PROT_WRITE, syscall.MAP_PRIVATE|syscall.MAP_ANONYMOUS)
	if err != nil {
		return nil, err
	}
	m := &mapping{align(all, n, hugePage)}
	_ = syscall.Madvise(m.rest, syscall.MADV_HUGEPAGE)
	runtime.AddCleanup(m, func(all []byte) { _ = syscall.Munmap(all) }, all)
	return m, nil
}

// shared is the mapping from which buffers smaller than a huge page are cut, so that they lie in huge pages too.
var shared struct {
	sync.Mutex
	*mapping
}

// takePages returns n bytes, which are whole pages, and the mapping that must be kept alive with them.
func takePages(n int) (m *mapping, pages []byte, err error) {
	if n >= hugePage {
		if m, err = newMapping(n); err != nil {
			return nil, nil, err
		}
		return m, m.rest, nil
	}
	shared.Lock()
	defer shared.Unlock()
	if shared.mapping == nil || len(shared.rest) < n {
		if shared.mapping != nil { // What is left lies in a huge page with the last buffer, and is resident with it.
			_ = syscall.Madvise(shared.rest, syscall.MADV_NOHUGEPAGE)
			_ = syscall.Madvise(shared.rest, syscall.MADV_DONTNEED)
		}
		if shared.mapping, err = newMapping(sharedSize); err != nil {
			return nil, nil, err
		}
	}
	pages, shared.rest = shared.rest[:n:n], shared.rest[n:]
	return shared.mapping, pages, nil
}

// preferHugePages asks for them around data. They spare address translations, which strided access
// and virtual machines make slow, and they map evenly onto the second-level cache. It is only
// advice, so a refusal does not matter.
func preferHugePages(data []byte) {
	start := uintptr(unsafe.Pointer(&data[0]))
	first, end := start&^(hugePage-1), (start+uintptr(len(data))+hugePage-1)&^(hugePage-1)
	_, _, _ = syscall.Syscall(syscall.SYS_MADVISE, first, end-first, syscall.MADV_HUGEPAGE)
}
