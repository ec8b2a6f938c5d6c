package train

import (
	"fmt"
	"os"
	"path/filepath"
	"time"

	"github.com/weft-ml/weft/internal/files/filelock"
)

const lockPatience = 500 * time.Millisecond // with a run that is dying

// lock keeps other runs from a checkpoint until release is called. Each save replaces that file, so the lock is on
// a hidden one beside it.
func lock(checkpoint string) (release func(), err error) {
	target := checkpoint
	if resolved, err := filepath.EvalSymlinks(checkpoint); err == nil {
		target = resolved
	}
	dir, name := filepath.Dir(target), filepath.Base(target)
	if err := os.MkdirAll(dir, 0o777); err != nil {
		return nil, err
	}
	path := filepath.Join(dir, "."+name+".lock")
	for {
		f, err := os.OpenFile(path, os.O_RDWR|os.O_CREATE, 0o666)
		if os.IsPermission(err) { // It may be another user's.
			f, err = os.Open(path)
		}
		if err != nil { // A folder that cannot be written needs no lock, and a save reports it.
			return func() {}, nil
		}
		if !filelock.LockWithin(lockPatience, f) {
			f.Close()
			return nil, fmt.Errorf("another run is using %s; wait for it, or choose another path", checkpoint)
		}
		if isAt(f, path) { // The last holder may have removed it meanwhile.
			return func() { remove(f, path) }, nil
		}
		f.Close()
	}
}

func isAt(f *os.File, path string) bool {
	held, err := f.Stat()
	if err != nil {
		return true // To try again would not help.
	}
	current, err := os.Stat(path)
	return err == nil && os.SameFile(held, current)
}

// remove removes a locked file: before closing it, or on Windows, which refuses that, after.
func remove(f *os.File, path string) {
	err := os.Remove(path)
	if f.Close(); err != nil {
		os.Remove(path)
	}
}
