package input

import (
	"bytes"
	"errors"
	"io"
	"slices"
	"strings"
	"testing"
	"testing/iotest"
)

func joined(r io.Reader, head string) (string, error) {
	var all []string
	for line, err := range Lines(r, []byte(head), "text") {
		if err != nil {
			return strings.Join(all, "|"), err
		}
		all = append(all, line.Text)
	}
	return strings.Join(all, "|"), nil
}

func TestLines(t *testing.T) {
	for file, want := range map[string]string{
		"a\nb\r\nc\rd":                      "a|b|c|d",
		"\ufeffa\r\n\r\n\ufeffb\r":          "a||b",
		"caf\xe9 \x80\x9f\nb\x1a":           "café €Ÿ|b",
		"\xff\xfea\x00\n\x00=\xd8\x00\xde":  "a|😀",
		"\xfe\xff\x00a\x00\r\x00\n\x00\xe9": "a|é",
		"a\x00,\x00b\x00":                   "a,b",
	} {
		if got, err := joined(iotest.OneByteReader(strings.NewReader(file)), file); got != want || err != nil {
			t.Errorf("%q: got %q, %v, want %q", file, got, err, want)
		}
	}
}

func TestLinesOfBadFiles(t *testing.T) {
	for file, want := range map[string]string{
		"":                         "empty",
		"\xff\xfea\x00b":           "truncated",
		"\x01\x02\x03\x00\x00\x00": "not text",
		"PK\x03\x04":               "xlsx",
	} {
		if _, err := joined(strings.NewReader(file), file); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want %q", file, err, want)
		}
	}
	lost := errors.New("lost")
	got, err := joined(io.MultiReader(strings.NewReader("whole\nhal"), iotest.ErrReader(lost)), "whole")
	if got != "whole" || !errors.Is(err, lost) {
		t.Errorf("got %q, %v", got, err)
	}
}

func TestText(t *testing.T) {
	for file, want := range map[string]string{
		"\ufeffa\r\n\r\nb\rc\xff":   "a\n\nb\nc\xff",
		"\xff\xfea\x00\r\x00\n\x00": "a\n",
		"<html>":                    "<html>",
		"\x80\x02":                  "not text: it is a Python pickle",
		"one byte over":             "the text is over the limit",
	} {
		got, err := Text(strings.NewReader(file), []byte(file), 12)
		if err == nil && string(got) != want || err != nil && !strings.HasPrefix(err.Error(), want) {
			t.Errorf("%q: got %q, %v", file, got, err)
		}
	}
}

func FuzzText(f *testing.F) {
	for _, seed := range []string{"a\r\nb\r", "\ufeffé", "\xff\xfea\x00\r\x00", "\xfe\xff\xd8\x00", "\x1f\x8b\x08"} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, file []byte) {
		const limit = 1 << 10
		s, head, err := Unpack(bytes.NewReader(file))
		if err != nil {
			return
		}
		if text, err := Text(s, head, limit); err == nil && (len(text) > limit || slices.Contains(text, '\r')) {
			t.Errorf("got %d bytes: %q", len(text), text)
		}
	})
}
