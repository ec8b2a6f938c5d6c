package llamacpp

import (
	"cmp"
	"encoding/json"
	"fmt"
	"math"
	"slices"

	"github.com/weft-ml/weft/encoding/array"
	"github.com/weft-ml/weft/encoding/gguf"
)

const architectureKey = "general.architecture"

// A setting is a number that the metadata and config.json both have.
type setting struct {
	key, name string // in the metadata, after a prefix, and in the JSON file
	isWhole   bool
}

const whole, number = true, false

var (
	sizes = []setting{
		{"context_length", "max_position_embeddings", whole}, {"embedding_length", "hidden_size", whole}, {"block_count", "num_hidden_layers", whole},
		{"feed_forward_length", "intermediate_size", whole}, {"attention.head_count", "num_attention_heads", whole},
		{"attention.head_count_kv", "num_key_value_heads", whole}, {"attention.key_length", "head_dim", whole},
		{"attention.layer_norm_rms_epsilon", "rms_norm_eps", number}, {"attention.layer_norm_epsilon", "layer_norm_epsilon", number},
		{"rope.freq_base", "rope_theta", number},
	}
	window   = setting{"attention.sliding_window", "sliding_window", whole}
	logitCap = setting{"final_logit_softcapping", "final_logit_softcapping", number}

	sampling = []setting{
		{"temp", "temperature", number}, {"top_k", "top_k", whole}, {"top_p", "top_p", number}, {"min_p", "min_p", number},
		{"penalty_repeat", "repetition_penalty", number},
	}
)

const samplingPrefix = "general.sampling."

// copy sets in o those of the settings that are given. A size of 0 is none.
func (k *keys) copy(o object, settings ...setting) {
	for _, s := range settings {
		switch {
		case !k.has(s.key):
		case !s.isWhole:
			o[s.name] = k.float(s.key, 0)
		case k.int(s.key, 0) > 0:
			o[s.name] = k.int(s.key, 0)
		}
	}
}

// float is [value] for a finite float32, which JSON spells as short as its writer did.
func (k *keys) float(key string, otherwise float32) float32 {
	x := value(k, key, otherwise)
	if x-x != 0 {
		k.fail(fmt.Errorf("%s is %v", k.prefix+key, x))
		return otherwise
	}
	return x
}

// The tensors whose numbers divide the frequencies of rotary positions: always, or by the length of the text.
const (
	factorsName = "rope_freqs.weight"
	shortName   = "rope_factors_short.weight"
	longName    = "rope_factors_long.weight"
)

// A configReader makes a config.json.
type configReader struct {
	*keys
	config                     object
	tensors                    map[string]gguf.Entry
	layers, headDim, headWidth int // headWidth is the model's width over its heads
}

// maxLayers is above what package lm takes, so that the error is that package's.
const maxLayers = 1 << 16

// readConfig returns the architecture of a file, and the width of its heads and its config.json.
func readConfig(m gguf.Metadata, entries []gguf.Entry) (a *architecture, headDim int, config object, err error) {
	general := newKeys(m, "")
	general.need(architectureKey)
	name, kind := value(general, architectureKey, ""), value(general, "general.type", "model")
	if kind != "model" {
		general.fail(unsupported("loading a GGUF file of the type %.40q, and not a whole model,", kind))
	}
	if a, err = findArchitecture(name); cmp.Or(general.err, err) != nil {
		return nil, 0, nil, cmp.Or(general.err, err)
	}
	c := &configReader{keys: newKeys(m, name+"."), config: object{"model_type": a.types[0]}, tensors: map[string]gguf.Entry{}}
	for _, e := range entries {
		c.tensors[e.Name] = e
	}
	c.readSizes(a)
	if c.readRotary(); a.read != nil && c.err == nil {
		a.read(c)
	}
	// These are said again by the tensors, or are only notes.
	for _, key := range []string{"vocab_size", "expert_shared_feed_forward_length", "rope.scaling.finetuned", "tensor_data_layout"} {
		c.has(key)
	}
	if pools := c.int("pooling_type", 0) != 0; !value(c.keys, "attention.causal", true) || pools {
		c.fail(unsupported("a GGUF file of an embedder, which pools or is not causal,"))
	}
	c.refuseOthers()
	return a, c.headDim, c.config, c.err
}

