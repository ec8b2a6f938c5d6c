package lm

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"slices"
	"strings"

	"github.com/weft-ml/weft/nn"
	"github.com/weft-ml/weft/nn/internal/jsonfile"
	"github.com/weft-ml/weft/nn/internal/stored"
	"github.com/weft-ml/weft/ops"
)

// PEFT's names for weights are made of a module's name and these.
const (
	peftPrefix = "base_model.model."
	peftA      = ".lora_A.weight"
	peftB      = ".lora_B.weight"
)

// LoadLoRA gives the model the adapters in a folder that PEFT or [Transformer.SaveLoRA] wrote, and returns them. Any whole layers
// that were saved with them, such as a classifier's, replace the model's. After an error the model is as it was.
//
// Like [Transformer.AddLoRA] it changes the model, which must have no adapters yet. To serve several, load each into
// a view of its own, from [nn.Eval]; the views share the base's weights.
func (t *Transformer) LoadLoRA(dir string) ([]*Adapter, error) {
	return t.loadLoRA(jsonfile.Folder{Dir: dir})
}

// LoadLoRAFS is [Transformer.LoadLoRA] for the folder at the root of fsys.
func (t *Transformer) LoadLoRAFS(fsys fs.FS) ([]*Adapter, error) {
	return t.loadLoRA(jsonfile.Folder{Dir: "the adapter", FS: fsys})
}

func (t *Transformer) loadLoRA(f jsonfile.Folder) ([]*Adapter, error) {
	f.Files = map[string][]byte{}
	config, err := readPEFTConfig(f)
	if err != nil {
		return nil, err
	}
	file, err := openIn(f, adapterWeightsName)
	if errors.Is(err, fs.ErrNotExist) {
		if pickle, other := openIn(f, adapterPickleName); !errors.Is(other, fs.ErrNotExist) {
			file, err = pickle, other
		}
	}
	if err != nil {
		return nil, err
	}
	defer file.Close()
	r := &peftReader{model: t, config: config}
	if r.weights, err = newWeights(file, t.folder.family.Prefix, peftPrefix, "", ".base_layer.", "."); err == nil {
		err = r.read()
	}
	if err != nil {
		nn.Free(r.adapters)
		nn.Free(r.replacements)
		return nil, fmt.Errorf("loading %s: %w", f.Dir, err)
	}
	for i, p := range r.targets {
		p.Adapter = r.adapters[i]
	}
	if len(r.replacements) > 0 {
		*t = *nn.Replace(t, r.replacements)
	}
	t.adapted = adaptation{config.Base, slices.Sorted(maps.Keys(r.replacements))}
	return r.adapters, nil
}

// An adaptation is what [Transformer.SaveLoRA] needs to know of the folder that adapters came from.
type adaptation struct {
	base     string
	replaced []string // the paths of whole weights
}

// A peftReader makes the adapters of a file, and changes nothing in the model.
type peftReader struct {
	*weights
	model    *Transformer
	config   *peftConfig
	problems nn.StateError

	targets      []*Projection
	adapters     []*Adapter          // one for each target
	replacements map[string]*ops.Var // by their paths in the model
}

func (r *peftReader) read() error {
	vars, projections := maps.Collect(nn.Find[*ops.Var](r.model)), r.model.projections()
	if slices.ContainsFunc(slices.Collect(maps.Values(projections)), func(p *Projection) bool { return p.Adapter != nil }) {
		return errors.New("the model has adapters already")
	}
	r.replacements = map[string]*ops.Var{}
	for _, s := range r.model.folder.spec.slots {
		if err := r.readWhole(s, vars[s.path]); err != nil {
			return err
		}
		if p := projections[vars[s.path]]; p != nil {
			if err := r.readAdapter(s, p); err != nil {
				return err
			}
		}
	}
	if e := &r.problems; len(r.names)+len(e.Missing)+len(e.Mismatched) > 0 {
		e.Unexpected = slices.Sorted(maps.Values(r.names))
		return e
	}
	if len(r.adapters) == 0 {
		return errors.New("it has no adapters")
	}
	return nil
}

