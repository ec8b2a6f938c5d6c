package lm

import (
	"encoding/json"
	"errors"
	"maps"
	"reflect"
	"slices"
	"strings"

	"github.com/weft-ml/weft/nn"
	"github.com/weft-ml/weft/nn/internal/jsonfile"
)

// keys are those of config.json, and what a build has made of them.
type keys struct {
	given, defaults object
	usual           object // what a new model of the same sizes would be given
	untrained       bool   // whether this is a new model

	read     map[string]bool
	settings object // the keys that were read, and differ from the usual
}

// decode stores in value a key's default, and then what o has for it.
func (k *keys) decode(o object, key string, value any) error {
	for _, text := range []json.RawMessage{k.defaults[key], o[key]} {
		if text == nil {
			continue
		}
		if v := reflect.ValueOf(value).Elem(); string(text) != "null" { // A given list or object is not merged with the default.
			v.SetZero()
		}
		if err := jsonfile.Unmarshal(text, value); err != nil {
			if rest, ok := strings.CutPrefix(err.Error(), "the whole"); ok {
				return errors.New(key + rest)
			}
			return err
		}
	}
	return nil
}

// Read stores a key of config.json, or else its default, in what value points to, as [json.Unmarshal] does. So a null
// clears a pointer or a slice, and leaves any other value at its default.
//
// Of the keys that are known to change a model's output, any that is given and that the family does not read is an error.
func (b *Builder) Read(key string, value any) {
	r, key := b.run, b.run.family.spell(key)
	r.read[key] = true
	b.fail(r.decode(r.given, key, value))
	usual := reflect.New(reflect.TypeOf(value).Elem()).Interface()
	if delete(r.settings, key); r.decode(r.usual, key, usual) != nil || !reflect.DeepEqual(value, usual) {
		r.settings.Set(key, value)
	}
}

func readKey[T any](b *Builder, key string) (value T) {
	b.Read(key, &value)
	return value
}

// IsSet reports whether a key, or else its default, is there and is not null.
func (b *Builder) IsSet(key string) bool { return readKey[any](b, key) != nil }

// Bool returns a key as [Builder.Read] does, or false.
func (b *Builder) Bool(key string) bool { return readKey[bool](b, key) }

// Int returns a key as [Builder.Read] does, or 0.
func (b *Builder) Int(key string) int { return readKey[int](b, key) }

// Float returns a key as [Builder.Read] does, or 0.
func (b *Builder) Float(key string) float64 { return readKey[float64](b, key) }

// Text returns a key as [Builder.Read] does, or "".
func (b *Builder) Text(key string) string { return readKey[string](b, key) }

// Size is [Builder.Int] for a key that must be from 1 to 2²⁴.
func (b *Builder) Size(key string) int { return b.within(key, b.Int(key), maxSize) }

// within returns n, the value of a key, or else fails and returns 1.
func (b *Builder) within(key string, n, most int) int {
	if n < 1 || n > most {
		b.Require(false, "%s is %d, and must be from 1 to %d", b.run.family.spell(key), n, most)
		return 1
	}
	return n
}

// Dropout returns a probability of dropout. In a new model it is 0 unless the Settings have it.
func (b *Builder) Dropout(key string) (chance float64) {
	r, key := b.run, b.run.family.spell(key)
	if r.untrained && r.given[key] == nil {
		b.SaveAs(key, fraction(0))
		return 0
	}
	b.fail(r.decode(r.given, key, &chance))
	b.Require(0 <= chance && chance <= 1, "%s, a probability of dropout, is not from 0 to 1", key)
	return chance
}

var activations = map[string]nn.Activation{
	"gelu": nn.GELU, "gelu_new": nn.GELUTanh, "gelu_fast": nn.GELUTanh, "gelu_pytorch_tanh": nn.GELUTanh,
	"relu": nn.ReLU, "silu": nn.SiLU, "swish": nn.SiLU,
}

// Activation returns the function that a key names, as transformers does.
func (b *Builder) Activation(key string) nn.Layer {
	name := b.Text(key)
	a, ok := activations[name]
	if !ok {
		b.fail(only(unsupported("%s = %.40q", b.run.family.spell(key), name), slices.Sorted(maps.Keys(activations))...))
	}
	return a
}

// The values of layer_types.
const (
	fullAttention    = "full_attention"
	slidingAttention = "sliding_attention"
)

// Slides reports whether layer_types gives a layer a sliding window. Without that key, it returns otherwise.
func (b *Builder) Slides(layer int, otherwise bool) bool {
	if b.run.layerTypes == nil {
		b.Read("layer_types", &b.run.layerTypes)
	}
	types := b.run.layerTypes
	switch {
	case types == nil:
		return otherwise
	case len(types) != b.Layers:
		b.Require(false, "layer_types has %d entries for %d layers", len(types), b.Layers)
		return false
	case types[layer] != fullAttention && types[layer] != slidingAttention:
		b.fail(only(unsupported("layer_types = %.40q", types[layer]), fullAttention, slidingAttention))
	}
	return types[layer] == slidingAttention
}

// SoftCap returns a key that caps scores or logits, or 0 if it is not set.
func (b *Builder) SoftCap(key string) float64 {
	if !b.IsSet(key) {
		return 0
	}
	limit := b.Float(key)
	b.Require(1e-6 <= limit && limit <= 1e9, "%s is %v, and must be null or from 1e-6 to 1e9", key, limit)
	return limit
}

// OwnCode is for a family that was first published with its Python code. It lets auto_map name those modules, which the
// family stands in for. A saved folder has no such code, and so no auto_map.
func (b *Builder) OwnCode(modules ...string) {
	var classes map[string]any
	b.fail(b.run.decode(b.run.given, "auto_map", &classes))
	b.run.read["auto_map"], b.run.saved["auto_map"] = true, nil
	for _, auto := range slices.Sorted(maps.Keys(classes)) {
		class, _ := classes[auto].(string)
		if _, own, ok := strings.Cut(class, "--"); ok { // Before it is the repository that has the code.
			class = own
		}
		if module, _, _ := strings.Cut(class, "."); auto != "AutoTokenizer" && !slices.Contains(modules, module) {
			b.Refuse("auto_map's %.80q", class)
		}
	}
}
