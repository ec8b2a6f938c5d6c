package train

import (
	"cmp"
	"encoding/json"
	"fmt"
	"runtime"
	"slices"
	"sync"
	"weak"

	"github.com/weft-ml/weft/internal/training/ranks"
	"github.com/weft-ml/weft/nn"
	"github.com/weft-ml/weft/nn/data"
	"github.com/weft-ml/weft/nn/internal/classes"
	"github.com/weft-ml/weft/ops"
)

// classesKey names the metadata with the classes that a model learnt, as JSON.
const classesKey = ownPrefix + "classes"

// learnt has, for as long as a model lives, the [data.Loader.Classes] that it was trained on. A model is a struct of
// its user's, with no field for them.
var learnt sync.Map // of [][]string by modelID

// A modelID is a model's first and last parameters. Its views have the same; a model with another head does not.
type modelID [2]weak.Pointer[ops.Var]

func idOf(model any) (id modelID, last *ops.Var) {
	all := nn.Parameters(model)
	if len(all) == 0 {
		return id, nil
	}
	last = all[len(all)-1].Var
	return modelID{weak.Make(all[0].Var), weak.Make(last)}, last
}

func setClasses(model any, names [][]string) {
	id, last := idOf(model)
	if last == nil {
		return
	}
	if _, known := learnt.Swap(id, names); !known {
		runtime.AddCleanup(last, func(id modelID) { learnt.Delete(id) }, id)
	}
}

// classesOf returns nil unless model is known to have learnt classes that have names.
func classesOf(model any) [][]string {
	id, _ := idOf(model)
	found, _ := learnt.Load(id)
	all, _ := found.([][]string)
	if slices.ContainsFunc(all, func(names []string) bool { return len(names) > 0 }) {
		return all
	}
	return nil
}

// noteClasses adds model's classes to the metadata of its weights.
func noteClasses(metadata map[string]string, model any) {
	if names := classesOf(model); names != nil {
		text, _ := json.Marshal(names) // Strings cannot fail.
		metadata[classesKey] = string(text)
	}
}

// learnClasses gives the model the training data's classes. It returns an error if the validation data is known to
// number its own otherwise.
func (r *run) learnClasses() (err error) {
	training := r.loader.Classes()
	if setClasses(r.model, training); r.validation == nil {
		return nil
	}
	validation := r.validation.Classes()
	for k := range min(len(training), len(validation)) {
		err = cmp.Or(err, classes.Agree(training[k], validation[k], "the training data", "the validation data"))
	}
	return ranks.Agree(r.dev, err)
}

// checkNumbers returns an error if a class that model learnt has another number in loader. Classes that it did not
// learn prove nothing, since a loop of the user's may have trained it on them since.
func checkNumbers(model any, loader *data.Loader) error {
	known := classesOf(model)
	if known == nil {
		return nil
	}
	given := loader.Classes()
	for k := range min(len(known), len(given)) {
		numbers := map[string]int{}
		for label, name := range known[k] {
			numbers[name] = label
		}
		for label, name := range given[k] {
			if own, ok := numbers[name]; ok && own != label && (label >= len(known[k]) || known[k][label] != name) {
				return fmt.Errorf("%q is class %d in the model's training data, but %d in this data; %s", name, own, label, classes.Cure)
			}
		}
	}
	return nil
}
