package safetensors

import (
	"bytes"
	"errors"
	"io"
	"io/fs"
	"os"
	"slices"

	"github.com/weft-ml/weft/internal/files/input"
)

// A source is one file. It is read and not mapped, since touching a mapped page of a file that
// has been closed or shortened kills the process.
type source struct {
	io.ReaderAt
	io.Closer
	size int
	data []byte // all of it, if it is in memory
}

func inMemory(data []byte) *source {
	return &source{bytes.NewReader(data), io.NopCloser(nil), len(data), data}
}

func openSource(path string) (*source, error) {
	f, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	info, err := f.Stat()
	if err == nil && info.Mode().IsRegular() {
		return &source{watchedFile{f, info}, f, int(info.Size()), nil}, nil
	}
	defer f.Close()
	data, err := io.ReadAll(f)
	return inMemory(data), err
}

// read returns n bytes from an offset. It does not copy those of data.
func (s *source) read(offset, n int) ([]byte, error) {
	if s.data != nil {
		return slices.Clip(s.data[offset : offset+n]), nil
	}
	data := make([]byte, n)
	_, err := s.ReadAt(data, int64(offset))
	return data, err
}

// A watchedFile refuses to be read once it has changed.
type watchedFile struct {
	file   *os.File
	opened fs.FileInfo
}

// ReadAt reads what the header says is there.
func (s watchedFile) ReadAt(p []byte, offset int64) (int, error) {
	if _, err := s.file.ReadAt(p, offset); errors.Is(err, io.EOF) {
		return 0, input.Truncated("the file was shortened while it was open")
	} else if err != nil {
		return 0, err
	}
	if now, err := s.file.Stat(); err == nil && !now.ModTime().Equal(s.opened.ModTime()) {
		return 0, errors.New("the file was written to while it was open")
	}
	return len(p), nil
}
