package hub

import (
	"context"
	"crypto/sha1"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"github.com/weft-ml/weft/internal/files/filelock"
	"github.com/weft-ml/weft/internal/terminal/progress"
)

// maxRetries is how often in a row a request is made again without getting any further.
const maxRetries = 3

// maxWait is the longest pause that a server may ask for.
const maxWait = 10 * time.Minute

// persist calls try, which reports how far it has got, with growing pauses while it fails in a way that
// may pass.
func (d *download) persist(ctx context.Context, try func() (reached int64, err error)) error {
	var furthest int64
	for retries := 0; ; retries++ {
		reached, err := try()
		if reached > furthest {
			furthest, retries = reached, 0
		}
		passing, ok := errors.AsType[passingError](err)
		switch {
		case !ok || retries == maxRetries:
			return err
		case passing.wait > maxWait:
			return fmt.Errorf("%w, and asks to wait %v; try again then", err, passing.wait.Round(time.Second))
		case passing.wait > 0:
			fmt.Fprintf(d.progress, "%v; waiting %v, as it asks\n", err, passing.wait.Round(time.Second))
		}
		select {
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-time.After(d.pause<<retries + max(passing.wait, 0)):
		}
	}
}

func (d *download) describe(ctx context.Context, revision, name string) (file remoteFile, err error) {
	err = d.persist(ctx, func() (int64, error) {
		file, err = d.server.describe(ctx, revision, name)
		return 0, err
	})
	return file, err
}

// fetch puts a file in the snapshot, from its blob if another commit has left that in the cache.
func (d *download) fetch(ctx context.Context, file remoteFile) error {
	lock, err := filelock.Create(filepath.Join(d.cache.locks, file.hash+".lock"))
	if err != nil {
		return err
	}
	defer lock.Close()
	_ = lock.Chmod(0o664) // As Python's, whatever the umask, so that a group can share the cache. Only its owner may.
	if !filelock.LockWithin(time.Second, lock) {
		fmt.Fprintf(d.progress, "waiting for another download of %q\n", file.name)
		if err := filelock.Lock(ctx, lock); err != nil {
			return err
		}
	}
	blob, path := d.cache.blob(file.hash), d.cache.snapshot(d.commit, file.name)
	if exists(path) {
		return nil
	}
	if info, err := os.Stat(blob); err != nil || info.Size() != file.size {
		if err := d.fetchBlob(ctx, file, blob); err != nil {
			return err
		}
	}
	return link(blob, path)
}

var errDamaged = errors.New("what the hub sent does not have the file's hash")

// fetchBlob finishes a blob's temporary file and renames it. That is kept for the next run unless it is damaged.
func (d *download) fetchBlob(ctx context.Context, file remoteFile, blob string) error {
	if err := os.MkdirAll(filepath.Dir(blob), 0o777); err != nil {
		return err
	}
	open := func() (*os.File, error) { return os.OpenFile(blob+".incomplete", os.O_RDWR|os.O_CREATE, 0o666) }
	partial, err := open()
	if errors.Is(err, fs.ErrPermission) && os.Remove(blob+".incomplete") == nil { // Another user of the cache left it.
		partial, err = open()
	}
	if err != nil {
		return err
	}
	have, err := partial.Seek(0, io.SeekEnd)
	if err == nil {
		err = d.fill(ctx, partial, file, have)
	}
	if errors.Is(err, errDamaged) && have > 0 { // The fault may lie in what an earlier run left.
		if err = partial.Truncate(0); err == nil {
			err = d.fill(ctx, partial, file, 0)
		}
	}
	if err = errors.Join(err, partial.Close()); err == nil {
		return os.Rename(partial.Name(), blob)
	}
	if errors.Is(err, errDamaged) {
		return errors.Join(err, os.Remove(partial.Name()))
	}
	return err
}

// fill fetches what follows the first have bytes of a temporary file, checks the whole and forces it to the disk.
func (d *download) fill(ctx context.Context, partial *os.File, file remoteFile, have int64) error {
	if have < file.size {
		kB := func(bytes int64) int { return int((bytes + 999) / 1000) }
		bar := progress.New(d.progress, file.name+" (kB)", kB(have), kB(file.size))
		err := d.persist(ctx, func() (int64, error) {
			if have == file.size { // The connection broke after the last byte.
				return have, nil
			}
			err := d.server.stream(ctx, file, have, func(part []byte, at int64) error {
				n, err := partial.WriteAt(part, at)
				have = at + int64(n)
				if n > 0 {
					bar.Update(kB(have), bar.Rate(kB(have), 1000, "B"))
				}
				return err
			})
			return have, err
		})
		bar.Done()
		if err != nil {
			return err
		}
	}
	if err := file.check(ctx, partial); err != nil {
		return err
	}
	return partial.Sync()
}

// check reads contents from their start, and returns errDamaged unless they are the file's.
func (file remoteFile) check(ctx context.Context, contents io.ReadSeeker) error {
	hash := sha256.New()
	if len(file.hash) == 2*sha1.Size {
		hash = sha1.New()
		fmt.Fprintf(hash, "blob %d\x00", file.size)
	}
	_, err := contents.Seek(0, io.SeekStart)
	for err == nil {
		if ctx.Err() != nil {
			return context.Cause(ctx)
		}
		_, err = io.CopyN(hash, contents, 16<<20)
	}
	if !errors.Is(err, io.EOF) {
		return err
	}
	if hex.EncodeToString(hash.Sum(nil)) != file.hash {
		return errDamaged
	}
	return nil
}
