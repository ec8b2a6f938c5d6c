package lm

import (
	"fmt"
	"io/fs"
	"maps"
	"os"
	"regexp"
	"slices"
	"strings"

	"github.com/weft-ml/weft/encoding/array"
	"github.com/weft-ml/weft/encoding/safetensors"
	"github.com/weft-ml/weft/internal/files/shard"
	"github.com/weft-ml/weft/nn"
	"github.com/weft-ml/weft/nn/internal/stored"
	"github.com/weft-ml/weft/ops"
)

var (
	// leftOver matches the constants that older versions of transformers saved beside the weights.
	leftOver = regexp.MustCompile(`\.attn\.(masked_)?bias$|rotary_emb\.inv_freq$|^embeddings\.position_ids$`)
	oldNames = strings.NewReplacer("LayerNorm.gamma", "LayerNorm.weight", "LayerNorm.beta", "LayerNorm.bias")
	pickled  = regexp.MustCompile(`\.(bin|pt|pth|ckpt)$`)
)

// weights are the arrays of a folder.
type weights struct {
	file  *safetensors.File
	names map[string]string // in the file, by the name of the part
}

// newWeights also sets what the arrays know better than the config: their type, and whether they are tied.
func newWeights(f *folder, path string, file *safetensors.File) (*weights, error) {
	w, s := &weights{file, map[string]string{}}, f.spec
	for _, name := range w.file.Names() {
		short := oldNames.Replace(strings.TrimPrefix(name, s.names.prefix))
		if other, twice := w.names[short]; twice {
			return nil, fmt.Errorf("%s has both %q and %q", path, other, name)
		}
		if !leftOver.MatchString(short) {
			w.names[short] = name
		}
	}
	if s.encoder {
		if err := w.takeHeads(f); err != nil {
			return nil, err
		}
	}

	token := s.names.token + ".weight"
	if head, ok := w.names[headName]; ok && s.tied && !s.encoder {
		if _, ok := w.names[token]; !ok {
			w.names[token] = head
		}
		if s.tied = stored.Equal(w.file, w.names[token], head); s.tied {
			delete(w.names, headName)
		}
	}
	if dtype, _, err := w.file.Describe(w.names[token]); err == nil && dtype.IsFloat() {
		s.DType = dtype.Tensor()
	}
	s.Settings = s.otherSettings()
	return w, nil
}

// findWeights returns a path for [safetensors.Open].
func findWeights(f *folder) (string, error) {
	for _, name := range []string{weightsName, weightsName + shard.IndexSuffix} {
		if _, err := os.Stat(f.Path(name)); err == nil {
			return f.Path(name), nil
		}
	}
	names, err := fs.Glob(os.DirFS(f.Dir), "*")
	isSafe := func(name string) bool { return strings.HasSuffix(name, ".safetensors") }
	if i := slices.IndexFunc(names, pickled.MatchString); i >= 0 && !slices.ContainsFunc(names, isSafe) {
		return "", fmt.Errorf("%s has only pickled weights, such as %q, which can run code and are never read; if you trust them, convert them "+
			"to safetensors with transformers: AutoModelForCausalLM.from_pretrained(DIR).save_pretrained(NEW), or AutoModel for BERT", f.Dir, names[i])
	}
	return f.Dir, err
}

func (w *weights) array(name string) (array.Array, error) { return w.file.Array(w.names[name]) }

// check lists the ways in which the arrays do not fit the slots.
func (w *weights) check(slots []slot) error {
	var e nn.StateError
	unused := maps.Clone(w.names)
	for _, s := range slots {
		for _, p := range s.parts {
			name, found := w.names[p.name]
			delete(unused, p.name)
			switch dtype, shape, err := w.file.Describe(name); {
			case !found:
				e.Missing = append(e.Missing, p.name)
			case err != nil:
				e.Mismatched = append(e.Mismatched, err.Error())
			case !dtype.IsFloat() || dtype.Size() == 1 || !slices.Equal(shape, s.stored(p)):
				e.Mismatched = append(e.Mismatched, fmt.Sprintf("%s is %v%v, and must be %v of f32, f16 or bf16", name, dtype, shape, s.stored(p)))
			}
		}
	}
	if e.Unexpected = slices.Sorted(maps.Values(unused)); len(e.Missing)+len(e.Unexpected)+len(e.Mismatched) > 0 {
		return &e
	}
	return nil
}

// read returns the Var of a slot, and leaves nothing else on the device.
func (w *weights) read(dev *ops.Device, dtype ops.DType, s slot) (v *ops.Var, err error) {
	var parts []*ops.Tensor
	for _, p := range s.parts {
		t, err := stored.Tensor(dev, w.file, w.names[p.name])
		if err != nil {
			return nil, err
		}
		defer t.Free()
		parts = append(parts, s.flip(t).Cast(dtype))
	}
	return ops.NewVar(ops.Concat(0, parts...)), nil
}
