package input

import (
	"bytes"
	"errors"
	"io"
	"io/fs"
	"os"
	"slices"
)

// OS is a file system whose names are the system's own paths, so that one function serves a path and an [fs.FS].
var OS fs.FS = system{}

type system struct{}

func (system) Open(path string) (fs.File, error)     { return os.Open(path) }
func (system) Stat(path string) (fs.FileInfo, error) { return os.Stat(path) }

// A File is read at offsets. It is not mapped, since touching a mapped page of a file that has been
// closed or shortened kills the process.
type File struct {
	io.ReaderAt
	io.Closer
	Size int
	data []byte // all of it, if it is in memory
}

// InMemory returns a File whose contents are data.
func InMemory(data []byte) *File {
	return &File{bytes.NewReader(data), io.NopCloser(nil), len(data), data}
}

// OpenFile opens a file, which then refuses to be read if it changes. One that cannot be read at offsets, such as
// a pipe or a member of a zip archive, is read into memory.
func OpenFile(fsys fs.FS, name string) (*File, error) {
	f, err := fsys.Open(name)
	if err != nil {
		return nil, err
	}
	info, err := f.Stat()
	if at, ok := f.(io.ReaderAt); ok && err == nil && info.Mode().IsRegular() {
		return &File{watchedFile{f, at, info}, f, int(info.Size()), nil}, nil
	}
	defer f.Close()
	data, err := io.ReadAll(f)
	return InMemory(data), err
}

// Bytes returns n bytes from an offset, which must lie in the file. It does not copy those in memory.
func (f *File) Bytes(offset, n int) ([]byte, error) {
	if f.data != nil {
		return slices.Clip(f.data[offset : offset+n]), nil
	}
	data := make([]byte, n)
	_, err := f.ReadAt(data, int64(offset))
	return data, err
}

// Head returns the start of the file, for [Sniff].
func (f *File) Head() ([]byte, error) { return f.Bytes(0, min(f.Size, HeadSize)) }

type watchedFile struct {
	file   fs.File
	at     io.ReaderAt
	opened fs.FileInfo
}

// ReadAt reads what was there when the file was opened.
func (w watchedFile) ReadAt(p []byte, offset int64) (int, error) {
	if n, err := w.at.ReadAt(p, offset); n < len(p) && errors.Is(err, io.EOF) {
		return 0, Truncated("the file was shortened while it was open")
	} else if n < len(p) {
		return 0, err
	}
	if now, err := w.file.Stat(); err == nil && !now.ModTime().Equal(w.opened.ModTime()) {
		return 0, errors.New("the file was written to while it was open")
	}
	return len(p), nil
}
