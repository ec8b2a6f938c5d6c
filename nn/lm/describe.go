package lm

import (
	"cmp"
	"fmt"
	"maps"
	"strconv"
	"strings"

	"github.com/weft-ml/weft/nn/internal/jsonfile"
	"github.com/weft-ml/weft/ops"
)

// A Config is all that decides a model's output but its weights, so [New] of a model's Config takes that model's
// state and gives its logits.
type Config struct {
	Architecture string    // the model_type of config.json, such as "gpt2", "llama" or "bert"
	Vocab        int       // tokens that there are
	Context      int       // tokens that the model sees at once
	Width        int       // of a token's vector
	Hidden       int       // width of the feed-forward parts; zero means 4·Width
	Layers       int       // blocks
	Heads        int       // of queries
	KVHeads      int       // of keys and values; zero means Heads
	DType        ops.DType // in which the weights are stored; zero means F32
	LoadedAs     ops.DType // in which the model holds them, if that is another type

	// Settings is a JSON object with any other keys of config.json, such as {"tie_word_embeddings": true}, or is empty.
	Settings string
}

// ReadConfig returns what the config.json of a folder says, without loading any weights. It takes [WithFamily].
func ReadConfig(dir string, options ...Option) (Config, error) {
	f, err := readFolder(jsonfile.Folder{Dir: dir}, configure("ReadConfig", "WithFamily", modelSettings{}, options))
	if err != nil {
		return Config{}, err
	}
	return f.spec.Config, nil
}

// Config returns the model's architecture, sizes and settings.
func (t *Transformer) Config() Config {
	c := t.folder.spec.Config
	if held := t.held(); held != c.DType {
		c.LoadedAs = held
	}
	return c
}

// text returns the config.json of a new model, which has no dropout and no special tokens unless its Settings do.
func (c Config) text(family *Family) ([]byte, error) {
	var settings object
	if err := jsonfile.Unmarshal([]byte(cmp.Or(c.Settings, "{}")), &settings); err != nil {
		return nil, fmt.Errorf("the Settings of the Config: %w", err)
	}
	if c.Heads > 0 && c.Width%c.Heads != 0 && settings[family.spell("head_dim")] == nil {
		return nil, undivided(c.Width, c.Heads)
	}
	config := object{}
	err := family.overlay(config, c.object(family, settings))
	return config.Text(), err
}

// object lays settings over the defaults of a new model, and c's fields over both. But where a family works out its
// context from max_position_embeddings, the settings have that.
func (c Config) object(family *Family, settings object) object {
	o := object{}
	set := func(values map[string]any) {
		for key, value := range values {
			o.Set(family.spell(key), value)
		}
	}
	hasDefault := func(key string) bool { return strings.Contains(family.Defaults, strconv.Quote(family.spell(key))) }
	set(map[string]any{"bos_token_id": nil, "eos_token_id": nil, "max_position_embeddings": c.Context})
	if hasDefault("head_dim") {
		set(map[string]any{"head_dim": c.Width / max(c.Heads, 1)})
	}
	maps.Copy(o, settings)
	set(map[string]any{
		"model_type": c.Architecture, "vocab_size": c.Vocab, "hidden_size": c.Width,
		"intermediate_size": cmp.Or(c.Hidden, 4*c.Width), "num_hidden_layers": c.Layers, "num_attention_heads": c.Heads,
		"num_key_value_heads": cmp.Or(c.KVHeads, c.Heads), "dtype": dtypeNames[cmp.Or(c.DType, ops.F32)],
	})
	return o
}
