package lm

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"

	"github.com/weft-ml/weft/ops"
)

// The ways in which sentence-transformers pools.
const (
	firstToken   = "cls"
	maxToken     = "max"
	meanToken    = "mean"
	sumOverRoot  = "mean_sqrt_len_tokens"
	weightedMean = "weightedmean"
	lastToken    = "lasttoken"
)

// In the older spelling each mode has a flag, and the results of several are joined in this order.
var (
	poolingModes = []string{firstToken, maxToken, meanToken, sumOverRoot, weightedMean, lastToken}
	poolingFlags = []string{"cls_token", "max_tokens", "mean_tokens", "mean_sqrt_len_tokens", "weightedmean_tokens", "lasttoken"}
)

// readPooling reads the config.json of a Pooling module.
func (s *sentences) readPooling(f *folder, name string) error {
	var given object
	config := struct {
		Prompt bool `json:"include_prompt"`
	}{true}
	if err := cmp.Or(f.Read(name), f.Decode(name, &given, &config)); err != nil {
		return err
	}
	modes, err := readPoolingModes(given)
	s.modes, s.poolsPrompt = modes, config.Prompt
	return f.Named(name, err)
}

func readPoolingModes(given object) (modes []string, err error) {
	if list := given["pooling_mode"]; list != nil { // It overrules the flags, and is one mode or a list of them.
		if list[0] != '[' {
			list = fmt.Appendf(nil, "[%s]", list)
		}
		if json.Unmarshal(list, &modes) != nil {
			return nil, errors.New(`pooling_mode must be a string, such as "mean"`)
		}
		given = nil
	}
	for _, key := range slices.Sorted(maps.Keys(given)) {
		flag, isFlag := strings.CutPrefix(key, "pooling_mode_")
		switch value, i := string(given[key]), slices.Index(poolingFlags, flag); {
		case !isFlag || value == "false" || value == "null":
		case value != "true":
			return nil, fmt.Errorf("%.80q must be true or false, without quotes", key)
		case i < 0:
			modes = append(modes, key)
		default:
			modes = append(modes, poolingModes[i])
			slices.SortFunc(modes, func(a, b string) int { return slices.Index(poolingModes, a) - slices.Index(poolingModes, b) })
		}
	}
	if len(modes) == 0 || len(modes) > len(poolingModes) {
		return nil, fmt.Errorf(`it names %d pooling modes; give it a pooling_mode, such as "mean"`, len(modes))
	}
	for _, mode := range modes {
		if !slices.Contains(poolingModes, mode) {
			return nil, only(unsupported("pooling by %.80q", mode), poolingModes...)
		}
	}
	return modes, nil
}

// pool returns a vector for each text, [texts, width] in at least F32, from its tokens but the first so many.
func (s states) pool(mode string, from int) *ops.Tensor {
	x := s.x.Cast(s.x.DType().Compute())
	at := ops.Arange(x.Device(), s.lengths.DType(), 0, x.Size(1), 1).Unsqueeze(1)
	present := at.Lt(s.lengths.Reshape(-1, 1, 1)).And(at.Ge(from))
	count := s.lengths.Sub(from).Cast(x.DType()).Clamp(1, nil).Unsqueeze(1)
	switch mode {
	case firstToken:
		return x.Select(1, min(from, x.Size(1)-1))
	case lastToken:
		return pick(x, s.lengths.Sub(1).Clamp(0, nil))
	case maxToken:
		return ops.Where(present, x, math.Inf(-1)).Max(1)
	case meanToken:
		return ops.Where(present, x, 0).Sum(1).Div(count)
	case sumOverRoot:
		return ops.Where(present, x, 0).Sum(1).Div(count.Sqrt())
	}
	weights := ops.Where(present, at.Add(1).Cast(x.DType()), 0)
	return ops.Where(present, x, 0).Mul(weights).Sum(1).Div(weights.Sum(1).Clamp(1, nil))
}

// pick returns one token of each text in x [texts, tokens, width].
func pick(x, at *ops.Tensor) *ops.Tensor {
	return x.Index(ops.Arange(x.Device(), at.DType(), 0, x.Size(0), 1), at)
}
