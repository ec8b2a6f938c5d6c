// Package filelock keeps processes from writing the same files at once. A lock ends with its process, so
// a kill leaves none behind. Where the system or the file system has no locks, every one is granted.
package filelock

import (
	"context"
	"os"
	"time"
)

const pause = 50 * time.Millisecond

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
