package lm

import (
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/weft-ml/weft/encoding/array"
	"github.com/weft-ml/weft/internal/files/tensorfile"
	"github.com/weft-ml/weft/nn"
	"github.com/weft-ml/weft/nn/internal/stored"
	"github.com/weft-ml/weft/nn/lm/internal/llamacpp"
	"github.com/weft-ml/weft/ops"
)

var (
	// leftOver matches the constants that older versions of transformers saved beside the weights.
	leftOver   = regexp.MustCompile(`\.attn\.(masked_)?bias$|rotary_emb\.inv_freq$|^embeddings\.(position|token_type)_ids$`)
	otherNames = []string{"LayerNorm.gamma", "LayerNorm.weight", "LayerNorm.beta", "LayerNorm.bias", languageInMemory, languageOnDisk}
)

// Transformers has two names for the language model within one that also sees.
const languageInMemory, languageOnDisk = "model.language_model.", "language_model.model."

// weights are the arrays of a file, under the names that a family asks for.
type weights struct {
	file   tensorfile.File
	prefix string            // of the family
	names  map[string]string // in the file, by short names
}

// newWeights takes any further pairs of a piece of a name and its replacement.
func newWeights(file tensorfile.File, prefix string, renamed ...string) (*weights, error) {
	rename := strings.NewReplacer(slices.Concat(otherNames, renamed)...)
	w := &weights{file, prefix, map[string]string{}}
	for _, name := range file.Names() {
		short := w.short(rename.Replace(name))
		if other, twice := w.names[short]; twice {
			return nil, fmt.Errorf("it has both %q and %q", other, name)
		}
		if !leftOver.MatchString(short) {
			w.names[short] = name
		}
	}
	return w, nil
}

func (w *weights) short(name string) string { return strings.TrimPrefix(name, w.prefix) }

// find returns the file's name for a weight, or "".
func (w *weights) find(name string) string { return w.names[w.short(name)] }

// under returns the rest of each name that starts so.
func (w *weights) under(start string) (rests []string) {
	for name := range w.names {
		if rest, ok := strings.CutPrefix(name, w.short(start)); ok {
			rests = append(rests, rest)
		}
	}
	slices.Sort(rests)
	return rests
}

// tie is [Builder.Tie].
func (w *weights) tie(name, to string) bool {
	switch {
	case w.find(name) == "":
	case w.find(to) == "":
		w.names[w.short(to)] = w.find(name)
	case !stored.Equal(w.file, w.find(name), w.find(to)):
		return false
	}
	delete(w.names, w.short(name))
	return true
}

// check lists the ways in which the arrays do not fit a model.
func (w *weights) check(model *spec) error {
	var e nn.StateError
	unused := maps.Clone(w.names)
	for _, name := range model.keptNames {
		delete(unused, w.short(name))
	}
	for _, s := range model.slots {
		s = w.inFile(s)
		for _, p := range s.parts {
			if delete(unused, w.short(p.name)); !s.fresh {
				w.fits(&e, p.name, s.stored(p))
			}
		}
	}
	if e.Unexpected = slices.Sorted(maps.Values(unused)); len(e.Missing)+len(e.Unexpected)+len(e.Mismatched) > 0 {
		return &e
	}
	return nil
}

// fits reports whether a weight is floats of a shape, and otherwise adds to e why not.
func (w *weights) fits(e *nn.StateError, name string, want []int) bool {
	switch dtype, shape, err := w.file.Describe(w.find(name)); {
	case w.find(name) == "":
		e.Missing = append(e.Missing, name)
	case err != nil:
		e.Mismatched = append(e.Mismatched, err.Error())
	case !dtype.IsFloat() || dtype.Size() == 1 || !slices.Equal(shape, want):
		e.Mismatched = append(e.Mismatched, fmt.Sprintf("%s is %v%v, and must be %v of f32, f16 or bf16", w.find(name), dtype, shape, want))
	default:
		return true
	}
	return false
}

// inFile returns a slot as the file has it. A GGUF file transposes none.
func (w *weights) inFile(s slot) slot {
	_, upright := w.file.(*llamacpp.Weights)
	s.transposed = s.transposed && !upright
	return s
}

// dtype returns the type of a model's first weight, which has been checked. The arrays know it better than the config,
// unless they are quantised.
func (w *weights) dtype(model *spec) ops.DType {
	if isQuantized(w.storedType(model.slots[0].parts[0])) {
		return model.DType
	}
	dtype, _, _ := w.file.Describe(w.find(model.slots[0].parts[0].name))
	return dtype.Tensor()
}

// arrays reads weights to the host.
func (w *weights) arrays(names []string) (all map[string]array.Array, err error) {
	all = map[string]array.Array{}
	for i := 0; err == nil && i < len(names); i++ {
		all[names[i]], err = w.file.Array(w.find(names[i]))
	}
	return all, err
}

// read returns the Var of a slot, and leaves nothing else on the device.
func (w *weights) read(dev *ops.Device, dtype ops.DType, s slot) (v *ops.Var, err error) {
	var parts []*ops.Tensor
	for _, p := range s.parts {
		t, err := stored.Tensor(dev, w.file, w.find(p.name))
		if err != nil {
			return nil, err
		}
		defer t.Free()
		parts = append(parts, w.inFile(s).flip(t).Cast(dtype))
	}
	return ops.NewVar(s.join(parts)), nil
}
