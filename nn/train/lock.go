package train

import (
	"context"
	"errors"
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
	path := filepath.Join(filepath.Dir(target), "."+filepath.Base(target)+".lock")
	ctx, cancel := context.WithTimeout(context.Background(), lockPatience)
	defer cancel()
	f, err := filelock.Open(ctx, func() (*os.File, error) { return filelock.Create(path) })
	switch {
	case errors.Is(err, context.DeadlineExceeded):
		return nil, fmt.Errorf("another run is using %s; wait for it, or choose another path", checkpoint)
	case err != nil: // A folder that cannot be written needs no lock, and a save reports it.
		return func() {}, nil
	}
	return func() { _ = filelock.Close(f, os.Remove) }, nil
}
