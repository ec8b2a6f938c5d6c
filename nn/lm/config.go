package lm

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"

	"github.com/weft-ml/weft/nn"
	"github.com/weft-ml/weft/ops"
)

// Limits on what a config may claim.
const (
	maxLayers = 1 << 10
	maxHeads  = 1 << 12 // and the width of one
	maxSize   = 1 << 24
)

// A Config gives a model's architecture and sizes.
type Config struct {
	Architecture string    // "gpt2", "llama", "qwen2", "qwen3" or "bert": the model_type of config.json
	Vocab        int       // tokens that there are
	Context      int       // tokens that the model sees at once
	Width        int       // of a token's vector
	Hidden       int       // width of the feed-forward parts; zero means 4·Width
	Layers       int       // blocks
	Heads        int       // of queries
	KVHeads      int       // of keys and values; zero means Heads
	DType        ops.DType // in which the weights are stored; zero means F32
}

// ReadConfig returns what the config.json of a folder says, without loading any weights.
func ReadConfig(dir string) (Config, error) {
	f, err := readFolder(dir)
	if err != nil {
		return Config{}, err
	}
	return f.spec.Config, nil
}

// A spec is all that config.json decides.
type spec struct {
	Config
	*architecture

	headDim, tokenTypes int
	activation          nn.Activation
	epsilon             float64
	tied                bool
	qkvBias, outBias    bool
	feedBias            bool
	scales              []float64 // of each layer's attention scores
	frequencies         []float32 // of rotary positions, or nil
	embedding           []ops.IndexOption

	embedDropout, attentionDropout, residualDropout float64
}

// configFile is config.json, under Llama's names.
type configFile struct {
	Vocab            int      `json:"vocab_size"`
	Context          int      `json:"max_position_embeddings"`
	Width            int      `json:"hidden_size"`
	Hidden           int      `json:"intermediate_size"`
	Layers           int      `json:"num_hidden_layers"`
	Heads            int      `json:"num_attention_heads"`
	KVHeads          int      `json:"num_key_value_heads"`
	HeadDim          int      `json:"head_dim"`
	TokenTypes       int      `json:"type_vocab_size"`
	Activation       string   `json:"hidden_act"`
	Epsilon          float64  `json:"rms_norm_eps"`
	Tied             bool     `json:"tie_word_embeddings"`
	AttentionBias    bool     `json:"attention_bias"`
	FeedBias         bool     `json:"mlp_bias"`
	Scaled           bool     `json:"scale_attn_weights"`
	ScaledByLayer    bool     `json:"scale_attn_by_inverse_layer_idx"`
	Padding          *int     `json:"pad_token_id"`
	EmbedDropout     float64  `json:"embd_pdrop"`
	AttentionDropout float64  `json:"attention_dropout"`
	ResidualDropout  float64  `json:"resid_pdrop"`
	Window           int      `json:"sliding_window"`
	LayerTypes       []string `json:"layer_types"`
	Classes          []string `json:"architectures"`
	DType            string   `json:"dtype"`
	OldDType         string   `json:"torch_dtype"`
	ropeFile
}

// fixedOptions are options of which only one value, given as JSON, is implemented.
var fixedOptions = map[string]string{
	"quantization_config": `null`, "auto_map": `null`, "pruned_heads": `{}`, "add_cross_attention": `false`,
	"position_embedding_type": `"absolute"`, "use_sliding_window": `false`, "partial_rotary_factor": `1`,
	"rope_interleaved": `false`,
	// These are options of Llama's relatives, whose weights may be given its model_type.
	"attn_logit_softcapping": `null`, "final_logit_softcapping": `null`, "clip_qkv": `null`, "attention_chunk_size": `null`,
	"no_rope_layers": `null`, "alibi": `false`, "use_parallel_residual": `false`, "attention_multiplier": `null`,
	"embedding_multiplier": `1`, "residual_multiplier": `1`, "logits_scaling": `1`,
}

var activations = map[string]nn.Activation{
	"gelu": nn.GELU, "gelu_new": nn.GELUTanh, "gelu_fast": nn.GELUTanh, "gelu_pytorch_tanh": nn.GELUTanh,
	"relu": nn.ReLU, "silu": nn.SiLU, "swish": nn.SiLU,
}

