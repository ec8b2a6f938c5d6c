// Package llamacpp translates between a model as llama.cpp keeps it in a GGUF file and as transformers keeps it in a
// folder: metadata to and from config.json and the tokenizer's files, and the names and row orders of tensors.
// It knows nothing of devices.
package llamacpp

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/weft-ml/weft/encoding/gguf"
	"github.com/weft-ml/weft/internal/terminal/plain"
)

// The files of a folder that a GGUF file stands for.
const (
	ConfigName     = "config.json"
	GenerationName = "generation_config.json"
	TokenizerName  = "tokenizer.json"
	InfoName       = "tokenizer_config.json"
	TemplateName   = "chat_template.jinja"
)

// keys reads the metadata under a prefix. It keeps its first error, and notes which keys were asked for.
type keys struct {
	metadata gguf.Metadata
	prefix   string
	asked    map[string]bool
	err      error
}

func newKeys(m gguf.Metadata, prefix string) *keys {
	return &keys{metadata: m, prefix: prefix, asked: map[string]bool{}}
}

func (k *keys) fail(err error) { k.err = cmp.Or(k.err, err) }

func (k *keys) has(key string) bool {
	k.asked[key] = true
	return k.metadata[k.prefix+key] != nil
}

// value returns the value of a key, or otherwise if there is none.
func value[T any](k *keys, key string, otherwise T) T {
	if !k.has(key) {
		return otherwise
	}
	v, ok := k.metadata[k.prefix+key].(T)
	if !ok {
		k.fail(fmt.Errorf("%s is a %T, and must be a %T", k.prefix+key, k.metadata[k.prefix+key], otherwise))
		return otherwise
	}
	return v
}

// int is value for an integer of any size.
func (k *keys) int(key string, otherwise int) int {
	if !k.has(key) {
		return otherwise
	}
	n, ok := k.metadata.Int(k.prefix + key)
	if !ok || n < 0 {
		k.fail(fmt.Errorf("%s must be one whole number, and not negative", k.prefix+key))
		return otherwise
	}
	return n
}

func (k *keys) need(names ...string) {
	for _, key := range names {
		if !k.has(key) {
			k.fail(fmt.Errorf("its metadata has no %s", k.prefix+key))
		}
	}
}

// refuseOthers fails for a key that was not asked for, since it may change what the model computes.
func (k *keys) refuseOthers() {
	for _, key := range slices.Sorted(maps.Keys(k.metadata)) {
		if rest, under := strings.CutPrefix(key, k.prefix); under && !k.asked[rest] {
			k.fail(unsupported("the key %.80q", key))
		}
	}
}

func unsupported(format string, args ...any) error {
	return plain.Reword(errors.ErrUnsupported, fmt.Sprintf(format, args...)+" is not implemented")
}

func only(err error, names []string) error {
	return fmt.Errorf("%w, only %s", err, strings.Join(slices.Sorted(slices.Values(names)), ", "))
}
