// Package mmap reads small pieces of a large file without a system call for each. It maps the file
// into memory where the system and the file allow it, and otherwise reads it whole.
package mmap

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"runtime/debug"
	"slices"
	"sync"

	"github.com/edsrzf/mmap-go"
	"github.com/weft-ml/weft/internal/files/input"
)

// A File holds the contents of a file. It hands out only copies, since a mapped page vanishes when
// the file is shortened. Goroutines may use it together.
type File struct {
	size int

	mu     sync.RWMutex
	data   mmap.MMap
	mapped *os.File // nil if data is not
	closed bool
}

// Of returns a File of contents that are in memory.
func Of(data []byte) *File { return &File{size: len(data), data: data} }

// Open returns the contents of the file at path.
func Open(path string) (*File, error) {
	f, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	if data, err := mmap.Map(f, mmap.RDONLY, 0); err == nil { // It fails for a pipe, and for an empty file.
		return &File{size: len(data), data: data, mapped: f}, nil
	}
	defer f.Close()
	data, err := io.ReadAll(f)
	return Of(data), err
}

// Size returns the bytes that the file had when it was opened.
func (f *File) Size() int { return f.size }

var errShortened = input.Truncated("the file was shortened, or its disk failed, while it was open")

// ReadAt implements [io.ReaderAt].
func (f *File) ReadAt(p []byte, offset int64) (n int, err error) {
	f.mu.RLock()
	defer f.mu.RUnlock()
	if f.closed {
		return 0, fs.ErrClosed
	} else if offset < 0 {
		return 0, errors.New("the offset is negative")
	}
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() {
		if recover() != nil {
			n, err = 0, errShortened
		}
	}()
	n = copy(p, f.data[min(offset, int64(f.size)):])
	if n > 0 && f.mapped != nil && f.endsBefore(int(offset)+n) {
		return 0, errShortened
	}
	if n < len(p) {
		err = io.EOF
	}
	return n, err
}

// endsBefore reports whether the file has been cut before end. Only the pages after a cut fault. The
// rest of its own page reads as zeros, so the system is asked only where there are such.
func (f *File) endsBefore(end int) bool {
	pageEnd := (end-1)/os.Getpagesize()*os.Getpagesize() + os.Getpagesize()
	if slices.ContainsFunc(f.data[end-1:min(pageEnd, f.size)], func(b byte) bool { return b != 0 }) {
		return false
	}
	info, err := f.mapped.Stat()
	return err != nil || info.Size() < int64(end)
}

// Close releases the contents. A second call does nothing.
func (f *File) Close() (err error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.mapped != nil {
		err = errors.Join(f.data.Unmap(), f.mapped.Close())
	}
	f.data, f.mapped, f.closed = nil, nil, true
	return err
}
