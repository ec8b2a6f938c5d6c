package lm

import (
	"cmp"
	"encoding/json"
	"maps"
	"slices"
)

// A Family says how the models of one model_type are made of layers, and what their files call the weights.
// With [WithFamily], one of your own gets loading, caches, generation, LoRA and saving.
type Family struct {
	Type    string   // the model_type of config.json
	Classes []string // of transformers, of which "architectures" may name any; a saved folder names the first
	Prefix  string   // of the names of the body's weights, such as "model."; a file may leave it out
	Encoder bool     // whether its tokens see those after them too, so that it is not for [Load]

	// Unpacked says that its layers need each text in a row of its own. A [Batch] is then padded to its longest text.
	Unpacked bool

	Section  string            // the object within config.json that has the keys, such as "text_config", if there is one
	Defaults string            // a JSON object with the values of the keys that config.json leaves out
	Spelling map[string]string // the family's own names for the keys that [Builder] reads, such as "n_embd" for "hidden_size"
	Fixed    map[string]string // keys of which only one value, given as JSON, is implemented

	// Build returns the model's layers. It is called more than once. At first it only shows what the model needs, and
	// all Vars are nil, so it must not compute with them. Errors are left to the Builder.
	Build func(b *Builder) *Transformer

	// Classifier returns the head for [LoadClassifier], or nil if there is none of that kind. Without this function, a
	// decoder classifies a text by its last token, with the weight "score".
	Classifier func(b *Builder, perToken bool) *ClassHead
}

// Families returns those that need no [WithFamily]. A changed copy of one is a new family.
func Families() []Family {
	return []Family{
		gpt2(), llama(), mistral(), ministral(), mixtral(), qwen2(), qwen3(), qwen3MoE(),
		gemma2(), gemma3(), gemma3Text(), phi3(), smolLM3(), olmo2(),
		t5(),
		bert(), roberta(), xlmRoberta(), distilBERT(), mpnet(), modernBERT(),
	}
}

// findFamily looks among the user's families first.
func findFamily(name string, own []Family) (*Family, error) {
	var names []string
	for _, f := range slices.Concat(own, Families()) {
		if names = append(names, f.Type); f.Type == name {
			return &f, nil
		}
	}
	slices.Sort(names)
	return nil, only(unsupported("the model_type %.40q", name), names...)
}

// unnest lays the family's section of a config over the rest.
func (f *Family) unnest(config object) error {
	section, err := f.section(config)
	maps.DeleteFunc(section, func(key string, _ json.RawMessage) bool { return slices.Contains(outerKeys, key) })
	maps.Copy(config, section)
	return err
}

// overlay sets keys in a config, each where the family has it. A nil value removes its key.
func (f *Family) overlay(config, changes object) error {
	section, err := f.section(config)
	for key, value := range changes {
		inner := f.Section != "" && !slices.Contains(outerKeys, key)
		if inner {
			section.Put(key, value)
		}
		if !inner || config[key] != nil {
			config.Put(key, value)
		}
	}
	if f.Section != "" {
		config.Set(f.Section, section)
	}
	return err
}

// outerKeys are those that describe the whole of a model with sections.
var outerKeys = []string{"model_type", "architectures", "dtype", "torch_dtype", "tie_word_embeddings"}

func (f *Family) section(config object) (object, error) {
	var section object
	if f.Section == "" {
		return nil, nil
	}
	err := new(keys).decode(config, f.Section, &section)
	if section == nil {
		section = object{}
	}
	return section, err
}

func (f *Family) spell(key string) string { return cmp.Or(f.Spelling[key], key) }
