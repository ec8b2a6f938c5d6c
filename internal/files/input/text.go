package input

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"iter"
	"strings"
	"unicode/utf16"
	"unicode/utf8"
)

// MaxLine is the most bytes in a line of text.
const MaxLine = 64 << 20

// A Line is a line of text in UTF-8, without its ending.
type Line struct {
	Number int // from 1
	Text   string
}

// Lines yields the lines of a text file whose first bytes are head, or an error if that is some
// other kind of file than the one wanted, such as "a CSV file". Lines may end in LF, CRLF or CR.
// The text may be UTF-8 or UTF-16, with or without a byte-order mark; a line that is neither is
// taken for Windows-1252.
func Lines(r io.Reader, head []byte, wanted string) iter.Seq2[Line, error] {
	return func(yield func(Line, error) bool) {
		order := utf16Order(head)
		if order != nil {
			r = &utf16Reader{r: bufio.NewReader(r), order: order}
		} else if Sniff(head) != Unknown || isBinary(head) {
			yield(Line{}, Mistaken(head, wanted))
			return
		}
		source := &stickyReader{r: r}
		s := bufio.NewScanner(source)
		s.Buffer(make([]byte, 1<<16), MaxLine)
		s.Split(func(data []byte, atEOF bool) (int, []byte, error) {
			return splitLine(data, atEOF && errors.Is(source.err, io.EOF))
		})
		n := 1
		for ; s.Scan(); n++ {
			// Files joined by cat keep their marks, and DOS ends a file with Ctrl-Z.
			text := strings.TrimSuffix(strings.TrimLeft(toUTF8(s.Bytes()), "\ufeff"), "\x1a")
			if !yield(Line{n, text}, nil) {
				return
			}
		}
		switch err := s.Err(); {
		case errors.Is(err, bufio.ErrTooLong):
			yield(Line{}, fmt.Errorf("line %d is longer than the limit of %d MiB", n, MaxLine>>20))
		case err != nil:
			yield(Line{}, err)
		}
	}
}

// Text returns the rest of r, whose first bytes are head, as text to learn from: without a
// byte-order mark, with LF for CRLF and CR, and in UTF-8 if it was UTF-16. Other bytes stay as they
// are. It is an error if the text is another kind of file, or longer than limit bytes.
func Text(r io.Reader, head []byte, limit int) ([]byte, error) {
	if order := utf16Order(head); order != nil {
		r = &utf16Reader{r: bufio.NewReader(r), order: order}
	} else if kind := Sniff(head); kind != Unknown && kind != WebPage {
		return nil, Mistaken(head, "text")
	}
	text, err := io.ReadAll(io.LimitReader(r, int64(limit)+1))
	if err != nil {
		return nil, err
	}
	if len(text) > limit {
		return nil, fmt.Errorf("the text is over the limit of %d bytes", limit)
	}
	out, previous := text[:0], byte(0)
	for _, b := range bytes.TrimPrefix(text, []byte("\ufeff")) {
		if b == '\r' {
			out = append(out, '\n')
		} else if b != '\n' || previous != '\r' {
			out = append(out, b)
		}
		previous = b
	}
	return out, nil
}

// A stickyReader remembers its last error, so that half a line before one is not taken for whole.
type stickyReader struct {
	r   io.Reader
	err error
}

func (s *stickyReader) Read(p []byte) (n int, _ error) {
	n, s.err = s.r.Read(p)
	return n, s.err
}

func splitLine(data []byte, atEOF bool) (advance int, line []byte, err error) {
	i := bytes.IndexAny(data, "\r\n")
	switch {
	case i < 0 && atEOF && len(data) > 0:
		return len(data), data, nil
	case i < 0, data[i] == '\r' && i+1 == len(data) && !atEOF:
		return 0, nil, nil
	case bytes.HasPrefix(data[i:], []byte("\r\n")):
		return i + 2, data[:i], nil
	}
	return i + 1, data[:i], nil
}

// isBinary reports whether over a tenth of head is control characters that text does not have.
func isBinary(head []byte) bool {
	odd := 0
	for _, b := range head {
		if b < '\t' || '\r' < b && b < 0x1a {
			odd++
		}
	}
	return 10*odd > len(head)
}

// windows1252 holds the characters 0x80 to 0x9f. The others are as in Unicode.
var windows1252 = []rune("€\u0081‚ƒ„…†‡ˆ‰Š‹Œ\u008dŽ\u008f\u0090‘’“”•–—˜™š›œ\u009džŸ")

func toUTF8(line []byte) string {
	if utf8.Valid(line) {
		return string(line)
	}
	runes := make([]rune, len(line))
	for i, b := range line {
		if runes[i] = rune(b); 0x80 <= b && b <= 0x9f {
			runes[i] = windows1252[b-0x80]
		}
	}
	return string(runes)
}

// utf16Order returns the byte order of UTF-16 text, or nil for anything else. Without a mark, the
// text must start with a few ASCII characters.
func utf16Order(head []byte) binary.ByteOrder {
	for _, order := range []binary.ByteOrder{binary.LittleEndian, binary.BigEndian} {
		if len(head) >= 2 && order.Uint16(head) == 0xfeff {
			return order
		}
		ascii := len(head) >= 4
		for i := 0; ascii && i+1 < min(len(head), 12); i += 2 {
			c := order.Uint16(head[i:])
			ascii = '\t' <= c && c < 0x7f
		}
		if ascii {
			return order
		}
	}
	return nil
}

// A utf16Reader turns UTF-16 into UTF-8.
type utf16Reader struct {
	r       *bufio.Reader
	order   binary.ByteOrder
	pending []byte
}

func (u *utf16Reader) Read(p []byte) (int, error) {
	for len(u.pending) < len(p) {
		r, err := u.unit()
		if err == nil && utf16.IsSurrogate(r) {
			var low rune
			low, err = u.unit()
			r = utf16.DecodeRune(r, low)
		}
		if err != nil {
			if len(u.pending) == 0 {
				return 0, err
			}
			break // the next call meets the error again
		}
		u.pending = utf8.AppendRune(u.pending, r)
	}
	n := copy(p, u.pending)
	u.pending = u.pending[:copy(u.pending, u.pending[n:])]
	return n, nil
}

func (u *utf16Reader) unit() (rune, error) {
	b, err := u.r.Peek(2)
	if len(b) == 1 && errors.Is(err, io.EOF) {
		return 0, Truncated("the UTF-16 text ends in half a character")
	}
	if err != nil {
		return 0, err
	}
	r := rune(u.order.Uint16(b))
	_, err = u.r.Discard(2)
	return r, err
}
