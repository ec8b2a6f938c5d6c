package input

import (
	"bytes"
	"errors"
	"io"
	"strings"
	"testing"
	"testing/iotest"
	"unicode/utf8"
)

func decoded(r io.Reader, head string, e Encoding) (string, error) {
	r, err := Text(r, []byte(head), e)
	if err != nil {
		return "", err
	}
	text, err := io.ReadAll(r)
	return string(text), err
}

func TestText(t *testing.T) {
	long := strings.Repeat("é😀\ufffd", 5000)
	for _, c := range []struct {
		file, want string
		Encoding
	}{
		{file: "a\nb\r\nc\rd\r\r\n", want: "a\nb\nc\nd\n\n"},
		{file: "\ufeffa\n\ufeffb\x00", want: "a\n\ufeffb\x00"},
		{file: long, want: long},
		{file: "\xff\xfea\x00\n\x00=\xd8\x00\xde", want: "a\n😀"},
		{"\xfe\xff\x00a\x00\r\x00\n\x00\xe9", "a\né", Encoding{Name: "gbk"}},
		{"caf\xe9 \x80", "café €", Encoding{Name: "Windows-1252"}},
		{"\xe8\xec\xff", "имя", Encoding{Name: "cp1251"}},
		{"a\x00,\x00b\x00", "a,b", Encoding{Name: "utf-16le"}},
		{"\ufeff\x00\r\n\xff\xc3", "\x00\n\xff\xc3", Encoding{Unchecked: true}},
	} {
		for _, r := range []io.Reader{strings.NewReader(c.file), iotest.OneByteReader(strings.NewReader(c.file))} {
			if got, err := decoded(r, c.file, c.Encoding); got != c.want || err != nil {
				t.Errorf("%.40q: got %.40q, %v", c.file, got, err)
			}
		}
	}
}

func TestTextThatDoesNotDecode(t *testing.T) {
	for _, c := range []struct{ file, name, want string }{
		{"a\r\nb\rcaf\xe9\n", "", "line 3 has bytes"},
		{"\ufeffa\n\xc3", "", "line 2 has bytes"},
		{"\xff\xfea\x00\n\x00b", "", "line 2 has bytes"},
		{"\xff\xfe=\xd8a\x00", "", "line 1 has bytes"},
		{"a\n\x81 ", "shift_jis", "line 2 has bytes that do not decode as shift_jis"},
		{"a\x00,\x00", "", "line 1 has a NUL"},
		{"\r\x00\n\x00", "", "line 2 has a NUL"},
		{"a", "klingon", `no encoding is named "klingon"`},
	} {
		_, err := decoded(strings.NewReader(c.file), c.file, Encoding{Name: c.name, Option: "-option"})
		if err == nil || !strings.Contains(err.Error(), c.want) || !strings.Contains(err.Error(), "-option") {
			t.Errorf("%q: got %v, want %q", c.file, err, c.want)
		}
	}
	lost := errors.New("lost")
	if _, err := decoded(io.MultiReader(strings.NewReader("whole\n\xc3"), iotest.ErrReader(lost)), "whole", Encoding{}); !errors.Is(err, lost) {
		t.Errorf("got %v", err)
	}
}

func FuzzText(f *testing.F) {
	for _, seed := range []string{"a\r\nb\r", "\ufeffé", "\xff\xfea\x00\r\x00", "\xfe\xff\xd8\x00", "\x1f\x8b\x08"} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, file []byte) {
		text, err := Read(bytes.NewReader(file), func(s *Stream, head []byte) (string, error) {
			return decoded(io.LimitReader(s, 1<<16), string(head), Encoding{})
		})
		if err == nil && (!utf8.ValidString(text) || strings.Contains(text, "\r")) {
			t.Errorf("got %q", text)
		}
	})
}