var dtypeNames = map[ops.DType]string{ops.F32: "float32", ops.F16: "float16", ops.BF16: "bfloat16", ops.F64: "float64"}

// An object is a JSON object whose values are kept as they were written.
type object map[string]json.RawMessage

func (o object) set(key string, value any) {
	o[key], _ = json.Marshal(value) // It is given only what JSON can hold.
}

func (o object) text() []byte {
	var text bytes.Buffer
	e := json.NewEncoder(&text)
	e.SetIndent("", "  ")
	e.SetEscapeHTML(false) // Tokens such as <s> stay legible.
	_ = e.Encode(o)        // Every value has been parsed or made by set.
	return text.Bytes()
}

// refuse returns an error if an option is set to anything but null or its value in fixed.
func (o object) refuse(fixed map[string]string) error {
	for _, key := range slices.Sorted(maps.Keys(fixed)) {
		var got, want any
		if json.Unmarshal(o[key], &got) == nil && json.Unmarshal([]byte(fixed[key]), &want) == nil && got != nil && !reflect.DeepEqual(got, want) {
			value, _ := json.Marshal(got)
			return unsupported("%s = %.80s", key, value)
		}
	}
	return nil
}

func unsupported(format string, args ...any) error {
	return unsupportedError(fmt.Sprintf(format, args...) + " is not implemented")
}

type unsupportedError string

func (e unsupportedError) Error() string { return string(e) }
func (unsupportedError) Unwrap() error   { return errors.ErrUnsupported }

func findArchitecture(name string) (*architecture, error) {
	if a := architectures[name]; a != nil {
		return a, nil
	}
	return nil, fmt.Errorf("%w: there are %s", unsupported("the model_type %.40q", name), strings.Join(slices.Sorted(maps.Keys(architectures)), ", "))
}

// parseConfig reads config.json.
func parseConfig(text []byte) (*spec, error) {
	var head struct {
		Type string `json:"model_type"`
	}
	var given object
	if err := cmp.Or(unmarshal(text, &given), unmarshal(text, &head)); err != nil {
		return nil, err
	}
	a, err := findArchitecture(head.Type)
	if err != nil {
		return nil, err
	}
	if err := cmp.Or(given.refuse(fixedOptions), given.refuse(a.fixed)); err != nil {
		return nil, err
	}
	for common, own := range a.spelling {
		if value, ok := given[own]; ok {
			given[common] = value
		}
	}
	f := configFile{Scaled: true}
	if err := cmp.Or(json.Unmarshal([]byte(a.defaults), &f), unmarshal(given.text(), &f)); err != nil {
		return nil, err
	}
	if err := f.check(a); err != nil {
		return nil, err
	}
	return f.spec(head.Type, a)
}

// check fills in the sizes that follow from others, and refuses what makes no sense.
func (f *configFile) check(a *architecture) error {
	f.Hidden, f.KVHeads = cmp.Or(f.Hidden, 4*f.Width), cmp.Or(f.KVHeads, f.Heads)
	f.HeadDim = cmp.Or(f.HeadDim, f.Width/max(f.Heads, 1))
	for _, size := range []struct {
		name        string
		value, most int
	}{
		{"vocab_size", f.Vocab, maxSize}, {"max_position_embeddings", f.Context, maxSize}, {"hidden_size", f.Width, maxSize},
		{"intermediate_size", f.Hidden, maxSize}, {"num_hidden_layers", f.Layers, maxLayers}, {"num_attention_heads", f.Heads, maxHeads},
		{"num_key_value_heads", f.KVHeads, maxHeads}, {"head_dim", f.HeadDim, maxHeads}, {"type_vocab_size", cmp.Or(f.TokenTypes, 1), maxSize},
	} {
		if size.value < 1 || size.value > size.most {
			return fmt.Errorf("%s is %d, and must be from 1 to %d", a.spell(size.name), size.value, size.most)
		}
	}
	switch {
	case f.Heads%f.KVHeads != 0 || !a.llama && f.KVHeads != f.Heads:
		return fmt.Errorf("%d heads cannot have %d heads of keys and values", f.Heads, f.KVHeads)
	case !a.llama && f.Heads*f.HeadDim != f.Width:
		return undivided(f.Width, f.Heads)
	case min(f.EmbedDropout, f.AttentionDropout, f.ResidualDropout) < 0 || max(f.EmbedDropout, f.AttentionDropout, f.ResidualDropout) > 1:
		return errors.New("a probability of dropout is not from 0 to 1")
	case f.Epsilon < 0:
		return fmt.Errorf("%s is negative", a.spell("rms_norm_eps"))
	}
	if _, ok := activations[f.Activation]; !ok {
		return unsupported("%s = %.40q", a.spell("hidden_act"), f.Activation)
	}
	if !a.windowSwitch && f.Window > 0 && f.Window < f.Context {
		return unsupported("sliding_window = %d", f.Window)
	}
	for _, kind := range f.LayerTypes {
		if kind != "full_attention" {
			return unsupported("layer_types = %.40q", kind)
		}
	}
	for _, class := range f.Classes {
		if !slices.ContainsFunc(a.classes, func(c string) bool { return strings.EqualFold(c, class) }) {
			return unsupported("the architecture %.60q", class)
		}
	}
	return nil
}

