// Package filelock keeps processes from writing the same files at once. A lock ends with its process, so
// a kill leaves none behind. Where the system or the file system has no locks, every one is granted.
package filelock

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"time"
)

// Patience is how long to wait for the lock of a process that may be dying.
const Patience = 500 * time.Millisecond

const pause = 50 * time.Millisecond

// Create opens a file that serves only as a lock, and makes it and its folder if need be.
func Create(path string) (*os.File, error) {
	if err := os.MkdirAll(filepath.Dir(path), 0o777); err != nil {
		return nil, err
	}
	f, err := os.OpenFile(path, os.O_RDWR|os.O_CREATE, 0o666)
	if _, missing := os.Stat(path); errors.Is(err, fs.ErrPermission) && missing == nil { // Another user's can be locked all the same.
		return os.Open(path)
	}
	return f, err
}

// Lock waits until it holds the lock on f, which closing f releases, or until ctx ends. A ctx that has
// ended still gets one try. On Unix, f may be a folder.
func Lock(ctx context.Context, f *os.File) error {
	for heldByAnother(f) {
		select {
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-time.After(pause):
		}
	}
	return nil
}

// LockWithin is [Lock] for at most the given time, and reports whether it got the lock.
func LockWithin(patience time.Duration, f *os.File) bool {
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	return Lock(ctx, f) == nil
}

// Open is [Lock] for what open returns, and tries again if the last holder removed that.
func Open(ctx context.Context, open func() (*os.File, error)) (*os.File, error) {
	for {
		f, err := open()
		if err != nil {
			return nil, err
		}
		if err := Lock(ctx, f); err != nil {
			f.Close()
			return nil, err
		}
		held, err := f.Stat()
		named, namedErr := os.Stat(f.Name())
		if err != nil || !errors.Is(namedErr, fs.ErrNotExist) && (namedErr != nil || os.SameFile(held, named)) {
			return f, nil
		}
		f.Close()
	}
}

// Close renames or removes f while it is locked, and closes it. Windows does neither to a file that is open.
func Close(f *os.File, change func(path string) error) error {
	err := change(f.Name())
	if f.Close(); err != nil {
		return change(f.Name())
	}
	return nil
}
