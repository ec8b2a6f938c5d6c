package train

import (
	"cmp"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"github.com/weft-ml/weft/encoding/safetensors"
	"github.com/weft-ml/weft/encoding/torch"
	"github.com/weft-ml/weft/internal/files/input"
	"github.com/weft-ml/weft/internal/files/tensorfile"
	"github.com/weft-ml/weft/nn"
	"github.com/weft-ml/weft/nn/internal/stored"
	"github.com/weft-ml/weft/ops"
)

// Where [Fit] puts the model and its best weights in a checkpoint.
const (
	modelKey = "model"
	bestKey  = "best"
)

// SaveWeights writes the state dict of a model as a safetensors file that PyTorch can load, and makes
// its folder if need be. A failure leaves what was at path. Of the ranks of a group, only rank 0 writes.
func SaveWeights(path string, model any, options ...SaveOption) error {
	return save(path, model, options, func(entries []safetensors.Entry, metadata map[string]string) []safetensors.Entry {
		metadata["format"] = cmp.Or(metadata["format"], "pt")
		noteClasses(metadata, model)
		return entries
	})
}

// LoadWeights loads a model, as [nn.LoadStateDict] does, from a file of safetensors or of torch.save, an index or
// a folder of shards, or the part named "model" of a checkpoint. From that of a run which ended with
// [EarlyStopping] it loads the best weights, as [Fit] left them. Of the dicts in a file of torch.save it takes the
// one that has the model's names. If it fails, nothing has changed.
func LoadWeights(path string, model any, options ...nn.LoadOption) error {
	file, err := tensorfile.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	names, prefix := file.Names(), ""
	switch f := file.(type) {
	case *safetensors.File:
		names, prefix, err = modelPart(f)
	case *torch.File:
		prefix, err = stateDict(f, model)
	}
	if err == nil {
		err = restore(file, names, prefix, model, options...)
	}
	if err != nil {
		return input.Named(path, err)
	}
	var classes [][]string
	if len(options) > 0 || json.Unmarshal([]byte(file.Metadata()[classesKey]), &classes) != nil { // With options, the head may be another.
		classes = nil
	}
	setClasses(model, classes)
	return nil
}

// modelPart returns the names of a file's state and, if it is a checkpoint, the prefix of those of its model.
func modelPart(f *safetensors.File) (names []string, prefix string, err error) {
	if _, isCheckpoint := f.Metadata()[versionKey]; !isCheckpoint {
		return f.Names(), "", nil
	}
	if names, err = verify(f); err != nil {
		return nil, "", err
	}
	prefix = modelKey + "."
	if saved, _ := recordOf(f); saved.Ended && saved.BestEpoch > 0 { // Save writes no record.
		prefix = bestKey + "."
	}
	if !slices.ContainsFunc(names, func(name string) bool { return strings.HasPrefix(name, prefix) }) {
		return nil, "", fmt.Errorf("the checkpoint has no part named %q, but arrays such as %.60q; read it with Load", modelKey, names[:min(len(names), 3)])
	}
	return names, prefix, nil
}

// usualDicts are the keys under which PyTorch's users keep the model in a checkpoint.
var usualDicts = []string{"state_dict.", "model_state_dict.", modelKey + "."}

// stateDict returns the prefix of the dict in f that has the most of a model's names.
func stateDict(f *torch.File, model any) (string, error) {
	parameters := nn.Parameters(model)
	best, most := []string{""}, 0
	for _, prefix := range f.Prefixes() {
		n := 0
		for _, p := range parameters {
			if _, _, err := f.Describe(prefix + p.Name); err == nil {
				n++
			}
		}
		if n > most {
			best, most = nil, n
		}
		if n == most && (n > 0 || slices.Contains(usualDicts, prefix)) {
			best = append(best, prefix)
		}
	}
	switch usual := slices.DeleteFunc(slices.Clone(best), func(p string) bool { return !slices.Contains(usualDicts, p) }); {
	case len(usual) == 1:
		return usual[0], nil
	case len(best) == 1 || most == 0 || best[0] == "":
		return best[0], nil
	}
	return "", fmt.Errorf("it has the model's names under both %.60q and %.60q; choose by loading into map[string]any{%.60[1]q: model}, with nn.AllowUnexpected",
		strings.TrimSuffix(best[0], "."), strings.TrimSuffix(best[1], "."))
}

// restore loads into x those of the named arrays that have the prefix, less that.
func restore(f tensorfile.File, names []string, prefix string, x any, options ...nn.LoadOption) error {
	dev, err := deviceOf(x)
	if err != nil {
		return err
	}
	state := nn.State{}
	defer free(state)
	for _, name := range names {
		if short, wanted := strings.CutPrefix(name, prefix); wanted {
			t, err := stored.Tensor(dev, f, name)
			if err != nil {
				return err
			}
			state[short] = t
		}
	}
	return nn.LoadStateDict(x, state, options...)
}

func deviceOf(x any) (*ops.Device, error) {
	if parameters := nn.Parameters(x); len(parameters) > 0 {
		return parameters[0].Var.Device(), nil
	}
	state, err := nn.StateDict(x)
	if err != nil {
		return nil, err
	}
	defer free(state)
	for _, t := range state {
		return t.Device(), nil
	}
	return nil, fmt.Errorf("a %T has no state to load", x)
}

// free releases a copy of a model at once, since it is too large to wait for the collector.
func free(state nn.State) {
	for _, t := range state {
		t.Free()
	}
}
