package lm

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/weft-ml/weft/nn/lm/internal/jsonfile"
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
	dir   string
	files map[string][]byte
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
	f := &folder{dir: dir, files: map[string][]byte{}}
	err := f.read(configName)
	if err != nil {
		if _, adapter := os.Stat(f.path("adapter_config.json")); adapter == nil {
			return nil, fmt.Errorf("%s: %w; merge it with PEFT's merge_and_unload", dir, unsupported("a folder with only an adapter"))
		}
		return nil, err
	}
	if f.spec, err = parseConfig(f.files[configName]); err != nil {
		return nil, f.named(configName, err)
	}
	for _, name := range companions {
		if err := f.read(name); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return nil, err
		}
	}
	return f, nil
}

func (f *folder) path(name string) string { return filepath.Join(f.dir, filepath.FromSlash(name)) }

func (f *folder) named(name string, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%s: %w", f.path(name), err)
}

func (f *folder) read(name string) error {
	text, err := jsonfile.Read(f.path(name), jsonfile.MaxSettings)
	if err == nil {
		f.files[name] = text
	}
	return err
}

// decode reads a file, if there is one of that name, into each of the values.
func (f *folder) decode(name string, values ...any) error {
	text, ok := f.files[name]
	for i := 0; ok && i < len(values); i++ {
		if err := jsonfile.Unmarshal(text, values[i]); err != nil {
			return f.named(name, err)
		}
	}
	return nil
}
