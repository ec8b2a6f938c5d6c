package hub

import (
	"errors"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/weft-ml/weft/internal/files/shard"
	"github.com/weft-ml/weft/nn/internal/jsonfile"
)

const (
	configName  = "config.json"
	weightsName = "model.safetensors"
	indexName   = weightsName + shard.IndexSuffix
	torchName   = "pytorch_model.bin"

	tokenizerName    = "tokenizer.json"
	generationName   = "generation_config.json"
	preprocessorName = "preprocessor_config.json"
	modulesName      = "modules.json"
	poolingName      = "1_Pooling/config.json"
)

// weightsNames are what a model's weights may be named if they are one file, in the order of preference.
var weightsNames = []string{weightsName, torchName}

// companions are the small files that any model may have besides its config.
var companions = []string{
	tokenizerName, "tokenizer_config.json", "special_tokens_map.json", "added_tokens.json", generationName, "chat_template.jinja",
	modulesName, "sentence_bert_config.json", "config_sentence_transformers.json", poolingName,
}

// dependents returns the files that a snapshot's config and companions show to be worth asking for.
func (c cache) dependents(commit string) (names []string) {
	if c.kind(commit).preprocesses() {
		names = append(names, preprocessorName)
	} else if !exists(c.snapshot(commit, tokenizerName)) {
		if names = append(names, "vocab.txt"); !exists(c.snapshot(commit, "vocab.txt")) {
			names = append(names, "vocab.json", "merges.txt")
		}
	}
	var modules []struct{ Path, Type string }
	text, _ := jsonfile.Read(c.snapshot(commit, modulesName), jsonfile.MaxSettings)
	_ = jsonfile.Unmarshal(text, &modules) // Loading the model will say what is wrong with it.
	for _, m := range modules {
		dense := strings.HasSuffix(m.Type, ".Dense")
		if !isLocal(m.Path) || !dense && !strings.HasSuffix(m.Type, ".Pooling") {
			continue
		}
		names = append(names, path.Join(m.Path, configName))
		if safe := path.Join(m.Path, weightsName); dense {
			if names = append(names, safe); !exists(c.snapshot(commit, safe)) {
				names = append(names, path.Join(m.Path, torchName))
			}
		}
	}
	return names
}

// A kind is what a config says of the files that its model may have.
type kind struct {
	Type          string   `json:"model_type"`
	Architectures []string `json:"architectures"`
	Channels      int      `json:"num_channels"`
	MelBins       int      `json:"num_mel_bins"`
}

func (c cache) kind(commit string) (k kind) {
	text, _ := jsonfile.Read(c.snapshot(commit, configName), jsonfile.MaxSettings)
	_ = jsonfile.Unmarshal(text, &k) // Loading the model will say what is wrong with it.
	return k
}

// is reports whether the name of one of the model's classes has one of the endings.
func (k kind) is(endings ...string) bool {
	return slices.ContainsFunc(endings, func(ending string) bool {
		return slices.ContainsFunc(k.Architectures, func(class string) bool { return strings.HasSuffix(class, ending) })
	})
}

// preprocesses reports whether the model takes pictures or sound.
func (k kind) preprocesses() bool {
	return k.Channels > 0 || k.MelBins > 0 || k.Type == "resnet" || k.Type == "vit" || k.is("ForImageClassification")
}

func (k kind) generates() bool { return k.is("ForCausalLM", "LMHeadModel", "ForConditionalGeneration") }

// embeds reports whether the model is of a class that sentence-transformers pools.
func (k kind) embeds() bool {
	return !k.preprocesses() && !k.generates() && !k.is("Classification") && (k.Type == "bert" || k.is("Model", "ForMaskedLM"))
}

// readShards returns the files that the index of the weights named whole lists.
func (c cache) readShards(commit, whole string) ([]string, error) {
	var index shard.Index
	text, err := jsonfile.Read(c.snapshot(commit, whole+shard.IndexSuffix), jsonfile.MaxSettings)
	if err != nil {
		return nil, err
	}
	if err := jsonfile.Unmarshal(text, &index); err != nil {
		return nil, fmt.Errorf("it is not an index: %w", err)
	}
	shards := slices.Compact(slices.Sorted(maps.Values(index.Shards)))
	if len(shards) == 0 {
		return nil, errors.New("its weight_map names no shard")
	}
	for _, name := range shards {
		if !isLocal(name) {
			return nil, fmt.Errorf("the shard name %q leaves the folder", name)
		}
		if path.Ext(name) != path.Ext(whole) {
			return nil, fmt.Errorf("the shard %q is not a %s file", name, path.Ext(whole))
		}
	}
	return shards, nil
}
