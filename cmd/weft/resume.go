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

	"github.com/weft-ml/weft/encoding/safetensors"
	"github.com/weft-ml/weft/internal/files/atomicfile"
	"github.com/weft-ml/weft/internal/files/filelock"
	"github.com/weft-ml/weft/internal/terminal/plain"
	"github.com/weft-ml/weft/internal/training/ranks"
	"github.com/weft-ml/weft/internal/training/ruin"
	"github.com/weft-ml/weft/nn/train"
)

const (
	checkpointName = "checkpoint.safetensors"
	configName     = "config.json"
	weightsName    = "model.safetensors"
	specialNote    = "-special-tokens"
	saveInterval   = 20 * time.Second // without -save-every, or more if saving would take over a tenth of the time
)

// runFormat is the version of what a checkpoint does not hold: the meaning of its notes, the shape of a new
// model, the optimiser's options and the choice of batches.
const runFormat = "1"

// checkpoints says where and when weft train saves.
type checkpoints struct {
	dir   string // empty if it does not
	every int
	notes map[string]string
	next  time.Time // of a save, without every
	held  *os.File  // dir, while it is locked
}

func (c *checkpoints) path() string { return filepath.Join(c.dir, checkpointName) }

// readsOriginally reports whether the folder has a run that must go on with the original [reading] of its text.
func (c *checkpoints) readsOriginally() bool {
	notes := peekNotes(c.dir)
	return c.dir != "" && notes != nil && notes[specialNote] == ""
}

// peekNotes returns those of the checkpoint in dir without verifying it, or nil if it cannot be opened.
func peekNotes(dir string) map[string]string {
	f, err := safetensors.Open(filepath.Join(dir, checkpointName))
	if err != nil {
		return nil
	}
	defer f.Close()
	return f.Metadata()
}

// claim makes the folder, and keeps other runs out of it until release.
func (c *checkpoints) claim() (err error) {
	if err := os.MkdirAll(c.dir, 0o777); err != nil {
		return err
	}
	if c.held, err = os.Open(c.dir); err != nil {
		return err
	}
	if !filelock.LockWithin(filelock.Patience, c.held) {
		return fmt.Errorf("another run is using %s; wait for it, or choose another -out", c.dir)
	}
	return atomicfile.Settle(c.dir, configName)
}

func (c *checkpoints) release() { c.held.Close() } // A nil file allows that.

func (c *checkpoints) due(step int) bool {
	if c.every > 0 {
		return step%c.every == 0
	}
	return !time.Now().Before(c.next)
}

// state needs no place in the text, since a batch follows from the seed and the optimiser's step.
func (t *trainer) state() map[string]any {
	return map[string]any{"model": t.trained, "optimizer": t.opt, "rng": t.rng}
}

// save writes a checkpoint, and with it the model for weft generate and transformers, if there is -out and
// this is rank 0. They are replaced together, so the model always has the checkpoint's weights.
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
	if t.steps != 0 || t.out.notes["steps"] == "" { // -steps 0 leaves a run its aim.
		t.out.notes["steps"] = strconv.Itoa(t.steps)
	}
	start := time.Now()
	err := atomicfile.Replace(t.out.dir, configName, func(stage string) ([]string, error) {
		if err := train.Save(filepath.Join(stage, checkpointName), t.state(), train.WithNotes(t.out.notes)); err != nil {
			return nil, err
		}
		if err := t.model.Save(stage); err != nil {
			return nil, err
		}
		return nil, t.out.checkRoom(stage)
	})
	t.out.next = time.Now().Add(max(saveInterval, 9*time.Since(start)))
	return err
}

// checkRoom fails if a file in stage would overwrite one that the run did not write.
func (c *checkpoints) checkRoom(stage string) error {
	if atomicfile.Exists(c.path()) && atomicfile.Exists(filepath.Join(c.dir, weightsName)) {
		return nil
	}
	entries, err := os.ReadDir(stage)
	for _, e := range entries {
		if e.Name() != checkpointName && atomicfile.Exists(filepath.Join(c.dir, e.Name())) {
			return fmt.Errorf("%s has a %s that would be overwritten; choose another -out", c.dir, e.Name())
		}
	}
	return err
}

// settings returns the flags that a run must keep when it resumes.
func (t *trainer) settings() map[string]string {
	settings := map[string]string{
		"-seed": strconv.FormatUint(t.seed, 10), "-dtype": t.base.dtype.String(), "-lora": strconv.Itoa(t.lora),
		"-batch": strconv.Itoa(t.batch), "-context": strconv.Itoa(t.context), "-rate": fmt.Sprint(t.rate),
	}
	if !t.original {
		settings[specialNote] = strconv.FormatBool(t.specialTokens)
	}
	return settings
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

// resume restores the run from its checkpoint. If there is none it writes the first, so that a
// folder that cannot be written is found before any work is done.
func (t *trainer) resume(log io.Writer) error {
	if _, err := ranks.Lead(t.dev, func() (any, error) { return nil, t.out.claim() }); err != nil {
		return err
	}
	t.out.notes, t.out.next = t.settings(), time.Now().Add(saveInterval)
	maps.Copy(t.out.notes, map[string]string{"run_format": runFormat, "text": t.text.checksum(), "model": t.baseChecksum, "with_model": "true"})

	found, err := ranks.Lead(t.dev, func() (map[string]string, error) { return train.Notes(t.out.path()) })
	if errors.Is(err, fs.ErrNotExist) {
		return ranks.Agree(t.dev, t.save())
	}
	if err == nil {
		err = t.restore(found)
	}
	if err != nil {
		return fmt.Errorf("cannot resume: %w\nto start afresh, choose another -out", err)
	}

	done := t.opt.Steps()
	if t.out.notes["steps"] = found["steps"]; t.steps == undecided {
		if t.steps, err = strconv.Atoi(found["steps"]); err != nil {
			return fmt.Errorf("%s: the note of its steps: %w", t.out.path(), err)
		}
	} else if 0 < t.steps && t.steps < done {
		return fmt.Errorf("%s is at step %d, which is past -steps %d", t.out.path(), done, t.steps)
	}
	fmt.Fprintf(log, "resuming from step %d of %s\n", done, t.out.path())
	return nil
}
