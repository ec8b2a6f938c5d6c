//go:build !purego

package jit

import (
	"runtime"
	"syscall"
	"unsafe"
)

// install copies code to pages of its own, which are never writable and executable at once.
func install(code []byte) *Routine {
	pages, err := syscall.Mmap(-1, 0, len(code), syscall.PROT_READ|syscall.PROT_WRITE, syscall.MAP_PRIVATE|syscall.MAP_ANON)
	if err != nil {
		return nil
	}
	unmap := func(pages []byte) { _ = syscall.Munmap(pages) }
	if copy(pages, code); syscall.Mprotect(pages, syscall.PROT_READ|syscall.PROT_EXEC) != nil {
		unmap(pages)
		return nil
	}
	r := &Routine{pages}
	runtime.AddCleanup(r, unmap, pages)
	return r
}

//go:noescape
func call(code unsafe.Pointer, addresses *uintptr, strides *int, rows, n int)
