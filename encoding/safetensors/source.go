package safetensors

import (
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
	file   *os.File
	opened fs.FileInfo
	data   []byte // instead of file
}

func openSource(path string) (*source, error) {
	f, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	info, err := f.Stat()
	if err == nil && info.Mode().IsRegular() {
		return &source{file: f, opened: info}, nil
	}
	defer f.Close()
	data, err := io.ReadAll(f)
	return &source{data: data}, err
}

func (s *source) size() int {
	if s.file == nil {
		return len(s.data)
	}
	return int(s.opened.Size())
}

// read returns n bytes from an offset. It does not copy those of data.
func (s *source) read(offset, n int) ([]byte, error) {
	if s.file == nil {
		return slices.Clip(s.data[offset : offset+n]), nil
	}
	data := make([]byte, n)
	_, err := s.ReadAt(data, int64(offset))
	return data, err
}

// ReadAt reads what the header says is there.
func (s *source) ReadAt(p []byte, offset int64) (int, error) {
	if s.file == nil {
		return copy(p, s.data[offset:]), nil
	}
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

func (s *source) close() error {
	if s.file == nil {
		return nil
	}
	return s.file.Close()
}