func undivided(width, heads int) error {
	return fmt.Errorf("a width of %d does not divide among %d heads", width, heads)
}

func (f *configFile) spec(name string, a *architecture) (s *spec, err error) {
	s = &spec{
		Config:       Config{name, f.Vocab, f.Context, f.Width, f.Hidden, f.Layers, f.Heads, f.KVHeads, ops.F32},
		architecture: a, headDim: f.HeadDim, tokenTypes: f.TokenTypes, activation: activations[f.Activation],
		epsilon: f.Epsilon, tied: f.Tied || a.encoder,
		qkvBias: f.AttentionBias || !a.llama || a.qkvBias, outBias: f.AttentionBias && !a.qkvBias || !a.llama, feedBias: f.FeedBias || !a.llama,
		embedDropout: f.EmbedDropout, attentionDropout: f.AttentionDropout, residualDropout: f.ResidualDropout,
	}
	for dtype, name := range dtypeNames {
		if name == cmp.Or(f.DType, f.OldDType) {
			s.DType = dtype
		}
	}
	if p := f.Padding; p != nil && (a.llama || a.encoder) && *p >= -f.Vocab && *p < f.Vocab {
		s.embedding = []ops.IndexOption{ops.IgnoreIndex((*p + f.Vocab) % f.Vocab)}
	}
	s.scales = attentionScales(f.Layers, f.HeadDim, f.Scaled, f.ScaledByLayer)
	if a.llama {
		s.frequencies, err = f.frequencies(f.HeadDim, f.Context)
	}
	return s, err
}

// text returns the config.json of a new model, which has no dropout and no special tokens.
func (c Config) text() ([]byte, error) {
	a, err := findArchitecture(c.Architecture)
	if err != nil {
		return nil, err
	}
	if c.Heads > 0 && c.Width%c.Heads != 0 {
		return nil, undivided(c.Width, c.Heads)
	}
	o := object{}
	for key, value := range map[string]any{
		"model_type": c.Architecture, "vocab_size": c.Vocab, "max_position_embeddings": c.Context, "hidden_size": c.Width,
		"intermediate_size": cmp.Or(c.Hidden, 4*c.Width), "num_hidden_layers": c.Layers, "num_attention_heads": c.Heads,
		"attention_dropout": 0.0, "bos_token_id": nil, "eos_token_id": nil, "dtype": dtypeNames[cmp.Or(c.DType, ops.F32)],
	} {
		o.set(a.spell(key), value)
	}
	if a.llama || c.KVHeads != 0 {
		o.set("num_key_value_heads", cmp.Or(c.KVHeads, c.Heads))
	}
	if a.llama {
		o.set("head_dim", c.Width/max(c.Heads, 1))
	} else {
		o.set(a.spell("embd_pdrop"), 0.0)
		o.set(a.spell("resid_pdrop"), 0.0)
	}
	return o.text(), nil
}
