package llamacpp

import (
	"regexp"
	"strconv"

	"github.com/weft-ml/weft/encoding/gguf"
)

// A Recipe chooses a type for each matrix of a model, as llama-quantize does: one for most, and more bits for those that matter most.
type Recipe struct {
	usual    gguf.Type
	mixed    bool   // whether some layers get more bits
	fileType uint32 // its number in general.file_type
}

// Recipes has the recipes by their names.
var Recipes = map[string]Recipe{
	"q8_0": {gguf.Q8_0, false, 7}, "q6_k": {gguf.Q6K, false, 18}, "q5_k_m": {gguf.Q5K, true, 17},
	"q4_k_m": {gguf.Q4K, true, 15}, "q4_0": {gguf.Q4_0, false, 2},
}

// An Outline is what a recipe needs to know of a model.
type Outline struct {
	Layers, Experts int
	Tied            bool // whether the embedding gives the logits
}

// These tell a matrix's role by its name in transformers.
var (
	isSmall     = regexp.MustCompile(`(wpe|position_embeddings|embed_positions|token_type_embeddings|\.gate)\.weight$`) // positions and routers
	isHead      = regexp.MustCompile(`lm_head\.weight$`)
	isEmbedding = regexp.MustCompile(`(embed_tokens|wte)\.weight$`)
	isValues    = regexp.MustCompile(`(v_proj|c_attn)\.weight$`) // perhaps with the queries and keys
	isKeys      = regexp.MustCompile(`\.k_proj\.weight$`)
	isOut       = regexp.MustCompile(`\.o_proj\.weight$`)
	isDown      = regexp.MustCompile(`(down_proj|\.w2|mlp\.c_proj)(\.weight)?$`)
)

// Quantizes reports whether recipes apply to a matrix. The others are kept as they are.
func Quantizes(name string) bool { return !isSmall.MatchString(name) }

// fallbacks has the type to try if rows are no whole number of a type's blocks.
var fallbacks = map[gguf.Type]gguf.Type{
	gguf.Q4K: gguf.Q5_0, gguf.Q5K: gguf.Q5_1, gguf.Q6K: gguf.Q8_0,
	gguf.Q4_0: gguf.F16, gguf.Q5_0: gguf.F16, gguf.Q5_1: gguf.F16, gguf.Q8_0: gguf.F16,
}

// Type returns that of a matrix with rows of so many columns.
func (r Recipe) Type(model Outline, name string, columns int) gguf.Type {
	t := r.wanted(model, name)
	for elements, _ := t.Block(); columns%elements != 0; elements, _ = t.Block() {
		t = fallbacks[t]
	}
	return t
}

func (r Recipe) wanted(model Outline, name string) gguf.Type {
	// The first and last eighths of the layers get more bits, and every third between them.
	layer, _ := strconv.Atoi(parse(name).block)
	favoured := r.mixed && (layer < model.Layers/8 || layer >= 7*model.Layers/8 || (layer-model.Layers/8)%3 == 2)
	mixtral := model.Experts == 8 // whose attention is little of the whole
	switch {
	case r.usual == gguf.Q8_0, mixtral && (isValues.MatchString(name) || isKeys.MatchString(name)):
		return gguf.Q8_0
	case isHead.MatchString(name), model.Tied && isEmbedding.MatchString(name), favoured && (isValues.MatchString(name) || isDown.MatchString(name)):
		return gguf.Q6K
	case mixtral && r.usual == gguf.Q4K && isOut.MatchString(name):
		return gguf.Q5K
	}
	return r.usual
}
