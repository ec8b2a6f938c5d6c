package lm

import "cmp"

// An architecture is how one model_type differs from the others. All are one [Transformer].
type architecture struct {
	classes  []string          // of transformers that can be loaded; the first is saved, but see [folder.class]
	defaults string            // for what config.json leaves out, under Llama's names
	spelling map[string]string // its own names for the keys of config.json, by Llama's
	aliases  []string          // those of Llama's names that it reads too, and prefers
	foreign  []string          // keys that mean something only to other architectures
	fixed    map[string]string // see [unimplemented]
	names    layerNames

	llama      bool // rotary positions, RMSNorm, a gated feed-forward part and no biases unless asked for
	encoder    bool // attention looks both ways, and normalisations follow the residual sums
	qkvBias    bool // queries, keys and values always have biases, and attention's output never
	qkNorm     bool // each head's queries and keys are normalised
	transposed bool // projections are stored as [in, out]

	windowSwitch bool // sliding_window means nothing without use_sliding_window
}

// layerNames are the names of layers in a file. Where there are several, their outputs are joined.
type layerNames struct {
	prefix                       string // of all but the head; a file may leave it out
	token, position, types, norm string
	block                        string // followed by its number, and the rest
	norm1, norm2, out, down      string
	qkv, up                      []string
}

func (a *architecture) spell(key string) string { return cmp.Or(a.spelling[key], key) }

var llamaNames = layerNames{
	prefix: "model.", token: "embed_tokens", norm: "norm", block: "layers",
	norm1: "input_layernorm", qkv: []string{"self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj"}, out: "self_attn.o_proj",
	norm2: "post_attention_layernorm", up: []string{"mlp.gate_proj", "mlp.up_proj"}, down: "mlp.down_proj",
}

var (
	notLlamas = []string{"scale_attn_weights", "scale_attn_by_inverse_layer_idx", "embd_pdrop", "resid_pdrop"}
	notQwens  = append([]string{"mlp_bias"}, notLlamas...)
)

var causal = map[string]string{"is_causal": `true`}

var architectures = map[string]*architecture{
	"llama": {
		classes:  []string{"LlamaForCausalLM", "LlamaModel"},
		defaults: `{"max_position_embeddings": 2048, "hidden_act": "silu", "rms_norm_eps": 1e-6, "bos_token_id": 1, "eos_token_id": 2}`,
		fixed:    causal, foreign: notLlamas, names: llamaNames, llama: true,
	},
	"qwen2": {
		classes:  []string{"Qwen2ForCausalLM", "Qwen2Model"},
		defaults: `{"max_position_embeddings": 32768, "hidden_act": "silu", "rms_norm_eps": 1e-6}`,
		fixed:    causal, foreign: notQwens, names: llamaNames, llama: true, qkvBias: true, windowSwitch: true,
	},
	"qwen3": {
		classes:  []string{"Qwen3ForCausalLM", "Qwen3Model"},
		defaults: `{"max_position_embeddings": 32768, "hidden_act": "silu", "rms_norm_eps": 1e-6, "head_dim": 128}`,
		fixed:    causal, foreign: notQwens, names: llamaNames, llama: true, qkNorm: true, windowSwitch: true,
	},
	"gpt2": {
		classes: []string{"GPT2LMHeadModel", "GPT2Model"},
		defaults: `{"max_position_embeddings": 1024, "hidden_act": "gelu_new", "rms_norm_eps": 1e-5, "tie_word_embeddings": true,
			"embd_pdrop": 0.1, "attention_dropout": 0.1, "resid_pdrop": 0.1, "bos_token_id": 50256, "eos_token_id": 50256}`,
		spelling: map[string]string{
			"max_position_embeddings": "n_positions", "hidden_size": "n_embd", "intermediate_size": "n_inner",
			"num_hidden_layers": "n_layer", "num_attention_heads": "n_head", "hidden_act": "activation_function",
			"rms_norm_eps": "layer_norm_epsilon", "attention_dropout": "attn_pdrop",
		},
		names: layerNames{
			prefix: "transformer.", token: "wte", position: "wpe", norm: "ln_f", block: "h",
			norm1: "ln_1", qkv: []string{"attn.c_attn"}, out: "attn.c_proj",
			norm2: "ln_2", up: []string{"mlp.c_fc"}, down: "mlp.c_proj",
		},
		aliases: []string{"max_position_embeddings", "hidden_size", "num_hidden_layers", "num_attention_heads"},
		fixed:   causal, transposed: true,
	},
	"bert": {
		classes: []string{"BertModel", "BertForMaskedLM", "BertForPreTraining"},
		defaults: `{"max_position_embeddings": 512, "hidden_act": "gelu", "rms_norm_eps": 1e-12, "type_vocab_size": 2, "tie_word_embeddings": true,
			"pad_token_id": 0, "embd_pdrop": 0.1, "attention_dropout": 0.1, "resid_pdrop": 0.1}`,
		spelling: map[string]string{
			"rms_norm_eps": "layer_norm_eps", "attention_dropout": "attention_probs_dropout_prob",
			"embd_pdrop": "hidden_dropout_prob", "resid_pdrop": "hidden_dropout_prob",
		},
		names: layerNames{
			prefix: "bert.", token: "embeddings.word_embeddings", position: "embeddings.position_embeddings",
			types: "embeddings.token_type_embeddings", norm: "embeddings.LayerNorm", block: "encoder.layer",
			qkv: []string{"attention.self.query", "attention.self.key", "attention.self.value"},
			out: "attention.output.dense", norm1: "attention.output.LayerNorm",
			up: []string{"intermediate.dense"}, down: "output.dense", norm2: "output.LayerNorm",
		},
		foreign: []string{"scale_attn_weights", "scale_attn_by_inverse_layer_idx"},
		fixed:   map[string]string{"is_decoder": `false`}, encoder: true,
	},
}
