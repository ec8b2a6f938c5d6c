package lm

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/weft-ml/weft/nn/internal/jsonfile"
	"github.com/weft-ml/weft/ops"
)

// Limits on what a config may claim.
const (
	maxLayers = 1 << 10
	maxHeads  = 1 << 12 // and the width of one
	maxSize   = 1 << 24
)

// A spec is all that a family has said of a model, but for its layers.
type spec struct {
	Config
	family *Family
	class  string // that config.json names
	task   task
	causal bool // whether a token sees only those before it
	typed  bool // whether it tells token types apart

	headDim      int
	slots        []slot
	keptNames    []string // of weights that are only saved again
	caches       []CacheShape
	rotaries     map[RotaryKeys]*Rotary
	blockWeights int // how many numbers a block has, on average

	saved object // laid over config.json when it is saved; a nil value removes its key
	bare  bool   // whether weights are saved without the family's prefix
}

// fixedOptions are keys that change a model's output. Unless its family reads one, only this value is implemented.
var fixedOptions = map[string]string{
	"quantization_config": `null`, "auto_map": `null`, "pruned_heads": `{}`, "add_cross_attention": `false`,
	"position_embedding_type": `"absolute"`, "use_sliding_window": `false`, "partial_rotary_factor": `1`,
	"rope_interleaved": `false`, "per_layer_config": `null`,
	"attn_logit_softcapping": `null`, "final_logit_softcapping": `null`, "clip_qkv": `null`, "attention_chunk_size": `null`,
	"no_rope_layers": `null`, "alibi": `false`, "use_parallel_residual": `false`, "attention_multiplier": `null`,
	"embedding_multiplier": `1`, "residual_multiplier": `1`, "logits_scaling": `1`,
}

var dtypeNames = map[ops.DType]string{ops.F32: "float32", ops.F16: "float16", ops.BF16: "bfloat16", ops.F64: "float64"}

type object = jsonfile.Object

// familyOf returns the family that a config.json names.
func familyOf(text []byte, own []Family) (*Family, error) {
	var head struct {
		Type string `json:"model_type"`
	}
	if err := jsonfile.Unmarshal(text, &head); err != nil {
		return nil, err
	}
	if head.Type == "" {
		return nil, errors.New(`it has no "model_type", which names the architecture`)
	}
	return findFamily(head.Type, own)
}

// run has a family build the model of a config.json. The caller has set r's weights and how it makes Vars.
func (r *build) run(family *Family, task task, config []byte) (*Transformer, error) {
	r.spec = &spec{family: family, task: task, saved: object{}}
	r.read, r.settings, r.rotaries = map[string]bool{}, object{}, map[RotaryKeys]*Rotary{}
	if err := jsonfile.Unmarshal([]byte(cmp.Or(family.Defaults, "{}")), &r.defaults); err != nil {
		return nil, fmt.Errorf("the Defaults of the family %s: %w", family.Type, err)
	}
	if err := jsonfile.Unmarshal(config, &r.given); err != nil {
		return nil, err
	}
	b := &Builder{run: r}
	b.fail(family.unnest(r.given))
	b.fail(refuse(r.given, family.Fixed))
	if b.readSizes(); r.err != nil {
		return nil, r.err
	}
	b.readClass()
	t := family.Build(b)
	if t == nil || t.Token == nil || len(t.Blocks) == 0 {
		t = new(Transformer)
		b.Require(false, "the family %s builds no Token or no Blocks", family.Type)
	}
	b.addHead(t)
	if r.err = cmp.Or(r.err, b.refuseUnread()); r.err == nil {
		r.finish(t)
	}
	if r.err != nil {
		for _, v := range r.vars {
			if v != nil {
				v.Free()
			}
		}
		return nil, r.err
	}
	if r.Context != b.Context {
		r.settings.Set(family.spell("max_position_embeddings"), b.Context)
	}
	if len(r.settings) > 0 {
		text, _ := json.Marshal(r.settings) // Each value is from json.Marshal.
		r.Settings = string(text)
	}
	return t, nil
}

// readSizes fills in b's fields.
func (b *Builder) readSizes() {
	r := b.run
	size := func(key string, otherwise, most int) int {
		name := r.family.spell(key)
		if r.given[key] != nil && key != "intermediate_size" { // These are aliases in transformers, and win.
			name = key
		}
		var n *int
		if b.fail(r.decode(r.given, name, &n)); n == nil || *n == 0 {
			n = &otherwise
		}
		return b.within(key, *n, most)
	}
	c := Config{Architecture: r.family.Type, DType: ops.F32}
	c.Vocab, c.Context = size("vocab_size", 0, maxSize), size("max_position_embeddings", 0, maxSize)
	c.Width = size("hidden_size", 0, maxSize)
	c.Hidden, c.Layers = size("intermediate_size", 4*c.Width, maxSize), size("num_hidden_layers", 0, maxLayers)
	c.Heads = size("num_attention_heads", 0, maxHeads)
	c.KVHeads, b.HeadDim = size("num_key_value_heads", c.Heads, maxHeads), size("head_dim", c.Width/c.Heads, maxHeads)
	b.Require(c.Heads%c.KVHeads == 0, "%d heads cannot have %d heads of keys and values", c.Heads, c.KVHeads)
	if c.Heads*b.HeadDim != c.Width {
		r.settings.Set(r.family.spell("head_dim"), b.HeadDim)
	}

	var stored, old string
	b.fail(cmp.Or(r.decode(r.given, "dtype", &stored), r.decode(r.given, "torch_dtype", &old)))
	for dtype, name := range dtypeNames {
		if name == cmp.Or(stored, old) {
			c.DType = dtype
		}
	}
	b.Config, r.Config, r.headDim, r.usual = c, c, b.HeadDim, c.object(r.family, nil)
}

func undivided(width, heads int) error {
	return fmt.Errorf("a width of %d does not divide among %d heads", width, heads)
}

func (b *Builder) readClass() {
	r, known := b.run, b.run.family.classes(b.run.task)
	if len(known) == 0 {
		return
	}
	b.SaveClass(known[0], false)
	var classes []string
	b.fail(r.decode(r.given, "architectures", &classes))
	for _, class := range classes {
		i := slices.IndexFunc(known, func(c string) bool { return strings.EqualFold(c, class) })
		if i < 0 {
			b.fail(only(unsupported("the architecture %.60q", class), known...))
			return
		}
		r.class = cmp.Or(r.class, known[i])
	}
}

// refuseUnread returns an error for a key that would change the output, and that the family has not read.
func (b *Builder) refuseUnread() error {
	r, fixed := b.run, maps.Clone(fixedOptions)
	if !r.family.Encoder {
		fixed["is_causal"] = `true`
	}
	maps.DeleteFunc(fixed, func(key, _ string) bool { return r.read[key] })
	var window int
	var types []string
	if err := cmp.Or(refuse(r.given, fixed), r.decode(r.given, "sliding_window", &window), r.decode(r.given, "layer_types", &types)); err != nil {
		return err
	}
	if !r.read["sliding_window"] && !r.read["use_sliding_window"] && window > 0 && window < r.Context {
		return only(unsupported("sliding_window = %d", window), "a window of at least "+r.family.spell("max_position_embeddings"))
	}
	for _, kind := range types {
		if !r.read["layer_types"] && kind != fullAttention {
			return only(unsupported("layer_types = %.40q", kind), fullAttention)
		}
	}
	return nil
}
