package atomicfile

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
)

func text(s string) func(io.Writer) error {
	return func(w io.Writer) error {
		_, err := io.WriteString(w, s)
		return err
	}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// check fails unless path holds want and its folder holds that many files.
func check(t *testing.T, path, want string, files int) {
	t.Helper()
	got, err := os.ReadFile(path)
	must(t, err)
	entries, err := os.ReadDir(filepath.Dir(path))
	must(t, err)
	if string(got) != want || len(entries) != files {
		t.Errorf("got %q among %v, want %q among %d files", got, entries, want, files)
	}
}

func TestFailureKeepsTheOldFile(t *testing.T) {
	path := filepath.Join(t.TempDir(), strings.Repeat("é", 125))
	must(t, Write(path, text("old")))
	full := errors.New("disk full")
	err := Write(path, func(w io.Writer) error {
		must(t, text(strings.Repeat("x", 1<<17))(w))
		check(t, path, "old", 2)
		return full
	})
	if !errors.Is(err, full) {
		t.Errorf("got %v", err)
	}
	check(t, path, "old", 1)
	must(t, Write(path, text("new")))
	check(t, path, "new", 1)
}

func TestLinkAndPermissionsSurvive(t *testing.T) {
	if runtime.GOOS == "windows" {
		t.Skip("needs Unix permissions")
	}
	dir := t.TempDir()
	target, link := filepath.Join(dir, "target"), filepath.Join(dir, "link")
	must(t, os.WriteFile(target, nil, 0o600))
	must(t, os.Symlink(target, link))
	must(t, Write(link, text("new")))
	check(t, target, "new", 2)
	info, err := os.Stat(target)
	must(t, err)
	if info.Mode().Perm() != 0o600 {
		t.Errorf("mode is %v", info.Mode())
	}
}

func TestErrorNamesTheUsersPath(t *testing.T) {
	path := filepath.Join(t.TempDir(), "absent", "model")
	err := Write(path, text(""))
	if !errors.Is(err, fs.ErrNotExist) || !strings.Contains(err.Error(), path) || strings.Contains(err.Error(), temporarySuffix) {
		t.Errorf("got %v", err)
	}
}

func TestWriteRemovesOnlyWhatKilledWritersLeft(t *testing.T) {
	dir := t.TempDir()
	for _, name := range []string{"model", ".model.ABCDEFGHIJ.part", ".model.notes.part", ".other.ABCDEFGHIJ.part"} {
		must(t, os.WriteFile(filepath.Join(dir, name), []byte("kept"), 0o666))
	}
	must(t, Write(filepath.Join(dir, "model"), text("new")))
	check(t, filepath.Join(dir, ".model.notes.part"), "kept", 3)
}

func TestWritersOfOnePathSpareEachOther(t *testing.T) {
	path := filepath.Join(t.TempDir(), "model")
	must(t, Write(path, func(w io.Writer) error {
		must(t, Write(path, text("inner")))
		check(t, path, "inner", 2)
		return text("outer")(w)
	}))
	check(t, path, "outer", 1)
}
