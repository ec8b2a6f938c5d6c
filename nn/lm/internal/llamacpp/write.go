package llamacpp

import (
	"cmp"
	"encoding/json"
	"maps"
	"math"
	"slices"
	"strings"

	"github.com/weft-ml/weft/encoding/array"
	"github.com/weft-ml/weft/encoding/gguf"
	"github.com/weft-ml/weft/nn/internal/jsonfile"
	"github.com/weft-ml/weft/nn/lm/tokenizer"
)

// A Model is what is written to a GGUF file, in the terms of transformers.
type Model struct {
	Config    jsonfile.Object // in the spelling of transformers 4, with the sizes under Llama's names and all defaults filled in
	Slides    []bool          // whether each layer has a sliding window
	Folder    jsonfile.Folder // for the settings of generation and of the tokenizer
	Tokenizer *tokenizer.Tokenizer
	Weights   []gguf.Entry // as [Weights] has them, or with the experts as in transformers 5; vectors are F32
	Recipe    Recipe       // that chose their types, if one did
}

// A Translation is a model as a GGUF file has it.
type Translation struct {
	Metadata gguf.Metadata
	Tensors  []gguf.Entry

	// Config is the config.json that the file stands for. Where that means something else than the model's own,
	// GGUF has no way to say what the model does.
	Config []byte
}

// A configWriter makes the metadata of a config.json.
type configWriter struct {
	*Model
	Translation
	prefix string
}

// Translate returns the metadata and tensors of a model.
func Translate(m *Model) (Translation, error) {
	name, err := architectureOf(setIn[string](m.Config, "model_type"))
	if err != nil {
		return Translation{}, err
	}
	a, c := architectures[name], &configWriter{Model: m, prefix: name + "."}
	c.Metadata = gguf.Metadata{architectureKey: name, "general.type": "model", "general.quantization_version": uint32(2)}
	if m.Recipe != (Recipe{}) {
		c.Metadata["general.file_type"] = m.Recipe.fileType
	}
	write(c.Metadata, c.prefix, m.Config, slices.Concat(sizes, a.settings, []setting{
		{"vocab_size", "vocab_size", whole}, {"attention.value_length", "head_dim", whole},
	}))
	if c.writeRotary(); a.write != nil {
		a.write(c)
	}
	if window, context := c.int("sliding_window"), c.int("max_position_embeddings"); slices.Contains(m.Slides, true) && c.Metadata[c.prefix+"attention.sliding_window"] == nil {
		c.Metadata[c.prefix+"context_length"] = uint32(min(window, context)) // Within that, the model is the same without its window.
	}
	tensors, err := a.rename(m.Weights, c.int("head_dim"))
	if err := cmp.Or(err, addTokenizer(c.Metadata, m.Tokenizer, c.int("vocab_size"))); err != nil {
		return Translation{}, err
	}
	c.Tensors = append(c.Tensors, tensors...)
	if err := c.writeSettings(); err != nil {
		return Translation{}, err
	}
	_, _, config, err := readConfig(c.Metadata, c.Tensors)
	if err == nil {
		if a.headed { // A copy of the embedding is the same model.
			config["tie_word_embeddings"] = setIn[bool](m.Config, "tie_word_embeddings")
		}
		c.Translation.Config, err = json.Marshal(config)
	}
	return c.Translation, err
}

// setIn returns the value of a key, or zero if it has none of that type.
func setIn[T any](o jsonfile.Object, key string) (value T) {
	_ = jsonfile.Unmarshal(o[key], &value)
	return value
}

func (c *configWriter) int(key string) int { return setIn[int](c.Model.Config, key) }

// write adds those of the settings that o has.
func write(m gguf.Metadata, prefix string, o jsonfile.Object, settings []setting) {
	for _, s := range settings {
		switch x := setIn[*float64](o, s.name); {
		case x == nil:
		case s.isWhole:
			m[prefix+s.key] = uint32(*x)
		default:
			m[prefix+s.key] = float32(*x)
		}
	}
}

