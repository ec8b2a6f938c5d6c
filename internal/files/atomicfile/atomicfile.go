// Package atomicfile replaces files so that a crash, a kill or a full disk leaves either the old
// contents or the new, whole.
package atomicfile

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/weft-ml/weft/internal/files/filelock"
)

// Write makes what fill writes the contents of path. It writes a temporary file beside path, forces
// it to the disk and renames it, and removes those that killed writers left. A file that exists keeps
// its permissions, a symbolic link is followed, and a device or a pipe is written directly.
func Write(path string, fill func(io.Writer) error) error {
	if err := replace(Follow(path), fill); err != nil {
		return fmt.Errorf("writing %s: %w", path, withoutPath(err))
	}
	return nil
}

// WriteBytes is [Write] for contents that are in memory.
func WriteBytes(path string, contents []byte) error {
	return Write(path, func(w io.Writer) error {
		_, err := w.Write(contents)
		return err
	})
}

// Follow returns the file that [Write] would replace: the target of a symbolic link, or else path.
func Follow(path string) string {
	if target, err := filepath.EvalSymlinks(path); err == nil {
		return target
	}
	return path
}

func replace(path string, fill func(io.Writer) error) error {
	old, err := os.Stat(path)
	found := err == nil
	if found && !old.Mode().IsRegular() {
		f, err := os.OpenFile(path, os.O_WRONLY, 0)
		if err != nil {
			return err
		}
		defer f.Close()
		return buffered(f, fill)
	}

	sweep(path)
	f, err := createTemporary(path)
	if err != nil {
		return err
	}
	defer os.Remove(f.Name())
	defer f.Close()
	if found {
		_ = f.Chmod(old.Mode().Perm()) // some file systems have no permissions
	}
	if err := buffered(f, fill); err != nil {
		return err
	}
	if err := f.Sync(); err != nil {
		return err
	}
	if err := filelock.Close(f, func(name string) error { return os.Rename(name, path) }); err != nil {
		return err
	}
	syncFolder(filepath.Dir(path))
	return nil
}

// syncFolder makes the renames in dir last through a power cut. Windows does not offer that.
func syncFolder(dir string) {
	if d, err := os.Open(dir); err == nil {
		_ = d.Sync()
		d.Close()
	}
}

func buffered(f *os.File, fill func(io.Writer) error) error {
	w := bufio.NewWriterSize(f, 1<<16)
	if err := fill(w); err != nil {
		return err
	}
	return w.Flush()
}

// withoutPath drops the name of a temporary file from an error, since the user never chose it.
func withoutPath(err error) error {
	if e, ok := errors.AsType[*fs.PathError](err); ok && strings.HasSuffix(e.Path, temporarySuffix) {
		return e.Err
	}
	return err
}
