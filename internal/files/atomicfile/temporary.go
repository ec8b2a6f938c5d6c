package atomicfile

import (
	"context"
	"crypto/rand"
	"os"
	"path/filepath"
	"strings"

	"github.com/weft-ml/weft/internal/files/filelock"
)

// A temporary file for dir/name is dir/.name.XXXXXXXXXX.part. Its writer holds a lock on it, so
// one without a lock was left by a process that died.
const (
	randomLength    = 10
	temporarySuffix = ".part"
)

// maxSwept bounds the names that a write looks through, or filling a folder would take quadratic time.
const maxSwept = 10_000

func temporaryPrefix(path string) string {
	// 200 bytes leave room for the rest within the usual limit of 255.
	name := filepath.Base(path)
	return "." + strings.ToValidUTF8(name[:min(len(name), 200)], "") + "."
}

func createTemporary(path string) (*os.File, error) {
	return filelock.Open(context.Background(), func() (*os.File, error) {
		name := temporaryPrefix(path) + rand.Text()[:randomLength] + temporarySuffix
		return os.OpenFile(filepath.Join(filepath.Dir(path), name), os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o666)
	})
}

// sweep removes the temporary files that killed writers of path left behind. One that stays wastes
// space and nothing more.
func sweep(path string) {
	dir, err := os.Open(filepath.Dir(path))
	if err != nil {
		return
	}
	defer dir.Close()
	names, _ := dir.Readdirnames(maxSwept)
	prefix := temporaryPrefix(path)
	for _, name := range names {
		if len(name) != len(prefix)+randomLength+len(temporarySuffix) || !strings.HasPrefix(name, prefix) || !strings.HasSuffix(name, temporarySuffix) {
			continue
		}
		f, err := os.OpenFile(filepath.Join(dir.Name(), name), os.O_WRONLY, 0) // NFS locks only what is open for writing.
		if err != nil {
			f, err = os.Open(filepath.Join(dir.Name(), name))
		}
		if err == nil && filelock.LockWithin(0, f) {
			_ = filelock.Close(f, os.Remove)
		} else if err == nil {
			f.Close()
		}
	}
}
