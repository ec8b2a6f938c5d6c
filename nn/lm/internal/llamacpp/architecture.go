package llamacpp

import (
	"maps"
	"regexp"
	"slices"
	"strings"
)

// An architecture is one value of general.architecture.
type architecture struct {
	types []string // of transformers; a file is read as the first, or as the last if it has experts
	names names

	// llama.cpp's Llama turns neighbouring elements of a head together, and transformers' turns i with i+dim/2.
	// So the rows of queries and keys are in another order.
	interleaved bool
	shifted     bool // whether gains are stored with the 1 that transformers adds to them
	headed      bool // whether llama.cpp wants output.weight even if it is the embedding

	settings []setting // beyond the common ones
	read     func(c *configReader)
	write    func(c *configWriter)
}

// names has transformers' name of each tensor, less .weight or .bias, by llama.cpp's. A # stands for the number
// of a block. One tensor has the matrices of all experts, and a * stands for the number of one.
type names map[string]string

func (n names) with(block names) names {
	all := maps.Clone(n)
	for theirs, ours := range block {
		all["blk.#."+theirs] = "model.layers.#." + ours
	}
	return all
}

var (
	llamaNames = names{"token_embd": "model.embed_tokens", "output_norm": "model.norm", "output": "lm_head"}.with(names{
		"attn_norm": "input_layernorm", "attn_q": "self_attn.q_proj", "attn_k": "self_attn.k_proj", "attn_v": "self_attn.v_proj",
		"attn_q_norm": "self_attn.q_norm", "attn_k_norm": "self_attn.k_norm", "attn_output": "self_attn.o_proj",
		"ffn_norm": "post_attention_layernorm", "ffn_gate": "mlp.gate_proj", "ffn_up": "mlp.up_proj", "ffn_down": "mlp.down_proj",
	})
	mixtralNames = llamaNames.with(names{
		"ffn_gate_inp": "block_sparse_moe.gate", "ffn_gate_exps": "block_sparse_moe.experts.*.w1",
		"ffn_up_exps": "block_sparse_moe.experts.*.w3", "ffn_down_exps": "block_sparse_moe.experts.*.w2",
	})
	qwenExpertNames = llamaNames.with(names{
		"ffn_gate_inp": "mlp.gate", "ffn_gate_exps": "mlp.experts.*.gate_proj",
		"ffn_up_exps": "mlp.experts.*.up_proj", "ffn_down_exps": "mlp.experts.*.down_proj",
	})
	gemmaNames = llamaNames.with(names{ // OLMo 2 has some of these.
		"post_attention_norm": "post_attention_layernorm", "ffn_norm": "pre_feedforward_layernorm", "post_ffw_norm": "post_feedforward_layernorm",
	})
	phiNames  = llamaNames.with(names{"attn_qkv": "self_attn.qkv_proj", "ffn_up": "mlp.gate_up_proj"})
	gpt2Names = names{
		"token_embd": "transformer.wte", "position_embd": "transformer.wpe", "output_norm": "transformer.ln_f", "output": "lm_head",
		"blk.#.attn_norm": "transformer.h.#.ln_1", "blk.#.attn_qkv": "transformer.h.#.attn.c_attn", "blk.#.attn_output": "transformer.h.#.attn.c_proj",
		"blk.#.ffn_norm": "transformer.h.#.ln_2", "blk.#.ffn_up": "transformer.h.#.mlp.c_fc", "blk.#.ffn_down": "transformer.h.#.mlp.c_proj",
	}
)

var architectures = map[string]*architecture{
	"llama": {
		types: []string{"llama", "mistral", "mixtral"}, names: mixtralNames, interleaved: true,
		settings: []setting{{"expert_count", "num_local_experts", whole}, {"expert_used_count", "num_experts_per_tok", whole}},
	},
	"smollm3": {types: []string{"smollm3"}, names: llamaNames, interleaved: true, read: readSmolLM3},
	"qwen2":   {types: []string{"qwen2"}, names: llamaNames},
	"qwen3":   {types: []string{"qwen3"}, names: llamaNames},
	"qwen3moe": {
		types: []string{"qwen3_moe"}, names: qwenExpertNames, read: readQwenExperts,
		settings: []setting{
			{"expert_count", "num_experts", whole}, {"expert_used_count", "num_experts_per_tok", whole},
			{"expert_feed_forward_length", "moe_intermediate_size", whole},
		},
	},
	"gemma2": {
		types: []string{"gemma2"}, names: gemmaNames, shifted: true, read: readGemma2, write: writeWindows,
		settings: []setting{window, logitCap, {"attn_logit_softcapping", "attn_logit_softcapping", number}},
	},
	"gemma3": {
		types: []string{"gemma3_text", "gemma3"}, names: gemmaNames, shifted: true, read: readGemma3, write: writeWindows,
		settings: []setting{window, logitCap, {"rope.freq_base_swa", "rope_local_base_freq", number}},
	},
	"phi3":  {types: []string{"phi3"}, names: phiNames, settings: []setting{window}},
	"olmo2": {types: []string{"olmo2"}, names: gemmaNames, headed: true},
	"gpt2":  {types: []string{"gpt2"}, names: gpt2Names, settings: []setting{{"feed_forward_length", "n_inner", whole}}},
}

func findArchitecture(name string) (*architecture, error) {
	if a := architectures[name]; a != nil {
		return a, nil
	}
	return nil, only(unsupported("the architecture %.40q", name), slices.Collect(maps.Keys(architectures)))
}

// architectureOf returns the name of the one that holds a model_type of transformers.
func architectureOf(modelType string) (string, error) {
	var all []string
	for name, a := range architectures {
		if all = append(all, a.types...); slices.Contains(a.types, modelType) {
			return name, nil
		}
	}
	return "", only(unsupported("writing a %.40q model to a GGUF file", modelType), all)
}

var numbered = regexp.MustCompile(`^(.*?)\.(\d+)\.(?:(.*experts)\.(\d+)\.)?(.*)$`)

// A parsed name is a tensor's, in either spelling.
type parsed struct {
	pattern       string // as [names] has it
	block, expert string // or empty
	suffix        string // such as ".weight"
}

func parse(name string) (p parsed) {
	if dot := strings.LastIndex(name, "."); name[dot+1:] == "weight" || name[dot+1:] == "bias" {
		name, p.suffix = name[:max(dot, 0)], name[max(dot, 0):]
	}
	switch m := numbered.FindStringSubmatch(name); {
	case m == nil:
		p.pattern = name
	case m[3] == "":
		p.pattern, p.block = m[1]+".#."+m[5], m[2]
	default:
		p.pattern, p.block, p.expert = m[1]+".#."+m[3]+".*."+m[5], m[2], m[4]
	}
	return p
}

// as returns the name under another pattern.
func (p parsed) as(pattern string) string {
	return strings.NewReplacer("#", p.block, "*", p.expert).Replace(pattern) + p.suffix
}

// isRotated reports whether a pattern of llama.cpp's names queries or keys whose rows are in another order.
func (a *architecture) isRotated(pattern string) bool {
	return a.interleaved && (pattern == "blk.#.attn_q" || pattern == "blk.#.attn_k")
}

// isShifted reports whether a pattern of llama.cpp's names gains that have 1 added.
func (a *architecture) isShifted(pattern string) bool {
	return a.shifted && strings.HasSuffix(pattern, "_norm")
}

// interleavedRow returns where llama.cpp has a row of transformers' queries or keys.
func interleavedRow(row, headDim int) int {
	i := row % headDim
	return row - i + i%(headDim/2)*2 + i/(headDim/2)
}
