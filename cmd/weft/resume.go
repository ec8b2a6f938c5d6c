package main

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"time"

	"github.com/weft-ml/weft/internal/files/filelock"
	"github.com/weft-ml/weft/internal/terminal/plain"
	"github.com/weft-ml/weft/internal/training/ranks"
	"github.com/weft-ml/weft/internal/training/ruin"
	"github.com/weft-ml/weft/nn/train"
)

const (
	checkpointName = "checkpoint.safetensors"
	saveInterval   = 20 * time.Second       // without -save-every
	lockPatience   = 500 * time.Millisecond // with a run that is dying
)

// runFormat is the version of what a checkpoint does not hold: the meaning of its notes, the shape of a new
// model, the optimiser's options and the choice of batches.
const runFormat = "1"

// checkpoints says where and when weft train saves.
type checkpoints struct {
	dir   string // empty if it does not
	every int
	notes map[string]string
	saved time.Time
	held  *os.File // dir, while it is locked
}

func (c *checkpoints) path() string { return filepath.Join(c.dir, checkpointName) }

// claim makes the folder, and keeps other runs out of it until release.
func (c *checkpoints) claim() (err error) {
	if err := os.MkdirAll(c.dir, 0o777); err != nil {
		return err
	}
	if c.held, err = os.Open(c.dir); err == nil && !filelock.LockWithin(lockPatience, c.held) {
		return fmt.Errorf("another run is using %s; wait for it, or choose another -out", c.dir)
	}
	return err
}

func (c *checkpoints) release() {
	if c.held != nil {
		c.held.Close()
	}
}

func (c *checkpoints) due(step int) bool {
	if c.every > 0 {
		return step%c.every == 0
	}
	return time.Since(c.saved) >= saveInterval
}

// state needs no place in the text, since a batch follows from the seed and the optimiser's step.
func (t *trainer) state() map[string]any {
	return map[string]any{"model": t.trained, "optimizer": t.opt, "rng": t.rng}
}

// save writes a checkpoint, if there is -out and this is rank 0.
func (t *trainer) save() error {
	if t.out.dir == "" || t.dev.Rank() != 0 {
		return nil
	}
	if _, err := t.lastLoss(); err != nil {
		return err
	}
	if err := ruin.Check(t.opt.Parameters()); err != nil {
		return fmt.Errorf("%w at step %d; try a lower -rate", err, t.opt.Steps())
	}
	t.out.notes["steps"] = strconv.Itoa(t.steps)
	err := train.Save(t.out.path(), t.state(), train.WithNotes(t.out.notes))
	t.out.saved = time.Now()
	return err
}

// export writes the model beside the checkpoint, for weft generate and transformers.
func (t *trainer) export() error {
	if t.dev.Rank() != 0 {
		return nil
	}
	return t.model.Save(t.out.dir)
}

// settings returns the flags that a run must keep when it resumes.
func (t *trainer) settings() map[string]string {
	return map[string]string{
		"-seed": strconv.FormatUint(t.seed, 10), "-dtype": t.base.dtype.String(), "-lora": strconv.Itoa(t.lora),
		"-batch": strconv.Itoa(t.batch), "-context": strconv.Itoa(t.context), "-rate": fmt.Sprint(t.rate),
	}
}

// restore loads the checkpoint, if its notes are those of this run.
func (t *trainer) restore(found map[string]string) error {
	switch format, ok := found["run_format"]; {
	case !ok:
		return fmt.Errorf("%s was not written by weft train", t.out.path())
	case format != runFormat:
		return fmt.Errorf("%s is from a run of format %.20q, and this weft knows %s; use a newer one", t.out.path(), format, runFormat)
	case found["model"] != t.baseChecksum:
		return fmt.Errorf("%s is from a run with other weights as -model, or with none", t.out.path())
	}
	settings := t.settings()
	for _, name := range slices.Sorted(maps.Keys(settings)) {
		if found[name] != settings[name] {
			return fmt.Errorf("%s is from a run with %s %.200s", t.out.path(), name, plain.Name(found[name]))
		}
	}
	if found["text"] != t.out.notes["text"] {
		return fmt.Errorf("%s is from a run on another text", t.out.path())
	}
	_, err := train.Load(t.out.path(), t.state())
	return err
}

// saveFirst writes a checkpoint to a folder that has none.
func (t *trainer) saveFirst() error {
	for _, name := range []string{"config.json", "model.safetensors", "tokenizer.json"} {
		if _, err := os.Lstat(filepath.Join(t.out.dir, name)); err == nil {
			return fmt.Errorf("%s has a %s that would be overwritten; choose another -out", t.out.dir, name)
		}
	}
	return t.save()
}

// resume restores the run from its checkpoint. If there is none it writes the first, so that a
// folder that cannot be written is found before any work is done.
func (t *trainer) resume(log io.Writer) error {
	if _, err := ranks.Lead(t.dev, func() (any, error) { return nil, t.out.claim() }); err != nil {
		return err
	}
	t.out.notes, t.out.saved = t.settings(), time.Now()
	maps.Copy(t.out.notes, map[string]string{"run_format": runFormat, "text": t.text.checksum(), "model": t.baseChecksum})

	found, err := ranks.Lead(t.dev, func() (map[string]string, error) { return train.Notes(t.out.path()) })
	if errors.Is(err, fs.ErrNotExist) {
		return ranks.Agree(t.dev, t.saveFirst())
	}
	if err == nil {
		err = t.restore(found)
	}
	if err != nil {
		return fmt.Errorf("cannot resume: %w\nto start afresh, choose another -out", err)
	}

	done := t.opt.Steps()
	if t.steps == undecided {
		if t.steps, err = strconv.Atoi(found["steps"]); err != nil {
			return fmt.Errorf("%s: the note of its steps: %w", t.out.path(), err)
		}
	} else if t.steps < done {
		return fmt.Errorf("%s is at step %d, which is past -steps %d", t.out.path(), done, t.steps)
	}
	fmt.Fprintf(log, "resuming from step %d of %s\n", done, t.out.path())
	return nil
}
