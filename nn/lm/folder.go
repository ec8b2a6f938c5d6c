package lm

import (
	"errors"
	"fmt"
	"io/fs"
	"path"
	"slices"

	"github.com/weft-ml/weft/encoding/array"
	"github.com/weft-ml/weft/internal/files/tensorfile"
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
	generationName, tokenizerInfo, tokenMapName, addedTokensName, "chat_template.jinja", "preprocessor_config.json",
	modulesName, sentenceName, promptsName,
}

// A folder is all of a model's files but the tokenizer and the weights that are in use.
type folder struct {
	jsonfile.Folder
	gguf      *ggufFile // that the folder stands for, or nil
	family    *Family
	task      task // that the model is loaded for
	spec      *spec
	sentences *sentences             // nil unless the model embeds or classifies
	kept      map[string]array.Array // the weights that are only saved again

	tokenizer *tokenizer.Tokenizer // that the files describe, or nil
	engines   engines
}

// File returns one of the files of settings that the model was loaded with, such as "tokenizer_config.json", or nil.
func (t *Transformer) File(name string) []byte { return slices.Clone(t.folder.Files[name]) }

// inFS returns the place of the folder at the root of fsys.
func inFS(fsys fs.FS) jsonfile.Folder { return jsonfile.Folder{Dir: "the model", FS: fsys} }

// readFolder reads and checks the files of settings at a place.
func readFolder(place jsonfile.Folder, s *modelSettings) (*folder, error) {
	file, err := findGGUF(place)
	if file != nil {
		place, err = file.folder()
	}
	if err != nil {
		return nil, err
	}
	place.Files = map[string][]byte{}
	f := &folder{Folder: place, task: s.task, gguf: file}
	err = f.Read(configName)
	if err != nil {
		var adapter peftConfig
		if f.Read(adapterConfigName) == nil && f.Decode(adapterConfigName, &adapter) == nil {
			return nil, fmt.Errorf("%s: %w; load its base model, %.200q, and give that the adapter with LoadLoRA or -adapter",
				f.Dir, unsupported("a folder with only an adapter"), adapter.Base)
		}
		return nil, err
	}
	if f.family, err = familyOf(f.Files[configName], s.families); err == nil {
		_, err = f.build(new(build))
	}
	if err != nil {
		return nil, f.Named(configName, err)
	}
	return f, f.ReadOptional(companions...)
}

func (f *folder) openWeights() (tensorfile.File, error) {
	if f.gguf != nil {
		return f.gguf.weights()
	}
	return openIn(f.Folder, ".")
}

// openIn opens a file or a folder of weights within f.
func openIn(f jsonfile.Folder, name string) (tensorfile.File, error) {
	if f.FS != nil {
		return tensorfile.OpenFS(f.FS, path.Clean(name))
	}
	return tensorfile.Open(f.Path(name))
}

// loadTokenizer returns nil if the folder has none.
func (f *folder) loadTokenizer() (t *tokenizer.Tokenizer, err error) {
	if f.FS != nil {
		t, err = tokenizer.LoadFS(f.FS)
	} else {
		t, err = tokenizer.Load(f.Dir)
	}
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	return t, err
}
