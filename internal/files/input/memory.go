package input

import (
	"bytes"
	"errors"
	"io/fs"
)

// Memory is a file system whose files, by name, can only be read through.
type Memory map[string][]byte

// Open implements [fs.FS].
func (m Memory) Open(name string) (fs.File, error) {
	data, found := m[name]
	if !found {
		return nil, &fs.PathError{Op: "open", Path: name, Err: fs.ErrNotExist}
	}
	return memoryFile{bytes.NewReader(data)}, nil
}

type memoryFile struct{ *bytes.Reader }

func (memoryFile) Stat() (fs.FileInfo, error) { return nil, errors.ErrUnsupported }
func (memoryFile) Close() error               { return nil }
