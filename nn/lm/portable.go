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

// savedConfig returns the config.json of a folder that is saved in a type.
func (f *folder) savedConfig(dtype ops.DType) ([]byte, error) {
	var config object
	if err := f.Decode(configName, &config); err != nil {
		return nil, err
	}
	if err := f.family.overlay(config, f.spec.saved); err != nil {
		return nil, err
	}
	config.Set("dtype", dtypeNames[dtype])
	config["torch_dtype"] = config["dtype"]
	return config.Text(), nil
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
		// Version 4 would add token_type_ids, which GPT-2 takes for more tokens and most others refuse, and version 5 would not.
		if names := []string{"input_ids", "attention_mask"}; info["model_input_names"] == nil {
			if f.givesTypes() {
				names = append(names, "token_type_ids")
			}
			info.Set("model_input_names", names)
		}
	}
	if bytes.HasPrefix(given.Extra, []byte("[")) {
		info["additional_special_tokens"] = info["extra_special_tokens"]
		delete(info, "extra_special_tokens")
	}
	return info.Text()
}