func (c *configWriter) writeRotary() {
	set := func(key string, value any) { c.Metadata[c.prefix+"rope."+key] = value }
	addFactors := func(name string, factors []float32) {
		data := func() ([]byte, error) { return array.FromSlice(factors).Data, nil }
		c.Tensors = append(c.Tensors, gguf.Entry{Tensor: gguf.Tensor{Name: name, Type: gguf.F32, Shape: []int{len(factors)}}, Data: data})
	}
	theta, scaling := setIn[float64](c.Model.Config, "rope_theta"), setIn[jsonfile.Object](c.Model.Config, "rope_scaling")
	if theta == 0 {
		return
	}
	const originalKey = "original_max_position_embeddings"
	dim := int(float64(c.int("head_dim")) * cmp.Or(setIn[float64](c.Model.Config, "partial_rotary_factor"), 1))
	original, factor := cmp.Or(setIn[int](scaling, originalKey), c.int(originalKey)), setIn[float64](scaling, "factor")
	set("dimension_count", uint32(dim))
	switch kind := cmp.Or(setIn[string](scaling, "rope_type"), setIn[string](scaling, "type")); kind {
	case "yarn":
		set("scaling.original_context_length", uint32(original))
		fallthrough
	case "linear":
		set("scaling.type", kind)
		set("scaling.factor", float32(factor))
	case "llama3":
		low, high, factors := setIn[float64](scaling, "low_freq_factor"), setIn[float64](scaling, "high_freq_factor"), make([]float32, dim/2)
		for i := range factors {
			turns := float64(original) / (2 * math.Pi * math.Pow(theta, float64(2*i)/float64(dim)))
			kept := min(max((turns-low)/(high-low), 0), 1)
			factors[i] = float32(1 / (kept + (1-kept)/factor))
		}
		addFactors(factorsName, factors)
	case "longrope":
		context := c.int("max_position_embeddings")
		magnitude := cmp.Or(setIn[float64](scaling, "attention_factor"), longMagnitude(cmp.Or(int(factor*float64(original)), context), original))
		short, long := setIn[[]float32](scaling, "short_factor"), setIn[[]float32](scaling, "long_factor")
		if magnitude == 1 && slices.Equal(short, long) && c.prefix == "llama." {
			addFactors(factorsName, short)
			return
		}
		set("scaling.type", kind)
		set("scaling.original_context_length", uint32(original))
		set("scaling.attn_factor", float32(magnitude))
		addFactors(shortName, short)
		addFactors(longName, long)
	}
}

func writeWindows(c *configWriter) {
	c.Metadata[c.prefix+"attention.sliding_window_pattern"] = c.Slides
}

// writeSettings adds the special tokens, the chat templates and the settings of sampling.
func (c *configWriter) writeSettings() error {
	var generation, info jsonfile.Object
	if err := cmp.Or(c.Folder.Decode(GenerationName, &generation), c.Folder.Decode("special_tokens_map.json", &info), c.Folder.Decode(InfoName, &info)); err != nil {
		return err
	}
	if generation != nil && !setIn[bool](generation, "do_sample") {
		maps.DeleteFunc(generation, func(key string, _ json.RawMessage) bool {
			return key != "repetition_penalty" && !strings.HasSuffix(key, "_id")
		})
	} else if generation != nil && generation["temperature"] == nil {
		generation.Set("temperature", 1)
	}
	write(c.Metadata, samplingPrefix, generation, sampling)
	if k, ok := c.Metadata[samplingPrefix+"top_k"].(uint32); ok {
		c.Metadata[samplingPrefix+"top_k"] = int32(k)
	}
	if c.Tokenizer == nil {
		return nil
	}

	templates := setIn[[]struct{ Name, Template string }](info, "chat_template")
	if text := cmp.Or(string(c.Folder.Files[TemplateName]), setIn[string](info, "chat_template")); text != "" {
		templates = append(templates, struct{ Name, Template string }{"default", text})
	}
	var others []string
	for _, t := range templates {
		if t.Name == "default" {
			c.Metadata[templateKey] = t.Template
		} else {
			others = append(others, t.Name)
			c.Metadata[templateKey+"."+t.Name], c.Metadata[templateKey+"s"] = t.Template, others
		}
	}
	c.writeRoles(generation, info)
	return nil
}

// writeRoles gives each role, such as "bos", its token, unless the tokenizer's template has.
func (c *configWriter) writeRoles(generation, info jsonfile.Object) {
	set := func(role string, id int) bool {
		key := vocabularyPrefix + role + "_token_id"
		if c.Metadata[key] == nil && 0 <= id && id < c.int("vocab_size") {
			c.Metadata[key] = uint32(id)
		}
		return c.Metadata[key] == uint32(id)
	}
	ids := func(key string) []int {
		for _, o := range []jsonfile.Object{generation, c.Model.Config} {
			if list := setIn[[]int](o, key); list != nil {
				return list
			} else if string(o[key]) != "null" && o[key] != nil {
				return []int{setIn[int](o, key)}
			}
		}
		return nil
	}
	for role, name := range infoRoles {
		if id, ok := c.Tokenizer.ID(cmp.Or(setIn[string](info, name), setIn[struct{ Content string }](info, name).Content)); ok {
			set(role, id)
		}
	}
	for _, id := range ids("bos_token_id") {
		set("bos", id)
	}
	// Those that are known by their names go last, since there is room for only three.
	stops := slices.Clone(ids("eos_token_id"))
	known := func(id int) int { return min(slices.Index(turnEnds, c.Tokenizer.Token(id)), 0) }
	slices.SortStableFunc(stops, func(a, b int) int { return known(a) - known(b) })
	for _, id := range stops {
		_ = set("eos", id) || set("eot", id) || set("eom", id)
	}
}
