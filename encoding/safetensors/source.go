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

// read returns n bytes from an offset, in buffer if that has room. Without one, data is not copied.
func (s *source) read(buffer []byte, offset, n int) ([]byte, error) {
	if s.file == nil {
		data := slices.Clip(s.data[offset : offset+n])
		if buffer != nil {
			data = append(buffer[:0], data...)
		}
		return data, nil
	}
	if buffer == nil || cap(buffer) < n {
		buffer = make([]byte, n)
	}
	if _, err := s.file.ReadAt(buffer[:n], int64(offset)); errors.Is(err, io.EOF) {
		return nil, input.Truncated("the file was shortened while it was open")
	} else if err != nil {
		return nil, err
	}
	if now, err := s.file.Stat(); err == nil && !now.ModTime().Equal(s.opened.ModTime()) {
		return nil, errors.New("the file was written to while it was open")
	}
	return buffer[:n], nil
}

func (s *source) close() error {
	if s.file == nil {
		return nil
	}
	return s.file.Close()
}
