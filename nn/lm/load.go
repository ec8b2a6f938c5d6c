package lm

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"strings"

	"github.com/weft-ml/weft/nn"
	"github.com/weft-ml/weft/nn/internal/jsonfile"
	"github.com/weft-ml/weft/ops"
)

// build has f's family make the layers, and keeps what that has said of them.
func (f *folder) build(r *build) (*Transformer, error) {
	t, err := r.run(f.family, f.task, f.Files[configName])
	if err != nil {
		return nil, err
	}
	f.spec, t.folder = r.spec, f
	return t, nil
}

// create returns a transformer with new weights.
func create(rng *ops.RNG, c Config, encoder bool, options []Option) (*Transformer, error) {
	family, err := findFamily(c.Architecture, configure("New", "WithFamily", modelSettings{}, options).families)
	if err != nil {
		return nil, err
	}
	text, err := c.text(family)
	if err != nil {
		return nil, err
	}
	dev, dtype := rng.Device(), cmp.Or(c.LoadedAs, c.DType, ops.F32)
	switch {
	case !dtype.IsFloat():
		return nil, unsupported("a new %s model of %v", c.Architecture, dtype)
	case family.Encoder != encoder:
		return nil, fmt.Errorf("%w: lm.NewEncoder makes encoders, and lm.New the others", unsupported("a new %s model of this kind", c.Architecture))
	}
	f := &folder{Folder: jsonfile.Folder{Files: map[string][]byte{configName: text}}, family: family}
	if _, err := f.build(&build{keys: keys{untrained: true}}); err != nil { // Any error comes before any memory is taken.
		return nil, err
	}
	t, err := f.build(&build{keys: keys{untrained: true}, dev: dev, newVar: func(s slot) (*ops.Var, error) { return untrained(rng, dtype, s), nil }})
	if err == nil {
		t.rng = rng
	}
	return t, err
}

// untrained returns the Var of a slot in a new model.
func untrained(rng *ops.RNG, dtype ops.DType, s slot) *ops.Var {
	switch {
	case len(s.shape) > 1:
		return ops.NewVar(rng.Common().RandN(dtype.Compute(), s.shape...).Mul(0.02).Cast(dtype))
	case s.gain:
		return ops.NewVar(ops.Ones(rng.Device(), dtype, s.shape...))
	default:
		return ops.NewVar(ops.Zeros(rng.Device(), dtype, s.shape...))
	}
}

func loadSettings(dev *ops.Device, options []Option, alsoAccepted ...string) *modelSettings {
	s := configure("Load", "WithDType WithQuantization WithRNG WithFamily WithLoRA "+strings.Join(alsoAccepted, " "), modelSettings{rng: ops.NewRNG(dev, rand.Uint64())}, options)
	s.Require(s.rng.Device() == dev, "the generator must be on %v", dev)
	return s
}

// load returns the transformer of a folder. All that can be checked is, before any weight is read.
func (f *folder) load(dev *ops.Device, s *modelSettings) (*Transformer, error) {
	file, err := f.openWeights()
	if err != nil {
		return nil, err
	}
	defer file.Close()
	w, err := newWeights(file, f.family.Prefix)
	if err != nil {
		return nil, fmt.Errorf("the weights of %s: %w", f.Dir, err)
	}
	if _, err := f.build(&build{weights: w}); err != nil {
		return nil, f.Named(configName, err)
	}
	if err := w.check(f.spec); err != nil {
		return nil, fmt.Errorf("the weights of %s do not fit its %s:\n%w", f.Dir, configName, err)
	}
	if f.tokenizer, err = f.loadTokenizer(); err != nil {
		return nil, err
	}
	f.releaseFiles()
	if f.task.classifies { // Its class has no place for the heads of others.
		f.spec.keptNames = nil
	}
	if f.kept, err = w.arrays(f.spec.keptNames); err != nil {
		return nil, fmt.Errorf("loading %s: %w", f.Dir, err)
	}

	stored, dtype := w.dtype(f.spec), cmp.Or(s.dtype, ops.F32)
	if onCUDA(dev) {
		dtype = cmp.Or(s.dtype, stored)
	}
	storer := w.newStorer(dev, dtype, f.spec, s)
	defer storer.free()
	if err := storer.packAll(f.spec.slots); err != nil {
		return nil, fmt.Errorf("loading %s: %w", f.Dir, err)
	}
	t, err := f.build(&build{weights: w, dev: dev, newVar: func(place slot) (*ops.Var, error) {
		if place.fresh {
			return untrained(s.rng, dtype, place), nil
		}
		return storer.read(place)
	}})
	if err != nil {
		return nil, fmt.Errorf("loading %s: %w", f.Dir, err)
	}
	f.spec.DType, t.Tokenizer, t.rng = stored, f.tokenizer, s.rng
	if err := t.loadAdapters(s.adapter); err != nil {
		nn.Free(t)
		return nil, err
	}
	return t, nil
}

// loadAdapters loads those in dir, or without one any in the model's own folder, as transformers does.
func (t *Transformer) loadAdapters(dir string) (err error) {
	if _, absent := t.folder.Text(adapterConfigName, jsonfile.MaxSettings); dir != "" {
		_, err = t.LoadLoRA(dir)
	} else if !errors.Is(absent, fs.ErrNotExist) {
		_, err = t.loadLoRA(t.folder.Folder)
	}
	return err
}
