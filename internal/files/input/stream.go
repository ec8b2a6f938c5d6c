package input

import (
	"bufio"
	"compress/gzip"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"slices"

	"github.com/weft-ml/weft/encoding/array"
	"github.com/weft-ml/weft/internal/terminal/plain"
)

// MaxStreamed is the most bytes in one piece of a compressed file or a stream, whose true size is
// not known beforehand.
const MaxStreamed = 16 << 30

// ErrMore is the error of [Stream.End] for a stream that goes on.
var ErrMore = errors.New("corrupt: there is more data than the header describes")

var errCorrupt = errors.New("corrupt")
var errTruncated = fmt.Errorf("truncated: %w", io.ErrUnexpectedEOF)

// Truncated returns an error that says what is missing and matches [io.ErrUnexpectedEOF].
func Truncated(format string, args ...any) error {
	return plain.Reword(errTruncated, "truncated: "+fmt.Sprintf(format, args...))
}

// Damaged words an error from a decompressor for the owner of the file.
func Damaged(err error) error {
	if _, ofDisk := errors.AsType[*fs.PathError](err); ofDisk || errors.Is(err, errTruncated) || errors.Is(err, errCorrupt) {
		return err
	}
	if errors.Is(err, io.ErrUnexpectedEOF) || errors.Is(err, io.EOF) {
		return Truncated("the compressed data stops short")
	}
	return fmt.Errorf("%w: %w", errCorrupt, err)
}

// A Stream is read in pieces whose sizes come from a header that may be lying.
type Stream struct {
	r    io.Reader
	left int64 // -1 if not known
}

// NewStream returns a stream of unknown length. It never reads ahead in r.
func NewStream(r io.Reader) *Stream { return &Stream{r: r, left: -1} }

// ReadFile is [Read] for the file at path. Errors name the file.
func ReadFile[T any](path string, read func(s *Stream, head []byte) (T, error)) (v T, err error) {
	f, err := os.Open(path)
	if err == nil {
		defer f.Close()
		v, err = Read(f, read)
	}
	return v, Named(path, err)
}

// ReadStart returns up to limit bytes of a file, which is unpacked if it is gzipped.
func ReadStart(fsys fs.FS, name string, limit int64) ([]byte, error) {
	f, err := fsys.Open(name)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	return Read(f, func(s *Stream, _ []byte) ([]byte, error) { return io.ReadAll(io.LimitReader(s, limit)) })
}

// Read returns what read makes of the rest of r, which is unpacked if it is gzipped. The start of the
// contents, for [Sniff], is in head.
func Read[T any](r io.Reader, read func(s *Stream, head []byte) (T, error)) (none T, _ error) {
	left := remaining(r)
	buffered := bufio.NewReader(r)
	head, err := buffered.Peek(HeadSize)
	if Sniff(head) == Gzip {
		z, zerr := gzip.NewReader(buffered)
		if zerr != nil {
			return none, Damaged(zerr)
		}
		buffered, left = bufio.NewReader(Decompressor{z}), -1
		head, err = buffered.Peek(HeadSize)
	}
	if err != nil && !errors.Is(err, io.EOF) {
		return none, err
	}
	return read(&Stream{r: buffered, left: left}, slices.Clone(head))
}

// remaining returns the bytes left in r if it is a regular file, and otherwise -1.
func remaining(r io.Reader) int64 {
	if f, ok := r.(*os.File); ok {
		info, err := f.Stat()
		at, seekErr := f.Seek(0, io.SeekCurrent)
		if err == nil && seekErr == nil && info.Mode().IsRegular() {
			return max(info.Size()-at, 0)
		}
	}
	return -1
}

// A Decompressor reads from a decompressing reader and passes its errors through [Damaged].
type Decompressor struct{ R io.Reader }

func (d Decompressor) Read(p []byte) (int, error) {
	n, err := d.R.Read(p)
	if err != nil && !errors.Is(err, io.EOF) {
		err = Damaged(err)
	}
	return n, err
}

// Read implements [io.Reader].
func (s *Stream) Read(p []byte) (int, error) {
	n, err := s.r.Read(p)
	if s.left >= 0 {
		s.left = max(s.left-int64(n), 0)
	}
	return n, err
}

// Next returns the next n bytes, which errors call what. Where the length of the stream is not
// known, memory grows with the bytes that really arrive, not with n.
func (s *Stream) Next(n int, what string) ([]byte, error) {
	short := func(have int64) error { return Truncated("%s takes %d bytes and only %d are there", what, n, have) }
	switch {
	case s.left >= int64(n):
		data := make([]byte, n)
		_, err := io.ReadFull(s, data)
		return data, err
	case s.left >= 0:
		return nil, short(s.left)
	case int64(n) > MaxStreamed:
		return nil, fmt.Errorf("%s claims %d bytes, and the limit for compressed or streamed data is %d GiB", what, n, MaxStreamed>>30)
	}
	data, err := io.ReadAll(io.LimitReader(s, int64(n)))
	if err == nil && len(data) < n {
		return nil, short(int64(len(data)))
	}
	return data, err
}

// Array reads the data of the array that a header has described.
func (s *Stream) Array(dtype array.DType, shape []int, bigEndian bool) (array.Array, error) {
	size, err := array.Size(dtype, shape)
	if err != nil {
		return array.Array{}, fmt.Errorf("corrupt header: %w", err)
	}
	a := array.Array{DType: dtype, Shape: shape}
	if a.Data, err = s.Next(size, a.String()); err != nil {
		return array.Array{}, err
	}
	if bigEndian {
		SwapBytes(a.Data, dtype.Size())
	}
	return a, nil
}

// SwapBytes changes the byte order of each element of size bytes in data.
func SwapBytes(data []byte, size int) {
	for at := 0; size > 1 && at < len(data); at += size {
		slices.Reverse(data[at : at+size])
	}
}

// End returns an error unless the stream has ended. That is also when the checksum of compressed
// data is tested.
func (s *Stream) End() error {
	n, err := io.CopyN(io.Discard, s, 1)
	switch {
	case n > 0:
		return ErrMore
	case errors.Is(err, io.EOF):
		return nil
	}
	return err
}
