package train

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"

	"github.com/weft-ml/weft/encoding/safetensors"
	"github.com/weft-ml/weft/internal/files/atomicfile"
	"github.com/weft-ml/weft/internal/files/filelock"
	"github.com/weft-ml/weft/internal/training/ranks"
	"github.com/weft-ml/weft/internal/training/ruin"
)

// recordKey names the metadata in which Fit keeps its record.
const recordKey = ownPrefix + "fit"

// state returns all that a run saves beside its record.
func (r *run) state() map[string]any {
	return map[string]any{modelKey: r.model, "optimizer": r.opt, "loader": r.loader, "rng": r.rng, bestKey: r.best, "also": r.also}
}

// save reads the pending metrics, so that a bad step comes to light, and writes any checkpoint.
func (r *run) save() error {
	if err := r.Meter.drain(r.log); err != nil || r.checkpoint == "" {
		return err
	}
	if err := ruin.Check(r.opt.Parameters()); err != nil {
		return fmt.Errorf("step %d: %w; %s", r.Steps, err, ruinAdvice)
	}
	text, err := json.Marshal(r.record)
	if err != nil {
		return err
	}
	return save(r.checkpoint, r.state(), nil, func(entries []safetensors.Entry, metadata map[string]string) []safetensors.Entry {
		metadata[recordKey] = string(text)
		noteClasses(metadata, r.model)
		return asCheckpoint(entries, metadata)
	})
}

// claim has rank 0, which alone saves, keep other runs from the checkpoint and find this one's identity. Each save
// replaces the checkpoint, so the lock is on a hidden file beside it. That is nil if there is nothing to release.
func (r *run) claim() (lock *os.File, err error) {
	if r.dev.Rank() != 0 {
		return nil, nil
	}
	ctx, cancel := context.WithTimeout(context.Background(), filelock.Patience)
	defer cancel()
	dir, name := filepath.Split(atomicfile.Follow(r.checkpoint))
	lock, err = filelock.Open(ctx, func() (*os.File, error) { return filelock.Create(dir + "." + name + ".lock") })
	if errors.Is(err, context.DeadlineExceeded) {
		return nil, fmt.Errorf("another run is using %s; wait for it, or choose another path", r.checkpoint)
	}
	r.Identity = r.identify()
	return lock, nil // A folder that cannot be written needs no lock, and a save reports it.
}

// recordOf returns the record in a checkpoint.
func recordOf(f *safetensors.File) (saved record, err error) {
	metadata := f.Metadata()
	err = json.Unmarshal([]byte(metadata[recordKey]), &saved)
	if err != nil || saved.BestEpoch < 0 || saved.BestEpoch > len(saved.History) {
		return record{}, errors.New("the checkpoint was not written by Fit")
	}
	if metadata[versionKey] == "1" { // It does not say, but a run seldom stops between epochs unless it ends.
		saved.Ended = saved.Batches == 0
	}
	return saved, nil
}

func (r *run) resume() error {
	var saved record
	_, err := load(r.checkpoint, r.state(), func(f *safetensors.File, names []string) (err error) {
		if saved, err = recordOf(f); err != nil {
			return err
		}
		if err := r.recognise(f, saved.Identity); err != nil {
			return err
		}
		maps.Copy(r.Identity, saved.Identity)
		saved.Identity = r.Identity
		return restore(f, names, "", r.state())
	})
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return r.saveTogether() // A path that cannot be written is better found now than after an epoch.
	case err != nil:
		return fmt.Errorf("cannot resume: %w", err)
	}
	if r.record, err = ranks.From(r.dev, 0, saved); err != nil {
		return err
	}
	fmt.Fprintf(r.progress, "resuming from step %d of %s\n", r.Steps, r.checkpoint)
	return nil
}
