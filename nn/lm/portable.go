package lm

import (
	"bytes"
	"encoding/json"
	"maps"
	"slices"
	"strings"

	"github.com/weft-ml/weft/nn/lm/tokenizer"
	"github.com/weft-ml/weft/ops"
)

// Version 5 of transformers reads the spellings of version 4, which passes over those of version 5 in
// silence. So a saved folder has the older ones.

// savedConfig returns the config.json of a folder that is saved for a class, in a type.
func (f *folder) savedConfig(class string, dtype ops.DType) ([]byte, error) {
	var config object
	if err := f.Decode(configName, &config); err != nil {
		return nil, err
	}
	if config.Set("architectures", []string{class}); !f.spec.encoder {
		config.Set("tie_word_embeddings", f.spec.tied)
	}
	config.Set("dtype", dtypeNames[dtype])
	config["torch_dtype"] = config["dtype"]
	if f.spec.llama {
		f.spec.file.respell(config, f.spec.Context)
	}
	// In version 4, GPT-2's default attention ignores the options that change the scale of the scores.
	if !slices.Equal(f.spec.scales, attentionScales(f.spec.Layers, f.spec.file.HeadDim, true, false)) {
		config.Set("_attn_implementation", "eager")
	}
	return config.Text(), nil
}

// respell writes the rotary parameters to config as rope_theta and rope_scaling.
func (f ropeFile) respell(config object, context int) {
	p := f.parameters(context)
	delete(config, "rope_parameters")
	config.Set("rope_theta", fraction(p.Theta))
	var scaling map[string]any
	if p.kind() != "default" {
		scaling = map[string]any{"rope_type": p.kind(), "factor": fraction(p.Factor)}
	}
	if p.kind() == "llama3" {
		scaling["low_freq_factor"], scaling["high_freq_factor"] = fraction(p.Low), fraction(p.High)
		scaling["original_max_position_embeddings"] = p.Context
	}
	config.Set("rope_scaling", scaling)
}

// fraction returns x as JSON that Python reads as a float, even if it is whole.
func fraction(x float64) json.RawMessage {
	text, _ := json.Marshal(x) // It was read from JSON, and so is finite.
	if !slices.Contains(text, '.') && !slices.Contains(text, 'e') {
		text = append(text, ".0"...)
	}
	return text
}

// addTokenizer adds a tokenizer to the files of a saved folder. If it replaces the folder's own, the settings of that one
// would change it when it is loaded, so those go.
func (f *folder) addTokenizer(files map[string][]byte, tok *tokenizer.Tokenizer) {
	replaced := f.tokenizer != nil && tok != f.tokenizer && !bytes.Equal(tok.JSON(), f.tokenizer.JSON())
	files[tokenizerName], files[tokenizerInfo] = tok.JSON(), f.savedTokenizerInfo(tok, replaced)
	if replaced {
		delete(files, tokenMapName)
		delete(files, addedTokensName)
	}
}

// changes reports whether a setting of tokenizer_config.json could change a tokenizer that it was not written for.
func changes(key string, value json.RawMessage, tok *tokenizer.Tokenizer) bool {
	if !strings.HasSuffix(key, "_token") {
		return key == "added_tokens_decoder" || strings.HasSuffix(key, "_special_tokens")
	}
	var token string
	_ = json.Unmarshal(value, &token) // An object has flags of its own.
	ids, _ := tok.Encode(token, tokenizer.WithoutTemplate())
	text, _ := tok.Decode(ids, tokenizer.SkipSpecial())
	return len(ids) != 1 || text != "" // It is not a special token already.
}

// savedTokenizerInfo returns the tokenizer_config.json of a saved folder.
func (f *folder) savedTokenizerInfo(tok *tokenizer.Tokenizer, replaced bool) []byte {
	const generic = "PreTrainedTokenizerFast" // which uses tokenizer.json as it is
	var info object
	var given struct {
		Class string          `json:"tokenizer_class"`
		Extra json.RawMessage `json:"extra_special_tokens"`
	}
	if f.Decode(tokenizerInfo, &info, &given) != nil { // A model without a tokenizer.json loads whatever this file says.
		return f.Files[tokenizerInfo]
	}
	if info == nil { // Without the file, transformers would use the architecture's own tokenizer.
		info, given.Class = object{}, generic
	}
	if replaced {
		maps.DeleteFunc(info, func(key string, value json.RawMessage) bool { return changes(key, value, tok) })
		given.Class, given.Extra = generic, nil
	}
	if given.Class == generic || given.Class == "TokenizersBackend" {
		info.Set("tokenizer_class", generic)
		// Version 4 would add token_type_ids, which GPT-2 takes for more tokens and the others refuse.
		if info["model_input_names"] == nil && !f.spec.encoder {
			info.Set("model_input_names", []string{"input_ids", "attention_mask"})
		}
	}
	if bytes.HasPrefix(given.Extra, []byte("[")) {
		info["additional_special_tokens"] = info["extra_special_tokens"]
		delete(info, "extra_special_tokens")
	}
	return info.Text()
}
