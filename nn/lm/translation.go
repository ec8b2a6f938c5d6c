package lm

import (
	"cmp"
	"fmt"
	"math"
	"reflect"
	"slices"
	"strings"
)

// checkTranslation refuses a GGUF file that would be another model. GGUF has keys for only some of what config.json can say, and
// llama.cpp knows the rest by the architecture's name. So the layers of the file's config are compared with the model's own.
func (r *build) checkTranslation(own *Transformer, config []byte) error {
	family, err := familyOf(config, nil)
	if err != nil {
		return err
	}
	run := new(build)
	read, err := run.run(family, task{}, config)
	if err != nil {
		return fmt.Errorf("a GGUF file of this model could not be loaded: %w", err)
	}
	path := comparison{run.Context}.differ("", reflect.ValueOf(own), reflect.ValueOf(read))
	if !slices.EqualFunc(r.slots, run.slots, func(a, b slot) bool { return slices.Equal(a.shape, b.shape) }) {
		path = cmp.Or(path, ".set of weights")
	}
	if path != "" {
		return fmt.Errorf("%w, since llama.cpp would give it another %s", unsupported("writing this model to a GGUF file"), strings.ToLower(path[1:]))
	}
	return nil
}

// A comparison is of layers without weights, on texts of up to so many tokens.
type comparison struct{ context int }

// onlyInTraining are the fields that a model in evaluation does without.
var onlyInTraining = []string{"Dropout", "Jitter", "Balance", "options"}

// differ returns the path of the first field in which a and b differ, or "".
func (c comparison) differ(path string, a, b reflect.Value) string {
	same := true
	switch {
	case !a.IsValid() || !b.IsValid() || a.Type() != b.Type():
		same = !a.IsValid() && !b.IsValid()
	case a.Type() == reflect.TypeFor[Rotary]():
		same = slices.EqualFunc(c.rotations(a.Addr().Interface().(*Rotary)), c.rotations(b.Addr().Interface().(*Rotary)), alike)
	case a.Kind() == reflect.Pointer || a.Kind() == reflect.Interface:
		return c.differ(path, a.Elem(), b.Elem())
	case a.Kind() == reflect.Struct:
		for field, value := range a.Fields() {
			if slices.Contains(onlyInTraining, field.Name) {
				continue
			}
			if found := c.differ(path+"."+field.Name, value, b.FieldByIndex(field.Index)); found != "" {
				return found
			}
		}
	case a.Kind() == reflect.Slice:
		for i := range min(a.Len(), b.Len()) {
			if found := c.differ(fmt.Sprintf("%s.%d", path, i), a.Index(i), b.Index(i)); found != "" {
				return found
			}
		}
		same = a.Len() == b.Len()
	case a.CanFloat():
		same = alike(a.Float(), b.Float())
	case strings.HasSuffix(path, ".Window"):
		same = min(cmp.Or(int(a.Int()), c.context), c.context) == min(cmp.Or(int(b.Int()), c.context), c.context)
	default:
		same = a.IsZero() && b.IsZero() || a.Comparable() && a.Equal(b)
	}
	if same {
		return ""
	}
	return path
}

// rotations returns the numbers that decide what r does within the context.
func (c comparison) rotations(r *Rotary) []float64 {
	numbers, table := []float64{r.magnitude}, r.table[:r.dim]
	if p := r.parameters; (p.Type == longRope || p.Type == dynamicRope) && p.Context < c.context && !slices.Equal(table, r.table[r.dim:]) {
		numbers, table = append(numbers, float64(p.Context)), r.table
	}
	for _, x := range table {
		numbers = append(numbers, float64(x))
	}
	return numbers
}

// alike allows for a few roundings to float32.
func alike(a, b float64) bool { return math.Abs(a-b) <= 1e-6*math.Abs(a) }
