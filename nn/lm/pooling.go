package lm

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"math"
	"path"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/weft-ml/weft/ops"
)

// The files of sentence-transformers.
const (
	modulesName  = "modules.json"
	sentenceName = "sentence_bert_config.json"
	promptsName  = "config_sentence_transformers.json"
)

// pooling is what sentence-transformers does before and after BERT.
type pooling struct {
	mode      string // a value of poolingModes
	normalise bool
	limit     int // of tokens
	lowerCase bool
	cutStart  bool // a text that is too long loses its start, not its end
	width     int  // to which a vector is cut, or zero
}

// poolingModes has the modes that are implemented, by the older spelling as a flag.
var poolingModes = map[string]string{
	"pooling_mode_cls_token": "cls", "pooling_mode_mean_tokens": "mean", "pooling_mode_max_tokens": "max",
	"pooling_mode_mean_sqrt_len_tokens": "mean_sqrt_len_tokens",
}

// fixedSentence are the settings of sentence_bert_config.json of which only one value is implemented.
var fixedSentence = map[string]string{
	"transformer_task": `"feature-extraction"`, "module_output_name": `"token_embeddings"`, "tokenizer_name_or_path": `null`,
	"model_args": `{}`, "tokenizer_args": `{}`, "config_args": `{}`,
	"model_kwargs": `{}`, "processor_kwargs": `{}`, "config_kwargs": `{}`, "processing_kwargs": `{}`,
	"query_length": `null`, "document_length": `null`, "query_expansion": `null`,
}

func readPooling(f *folder) (p pooling, err error) {
	var modules []struct{ Path, Type string }
	var sentenceKeys, modelKeys object
	var sentence struct {
		Limit     int  `json:"max_seq_length"`
		LowerCase bool `json:"do_lower_case"`
	}
	var model struct {
		Width int `json:"truncate_dim"`
	}
	var tokenizer struct {
		Limit json.RawMessage `json:"model_max_length"` // 1e30 or Infinity if there is none
		Side  string          `json:"truncation_side"`
	}
	if err := cmp.Or(f.Decode(modulesName, &modules), f.Decode(sentenceName, &sentence, &sentenceKeys),
		f.Decode(promptsName, &model, &modelKeys), f.Decode(tokenizerInfo, &tokenizer)); err != nil {
		return p, err
	}
	err = cmp.Or(f.Named(sentenceName, refuse(sentenceKeys, fixedSentence)),
		f.Named(promptsName, refuse(modelKeys, map[string]string{"default_prompt_name": `null`})))
	p = pooling{mode: "mean", limit: f.spec.Context, lowerCase: sentence.LowerCase, cutStart: tokenizer.Side == "left", width: model.Width}
	limit, notNumber := strconv.ParseFloat(string(tokenizer.Limit), 64)
	if errors.Is(notNumber, strconv.ErrSyntax) && tokenizer.Limit != nil && string(tokenizer.Limit) != "null" {
		err = f.Named(tokenizerInfo, errors.New("model_max_length must be a number, without quotes"))
	}
	if side := tokenizer.Side; side != "" && side != "left" && side != "right" {
		err = f.Named(tokenizerInfo, fmt.Errorf(`truncation_side is %.40q, and must be "left" or "right"`, side))
	}
	if sentence.Limit > 0 {
		p.limit = min(p.limit, sentence.Limit)
	} else if limit >= 1 {
		p.limit = int(min(float64(p.limit), limit))
	}
	for i := 0; err == nil && i < len(modules); i++ {
		switch m := modules[i]; m.Type[strings.LastIndex(m.Type, ".")+1:] {
		case "Transformer":
			if path.Clean(m.Path) != "." {
				err = fmt.Errorf("%w; move its files up beside this one, and make the path empty", f.Named(modulesName, unsupported("a Transformer in %.80q", m.Path)))
			}
		case "Pooling":
			p.mode, err = readPoolingMode(f, path.Join(m.Path, configName))
		case "Normalize":
			p.normalise = true
		default:
			err = f.Named(modulesName, only(unsupported("the module %.80q", m.Type), "Transformer", "Pooling", "Normalize"))
		}
	}
	return p, err
}

func readPoolingMode(f *folder, name string) (string, error) {
	if !filepath.IsLocal(name) {
		return "", f.Named(modulesName, fmt.Errorf("the path %.80q leaves the folder", name))
	}
	var given object
	if err := cmp.Or(f.Read(name), f.Decode(name, &given)); err != nil {
		return "", err
	}
	var modes []string
	if list := given["pooling_mode"]; list != nil { // It overrules the flags, and is one mode or a list of them.
		if list[0] != '[' {
			list = fmt.Appendf(nil, "[%s]", list)
		}
		if json.Unmarshal(list, &modes) != nil {
			return "", f.Named(name, errors.New(`pooling_mode must be a string, such as "mean"`))
		}
		given = nil
	}
	for _, key := range slices.Sorted(maps.Keys(given)) {
		switch value := string(given[key]); {
		case !strings.HasPrefix(key, "pooling_mode_") || value == "false" || value == "null":
		case value == "true":
			modes = append(modes, cmp.Or(poolingModes[key], key))
		default:
			return "", f.Named(name, fmt.Errorf("%.80q must be true or false, without quotes", key))
		}
	}
	switch {
	case len(modes) == 0:
		return "", f.Named(name, errors.New(`it names no pooling mode; give it a pooling_mode, such as "mean"`))
	case len(modes) > 1 || !slices.Contains(slices.Collect(maps.Values(poolingModes)), modes[0]):
		return "", f.Named(name, only(unsupported("pooling by %.80q", strings.Join(modes, " and ")), "one of cls, mean, max and mean_sqrt_len_tokens"))
	}
	return modes[0], nil
}

// apply pools x [batch, tokens, width] over the first lengths [batch] tokens.
func (p pooling) apply(x, lengths *ops.Tensor) *ops.Tensor {
	present := ops.Arange(x.Device(), lengths.DType(), 0, x.Size(1), 1).Unsqueeze(1).Lt(lengths.Reshape(-1, 1, 1))
	count := lengths.Cast(x.DType()).Clamp(1, nil).Unsqueeze(1)
	switch p.mode {
	case "cls":
		x = x.Select(1, 0)
	case "max":
		x = ops.Where(present, x, math.Inf(-1)).Max(1)
	case "mean":
		x = ops.Where(present, x, 0).Sum(1).Div(count)
	default:
		x = ops.Where(present, x, 0).Sum(1).Div(count.Sqrt())
	}
	if p.normalise {
		x = x.Div(x.Norm(2, 1, ops.Keep).Clamp(1e-12, nil))
	}
	if 0 < p.width && p.width < x.Size(1) {
		x = x.Narrow(1, 0, p.width)
	}
	return x
}
