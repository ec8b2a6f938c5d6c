package mmap

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"testing"
)

func TestOpen(t *testing.T) {
	for _, want := range []string{"mapped", ""} { // an empty file cannot be mapped, so it is read
		path := filepath.Join(t.TempDir(), "file")
		if err := os.WriteFile(path, []byte(want), 0o666); err != nil {
			t.Fatal(err)
		}
		f, err := Open(path)
		if err != nil {
			t.Fatal(err)
		}
		got := make([]byte, 10)
		if n, err := f.ReadAt(got, 0); string(got[:n]) != want || !errors.Is(err, io.EOF) {
			t.Errorf("got %q, %v, want %q", got[:n], err, want)
		}
		if err := errors.Join(f.Close(), f.Close()); err != nil {
			t.Error(err)
		}
		if _, err := f.ReadAt(got, 0); !errors.Is(err, fs.ErrClosed) {
			t.Errorf("after Close, got %v", err)
		}
	}
	if _, err := Open(t.TempDir()); err == nil {
		t.Error("opened a folder")
	}
}
