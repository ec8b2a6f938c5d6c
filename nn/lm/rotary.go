package lm

import (
	"math"

	"github.com/weft-ml/weft/ops"
)

// A Rotary encodes positions by turning pairs of the elements of queries and keys. It comes from [Builder.Rotary].
type Rotary struct {
	dim        int     // how many of a head's first elements turn; element i pairs with i+dim/2
	magnitude  float64 // multiplies those
	parameters ropeParameters

	// The rows are the angles per position, and what a scaling needs beyond its original context. The first of a pair
	// has the negative angle, so that one formula turns both.
	table    []float32   // [2, dim]
	onDevice *ops.Tensor // the same
}

// A rotation is the cosines and sines of a pass, [batch or 1, 1, tokens, 2, dim/2]. All layers share one.
type rotation struct{ cos, sin *ops.Tensor }

// Rotate turns x [batch, heads, tokens, dim] by the positions of the pass.
func (r *Rotary) Rotate(p *Pass, x *ops.Tensor) *ops.Tensor {
	if rest := x.Size(3) - r.dim; rest > 0 {
		return ops.Concat(3, r.Rotate(p, x.Narrow(3, 0, r.dim)), x.Narrow(3, r.dim, rest))
	}
	by, wide := Once(p, r, func() rotation { return r.rotation(p) }), x.DType().Compute()
	pairs := x.Cast(wide).Unflatten(3, 2, -1)
	return pairs.Mul(by.cos.Cast(wide)).Add(pairs.Flip(3).Mul(by.sin.Cast(wide))).Cast(x.DType()).Flatten(3, 4)
}

func (r *Rotary) rotation(p *Pass) rotation {
	angles := perToken(p.Positions).Mul(r.frequencies(p))
	if r.magnitude == 1 {
		return rotation{angles.Cos(), angles.Sin()}
	}
	return rotation{angles.Cos().Mul(r.magnitude), angles.Sin().Mul(r.magnitude)}
}

// perToken shapes integers [batch, tokens] to broadcast over pairs.
func perToken(x *ops.Tensor) *ops.Tensor {
	return x.Cast(ops.F32).Reshape(x.Size(0), 1, x.Size(1), 1, 1)
}

// frequencies returns the angles per position. Two scalings have them depend on the length of the text.
func (r *Rotary) frequencies(p *Pass) *ops.Tensor {
	table := r.onDevice
	if dev := p.Positions.Device(); table.Device() != dev { // The model is a clone.
		table = ops.FromSlice(dev, r.table, 2, 2, r.dim/2)
	}
	s, usual := r.parameters, table.Select(0, 0)
	if s.Type != dynamicRope && s.Type != longRope {
		return usual
	}
	lengths := p.Lengths
	if lengths == nil {
		lengths = p.Positions.Max(1).Add(1).Unsqueeze(1)
	}
	n := perToken(lengths)
	if s.Type == longRope {
		return ops.Where(n.Gt(s.Context), table.Select(0, 1), usual)
	}
	stretch := n.Mul(s.Factor / float64(s.Context)).Sub(s.Factor - 1)
	return ops.Where(n.Gt(s.Context), usual.Mul(stretch.Pow(table.Select(0, 1))), usual)
}

// newRotary takes parameters that have been checked.
func newRotary(p ropeParameters, dim int) *Rotary {
	r := &Rotary{dim: dim, magnitude: p.magnitude(), parameters: p, table: make([]float32, 2*dim)}
	for i := range dim / 2 {
		// The model learnt frequencies that were rounded like this, which shows at far positions.
		frequency := float64(1 / float32(math.Pow(p.Theta, float64(float32(2*i)/float32(dim)))))
		var first, second float64 // of the pair, in the table's other row
		switch p.Type {
		case linearRope:
			frequency /= p.Factor
		case llama3Rope: // Pairs that turned often within the first context stay, and those that turned seldom slow down.
			turns := float64(p.Context) * frequency / (2 * math.Pi)
			frequency *= blend(p.Factor, (turns-p.Low)/(p.High-p.Low))
		case yarnRope: // likewise, with a ramp over the pairs' numbers
			from, to := p.yarnRamp(dim)
			frequency *= blend(p.Factor, 1-(float64(i)-from)/(to-from))
		case longRope:
			second = frequency / p.Long[i]
			first, frequency = -second, frequency/p.Short[i]
		case dynamicRope: // The base grows by stretch^(dim/(dim-2)), and so the frequency by stretch to this power.
			second = -float64(2*i) / float64(max(dim-2, 1))
			first = second
		}
		r.table[i], r.table[i+dim/2] = float32(-frequency), float32(frequency)
		r.table[dim+i], r.table[dim+i+dim/2] = float32(first), float32(second)
	}
	return r
}

// blend returns 1 where kept is 1 or more, 1/factor where it is 0 or less, and goes straight between them.
func blend(factor, kept float64) float64 {
	kept = min(max(kept, 0), 1)
	return kept + (1-kept)/factor
}

// yarnRamp returns the number of the last pair that YaRN keeps, and of the first that it slows by the whole factor.
func (p ropeParameters) yarnRamp(dim int) (from, to float64) {
	pair := func(turns float64) float64 {
		return float64(dim) * math.Log(float64(p.Context)/(turns*2*math.Pi)) / (2 * math.Log(p.Theta))
	}
	if from, to = pair(p.Fast), pair(p.Slow); p.Truncate == nil || *p.Truncate {
		from, to = math.Floor(from), math.Ceil(to)
	}
	if from, to = max(from, 0), min(to, float64(dim-1)); from == to {
		to += 0.001
	}
	return from, to
}

// magnitude returns transformers' attention_factor.
func (p ropeParameters) magnitude() float64 {
	switch yarn := func(m float64) float64 { return 1 + 0.1*m*math.Log(p.Factor) }; {
	case p.Magnitude != nil:
		return *p.Magnitude
	case p.Factor <= 1:
		return 1
	case p.Type == longRope:
		return math.Sqrt(1 + math.Log(p.Factor)/math.Log(float64(p.Context)))
	case p.Type == yarnRope && p.MScale != 0 && p.MScaleAll != 0:
		return yarn(p.MScale) / yarn(p.MScaleAll)
	case p.Type == yarnRope:
		return yarn(1)
	}
	return 1
}
