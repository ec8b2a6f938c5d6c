package filelock

import (
	"errors"
	"os"

	"golang.org/x/sys/windows"
)

// heldByAnother takes the lock on f unless another has it. A file system without locks goes without.
func heldByAnother(f *os.File) bool {
	const flags = windows.LOCKFILE_EXCLUSIVE_LOCK | windows.LOCKFILE_FAIL_IMMEDIATELY
	err := windows.LockFileEx(windows.Handle(f.Fd()), flags, 0, 1, 0, new(windows.Overlapped))
	return errors.Is(err, windows.ERROR_LOCK_VIOLATION)
}
