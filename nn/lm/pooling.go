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
}

// poolingModes has the modes that are implemented, by the older spelling as a flag.
var poolingModes = map[string]string{
	"pooling_mode_cls_token": "cls", "pooling_mode_mean_tokens": "mean", "pooling_mode_max_tokens": "max",
	"pooling_mode_mean_sqrt_len_tokens": "mean_sqrt_len_tokens",
}

func readPooling(f *folder) (p pooling, err error) {
	var modules []struct{ Path, Type string }
	var prompts object
	var sentence struct {
		Limit     int  `json:"max_seq_length"`
		LowerCase bool `json:"do_lower_case"`
	}
	err = cmp.Or(f.decode(modulesName, &modules), f.decode(sentenceName, &sentence), f.decode(promptsName, &prompts),
		f.named(promptsName, prompts.refuse(map[string]string{"default_prompt_name": `null`})))
	p = pooling{mode: "mean", limit: f.spec.Context, lowerCase: sentence.LowerCase}
	var tokenizer struct {
		Limit float64 `json:"model_max_length"` // 1e30 if there is none
	}
	if sentence.Limit > 0 {
		p.limit = min(p.limit, sentence.Limit)
	} else if f.decode(tokenizerInfo, &tokenizer) == nil && tokenizer.Limit >= 1 {
		p.limit = int(min(float64(p.limit), tokenizer.Limit))
	}
	for i := 0; err == nil && i < len(modules); i++ {
		switch m := modules[i]; m.Type[strings.LastIndex(m.Type, ".")+1:] {
		case "Transformer":
		case "Pooling":
			p.mode, err = readPoolingMode(f, path.Join(m.Path, configName))
		case "Normalize":
			p.normalise = true
		default:
			err = f.named(modulesName, unsupported("the module %.80q", m.Type))
		}
	}
	return p, err
}

func readPoolingMode(f *folder, name string) (string, error) {
	if !filepath.IsLocal(name) {
		return "", f.named(modulesName, fmt.Errorf("the path %.80q leaves the folder", name))
	}
	var given object
	if err := cmp.Or(f.read(name), f.decode(name, &given)); err != nil {
		return "", err
	}
	var modes []string
	for _, key := range slices.Sorted(maps.Keys(given)) {
		var mode string
		switch value := given[key]; {
		case key == "pooling_mode" && json.Unmarshal(value, &mode) == nil:
			modes = append(modes, mode)
		case key == "pooling_mode":
			modes = append(modes, string(value))
		case strings.HasPrefix(key, "pooling_mode_") && string(value) == "true":
			modes = append(modes, cmp.Or(poolingModes[key], key))
		}
	}
	switch {
	case len(modes) == 0:
		return "", f.named(name, errors.New("it names no pooling mode"))
	case len(modes) > 1 || !slices.Contains(slices.Collect(maps.Values(poolingModes)), modes[0]):
		return "", f.named(name, unsupported("pooling by %.80q", strings.Join(modes, " and ")))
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
		return x.Div(x.Norm(2, 1, ops.Keep).Clamp(1e-12, nil))
	}
	return x
}
