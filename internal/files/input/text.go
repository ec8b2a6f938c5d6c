package input

import (
	"bytes"
	"cmp"
	"fmt"
	"io"
	"unicode/utf8"

	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/htmlindex"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// An Encoding says how to decode text that has no byte-order mark. The zero value is UTF-8.
type Encoding struct {
	Name      string // as in HTML, such as "windows-1252"
	Option    string // how the user gives Name, for errors; empty if there is no way
	Unchecked bool   // lets through bytes that do not decode
}

// Text returns a reader of the text in r, whose first bytes are head, as UTF-8 with no byte-order
// mark and with LF for CRLF and CR. Bytes that do not decode are an error that gives their line.
func Text(r io.Reader, head []byte, e Encoding) (io.Reader, error) {
	named, err := htmlindex.Get(cmp.Or(e.Name, "utf-8"))
	if err != nil {
		return nil, fmt.Errorf("%s: no encoding is named %q; some are windows-1252, shift_jis, gbk and utf-16le", e.Option, e.Name)
	}
	if named == unicode.UTF8 {
		named = encoding.Nop // Its decoder would hide bad bytes among the U+FFFD that a text may have.
	}
	converted := named != encoding.Nop || bytes.HasPrefix(head, []byte("\xff\xfe")) || bytes.HasPrefix(head, []byte("\xfe\xff"))
	check := &lineChecker{Encoding: e, converted: converted, line: 1}
	return transform.NewReader(r, transform.Chain(unicode.BOMOverride(named.NewDecoder()), check)), nil
}

// A lineChecker ends each line with LF, and stops at the first that was not decoded.
type lineChecker struct {
	transform.NopResetter
	Encoding
	converted bool // by a decoder, which writes U+FFFD where it fails
	line      int
	last      rune
}

func (c *lineChecker) Transform(dst, src []byte, atEOF bool) (nDst, nSrc int, err error) {
	for nSrc < len(src) {
		r, size := utf8.DecodeRune(src[nSrc:])
		switch {
		case r == utf8.RuneError && !atEOF && !utf8.FullRune(src[nSrc:]):
			return nDst, nSrc, transform.ErrShortSrc
		case nDst+size > len(dst):
			return nDst, nSrc, transform.ErrShortDst
		case r == utf8.RuneError && (size == 1 || c.converted) && !c.Unchecked:
			return nDst, nSrc, c.refuse("has bytes that do not decode as " + cmp.Or(c.Name, "Unicode"))
		case r == 0 && (c.line == 1 || c.last == '\n' || c.last == '\r') && !c.Unchecked:
			return nDst, nSrc, c.refuse("has a NUL, so the file is binary, corrupt, or UTF-16 without a byte-order mark")
		case r == '\n' && c.last == '\r':
		case r == '\n' || r == '\r':
			dst[nDst] = '\n'
			nDst, c.line = nDst+1, c.line+1
		default:
			nDst += copy(dst[nDst:], src[nSrc:nSrc+size])
		}
		nSrc, c.last = nSrc+size, r
	}
	return nDst, nSrc, nil
}

func (c *lineChecker) refuse(cause string) error {
	if c.Option == "" {
		return fmt.Errorf("line %d %s; save it as UTF-8", c.line, cause)
	}
	return fmt.Errorf("line %d %s; save it as UTF-8, or name its encoding, such as windows-1252 or utf-16le, with %s", c.line, cause, c.Option)
}
