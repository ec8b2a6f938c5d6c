//go:build unix

package mmap

import (
	"os"
	"syscall"
)

// mapFile maps copy-on-write pages, so that a stray write is harmless. A file too large for the
// system to promise such pages is mapped read-only.
func mapFile(f *os.File, size int) ([]byte, error) {
	data, err := syscall.Mmap(int(f.Fd()), 0, size, syscall.PROT_READ|syscall.PROT_WRITE, syscall.MAP_PRIVATE)
	if err != nil {
		return syscall.Mmap(int(f.Fd()), 0, size, syscall.PROT_READ, syscall.MAP_PRIVATE)
	}
	return data, nil
}

func unmap(data []byte) error { return syscall.Munmap(data) }