func (c *configReader) readSizes(a *architecture) {
	c.need("context_length", "embedding_length", "block_count", "attention.head_count")
	if !c.has("attention.layer_norm_epsilon") {
		c.need("attention.layer_norm_rms_epsilon")
	}
	c.config["sliding_window"], c.config["rope_theta"] = nil, 10000
	c.copy(c.config, slices.Concat(sizes, a.settings)...)
	heads := max(c.int("attention.head_count", 1), 1)
	c.layers, c.headWidth = min(c.int("block_count", 0), maxLayers), c.int("embedding_length", 0)/heads
	c.headDim = c.int("attention.key_length", c.headWidth)
	c.config["head_dim"], c.config["num_key_value_heads"] = c.headDim, c.int("attention.head_count_kv", heads)
	if c.int("attention.value_length", c.headDim) != c.headDim {
		c.fail(unsupported("a model whose keys and values differ in length"))
	}
	if c.config["num_local_experts"] != nil {
		c.config["model_type"] = a.types[len(a.types)-1]
	}

	has := func(name string) bool { return c.tensors[name].Name != "" }
	if shape := c.tensors["token_embd.weight"].Shape; len(shape) == 2 {
		c.config["vocab_size"] = shape[0]
	} else {
		c.fail(fmt.Errorf("it has no matrix token_embd.weight among its %d tensors", len(c.tensors)))
	}
	c.config["tie_word_embeddings"] = !has("output.weight")
	c.config["attention_bias"], c.config["mlp_bias"] = has("blk.0.attn_output.bias"), has("blk.0.ffn_down.bias")
}

func (c *configReader) readRotary() {
	if dim := c.int("rope.dimension_count", c.headDim); dim != c.headDim && c.headDim > 0 {
		part := float64(dim) / float64(c.headDim)
		if int(part*float64(c.headDim)) < dim {
			part = math.Nextafter(part, 2)
		}
		c.config["partial_rotary_factor"] = part
	}
	context := c.int("context_length", 0)
	original, kind := c.int("rope.scaling.original_context_length", context), value(c.keys, "rope.scaling.type", "linear")
	factor := cmp.Or(c.float("rope.scaling.factor", c.float("rope.scale_linear", 1)), 1)
	magnitude, usual := float64(c.float("rope.scaling.attn_factor", 1)), 1.0
	if !slices.Contains([]string{"none", "linear", "yarn", "longrope"}, kind) {
		c.fail(unsupported("the rotary scaling %.40q", kind))
	} else if kind == "none" {
		factor = 1
	}

	scaling := object{}
	switch always, short, long := c.factors(factorsName), c.factors(shortName), c.factors(longName); {
	case (always != nil || short != nil || long != nil) && factor != 1:
		c.fail(unsupported("a rotary scaling on top of a tensor of factors"))
	case always != nil: // This is Llama 3's scaling, whose parameters are lost. LongRoPE can say any factors.
		scaling, original = object{"rope_type": "longrope", "short_factor": always, "long_factor": always}, context
	case short != nil || long != nil:
		scaling = object{"rope_type": "longrope", "short_factor": short, "long_factor": long}
		usual = longMagnitude(context, original)
	case kind == "yarn":
		scaling = object{"rope_type": kind, "factor": factor, "original_max_position_embeddings": original}
		c.copy(scaling, setting{"rope.scaling.yarn_beta_fast", "beta_fast", number}, setting{"rope.scaling.yarn_beta_slow", "beta_slow", number})
		scaling["truncate"], usual = value(c.keys, "rope.scaling.yarn_truncate", true), 1+0.1*math.Log(max(float64(factor), 1))
		magnitude *= float64(c.float("rope.scaling.yarn_attn_factor", float32(usual)))
	case factor != 1:
		scaling = object{"rope_type": "linear", "factor": factor}
	}
	if math.Abs(magnitude-usual) > 1e-6 {
		scaling["attention_factor"] = magnitude
	}
	if c.config["original_max_position_embeddings"] = original; len(scaling) > 0 {
		c.config["rope_scaling"] = scaling
	}
}

// longMagnitude is LongRoPE's usual attention_factor.
func longMagnitude(context, original int) float64 {
	if context <= original {
		return 1
	}
	return math.Sqrt(1 + math.Log(float64(context)/float64(original))/math.Log(float64(original)))
}

