package lm

import (
	"cmp"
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
		gpt2(), llama(), qwen2(), qwen3(),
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

func (f *Family) spell(key string) string { return cmp.Or(f.Spelling[key], key) }
