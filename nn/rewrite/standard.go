package rewrite

import (
	"math"
	"slices"

	"github.com/weft-ml/weft/internal/lazy"
	"github.com/weft-ml/weft/ops"
)

type tensor = *ops.Tensor

// Standard returns the rules for what exporters spell as chains of small operations: attention, LayerNorm,
// RMSNorm, both forms of GELU, and BatchNorm by running statistics.
func Standard() []Rule {
	return slices.Concat(attentionRules(), normRules(), geluRules())
}

// inputs returns a [Rule.Inputs] with a normal tensor for each shape, and a number for each float64.
func inputs(list ...any) func(*ops.RNG) []tensor {
	return func(rng *ops.RNG) (in []tensor) {
		for _, x := range list {
			if shape, ok := x.([]int); ok {
				in = append(in, rng.RandN(ops.F32, shape...))
			} else {
				in = append(in, ops.Full(rng.Device(), ops.F32, x))
			}
		}
		return in
	}
}

// setting is [Number] for an operand that does not broadcast x to a larger shape.
func setting(t, x tensor) (float64, bool) {
	value, ok := Number(t)
	return value, ok && t.Numel() == 1 && t.Dim() <= x.Dim()
}

func geluRules() []Rule {
	rule := func(name string, f, replacement func(x tensor) tensor) Rule {
		return Rule{
			Name: name, Inputs: inputs([]int{3, 50}),
			Pattern: func(in ...tensor) tensor { return f(in[0]) },
			Replace: func(in ...tensor) tensor { return replacement(in[0]) },
		}
	}
	tanh := func(x, cube tensor) tensor { return x.Add(cube.Mul(0.044715)).Mul(math.Sqrt(2 / math.Pi)).Tanh() }
	var rules []Rule
	for _, form := range []struct {
		name        string
		odd         func(x tensor) tensor // 2Φ(x) - 1
		replacement func(x tensor) tensor
	}{
		{"GELU", func(x tensor) tensor { return x.Div(math.Sqrt2).Erf() }, tensor.GELU},
		{"GELU", func(x tensor) tensor { return x.Mul(1 / math.Sqrt2).Erf() }, tensor.GELU},
		{"GELUTanh", func(x tensor) tensor { return tanh(x, x.Pow(3)) }, tensor.GELUTanh},
		{"GELUTanh", func(x tensor) tensor { return tanh(x, x.Mul(x).Mul(x)) }, tensor.GELUTanh},
	} {
		rules = append(rules,
			rule(form.name, func(x tensor) tensor { return x.Mul(form.odd(x).Add(1)).Mul(0.5) }, form.replacement),
			rule(form.name, func(x tensor) tensor { return x.Mul(0.5).Mul(form.odd(x).Add(1)) }, form.replacement),
			rule(form.name, func(x tensor) tensor { return form.odd(x).Add(1).Mul(0.5).Mul(x) }, form.replacement))
	}
	return rules
}

func normRules() []Rule {
	rows, vector := []int{2, 3, 16}, []int{16}
	root := func(x, eps tensor) tensor { return x.Pow(2).Mean(-1, ops.Keep).Add(eps).Sqrt() }
	rms := func(in ...tensor) tensor {
		if eps, ok := setting(in[1], in[0]); ok && eps >= 0 && in[0].Dim() > 0 {
			return in[0].RMSNorm(1, nil, eps)
		}
		return nil
	}
	return []Rule{{
		Name: "LayerNorm", Inputs: inputs(rows, 1e-5, vector, vector),
		Pattern: func(in ...tensor) tensor {
			d := in[0].Sub(in[0].Mean(-1, ops.Keep))
			return d.Div(root(d, in[1])).Mul(in[2]).Add(in[3])
		},
		Replace: func(in ...tensor) tensor {
			x := in[0]
			if eps, ok := setting(in[1], x); ok && eps >= 0 && x.Dim() > 0 && isVector(in[2], x.Size(-1)) && isVector(in[3], x.Size(-1)) {
				return x.LayerNorm(1, in[2], in[3], eps)
			}
			return nil
		},
	}, {
		Name: "RMSNorm", Inputs: inputs(rows, 1e-5), Replace: rms,
		Pattern: func(in ...tensor) tensor { return in[0].Div(root(in[0], in[1])) },
	}, {
		Name: "RMSNorm", Inputs: inputs(rows, 1e-5), Replace: rms,
		Pattern: func(in ...tensor) tensor { return in[0].Mul(root(in[0], in[1]).Reciprocal()) },
	}, {
		// One multiplication and one addition are left for each element, which join the epilogue of a convolution.
		Name: "BatchNorm",
		Inputs: func(rng *ops.RNG) []tensor {
			channels := []int{4, 1, 1}
			in := inputs([]int{2, 4, 5, 5}, channels, channels, channels, channels)(rng)
			in[1], in[2] = ops.FromSlice(rng.Device(), []float32{-1, 0, 0.5, 2}, channels...), in[2].Exp()
			return in
		},
		Pattern: func(in ...tensor) tensor { return in[0].Sub(in[1]).Div(in[2]).Mul(in[3]).Add(in[4]) },
		Replace: func(in ...tensor) tensor {
			x, mean, deviation, weight, bias := in[0], in[1], in[2], in[3], in[4]
			// A mean that is computed, as from x itself, may be so much larger than x - mean that the digits of that are lost.
			if !isStored(mean) || slices.ContainsFunc(in[1:], func(p tensor) bool { return p.Numel() >= x.Numel() }) || x.DType() != x.DType().Compute() {
				return nil
			}
			scale := weight.Div(deviation)
			return x.Mul(scale).Add(bias.Sub(mean.Mul(scale)))
		},
	}}
}