// take returns the file's name for a weight, or "" if that is missing or has another shape.
func (r *peftReader) take(name string, shape ...int) string {
	defer delete(r.names, r.short(name))
	if !r.fits(&r.problems, name, shape) {
		return ""
	}
	return r.find(name)
}

// readWhole reads the replacement of v, if the file has one. PEFT also saves embeddings that have not changed.
func (r *peftReader) readWhole(s slot, v *ops.Var) error {
	if v == nil || !slices.ContainsFunc(s.parts, func(p part) bool { return r.find(p.name) != "" }) {
		return nil
	}
	fit := true
	for _, p := range s.parts {
		defer delete(r.names, r.short(p.name))
		fit = r.fits(&r.problems, p.name, s.stored(p)) && fit
	}
	if !fit {
		return nil
	}
	replacement, err := r.weights.read(v.Device(), v.DType(), s)
	if err != nil {
		return err
	}
	same, err := ops.ToSlice[bool](replacement.Tensor().Eq(v).All())
	if err != nil || same[0] {
		replacement.Free()
		return err
	}
	r.replacements[s.path] = replacement
	return nil
}

// A peftPair is the adapter of one part of a projection, by the names of its arrays.
type peftPair struct {
	a, b       string // both "" if the part has none
	rank, rows int
	scale      float64
}

func (r *peftReader) pairs(s slot) (all []peftPair, err error) {
	for _, p := range s.parts {
		module, pair := strings.TrimSuffix(p.name, ".weight"), peftPair{rows: p.shape[0]}
		if found := cmp.Or(r.find(module+peftA), r.find(module+peftB)); found != "" {
			theirs, _, _ := strings.Cut(strings.TrimPrefix(found, peftPrefix), ".lora_")
			if pair.rank, pair.scale, err = r.config.of(theirs); err != nil {
				return nil, fmt.Errorf("%s: %w", adapterConfigName, err)
			}
			pair.a, pair.b = r.take(module+peftA, pair.rank, p.shape[1]), r.take(module+peftB, pair.rows, pair.rank)
		}
		all = append(all, pair)
	}
	return all, nil
}

// readAdapter makes one adapter of those of a projection's parts. Its A is theirs one below another, but for any that
// repeats, and its B has each of theirs beside its own A, and zeros elsewhere.
func (r *peftReader) readAdapter(s slot, p *Projection) error {
	pairs, err := r.pairs(s)
	if err != nil || len(r.problems.Missing)+len(r.problems.Mismatched) > 0 {
		return err
	}
	var distinct []peftPair
	first, rank := make([]int, len(pairs)), 0 // of each pair's columns in B
	for i, pair := range pairs {
		same := slices.IndexFunc(pairs[:i], func(o peftPair) bool { return o.a != "" && stored.Equal(r.file, o.a, pair.a) })
		if same >= 0 {
			first[i] = first[same]
		} else if pair.a != "" {
			first[i], rank, distinct = rank, rank+pair.rank, append(distinct, pair)
		}
	}
	if rank == 0 {
		return nil
	}

	dev, dtype, scale := p.Weight.Device(), p.Weight.DType().Compute(), distinct[0].scale
	read := func(name string, shape ...int) *ops.Tensor {
		x, failure := stored.Tensor(dev, r.file, name)
		if err = cmp.Or(err, failure); failure != nil {
			return ops.Zeros(dev, dtype, shape...)
		}
		return x.Cast(dtype)
	}
	var as, bs []*ops.Tensor
	for _, pair := range distinct {
		as = append(as, read(pair.a, pair.rank, s.shape[1]))
	}
	for i, pair := range pairs {
		b := ops.Zeros(dev, dtype, pair.rows, rank)
		if pair.b != "" {
			b = read(pair.b, pair.rows, pair.rank).Mul(pair.scale/scale).Pad(0, first[i], rank-first[i]-pair.rank)
		}
		bs = append(bs, b)
	}
	adapter := p.newAdapter(ops.NewVar(ops.Concat(0, as...)), ops.NewVar(ops.Concat(0, bs...)), scale)
	adapter.Dropout = r.config.Dropout
	r.targets, r.adapters = append(r.targets, p), append(r.adapters, adapter)
	return cmp.Or(err, adapter.A.Weight.Err(), adapter.B.Weight.Err())
}
