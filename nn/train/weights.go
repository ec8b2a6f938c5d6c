package train

import (
	"cmp"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"github.com/weft-ml/weft/encoding/safetensors"
	"github.com/weft-ml/weft/internal/files/input"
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

// LoadWeights loads a model, as [nn.LoadStateDict] does, from a safetensors file, an index or a
// folder of shards, or the part named "model" of a checkpoint. From that of a run which ended with
// [EarlyStopping] it loads the best weights, as [Fit] left them. If it fails, nothing has changed.
func LoadWeights(path string, model any, options ...nn.LoadOption) error {
	f, err := safetensors.Open(path)
	if err != nil {
		return err
	}
	defer f.Close()
	names, prefix := f.Names(), ""
	if _, isCheckpoint := f.Metadata()[versionKey]; isCheckpoint {
		if names, err = verify(f); err != nil {
			return input.Named(path, err)
		}
		prefix = modelKey + "."
		if saved, _ := recordOf(f); saved.Ended && saved.BestEpoch > 0 { // Save writes no record.
			prefix = bestKey + "."
		}
		if !slices.ContainsFunc(names, func(name string) bool { return strings.HasPrefix(name, prefix) }) {
			return input.Named(path, fmt.Errorf("the checkpoint has no part named %q, but arrays such as %.60q; read it with Load", modelKey, names[:min(len(names), 3)]))
		}
	}
	if err := restore(f, names, prefix, model, options...); err != nil {
		return input.Named(path, err)
	}
	var classes [][]string
	if len(options) > 0 || json.Unmarshal([]byte(f.Metadata()[classesKey]), &classes) != nil { // With options, the head may be another.
		classes = nil
	}
	setClasses(model, classes)
	return nil
}

// restore loads into x those of the named arrays that have the prefix, less that.
func restore(f *safetensors.File, names []string, prefix string, x any, options ...nn.LoadOption) error {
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
