package train

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"

	"github.com/weft-ml/weft/encoding/safetensors"
	"github.com/weft-ml/weft/internal/training/ranks"
	"github.com/weft-ml/weft/internal/training/ruin"
	"github.com/weft-ml/weft/nn"
)

// recordKey names the metadata in which Fit keeps its record.
const recordKey = ownPrefix + "fit"

// state returns all that a run saves beside its record.
func (r *run) state() map[string]any {
	return map[string]any{modelKey: r.model, "optimizer": r.opt, "loader": r.loader, "rng": r.rng, "best": r.best, "also": r.also}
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
	return save(r.checkpoint, r.state(), nil, func(snapshot nn.State, _ map[string]string) error {
		return writeCheckpoint(r.checkpoint, snapshot, map[string]string{recordKey: string(text)})
	})
}

func (r *run) resume() error {
	var saved record
	_, err := load(r.checkpoint, r.state(), func(f *safetensors.File, names []string) error {
		err := json.Unmarshal([]byte(f.Metadata()[recordKey]), &saved)
		if err != nil || saved.BestEpoch < 0 || saved.BestEpoch > len(saved.History) {
			return errors.New("the checkpoint was not written by Fit")
		}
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
