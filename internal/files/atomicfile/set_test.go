//go:build unix

package atomicfile

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"
)

type files map[string]string

var (
	before = files{"key": "old", "a": "old", "gone": "old", "sub/b": "old", "notes": "mine"}
	after  = files{"key": "new", "a": "new", "added": "new", "sub/b": "new", "sub/c": "new", "notes": "mine"}
)

func (f files) write(dir string) error {
	for name, contents := range f {
		path := filepath.Join(dir, name)
		if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o777), os.WriteFile(path, []byte(contents), 0o666)); err != nil {
			return err
		}
	}
	return nil
}

// seen returns what a program that knows nothing of Replace finds in dir, and whether dir is only plain files.
func seen(t *testing.T, dir string) (found files, tidy bool) {
	found, tidy = files{}, true
	must(t, fs.WalkDir(os.DirFS(dir), ".", func(name string, e fs.DirEntry, err error) error {
		if tidy = tidy && name != workFolder && e.Type() != fs.ModeSymlink; name == workFolder {
			return fs.SkipDir
		}
		if contents, err := os.ReadFile(filepath.Join(dir, name)); err == nil {
			found[name] = string(contents)
		}
		return err
	}))
	return found, tidy
}

func update(stage string) ([]string, error) {
	staged := maps.Clone(after)
	delete(staged, "notes")
	return []string{"gone", "absent"}, staged.write(stage)
}

// beforeEachChange has step called first by every change that a reader could see. An error of step stands for that of the change.
func beforeEachChange(t *testing.T, links bool, step func() error) {
	t.Cleanup(func() { rename, symlink, remove = os.Rename, os.Symlink, os.Remove })
	stopping := func(change func(a, b string) error) func(a, b string) error {
		return func(a, b string) error {
			if err := step(); err != nil {
				return err
			}
			return change(a, b)
		}
	}
	rename, symlink = stopping(os.Rename), stopping(os.Symlink)
	remove = func(path string) error { return stopping(func(a, _ string) error { return os.Remove(a) })(path, "") }
	if !links {
		symlink = func(_, _ string) error { return errors.ErrUnsupported }
	}
}

// A copy of the folder before each change is what a kill at that point would leave.
func TestAKillLeavesTheOldFilesOrTheNew(t *testing.T) {
	for _, links := range []bool{true, false} {
		dir, copying := t.TempDir(), true
		must(t, before.write(dir))
		var killed []string
		beforeEachChange(t, links, func() error {
			if copying {
				killed = append(killed, filepath.Join(t.TempDir(), "copy"))
				must(t, exec.Command("cp", "-RP", dir, killed[len(killed)-1]).Run())
			}
			return nil
		})
		must(t, Replace(dir, "key", update))
		copying = false
		if got, tidy := seen(t, dir); !maps.Equal(got, after) || !tidy || len(killed) < 10 {
			t.Fatalf("after %d changes, got %v; tidy: %v", len(killed), got, tidy)
		}
		for i, dir := range killed {
			left, _ := seen(t, dir)
			whole := maps.Equal(left, before) || maps.Equal(left, after)
			if _, usable := left["key"]; !whole && (links || usable) {
				t.Errorf("links %v, kill %d: got %v", links, i, left)
			}
			must(t, Settle(dir, "key"))
			if got, tidy := seen(t, dir); !tidy || whole && !maps.Equal(got, left) || !maps.Equal(got, before) && !maps.Equal(got, after) {
				t.Errorf("links %v, kill %d: %v became %v; tidy: %v", links, i, left, got, tidy)
			}
		}
	}
}

func TestAFailureLeavesTheOldFilesOrTheNew(t *testing.T) {
	for failing, steps := 1, 1; steps >= failing-1; failing++ {
		dir := t.TempDir()
		must(t, before.write(dir))
		steps = 0
		beforeEachChange(t, true, func() error {
			if steps++; steps == failing {
				return errors.New("disk failed")
			}
			return nil
		})
		err := Replace(dir, "key", update)
		if got, _ := seen(t, dir); !maps.Equal(got, after) && (err == nil || !maps.Equal(got, before)) {
			t.Errorf("change %d failed: got %v, %v", failing, got, err)
		}
	}
}

func TestReplaceRefusesAndKeeps(t *testing.T) {
	dir := t.TempDir()
	must(t, before.write(dir))
	must(t, os.Mkdir(filepath.Join(dir, "added"), 0o777))
	if err := Replace(dir, "key", update); err == nil || !strings.Contains(err.Error(), "added") {
		t.Errorf("a folder in the way gave %v", err)
	}
	err := Replace(dir, "key", func(stage string) ([]string, error) { return nil, Write(filepath.Join(stage, "x", "y"), text("")) })
	if got, tidy := seen(t, dir); !maps.Equal(got, before) || !tidy || !strings.Contains(err.Error(), filepath.Join(dir, "x", "y")) {
		t.Errorf("got %v, %v", got, err)
	}

	shared := filepath.Join(t.TempDir(), "blob")
	must(t, errors.Join(os.Remove(filepath.Join(dir, "added")), os.Chmod(filepath.Join(dir, "key"), 0o600),
		os.Rename(filepath.Join(dir, "a"), shared), os.Symlink(shared, filepath.Join(dir, "a"))))
	must(t, Replace(dir, "key", update))
	check(t, shared, "old", 1)
	if info, err := os.Stat(filepath.Join(dir, "key")); err != nil || info.Mode().Perm() != 0o600 {
		t.Errorf("got %v, %v", info, err)
	}
}

func TestCallsOfReplaceTakeTurns(t *testing.T) {
	dir := t.TempDir()
	var all sync.WaitGroup
	for i := range 6 {
		all.Go(func() {
			own := files{"key": fmt.Sprint(i), "a": fmt.Sprint(i)}
			if err := Replace(dir, "key", func(stage string) ([]string, error) { return nil, own.write(stage) }); err != nil {
				t.Error(err)
			}
		})
	}
	all.Wait()
	if got, tidy := seen(t, dir); len(got) != 2 || got["key"] != got["a"] || !tidy {
		t.Errorf("got %v", got)
	}
}
