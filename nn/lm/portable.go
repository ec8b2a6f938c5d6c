package lm

import (
	"cmp"
	"encoding/json"
	"slices"

	"github.com/weft-ml/weft/ops"
)

// Version 5 of transformers reads the spellings of version 4, which passes over those of version 5 in
// silence. So a saved folder has the older ones.

// savedConfig returns the config.json of a folder that is saved for a class, in a type.
func (f *folder) savedConfig(class string, dtype ops.DType) ([]byte, error) {
	var config object
	var rope ropeFile
	if err := f.decode(configName, &config, &rope); err != nil {
		return nil, err
	}
	if config.set("architectures", []string{class}); !f.spec.encoder {
		config.set("tie_word_embeddings", f.spec.tied)
	}
	config.set("dtype", dtypeNames[dtype])
	config["torch_dtype"] = config["dtype"]
	if f.spec.llama {
		rope.respell(config, f.spec.Context)
	}
	// In version 4, GPT-2's default attention ignores the options that change the scale of the scores.
	if !slices.Equal(f.spec.scales, attentionScales(f.spec.Layers, f.spec.headDim, true, false)) {
		config.set("_attn_implementation", "eager")
	}
	return config.text(), nil
}

// respell writes the rotary parameters to config as rope_theta and rope_scaling.
func (f ropeFile) respell(config object, context int) {
	p, theta := f.parameters()
	delete(config, "rope_parameters")
	config.set("rope_theta", fraction(theta))
	var scaling map[string]any
	if p.kind() != "default" {
		scaling = map[string]any{"rope_type": p.kind(), "factor": fraction(p.Factor)}
	}
	if p.kind() == "llama3" {
		scaling["low_freq_factor"], scaling["high_freq_factor"] = fraction(p.Low), fraction(p.High)
		scaling["original_max_position_embeddings"] = cmp.Or(p.Context, context)
	}
	config.set("rope_scaling", scaling)
}

// fraction returns x as JSON that Python reads as a float, even if it is whole.
func fraction(x float64) json.RawMessage {
	text, _ := json.Marshal(x) // It was read from JSON, and so is finite.
	if !slices.Contains(text, '.') && !slices.Contains(text, 'e') {
		text = append(text, ".0"...)
	}
	return text
}

// savedTokenizerInfo returns the tokenizer_config.json of a saved folder.
func (f *folder) savedTokenizerInfo() []byte {
	const generic = "PreTrainedTokenizerFast" // which uses tokenizer.json as it is
	var info object
	var given struct {
		Class string `json:"tokenizer_class"`
		Extra any    `json:"extra_special_tokens"`
	}
	if f.decode(tokenizerInfo, &info, &given) != nil { // Python reads more than JSON, such as Infinity.
		return f.files[tokenizerInfo]
	}
	if info == nil { // Without the file, transformers would use the architecture's own tokenizer.
		info, given.Class = object{}, generic
	}
	if given.Class == generic || given.Class == "TokenizersBackend" {
		info.set("tokenizer_class", generic)
		// Version 4 would add token_type_ids, which GPT-2 takes for more tokens and the others refuse.
		if info["model_input_names"] == nil && !f.spec.encoder {
			info.set("model_input_names", []string{"input_ids", "attention_mask"})
		}
	}
	if _, isList := given.Extra.([]any); isList {
		info["additional_special_tokens"] = info["extra_special_tokens"]
		delete(info, "extra_special_tokens")
	}
	return info.text()
}
