// Package atomicfile replaces files so that a crash, a kill or a full disk leaves either the old
// contents or the new, whole.
package atomicfile

import (
	"bufio"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
)

// A draft of dir/name is dir/.name.XXXXXXXXXX.part.
const (
	draftRandom = 10
	draftSuffix = ".part"
)

func draftPrefix(path string) string {
	// 200 bytes leave room for the rest within the usual limit of 255.
	name := filepath.Base(path)
	return "." + strings.ToValidUTF8(name[:min(len(name), 200)], "") + "."
}

// Write makes what fill writes the contents of path. It writes a draft beside path, forces it to
// the disk and renames it. A file that exists keeps its permissions, a symbolic link is followed,
// and a device or a pipe is written directly.
func Write(path string, fill func(io.Writer) error) error {
	if err := replace(follow(path), fill); err != nil {
		return fmt.Errorf("writing %s: %w", path, withoutPath(err))
	}
	return nil
}

// Sweep removes the drafts that killed writers of path left behind. A Write of path that is under
// way fails.
func Sweep(path string) {
	path = follow(path)
	dir, prefix := filepath.Dir(path), draftPrefix(path)
	entries, _ := os.ReadDir(dir) // a draft that stays wastes space and nothing more
	for _, e := range entries {
		random, isOurs := strings.CutPrefix(e.Name(), prefix)
		random, isDraft := strings.CutSuffix(random, draftSuffix)
		if isOurs && isDraft && len(random) == draftRandom {
			os.Remove(filepath.Join(dir, e.Name()))
		}
	}
}

func follow(path string) string {
	if target, err := filepath.EvalSymlinks(path); err == nil {
		return target
	}
	return path
}

func replace(path string, fill func(io.Writer) error) error {
	old, err := os.Stat(path)
	exists := err == nil
	if exists && !old.Mode().IsRegular() {
		f, err := os.OpenFile(path, os.O_WRONLY, 0)
		if err != nil {
			return err
		}
		defer f.Close()
		return buffered(f, fill)
	}

	dir := filepath.Dir(path)
	draft := filepath.Join(dir, draftPrefix(path)+rand.Text()[:draftRandom]+draftSuffix)
	f, err := os.OpenFile(draft, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o666)
	if err != nil {
		return err
	}
	defer os.Remove(draft)
	defer f.Close()
	if exists {
		_ = f.Chmod(old.Mode().Perm()) // some file systems have no permissions
	}
	if err := buffered(f, fill); err != nil {
		return err
	}
	if err := f.Sync(); err != nil {
		return err
	}
	if err := f.Close(); err != nil {
		return err
	}
	if err := os.Rename(draft, path); err != nil {
		return err
	}
	if d, err := os.Open(dir); err == nil {
		_ = d.Sync() // makes the rename last through a power cut; Windows does not offer it
		d.Close()
	}
	return nil
}

func buffered(f *os.File, fill func(io.Writer) error) error {
	w := bufio.NewWriterSize(f, 1<<16)
	if err := fill(w); err != nil {
		return err
	}
	return w.Flush()
}

// withoutPath drops the name of a draft from an error, since the user never chose it.
func withoutPath(err error) error {
	if e, ok := errors.AsType[*fs.PathError](err); ok && strings.HasSuffix(e.Path, draftSuffix) {
		return e.Err
	}
	return err
}
