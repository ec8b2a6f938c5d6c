package lm

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/weft-ml/weft/nn"
	"github.com/weft-ml/weft/nn/internal/jsonfile"
	"github.com/weft-ml/weft/ops"
)

// Limits on what a config may claim.
const (
	maxLayers = 1 << 10
	maxHeads  = 1 << 12 // and the width of one
	maxSize   = 1 << 24
)

// A spec is all that config.json decides.
type spec struct {
	Config
	*architecture
	file configFile // that it was made from

	activation       nn.Activation
	tied             bool
	qkvBias, outBias bool
	feedBias         bool
	scales           []float64 // of each layer's attention scores
	frequencies      []float32 // of rotary positions, or nil
	embedding        []ops.IndexOption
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
	"rope_interleaved": `false`, "per_layer_config": `null`,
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

type object = jsonfile.Object

func findArchitecture(name string) (*architecture, error) {
	if a := architectures[name]; a != nil {
		return a, nil
	}
	return nil, only(unsupported("the model_type %.40q", name), slices.Sorted(maps.Keys(architectures))...)
}

// parseConfig reads config.json.
func parseConfig(text []byte) (*spec, error) {
	var head struct {
		Type string `json:"model_type"`
	}
	var given object
	if err := cmp.Or(jsonfile.Unmarshal(text, &given), jsonfile.Unmarshal(text, &head)); err != nil {
		return nil, err
	}
	if head.Type == "" {
		return nil, errors.New(`it has no "model_type", which names the architecture`)
	}
	a, err := findArchitecture(head.Type)
	if err != nil {
		return nil, err
	}
	if err := cmp.Or(refuse(given, fixedOptions), refuse(given, a.fixed)); err != nil {
		return nil, err
	}
	f, err := a.decode(given)
	if err != nil {
		return nil, err
	}
	if err := f.check(a); err != nil {
		return nil, err
	}
	return f.spec(head.Type, a)
}

// decode reads the keys that mean something to a, and fills in what they leave out.
func (a *architecture) decode(given object) (configFile, error) {
	f := configFile{Scaled: true}
	if err := json.Unmarshal([]byte(a.defaults), &f); err != nil {
		return f, err
	}
	for _, key := range configKeys {
		name := a.spell(key)
		if given[key] != nil && slices.Contains(a.aliases, key) {
			name = key
		}
		if given[name] == nil || slices.Contains(a.foreign, key) {
			continue
		}
		if err := jsonfile.Unmarshal(object{key: given[name]}.Text(), &f); errors.Is(err, errors.ErrUnsupported) {
			return f, err
		} else if err != nil {
			return f, errors.New(strings.Replace(err.Error(), key, name, 1))
		}
	}
	f.Hidden, f.KVHeads = cmp.Or(f.Hidden, 4*f.Width), cmp.Or(f.KVHeads, f.Heads)
	f.HeadDim = cmp.Or(f.HeadDim, f.Width/max(f.Heads, 1))
	return f, nil
}

// configKeys are those of a configFile.
var configKeys = slices.Sorted(maps.Keys(configFile{}.object()))

func (f configFile) object() (o object) {
	text, _ := json.Marshal(f) // Its numbers were read from JSON, and so are finite.
	_ = json.Unmarshal(text, &o)
	return o
}

// check refuses what makes no sense.
func (f *configFile) check(a *architecture) error {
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
		return only(unsupported("%s = %.40q", a.spell("hidden_act"), f.Activation), slices.Sorted(maps.Keys(activations))...)
	}
	if !a.windowSwitch && f.Window > 0 && f.Window < f.Context {
		return only(unsupported("sliding_window = %d", f.Window), "a window of at least "+a.spell("max_position_embeddings"))
	}
	for _, kind := range f.LayerTypes {
		if kind != "full_attention" {
			return only(unsupported("layer_types = %.40q", kind), "full_attention")
		}
	}
	for _, class := range f.Classes {
		if !slices.ContainsFunc(a.classes, func(c string) bool { return strings.EqualFold(c, class) }) {
			return only(unsupported("the architecture %.60q", class), a.classes...)
		}
	}
	return nil
}

func undivided(width, heads int) error {
	return fmt.Errorf("a width of %d does not divide among %d heads", width, heads)
}

func (f *configFile) spec(name string, a *architecture) (s *spec, err error) {
	s = &spec{
		Config: Config{
			Architecture: name, Vocab: f.Vocab, Context: f.Context, Width: f.Width, Hidden: f.Hidden,
			Layers: f.Layers, Heads: f.Heads, KVHeads: f.KVHeads, DType: ops.F32,
		},
		architecture: a, file: *f, activation: activations[f.Activation], tied: f.Tied || a.encoder,
		qkvBias: f.AttentionBias || !a.llama || a.qkvBias, outBias: f.AttentionBias && !a.qkvBias || !a.llama, feedBias: f.FeedBias || !a.llama,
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
	s.Settings = s.otherSettings()
	return s, err
}
