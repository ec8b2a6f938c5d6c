package lm

import (
	"fmt"
	"os"

	"github.com/weft-ml/weft/nn/internal/jsonfile"
	"github.com/weft-ml/weft/nn/lm/tokenizer"
)

const (
	configName      = "config.json"
	generationName  = "generation_config.json"
	tokenizerName   = "tokenizer.json"
	tokenizerInfo   = "tokenizer_config.json"
	tokenMapName    = "special_tokens_map.json"
	addedTokensName = "added_tokens.json"
	weightsName     = "model.safetensors"
)

// companions are the files that are read with a model, if they are there, and saved with it again.
var companions = []string{
	generationName, tokenizerInfo, tokenMapName, addedTokensName, "chat_template.jinja",
	modulesName, sentenceName, promptsName,
}

// A folder is all of a model's files but the tokenizer and the weights that are in use.
type folder struct {
	jsonfile.Folder
	spec  *spec
	heads heads

	tokenizer *tokenizer.Tokenizer // that the files describe, or nil
}

func readFolder(dir string) (*folder, error) {
	if info, err := os.Stat(dir); err != nil {
		return nil, err
	} else if !info.IsDir() {
		return nil, fmt.Errorf("%s is a file; name the folder that has %s and the weights", dir, configName)
	}
	f := &folder{Folder: jsonfile.Folder{Dir: dir, Files: map[string][]byte{}}}
	err := f.Read(configName)
	if err != nil {
		if _, adapter := os.Stat(f.Path("adapter_config.json")); adapter == nil {
			return nil, fmt.Errorf("%s: %w; merge it with PEFT's merge_and_unload", dir, unsupported("a folder with only an adapter"))
		}
		return nil, err
	}
	if f.spec, err = parseConfig(f.Files[configName]); err != nil {
		return nil, f.Named(configName, err)
	}
	return f, f.ReadOptional(companions...)
}
