package lm

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"math/rand/v2"

	"github.com/weft-ml/weft/encoding/safetensors"
	"github.com/weft-ml/weft/nn"
	"github.com/weft-ml/weft/nn/internal/jsonfile"
	"github.com/weft-ml/weft/nn/lm/tokenizer"
	"github.com/weft-ml/weft/ops"
)

func (t *Transformer) init(rng *ops.RNG, f *folder) {
	t.folder, t.rng = f, rng
	if f.spec.frequencies != nil {
		t.frequencies = ops.FromSlice(rng.Device(), f.spec.frequencies)
	}
}

// fill gives each slot its Var. If one fails, it frees the others.
func (t *Transformer) fill(newVar func(slot) (*ops.Var, error)) (err error) {
	for _, s := range t.slots() {
		if *s.v, err = newVar(s); err == nil {
			(*s.v).SetName(s.parts[0].name)
			err = ops.Eval((*s.v).Tensor().Narrow(0, 0, 1)) // A Var that got no memory says so when it is read.
		}
		if err != nil {
			nn.Free(t)
			return fmt.Errorf("%s: %w", s.parts[0].name, err)
		}
	}
	return nil
}

// create gives t new weights.
func (t *Transformer) create(rng *ops.RNG, c Config, encoder bool) error {
	text, err := c.text()
	if err != nil {
		return err
	}
	f := &folder{Folder: jsonfile.Folder{Files: map[string][]byte{configName: text}}}
	if f.spec, err = parseConfig(text); err != nil {
		return err
	}
	dev, dtype := rng.Device(), cmp.Or(c.LoadedAs, c.DType, ops.F32)
	switch {
	case !dtype.IsFloat():
		return unsupported("a new %s model of %v", c.Architecture, dtype)
	case f.spec.encoder != encoder:
		return fmt.Errorf("%w: lm.NewEncoder makes a bert, and lm.New the others", unsupported("a new %s model of this kind", c.Architecture))
	}
	t.init(rng, f)
	return t.fill(func(s slot) (*ops.Var, error) {
		switch shape := s.shape(sum(s.rows())); {
		case s.columns > 0:
			return ops.NewVar(rng.Common().RandN(dtype.Compute(), shape...).Mul(0.02).Cast(dtype)), nil
		case s.gain:
			return ops.NewVar(ops.Ones(dev, dtype, shape...)), nil
		default:
			return ops.NewVar(ops.Zeros(dev, dtype, shape...)), nil
		}
	})
}

func (t *Transformer) load(dev *ops.Device, f *folder, options []Option) error {
	s := configure("Load", "WithDType WithRNG", modelSettings{rng: ops.NewRNG(dev, rand.Uint64())}, options)
	s.Require(s.rng.Device() == dev, "the generator must be on %v", dev)
	path, err := findWeights(f)
	if err != nil {
		return err
	}
	file, err := safetensors.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	w, err := newWeights(f, path, file)
	if err != nil {
		return err
	}
	t.init(s.rng, f)
	if err := w.check(t.slots()); err != nil {
		return fmt.Errorf("%s does not fit its %s:\n%w", path, configName, err)
	}
	if t.Tokenizer, err = tokenizer.Load(f.Path(tokenizerName)); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	f.tokenizer = t.Tokenizer

	if !onCUDA(dev) {
		s.dtype = cmp.Or(s.dtype, ops.F32)
	}
	dtype := cmp.Or(s.dtype, f.spec.DType)
	if err := t.fill(func(s slot) (*ops.Var, error) { return w.read(dev, dtype, s) }); err != nil {
		return fmt.Errorf("loading %s: %w", path, err)
	}
	return nil
}