// factors returns a short tensor of positive numbers, or nil if there is none of that name.
func (c *configReader) factors(name string) []float32 {
	e, found := c.tensors[name]
	if !found {
		return nil
	}
	if e.Type != gguf.F32 || len(e.Shape) != 1 || e.Shape[0] > c.headDim {
		c.fail(fmt.Errorf("%s is %v%v, and must be a vector of f32 with one for each pair of a head", name, e.Type, e.Shape))
		return nil
	}
	data, err := e.Data()
	c.fail(err)
	values, _ := array.ToSlice[float32](array.Array{DType: array.F32, Shape: []int{len(data) / 4}, Data: data})
	if slices.ContainsFunc(values, func(x float32) bool { return !(x > 0 && x <= math.MaxFloat32) }) {
		c.fail(fmt.Errorf("%s must have only positive numbers", name))
	}
	return values
}

// pattern returns a flag for each layer: those of a key, or else false for the last of each period, which the key may give.
func (c *configReader) pattern(key string, period int) []bool {
	if flags, ok := c.metadata[c.prefix+key].([]bool); c.has(key) && ok {
		return flags
	}
	period = c.int(key, period)
	flags := make([]bool, c.layers)
	for i := range flags {
		flags[i] = period == 0 || (i+1)%period != 0
	}
	return flags
}

func readSmolLM3(c *configReader) {
	var turns []int
	for _, flag := range c.pattern("attention.rope_pattern", 4) {
		turns = append(turns, map[bool]int{true: 1}[flag])
	}
	c.config["no_rope_layers"] = turns
}

func readQwenExperts(c *configReader) {
	c.need("expert_count", "expert_used_count")
	if c.config["norm_topk_prob"] = true; c.config["moe_intermediate_size"] == nil {
		c.config["moe_intermediate_size"] = c.int("feed_forward_length", 0) / max(c.int("expert_used_count", 1), 1)
	}
}

func readGemma2(c *configReader) {
	if c.config[window.name] == nil {
		c.config[window.name] = 4096
	}
	if c.has("rope.freq_base_swa") && c.float("rope.freq_base_swa", 0) != c.float("rope.freq_base", 10000) {
		c.fail(unsupported("a Gemma 2 with two rotary bases"))
	}
	readGemma(c, 2, 46)
}

func readGemma3(c *configReader) { readGemma(c, 6, 62) }

// readGemma knows the 27B model by its layers, as llama.cpp does, since no key says that it scales its scores differently.
func readGemma(c *configReader, period, layersOf27B int) {
	if c.config["query_pre_attn_scalar"] = c.headDim; c.layers == layersOf27B {
		c.config["query_pre_attn_scalar"] = c.headWidth
	}
	var types []string
	for _, slides := range c.pattern("attention.sliding_window_pattern", period) {
		types = append(types, map[bool]string{true: slidingAttention, false: "full_attention"}[slides && c.config[window.name] != nil])
	}
	c.config["layer_types"] = types
}

const slidingAttention = "sliding_attention"

// Files returns the files of settings, and the tokenizer, of the folder that a GGUF file stands for.
func Files(f *gguf.File) (files map[string][]byte, err error) {
	_, _, config, err := readConfig(f.Metadata(), entriesOf(f))
	if err != nil {
		return nil, err
	}
	v, err := readVocabulary(f.Metadata())
	if err != nil {
		return nil, err
	}
	files, generation, k := map[string][]byte{}, object{}, newKeys(f.Metadata(), samplingPrefix)
	if k.copy(generation, sampling...); k.has("temp") || k.has("top_k") || k.has("top_p") {
		generation["do_sample"] = true
	}
	config["bos_token_id"], config["eos_token_id"], config["pad_token_id"] = nil, []int{}, nil
	if v != nil {
		if config["eos_token_id"] = v.stops(); v.role("bos") >= 0 {
			config["bos_token_id"] = v.role("bos")
		}
		if v.has("suppress_tokens") {
			generation["suppress_tokens"] = value[[]int32](v.keys, "suppress_tokens", nil)
		}
		k.fail(v.addFiles(files))
	}
	generation["bos_token_id"], generation["eos_token_id"] = config["bos_token_id"], config["eos_token_id"]
	config["dtype"] = dtypeName(f)
	for name, o := range map[string]object{ConfigName: config, GenerationName: generation} {
		files[name], err = json.MarshalIndent(o, "", "  ")
		k.fail(err)
	}
	return files, k.err
}

// dtypeName is that of the embedding, or for a quantised one bfloat16, which has the range of any model's activations.
func dtypeName(f *gguf.File) string {
	t, _ := f.Describe("token_embd.weight")
	return cmp.Or(map[gguf.Type]string{gguf.F32: "float32", gguf.F16: "float16"}[t.Type], "bfloat16")
}
