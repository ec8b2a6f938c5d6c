package lm

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/weft-ml/weft/encoding/array"
	"github.com/weft-ml/weft/encoding/safetensors"
	"github.com/weft-ml/weft/internal/files/atomicfile"
	"github.com/weft-ml/weft/nn"
	"github.com/weft-ml/weft/nn/internal/jsonfile"
	"github.com/weft-ml/weft/ops"
)

// SaveLoRA writes the model's adapters as a folder that PEFT and [Transformer.LoadLoRA] read. A classifier's head goes with
// them, as do any whole layers that LoadLoRA brought. Older adapters in dir are replaced whole or not at all. It is an error
// if dir has a model, whose output they would change. Of the ranks of a group, only rank 0 writes.
func (t *Transformer) SaveLoRA(dir string) error {
	w := peftWriter{model: t, ranks: map[string]int{}, alphas: map[string]float64{}}
	vars, projections := maps.Collect(nn.Find[*ops.Var](t)), t.projections()
	for _, s := range t.folder.spec.slots {
		p := projections[vars[s.path]]
		switch {
		case strings.HasPrefix(s.path, "classifier.") || slices.Contains(t.adapted.replaced, s.path):
			w.addWhole(s, vars[s.path], p)
		case p != nil && p.Adapter != nil:
			w.addAdapter(s, p.Adapter)
		}
	}
	if len(w.targets) == 0 {
		return errors.New("the model has no adapters to save; see AddLoRA")
	}
	if t.Device().Rank() != 0 {
		return nil
	}
	if err := os.MkdirAll(dir, 0o777); err != nil {
		return err
	}
	return atomicfile.Replace(dir, adapterConfigName, func(stage string) ([]string, error) {
		if _, err := os.Stat(filepath.Join(dir, configName)); err == nil {
			return nil, fmt.Errorf("%s has a %s, and adapters beside a model are applied to it; save to another folder", dir, configName)
		}
		if info, err := os.Lstat(filepath.Join(dir, adapterWeightsName)); err == nil && info.Mode()&os.ModeSymlink != 0 {
			return nil, fmt.Errorf("%s is a link to a file that others may share; save to another folder", filepath.Join(dir, adapterWeightsName))
		}
		return nil, cmp.Or(atomicfile.WriteBytes(filepath.Join(stage, adapterConfigName), w.config()),
			safetensors.WriteFile(filepath.Join(stage, adapterWeightsName), w.entries, map[string]string{"format": "pt"}))
	})
}

// A peftWriter gathers the contents of an adapter's folder.
type peftWriter struct {
	model          *Transformer
	entries        []safetensors.Entry
	targets, whole []string // modules

	first      peftConfig // of the first adapter; the patterns have those that differ
	ranks      map[string]int
	alphas     map[string]float64
	transposed bool
}

// add takes the name of a weight in the model's own files.
func (w *peftWriter) add(name string, x *ops.Tensor) {
	w.entries = append(w.entries, safetensors.Entry{
		Name: peftPrefix + name, DType: array.DType(x.DType()), Shape: x.Shape(), Data: func() ([]byte, error) { return ops.ToBytes(x) },
	})
}

// addAdapter gives each part of a projection the whole of A, and its own rows of B.
func (w *peftWriter) addAdapter(s slot, a *Adapter) {
	rank := a.A.Weight.Shape()[0]
	own := peftConfig{Rank: rank, Alpha: a.Scale * float64(rank), Dropout: a.Dropout}
	if w.transposed = w.transposed || s.transposed; w.targets == nil {
		w.first = own
	}
	for i, p := range s.parts {
		module := strings.TrimSuffix(w.name(p), ".weight")
		w.add(module+peftA, a.A.Weight.Tensor())
		w.add(module+peftB, s.part(a.B.Weight.Tensor(), i))
		if w.targets = append(w.targets, module); own.Rank != w.first.Rank || own.Alpha != w.first.Alpha {
			w.ranks[regexp.QuoteMeta(module)], w.alphas[regexp.QuoteMeta(module)] = own.Rank, own.Alpha
		}
	}
}

// addWhole takes a Var, and the projection whose weight it is or nil.
func (w *peftWriter) addWhole(s slot, v *ops.Var, projection *Projection) {
	x := v.Tensor()
	if projection != nil {
		x = projection.merged()
	}
	for i, p := range s.parts {
		name := w.name(p)
		w.add(name, s.flip(s.part(x, i)))
		if module := name[:max(0, strings.LastIndex(name, "."))]; !slices.Contains(w.whole, module) {
			w.whole = append(w.whole, module)
		}
	}
}

// name returns that of a weight in the model that transformers builds, which is how PEFT knows it.
func (w *peftWriter) name(p part) string {
	if rest, ok := strings.CutPrefix(p.name, languageOnDisk); ok {
		return languageInMemory + rest
	}
	return w.model.folder.spec.savedName(p.name)
}

// inHubCache matches the folder of a model that was downloaded.
var inHubCache = regexp.MustCompile(`models--([^/]+?)--([^/]+)/snapshots/\w+/?$`)

func (w *peftWriter) config() []byte {
	t := w.model
	base, task := t.adapted.base, any(nil)
	if name := inHubCache.FindStringSubmatch(filepath.ToSlash(t.folder.Dir)); name != nil {
		base = name[1] + "/" + name[2]
	} else if t.folder.FS == nil {
		base = cmp.Or(t.folder.Dir, base)
	}
	for ending, name := range map[string]string{
		"ForCausalLM": "CAUSAL_LM", "LMHeadModel": "CAUSAL_LM", "T5ForConditionalGeneration": "SEQ_2_SEQ_LM", forTexts: "SEQ_CLS", forTokens: "TOKEN_CLS",
	} {
		if strings.Contains(string(t.folder.spec.saved["architectures"]), ending) {
			task = name
		}
	}
	config := jsonfile.Object{}
	for key, value := range map[string]any{
		"peft_type": "LORA", "task_type": task, "base_model_name_or_path": base, "target_modules": w.targets, "modules_to_save": w.whole,
		"r": w.first.Rank, "lora_alpha": w.first.Alpha, "lora_dropout": w.first.Dropout, "rank_pattern": w.ranks, "alpha_pattern": w.alphas,
		"fan_in_fan_out": w.transposed, "inference_mode": true,
	} {
		config.Set(key, value)
	}
	return config.Text()
}
