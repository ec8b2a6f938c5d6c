package lm

import (
	"cmp"
	"encoding/json"
	"maps"
	"math"
	"slices"

	"github.com/weft-ml/weft/nn/internal/jsonfile"
	"github.com/weft-ml/weft/ops"
)

// RotaryKeys says where config.json describes a family's rotary positions. The zero value is Llama's way.
type RotaryKeys struct {
	LayerType string // the entry of rope_parameters, if that has one for each of the layer_types
	Theta     string // the older spelling's key for the base, if that is not rope_theta
	Unscaled  bool   // whether the older spelling's rope_scaling is only for other layers
	Partial   bool   // whether partial_rotary_factor applies
}

// The values of rope_type.
const (
	plainRope   = "default"
	linearRope  = "linear"
	dynamicRope = "dynamic"
	llama3Rope  = "llama3"
	yarnRope    = "yarn"
	longRope    = "longrope"
)

const (
	originalKey = "original_max_position_embeddings"
	partialKey  = "partial_rotary_factor"
)

// ropeTypes has the parameters that each scaling reads.
var ropeTypes = map[string][]string{
	plainRope: {}, linearRope: {"factor"}, dynamicRope: {"factor"},
	llama3Rope: {"factor", originalKey, "low_freq_factor", "high_freq_factor"},
	yarnRope:   {"factor", originalKey, "attention_factor", "beta_fast", "beta_slow", "mscale", "mscale_all_dim", "truncate"},
	longRope:   {"factor", originalKey, "attention_factor", "short_factor", "long_factor"},
}

// idleRopeKeys do no harm beside a scaling that does not read them.
var idleRopeKeys = []string{"rope_type", "type", "rope_theta", partialKey, "factor", originalKey, "low_freq_factor", "high_freq_factor", "finetuned"}

type ropeParameters struct {
	Type      string    `json:"rope_type"`
	OldType   string    `json:"type"`
	Theta     float64   `json:"rope_theta"`
	Partial   float64   `json:"partial_rotary_factor"`
	Factor    float64   `json:"factor"`
	Context   int       `json:"original_max_position_embeddings"`
	Low       float64   `json:"low_freq_factor"`
	High      float64   `json:"high_freq_factor"`
	Magnitude *float64  `json:"attention_factor"`
	Fast      float64   `json:"beta_fast"`
	Slow      float64   `json:"beta_slow"`
	MScale    float64   `json:"mscale"`
	MScaleAll float64   `json:"mscale_all_dim"`
	Truncate  *bool     `json:"truncate"`
	Short     []float64 `json:"short_factor"`
	Long      []float64 `json:"long_factor"`
}

// Rotary returns the rotary positions that config.json describes, in the spelling of transformers 4 or 5.
// A scaling that reaches beyond max_position_embeddings lengthens the model's context.
func (b *Builder) Rotary(keys RotaryKeys) *Rotary {
	run := b.run
	if r := run.rotaries[keys]; r != nil {
		return r
	}
	given := b.ropeObject(keys)
	p := b.ropeParameters(keys, given)
	dim := int(float64(b.HeadDim) * p.Partial)
	if b.checkRope(p, dim); run.err != nil {
		run.rotaries[keys] = new(Rotary)
		return run.rotaries[keys]
	}
	r := newRotary(p, dim)
	b.Require(!slices.ContainsFunc(append(r.table, float32(r.magnitude)), func(x float32) bool { return x-x != 0 }),
		"the rotary parameters give angles that are not finite")
	if run.rotaries[keys] = r; run.dev != nil {
		r.onDevice = ops.FromSlice(run.dev, r.table, 2, 2, dim/2)
	}
	if p.Type == dynamicRope || p.Type == yarnRope {
		b.SetContext(max(run.Context, int(math.Min(p.Factor*float64(p.Context), maxSize))))
	}
	b.respellRope(keys, p, given)
	return r
}

// ropeObject returns the parameters that count, as transformers chooses them, without those that are null.
func (b *Builder) ropeObject(keys RotaryKeys) object {
	given := readKey[map[string]any](b, "rope_parameters")
	if keys.LayerType != "" {
		for _, key := range slices.Sorted(maps.Keys(given)) {
			_, isObject := given[key].(map[string]any)
			b.Require(isObject || given[key] == nil, "rope_parameters must have an object for each of the layer_types, and has %.40q", key)
		}
		given, _ = given[keys.LayerType].(map[string]any)
	}
	scaling, o := readKey[map[string]any](b, "rope_scaling"), object{}
	switch {
	case keys.Unscaled:
		scaling = nil
	case len(scaling) > 0 && keys.LayerType == "":
		given = nil
	}
	for _, source := range []map[string]any{given, scaling} {
		for key, value := range source {
			if value != nil {
				o.Set(key, value)
			}
		}
	}
	return o
}

