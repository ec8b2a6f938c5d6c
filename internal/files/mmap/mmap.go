// Package mmap gives the contents of a file as bytes: mapped into memory where the system and the
// file allow it, and otherwise read.
package mmap

import (
	"bytes"
	"os"
)

// A File holds the contents of a file.
type File struct {
	// Data is valid until Close, and is only to be read.
	Data   []byte
	mapped bool
}

// Open returns the contents of the file at path. Nobody may shorten the file while it is open;
// replacing it by a rename is safe.
func Open(path string) (*File, error) {
	f, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	info, err := f.Stat()
	if err != nil {
		return nil, err
	}
	if size := info.Size(); info.Mode().IsRegular() && size > 0 && size == int64(int(size)) {
		if data, err := mapFile(f, int(size)); err == nil {
			return &File{Data: data, mapped: true}, nil
		}
	}
	var buf bytes.Buffer
	buf.Grow(int(info.Size()) + bytes.MinRead)
	if _, err := buf.ReadFrom(f); err != nil {
		return nil, err
	}
	return &File{Data: buf.Bytes()}, nil
}

// Close releases the contents. A second call does nothing.
func (f *File) Close() error {
	old := *f
	*f = File{}
	if old.mapped {
		return unmap(old.Data)
	}
	return nil
}