// isStored reports whether t is data or a Var, in whatever shape.
func isStored(t tensor) bool {
	n := source(t)
	return n.Role == lazy.Read || n.Role == lazy.Data
}

func isVector(t tensor, n int) bool { return t.Dim() == 1 && t.Numel() == n }

// attentionRules has one for each way to scale the scores, to mask them, and to guard against a row that is all masked.
// Their arguments are q, the transposed k, v, and then the scale and the mask if they have them.
func attentionRules() (rules []Rule) {
	type stage struct {
		inputs []any
		apply  func(x tensor, in []tensor) tensor
	}
	none := stage{apply: func(x tensor, _ []tensor) tensor { return x }}
	scalings := map[int]stage{
		1:  {[]any{0.3}, func(x tensor, in []tensor) tensor { return x.Mul(in[0]) }},
		-1: {[]any{3.0}, func(x tensor, in []tensor) tensor { return x.Div(in[0]) }},
		0:  none,
	}
	mask := []int{2, 1, 1, 7}
	maskings := []stage{{[]any{mask}, func(x tensor, in []tensor) tensor { return x.Add(in[0]) }}, none}
	guards := []func(tensor) tensor{func(p tensor) tensor { return ops.Where(p.IsNaN(), 0, p) }, func(p tensor) tensor { return p }}

	for _, power := range []int{1, -1, 0} {
		scaling := scalings[power]
		rest := 3 + len(scaling.inputs)
		for _, masking := range maskings {
			for _, guard := range guards {
				rules = append(rules, Rule{
					Name:   "Attention",
					Inputs: inputs(slices.Concat([]any{[]int{2, 3, 5, 8}, []int{2, 3, 8, 7}, []int{2, 3, 7, 8}}, scaling.inputs, masking.inputs)...),
					Pattern: func(in ...tensor) tensor {
						return guard(masking.apply(scaling.apply(in[0].MatMul(in[1]), in[3:]), in[rest:]).Softmax(-1)).MatMul(in[2])
					},
					Replace: func(in ...tensor) tensor {
						scale, ok := 1.0, true
						if power != 0 {
							scale, ok = setting(in[3], in[0])
						}
						if scale = math.Pow(scale, float64(power)); !ok || !(scale > 0) || math.IsInf(scale, 0) {
							return nil
						}
						return attention(in[0], in[1], in[2], scale, in[rest:])
					},
				})
			}
		}
	}
	return rules
}

// attention returns nil unless all have the same leading axes, to which the mask, if there is one, broadcasts.
func attention(q, kT, v tensor, scale float64, mask []tensor) (y tensor) {
	n := q.Dim() - 2
	if n < 1 || kT.Dim() != n+2 || v.Dim() != n+2 || !slices.Equal(q.Shape()[:n], kT.Shape()[:n]) || !slices.Equal(q.Shape()[:n], v.Shape()[:n]) {
		return nil
	}
	options := []ops.AttentionOption{ops.Scale(scale)}
	for _, m := range mask {
		if ops.Try(func() { m.Expand(append(q.Shape()[:n+1], kT.Size(-1))...) }) != nil {
			return nil
		}
		options = append(options, ops.Mask(m))
	}
	return q.Attention(kT.Transpose(-1, -2), v, options...)
}
