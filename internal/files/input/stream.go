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
)

// MaxStreamed is the most bytes in one piece of a compressed file or a stream, whose true size is
// not known beforehand.
const MaxStreamed = 16 << 30

// ErrMore is the error of [Stream.End] for a stream that goes on.
var ErrMore = errors.New("corrupt: there is more data than the header describes")

var errCorrupt = errors.New("corrupt")

type truncated string

func (e truncated) Error() string { return "truncated: " + string(e) }
func (truncated) Unwrap() error   { return io.ErrUnexpectedEOF }

// Truncated returns an error that says what is missing and matches [io.ErrUnexpectedEOF].
func Truncated(format string, args ...any) error { return truncated(fmt.Sprintf(format, args...)) }

// Damaged words an error from a decompressor for the owner of the file.
func Damaged(err error) error {
	_, ofDisk := errors.AsType[*fs.PathError](err)
	_, worded := errors.AsType[truncated](err)
	if ofDisk || worded || errors.Is(err, errCorrupt) {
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

// ReadFile returns what read makes of the file at path, which is unpacked if it is gzipped. The
// start of the contents, for [Sniff], is in head. Errors name the file.
func ReadFile[T any](path string, read func(s *Stream, head []byte) (T, error)) (T, error) {
	var zero T
	f, err := os.Open(path)
	if err != nil {
		return zero, Named(path, err)
	}
	defer f.Close()
	s, head, err := Unpack(f)
	if err != nil {
		return zero, Named(path, err)
	}
	v, err := read(s, head)
	if err != nil {
		return zero, Named(path, err)
	}
	return v, nil
}

// Unpack returns a stream of the rest of r, gunzipped if it is gzipped, and its first bytes.
func Unpack(r io.Reader) (s *Stream, head []byte, err error) {
	left := remaining(r)
	buffered := bufio.NewReader(r)
	if head, err = buffered.Peek(HeadSize); Sniff(head) == Gzip {
		z, zerr := gzip.NewReader(buffered)
		if zerr != nil {
			return nil, nil, Damaged(zerr)
		}
		buffered, left = bufio.NewReader(Decompressor{z}), -1
		head, err = buffered.Peek(HeadSize)
	}
	if err != nil && !errors.Is(err, io.EOF) {
		return nil, nil, err
	}
	return &Stream{r: buffered, left: left}, slices.Clone(head), nil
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
	size := n
	switch {
	case s.left >= 0 && int64(n) > s.left:
		return nil, short(s.left)
	case s.left < 0 && int64(n) > MaxStreamed:
		return nil, fmt.Errorf("%s claims %d bytes, and the limit for compressed or streamed data is %d GiB", what, n, MaxStreamed>>30)
	case s.left < 0:
		size = min(n, 1<<16)
	}
	buf := make([]byte, 0, size)
	for len(buf) < n {
		if len(buf) == cap(buf) {
			buf = append(make([]byte, 0, min(n, 4*len(buf))), buf...)
		}
		got, err := s.Read(buf[len(buf):cap(buf)])
		buf = buf[:len(buf)+got]
		if err != nil && !errors.Is(err, io.EOF) {
			return nil, err
		}
		if err != nil && len(buf) < n {
			return nil, short(int64(len(buf)))
		}
	}
	return buf, nil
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
