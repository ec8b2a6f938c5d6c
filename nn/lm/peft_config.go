package lm

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"math"
	"regexp"
	"slices"

	"github.com/weft-ml/weft/nn/internal/jsonfile"
)

// The files of a PEFT adapter.
const (
	adapterConfigName  = "adapter_config.json"
	adapterWeightsName = "adapter_model.safetensors"
	adapterPickleName  = "adapter_model.bin"
)

// A peftConfig is an adapter_config.json.
type peftConfig struct {
	Type       string             `json:"peft_type"`
	Base       string             `json:"base_model_name_or_path"`
	Rank       int                `json:"r"`
	Alpha      float64            `json:"lora_alpha"`
	Ranks      map[string]int     `json:"rank_pattern"`
	Alphas     map[string]float64 `json:"alpha_pattern"`
	Stabilised bool               `json:"use_rslora"`
	Dropout    float64            `json:"lora_dropout"`
}

// peftKeys are those of a peftConfig, and those that say nothing which the weights do not. Any other that is set
// asks for a variant of LoRA.
var peftKeys = []string{
	"peft_type", "base_model_name_or_path", "r", "lora_alpha", "rank_pattern", "alpha_pattern", "use_rslora", "lora_dropout",
	"task_type", "auto_mapping", "peft_version", "revision", "inference_mode", "target_modules", "exclude_modules", "modules_to_save",
	"layers_to_transform", "layers_pattern", "fan_in_fan_out", "merge_weights", "megatron_core", "qalora_group_size", "eva_config",
	"init_lora_weights", "runtime_config",
}

// harmlessStarts are the values of init_lora_weights that leave the base model as it was.
var harmlessStarts = []string{`null`, `true`, `false`, `"gaussian"`, `"eva"`, `"orthogonal"`}

func readPEFTConfig(f jsonfile.Folder) (*peftConfig, error) {
	c, given := &peftConfig{Rank: 8, Alpha: 8}, object{}
	if err := cmp.Or(f.Read(adapterConfigName), f.Decode(adapterConfigName, c, &given)); err != nil {
		return nil, err
	}
	fixed := map[string]string{}
	for key := range given {
		if !slices.Contains(peftKeys, key) {
			fixed[key] = `false`
		}
	}
	fixed["bias"] = `"none"`
	err := refuse(given, fixed)
	switch {
	case c.Type != "LORA":
		err = only(unsupported("peft_type = %.40q", c.Type), "LORA")
	case given["init_lora_weights"] != nil && !slices.Contains(harmlessStarts, given.Show("init_lora_weights")):
		err = unsupported("init_lora_weights = %.40s, which changes the base model,", given.Show("init_lora_weights"))
	case c.Dropout < 0 || c.Dropout > 1:
		err = errors.New("lora_dropout is not from 0 to 1")
	}
	return c, f.Named(adapterConfigName, err)
}

// of returns the rank and the scale of a module's adapter.
func (c *peftConfig) of(module string) (rank int, scale float64, err error) {
	rank, rankErr := byPattern(c.Ranks, module, c.Rank)
	alpha, alphaErr := byPattern(c.Alphas, module, c.Alpha)
	switch err := cmp.Or(rankErr, alphaErr); {
	case err != nil:
		return 0, 0, err
	case rank < 1 || alpha <= 0:
		return 0, 0, errors.New("r and lora_alpha must be positive")
	case c.Stabilised:
		return rank, alpha / math.Sqrt(float64(rank)), nil
	}
	return rank, alpha / float64(rank), nil
}

// byPattern returns the value of the regular expressions that match the end of a module's name.
func byPattern[T comparable](patterns map[string]T, module string, otherwise T) (T, error) {
	matched := ""
	for _, pattern := range slices.Sorted(maps.Keys(patterns)) {
		switch ok, err := regexp.MatchString(`^(.*\.)?(`+pattern+`)$`, module); {
		case err != nil:
			return otherwise, unsupported("the pattern %.80q", pattern)
		case ok && matched != "" && patterns[pattern] != otherwise:
			return otherwise, fmt.Errorf("the patterns %.80q and %.80q both match %.200q, and differ", matched, pattern, module)
		case ok:
			matched, otherwise = pattern, patterns[pattern]
		}
	}
	return otherwise, nil
}