// ropeParameters fills in what the given ones leave out, and refuses any that it does not know, since each would change the angles.
func (b *Builder) ropeParameters(keys RotaryKeys, given object) (p ropeParameters) {
	b.fail(jsonfile.Unmarshal(given.Text(), &p))
	b.Require(p.Type+p.OldType != "" || p.Factor == 0 || p.Factor == 1, "the rotary parameters have a factor, and no rope_type that says how it applies")
	p.Type = cmp.Or(p.Type, p.OldType, plainRope)
	if p.Short != nil && (p.Type == "su" || p.Type == yarnRope) { // as the first Phi-3 called it
		p.Type = longRope
	}
	known, ok := ropeTypes[p.Type]
	if !ok {
		b.fail(only(unsupported("rope_type = %.40q", p.Type), slices.Sorted(maps.Keys(ropeTypes))...))
	}
	for _, key := range slices.Sorted(maps.Keys(given)) {
		if !slices.Contains(known, key) && !slices.Contains(idleRopeKeys, key) {
			b.Refuse("the rotary parameter %.40q", key)
		}
	}
	p.Theta = cmp.Or(p.Theta, b.Float(cmp.Or(keys.Theta, "rope_theta")), 10000)
	if keys.Partial {
		p.Partial = cmp.Or(p.Partial, b.Float(partialKey))
	}
	if p.Partial = cmp.Or(p.Partial, 1); !keys.Partial && p.Partial != 1 {
		b.Refuse("%s = %v in a %s", partialKey, p.Partial, b.Architecture)
	}
	switch {
	case !slices.Contains(known, originalKey):
		p.Context = b.Context
	case keys.LayerType == "":
		p.Context = cmp.Or(b.Int(originalKey), p.Context, b.Context)
	default:
		p.Context = cmp.Or(p.Context, b.Context)
	}
	if p.Type == yarnRope || p.Type == longRope {
		p.Factor, p.Fast, p.Slow = cmp.Or(p.Factor, float64(b.Context)/float64(p.Context)), cmp.Or(p.Fast, 32), cmp.Or(p.Slow, 1)
	}
	return p
}

func (b *Builder) checkRope(p ropeParameters, dim int) {
	b.Require(p.Partial > 0 && p.Partial <= 1, "%s must be above 0, and at most 1", partialKey)
	b.Require(dim%2 == 0 && dim > 0, "head_dim is %d, of which rotary positions would turn %d; they need an even number", b.HeadDim, dim)
	b.Require(p.Context > 0, "%s must be positive", originalKey)
	b.Require(p.Theta > 0 && (p.Type == plainRope || p.Factor > 0), "rope_theta and the factor of its scaling must be positive")
	b.Require(p.Type != llama3Rope || 0 < p.Low && p.Low < p.High, "low_freq_factor must be positive, and high_freq_factor above it")
	b.Require(p.Type != longRope || len(p.Short) == dim/2 && len(p.Long) == dim/2 && min(slices.Min(p.Short), slices.Min(p.Long)) > 0,
		"short_factor and long_factor must each have %d positive numbers", dim/2)
}

// respellRope has a saved folder say the same as transformers 4 does.
func (b *Builder) respellRope(keys RotaryKeys, p ropeParameters, given object) {
	b.run.saved["rope_parameters"] = nil
	b.SaveAs(cmp.Or(keys.Theta, "rope_theta"), fraction(p.Theta))
	if p.Partial != 1 {
		b.SaveAs(partialKey, p.Partial)
	}
	scaling := object{}
	for _, key := range ropeTypes[p.Type] {
		var x float64
		if json.Unmarshal(given[key], &x) == nil {
			scaling[key] = fraction(x)
		} else if given[key] != nil {
			scaling[key] = given[key]
		}
	}
	switch delete(scaling, originalKey); p.Type {
	case plainRope:
		scaling = nil
	case longRope: // Phi-3 wants exactly these three keys.
		scaling.Set("type", p.Type)
		b.SaveAs(originalKey, p.Context)
	case llama3Rope, yarnRope:
		scaling.Set(originalKey, p.Context)
		fallthrough
	default:
		scaling["factor"] = fraction(p.Factor)
		scaling.Set("rope_type", p.Type)
	}
	switch {
	case !keys.Unscaled:
		b.SaveAs("rope_scaling", scaling)
	case scaling != nil:
		b.Refuse("rope_type = %q for %s", p.Type, keys.LayerType)
	}
}
