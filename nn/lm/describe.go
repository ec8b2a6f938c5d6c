package lm

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"maps"

	"github.com/weft-ml/weft/nn/internal/jsonfile"
	"github.com/weft-ml/weft/ops"
)

// A Config is all that decides a model's output but its weights, so [New] of a model's Config takes that model's
// state and gives its logits.
type Config struct {
	Architecture string    // "gpt2", "llama", "qwen2", "qwen3" or "bert": the model_type of config.json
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

// ReadConfig returns what the config.json of a folder says, without loading any weights.
func ReadConfig(dir string) (Config, error) {
	f, err := readFolder(dir)
	if err != nil {
		return Config{}, err
	}
	return f.spec.Config, nil
}

// Config returns the model's architecture, sizes and settings.
func (t *Transformer) Config() Config {
	c := t.folder.spec.Config
	if held := t.Token.Weight.DType(); held != c.DType {
		c.LoadedAs = held
	}
	return c
}

// text returns the config.json of a new model, which has no dropout and no special tokens unless its Settings do.
func (c Config) text() ([]byte, error) {
	a, err := findArchitecture(c.Architecture)
	if err != nil {
		return nil, err
	}
	var settings object
	if err := jsonfile.Unmarshal([]byte(cmp.Or(c.Settings, "{}")), &settings); err != nil {
		return nil, fmt.Errorf("the Settings of the Config: %w", err)
	}
	if c.Heads > 0 && c.Width%c.Heads != 0 && settings["head_dim"] == nil {
		return nil, undivided(c.Width, c.Heads)
	}
	return c.object(a, settings).Text(), nil
}

// object lays settings over the defaults of a new model, and c's fields over both.
func (c Config) object(a *architecture, settings object) object {
	o := object{}
	set := func(values map[string]any) {
		for key, value := range values {
			o.Set(a.spell(key), value)
		}
	}
	set(map[string]any{"attention_dropout": 0.0, "bos_token_id": nil, "eos_token_id": nil})
	if a.llama {
		set(map[string]any{"head_dim": c.Width / max(c.Heads, 1)})
	} else {
		set(map[string]any{"embd_pdrop": 0.0, "resid_pdrop": 0.0})
	}
	maps.Copy(o, settings)
	set(map[string]any{
		"model_type": c.Architecture, "vocab_size": c.Vocab, "max_position_embeddings": c.Context, "hidden_size": c.Width,
		"intermediate_size": cmp.Or(c.Hidden, 4*c.Width), "num_hidden_layers": c.Layers, "num_attention_heads": c.Heads,
		"dtype": dtypeNames[cmp.Or(c.DType, ops.F32)],
	})
	if a.llama || c.KVHeads != 0 {
		set(map[string]any{"num_key_value_heads": cmp.Or(c.KVHeads, c.Heads)})
	}
	return o
}

// otherSettings returns the Settings of s's Config: all in which s differs from a new model of its sizes.
func (s *spec) otherSettings() string {
	usual, _ := s.decode(s.object(s.architecture, nil)) // It has only numbers that were checked.
	own := s.file
	if own.Tied = s.tied; s.encoder { // It has no head to tie.
		own.Tied = usual.Tied
	}
	theirs, differences := usual.essence(s.architecture), object{}
	for key, value := range own.essence(s.architecture) {
		if !bytes.Equal(value, theirs[key]) || key == "head_dim" && s.Width%s.Heads != 0 {
			differences[s.spell(key)] = value
		}
	}
	if len(differences) == 0 {
		return ""
	}
	text, _ := json.Marshal(differences) // Each value is from json.Marshal.
	return string(text)
}

// essence returns f in one spelling, without dropout, the type, and what is only checked.
func (f configFile) essence(a *architecture) object {
	f.EmbedDropout, f.AttentionDropout, f.ResidualDropout = 0, 0, 0
	f.DType, f.OldDType, f.Window, f.LayerTypes, f.Classes = "", "", 0, nil, nil
	p := f.parameters(f.Context)
	if f.ropeFile = (ropeFile{}); a.llama {
		f.Parameters = &p
	}
	return f.object()
}
