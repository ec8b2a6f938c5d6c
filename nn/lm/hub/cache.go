package hub

import (
	"context"
	"io"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/weft-ml/weft/internal/files/atomicfile"
	"github.com/weft-ml/weft/internal/files/filelock"
)

// A cache is one model's part of Hugging Face's cache:
//
//	.locks/models--owner--name/HASH.lock
//	models--owner--name/
//	    blobs/HASH                 a file's contents; HASH.incomplete while they arrive
//	    refs/REVISION              the commit that a branch or tag names
//	    snapshots/COMMIT/FILE      a link to a blob
//	    .no_exist/COMMIT/FILE      empty: the commit has no such file
type cache struct{ dir, locks string }

func newCache(root, model string) cache {
	folder := "models--" + strings.ReplaceAll(model, "/", "--")
	return cache{filepath.Join(root, folder), filepath.Join(root, ".locks", folder)}
}

func (c cache) blob(hash string) string { return filepath.Join(c.dir, "blobs", hash) }

func (c cache) ref(revision string) string { return filepath.Join(c.dir, "refs", revision) }

func (c cache) snapshot(commit, name string) string {
	return filepath.Join(c.dir, "snapshots", commit, name)
}

func (c cache) absence(commit, name string) string {
	return filepath.Join(c.dir, ".no_exist", commit, name)
}

// commit returns the commit that a revision named when it was last fetched, or "".
func (c cache) commit(revision string) string {
	text, _ := os.ReadFile(c.ref(revision))
	return commitHash.FindString(strings.TrimSpace(string(text)))
}

func (c cache) setCommit(revision, commit string) error {
	if revision == commit || c.commit(revision) == commit {
		return nil
	}
	return write(c.ref(revision), commit)
}

// link makes a blob a file of a snapshot. Where there are no symbolic links, it moves the blob there.
func link(blob, path string) error {
	if err := os.MkdirAll(filepath.Dir(path), 0o777); err != nil {
		return err
	}
	target, err := filepath.Rel(filepath.Dir(path), blob)
	if err != nil {
		return err
	}
	_ = os.Remove(path) // a link whose blob had gone
	if os.Symlink(target, path) == nil {
		return nil
	}
	return os.Rename(blob, path)
}

// lock waits until nobody else is writing a blob, and returns what to close to let them.
func (c cache) lock(ctx context.Context, hash string, waiting func()) (io.Closer, error) {
	if err := os.MkdirAll(c.locks, 0o777); err != nil {
		return nil, err
	}
	f, err := os.OpenFile(filepath.Join(c.locks, hash+".lock"), os.O_RDWR|os.O_CREATE, 0o666)
	if err != nil {
		return nil, err
	}
	if !filelock.LockWithin(time.Second, f) {
		waiting()
		if err := filelock.Lock(ctx, f); err != nil {
			f.Close()
			return nil, err
		}
	}
	return f, nil
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

func write(path, text string) error {
	if err := os.MkdirAll(filepath.Dir(path), 0o777); err != nil {
		return err
	}
	return atomicfile.Write(path, func(w io.Writer) error {
		_, err := io.WriteString(w, text)
		return err
	})
}
