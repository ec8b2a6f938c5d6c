package lm

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"path"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
)

// The files of sentence-transformers.
const (
	modulesName  = "modules.json"
	sentenceName = "sentence_bert_config.json"
	promptsName  = "config_sentence_transformers.json"
)

// sentences is what a folder says is done with a text before the model, and with its vectors afterwards.
type sentences struct {
	limit         int // of tokens
	lowerCase     bool
	types         bool // whether transformers' tokenizer returns token type ids
	prompts       map[string]string
	defaultPrompt string // a key of prompts, or empty

	modes       []string // of pooling
	poolsPrompt bool
	modules     []module // after pooling: Dense and Normalize
	width       int      // to which a vector is cut, or zero

	activation string // the class of torch that a cross-encoder applies to its logit, or empty
}

// givesTypes reports whether the model gets the tokenizer's token type ids.
func (f *folder) givesTypes() bool { return f.spec.typed && f.sentences != nil && f.sentences.types }

// A module is an entry of modules.json.
type module struct{ Path, Type string }

func (m module) class() string { return lastName(m.Type) }
func (m module) isDense() bool { return m.class() == "Dense" }

// fixedModule are the settings of Dense and Normalize of which only one value is implemented.
var fixedModule = map[string]string{"use_residual": `false`, "module_input_name": `"sentence_embedding"`, "module_output_name": `"sentence_embedding"`}

func (m module) check(f *folder) error {
	var keys object
	name := path.Join(m.Path, configName)
	return cmp.Or(f.ReadOptional(name), f.Decode(name, &keys), f.Named(name, refuse(keys, fixedModule)))
}

// lastName returns that of a dotted name of Python.
func lastName(name string) string { return name[strings.LastIndex(name, ".")+1:] }

// fixedSentence returns the settings of sentence_bert_config.json of which only one value is implemented.
func fixedSentence(t task) map[string]string {
	fixed := map[string]string{
		"transformer_task": `"feature-extraction"`, "module_output_name": `"token_embeddings"`, "tokenizer_name_or_path": `null`,
		"model_args": `{}`, "tokenizer_args": `{}`, "config_args": `{}`,
		"model_kwargs": `{}`, "processor_kwargs": `{}`, "config_kwargs": `{}`, "processing_kwargs": `{}`,
		"query_length": `null`, "document_length": `null`, "query_expansion": `null`,
	}
	if t.classifies {
		fixed["transformer_task"], fixed["module_output_name"] = `"sequence-classification"`, `"scores"`
	}
	return fixed
}

func readSentences(f *folder) (*sentences, error) {
	var sentenceKeys object
	var sentence struct {
		Limit      int    `json:"max_seq_length"`
		LowerCase  bool   `json:"do_lower_case"`
		Modalities object `json:"modality_config"`
	}
	var model struct {
		Width      int `json:"truncate_dim"`
		Prompts    map[string]string
		Default    string `json:"default_prompt_name"`
		Activation string `json:"activation_fn"`
	}
	if err := cmp.Or(f.Decode(sentenceName, &sentence, &sentenceKeys), f.Decode(promptsName, &model),
		f.Named(sentenceName, refuse(sentenceKeys, fixedSentence(f.task)))); err != nil {
		return nil, err
	}
	switch _, ok := model.Prompts[model.Default]; {
	case sentence.Modalities["message"] != nil:
		return nil, f.Named(sentenceName, unsupported(`modality_config with "message", which puts texts in a chat template,`))
	case model.Default != "" && !ok:
		return nil, f.Named(promptsName, fmt.Errorf("the default_prompt_name %.40q is not among its prompts", model.Default))
	case model.Prompts[model.Default] != "" && f.task.classifies:
		return nil, f.Named(promptsName, unsupported("a default_prompt_name for a classifier"))
	}
	s := &sentences{
		limit: f.spec.Context, lowerCase: sentence.LowerCase && !f.spec.task.perToken, prompts: model.Prompts, defaultPrompt: model.Default,
		modes: []string{meanToken}, poolsPrompt: true, width: model.Width, activation: model.Activation,
	}
	if strings.HasSuffix(f.spec.class, "ForCausalLM") && f.spec.causal {
		s.modes[0] = lastToken
	}
	err := s.readTokenizer(f)
	if sentence.Limit > 0 {
		s.limit = min(f.spec.Context, sentence.Limit)
	}
	return s, cmp.Or(err, s.readModules(f))
}

// readTokenizer takes what transformers leaves to the tokenizer, and [tokenizer.Tokenizer] to its caller.
func (s *sentences) readTokenizer(f *folder) error {
	var info struct {
		Class  string          `json:"tokenizer_class"`
		Limit  json.RawMessage `json:"model_max_length"` // 1e30 or Infinity if there is none
		Inputs []string        `json:"model_input_names"`
	}
	if err := f.Decode(tokenizerInfo, &info); err != nil {
		return err
	}
	s.types = slices.Contains(info.Inputs, "token_type_ids") || info.Inputs == nil && info.Class != "TokenizersBackend"
	switch limit, err := strconv.ParseFloat(string(info.Limit), 64); {
	case errors.Is(err, strconv.ErrSyntax) && info.Limit != nil && string(info.Limit) != "null":
		return f.Named(tokenizerInfo, errors.New("model_max_length must be a number, without quotes"))
	case limit >= 1:
		s.limit = int(min(float64(s.limit), limit))
	}
	return nil
}

// maxModules is in modules.json.
const maxModules = 64

func (s *sentences) readModules(f *folder) (err error) {
	var modules []module
	if err := f.Decode(modulesName, &modules); err != nil {
		return err
	}
	if len(modules) > maxModules {
		return f.Named(modulesName, fmt.Errorf("it has %d modules, and may have at most %d", len(modules), maxModules))
	}
	pooled := false
	for i := 0; err == nil && i < len(modules); i++ {
		switch m := modules[i]; {
		case m.class() == "Transformer" && path.Clean(m.Path) != ".":
			err = fmt.Errorf("%w; move its files up beside this one, and make the path empty", f.Named(modulesName, unsupported("a Transformer in %.80q", m.Path)))
		case m.class() == "Transformer":
		case f.task.classifies:
			err = f.Named(modulesName, only(unsupported("in a classifier, the module %.80q", m.Type), "Transformer"))
		case !filepath.IsLocal(path.Join(m.Path, configName)):
			err = f.Named(modulesName, fmt.Errorf("the path %.80q leaves the folder", m.Path))
		case m.class() != "Normalize" && path.Clean(m.Path) == "." && (m.isDense() || m.class() == "Pooling"):
			err = f.Named(modulesName, fmt.Errorf("the module %.80q needs a path of its own", m.Type))
		case m.class() == "Pooling" && !pooled:
			pooled, err = true, s.readPooling(f, path.Join(m.Path, configName))
		case pooled && (m.isDense() || m.class() == "Normalize"):
			s.modules, err = append(s.modules, m), m.check(f)
		default:
			err = f.Named(modulesName, only(unsupported("the module %.80q", m.Type), "a Transformer", "one Pooling", "and then Dense and Normalize"))
		}
	}
	return err
}
