package atomicfile

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/weft-ml/weft/internal/files/filelock"
	"github.com/weft-ml/weft/internal/terminal/plain"
)

// No system renames several files at once, so for a moment each name is a symbolic link through
// one more link, and a single rename turns that. Any program that opens the names, at any time or
// after a kill, finds the old files or the new.
//
//	config.json -> .replace.part/current/config.json
//	.replace.part/
//	    current -> old, then new
//	    old/config.json    a hard link to the file that was there
//	    new/config.json
//
// Where there are no links, the files are moved: the old into aside, and then the new out of ready.
const workFolder = ".replace" + temporarySuffix

// Tests stop at each of these.
var rename, symlink, remove = os.Rename, os.Symlink, os.Remove

// Replace replaces several files in dir together, and leaves its other files alone. The function
// write puts the new files in the empty folder stage, and returns the names of any old ones to
// remove. Calls for one dir take turns, and each first tidies up after one that was killed.
//
// Without links, as on Windows, a kill while the files are moved leaves dir without the file named key,
// and so unusable, until the next call completes or undoes the move.
func Replace(dir, key string, write func(stage string) (obsolete []string, err error)) error {
	s := swap{dir, filepath.Join(dir, workFolder), key}
	held, err := filelock.Open(context.Background(), s.openWork)
	if err != nil {
		return fmt.Errorf("writing %s: %w", dir, withoutPath(err))
	}
	if err = s.settle(); err == nil {
		err = errors.Join(s.replace(write), s.settle())
	}
	_ = filelock.Close(held, os.Remove) // It stays if it has files that could not be moved.
	if err != nil {
		return plain.Reword(err, strings.ReplaceAll(err.Error(), s.in("new"), filepath.Clean(dir))) // The user knows no stage.
	}
	return nil
}

// Settle only tidies up after a [Replace] that was killed, if there was one.
func Settle(dir, key string) error {
	if !Exists(filepath.Join(dir, workFolder)) {
		return nil
	}
	return Replace(dir, key, func(string) ([]string, error) { return nil, nil })
}

type swap struct{ dir, work, key string }

func (s swap) in(names ...string) string { return filepath.Join(s.work, filepath.Join(names...)) }

func (s swap) openWork() (*os.File, error) {
	for {
		if err := os.Mkdir(s.work, 0o777); err != nil && !errors.Is(err, fs.ErrExist) {
			return nil, err
		}
		if info, err := os.Lstat(s.work); err == nil && !info.IsDir() {
			return nil, fmt.Errorf("%s is in the way; remove it", workFolder)
		}
		if f, err := os.Open(s.work); !errors.Is(err, fs.ErrNotExist) { // Another call may just have ended.
			return f, err
		}
	}
}

func (s swap) replace(write func(string) ([]string, error)) error {
	if err := os.Mkdir(s.in("new"), 0o700); err != nil { // The files that it replaces may be private.
		return err
	}
	obsolete, err := write(s.in("new"))
	if err != nil {
		return err
	}
	staged := s.list("new")
	var old []string
	for _, name := range slices.Compact(slices.Sorted(slices.Values(append(obsolete, staged...)))) {
		path := filepath.Join(s.dir, name)
		sweep(path)
		info, err := os.Stat(path)
		if err == nil && info.Mode().IsRegular() {
			old = append(old, name)
			_ = os.Chmod(s.in("new", name), info.Mode().Perm()) // It may be obsolete, or the file system have no permissions.
		} else if slices.Contains(staged, name) && !errors.Is(err, fs.ErrNotExist) {
			return errors.Join(fmt.Errorf("writing %s: it is not a file that can be replaced", path), err)
		}
	}
	if info, err := os.Stat(s.work); err == nil {
		_ = os.Chmod(s.in("new"), info.Mode().Perm())
	}
	if s.keep(old) != nil {
		return s.moveAside(old)
	}
	for _, name := range slices.Compact(slices.Sorted(slices.Values(append(old, staged...)))) {
		if err := s.link(s.target(name), filepath.Join(s.dir, name)); err != nil {
			return err
		}
	}
	syncFolder(s.dir)
	return s.link("new", s.in("current"))
}

// keep makes current a link to a folder that shares the old files.
func (s swap) keep(old []string) error {
	for _, name := range s.list("new") {
		if sub := filepath.Dir(name); Follow(filepath.Join(s.dir, sub)) != filepath.Join(Follow(s.dir), sub) && Exists(filepath.Join(s.dir, sub)) {
			return errors.New("a link in a linked folder would not find its way back")
		}
	}
	for _, name := range old {
		path, err := filepath.Abs(filepath.Join(s.dir, name))
		share := os.Link
		if target, _ := os.Readlink(path); target != "" {
			path, share = Follow(path), symlink
		}
		if err := errors.Join(err, place(share, path, s.in("old", name))); err != nil {
			return err
		}
	}
	syncFolder(s.in("old"))
	return s.link("old", s.in("current"))
}

func (s swap) moveAside(old []string) error {
	for _, name := range slices.Backward(s.keyLast(old)) {
		if err := place(rename, filepath.Join(s.dir, name), s.in("aside", name)); err != nil {
			return err
		}
	}
	return rename(s.in("new"), s.in("ready"))
}

// link makes path a symbolic link to target, in one step.
func (s swap) link(target, path string) error {
	if err := symlink(target, s.in("link")); err != nil {
		return err
	}
	defer syncFolder(s.work)
	return place(rename, s.in("link"), path)
}

// target returns what the link of a name holds, which stays right if dir is moved.
func (s swap) target(name string) string {
	return strings.Repeat(".."+string(filepath.Separator), strings.Count(name, string(filepath.Separator))) + filepath.Join(workFolder, "current", name)
}

// settle puts real files in place, of whichever version is current, and empties the work folder.
// After a kill at any point, it can be run again.
func (s swap) settle() error {
	for _, name := range append(s.list("old"), s.list("new")...) {
		path := filepath.Join(s.dir, name)
		if target, _ := os.Readlink(path); target != s.target(name) {
			continue
		}
		err := rename(s.in("current", name), path)
		if errors.Is(err, fs.ErrNotExist) {
			err = remove(path)
		}
		if err != nil {
			return err
		}
	}
	from := "ready"
	if !Exists(s.in(from)) {
		from = "aside"
	}
	for _, name := range s.keyLast(s.list(from)) {
		if err := place(rename, s.in(from, name), filepath.Join(s.dir, name)); err != nil {
			return err
		}
	}
	syncFolder(s.dir)
	for _, name := range []string{"link", "current", "old", "new", "aside", "ready"} {
		if err := os.RemoveAll(s.in(name)); err != nil {
			return err
		}
	}
	return nil
}

// list returns the files below one of the work folder's folders, which need not exist.
func (s swap) list(folder string) (names []string) {
	_ = filepath.WalkDir(s.in(folder), func(path string, e fs.DirEntry, err error) error {
		if name, below := strings.CutPrefix(path, s.in(folder)+string(filepath.Separator)); below && err == nil && !e.IsDir() {
			names = append(names, name)
		}
		return nil
	})
	return names
}

func (s swap) keyLast(names []string) []string {
	if i := slices.Index(names, s.key); i >= 0 {
		return append(slices.Delete(names, i, i+1), s.key)
	}
	return names
}

// Exists reports whether there is anything at path, even a broken link.
func Exists(path string) bool {
	_, err := os.Lstat(path)
	return err == nil
}

// place is move, after making the folder of to.
func place(move func(from, to string) error, from, to string) error {
	if err := os.MkdirAll(filepath.Dir(to), 0o777); err != nil {
		return err
	}
	return move(from, to)
}
