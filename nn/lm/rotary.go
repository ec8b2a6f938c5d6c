package lm

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"math"
	"reflect"
	"slices"
	"strings"

	"github.com/weft-ml/weft/ops"
)

// ropeFile is what config.json says of rotary positions, in the old spelling and the new.
type ropeFile struct {
	Theta        float64         `json:"rope_theta"`
	Scaling      *ropeParameters `json:"rope_scaling"`
	Parameters   *ropeParameters `json:"rope_parameters"`
	FirstContext int             `json:"original_max_position_embeddings"`
}

type ropeParameters struct {
	Type    string  `json:"rope_type,omitzero"`
	OldType string  `json:"type,omitzero"`
	Theta   float64 `json:"rope_theta"`
	Factor  float64 `json:"factor,omitzero"`
	Low     float64 `json:"low_freq_factor,omitzero"`
	High    float64 `json:"high_freq_factor,omitzero"`
	Context int     `json:"original_max_position_embeddings,omitzero"`
	Partial float64 `json:"partial_rotary_factor,omitzero"`
}

// UnmarshalJSON refuses the parameters that p has no field for, since each would change the angles.
func (p *ropeParameters) UnmarshalJSON(text []byte) error {
	type fields ropeParameters
	var given object
	if err := cmp.Or(json.Unmarshal(text, (*fields)(p)), json.Unmarshal(text, &given)); err != nil {
		return err
	}
	if kind := p.kind(); kind != "default" && kind != "linear" && kind != "llama3" {
		return only(unsupported("rope_type = %.40q", kind), "default", "linear", "llama3")
	}
	for field := range reflect.TypeFor[fields]().Fields() {
		delete(given, strings.TrimSuffix(field.Tag.Get("json"), ",omitzero"))
	}
	for _, key := range slices.Sorted(maps.Keys(given)) {
		if string(given[key]) != "null" {
			return unsupported("the rotary parameter %.40q", key)
		}
	}
	return nil
}

func (p *ropeParameters) kind() string { return cmp.Or(p.Type, p.OldType, "default") }

// parameters returns those that count, as transformers chooses them, with the defaults filled in.
func (f ropeFile) parameters(context int) ropeParameters {
	var given ropeParameters
	for _, p := range []*ropeParameters{f.Scaling, f.Parameters} {
		if p != nil {
			given = cmp.Or(given, *p)
		}
	}
	p := ropeParameters{Type: given.kind(), Theta: cmp.Or(given.Theta, f.Theta, 10000)}
	if given.Partial != 1 {
		p.Partial = given.Partial
	}
	if p.Type != "default" {
		p.Factor = given.Factor
	}
	if p.Type == "llama3" {
		p.Low, p.High, p.Context = given.Low, given.High, cmp.Or(f.FirstContext, given.Context, context)
	}
	return p
}

// frequencies returns the angle per position of each element of a head. Element i pairs with i+dim/2,
// and the first of a pair has the negative angle, so that one formula turns both.
func (f ropeFile) frequencies(dim, context int) ([]float32, error) {
	p := f.parameters(context)
	kind, theta := p.Type, p.Theta
	switch {
	case p.Partial != 0:
		return nil, unsupported("partial_rotary_factor = %v", p.Partial)
	case dim%2 != 0:
		return nil, fmt.Errorf("head_dim is %d, and rotary positions need it even", dim)
	case theta < 0 || kind != "default" && p.Factor <= 0:
		return nil, errors.New("rope_theta and the factor of its scaling must be positive")
	case p.Context < 0:
		return nil, errors.New("original_max_position_embeddings must be positive")
	case kind == "llama3" && (p.Low <= 0 || p.High <= p.Low):
		return nil, errors.New("low_freq_factor must be positive, and high_freq_factor above it")
	}
	all := make([]float32, dim)
	for i := range dim / 2 {
		// The model learnt frequencies that were rounded like this, which shows at far positions.
		frequency := float64(1 / float32(math.Pow(theta, float64(float32(2*i)/float32(dim)))))
		switch kind {
		case "linear":
			frequency /= p.Factor
		case "llama3": // Pairs that turned often within the first context stay, and those that turned seldom slow down.
			turns := float64(p.Context) * frequency / (2 * math.Pi)
			kept := min(max((turns-p.Low)/(p.High-p.Low), 0), 1)
			frequency *= kept + (1-kept)/p.Factor
		}
		all[i], all[i+dim/2] = float32(-frequency), float32(frequency)
	}
	return all, nil
}

// A rotation turns queries and keys by their positions. All layers share one.
type rotation struct {
	cos, sin *ops.Tensor // [batch or 1, 1, tokens, 2, dim/2]
}

// rotation takes positions [batch or 1, tokens].
func (t *Transformer) rotation(positions *ops.Tensor) *rotation {
	frequencies := t.frequencies
	if frequencies.Device() != t.Device() { // This is a clone.
		frequencies = ops.FromSlice(t.Device(), t.folder.spec.frequencies)
	}
	angles := positions.Cast(ops.F32).Reshape(-1, 1, positions.Size(1), 1, 1).Mul(frequencies.Reshape(2, -1))
	return &rotation{angles.Cos(), angles.Sin()}
}

// turn takes x [batch, heads, tokens, dim].
func (r *rotation) turn(x *ops.Tensor) *ops.Tensor {
	wide := x.DType().Compute()
	pairs := x.Cast(wide).Unflatten(3, 2, -1)
	return pairs.Mul(r.cos.Cast(wide)).Add(pairs.Flip(3).Mul(r.sin.Cast(wide))).Cast(x.DType()).Flatten(3, 4)
}
