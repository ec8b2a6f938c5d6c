package plain

import (
	"errors"
	"fmt"
	"io/fs"
	"testing"
)

func TestText(t *testing.T) {
	for text, want := range map[string]string{
		"a\x1b[31mb":               `a\x1b[31mb`,
		"\r\x00\u009b\xff":         `\r\x00\u009b\xff`,
		"\u202e\uffff":             `\u202e\uffff`,
		"é \"\\\n\t👩\u200d💻\ufffd": "é \"\\\n\t👩\u200d💻\ufffd",
	} {
		if got := Text(text); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
	if got := Name("a\nb") + Name("") + Name("é.0"); got != `"a\nb"""é.0` {
		t.Errorf("got %s", got)
	}
	if err := Error(fmt.Errorf("\a: %w", fs.ErrClosed)); !errors.Is(err, fs.ErrClosed) || err.Error() != `\a: file already closed` {
		t.Errorf("got %q", err)
	}
}
